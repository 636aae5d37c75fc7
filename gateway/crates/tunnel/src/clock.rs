//! Estimates how far the peer's clock is ahead of ours.

use std::time::Duration;

use farqp_base::Instant;

/// Clocks that differ by 100 ppm drift 1 ms apart in this time.
const PERIOD: Duration = Duration::from_secs(10);
/// The most that is put down to distance. A first round trip may have been a stall.
const LONGEST_WAY: Duration = Duration::from_millis(100);

/// A reading is a packet's arrival by the peer's clock minus its departure by ours. Delay only ever
/// raises it, which makes the peer's stamps look older and never fresher. The lowest is the best.
#[derive(Default)]
pub struct PeerClock {
    /// For this period and the last.
    lowest: [Option<i64>; 2],
    period_end: Instant,
}

impl PeerClock {
    /// Returns the arrival by the peer's clock, less the departure by ours.
    pub fn observe(&mut self, now: Instant, sent_at: Instant, arrived_ns: u64) -> i64 {
        if now >= self.period_end {
            self.lowest = [None, self.lowest[0]];
            self.period_end = now + PERIOD;
        }
        let reading = arrived_ns.wrapping_sub(sent_at.as_nanos()) as i64;
        self.lowest[0] = Some(self.lowest[0].map_or(reading, |lowest| lowest.min(reading)));
        reading
    }

    pub fn ahead_ns(&self, base_rtt: Duration) -> Option<i64> {
        let way = (base_rtt / 2).min(LONGEST_WAY).as_nanos() as i64;
        self.lowest.into_iter().flatten().min().map(|reading| reading.saturating_sub(way))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_stall_never_makes_stamps_look_fresh() {
        let (mut clock, at) = (PeerClock::default(), Instant::from_nanos);
        clock.observe(at(8 * SECOND), at(0), 5_000 + 8 * SECOND);
        assert!(clock.ahead_ns(Duration::from_secs(8)) > Some(5_000));
        clock.observe(at(9 * SECOND), at(9 * SECOND - 50), 5_000 + 9 * SECOND - 25);
        clock.observe(at(60 * SECOND), at(10 * SECOND), 5_000 + 60 * SECOND);
        assert_eq!(clock.ahead_ns(Duration::from_nanos(50)), Some(5_000));
    }
}
