//! A WAN of `farqp-lab link` paths between two edge routers, for rates that a guest's netem can't carry.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use farqp_sim::link::Link;
use serde::Deserialize;

use super::site::{self, Place, Site, ip};
use crate::node::{Job, Namespace, Node};
use crate::paths::{program, quote_path};

pub struct ModelWan {
    /// Each emulator, and the pipe that is its standard input.
    paths: Vec<(Job, PathBuf)>,
    edges: [Namespace; 2],
    /// Of the cables to the sites. A link with a smaller one drops in silence.
    mtu: usize,
}

/// Of one path, from site a to site b, since they were last taken.
#[derive(Deserialize)]
pub struct Counters {
    pub offered: u64,
    pub delivered_bytes: u64,
    pub lost: u64,
    pub queue_drops: u64,
    pub policed: u64,
    pub queue_delay_p50_ms: f64,
}

impl Counters {
    pub fn congestion_loss(&self) -> f64 {
        (self.queue_drops + self.policed) as f64 / self.offered as f64
    }
}

impl ModelWan {
    pub fn new(links: &[Link], logs: &Path) -> Result<Self> {
        let places = Place::new_pair();
        let edge = |place: Place| Namespace::new(&Node::Harness, place.name("edge"));
        let edges = [edge(places[0])?, edge(places[1])?];
        let mut paths = Vec::new();
        for (path, link) in links.iter().enumerate() {
            let input = logs.join(format!("link{path}.input"));
            let [a, b] = places.map(|place| place.name(&format!("link{path}-")));
            // Open for writing too, so that the emulator never sees the end of its input.
            let job = Node::Harness.spawn(&format!(
                "mkfifo {pipe}; exec {} link {a} {b} {} <>{pipe}",
                program("farqp-lab"),
                options(link),
                pipe = quote_path(&input),
            ))?;
            job.expect("offered")?;
            for (device, edge) in [a, b].iter().zip(&edges) {
                ip(&Node::Harness, &format!("link set dev {device} netns {}", edge.name))?;
                ip(
                    &edge.node,
                    &format!("link set dev {device} name link{path} mtu 9000 txqueuelen 20000 up"),
                )?;
            }
            paths.push((job, input));
        }
        edges.iter().try_for_each(|edge| site::forward(&edge.node))?;
        Ok(Self { paths, edges, mtu: links.iter().map(|link| link.mtu).fold(1500, usize::max) })
    }

    /// Connects a pair of sites by every path. Several pairs share each path's queue.
    pub fn attach(&self, sites: &[Site; 2]) -> Result<()> {
        for (site, edge) in sites.iter().zip(&self.edges) {
            for path in 0..self.paths.len() {
                let (device, port) = (format!("wan{path}"), site.port(&format!("wan{path}")));
                site.cable(&device, edge, &port)?;
                site.configure_wan(path, self.mtu)?;
                let route = format!("route add {}/24 dev link{path}", site.place.opposite().wan(path, 0));
                ip(&edge.node, &(site.place.wan_commands(path, 1, &port, self.mtu) + &route))?;
            }
        }
        Ok(())
    }

    /// For sites without a gateway: their LANs reach each other by the first path.
    pub fn route_lans(&self, sites: &[Site; 2]) -> Result<()> {
        sites.iter().zip(&self.edges).try_for_each(|(Site { place, .. }, edge)| {
            let (own, other, site) = (place.lan(0), place.opposite().lan(0), place.wan(0, 2));
            ip(&edge.node, &format!("route add {own}/24 via {site}\nroute add {other}/24 dev link0"))
        })
    }

    /// The processes that emulate the paths.
    pub fn pids(&self) -> Vec<u32> {
        self.paths.iter().map(|(job, _)| job.pid()).collect()
    }

    pub fn set_cut(&self, path: usize, is_cut: bool) -> Result<()> {
        self.tell(path, &format!("--cut {is_cut}")).map(drop)
    }

    pub fn take_counters(&self, path: usize) -> Result<Counters> {
        self.tell(path, "--reset")
    }

    fn tell(&self, path: usize, options: &str) -> Result<Counters> {
        let (job, input) = &self.paths[path];
        let answered = job.output().lines().count();
        std::fs::write(input, format!("{options}\n"))?;
        let output = job.expect_that("answer", |output| output.lines().count() > answered)?;
        let [forward, _] = serde_json::from_str(output.lines().last().unwrap_or_default()).context(output)?;
        Ok(forward)
    }
}

fn options(link: &Link) -> String {
    let (policer_bps, bucket) =
        link.policer.map_or((0, 0), |policer| (policer.rate_bps, policer.bucket_bytes));
    format!(
        "--rate-mbps {} --rtt-ms {} --buffer-bytes {} --mtu {} --loss-percent {} --burst {} \
         --policer-mbps {} --bucket-bytes {bucket} --bond {}",
        link.rate_bps / 1_000_000,
        link.rtt.as_millis(),
        link.queue_limit_bytes(),
        link.mtu,
        link.loss * 100.0,
        link.burst.unwrap_or(0.0),
        policer_bps / 1_000_000,
        link.bond,
    )
}
