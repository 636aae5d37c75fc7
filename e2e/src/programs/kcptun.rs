//! kcptun, forwarding a loopback port of site a to the same one of site b.

use anyhow::Result;
use farqp_sim::link::Link;

use crate::node::Job;
use crate::rig::site::Site;

/// Where site a connects and site b listens.
pub const ADDRESS: &str = "127.0.0.1:12948";
const PORT: u16 = 29900;
const DATAGRAM_BYTES: usize = 1400;
/// Its README's quick start and example config, which include 3 parity packets for every 10.
const OPTIONS: &str = "--mode fast3 --nocomp --crypt aes-128 --sockbuf 16777217 --smuxbuf 16777217";

pub fn start(sites: &[Site; 2], link: &Link) -> Result<Vec<Job>> {
    // It has no congestion control, so its window has to be set for the link.
    let window = 2 * link.bdp_bytes() / DATAGRAM_BYTES;
    let options = format!("{OPTIONS} --mtu {DATAGRAM_BYTES} --sndwnd {window} --rcvwnd {window}");
    let server = format!("{}:{PORT}", sites[1].place.wan(0, 2));
    let commands = [
        format!("kcptun-client --localaddr {ADDRESS} --remoteaddr {server}"),
        format!("kcptun-server --listen {server} --target {ADDRESS}"),
    ];
    let start = |(site, command): (&Site, String)| {
        let job = site.node().spawn(&format!("exec {command} {options}"))?;
        job.expect("key derivation done").map(|()| job)
    };
    sites.iter().zip(commands).map(start).collect()
}
