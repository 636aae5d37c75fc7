//! `farqp-lab host`: checked traffic from a lab's host a to its host b.

use std::time::Duration;

use anyhow::{Context, Result};
use farqp_sim::link::Link;
use serde::Deserialize;

use crate::node::{Job, PATIENCE};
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
        Self { warm_up: Duration::from_secs(warm_up), total: Duration::from_secs(warm_up + measured) }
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
    pub fn start(lab: &Lab, timing: Timing, options: &str) -> Result<Self> {
        let command =
            format!("exec {} host {}:{}", program("farqp-lab"), lab.sites[1].place.lan(2), new_port());
        let responder = lab.hosts[1].node.spawn(&format!("{command} --listen"))?;
        responder.expect("listening")?;
        let (warm_up, total) = (timing.warm_up.as_millis(), timing.total.as_millis());
        let requester = lab.hosts[0]
            .node
            .spawn(&format!("{command} --warm-up-ms {warm_up} --duration-ms {total} {options}"))?;
        Ok(Self { requester, _responder: responder, timing })
    }

    pub fn is_running(&self) -> bool {
        self.requester.is_running()
    }

    pub fn finish(self) -> Result<Figures> {
        let output = self.requester.succeed_within(self.timing.total + PATIENCE)?;
        serde_json::from_str(&output).with_context(|| format!("no figures in {output:.300}"))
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
