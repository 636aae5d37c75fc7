//! What `farqp netcheck` makes of links whose truth is known.

use anyhow::Result;
use farqp_sim::link::Link;

use super::{Benchmark, benchmark};
use crate::rig::lab::Lab;

pub fn rows() -> Vec<Benchmark> {
    let link = Link::rtt_ms(50);
    let links = [
        ("200_mbps_with_1_percent_loss", link.clone().loss(0.01)),
        ("policer_of_40_mbps", link.clone().policer(40, 64_000)),
        ("bond_of_4_times_50_mbps", link.mbps(50).bond(4)),
    ];
    links.map(|(name, link)| benchmark(format!("netcheck::{name}"), move |name| measure(name, &link))).into()
}

fn measure(name: &str, link: &Link) -> Result<String> {
    let (lab, _wan) = Lab::across(name, std::slice::from_ref(link), "")?;
    Ok(format!("\n{}", lab.sites[0].node().run(&lab.gateways[0].command("netcheck"))?))
}
