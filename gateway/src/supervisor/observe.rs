//! Turns what the worker reports into status, flows and events.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use farqp_engine::{Event as EngineEvent, TunnelId, rc};

use super::running::{Running, VERSION};
use crate::config::Prefix;
use crate::telemetry::{Event, FlowStatus, GatewayStatus, LanStatus, Point, Severity, Status, unix_time_ms};
use crate::worker::{Stopped, merged};

const FLOW_CACHE_AGE: Duration = Duration::from_secs(1);

impl Running {
    pub async fn sample(&mut self) -> Result<Arc<Status>, Stopped> {
        let looks = self.workers.call(|data_path, now| (data_path.engine.snapshot(now), data_path.stats()));
        let ((snapshots, stats), now): ((Vec<_>, Vec<_>), _) =
            (looks.await?.into_iter().unzip(), Instant::now());
        let busy: Vec<_> = stats.iter().map(|worker| worker.busy_secs).collect();
        let (span, busy_before) = self.load_meter.read(now, &busy);
        let busiest = busy.iter().zip(busy_before).map(|(secs, before)| secs - before).fold(0.0, f64::max);
        let snapshot = merged(snapshots);
        let gateway = GatewayStatus {
            name: self.file.config.name.to_string(),
            version: VERSION,
            public_key: self.key.public(),
            time_ms: unix_time_ms(),
            uptime_secs: (now - self.started).as_secs_f64(),
            draining: self.draining,
            standby: self.standby,
            restarted_after_crash_in_early: self.risk.found_crash(),
            probation_secs_left: self
                .probation
                .as_ref()
                .map(|probation| (probation.deadline - now).as_secs_f64()),
            lan: LanStatus {
                interface: self.file.config.lan.interface.clone(),
                mtu: self.lan.mtu,
                prefixes: self.lan_prefixes().into_iter().map(Prefix).collect(),
                addresses: self.lan_addresses(),
            },
            workers: stats.len(),
            worker_load: if span.is_zero() { 0.0 } else { (busiest / span.as_secs_f64()).min(1.0) },
            worker: merged(stats),
            drops: snapshot.drops,
        };
        self.hosts.record_silences();
        let failed_probes = self.hosts.failed_probes();
        let tunnels = self.tunnels.iter_mut().zip(snapshot.tunnels).map(|(tunnel, snapshot)| {
            let status = tunnel.monitor.update(
                now,
                &gateway,
                &tunnel.config,
                snapshot,
                tunnel.peer.state(),
                &failed_probes,
            );
            tunnel.monitor.report(now, &status, &self.journal);
            status
        });
        Ok(Arc::new(Status { tunnels: tunnels.collect(), gateway }))
    }

    fn lan_addresses(&self) -> Vec<IpAddr> {
        let prefixes = self.lan_prefixes();
        let is_on_lan = |address: &IpAddr| {
            prefixes.iter().any(|prefix| prefix.contains(address))
                || matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
        };
        self.lan.unicast_addresses().filter(is_on_lan).collect()
    }

    pub fn history(&self, name: &str, seconds: usize) -> Option<Vec<Point>> {
        Some(self.tunnels.iter().find(|tunnel| tunnel.config.name.as_str() == name)?.monitor.history(seconds))
    }

    pub async fn flows(&mut self) -> Result<Arc<[FlowStatus]>, Stopped> {
        if let Some((_, flows)) = self.flow_cache.as_ref().filter(|(at, _)| at.elapsed() < FLOW_CACHE_AGE) {
            return Ok(flows.clone());
        }
        let snapshots: Vec<Vec<_>> =
            self.workers.call(|data_path, now| data_path.engine.flows(now).collect()).await?;
        let status = self.sample().await?;
        let describe = |(id, flow)| {
            let index = self.tunnels.iter().position(|tunnel| tunnel.id == id)?;
            Some(FlowStatus::new(flow, &status.gateway, &status.tunnels[index], &self.tunnels[index].config))
        };
        let flows: Arc<[_]> = snapshots.into_iter().flatten().filter_map(describe).collect();
        self.flow_cache = Some((Instant::now(), flows.clone()));
        Ok(flows)
    }

    pub fn handle_event(&self, id: TunnelId, event: EngineEvent) {
        let Some(tunnel) = self.tunnels.iter().find(|tunnel| tunnel.id == id) else { return };
        let event = match event {
            EngineEvent::Control(pairing, packet) => return tunnel.peer.handle_packet(pairing, packet),
            EngineEvent::HandshakeWanted => return tunnel.peer.want_handshake(),
            EngineEvent::Reset => {
                Event::new(Severity::Info, "peer_started", "began a fresh session with the peer")
            }
            EngineEvent::Path { index, up } => {
                let Some(path) = tunnel.config.paths.get(index) else { return };
                let to = path.remote.map(|remote| format!(" to {remote}")).unwrap_or_default();
                let (severity, kind, state) = if up {
                    (Severity::Info, "path_up", "up")
                } else {
                    (Severity::Warning, "path_down", "down")
                };
                Event::new(severity, kind, format!("path {index}, from {}{to}, is {state}", path.local))
            }
            EngineEvent::Flow(event) => flow_event(event),
        };
        self.journal.record(event.of(tunnel.config.name.as_str()));
    }
}

fn flow_event(event: rc::Event) -> Event {
    let (severity, kind, lost_bytes) = match event {
        rc::Event::FlowFailed { lost_bytes: 0, .. } => (Severity::Warning, "flow_failed", None),
        rc::Event::FlowFailed { lost_bytes, .. } => (Severity::Error, "early_data_lost", Some(lost_bytes)),
        rc::Event::EarlyDataMayBeLost { .. } => (Severity::Error, "early_data_may_be_lost", None),
        rc::Event::RetryBudgetTooShort { .. } => (Severity::Warning, "retry_budget_too_short", None),
    };
    Event { lost_bytes, ..Event::new(severity, kind, event.to_string()) }
}
