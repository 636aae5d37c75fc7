//! How fast a host sends: its port's rate, and each QP's answer to congestion notifications.

use std::time::Duration;

use farqp_base::Instant;

use crate::link::{ETHERNET_HEADER_LEN, time_to_send};

/// Spaces packets at a rate.
#[derive(Debug, Default)]
pub(super) struct Pacer {
    pub free_at: Instant,
}

impl Pacer {
    /// A sender that wakes this late still reaches its rate, in a burst.
    const CATCH_UP: Duration = Duration::from_micros(200);

    pub fn sent(&mut self, now: Instant, ip_len: usize, rate_bps: u64) {
        self.free_at =
            self.free_at.max(now - Self::CATCH_UP) + time_to_send(ip_len + ETHERNET_HEADER_LEN, rate_bps);
    }
}

/// DCQCN's reaction point, with its timer but not its byte counter. It exists only while a QP is slowed.
#[derive(Debug)]
pub(super) struct Dcqcn {
    pub pacer: Pacer,
    rate_bps: f64,
    /// The rate before the last cut.
    target_bps: f64,
    /// How congested the path has lately been, from 0 to 1.
    alpha: f64,
    periods_since_cut: u32,
    period_start: Instant,
}

impl Dcqcn {
    const PERIOD: Duration = Duration::from_micros(55);
    const GAIN: f64 = 1.0 / 256.0;
    const FAST_RECOVERY_PERIODS: u32 = 5;
    const ADDITIVE_STEP_BPS: f64 = 40e6;
    const MIN_RATE_BPS: f64 = 1e6;

    pub fn new(now: Instant, line_rate_bps: u64) -> Self {
        let rate_bps = line_rate_bps as f64;
        let pacer = Pacer { free_at: now };
        Self { pacer, rate_bps, target_bps: rate_bps, alpha: 1.0, periods_since_cut: 0, period_start: now }
    }

    pub fn cut(&mut self, now: Instant, line_rate_bps: u64) {
        self.target_bps = self.rate_bps(now, line_rate_bps) as f64;
        self.rate_bps = (self.target_bps * (1.0 - self.alpha / 2.0)).max(Self::MIN_RATE_BPS);
        self.alpha += Self::GAIN * (1.0 - self.alpha);
        (self.periods_since_cut, self.period_start) = (0, now);
    }

    pub fn rate_bps(&mut self, now: Instant, line_rate_bps: u64) -> u64 {
        while self.period_start + Self::PERIOD <= now && self.rate_bps < line_rate_bps as f64 {
            self.period_start += Self::PERIOD;
            self.periods_since_cut += 1;
            self.alpha *= 1.0 - Self::GAIN;
            if self.periods_since_cut > Self::FAST_RECOVERY_PERIODS {
                self.target_bps += Self::ADDITIVE_STEP_BPS;
            }
            self.rate_bps = self.rate_bps.midpoint(self.target_bps);
        }
        line_rate_bps.min(self.rate_bps as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notifications_halve_the_rate_and_time_restores_it() {
        const LINE: u64 = 8_000_000_000;
        let mut dcqcn = Dcqcn::new(Instant::ZERO, LINE);
        dcqcn.cut(Instant::ZERO, LINE);
        dcqcn.cut(Instant::ZERO, LINE);
        let mut rate_after = |us| dcqcn.rate_bps(Instant::ZERO + Duration::from_micros(us), LINE);
        assert_eq!([0, 55, 10_000].map(&mut rate_after), [LINE / 4, LINE * 3 / 8, LINE]);
    }
}
