//! Keeps the loss that a path has at any rate apart from the loss that we may be causing.

use std::time::Duration;

use farqp_base::Instant;

use super::tally::Tally;
use crate::fec::LossModel;

/// Enough to know a rate of 1% to within a tenth.
const FLOOR_PACKETS: f64 = 10_000.0;
/// Few enough to notice within a second or so that a quiet path has turned lossy.
const QUICK_PACKETS: f64 = 300.0;
/// Loss that has looked like chance for this many rounds is taken for it.
const DOUBT_ROUNDS: u32 = 24;
/// A path counts as clean this long after its last random loss.
const CLEAN_AFTER: Duration = Duration::from_secs(8);
/// A floor above this is tested after so many rounds, and four times as seldom for each confirmation.
const TESTED_LOSS: f64 = 0.008;
const FIRST_TEST_ROUNDS: u32 = 8;
const MAX_CONFIRMATIONS: u32 = 3;
const PARITY_RATES: (f64, f64) = (0.01, 0.3);

#[derive(Default)]
pub struct LossFloor {
    floor: Tally,
    quick: Tally,
    /// Rounds with more loss than the floor, which are not yet known to be either kind.
    doubtful: Tally,
    doubtful_rounds: u32,
    last_round: Tally,
    lost_at: Option<Instant>,
    untested_rounds: u32,
    confirmations: u32,
}

impl LossFloor {
    pub fn tally(&self) -> &Tally {
        &self.floor
    }

    /// Takes a round in which we can't have overfilled anything.
    pub fn accept(&mut self, now: Instant, round: &Tally) {
        self.doubtful.add(round);
        let accepted = self.take_doubtful();
        for (tally, packets) in [(&mut self.floor, FLOOR_PACKETS), (&mut self.quick, QUICK_PACKETS)] {
            tally.add(&accepted);
            tally.fade_to(packets.max(4.0 * accepted.total).min(packets * 20.0));
        }
        if accepted.lost > 0.0 {
            self.lost_at = Some(now);
        }
    }

    /// Takes a round that didn't fill the window, but whose bursts may have overfilled a buffer.
    /// That shows as runs of loss beside a queue, or as loss that the next round lacks.
    pub fn accept_unless_overflow(&mut self, now: Instant, round: &Tally, met_queue: bool) {
        let overflowed = met_queue && round.mean_burst() > 2.0;
        let last =
            std::mem::replace(&mut self.last_round, if overflowed { Tally::default() } else { *round });
        if !last.exceeds_sample(round, 0.0) {
            self.accept(now, &last);
        }
    }

    /// Takes a round that filled the window. Returns the loss so far once it stands `margin` above the floor.
    pub fn weigh(&mut self, now: Instant, round: &Tally, margin: f64) -> Option<Tally> {
        if round.exceeds(&self.floor, margin) {
            self.take_doubtful();
            return Some(*round);
        }
        self.doubtful.add(round);
        self.doubtful_rounds += 1;
        if self.doubtful.exceeds(&self.floor, margin) {
            return Some(self.take_doubtful());
        }
        if self.doubtful.rate() <= self.floor.rate() || self.doubtful_rounds >= DOUBT_ROUNDS {
            self.accept(now, &Tally::default());
        }
        None
    }

    /// Forgets all loss that is not yet in the floor.
    pub fn forget_recent(&mut self) {
        self.take_doubtful();
        self.last_round = Tally::default();
    }

    fn take_doubtful(&mut self) -> Tally {
        self.doubtful_rounds = 0;
        std::mem::take(&mut self.doubtful)
    }

    /// Takes what a test at a lower rate found.
    pub fn learn(&mut self, now: Instant, test: &Tally, was_ours: bool) {
        if self.floor.exceeds_sample(test, 0.0) || test.exceeds(&self.floor, 0.0) {
            *self = Self::default();
        }
        self.accept(now, test);
        self.confirmations = if was_ours { 0 } else { (self.confirmations + 1).min(MAX_CONFIRMATIONS) };
        self.untested_rounds = 0;
    }

    /// Loss of our own that rose slowly enough can pass for the floor, so the floor is tested too.
    /// Counts a round, and returns the floor when its turn has come.
    pub fn due_for_test(&mut self, was_steady: bool) -> Option<Tally> {
        if !was_steady {
            return None;
        }
        self.untested_rounds =
            if self.floor.exceeds(&Tally::default(), TESTED_LOSS) { self.untested_rounds + 1 } else { 0 };
        (self.untested_rounds > FIRST_TEST_ROUNDS << (2 * self.confirmations)).then_some(self.floor)
    }

    pub fn is_clean(&self, now: Instant) -> bool {
        self.lost_at.is_none_or(|at| now - at > CLEAN_AFTER)
    }

    /// Errs high, since too little parity costs a round trip and too much only idle capacity.
    pub fn model(&self, now: Instant) -> Option<LossModel> {
        let rate = (self.floor.rate() + self.floor.error()).max(self.quick.rate() - self.quick.error());
        let model = LossModel {
            rate: rate.clamp(PARITY_RATES.0, PARITY_RATES.1),
            mean_burst: self.floor.mean_burst(),
        };
        (!self.is_clean(now)).then_some(model)
    }
}
