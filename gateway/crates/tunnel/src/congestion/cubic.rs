//! CUBIC's window (RFC 9438), for sharing a bottleneck with senders that fill its buffer.

use farqp_base::Instant;

const C: f64 = 0.4;
const BETA: f64 = 0.7;
const RENO_GAIN: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

/// Windows are in packets.
#[derive(Clone, Copy)]
pub struct Cubic {
    pub window: f64,
    plateau: f64,
    secs_to_plateau: f64,
    /// Only time in which the window was in use counts.
    epoch_secs: f64,
    reno_window: f64,
    pub began_at: Instant,
}

impl Cubic {
    pub fn new(now: Instant, window: f64, plateau: f64) -> Self {
        let secs_to_plateau = ((plateau - window).max(0.0) / C).cbrt();
        Self { window, plateau, secs_to_plateau, epoch_secs: 0.0, reno_window: window, began_at: now }
    }

    pub fn back_off(&mut self, now: Instant, used: f64) {
        // §4.7: a window that fell short of the last plateau leaves room for a newcomer.
        let plateau = if used < self.plateau { used * (1.0 + BETA) / 2.0 } else { used };
        *self = Self::new(now, used * BETA, plateau);
    }

    pub fn grow(&mut self, round_secs: f64) {
        self.epoch_secs += round_secs;
        self.reno_window += if self.reno_window < self.plateau { RENO_GAIN } else { 1.0 };
        let curve = C * (self.epoch_secs - self.secs_to_plateau).powi(3) + self.plateau;
        self.window = curve.max(self.reno_window).clamp(self.window, 1.5 * self.window);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn returns_to_the_plateau_at_the_rfcs_time() {
        let mut cubic = Cubic::new(Instant::ZERO, 1000.0, 1000.0);
        cubic.back_off(Instant::ZERO, 1000.0);
        assert_eq!(cubic.window, 700.0);
        (0..91).for_each(|_| cubic.grow(0.1));
        assert!((cubic.window - 1000.0).abs() < 0.01, "the cube root of 750 is 9.09");
    }
}
