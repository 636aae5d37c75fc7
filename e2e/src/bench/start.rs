//! How soon the tunnel reaches its steady goodput, at 1 Gb/s and 100 ms.

use anyhow::{Context, Result};
use farqp_sim::link::Link;

use super::{Benchmark, benchmark};
use crate::programs::load::{self, Load, Timing};
use crate::rig::lab::Lab;

const RTT_MS: usize = 100;
const PAUSE_AT_MS: usize = 6000;
/// The first second of it empties what was posted.
const PAUSE_MS: usize = 6000;

pub fn rows() -> Vec<Benchmark> {
    vec![benchmark("start::cold_and_after_idle".into(), measure)]
}

fn measure(name: &str) -> Result<String> {
    let link = Link::rtt_ms(RTT_MS as u64).mbps(1000);
    let (lab, _wan) = Lab::across(name, std::slice::from_ref(&link), "")?;
    let options = format!("{} --pause-at-ms {PAUSE_AT_MS} --pause-ms {PAUSE_MS}", load::bulk(&link));
    let figures = Load::run(&lab, Timing::secs(0, 15), &options)?;
    let step_ms = figures.timeline_step_ms;
    let from = |ms: usize| &figures.timeline_bytes[ms / step_ms..];
    let mbps = |steps: &[u64]| steps.iter().sum::<u64>() as f64 * 8e-3 / (steps.len() * step_ms) as f64;
    let steady = mbps(&from(PAUSE_AT_MS - 2000)[..2000 / step_ms]);
    // From the first post to the end of the first round trip that delivers 90%.
    let round_trips = |start_ms| {
        let found = from(start_ms).windows(RTT_MS / step_ms).position(|steps| mbps(steps) >= 0.9 * steady);
        found.map(|step| (step * step_ms) as f64 / RTT_MS as f64 + 1.0).context("it never got back to 90%")
    };
    let (cold, idle) = (round_trips(0)?, round_trips(PAUSE_AT_MS + PAUSE_MS)?);
    Ok(format!("90% of {steady:.0} Mb/s in {cold:.1} round trips from cold, and in {idle:.1} after 5 s idle"))
}
