//! How flows and classes share one tunnel.

use std::thread::sleep;

use anyhow::Result;
use farqp_sim::link::Link;

use super::{Benchmark, benchmark, paths};
use crate::programs::load::{self, Load, Timing};
use crate::rig::lab::Lab;

const TIMING: Timing = Timing::secs(4, 12);
const SMALL: &str = "--size 4096 --depth 1";

pub fn rows() -> Vec<Benchmark> {
    vec![
        benchmark("classes::small_beside_bulk".into(), small_beside_bulk),
        benchmark("classes::weights".into(), weights),
        benchmark("classes::reserved_rate".into(), reserved_rate),
        benchmark("classes::duplicate_cut_0".into(), |name| duplicate(name, 0)),
        benchmark("classes::duplicate_cut_1".into(), |name| duplicate(name, 1)),
    ]
}

fn link() -> Link {
    Link::rtt_ms(50).mbps(200)
}

fn class(dscp: u8, setting: &str) -> String {
    format!("\n[[tunnel.class]]\nname = \"dscp{dscp}\"\ndscp = [{dscp}]\n{setting}\n")
}

fn small_beside_bulk(name: &str) -> Result<String> {
    let (lab, _wan) = Lab::across(name, &[link()], "")?;
    let bulk = Load::start(&lab, TIMING, &load::bulk(&link()))?;
    let p99 = Load::run(&lab, TIMING, SMALL)?.latency_p99_ms;
    let ratio = p99 / link().rtt.as_millis() as f64;
    Ok(format!("p99 {ratio:.2} x the base RTT, beside {:.1} Mb/s", bulk.finish()?.mbps()))
}

fn weights(name: &str) -> Result<String> {
    const WEIGHTS: [u8; 3] = [1, 2, 5];
    let classes = WEIGHTS.map(|weight| class(weight, &format!("weight = {weight}"))).concat();
    let (lab, _wan) = Lab::across(name, &[link()], &classes)?;
    let loads =
        WEIGHTS.map(|dscp| Load::start(&lab, TIMING, &format!("{} --dscp {dscp}", load::bulk(&link()))));
    let rates = loads.into_iter().map(|load| Ok(load?.finish()?.mbps())).collect::<Result<Vec<_>>>()?;
    let per_weight = rates.iter().sum::<f64>() / f64::from(WEIGHTS.iter().sum::<u8>());
    let errors =
        rates.iter().zip(WEIGHTS).map(|(rate, weight)| (rate / per_weight / f64::from(weight) - 1.0).abs());
    let worst = 100.0 * errors.fold(0.0, f64::max);
    Ok(format!("weights {WEIGHTS:?} got {rates:.1?} Mb/s, at most {worst:.1}% off"))
}

fn reserved_rate(name: &str) -> Result<String> {
    // Alone, its weight would earn it a tenth of the link.
    let classes = class(26, "reserved_rate = \"80 Mbit\"") + &class(8, "weight = 9");
    let (lab, _wan) = Lab::across(name, &[link()], &classes)?;
    let crowd = Load::start(&lab, TIMING, "--qps 100 --size 65536 --depth 2 --dscp 8")?;
    let reserved = Load::run(&lab, TIMING, &format!("{} --dscp 26", load::bulk(&link())))?.mbps();
    Ok(format!("{reserved:.1} Mb/s with 80 reserved, beside 100 flows with {:.1}", crowd.finish()?.mbps()))
}

fn duplicate(name: &str, path: usize) -> Result<String> {
    let links = paths::unequal();
    let (lab, wan) = Lab::across(name, &links, &class(26, "duplicate = true"))?;
    let load = Load::start(&lab, Timing::secs(2, 4), &format!("{SMALL} --dscp 26"))?;
    sleep(Timing::secs(2, 2).total);
    wan.set_cut(path, true)?;
    let slowest = load.finish()?.latency_max_ms;
    Ok(format!("the slowest message took {slowest:.1} ms; the other path's RTT is {:?}", links[1 - path].rtt))
}
