//! How much a flow has lately delivered.

use std::time::Duration;

use farqp_base::Instant;

/// A sum of bytes that fades, so that at a steady rate it holds one horizon's worth.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fading {
    bytes: f64,
    at: Instant,
}

impl Fading {
    pub fn add(&mut self, now: Instant, horizon: Duration, bytes: usize) {
        *self = Self { bytes: self.read(now, horizon) + bytes as f64, at: now };
    }

    pub fn read(&self, now: Instant, horizon: Duration) -> f64 {
        // Close to exp(-x), and cheaper.
        let x = (now - self.at).as_secs_f64() / horizon.as_secs_f64();
        self.bytes / (1.0 + x * (1.0 + x * (0.5 + x / 6.0)))
    }

    /// As it stood with the last bytes.
    pub fn peak(&self) -> f64 {
        self.bytes
    }

    /// Leaves out the time since the last bytes.
    pub fn skip_to(&mut self, now: Instant) {
        self.at = now;
    }
}

/// A flow's payload, for an operator to look at.
#[derive(Debug, Default)]
pub(crate) struct Goodput {
    pub total_bytes: u64,
    recent: Fading,
}

impl Goodput {
    const HORIZON: Duration = Duration::from_millis(500);

    pub fn add(&mut self, now: Instant, bytes: usize) {
        self.total_bytes += bytes as u64;
        self.recent.add(now, Self::HORIZON, bytes);
    }

    pub fn bps(&self, now: Instant) -> u64 {
        (self.recent.read(now, Self::HORIZON) * 8.0 / Self::HORIZON.as_secs_f64()) as u64
    }
}
