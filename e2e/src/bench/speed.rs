//! One QP through two gateways with nothing but the CPU to limit it.

use anyhow::Result;

use super::{Benchmark, benchmark};
use crate::programs::load::{Load, Timing};
use crate::rig::gateway::{Gateway, Mode};
use crate::rig::lab::Lab;

pub fn rows() -> Vec<Benchmark> {
    let row =
        |mode| benchmark(format!("speed::{mode}"), move |name| measure(&Lab::back_to_back(name, mode)?));
    [Mode::Plain, Mode::Exact, Mode::Early].map(row).into()
}

fn measure(lab: &Lab) -> Result<String> {
    let figures = Load::run(lab, Timing::secs(2, 8), "--size 1048576 --depth 8 --port-mbps 100000")?;
    let mut line =
        format!("{:.2} Gb/s, {} packets resent by the host", figures.mbps() / 1e3, figures.packets_resent);
    let gigabytes = figures.timeline_bytes.iter().sum::<u64>() as f64 / 1e9;
    for (role, seconds) in ["near", "far"].iter().zip(lab.gateways.iter().map(Gateway::cpu_seconds)) {
        line += &format!(", {role} gateway {:.2} CPU-s/GB", seconds? / gigabytes);
    }
    Ok(line)
}
