//! The controller's phases, and what each makes of a round.

use std::time::Duration;

use farqp_base::Instant;

use super::cubic::Cubic;
use super::round::Round;
use super::tally::Tally;
use super::{Controller, MAX_BOOST, Sample};

/// How long a window that kept a short queue is remembered as ours.
const PEAK_MEMORY: Duration = Duration::from_secs(20);
/// How often a competing path checks that it still has company.
const COMPANY_CHECK: Duration = Duration::from_secs(8);
/// RFC 8511: a mark comes from a short queue, so less is given up than for a loss.
const MARK_BACKOFF: f64 = 0.85;

#[derive(Clone, Copy)]
pub enum Phase {
    Starting(Starting),
    Cruising(Cruising),
    Draining(Draining),
    TestingLoss(LossTest),
    Competing(Competing),
}

#[derive(Clone, Copy)]
pub struct Starting {
    /// A message that doesn't fill the window is hurried, for as long as that builds no queue.
    pub boost: f64,
    pub boosted_flight: f64,
    /// The sample with which the present queue began.
    queue_began: Option<Sample>,
    /// Counted as random only once a faster round has been no worse.
    last_round: Tally,
}

#[derive(Clone, Copy)]
pub struct Cruising {
    empty_rounds: i32,
}

/// Sends just under what the path would hold without a queue, and then half of that.
#[derive(Clone, Copy)]
pub struct Draining {
    window_before: f64,
    queue_before: f64,
    /// What the first step left.
    first_rtt: Option<f64>,
    was: Option<Competing>,
}

/// Sends less than was getting through. Only loss that we cause goes away.
#[derive(Clone, Copy)]
pub struct LossTest {
    pub window_before: f64,
    was_starting: bool,
    suspect: Tally,
    /// What the path delivered in a round trip.
    delivered: f64,
    seen: Tally,
    rounds: u32,
}

#[derive(Clone, Copy)]
pub struct Competing {
    cubic: Cubic,
    check_at: Instant,
    empty_rounds: u32,
}

/// The window above which the path drops packets before it queues them.
#[derive(Clone, Copy)]
pub struct Ceiling {
    window: f64,
    /// Rounds to stay under it, before trying for more.
    hold_rounds: i32,
    rounds: i32,
}

impl Phase {
    pub fn starting() -> Self {
        Self::Starting(Starting {
            boost: 1.0,
            boosted_flight: 0.0,
            queue_began: None,
            last_round: Tally::default(),
        })
    }

    pub fn cruising() -> Self {
        Self::Cruising(Cruising { empty_rounds: 0 })
    }
}

impl Controller {
    /// Doubles what is in use until a queue builds, then takes the rate at which that queue is served.
    pub(super) fn start_up(&mut self, now: Instant, sample: Sample) {
        let (target, long) = (self.target_queue(), self.long_queue());
        let Phase::Starting(start) = &mut self.phase else { return };
        let queue = sample.rtt - self.base_rtt;
        if queue < target {
            start.queue_began = None;
        }
        let began = *start.queue_began.get_or_insert(sample);
        let lasted = (sample.sent_at - began.sent_at).as_secs_f64() + sample.rtt - began.rtt;
        if queue < 0.6 * long || lasted < 0.6 * long {
            self.window = self.window.max(2.0 * sample.flight);
            return;
        }
        let rate = sample.rate_since(&began).max(sample.flight / sample.rtt);
        self.window = (rate * (self.base_rtt + target)).min(self.window * start.boost);
        self.round = Round::new(now, self.window);
        self.enter(Phase::cruising(), 2);
    }

    fn enter(&mut self, phase: Phase, settling_rounds: u8) {
        (self.phase, self.settling_rounds) = (phase, settling_rounds);
    }

    pub(super) fn end_round(&mut self, now: Instant, round: &Round) {
        if self.settling_rounds > 0 {
            self.settling_rounds -= 1;
            return;
        }
        if !round.min_rtt.is_finite() {
            return;
        }
        match self.phase {
            Phase::Competing(competing) => self.compete(now, round, competing),
            Phase::Draining(drain) => self.drain(now, round, drain),
            _ if round.marked => {
                self.window = MARK_BACKOFF * round.max_flight.clamp(self.window / 2.0, self.window);
                self.enter(Phase::cruising(), 1);
            }
            Phase::Starting(start) => self.start(now, round, start),
            Phase::Cruising(cruising) => self.cruise(now, round, cruising),
            Phase::TestingLoss(test) => self.test_loss(now, round, test),
        }
    }

    fn start(&mut self, now: Instant, round: &Round, mut start: Starting) {
        if round.tally.exceeds(self.loss.tally(), 0.12) {
            return self.begin_loss_test(now, round, round.tally);
        }
        self.loss.accept(now, &std::mem::replace(&mut start.last_round, round.tally));
        if round.was_busy() {
            start.boost = 1.0;
        } else if round.max_flight > 4.0 * self.packet_bytes {
            start.boost = (2.0 * start.boost).min(MAX_BOOST);
            start.boosted_flight = 1.25 * round.max_flight;
        }
        self.phase = Phase::Starting(start);
    }

    fn cruise(&mut self, now: Instant, round: &Round, Cruising { mut empty_rounds }: Cruising) {
        if !round.was_busy() {
            return self.loss.accept(now, &round.tally);
        }
        let (queue, target) = (round.min_rtt - self.base_rtt, self.target_queue());
        // The square root lets a small window gain on a large one, so tunnels converge on equal shares.
        let share = 0.7 * (round.used() * self.packet_bytes).sqrt();
        let wanted = round.used() * ((self.base_rtt + target) / round.min_rtt).min(2.0) + share;

        // A queue that stands at the length we ask for has room in it, so only gross loss is ours then.
        let is_settled = queue > target && wanted < 1.015 * round.used();
        if let Some(suspect) = self.loss.weigh(now, &round.tally, if is_settled { 0.12 } else { 0.005 }) {
            return self.begin_loss_test(now, round, suspect);
        }
        if is_settled {
            self.loss.accept(now, &Tally::default());
        }

        if self.window >= self.peak.0 || now - self.peak.1 > PEAK_MEMORY {
            self.peak = (self.window, now);
        }
        let is_yielding = queue > target && wanted < round.used() && self.window < 0.8 * self.peak.0;
        if queue > self.long_queue() + share / round.used() * self.base_rtt || is_yielding {
            return self.begin_drain(round, None);
        }

        let step = (self.window + wanted) / 2.0;
        self.window = if wanted < round.used() { self.window.min(step) } else { self.window.max(step) };
        empty_rounds = if queue < target / 2.0 { empty_rounds + 1 } else { 0 };
        self.phase = Phase::Cruising(Cruising { empty_rounds });
        if let Some(ceiling) = &mut self.ceiling {
            ceiling.rounds += 1;
            let over = ceiling.rounds - ceiling.hold_rounds;
            let limit = if over < 0 { 0.99 } else { 1.0 + 0.01 * 1.5_f64.powi(over) };
            self.window = self.window.min(limit * ceiling.window);
            if limit > 1.5 {
                self.ceiling = None;
            }
        } else if empty_rounds > 8 {
            self.phase = Phase::starting();
        } else if empty_rounds > 2 {
            self.window = self.window.max(round.used() * (1.0 + 0.005 * 2_f64.powi(empty_rounds - 2)));
        }
    }

    fn begin_loss_test(&mut self, now: Instant, round: &Round, suspect: Tally) {
        let secs = (now - round.began_at).as_secs_f64();
        let delivered =
            (round.arrived_bytes / secs * round.min_rtt).clamp(round.used() / 8.0, round.max_flight);
        let was_starting = matches!(self.phase, Phase::Starting(_));
        let test = LossTest {
            window_before: self.window,
            was_starting,
            suspect,
            delivered,
            seen: Tally::default(),
            rounds: 0,
        };
        self.window = 0.9 * delivered;
        self.loss.take_doubtful();
        self.enter(Phase::TestingLoss(test), 1);
    }

    fn test_loss(&mut self, now: Instant, round: &Round, mut test: LossTest) {
        test.rounds += 1;
        // Losses are declared a little late, so the first round still holds some from before.
        if test.rounds > 1 {
            test.seen.add(&round.tally);
        }
        let excess = test.suspect.rate() - self.loss.tally().rate();
        let is_sure = excess * test.seen.total > 8.0 * test.suspect.mean_burst().min(4.0)
            && excess > 3.0 * test.seen.error();
        self.phase = Phase::TestingLoss(test);
        if !is_sure && test.rounds < 12 {
            return;
        }
        let was_ours = test.seen.rate() < test.suspect.rate() - excess / 2.0;
        if was_ours && test.seen.exceeds(self.loss.tally(), 0.005) {
            // Less loss, but not yet the floor: go on down.
            return self.begin_loss_test(now, round, test.seen);
        }
        self.loss.learn(now, &test.seen);
        if was_ours {
            self.window = test.delivered / (1.0 - self.loss.tally().rate().min(0.5));
            let same = self.ceiling.filter(|old| (old.window / self.window - 1.0).abs() < 0.1);
            let longest_hold = (4.0 / self.base_rtt).clamp(24.0, 200.0) as i32;
            let hold_rounds = same.map_or(6, |old| (2 * old.hold_rounds).min(longest_hold));
            self.ceiling = Some(Ceiling { window: self.window, hold_rounds, rounds: 0 });
            self.peak = (self.window, now);
        } else {
            self.window = test.window_before;
        }
        self.enter(if test.was_starting && !was_ours { Phase::starting() } else { Phase::cruising() }, 1);
    }

    fn begin_drain(&mut self, round: &Round, was: Option<Competing>) {
        let queue_before = round.min_rtt - self.base_rtt;
        let drain = Draining { window_before: self.window, queue_before, first_rtt: None, was };
        self.window = round.used() * (0.98 * self.base_rtt / round.min_rtt).max(0.1);
        self.loss.take_doubtful();
        self.enter(Phase::Draining(drain), 1);
    }

    fn drain(&mut self, now: Instant, round: &Round, mut drain: Draining) {
        let target = self.target_queue();
        let Some(first_rtt) = drain.first_rtt else {
            if round.min_rtt - self.base_rtt < target {
                // The queue was ours alone.
                self.window *= (1.0 + target / self.base_rtt).min(2.0);
                self.peak = (self.window, now);
                return self.enter(Phase::cruising(), 0);
            }
            drain.first_rtt = Some(round.min_rtt);
            self.window /= 2.0;
            return self.enter(Phase::Draining(drain), 1);
        };
        if (round.min_rtt - first_rtt).abs() < (0.01 * first_rtt).max(0.0002) {
            // Sending half changed nothing, so this is no queue: the path has become longer.
            self.window *= 2.0 * round.min_rtt / self.base_rtt;
            self.window = self.window.min(drain.window_before);
            (self.base_rtt, self.ceiling, self.peak) = (round.min_rtt.min(first_rtt), None, (0.0, now));
            return self.enter(Phase::cruising(), 1);
        }
        if drain.was.is_none() && drain.queue_before.max(first_rtt - self.base_rtt) < self.long_queue() {
            // Company that keeps the queue short too, such as another tunnel.
            self.window = drain.window_before;
            self.peak = (self.window, now);
            return self.enter(Phase::cruising(), 1);
        }
        let window = drain.window_before.max(0.7 * self.peak.0) / self.packet_bytes;
        let cubic = drain.was.map_or_else(|| Cubic::new(now, window, window), |was| was.cubic);
        let check_at = now + COMPANY_CHECK.max(Duration::from_secs_f64(60.0 * self.base_rtt));
        (self.window, self.ceiling) = (cubic.window * self.packet_bytes, None);
        self.enter(Phase::Competing(Competing { cubic, check_at, empty_rounds: 0 }), 1);
    }

    fn compete(&mut self, now: Instant, round: &Round, mut competing: Competing) {
        let has_queue = round.max_rtt - self.base_rtt > self.target_queue();
        let floor = self.loss.tally();
        let lost_more = round.tally.lost > 0.0
            && (floor.rate() * round.tally.total < 0.05 || round.tally.exceeds(floor, 0.0));
        if round.marked || (has_queue && lost_more) {
            competing
                .cubic
                .back_off(now, round.max_flight.clamp(self.window / 2.0, self.window) / self.packet_bytes);
            self.settling_rounds = 1;
        } else if round.was_busy() {
            competing.cubic.grow((now - round.began_at).as_secs_f64());
        }
        competing.empty_rounds = if has_queue { 0 } else { competing.empty_rounds + 1 };
        self.window = competing.cubic.window * self.packet_bytes;
        self.phase = Phase::Competing(competing);

        if competing.empty_rounds > 4 && now - competing.cubic.backed_off_at > Duration::from_secs(2) {
            self.enter(Phase::cruising(), 0);
        } else if now >= competing.check_at
            && round.was_busy()
            && round.min_rtt - self.base_rtt > self.long_queue()
        {
            self.begin_drain(round, Some(competing));
        }
    }
}
