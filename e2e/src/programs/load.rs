//! `farqp-lab host` and `farqp-lab stream`: timed traffic between two nodes.

use std::time::Duration;

use anyhow::{Context, Result};
use farqp_sim::link::Link;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::node::{Job, Node, PATIENCE};
use crate::paths::program;
use crate::rig::host::new_port;
use crate::rig::lab::Lab;

/// How long a load runs, and the part of that which its figures leave out.
#[derive(Clone, Copy)]
pub struct Timing {
    pub warm_up: Duration,
    pub total: Duration,
}

impl Timing {
    pub const fn secs(warm_up: u64, measured: u64) -> Self {
        Self::ms(1000 * warm_up, 1000 * measured)
    }

    pub const fn ms(warm_up: u64, measured: u64) -> Self {
        Self { warm_up: Duration::from_millis(warm_up), total: Duration::from_millis(warm_up + measured) }
    }
}

pub struct Load {
    requester: Job,
    _responder: Job,
    timing: Timing,
}

#[derive(Deserialize)]
pub struct Figures {
    goodput_bps: f64,
    pub completions: usize,
    pub latency_p50_ms: f64,
    pub latency_p99_ms: f64,
    pub latency_max_ms: f64,
    pub packets_resent: u64,
    pub timeline_step_ms: usize,
    /// What was placed in memory in each step since the start.
    pub timeline_bytes: Vec<u64>,
}

/// The options for 1 MiB WRITEs with eight bandwidth-delay products posted.
pub fn bulk(link: &Link) -> String {
    format!("--size {} --depth {}", 1 << 20, (8 * link.bdp_bytes()).div_ceil(1 << 20))
}

impl Load {
    /// RDMA from host a to host b.
    pub fn start(lab: &Lab, timing: Timing, options: &str) -> Result<Self> {
        Self::start_from(lab, 0, timing, options)
    }

    pub fn start_from(lab: &Lab, side: usize, timing: Timing, options: &str) -> Result<Self> {
        let command = format!("host {}:{}", lab.sites[1 - side].place.lan(2), new_port());
        let nodes = [side, 1 - side].map(|side| &lab.hosts[side].node);
        Self::between(nodes, [&format!("{command} {options}"), &command], timing)
    }

    /// The requester comes first, in the nodes and in the arguments for `farqp-lab`.
    pub fn between(nodes: [&Node; 2], arguments: [&str; 2], timing: Timing) -> Result<Self> {
        let commands = arguments.map(|arguments| format!("exec {} {arguments}", program("farqp-lab")));
        let responder = nodes[1].spawn(&format!("{} --listen", commands[1]))?;
        responder.expect("listening")?;
        let (warm_up, total) = (timing.warm_up.as_millis(), timing.total.as_millis());
        let requester =
            nodes[0].spawn(&format!("{} --warm-up-ms {warm_up} --duration-ms {total}", commands[0]))?;
        Ok(Self { requester, _responder: responder, timing })
    }

    pub fn is_running(&self) -> bool {
        self.requester.is_running()
    }

    /// Returns when the warm-up begins.
    pub fn wait_until_posting(&self) -> Result<()> {
        self.requester.expect("posting\n")
    }

    pub fn finish(self) -> Result<Figures> {
        self.report()
    }

    pub fn report<T: DeserializeOwned>(self) -> Result<T> {
        let output = self.requester.succeed_within(self.timing.total + PATIENCE)?;
        serde_json::from_str(output.trim().lines().last().unwrap_or_default())
            .with_context(|| format!("no figures in {output:.300}"))
    }

    pub fn run(lab: &Lab, timing: Timing, options: &str) -> Result<Figures> {
        Self::start(lab, timing, options)?.finish()
    }
}

impl Figures {
    pub fn mbps(&self) -> f64 {
        self.goodput_bps / 1e6
    }

    /// The longest time after `start` in which nothing was placed, rounded up to the timeline's steps.
    pub fn longest_stall_ms(&self, start: Duration) -> usize {
        let steps = &self.timeline_bytes[start.as_millis() as usize / self.timeline_step_ms..];
        (steps.split(|&bytes| bytes > 0).map(<[_]>::len).max().unwrap_or(0) + 1) * self.timeline_step_ms
    }
}
