//! Alone on a bottleneck: holds a short queue there, whatever is lost at random.

use std::time::Duration;

use farqp_base::Instant;

use super::Controller;
use super::phase::Phase;
use super::round::Round;
use super::tally::Tally;

/// How long a window that kept a short queue is remembered as ours.
const PEAK_MEMORY: Duration = Duration::from_secs(20);
/// Loss this far above the floor is tested: while the window is growing, and while it is not.
const LOSS_MARGINS: (f64, f64) = (0.005, 0.12);

#[derive(Clone, Copy, Default)]
pub struct Cruising {
    empty_rounds: i32,
}

impl Cruising {
    /// A stall of either gateway can pass for a queue, so growth is quick to come back.
    pub const AFTER_START: Self = Self { empty_rounds: 5 };
}

impl Controller {
    pub(super) fn cruise(&mut self, now: Instant, round: &Round, Cruising { mut empty_rounds }: Cruising) {
        if !round.was_busy() {
            return self.accept_untested_loss(now, round);
        }
        let (queue, target, used) = (round.min_rtt - self.base_rtt, self.target_queue(), round.used());
        // The square root lets a small window gain on a large one, so tunnels converge on equal shares.
        let share = 0.7 * (used * self.packet_bytes).sqrt();
        let wanted = used * ((self.base_rtt + target) / round.min_rtt).min(2.0) + share;

        if queue > self.long_queue() + (share / used).min(0.05) * self.base_rtt {
            return self.begin_drain(round, None);
        }
        let is_settled = queue > target && wanted < 1.015 * used;
        let suspect =
            self.loss.weigh(now, &round.tally, if is_settled { LOSS_MARGINS.1 } else { LOSS_MARGINS.0 });
        if let Some(suspect) = suspect {
            return self.begin_loss_test(now, round, suspect);
        }
        if let Some(floor) = self.loss.due_for_test(round.was_steady()) {
            return self.begin_floor_test(now, round, floor);
        }
        if is_settled {
            self.loss.accept(now, &Tally::default());
        }

        if self.window >= self.peak.0 || now - self.peak.1 > PEAK_MEMORY {
            self.peak = (self.window, now);
        }
        self.explained = self.explained.max(self.window);
        let is_yielding = queue > target && wanted < used && self.window < 0.8 * self.explained;
        if is_yielding {
            return self.begin_drain(round, None);
        }

        let step = (self.window + wanted) / 2.0;
        self.window = if wanted < used { self.window.min(step) } else { self.window.max(step) };
        // A burst always begins on an empty queue. Only its end shows whether there is room for more.
        let has_room =
            if round.was_steady() { queue < target / 2.0 } else { round.max_rtt - self.base_rtt < target };
        empty_rounds = if has_room { empty_rounds + 1 } else { 0 };
        self.phase = Phase::Cruising(Cruising { empty_rounds });
        if let Some(ceiling) = &mut self.ceiling {
            match ceiling.next_round() {
                Some(limit) => self.window = self.window.min(limit),
                None => (self.ceiling, self.phase) = (None, Phase::cruising()),
            }
        } else if empty_rounds > 8 {
            self.phase = Phase::starting();
        } else if empty_rounds > 2 {
            self.window = self.window.max(used * (1.0 + 0.005 * 2_f64.powi(empty_rounds - 2)));
        }
    }
}
