//! Each row brings about one thing that limits a flow, and `farqp flows` must name it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use farqp_sim::link::Link;
use libtest_mimic::Trial;
use serde_json::Value;

use super::own_row;
use crate::node::{Job, Node};
use crate::programs::load::{Load, Timing};
use crate::rig::gateway::Mode;
use crate::rig::lab::Lab;

/// The gateway looks at its flows at most once a second.
const LOOK_INTERVAL: Duration = Duration::from_millis(1050);
/// A limit that is named only now and then is no answer.
const LOOKS_IN_A_ROW: usize = 3;
const PATIENCE_SECS: u64 = 40;
const BULK: &str = "--size 1048576 --depth 8";

struct Row {
    limit: &'static str,
    /// `None` is a cable.
    link_mbps: Option<u64>,
    /// Ends each path's config.
    path_keys: &'static str,
    load: &'static str,
    /// What it returns runs until the row ends.
    prepare: fn(&Lab) -> Result<Option<Job>>,
}

const PLAIN: Row = Row { limit: "", link_mbps: Some(100), path_keys: "", load: BULK, prepare: |_| Ok(None) };
const ROWS: [Row; 8] = [
    Row { limit: "application", load: "--size 4096 --depth 2", ..PLAIN },
    Row { limit: "host_window", load: "--soft-roce --mtu 1024 --size 16384 --depth 64", ..PLAIN },
    Row { limit: "read_depth", load: "--op read --size 16384 --depth 4", ..PLAIN },
    Row { limit: "congestion", link_mbps: Some(10), ..PLAIN },
    Row { limit: "rate_cap", path_keys: "rate = \"10 Mbit\"\n", ..PLAIN },
    Row { limit: "gateway_cpu", link_mbps: None, prepare: starve_the_worker, ..PLAIN },
    Row { limit: "far_lan", prepare: narrow_the_far_lan, ..PLAIN },
    Row { limit: "receiver", load: "--op send --size 4096 --depth 8 --receives 20", ..PLAIN },
];

pub fn rows() -> Vec<Trial> {
    let row = |row: Row| {
        own_row("limits", row.limit, move |name| match row.link_mbps {
            Some(mbps) => {
                let (lab, _wan) = Lab::across(name, &[Link::rtt_ms(100).mbps(mbps)], row.path_keys)?;
                check(&lab, &row)
            }
            None => check(&Lab::back_to_back(name, Mode::Exact)?, &row),
        })
    };
    ROWS.map(row).into()
}

/// Leaves the near gateway's worker a small share of one core.
fn starve_the_worker(lab: &Lab) -> Result<Option<Job>> {
    let rival = format!(
        "worker=$(grep -l farqp-worker /proc/{}/task/*/comm | cut -d/ -f5)
         core=$(taskset -pc $worker | grep -o '[0-9]*$')
         taskset -pc $core $worker; renice -n 15 -p $worker
         exec taskset -c $core sh -c 'echo spinning; while :; do :; done'",
        lab.gateways[0].pid()
    );
    let job = Node::Harness.spawn(&rival)?;
    job.expect("spinning").map(|()| Some(job))
}

fn narrow_the_far_lan(lab: &Lab) -> Result<Option<Job>> {
    lab.sites[1].node().run("tc qdisc add dev lan0 root tbf rate 10mbit burst 16k limit 128k").map(|_| None)
}

fn check(lab: &Lab, row: &Row) -> Result<()> {
    let _helper = (row.prepare)(lab)?;
    let _load = Load::start(lab, Timing::secs(0, PATIENCE_SECS), row.load)?;
    let flows = |options| lab.sites[0].node().run(&lab.gateways[0].command(&format!("flows {options}")));
    let (start, mut named) = (Instant::now(), Vec::new());
    while start.elapsed().as_secs() < PATIENCE_SECS {
        sleep(LOOK_INTERVAL);
        let flow = serde_json::from_str::<Value>(&flows("--json")?)?["flows"][0].take();
        // An idle flow is put down to its application too.
        named.push(flow["limit"].as_str().filter(|_| flow["state"] == "active").unwrap_or("-").to_owned());
        if named.ends_with(&vec![row.limit.to_owned(); LOOKS_IN_A_ROW]) {
            let table = flows(&format!("--host {}", lab.sites[0].place.lan(2)))?;
            ensure!(
                table.contains(&format!("\n{}: ", row.limit.replace('_', " "))),
                "no advice in:\n{table}"
            );
            return Ok(());
        }
    }
    bail!("`farqp flows` named {named:?}")
}
