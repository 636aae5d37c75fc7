//! Finds the path's rate: doubles what is in use until a queue builds.

use farqp_base::Instant;

use super::cruise::Cruising;
use super::phase::Phase;
use super::round::Round;
use super::{Controller, Sample};

/// Lone messages are paced at up to 2^4 times the rate that the window would give.
const MAX_BOOSTS: i32 = 4;
/// So many bytes, which any buffer holds, have so many boosts from the start.
const FIRST_BURST: (f64, i32) = (48_000.0, 2);
const MIN_TELLING_PACKETS: f64 = 8.0;
/// Doubling past a limit loses far more than this. Less is left for cruising to judge.
const OVERSHOOT_LOSS: f64 = 0.12;

#[derive(Clone, Copy, Default)]
pub struct Starting {
    /// A message that doesn't fill the window is hurried, for as long as that builds no queue.
    boosts: i32,
    boosted_flight: f64,
    /// The sample with which the present queue began.
    queue_began: Option<Sample>,
}

impl Starting {
    pub fn pacing_gain(&self, flight: f64) -> f64 {
        let boosts = if flight <= self.boosted_flight { self.boosts } else { 0 };
        1.5 * 2_f64.powi(if flight <= FIRST_BURST.0 { boosts.max(FIRST_BURST.1) } else { boosts })
    }
}

impl Controller {
    pub(super) fn start_up(&mut self, now: Instant, sample: Sample) {
        let (target, enough) = (self.target_queue(), 0.6 * self.long_queue());
        let Phase::Starting(start) = &mut self.phase else { return };
        let queue = sample.rtt - self.base_rtt;
        // A queue met with next to nothing in flight is somebody else's, and says nothing of our rate.
        if queue < target || sample.flight < MIN_TELLING_PACKETS * self.packet_bytes {
            start.queue_began = None;
        }
        let began = *start.queue_began.get_or_insert(sample);
        let lasted = (sample.sent_at - began.sent_at).as_secs_f64() + sample.rtt - began.rtt;
        if queue < enough || lasted < enough {
            self.window = self.window.max(2.0 * sample.flight);
            return;
        }
        // While a queue stands, reports come at the bottleneck's own rate.
        let rate =
            ((sample.sent_through - began.sent_through) as f64 / lasted).max(sample.flight / sample.rtt);
        self.window = (rate * (self.base_rtt + target)).min(self.window * 2_f64.powi(start.boosts));
        self.round = Round::new(now, self.window);
        self.enter(Phase::Cruising(Cruising::AFTER_START), 2);
    }

    pub(super) fn start(&mut self, now: Instant, round: &Round, mut start: Starting) {
        if round.tally.exceeds(self.loss.tally(), OVERSHOOT_LOSS) {
            return self.begin_loss_test(now, round, round.tally);
        }
        self.accept_untested_loss(now, round);
        if round.was_busy() {
            start.boosts = 0;
        } else if round.max_flight > 4.0 * self.packet_bytes {
            (start.boosts, start.boosted_flight) =
                ((start.boosts + 1).min(MAX_BOOSTS), 1.25 * round.max_flight);
        }
        self.phase = Phase::Starting(start);
    }
}
