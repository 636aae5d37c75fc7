//! Follows one tunnel over time: its rates, its history, and the changes that are worth an event.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use farqp_engine::TunnelSnapshot;

use super::findings::{self, Evidence};
use super::{Event, GatewayStatus, Journal, LimitValues, Meter, Point, Rates, Severity, State, TunnelStatus};
use crate::config;
use crate::control::PeerState;
use crate::hosts::FailedProbe;

/// One point a second, about 1 MB for a tunnel.
pub const HISTORY_SECS: usize = 3600;
pub const RATE_WINDOW: Duration = Duration::from_secs(2);
/// How long a counter that moved stays a finding. It outlasts the pauses between handshakes.
const RECENT: Duration = Duration::from_secs(5);
/// A tunnel that is new, or has just begun a fresh session, gets this long to come up before its silence is an event.
const GRACE: Duration = Duration::from_secs(3);
/// A finding that comes and goes is recorded at most this often.
const REPEAT_AFTER: Duration = Duration::from_secs(60);

pub struct Monitor {
    down_since: Instant,
    rate_meter: Meter<TunnelSnapshot>,
    recent_meter: Meter<TunnelSnapshot>,
    history: VecDeque<Point>,
    state: State,
    /// Each kind of finding that was recorded, and when it was last seen.
    recorded: Vec<(&'static str, Instant)>,
}

impl Monitor {
    pub fn new(now: Instant) -> Self {
        Self {
            down_since: now,
            rate_meter: Meter::new(RATE_WINDOW),
            recent_meter: Meter::new(RECENT),
            history: VecDeque::new(),
            state: State::Down,
            recorded: Vec::new(),
        }
    }

    pub fn update(
        &mut self,
        now: Instant,
        gateway: &GatewayStatus,
        config: &config::Tunnel,
        snapshot: TunnelSnapshot,
        peer: PeerState,
        failed_probes: &[FailedProbe],
    ) -> TunnelStatus {
        let (span, earlier) = self.rate_meter.read(now, &snapshot);
        let rates = Rates::between(earlier, &snapshot, span);
        let terminator = config.for_terminator();
        let limits = LimitValues {
            memory_bytes: terminator.memory_limit,
            flows: terminator.max_flows,
            unpaired_flows: terminator.max_unpaired_flows,
        };
        let (_, earlier) = self.recent_meter.read(now, &snapshot);
        let findings = findings::find(&Evidence {
            gateway,
            config,
            now: &snapshot,
            earlier,
            peer: &peer,
            limits,
            failed_probes,
        });
        let status = TunnelStatus {
            name: config.name.to_string(),
            state: if snapshot.tunnel.up { State::Up } else { State::Down },
            verdict: findings.first().map_or_else(|| "healthy".into(), |finding| finding.message.clone()),
            findings,
            remote_prefixes: config.remote_prefixes.clone(),
            rates,
            wan: snapshot.tunnel,
            rdma: snapshot.rc,
            peer,
            memory_bytes: snapshot.memory_bytes,
            limits,
        };
        if self.history.back().is_none_or(|last| last.time_ms / 1000 != gateway.time_ms / 1000) {
            self.history.drain(..self.history.len().saturating_sub(HISTORY_SECS - 1));
            self.history.push_back(Point::of(&status, gateway.time_ms));
        }
        status
    }

    /// Records what is new in `status`.
    pub fn report(&mut self, now: Instant, status: &TunnelStatus, journal: &Journal) {
        if self.state == State::Up {
            self.down_since = now;
        }
        let record = |severity, kind, message: &str| {
            journal.record(Event::new(severity, kind, message).of(&status.name))
        };
        match (std::mem::replace(&mut self.state, status.state), status.state) {
            (State::Down, State::Up) => record(Severity::Info, "tunnel_up", "the tunnel is up"),
            (State::Up, State::Down) => record(Severity::Warning, "tunnel_down", "the tunnel is down"),
            _ => {}
        }
        self.recorded.retain(|(_, seen)| now - *seen < REPEAT_AFTER);
        let in_grace = |kind| kind == findings::NO_ANSWER && now - self.down_since < GRACE;
        for finding in
            status.findings.iter().filter(|finding| !finding.has_own_events && !in_grace(finding.kind))
        {
            match self.recorded.iter_mut().find(|(kind, _)| *kind == finding.kind) {
                Some((_, seen)) => *seen = now,
                None => {
                    record(finding.severity, finding.kind, &finding.message);
                    self.recorded.push((finding.kind, now));
                }
            }
        }
    }

    /// The newest `seconds` points, oldest first.
    pub fn history(&self, seconds: usize) -> Vec<Point> {
        self.history.range(self.history.len().saturating_sub(seconds)..).cloned().collect()
    }
}
