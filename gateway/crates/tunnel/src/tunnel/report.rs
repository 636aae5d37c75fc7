//! Sums up the tunnel for its users and its operator.

use farqp_base::Instant;

use super::Tunnel;
use crate::path::LossMeter;
use crate::{Estimate, Stats};

impl Tunnel {
    pub fn estimate(&self) -> Estimate {
        self.estimate
    }

    pub(super) fn estimate_afresh(&self) -> Estimate {
        let mut estimate = Estimate { up: self.is_up(), ..Estimate::default() };
        let mut base_rtt = std::time::Duration::MAX;
        for (_, path) in self.working_paths() {
            // Until a packet has made the trip on a path that was up, its round trip may be a stall's.
            if !path.base_rtt().is_zero() {
                estimate.rtt = estimate.rtt.max(path.rtt());
            }
            estimate.base_rtt = estimate.base_rtt.max(path.base_rtt());
            estimate.rate_bytes_per_sec += path.rate() as u64;
            base_rtt = base_rtt.min(path.base_rtt());
        }
        estimate.peer_clock_ahead_ns = self.clock.ahead_ns(base_rtt.min(estimate.rtt));
        estimate
    }

    /// Without the messages that were sent or delivered, which their owner counts.
    pub fn memory_bytes(&self) -> usize {
        let ledgers: usize = self.paths.iter().map(|path| path.memory_bytes()).sum();
        ledgers + self.outbox.memory_bytes() + self.inbox.memory_bytes()
    }

    pub fn stats(&self, now: Instant) -> Stats {
        let ranking = self.ranking();
        let is_standby = |index: usize| !ranking.contains(&index);
        let paths: Vec<_> =
            self.paths.iter().enumerate().map(|(index, path)| path.stats(now, is_standby(index))).collect();
        let (loss_before_fec, loss_after_fec) =
            LossMeter::fractions(self.paths.iter().map(|path| &path.meter), now);
        let mut stats = Stats {
            up: self.is_up(),
            rtt_ms: ranking.first().map_or(0.0, |&best| paths[best].rtt_ms),
            loss_before_fec,
            loss_after_fec,
            delivered_tx_bytes: self.outbox.delivered_bytes,
            delivered_rx_bytes: self.inbox.delivered_bytes,
            sent_bytes: self.retired_bytes,
            datagrams: self.retired_datagrams,
            repaired_datagrams: self.repaired_datagrams,
            sessions: self.sessions,
            session_age_secs: self.session_at.map(|at| (now - at).as_secs_f64()),
            outbound_streams: self.outbox.stream_count(),
            inbound_streams: self.inbox.stream_count(),
            drops: self.drops,
            classes: self.outbox.class_stats(),
            paths,
        };
        for path in &stats.paths {
            stats.sent_bytes += path.sent_bytes;
            stats.datagrams += path.datagrams;
        }
        stats
    }
}
