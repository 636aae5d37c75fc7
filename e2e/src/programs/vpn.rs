//! Other tunnels that can carry RoCE between the LANs of two routing sites.

use anyhow::Result;
use farqp_sim::link::Link;

use crate::node::{Job, Node, wait_for};
use crate::paths::{self, program, quote_path};
use crate::rig::lab::Lab;
use crate::rig::site::{Site, ip};

const PORT: u16 = 51820;

/// The shell word for the program that `scripts/e2e compare` installs.
pub fn boringtun_program() -> String {
    quote_path(&paths::root().join("peers/bin/boringtun-cli"))
}

pub fn boringtun(lab: &Lab) -> Result<Vec<Job>> {
    // More threads reorder one flow's packets, and RoCE takes that for loss.
    wireguard(lab, &format!("{} --threads 1 --disable-drop-privileges", boringtun_program()))
}

pub fn wireguard_go(lab: &Lab) -> Result<Vec<Job>> {
    wireguard(lab, "wireguard-go")
}

/// RoCE forbids fragmenting its own packets, so the kernel fragments WireGuard's.
fn wireguard(lab: &Lab, command: &str) -> Result<Vec<Job>> {
    let key = |site: &Site| quote_path(&lab.logs.join(device(site)).with_extension("key"));
    for site in &lab.sites {
        Node::Harness.run(&format!("umask 077; wg genkey >{}", key(site)))?;
    }
    let start = |site: &Site| {
        let (device, peer) = (device(site), &lab.sites[1 - site.place.side]);
        let job = site.node().spawn(&format!("exec {command} --foreground {device}"))?;
        let configure = format!(
            "wg set {device} listen-port {PORT} private-key {} peer \"$(wg pubkey <{})\" endpoint {}:{PORT} allowed-ips {}",
            key(site),
            key(peer),
            peer.place.wan(0, 2),
            peer.place.prefixes()[0],
        );
        wait_for("WireGuard to take its config", || {
            anyhow::ensure!(job.is_running(), job.error("ended"));
            Ok(site.node().run(&configure).is_ok())
        })?;
        route_through_device(site).map(|()| job)
    };
    let jobs = lab.sites.iter().map(start).collect::<Result<_>>()?;
    // boringtun takes up to a second to notice its device's MTU.
    let ping = format!("ping -c 1 -W 0.1 -s 4096 {}", lab.sites[1].place.lan(2));
    wait_for("a large packet to cross", || Ok(lab.hosts[0].node.run(&ping).is_ok()))?;
    Ok(jobs)
}

/// `options` are those of `farqp-lab relay`.
pub fn quinn_relay(lab: &Lab, options: &str) -> Result<Vec<Job>> {
    let (server, certificate) = (lab.sites[1].place.wan(0, 2), quote_path(&lab.logs.join("relay.der")));
    let start = |site: &Site, role, ready| {
        let command = format!("{} relay {} {server}:{PORT}", program("farqp-lab"), device(site));
        let job = site.node().spawn(&format!("exec {command} {certificate} {role} {options}"))?;
        job.expect(ready)?;
        route_through_device(site).map(|()| job)
    };
    let server = start(&lab.sites[1], "--listen", "listening")?;
    Ok(vec![start(&lab.sites[0], "", "connected")?, server])
}

fn device(site: &Site) -> String {
    site.place.name("vpn")
}

/// The device's queue holds all that a host may post.
fn route_through_device(site: &Site) -> Result<()> {
    let (device, mtu, [remote, _]) = (device(site), Link::JUMBO_MTU, site.place.opposite().prefixes());
    ip(
        site.node(),
        &format!("link set dev {device} mtu {mtu} txqueuelen 20000 up\nroute add {remote} dev {device}"),
    )
}
