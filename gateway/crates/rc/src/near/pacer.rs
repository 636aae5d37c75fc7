//! Slows READ data for a requester that cannot take it as fast as a repaired WAN stream delivers it.

use std::time::Duration;

use farqp_base::Instant;

/// Nothing acknowledges READ data, so the rate recovers with time: it doubles in this.
const DOUBLING: Duration = Duration::from_millis(100);
/// By then any cut has worn off.
const MEMORY: Duration = Duration::from_secs(2);
/// Signs that come closer together speak of the same queue.
const CUT_INTERVAL: Duration = Duration::from_millis(1);
const CUT: f64 = 0.75;
/// The first cut starts from this many times the tunnel's rate.
const HEADROOM: f64 = 4.0;
const MIN_BYTES_PER_SEC: f64 = 125_000.0;
/// A driver that wakes this late still reaches the rate.
const BURST: Duration = Duration::from_micros(250);

#[derive(Debug, Default)]
pub(super) struct Pacer {
    /// The time of the last cut, and the bytes per second after it.
    cut: Option<(Instant, f64)>,
    pub free_at: Instant,
}

impl Pacer {
    fn rate(&self, now: Instant) -> Option<f64> {
        let (at, rate) = self.cut.filter(|&(at, _)| now - at < MEMORY)?;
        Some(rate * (now - at).div_duration_f64(DOUBLING).exp2())
    }

    pub fn slow_down(&mut self, now: Instant, tunnel_bytes_per_sec: u64) {
        if self.cut.is_none_or(|(at, _)| now - at >= CUT_INTERVAL) {
            let rate = self.rate(now).unwrap_or(f64::MAX).min(tunnel_bytes_per_sec as f64 * HEADROOM);
            self.cut = Some((now, (rate * CUT).max(MIN_BYTES_PER_SEC)));
        }
    }

    pub fn sent(&mut self, now: Instant, len: usize) {
        if let Some(rate) = self.rate(now) {
            self.free_at = self.free_at.max(now - BURST) + Duration::from_secs_f64(len as f64 / rate);
        }
    }
}
