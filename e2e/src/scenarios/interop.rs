//! The software RC host against Soft-RoCE, with no gateway. The simulator's results rest on this.

use anyhow::Result;
use farqp_sim::link::Link;
use libtest_mimic::Trial;

use super::row;
use crate::programs::verify::{End, Verify};
use crate::rig::gateway::Mode;
use crate::rig::testbed::{Setup, Testbed};

pub fn rows() -> Vec<Trial> {
    let mut rows = Vec::new();
    // When it resends, Soft-RoCE can complete an atomic without its result, so atomics get a clean link.
    for (link_name, loss, options) in
        [("clean", 0.0, ""), ("lossy", 0.02, "--ops write,send,read --timeout 16")]
    {
        for (role, requests) in [("requester", true), ("responder", false)] {
            let setup = Setup::new(Mode::Plain, Link::rtt_ms(10).mbps(100).buffer_bytes(4 << 20).loss(loss));
            rows.push(row(&format!("interop::software_{role}_{link_name}"), setup, move |bed| {
                exchange(bed, requests, options)
            }));
        }
    }
    rows
}

/// The software host takes the place of site a's gateway.
fn exchange(bed: &Testbed, requests: bool, options: &str) -> Result<()> {
    let (site, address) = (bed.sites[0].node(), bed.sites[0].place.lan(1));
    site.run(&format!("ip route replace default via {} src {address}", bed.sites[0].place.wan(0, 1)))?;
    let (software, real) = (End { node: site, program: "farqp-lab", address: &address }, End::from(&bed.b));
    let (requester, responder) = if requests { (software, real) } else { (real, software) };
    Verify::start(requester, responder, &format!("--psn 16777000 {options}"))?.intact().map(drop)
}
