//! A lab with one carrier between its sites, and one measurement on it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use farqp_sim::link::Link;
use serde_json::Value;

use super::carrier::Carrier;
use super::results::Sample;
use crate::cpu;
use crate::node::{Job, Node};
use crate::programs::load::{Load, Timing};
use crate::programs::{kcptun, vpn};
use crate::rig::gateway::Gateway;
use crate::rig::host::new_port;
use crate::rig::lab::Lab;
use crate::rig::model_wan::ModelWan;
use crate::rig::site::{ip, tune_tcp};

/// What a load reports that is worth keeping.
const KEPT: [&str; 7] = [
    "goodput_bps",
    "messages_per_sec",
    "latency_samples",
    "latency_p50_ms",
    "latency_p99_ms",
    "packets_sent",
    "packets_resent",
];
/// CPU time is read this long before a load ends, while all its processes still run.
const END_MARGIN: Duration = Duration::from_millis(50);
/// 67 ms, the shortest above a round trip of 50 ms. Hosts that must repair loss themselves are tuned to it.
const SHORT_ACK_TIMEOUT: &str = "--timeout 14";

/// Fields drop in order, users before what they use.
pub struct Bed {
    carrier: Carrier,
    /// The processes of a carrier other than farqp, site a's first.
    peers: Vec<Job>,
    lab: Lab,
    wan: Option<ModelWan>,
    /// How the hosts are set up for this carrier and WAN.
    host_options: String,
}

impl Bed {
    pub fn on_cable(name: &str, carrier: Carrier, wan_mtu: usize) -> Result<Self> {
        let lab = Lab::on_cable(name, carrier.mode(), carrier.wan_mtu(wan_mtu))?;
        let timeout = if carrier.is_farqp() { "" } else { SHORT_ACK_TIMEOUT };
        let host_options = format!("--port-mbps 100000 {timeout}");
        Ok(Self { carrier, peers: start_peers(carrier, &lab, &[])?, lab, wan: None, host_options })
    }

    pub fn across(name: &str, carrier: Carrier, links: &[Link]) -> Result<Self> {
        let links: Vec<_> = links.iter().map(|link| link.clone().mtu(carrier.wan_mtu(link.mtu))).collect();
        let (lab, wan) = Lab::across_in(carrier.mode(), name, &links, "")?;
        // Where no gateway holds a burst, a host that outran the link would overflow its queue and go back N.
        let host_options = match carrier {
            Carrier::Plain | Carrier::WireguardGo | Carrier::Boringtun => {
                let timeout = if links[0].loss > 0.0 { SHORT_ACK_TIMEOUT } else { "" };
                // WireGuard adds queues that outlast that time-out, unless it is kept well below the rate.
                let share = if carrier == Carrier::Plain { 1 } else { 5 };
                format!("--port-mbps {} {timeout}", links[0].rate_bps / 1_000_000 / share)
            }
            _ => String::new(),
        };
        Ok(Self { carrier, peers: start_peers(carrier, &lab, &links)?, lab, wan: Some(wan), host_options })
    }

    /// Keeps `depth` messages posted: WRITEs, or writes to a byte stream.
    pub fn messages(&self, timing: Timing, size: usize, depth: usize) -> Result<Sample> {
        let options = format!("--size {size} --depth {depth}");
        if self.carrier.is_byte_stream() {
            self.byte_stream(timing, &options)
        } else {
            self.rdma(timing, &options)
        }
    }

    /// `options` are those of `farqp-lab host`.
    pub fn rdma(&self, timing: Timing, options: &str) -> Result<Sample> {
        self.watch(self.start_rdma(0, timing, options)?, timing)
    }

    /// The goodput is the mean of the two directions.
    pub fn rdma_both_ways(&self, timing: Timing, options: &str) -> Result<Sample> {
        let back = self.start_rdma(1, timing, options)?;
        let forth = self.rdma(timing, options)?;
        let goodput_bps = forth.get("goodput_bps").midpoint(figures(back)?.get("goodput_bps"));
        Ok(forth.with("goodput_bps", goodput_bps))
    }

    /// TCP between the hosts. `options` are those of `farqp-lab stream`.
    pub fn tcp_between_hosts(&self, timing: Timing, options: &str) -> Result<Sample> {
        let address = format!("{}:{}", self.lab.sites[1].place.lan(2), new_port());
        self.tcp(self.lab.hosts.each_ref().map(|host| &host.node), &address, timing, options)
    }

    fn start_rdma(&self, side: usize, timing: Timing, options: &str) -> Result<Load> {
        Load::start_from(&self.lab, side, timing, &format!("--abandon {} {options}", self.host_options))
    }

    fn byte_stream(&self, timing: Timing, options: &str) -> Result<Sample> {
        let direct = format!("{}:{}", self.lab.sites[1].place.wan(0, 2), new_port());
        let (address, kind) = match self.carrier {
            Carrier::Kcptun => (kcptun::ADDRESS, ""),
            Carrier::Mptcp => (&*direct, "--congestion bbr --mptcp"),
            Carrier::Bbr => (&*direct, "--congestion bbr"),
            _ => (&*direct, "--congestion cubic"),
        };
        let nodes = self.lab.sites.each_ref().map(|site| site.node());
        let sample = self.tcp(nodes, address, timing, &format!("{kind} {options}"))?;
        if self.carrier == Carrier::Mptcp {
            let counted = nodes[0].run("nstat --ignore --noupdate MPTcpExtMPCapableSYNACKRX")?;
            ensure!(counted.contains("MPCapable"), "MPTCP fell back to TCP");
        }
        Ok(sample)
    }

    fn tcp(&self, nodes: [&Node; 2], address: &str, timing: Timing, options: &str) -> Result<Sample> {
        nodes.into_iter().try_for_each(tune_tcp)?;
        // MPTCP's subflows arrive on the responder's other addresses.
        let everywhere = format!("0.0.0.0:{}", address.parse::<SocketAddr>()?.port());
        let [requester, responder] =
            [address, &everywhere].map(|address| format!("stream {address} {options}"));
        self.watch(Load::between(nodes, [&requester, &responder], timing)?, timing)
    }

    fn watch(&self, load: Load, timing: Timing) -> Result<Sample> {
        load.wait_until_posting()?;
        sleep(timing.warm_up);
        let cores = self.cores_during(timing.total - timing.warm_up - END_MARGIN);
        // A load that failed explains why its processes are gone.
        Ok(Sample(figures(load)?.0.into_iter().chain(cores?.0).collect()))
    }

    /// How many cores were busy, in all and with each part of the lab.
    pub fn cores_during(&self, span: Duration) -> Result<Sample> {
        let ends: Vec<_> =
            self.lab.gateways.iter().map(Gateway::pid).chain(self.peers.iter().map(Job::pid)).collect();
        let links = self.wan.as_ref().map(ModelWan::pids).unwrap_or_default();
        let of = |pids: &[u32]| pids.iter().map(|&pid| cpu::process_seconds(pid)).sum::<Result<f64>>();
        let (near, far) = ends.split_at(ends.len() / 2);
        let read = || {
            anyhow::Ok((
                Instant::now(),
                [cpu::idle_seconds()?, of(near)?, of(far)?, of(&links)?, cpu::sandbox_seconds()?],
            ))
        };
        let (start, before) = read()?;
        sleep(span);
        let (end, after) = read()?;
        let [idle, near, far, link, sandbox] =
            std::array::from_fn(|part| (after[part] - before[part]) / (end - start).as_secs_f64());
        let system = cpu::cores()? as f64 - idle;
        Ok(Sample::default()
            .with("system_cores", system)
            .with("near_cores", near)
            .with("far_cores", far)
            .with("link_cores", link)
            .with("other_cores", system - sandbox))
    }
}

fn figures(load: Load) -> Result<Sample> {
    let report: BTreeMap<String, Value> = load.report()?;
    let kept = KEPT.iter().filter_map(|&key| Some((key, report.get(key)?.as_f64()?)));
    Ok(kept.fold(Sample::default(), |sample, (key, value)| sample.with(key, value)))
}

/// `links` is empty on a cable.
fn start_peers(carrier: Carrier, lab: &Lab, links: &[Link]) -> Result<Vec<Job>> {
    match carrier {
        Carrier::WireguardGo => vpn::wireguard_go(lab),
        Carrier::Boringtun => vpn::boringtun(lab),
        Carrier::Quinn => vpn::quinn_relay(lab, if links.is_empty() { "" } else { "--bbr" }),
        Carrier::Kcptun => kcptun::start(&lab.sites, &links[0]),
        Carrier::Mptcp => enable_mptcp(lab, links.len()).map(|()| Vec::new()),
        _ => Ok(Vec::new()),
    }
}

/// Site b announces its address on each further path, and site a opens a subflow to each.
fn enable_mptcp(lab: &Lab, paths: usize) -> Result<()> {
    for site in &lab.sites {
        site.node().run("echo 1 >/proc/sys/net/mptcp/enabled")?;
        ip(site.node(), &format!("mptcp limits set subflows {paths} add_addr_accepted {paths}"))?;
    }
    let server = &lab.sites[1];
    (1..paths).try_for_each(|path| {
        ip(server.node(), &format!("mptcp endpoint add {} signal", server.place.wan(path, 2)))
    })
}
