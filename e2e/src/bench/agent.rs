//! The agent's figures beside perftest's, and how soon a gateway names a process.

use std::time::Instant;

use anyhow::{Context, Result};
use farqp_sim::link::Link;

use super::{Benchmark, benchmark};
use crate::node::wait_for;
use crate::programs::agent::{self, Agent};
use crate::programs::perftest;
use crate::rig::gateway::Mode;
use crate::rig::testbed::Testbed;

pub fn rows() -> Vec<Benchmark> {
    let mut rows = Vec::new();
    for (mode, rtt_ms, loss) in [(Mode::Exact, 50, 0), (Mode::Exact, 100, 2), (Mode::Early, 100, 2)] {
        let setup = agent::setup(mode, Link::rtt_ms(rtt_ms).mbps(50).loss(f64::from(loss) / 100.0));
        let name = format!("agent::probe::{mode}_{rtt_ms}ms_loss_{loss}");
        rows.push(benchmark(name, move |name| beside_perftest(&Testbed::new(name, &setup)?)));
    }
    let setup = agent::setup(Mode::Exact, Link::rtt_ms(50).mbps(50));
    rows.push(benchmark("agent::naming".into(), move |name| naming(&Testbed::new(name, &setup)?)));
    rows
}

fn beside_perftest(bed: &Testbed) -> Result<String> {
    let [a, b] = Agent::pair(bed)?;
    let _answering = b.run()?;
    let measured = a.probe(&b.socket())?;
    let figure = |pointer| measured.pointer(pointer).and_then(|figure| figure.as_f64()).context(pointer);
    let (mbps, ms) = (figure("/goodput/bps")? / 1e6, figure("/latency/p50_ms")?);
    let their_mbps = perftest::bandwidth_for(bed, "write", 16, 4, "-u 18")?;
    let their_ms = perftest::read_latency_ms(bed, "-s 8 -n 50 -u 18")?;
    Ok(format!("{mbps:.1} Mb/s and {ms:.1} ms; perftest {their_mbps:.1} Mb/s and {their_ms:.1} ms"))
}

fn naming(bed: &Testbed) -> Result<String> {
    let [a, _] = Agent::pair(bed)?;
    let _reporting = a.run()?;
    let _programs = perftest::endless_writes(bed)?;
    let start = Instant::now();
    wait_for("the flow's process", || Ok(a.process_on_flow("ib_write_bw")?.is_some()))?;
    Ok(format!("{:.1} s from the start of ib_write_bw", start.elapsed().as_secs_f64()))
}
