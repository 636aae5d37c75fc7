//! The address plan, and the namespace in which a site's gateway runs.

use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::Result;

use super::guests::WAN;
use crate::node::{Namespace, Node};

/// Where one of a rig's two sites is. Each rig has a number of its own, so several can run at once.
#[derive(Clone, Copy)]
pub struct Place {
    rig: u8,
    /// 0 or 1.
    pub side: usize,
}

impl Place {
    pub fn new_pair() -> [Place; 2] {
        static RIGS: AtomicU16 = AtomicU16::new(0);
        // IPv6 addresses hold the number plus one.
        let rig = (RIGS.fetch_add(1, Ordering::Relaxed) % u16::from(u8::MAX)) as u8;
        [0, 1].map(|side| Place { rig, side })
    }

    pub fn opposite(self) -> Place {
        Place { side: 1 - self.side, ..self }
    }

    pub fn letter(self) -> char {
        ['a', 'b'][self.side]
    }

    /// A name for a device or namespace that no other site uses.
    pub fn name(self, kind: &str) -> String {
        format!("{kind}{}{}", self.rig, self.letter())
    }

    /// The gateway is 1, and hosts count from 2.
    pub fn lan(self, host: u8) -> String {
        format!("10.{}.{}.{host}", self.rig, 1 + self.side)
    }

    pub fn lan6(self, host: u8) -> String {
        format!("fd00:{}:{}::{host}", self.rig + 1, 1 + self.side)
    }

    pub fn prefixes(self) -> [String; 2] {
        [format!("{}/24", self.lan(0)), format!("{}/64", self.lan6(0))]
    }

    /// The router is 1 and the gateway 2.
    pub fn wan(self, path: usize, host: u8) -> String {
        format!("10.{}.{}.{host}", self.rig, 10 * (1 + path) + 1 + self.side)
    }

    pub fn wan6(self, path: usize, host: u8) -> String {
        format!("fd00:{}:{}::{host}", self.rig + 1, 10 * (1 + path) + 1 + self.side)
    }

    /// Fixed, so that no ARP crosses a link that loses packets.
    pub fn wan_mac(self, path: usize, host: u8) -> String {
        format!("02:00:{:02x}:{path:02x}:{:02x}:{host:02x}", self.rig, self.side)
    }

    /// Gives `device` the addresses of `host` on this side of a path, with the other as its neighbour.
    pub fn wan_commands(self, path: usize, host: u8, device: &str, mtu: usize) -> String {
        let other = 3 - host;
        let (mac, other_mac) = (self.wan_mac(path, host), self.wan_mac(path, other));
        format!(
            "link set dev {device} address {mac} mtu {mtu} up
             address add {}/24 dev {device}
             address add {}/64 dev {device} nodad
             neighbour add {} lladdr {other_mac} dev {device}
             neighbour add {} lladdr {other_mac} dev {device}
            ",
            self.wan(path, host),
            self.wan6(path, host),
            self.wan(path, other),
            self.wan6(path, other),
        )
    }

    /// Gives `device` the addresses of a LAN host, and the one route a family that it needs.
    pub fn host_commands(self, host: u8, device: &str, mtu: usize) -> String {
        let [remote, remote6] = self.opposite().prefixes();
        format!(
            "link set dev {device} mtu {mtu} up
             address add {}/24 dev {device} metric {host}
             address add {}/64 dev {device} metric {host} nodad
             route add {remote} via {} dev {device} metric {host}
             route add {remote6} via {} dev {device} metric {host}
            ",
            self.lan(host),
            self.lan6(host),
            self.lan(1),
            self.lan6(1),
        )
    }
}

/// Runs many `ip` commands in one process, which matters in an emulated guest.
pub fn ip(node: &Node, commands: &str) -> Result<()> {
    node.run(&format!("ip -batch - <<END\n{commands}\nEND")).map(drop)
}

/// A gateway's machine, with `lan0` and a `wanN` for each path.
pub struct Site {
    pub place: Place,
    pub namespace: Namespace,
}

impl Site {
    pub fn new_pair() -> Result<[Self; 2]> {
        Self::new_pair_on([&Node::Harness; 2])
    }

    pub fn new_pair_on(machines: [&Node; 2]) -> Result<[Self; 2]> {
        let [a, b] = Place::new_pair().map(|place| {
            Namespace::new(machines[place.side], place.name("site"))
                .map(|namespace| Self { place, namespace })
        });
        Ok([a?, b?])
    }

    pub fn node(&self) -> &Node {
        &self.namespace.node
    }

    /// The bridge port that `device` is cabled to.
    pub fn port(&self, device: &str) -> String {
        self.place.name(&format!("{device}-"))
    }

    /// Adds `device`, cabled to a bridge of the harness.
    pub fn plug(&self, device: &str, bridge: &str) -> Result<()> {
        let (port, namespace) = (self.port(device), &self.namespace.name);
        if let guest @ Node::Guest(_) = &self.namespace.machine {
            let nic = if bridge == WAN { "eth2" } else { "eth1" };
            return ip(
                guest,
                &format!("link add link {nic} name {device} netns {namespace} up type macvlan mode bridge"),
            );
        }
        ip(
            &Node::Harness,
            &format!(
                "link add name {port} mtu 9000 master {bridge} up type veth peer name {device} netns {namespace}"
            ),
        )
    }

    /// Adds `device`, cabled to a new device of another namespace.
    pub fn cable(&self, device: &str, other: &Namespace, other_device: &str) -> Result<()> {
        ip(
            self.node(),
            &format!("link add name {device} type veth peer name {other_device} netns {}", other.name),
        )
    }

    pub fn configure_lan(&self, mtu: usize) -> Result<()> {
        let (v4, v6) = (self.place.lan(1), self.place.lan6(1));
        ip(
            self.node(),
            &format!(
                "link set dev lan0 mtu {mtu} up\naddress add {v4}/24 dev lan0\naddress add {v6}/64 dev lan0"
            ),
        )
    }

    /// The first path also has the default routes, by which a careless gateway would leak.
    pub fn configure_wan(&self, path: usize, mtu: usize) -> Result<()> {
        let place = self.place;
        let mut commands = place.wan_commands(path, 2, &format!("wan{path}"), mtu);
        commands += &match path {
            0 => format!(
                "route add default via {}\nroute add default via {}",
                place.wan(0, 1),
                place.wan6(0, 1)
            ),
            _ => format!("route add {}/24 via {}", place.opposite().wan(path, 0), place.wan(path, 1)),
        };
        ip(self.node(), &commands)
    }
}

/// Leaves only congestion control to limit TCP, even behind the deepest queue or after a pause.
pub fn tune_tcp(node: &Node) -> Result<()> {
    node.run(
        "cd /proc/sys/net/ipv4; echo 0 >tcp_slow_start_after_idle
         for kind in r w; do echo 4096 1048576 67108864 >tcp_${kind}mem; done",
    )
    .map(drop)
}

/// Makes a node a plain router.
pub fn forward(node: &Node) -> Result<()> {
    node.run("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding").map(drop)
}
