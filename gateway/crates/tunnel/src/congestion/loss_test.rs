//! Tells random loss from a policer or a shallow buffer: sends no more than was getting through.
//! Only loss that we cause goes away.

use farqp_base::Instant;

use super::Controller;
use super::phase::Phase;
use super::round::Round;
use super::tally::Tally;

const MAX_ROUNDS: u32 = 10;
/// A round to settle, and the first that is judged.
const RELAPSE_ROUNDS: f64 = 2.5;
/// A ceiling that keeps being confirmed is tried this seldom, since each try loses packets.
const LONGEST_HOLD_SECS: f64 = 4.0;

#[derive(Clone, Copy)]
pub struct LossTest {
    pub window_before: f64,
    was_starting: bool,
    /// The loss went during the last test, and came back as soon as that was over.
    is_relapse: bool,
    suspect: Tally,
    /// What the path delivered in a round trip.
    delivered: f64,
    seen: Tally,
    rounds: u32,
}

/// The window above which the path drops packets before it queues them.
#[derive(Clone, Copy)]
pub struct Ceiling {
    window: f64,
    hold_rounds: i32,
    rounds: i32,
}

impl Ceiling {
    /// The most to send: just under the ceiling, and after the hold ever more. `None` once it is gone.
    pub fn next_round(&mut self) -> Option<f64> {
        self.rounds += 1;
        let over = self.rounds - self.hold_rounds;
        let share = if over < 0 { 0.99 } else { 1.0 + 0.01 * 1.3_f64.powi(over) };
        (share < 2.0).then_some(share * self.window)
    }
}

impl Controller {
    pub(super) fn begin_loss_test(&mut self, now: Instant, round: &Round, suspect: Tally) {
        let was_starting = matches!(self.phase, Phase::Starting(_));
        let secs = (now - round.began_at).as_secs_f64();
        let rtt = round.min_rtt.min(self.base_rtt + self.target_queue());
        let was_doubling = was_starting && round.min_flight > 0.3 * round.max_flight;
        let delivered = if round.was_steady() || was_doubling {
            // Lost reports stretch a round, and would make the path look slower than its flight shows.
            let by_flight = round.min_flight * (1.0 - round.tally.rate()) * rtt / round.min_rtt;
            (round.arrived_bytes / secs * rtt).max(by_flight).clamp(round.used() / 8.0, round.max_flight)
        } else {
            round.used() * (1.0 - round.tally.rate()).max(0.25)
        };
        let test = LossTest {
            window_before: self.window,
            was_starting,
            is_relapse: self
                .relieved_at
                .take()
                .is_some_and(|at| (now - at).as_secs_f64() < RELAPSE_ROUNDS * secs),
            suspect,
            delivered,
            seen: Tally::default(),
            rounds: 0,
        };
        self.window = 0.95 * delivered;
        self.loss.forget_recent();
        // Losses are declared a little late, so the second round too holds some from before.
        self.enter(Phase::TestingLoss(test), 2);
    }

    /// The floor is seldom our doing, so its test gives up only enough to see some of it go.
    pub(super) fn begin_floor_test(&mut self, now: Instant, round: &Round, floor: Tally) {
        self.begin_loss_test(now, round, floor);
        self.window /= 1.0 - floor.rate().min(0.5) * 2.0 / 3.0;
    }

    pub(super) fn test_loss(&mut self, now: Instant, round: &Round, mut test: LossTest) {
        if round.min_rtt - self.base_rtt > self.long_queue() {
            self.window = test.window_before;
            return self.enter(Phase::cruising(), 1);
        }
        test.rounds += 1;
        test.seen.add(&round.tally);
        if round.tally.exceeds(&test.suspect, 0.05) {
            // A bucket has run dry, so what got through before was no measure.
            return self.begin_loss_test(now, round, round.tally);
        }
        let excess = test.suspect.rate() - self.loss.tally().rate();
        let at_stake = if excess > 0.004 { excess } else { test.suspect.rate() };
        // A flood, a relapse, or loss right after passing a known ceiling needs less proof.
        let is_likely_ours = test.suspect.rate() > 0.5
            || test.is_relapse
            || (self.ceiling.is_some_and(|ceiling| test.window_before > ceiling.window) && excess > 0.004);
        let has_halved = test.seen.rate() < test.suspect.rate() - at_stake / 2.0;
        let was_ours =
            (is_likely_ours && has_halved) || test.suspect.exceeds_sample(&test.seen, at_stake / 3.0);
        let has_seen_enough = at_stake * test.seen.total > 20.0 * test.suspect.mean_burst();
        let is_sure = was_ours || (has_seen_enough && at_stake > 3.0 * test.seen.error());
        if !is_sure && test.rounds < MAX_ROUNDS {
            self.phase = Phase::TestingLoss(test);
            return;
        }
        self.loss.learn(now, &test.seen, was_ours);
        if was_ours {
            self.window = test.delivered / (1.0 - self.loss.tally().rate().min(0.5));
            let longest_hold = (LONGEST_HOLD_SECS / self.base_rtt).clamp(24.0, 200.0) as i32;
            let same = self.ceiling.filter(|old| (0.8..1.4).contains(&(self.window / old.window)));
            // A policer's bucket lets more through for a while, so a ceiling rises only in small steps.
            self.window = same.map_or(self.window, |old| self.window.min(1.03 * old.window));
            let hold_rounds = same.map_or(6, |old| (3 * old.hold_rounds).min(longest_hold));
            self.ceiling = Some(Ceiling { window: self.window, hold_rounds, rounds: 0 });
            self.explained = 0.0;
        } else {
            (self.window, self.relieved_at) = (test.window_before, has_halved.then_some(now));
        }
        self.enter(if test.was_starting && !has_halved { Phase::starting() } else { Phase::cruising() }, 1);
    }
}
