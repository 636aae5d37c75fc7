//! What watching a gateway with 10,000 flows costs the watcher and the gateway.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Benchmark, benchmark};
use crate::node::wait_for;
use crate::programs::load::{Load, Timing};
use crate::rig::gateway::{API, Mode};
use crate::rig::lab::Lab;

const FLOWS: f64 = 10_000.0;
const DASHBOARDS: usize = 10;
const SPAN: Duration = Duration::from_secs(8);
const CALLS: [&str; 9] = [
    "/api/v1/status",
    "/api/v1/tunnels",
    "/api/v1/tunnels/b/history?seconds=3600",
    "/api/v1/flows",
    "/api/v1/flows?limit=1000&sort=hosts",
    "/api/v1/flows?search=QP+77",
    "/api/v1/events",
    "/api/v1/config",
    "/metrics",
];

pub fn rows() -> Vec<Benchmark> {
    vec![benchmark("api::10000_flows".into(), |name| measure(&Lab::back_to_back(name, Mode::Exact)?))]
}

/// The flows are idle while it measures, so that all of the worker's time is the watchers'.
fn measure(lab: &Lab) -> Result<String> {
    let (gateway, node) = (&lab.gateways[0], lab.sites[0].node());
    // In parts, since flows with one PSN pair in turn, and a retry budget covers only a few thousand turns.
    let options = format!("--qps {} --size 64 --depth 1 --pause-at-ms 50 --pause-ms 55000", FLOWS / 10.0);
    let mut loads = Vec::new();
    for parts in 1..=10 {
        loads.push(Load::start(lab, Timing::secs(0, 60), &options)?);
        let paired =
            || anyhow::Ok(gateway.figure("/rdma/near_flows")? - gateway.figure("/rdma/unpaired_flows")?);
        wait_for("the flows", || Ok(paired()? >= f64::from(parts) * FLOWS / 10.0))?;
    }
    wait_for("the pause", || {
        Ok(gateway.figure("/goodput_tx_bps")? == 0.0 && gateway.figure("/rdma/goodput_tx_bytes")? > 0.0)
    })?;

    let worker_load = || -> Result<f64> {
        let read = || -> Result<(f64, f64)> {
            let status = gateway.status()?;
            status["worker"]["busy_secs"]
                .as_f64()
                .zip(status["uptime_secs"].as_f64())
                .context("no worker time")
        };
        let before = read()?;
        sleep(SPAN);
        read().map(|after| (after.0 - before.0) / (after.1 - before.1))
    };
    let unwatched = worker_load()?;
    let every_call = CALLS.map(|path| format!("-o /dev/null '{API}{path}'")).join(" ");
    let script = format!("while :; do curl --noproxy '*' -fsS {every_call}; sleep 1; done");
    let dashboards = (0..DASHBOARDS).map(|_| node.spawn(&script)).collect::<Result<Vec<_>>>()?;
    let watched = worker_load()?;
    ensure!(dashboards.into_iter().all(|job| job.is_running()), "a call failed");

    // Each call finds the list of flows out of date, which is the slow case.
    let mut slowest = (0.0, "");
    for path in CALLS {
        let seconds = node.run(&format!(
            "sleep 1.1; curl --noproxy '*' -fsS -o /dev/null -w '%{{time_total}}' '{API}{path}'"
        ))?;
        slowest =
            std::cmp::max_by(slowest, (seconds.trim().parse::<f64>()?, path), |a, b| a.0.total_cmp(&b.0));
    }
    ensure!(gateway.figure("/rdma/near_flows")? >= FLOWS, "the flows expired before the end");
    Ok(format!(
        "slowest call {:.1} ms ({}); worker busy {:.2}% unwatched, {:.2}% with {DASHBOARDS} callers making every call each second",
        1e3 * slowest.0,
        slowest.1,
        100.0 * unwatched,
        100.0 * watched
    ))
}
