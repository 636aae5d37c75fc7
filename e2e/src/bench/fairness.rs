//! The tunnel as a neighbour on a link of 100 Mb/s and 50 ms.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use farqp_sim::link::Link;

use super::{Benchmark, benchmark};
use crate::paths;
use crate::programs::iperf::Iperf;
use crate::programs::load::{self, Load, Timing};
use crate::rig::gateway::Mode;
use crate::rig::lab::Lab;
use crate::rig::site::Site;

const RTT: Duration = Duration::from_millis(50);
const HEAD_START: Duration = Duration::from_secs(3);
const MINUTE: Timing = Timing::secs(0, 60);

pub fn rows() -> Vec<Benchmark> {
    let link = || Link::new(RTT).mbps(100);
    let mut rows = vec![
        benchmark("fairness::alone".into(), move |name| alone(name, link())),
        benchmark("fairness::policed".into(), move |name| alone(name, link().policer(40, 64_000))),
    ];
    for rival in ["cubic", "bbr", "tunnel"] {
        for (label, buffer) in [("quarter_bdp", RTT / 4), ("one_bdp", RTT), ("four_bdps", RTT * 4)] {
            let name = format!("fairness::{rival}::{label}");
            rows.push(benchmark(name, move |name| compete(name, link().buffer(buffer), rival)));
        }
    }
    for rival in ["cubic", "bbr"] {
        rows.push(benchmark(format!("fairness::{rival}::there_first"), move |name| {
            join(name, link(), rival)
        }));
    }
    rows
}

/// The tunnel starts when TCP has filled the link.
fn join(name: &str, link: Link, rival: &str) -> Result<String> {
    let (lab, wan) = Lab::across(name, std::slice::from_ref(&link), "")?;
    let sites = Site::new_pair()?;
    wan.attach(&sites)?;
    let tcp = Iperf::start(&sites, MINUTE.total, &format!("-C {rival} --omit {}", HEAD_START.as_secs()))?;
    sleep(HEAD_START);
    Ok(shares(Load::run(&lab, MINUTE, &load::bulk(&link))?.mbps(), tcp.finish()?))
}

fn shares(ours: f64, theirs: f64) -> String {
    let jain = (ours + theirs).powi(2) / (2.0 * (ours.powi(2) + theirs.powi(2)));
    format!("{ours:.1} Mb/s beside {theirs:.1}, Jain's index {jain:.3}")
}

/// From a cold start, which counts.
fn alone(name: &str, link: Link) -> Result<String> {
    let (lab, wan) = Lab::across(name, std::slice::from_ref(&link), "")?;
    let mbps = Load::run(&lab, Timing::secs(0, 30), &load::bulk(&link))?.mbps();
    let counters = wan.take_counters(0)?;
    let (loss, queue_ms) = (100.0 * counters.congestion_loss(), counters.queue_delay_p50_ms);
    Ok(format!("{mbps:.1} Mb/s, causing {loss:.2}% loss and a median queue of {queue_ms:.1} ms"))
}

/// `rival` is a second tunnel, or the name of a TCP congestion control. It joins when the link is full.
fn compete(name: &str, link: Link, rival: &str) -> Result<String> {
    let (lab, wan) = Lab::across(name, std::slice::from_ref(&link), "")?;
    let sites = Site::new_pair()?;
    wan.attach(&sites)?;
    let start_first = || {
        let load =
            Load::start(&lab, Timing::secs(HEAD_START.as_secs(), MINUTE.total.as_secs()), &load::bulk(&link));
        sleep(HEAD_START);
        load
    };
    let (first, theirs) = if rival == "tunnel" {
        let second = Lab::new(sites, Mode::Exact, 1, "", &paths::fresh_logs(&format!("{name}::rival"))?)?;
        (start_first()?, Load::run(&second, MINUTE, &load::bulk(&link))?.mbps())
    } else {
        (start_first()?, Iperf::start(&sites, MINUTE.total, &format!("-C {rival}"))?.finish()?)
    };
    Ok(shares(first.finish()?.mbps(), theirs))
}
