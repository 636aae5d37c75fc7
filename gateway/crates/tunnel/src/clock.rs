//! Estimates how far the peer's clock is ahead of ours.

use std::time::Duration;

use farqp_base::Instant;

/// Clocks that differ by 100 ppm drift 1 ms apart in this time.
const PERIOD: Duration = Duration::from_secs(10);

/// Delay only ever makes the peer's clock look slower, so the highest recent reading is the best.
#[derive(Default)]
pub struct PeerClock {
    /// For this period and the last.
    highest: [Option<i64>; 2],
    period_end: Instant,
}

impl PeerClock {
    pub fn observe(&mut self, now: Instant, peer_clock_ns: u64) {
        if now >= self.period_end {
            self.highest = [None, self.highest[0]];
            self.period_end = now + PERIOD;
        }
        self.highest[0] = self.highest[0].max(Some(peer_clock_ns.wrapping_sub(now.as_nanos()) as i64));
    }

    pub fn ahead_ns(&self, base_rtt: Duration) -> Option<i64> {
        self.highest[0].max(self.highest[1]).map(|ahead| ahead.saturating_add(base_rtt.as_nanos() as i64 / 2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delayed_ping_does_not_move_the_estimate() {
        let mut clock = PeerClock::default();
        clock.observe(Instant::from_nanos(1_025), 6_000);
        clock.observe(Instant::from_nanos(60_000_000_000), 7_000);
        assert_eq!(clock.ahead_ns(Duration::from_nanos(50)), Some(5_000));
    }
}
