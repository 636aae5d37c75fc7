//! A WAN of real netem paths, in a namespace of the router guest.

use anyhow::{Context, Result};
use farqp_sim::link::Link;
use serde_json::Value;

use super::guests::{self, WAN};
use super::site::{self, Site, ip};
use crate::node::{Namespace, Node};

pub struct Netem {
    namespace: Namespace,
    links: Vec<Link>,
}

impl Netem {
    /// Takes each link's rate, RTT, queue, MTU and random loss.
    pub fn new(sites: &[Site; 2], links: &[Link]) -> Result<Self> {
        let router = &guests::get()?.router;
        let namespace = Namespace::new(router, sites[0].place.name("wan"))?;
        let (mut outside, mut inside) = (String::new(), String::new());
        for site in sites {
            for (path, link) in links.iter().enumerate() {
                site.plug(&format!("wan{path}"), WAN)?;
                site.configure_wan(path, link.mtu)?;
                let device = format!("{}{path}", site.place.letter());
                outside +=
                    &format!("link add link eth1 name {device} netns {} type macvlan\n", namespace.name);
                inside += &site.place.wan_commands(path, 1, &device, link.mtu);
            }
            let [v4, v6] = site.place.prefixes();
            inside += &format!("route add {v4} via {}\n", site.place.wan(0, 2));
            inside += &format!("route add {v6} via {}\n", site.place.wan6(0, 2));
        }
        ip(router, &outside)?;
        ip(&namespace.node, &inside)?;
        site::forward(&namespace.node)?;
        let netem = Self { namespace, links: links.to_vec() };
        (0..links.len()).try_for_each(|path| netem.restore(path))?;
        Ok(netem)
    }

    pub fn node(&self) -> &Node {
        &self.namespace.node
    }

    /// Gives both directions of a path these netem options, such as `duplicate 5%`, in place of its loss.
    pub fn impair(&self, path: usize, options: &str) -> Result<()> {
        let link = &self.links[path];
        let (delay_us, rate) = (link.rtt.as_micros() / 2, link.rate_bps);
        // netem's limit also counts the packets that are on their way.
        let limit = (link.queue_limit_bytes() + link.bdp_bytes() / 2) / link.mtu;
        // A change keeps what it does not name, so every kind of damage is named.
        let netem = format!(
            "root netem limit {limit} delay {delay_us}us rate {rate}bit reorder 0% corrupt 0% duplicate 0% {options}"
        );
        let script = format!(
            "tc -batch - <<END\nqdisc replace dev a{path} {netem}\nqdisc replace dev b{path} {netem}\nEND"
        );
        self.node().run(&script).map(drop)
    }

    pub fn cut(&self, path: usize) -> Result<()> {
        self.impair(path, "loss 100%")
    }

    /// Makes a path what it was at first.
    pub fn restore(&self, path: usize) -> Result<()> {
        self.impair(path, &format!("loss {}%", self.links[path].loss * 100.0))
    }

    /// Packets that netem has dropped, on all paths and in both directions.
    pub fn dropped(&self) -> Result<u64> {
        let qdiscs: Vec<Value> = serde_json::from_str(&self.node().run("tc -statistics -json qdisc")?)?;
        qdiscs.iter().map(|qdisc| qdisc["drops"].as_u64().context("tc gave no drop count")).sum()
    }
}
