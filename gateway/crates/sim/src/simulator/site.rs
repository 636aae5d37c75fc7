//! A site's gateway over all its lives: its config, its outputs and what it has reported.

use std::net::IpAddr;
use std::time::Duration;

use farqp_base::Instant;
use farqp_engine::rc::{self, Completion};
use farqp_engine::{EngineConfig, Event};
use farqp_wire::IpPacket;

use super::gateway::Gateway;
use super::{Qp, Sim, Site, promises, trace};

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(1);
/// What a gateway may use beyond its limits on packets: its tables, and a share for each flow.
const FIXED_MEMORY_BYTES: usize = 8 << 20;
const MEMORY_BYTES_PER_FLOW: usize = 4096;

pub(super) struct SiteState {
    pub config: EngineConfig,
    pub gateway: Option<Gateway>,
    pub has_crashed: bool,
    pub events: Vec<(Instant, Event)>,
    pub peak_memory_bytes: usize,
    next_memory_sample: Instant,
}

impl SiteState {
    pub fn new(config: EngineConfig) -> Self {
        Self {
            config,
            gateway: None,
            has_crashed: false,
            events: Vec::new(),
            peak_memory_bytes: 0,
            next_memory_sample: Instant::ZERO,
        }
    }
}

impl Sim {
    fn gateway(&mut self, site: Site) -> &mut Gateway {
        self.sites[site.index()].gateway.as_mut().expect("the gateway is running")
    }

    pub(super) fn run_gateway(&mut self, site: Site) {
        let now = self.now;
        let gateway = self.sites[site.index()].gateway.as_mut();
        let Some(gateway) =
            gateway.filter(|gateway| gateway.deadline.is_some_and(|deadline| deadline <= now))
        else {
            return;
        };
        gateway.handle_timeout(now);
        self.take_events(site);
        while let Some(packet) = self.gateway(site).poll_lan(now) {
            let ip = IpPacket::parse(&packet).expect("a gateway emits IP packets");
            promises::comes_from_a_peer(site, &ip, self.site_at(ip.source()), self.site_at(ip.destination()));
            self.send_to_host(packet);
        }
        let mut batch = std::mem::take(&mut self.batch);
        while let Some(transmit) = self.gateway(site).poll_wan(now, &mut batch) {
            self.transmit(transmit, &batch);
        }
        self.batch = batch;
        let had_events = self.take_events(site);
        if had_events {
            self.gateway(site).wake(now);
        } else {
            self.gateway(site).sleep();
        }
        self.sample_memory(site);
    }

    fn take_events(&mut self, site: Site) -> bool {
        let SiteState { gateway: Some(gateway), events, .. } = &mut self.sites[site.index()] else {
            return false;
        };
        let known = events.len();
        let had_any = gateway.take_events(self.now, events);
        for (_, event) in events[known..].iter().filter(|_| self.is_tracing) {
            trace::line(self.now, format_args!("gateway {}: {event:?}", site.0));
        }
        had_any
    }

    fn sample_memory(&mut self, site: Site) {
        if self.now < self.sites[site.index()].next_memory_sample {
            return;
        }
        let bytes = self.memory_bytes(site);
        let state = &mut self.sites[site.index()];
        state.next_memory_sample = self.now + MEMORY_SAMPLE_INTERVAL;
        state.peak_memory_bytes = state.peak_memory_bytes.max(bytes);
        let limits =
            state.config.tunnels.iter().map(|config| config.tunnel.memory_limit + config.rc.memory_limit);
        let limit = limits.sum::<usize>() + FIXED_MEMORY_BYTES + self.flows.len() * MEMORY_BYTES_PER_FLOW;
        promises::memory_is_bounded(site, bytes, limit);
    }

    fn site_at(&self, address: IpAddr) -> Option<Site> {
        self.host_at.get(&address).map(|host| self.hosts[host.0].site)
    }

    /// Whether every tunnel of every running gateway is up.
    pub fn is_up(&self) -> bool {
        let mut gateways = self.sites.iter().flat_map(|site| &site.gateway);
        gateways.all(|gateway| gateway.snapshot(self.now).tunnels.iter().all(|tunnel| tunnel.tunnel.up))
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn wait_until_up(&mut self) -> Duration {
        self.run_until(|sim| sim.is_up())
    }

    /// The sum of `lost_bytes` over the site's events.
    pub fn reported_lost_bytes(&self, site: Site) -> u64 {
        let lost = |(_, event): &(Instant, Event)| match event {
            Event::Flow(rc::Event::FlowFailed { lost_bytes, .. }) => *lost_bytes,
            _ => 0,
        };
        self.events(site).iter().map(lost).sum()
    }

    /// Marks the flow as early if its near gateway's config now allows that. The rules are read
    /// here a second time, so that a mistake in the gateway's reading shows as a false completion.
    pub(super) fn judge_completion(&mut self, qp: Qp) {
        let hosts = [qp, qp.peer()].map(|end| self.flows[end.0].endpoint.address);
        let (port, dscp) = (self.connections[qp.0 / 2].cm_port, self.flows[qp.0].dscp);
        let tunnels = &self.sites[self.hosts[self.host_of(qp).0].site.index()].config.tunnels;
        let tunnel =
            tunnels.iter().find(|tunnel| tunnel.remote_prefixes.iter().any(|net| net.contains(&hosts[1])));
        let config = &tunnel.expect("a tunnel joins the two hosts' sites").rc;
        let completion = |port: Option<u16>| {
            let rule = config.rules.iter().find(|rule| {
                (rule.hosts.is_empty()
                    || rule.hosts.iter().any(|net| hosts.iter().any(|host| net.contains(host))))
                    && (rule.ports.is_empty()
                        || port.is_some_and(|port| rule.ports.iter().any(|ports| ports.contains(&port))))
                    && (rule.dscps.is_empty() || rule.dscps.contains(&dscp))
            });
            rule.map_or(config.completion, |rule| rule.completion)
        };
        self.flows[qp.0].is_early |= !self.setup.is_plain && completion(port) == Completion::Early;
    }
}
