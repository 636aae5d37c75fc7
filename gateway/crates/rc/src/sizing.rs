//! The limits that follow the tunnel's round trip and rate.

use std::time::Duration;

use farqp_base::Instant;

use crate::Estimate;

/// How long the past may speak for a QP. QPNs are reused, often with the very same packets, so after
/// this only the real responder can say whether a packet is a resend.
pub(crate) const RECENT: Duration = Duration::from_millis(100);

/// How long `early` holds completed data through an outage, counted from the requester's last packet.
/// It outlasts the usual retry budgets, of 4 to 8 s. Then the data is reported lost.
pub(crate) const EARLY_PATIENCE: Duration = Duration::from_secs(10);

/// A flow may always hold this much, so that a lone 16 MiB message is accepted whole.
const MIN_FLOW_BYTES: usize = 32 << 20;
/// Acknowledged ahead on any flow: twice Soft-RoCE's window.
const MIN_AHEAD_BYTES: usize = 1 << 20;
/// At 10% loss the last repair of a window comes about five round trips after its first packet.
const AHEAD_RTTS: f64 = 5.5;
/// The same and a round trip more, so that withheld ACKs slow a sender before drops do.
const HELD_RTTS: f64 = 6.5;
/// On a short path a thread that is not scheduled delays data more than distance does.
const SCHEDULING_JITTER: Duration = Duration::from_millis(8);

impl Estimate {
    /// How long a request may stand still and be delivered without a new sign from its requester.
    pub(crate) fn max_age(&self) -> Duration {
        self.rtt + Duration::from_millis(500)
    }

    /// A time on the peer's clock, on ours. Without the offset, nothing counts as recent.
    pub(crate) fn local_time(&self, stamp: Instant) -> Option<Instant> {
        Some(Instant::from_nanos(stamp.as_nanos().saturating_sub_signed(self.peer_clock_ahead_ns?)))
    }

    /// The time's worth of a flow's data that may be acknowledged ahead of the responder.
    pub(crate) fn ahead_time(&self) -> Duration {
        Duration::from_nanos((self.rtt.as_nanos() as f64 * AHEAD_RTTS) as u64) + SCHEDULING_JITTER
    }

    fn bytes_in(&self, rtts: f64) -> usize {
        let seconds = self.rtt.as_secs_f64() * rtts + SCHEDULING_JITTER.as_secs_f64();
        (self.rate_bytes_per_sec as f64 * seconds) as usize
    }

    /// What a flow may have acknowledged ahead. It starts from an equal share of the tunnel, and grows
    /// with what the flow delivered in the last [`Self::ahead_time`].
    pub(crate) fn ahead_limit(&self, busy_flows: usize, lately_delivered: usize) -> usize {
        let whole = self.bytes_in(AHEAD_RTTS);
        lately_delivered.clamp(whole / busy_flows.max(1), whole).max(MIN_AHEAD_BYTES)
    }

    /// What a flow may hold, while the others hold `others` of `memory_limit`.
    ///
    /// Held data cannot be taken back, so no flow gets more than two thirds of what is left, and the
    /// last quarter goes in ever smaller pieces. It takes thousands of stalled flows to use up the limit.
    pub(crate) fn flow_limit(&self, memory_limit: usize, others: usize) -> usize {
        let large_share = (memory_limit / 4 * 3).saturating_sub(others) / 3 * 2;
        let free = memory_limit.saturating_sub(others) as f64;
        let small_share = (free * free / (32.0 * memory_limit as f64)) as usize;
        self.bytes_in(HELD_RTTS).max(MIN_FLOW_BYTES).min(large_share.max(small_share))
    }
}

/// The tunnel's estimate, with a round trip that rises only slowly. A WAN that stalls and then delivers
/// yields samples as long as the stall, and `max_age` must not grow by just the time that it guards against.
#[derive(Debug, Default)]
pub(crate) struct SteadyEstimate {
    pub latest: Estimate,
    at: Instant,
}

impl SteadyEstimate {
    /// The round trip rises by a quarter of the time that passes, with long silences left out.
    const RISE_DIVISOR: u32 = 4;

    pub fn update(&mut self, now: Instant, fresh: Estimate) -> Estimate {
        let elapsed = now - std::mem::replace(&mut self.at, now);
        let rtt = if fresh.rtt > self.latest.rtt {
            fresh.rtt.min(self.latest.rtt + elapsed.min(RECENT) / Self::RISE_DIVISOR).max(fresh.base_rtt)
        } else if fresh.rtt.is_zero() {
            // While no path works, the last one that did is the best guess.
            self.latest.rtt
        } else {
            fresh.rtt
        };
        self.latest = Estimate { rtt, ..fresh };
        self.latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG_FAT: Estimate = Estimate {
        rtt: Duration::from_millis(200),
        base_rtt: Duration::from_millis(200),
        rate_bytes_per_sec: 1_250_000_000,
        peer_clock_ahead_ns: None,
    };

    #[test]
    fn one_flow_may_hold_between_five_and_eight_bandwidth_delay_products() {
        let products = |bytes: usize| bytes as f64 / 250e6;
        assert!((5.0..6.0).contains(&products(LONG_FAT.ahead_limit(1, 0))));
        assert!((6.0..7.0).contains(&products(LONG_FAT.flow_limit(4 << 30, 0))));
    }

    #[test]
    fn a_stall_hardly_stretches_max_age_but_a_lasting_queue_does() {
        let (mut steady, stalled) =
            (SteadyEstimate::default(), Estimate { rtt: Duration::from_secs(1), ..LONG_FAT });
        let mut max_age_ms = |at_ms, fresh| {
            steady.update(Instant::ZERO + Duration::from_millis(at_ms), fresh).max_age().as_millis()
        };
        assert_eq!([max_age_ms(0, LONG_FAT), max_age_ms(5000, stalled)], [700, 725]);
        assert_eq!((51..100).map(|step| max_age_ms(step * 100, stalled)).max(), Some(1500));
    }

    #[test]
    fn a_thousand_stalled_flows_leave_room_for_another() {
        let held = (0..1000).fold(0, |held, _| held + LONG_FAT.flow_limit(4 << 30, held));
        assert!(LONG_FAT.flow_limit(4 << 30, held) > 64 << 10);
    }
}
