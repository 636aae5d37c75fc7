//! One QP over two unequal paths.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use farqp_sim::link::Link;

use super::{Benchmark, benchmark};
use crate::node::wait_for;
use crate::programs::load::{self, Load, Timing};
use crate::rig::lab::Lab;

pub fn rows() -> Vec<Benchmark> {
    vec![
        benchmark("paths::sum".into(), sum),
        benchmark("paths::cut_0".into(), |name| cut(name, 0)),
        benchmark("paths::cut_1".into(), |name| cut(name, 1)),
        benchmark("paths::lossy_second".into(), lossy_second),
    ]
}

pub fn unequal() -> [Link; 2] {
    [Link::rtt_ms(40).mbps(120), Link::rtt_ms(70).mbps(80)]
}

fn bulk() -> String {
    load::bulk(&Link::rtt_ms(70).mbps(200))
}

fn goodput(name: &str, links: &[Link]) -> Result<f64> {
    let (lab, _wan) = Lab::across(name, links, "")?;
    Ok(Load::run(&lab, Timing::secs(4, 8), &bulk())?.mbps())
}

fn sum(name: &str) -> Result<String> {
    let links = unequal();
    let (first, second, both) =
        (goodput(name, &links[..1])?, goodput(name, &links[1..])?, goodput(name, &links)?);
    Ok(format!("{:.1}% of {first:.1} + {second:.1} Mb/s", 100.0 * both / (first + second)))
}

fn lossy_second(name: &str) -> Result<String> {
    let [first, second] = unequal();
    let links = [first, second.loss(0.2)];
    Ok(format!(
        "{:.1} Mb/s, and {:.1} on the first path alone",
        goodput(name, &links)?,
        goodput(name, &links[..1])?
    ))
}

fn cut(name: &str, path: usize) -> Result<String> {
    /// Far more than probes come to.
    const IN_USE_BYTES: u64 = 100_000;
    let (lab, wan) = Lab::across(name, &unequal(), "")?;
    let timing = Timing::secs(3, 10);
    let load = Load::start(&lab, timing, &bulk())?;
    sleep(timing.warm_up + Duration::from_secs(1));
    wan.set_cut(path, true)?;
    sleep(Duration::from_secs(5));
    wan.take_counters(path)?;
    wan.set_cut(path, false)?;
    let (returned, mut carried) = (Instant::now(), 0);
    wait_for("the path to be used again", || {
        carried += wan.take_counters(path)?.delivered_bytes;
        Ok(carried > IN_USE_BYTES)
    })?;
    let resumed = returned.elapsed().as_secs_f64();
    let stall = load.finish()?.longest_stall_ms(timing.warm_up);
    Ok(format!("stalled {stall} ms, no request failed, in use {resumed:.1} s after its return"))
}
