//! Turns totals into rates.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use farqp_engine::TunnelSnapshot;
use farqp_engine::tunnel::PathState;
use serde::Serialize;
use utoipa::ToSchema;

use super::TunnelStatus;

/// Events can ask for readings at any rate. Those closer together than this are not kept.
const MIN_SPACING: Duration = Duration::from_millis(100);

/// Remembers readings for as long as its window.
pub struct Meter<T> {
    window: Duration,
    readings: VecDeque<(Instant, T)>,
}

impl<T: Clone> Meter<T> {
    pub fn new(window: Duration) -> Self {
        Self { window, readings: VecDeque::new() }
    }

    /// Takes a reading. Returns the newest that is a window old, or else the oldest, with its age.
    pub fn read(&mut self, now: Instant, reading: &T) -> (Duration, &T) {
        if self.readings.back().is_none_or(|(at, _)| now - *at >= MIN_SPACING) {
            self.readings.push_back((now, reading.clone()));
        }
        while self.readings.get(1).is_some_and(|(at, _)| now - *at >= self.window) {
            self.readings.pop_front();
        }
        let (at, earlier) = &self.readings[0];
        (now - *at, earlier)
    }
}

/// Bits per second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Rates {
    /// RDMA payload delivered to the other site.
    pub goodput_tx_bps: u64,
    /// RDMA payload delivered to this site.
    pub goodput_rx_bps: u64,
    /// The four parts of what this site sends on the WAN. Payload here is whole LAN packets.
    pub wire_payload_bps: u64,
    pub wire_headers_bps: u64,
    pub wire_parity_bps: u64,
    pub wire_resends_bps: u64,
    /// Sent on each path, in the order of `paths`.
    pub path_bps: Vec<u64>,
    /// Sent in each class, in the order of `classes`.
    pub class_bps: Vec<u64>,
}

impl Rates {
    pub fn between(earlier: &TunnelSnapshot, later: &TunnelSnapshot, span: Duration) -> Self {
        let bps = |old: u64, new: u64| {
            (new.saturating_sub(old) as f64 * 8.0 / span.max(MIN_SPACING).as_secs_f64()) as u64
        };
        let (old, new) = (&earlier.tunnel, &later.tunnel);
        // A change of the config may have moved paths and classes in their lists.
        let path_bps = new.paths.iter().map(|path| {
            let before = old.paths.iter().find(|old| (old.local, old.remote) == (path.local, path.remote));
            bps(before.unwrap_or(path).sent_bytes.total(), path.sent_bytes.total())
        });
        let class_bps = new.classes.iter().map(|class| {
            let before = old.classes.iter().find(|old| old.name == class.name);
            bps(before.unwrap_or(class).sent_bytes, class.sent_bytes)
        });
        Self {
            goodput_tx_bps: bps(earlier.rc.goodput_tx_bytes, later.rc.goodput_tx_bytes),
            goodput_rx_bps: bps(earlier.rc.goodput_rx_bytes, later.rc.goodput_rx_bytes),
            wire_payload_bps: bps(old.sent_bytes.payload, new.sent_bytes.payload),
            wire_headers_bps: bps(old.sent_bytes.headers, new.sent_bytes.headers),
            wire_parity_bps: bps(old.sent_bytes.parity, new.sent_bytes.parity),
            wire_resends_bps: bps(old.sent_bytes.resends, new.sent_bytes.resends),
            path_bps: path_bps.collect(),
            class_bps: class_bps.collect(),
        }
    }
}

/// One second of a tunnel's history.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Point {
    /// Milliseconds since 1970.
    pub time_ms: u64,
    pub up: bool,
    pub rtt_ms: f32,
    pub loss_before_fec: f32,
    pub loss_after_fec: f32,
    pub bytes_at_risk: u64,
    #[serde(flatten)]
    pub rates: Rates,
    pub paths: Vec<PathPoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct PathPoint {
    pub state: PathState,
    pub rtt_ms: f32,
    pub loss_before_fec: f32,
}

impl Point {
    pub fn of(status: &TunnelStatus, time_ms: u64) -> Self {
        let wan = &status.wan;
        let paths = wan.paths.iter().map(|path| PathPoint {
            state: path.state,
            rtt_ms: path.rtt_ms as f32,
            loss_before_fec: path.loss_before_fec as f32,
        });
        Self {
            time_ms,
            up: wan.up,
            rtt_ms: wan.rtt_ms as f32,
            loss_before_fec: wan.loss_before_fec as f32,
            loss_after_fec: wan.loss_after_fec as f32,
            bytes_at_risk: status.rdma.bytes_at_risk,
            rates: status.rates.clone(),
            paths: paths.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_looks_back_one_window_however_often_it_is_read() {
        let (start, mut meter) = (Instant::now(), Meter::new(Duration::from_secs(2)));
        for ms in 0..=10_000 {
            let (age, &earlier) = meter.read(start + Duration::from_millis(ms), &ms);
            assert_eq!(age.as_millis() as u64, ms - earlier);
            assert!((ms.min(2000)..2100).contains(&(ms - earlier)));
        }
        assert_eq!(meter.readings.len(), 21);
    }
}
