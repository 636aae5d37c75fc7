//! What a test can read off a simulation. Rates and times count from the last reset.

use std::time::Duration;

use farqp_base::Instant;
use farqp_engine::rc::FlowSnapshot;
use farqp_engine::{Event, Snapshot, TunnelSnapshot};

use super::flow::{Meter, Phase, Qp};
use super::gateway::Gateway;
use super::wan::Cargo;
use super::{HostId, Sim, Site, Way};
use crate::host::{QpStats, Status};
use crate::link::{Pipe, PipeStats};
use crate::workload::percentile;

impl Sim {
    /// Starts goodput, latencies, stalls and the WAN's statistics afresh.
    pub fn reset_meters(&mut self) {
        self.meters_reset_at = self.now;
        for flow in &mut self.flows {
            flow.meter = Meter { last_delivery: self.now, ..Meter::default() };
        }
        self.paths.iter_mut().flat_map(|path| &mut path.pipes).for_each(Pipe::reset_stats);
    }

    /// Resets the meters, runs for `time`, and returns the goodput of all QPs in bits per second.
    pub fn measure(&mut self, time: Duration) -> f64 {
        self.reset_meters();
        self.run_for(time);
        self.qps().map(|qp| self.goodput_bps(qp)).sum()
    }

    /// Payload that reached its place in memory. Data that a gateway still holds does not count.
    pub fn delivered_bytes(&self, qp: Qp) -> u64 {
        self.flows[qp.0].meter.delivered_bytes
    }

    pub fn goodput_bps(&self, qp: Qp) -> f64 {
        self.delivered_bytes(qp) as f64 * 8.0 / (self.now - self.meters_reset_at).as_secs_f64()
    }

    /// From posting to completion, for each success in turn.
    pub fn latencies(&self, qp: Qp) -> &[Duration] {
        &self.flows[qp.0].meter.latencies
    }

    /// The 99th percentile is `latency(qp, 0.99)`.
    pub fn latency(&self, qp: Qp, quantile: f64) -> Duration {
        percentile(self.latencies(qp), quantile).expect("a work request has succeeded")
    }

    /// The longest time without a delivered packet, the present one included.
    pub fn longest_stall(&self, qp: Qp) -> Duration {
        let meter = &self.flows[qp.0].meter;
        meter.longest_stall.max(self.now - meter.last_delivery)
    }

    /// The status of the QP's first work request that did not succeed.
    pub fn failure(&self, qp: Qp) -> Option<Status> {
        self.flows[qp.0]
            .records
            .iter()
            .filter_map(|record| record.status)
            .find(|&status| status != Status::Success)
    }

    /// Since the QP was opened, whatever their status.
    pub fn completions(&self, qp: Qp) -> usize {
        self.flows[qp.0].completed
    }

    /// The bytes of successful work requests that are not placed yet, or never will be.
    pub fn bytes_at_risk(&self, qp: Qp) -> u64 {
        self.flows[qp.0].bytes_at_risk()
    }

    /// Since the QP was opened.
    pub fn qp_stats(&self, qp: Qp) -> QpStats {
        let flow = &self.flows[qp.0];
        match flow.phase {
            Phase::Disconnecting(stats) | Phase::Destroyed(stats) => stats,
            Phase::Connecting | Phase::Open => self.hosts[flow.host.0].host.stats(flow.endpoint.qpn),
        }
    }

    /// The word that all of a host's atomics work on.
    pub fn counter(&self, host: HostId) -> u64 {
        self.hosts[host.0].host.memory.counter
    }

    pub fn link(&self, path: usize, way: Way) -> &crate::link::Link {
        self.pipe(path, way).link()
    }

    pub fn wan_stats(&self, path: usize, way: Way) -> PipeStats {
        self.pipe(path, way).stats()
    }

    /// At the forward bottleneck. The median is `queue_delay(path, 0.5)`.
    pub fn queue_delay(&self, path: usize, quantile: f64) -> Duration {
        self.pipe(path, Way::Forward).queue_delay(quantile)
    }

    fn pipe(&self, path: usize, way: Way) -> &Pipe<Cargo> {
        &self.paths[path].pipes[way as usize]
    }

    /// What the gateway's API would show.
    pub fn snapshot(&self, site: Site) -> Snapshot {
        self.running(site).snapshot(self.now)
    }

    /// The site's first tunnel.
    pub fn tunnel(&self, site: Site) -> TunnelSnapshot {
        self.snapshot(site).tunnels.swap_remove(0)
    }

    pub fn flows(&self, site: Site) -> Vec<FlowSnapshot> {
        self.running(site).flows(self.now)
    }

    fn running(&self, site: Site) -> &Gateway {
        self.sites[site.index()].gateway.as_ref().expect("the gateway is running")
    }

    /// All that the site's gateway has reported, over all its lives.
    pub fn events(&self, site: Site) -> &[(Instant, Event)] {
        &self.sites[site.index()].events
    }

    pub fn memory_bytes(&self, site: Site) -> usize {
        self.sites[site.index()].gateway.as_ref().map_or(0, |gateway| gateway.memory_bytes())
    }

    /// Since the simulation began, sampled each millisecond in which the gateway ran.
    pub fn peak_memory_bytes(&self, site: Site) -> usize {
        self.sites[site.index()].peak_memory_bytes
    }
}
