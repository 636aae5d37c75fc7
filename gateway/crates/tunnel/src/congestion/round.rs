//! What one round trip's reports showed. Times are seconds and sizes bytes.

use farqp_base::Instant;

use super::tally::Tally;

#[derive(Clone, Copy)]
pub struct Round {
    pub began_at: Instant,
    /// The window under which the round's packets were sent.
    pub window: f64,
    /// Free of jitter, so it shows a queue only if that stood all round.
    pub min_rtt: f64,
    pub max_rtt: f64,
    pub min_flight: f64,
    pub max_flight: f64,
    pub arrived_bytes: f64,
    pub tally: Tally,
    pub marked: bool,
}

impl Round {
    pub fn new(began_at: Instant, window: f64) -> Self {
        Self {
            began_at,
            window,
            min_rtt: f64::INFINITY,
            max_rtt: 0.0,
            min_flight: f64::INFINITY,
            max_flight: 0.0,
            arrived_bytes: 0.0,
            tally: Tally::default(),
            marked: false,
        }
    }

    /// How much of the window the round has put to the test.
    pub fn used(&self) -> f64 {
        self.max_flight.min(self.window)
    }

    /// Whether data flowed all through the round, and not in bursts.
    pub fn was_steady(&self) -> bool {
        self.min_flight > 0.7 * self.max_flight
    }

    pub fn was_busy(&self) -> bool {
        self.max_flight > 0.6 * self.window
    }
}
