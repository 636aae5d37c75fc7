//! Slows READ data for a requester that cannot take it as fast as a repaired WAN stream delivers it.

use std::time::Duration;

use farqp_base::Instant;

use crate::meter::Fading;

/// Nothing acknowledges READ data, so the rate recovers with time: it doubles in this.
const DOUBLING: Duration = Duration::from_secs(1);
/// By then any cut has worn off.
const MEMORY: Duration = Duration::from_secs(10);
/// Signs that come closer together speak of the same queue.
const CUT_INTERVAL: Duration = Duration::from_millis(10);
const CUT: f64 = 0.7;
/// Short against the time that READ data is kept.
const MAX_PAUSE: Duration = Duration::from_millis(5);
/// A cut starts from the rate of about this long.
const HORIZON: Duration = Duration::from_millis(10);
const MIN_BYTES_PER_SEC: f64 = 125_000.0;
/// A driver that wakes this late still reaches the rate.
const BURST: Duration = Duration::from_micros(250);

#[derive(Clone, Debug, Default)]
pub(super) struct Pacer {
    /// The time of the last cut, and the bytes per second after it.
    cut: Option<(Instant, f64)>,
    sent: Fading,
    pub free_at: Instant,
}

impl Pacer {
    fn rate(&self, now: Instant) -> Option<f64> {
        let (at, rate) = self.cut.filter(|&(at, _)| now - at < MEMORY)?;
        Some(rate * (now - at).div_duration_f64(DOUBLING).exp2())
    }

    pub fn handle_cnp(&mut self, now: Instant) {
        self.slow_down(now);
    }

    /// What was sent in vain may still fill the requester's queue, where it would crowd out the resend.
    pub fn handle_overrun(&mut self, now: Instant, wasted_bytes: usize) {
        self.slow_down(now);
        if let Some(rate) = self.rate(now) {
            self.free_at = now + Duration::from_secs_f64(wasted_bytes as f64 / rate).min(MAX_PAUSE);
        }
    }

    fn slow_down(&mut self, now: Instant) {
        if self.cut.is_none_or(|(at, _)| now - at >= CUT_INTERVAL) {
            // A sign that comes after a pause says nothing of the rate.
            let reached = self.sent.peak() / HORIZON.as_secs_f64();
            let rate = self.rate(now).map_or(reached, |allowed| allowed.min(reached * 2.0));
            self.cut = Some((now, (rate * CUT).max(MIN_BYTES_PER_SEC)));
        }
    }

    pub fn sent(&mut self, now: Instant, len: usize) {
        self.sent.add(now, HORIZON, len);
        if let Some(rate) = self.rate(now) {
            self.free_at = self.free_at.max(now - BURST) + Duration::from_secs_f64(len as f64 / rate);
        }
    }
}
