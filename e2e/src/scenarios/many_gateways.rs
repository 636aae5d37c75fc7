//! More than two gateways, each set up with `farqp init`: three sites, and two pairs between two sites.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::own_row;
use crate::node::{Namespace, Node, wait_for};
use crate::paths::{self, program, quote_path};
use crate::programs::verify::{End, Verify};
use crate::rig::gateway::Gateway;
use crate::rig::host::new_port;
use crate::rig::site::ip;

pub fn rows() -> Vec<Trial> {
    type Check = fn(&Network) -> Result<()>;
    let row = |(name, check): (&str, Check)| {
        own_row("many_gateways", name, move |name| check(&Network::new(name)?))
    };
    [("three_sites", three_sites as Check), ("two_pairs_split_the_hosts", two_pairs_split_the_hosts)]
        .map(row)
        .into()
}

/// The LAN of site N is 10.N.0.0/24, and the WAN is 192.0.2.0/24. Each is a bridge.
struct Network {
    switch: Namespace,
    logs: PathBuf,
}

struct Host {
    machine: Namespace,
    address: String,
}

struct Site {
    gateway: Gateway,
    /// What `farqp init` printed.
    block: String,
    _machine: Namespace,
}

impl Network {
    fn new(name: &str) -> Result<Self> {
        let switch = Namespace::new(&Node::Harness, format!("switch{}", new_port()))?;
        let bridges =
            ["wan", "lan1", "lan2", "lan3"].map(|name| format!("link add name {name} up type bridge\n"));
        ip(&switch.node, &bridges.concat())?;
        Ok(Self { switch, logs: paths::fresh_logs(name)? })
    }

    fn machine_on_lan(&self, site: u8, address: &str) -> Result<Namespace> {
        let machine = Namespace::new(&Node::Harness, format!("machine{}", new_port()))?;
        self.plug(&machine, "lan0", &format!("lan{site}"), address).map(|()| machine)
    }

    fn plug(&self, machine: &Namespace, device: &str, bridge: &str, address: &str) -> Result<()> {
        let (port, name) = (format!("port{}", new_port()), &machine.name);
        let cable = format!(
            "link add {port} mtu 9000 master {bridge} up type veth peer {device} mtu 9000 netns {name}"
        );
        ip(&self.switch.node, &cable)?;
        ip(&machine.node, &format!("address add {address}/24 dev {device}\nlink set dev {device} up"))
    }

    fn host(&self, site: u8, number: u8, routes: &[&str]) -> Result<Host> {
        let address = format!("10.{site}.0.{number}");
        let machine = self.machine_on_lan(site, &address)?;
        routes.iter().try_for_each(|route| ip(&machine.node, &format!("route add {route}")))?;
        Ok(Host { machine, address })
    }

    /// Starts a gateway that has no tunnels yet.
    fn gateway(&self, name: &str, site: u8, number: u8, options: &str) -> Result<Site> {
        let machine = self.machine_on_lan(site, &format!("10.{site}.0.{number}"))?;
        let (wan, config) = (format!("192.0.2.{site}{number}"), self.logs.join(name).with_extension("toml"));
        self.plug(&machine, "wan0", "wan", &wan)?;
        let block = machine.node.run(&format!(
            "{} init --config {} --name {name} --lan lan0 --address {wan} {options} 2>/dev/null",
            program("farqp"),
            quote_path(&config)
        ))?;
        let gateway = Gateway::start(&machine.node, config)?;
        gateway.wait_ready()?;
        // The cap leaves CPU time for other scenarios.
        Ok(Site { gateway, block: block + "rate = \"20 Mbit\"\n", _machine: machine })
    }
}

fn pair(one: &Site, other: &Site) -> Result<()> {
    for (site, peer) in [(one, other), (other, one)] {
        fs::write(&site.gateway.config, fs::read_to_string(&site.gateway.config)? + &peer.block)?;
        site.gateway.reload()?;
    }
    [one, other].iter().try_for_each(|site| site.gateway.wait_ready())
}

fn traffic(from: &Host, to: &Host, options: &str) -> Result<Verify> {
    let [from, to] =
        [from, to].map(|host| End { node: &host.machine.node, program: "farqp-lab", address: &host.address });
    Verify::start(from, to, options)
}

/// Waits until each of the gateway's tunnels has carried more.
fn wait_for_goodput(site: &Site) -> Result<()> {
    let carried = || -> Result<Vec<u64>> {
        let tunnels: Vec<serde_json::Value> = serde_json::from_str(&site.gateway.get("/api/v1/tunnels")?)?;
        let both_ways = |rdma: &serde_json::Value| {
            ["goodput_tx_bytes", "goodput_rx_bytes"].iter().filter_map(|key| rdma[key].as_u64()).sum()
        };
        Ok(tunnels.iter().map(|tunnel| both_ways(&tunnel["rdma"])).collect())
    };
    let before = carried()?;
    wait_for("goodput in every tunnel", || Ok(carried()?.iter().zip(&before).all(|(now, then)| now > then)))
}

/// The third joins while the first two are at work, and then dies.
fn three_sites(network: &Network) -> Result<()> {
    let site = |name, number| {
        let route = format!("10.0.0.0/8 via 10.{number}.0.1");
        anyhow::Ok((network.gateway(name, number, 1, "")?, network.host(number, 2, &[&route])?))
    };
    let [(a, host_a), (b, host_b), (c, host_c)] = [site("a", 1)?, site("b", 2)?, site("c", 3)?];
    pair(&a, &b)?;
    let lasting = traffic(&host_a, &host_b, "--seconds 15")?;
    pair(&a, &c)?;
    pair(&b, &c)?;
    let ring = [traffic(&host_b, &host_c, "--count 20")?, traffic(&host_c, &host_a, "--count 20")?];
    ring.iter().try_for_each(|run| run.intact().map(drop))?;

    let doomed = [&host_a, &host_b].map(|host| traffic(host, &host_c, "--seconds 60 --timeout 16"));
    [&a, &b, &c].into_iter().try_for_each(wait_for_goodput)?;
    c.gateway.kill()?;
    for site in [&a, &b] {
        wait_for("the loss to be noticed", || Ok(site.gateway.events("tunnel_down")? > 0))?;
    }
    ensure!(lasting.requester.is_running(), "the traffic ended before the third site did");
    lasting.intact()?;
    drop(doomed.into_iter().collect::<Result<Vec<_>>>()?);

    fs::write(network.logs.join("a-to-b.json"), a.gateway.get("/api/v1/tunnels/b/history?seconds=60")?)?;
    for site in [&a, &b] {
        let counts = [site.gateway.events("tunnel_down")?, site.gateway.events("peer_started")?];
        ensure!(counts == [1, 2], "the tunnel between the other two was disturbed: {counts:?}");
    }
    Ok(())
}

/// Each pair carries half of site a's hosts, to all of site b.
fn two_pairs_split_the_hosts(network: &Network) -> Result<()> {
    let far_host = network.host(2, 10, &["10.1.0.0/25 via 10.2.0.1", "10.1.0.128/25 via 10.2.0.2"])?;
    let half = |number, prefix, host| {
        let near = network.gateway(&format!("a{number}"), 1, number, &format!("--prefix {prefix}"))?;
        let far = network.gateway(&format!("b{number}"), 2, number, "")?;
        pair(&near, &far)?;
        anyhow::Ok((near, far, network.host(1, host, &[&format!("10.2.0.0/24 via 10.1.0.{number}")])?))
    };
    let halves = [half(1, "10.1.0.0/25", 10)?, half(2, "10.1.0.128/25", 200)?];
    let both_ways =
        |host| anyhow::Ok([traffic(host, &far_host, "--count 20")?, traffic(&far_host, host, "--count 20")?]);
    for run in [both_ways(&halves[0].2)?, both_ways(&halves[1].2)?].iter().flatten() {
        run.intact()?;
    }
    for (near, far, _) in &halves {
        for site in [near, far] {
            ensure!(site.gateway.figure("/rdma/goodput_tx_bytes")? > 0.0, "a gateway terminated no flow");
        }
    }
    halves[1].0.gateway.kill()?;
    traffic(&halves[0].2, &far_host, "--count 20")?.intact().map(drop)
}
