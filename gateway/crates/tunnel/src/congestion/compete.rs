//! Beside senders that fill the buffer: does as they do, since a short queue can't be had.

use std::time::Duration;

use farqp_base::Instant;

use super::Controller;
use super::cubic::Cubic;
use super::phase::Phase;
use super::round::Round;
use super::tally::Tally;

/// How often a competing path checks that it still has company.
const COMPANY_CHECK: Duration = Duration::from_secs(8);
/// A newcomer grows by this much a round until its second loss. CUBIC alone takes minutes to even out.
const NEWCOMER_GROWTH: f64 = 1.2;
/// This many backoffs, each within so many rounds of the last, show a rival that ignores loss.
const VAIN_BACKOFFS: (u32, u32) = (3, 24);
/// Rounds from one try for a higher rate to the next, and the size of the try.
const PROBE: (u32, f64) = (8, 1.25);
/// Holding a rate is given up at this loss, or several senders doing so would swamp the link.
const MAX_HELD_LOSS: f64 = 0.2;

#[derive(Clone, Copy)]
pub struct Competing {
    cubic: Cubic,
    check_at: Instant,
    empty_rounds: u32,
    newcomer_losses: u8,
    rounds_since_backoff: u32,
    vain_backoffs: u32,
    held: Option<HeldRate>,
    /// What was held until the last check, in bytes a second.
    last_held: f64,
    mean_loss: f64,
    /// All loss since competing began, which the floor can't be above.
    seen: Tally,
}

/// Against BBR, whose first version ignores loss, backing off only gives the link away. So the best
/// recent delivery rate is held and now and then probed, as BBR does, until the next check.
#[derive(Clone, Copy)]
struct HeldRate {
    /// Bytes a second, in this cycle and the last.
    best: [f64; 2],
    rounds: u32,
}

impl HeldRate {
    fn next_rate(&mut self, delivered: f64) -> f64 {
        self.rounds += 1;
        if self.rounds.is_multiple_of(PROBE.0) {
            self.best = [0.0, self.best[0]];
        }
        self.best[0] = self.best[0].max(delivered);
        self.rate() * if self.rounds % PROBE.0 < 2 { PROBE.1 } else { 1.0 }
    }

    fn rate(&self) -> f64 {
        self.best[0].max(self.best[1])
    }
}

impl Competing {
    pub fn new(now: Instant, window_packets: f64, is_newcomer: bool) -> Self {
        Self {
            cubic: Cubic::new(now, window_packets, window_packets),
            check_at: now,
            empty_rounds: 0,
            newcomer_losses: if is_newcomer { 2 } else { 0 },
            rounds_since_backoff: 0,
            vain_backoffs: 0,
            held: None,
            last_held: 0.0,
            mean_loss: 0.0,
            seen: Tally::default(),
        }
    }

    pub fn restart(&mut self, now: Instant, window_packets: f64) {
        *self = Self { check_at: self.check_at, ..Self::new(now, window_packets, false) };
    }
}

impl Controller {
    pub(super) fn begin_competing(&mut self, now: Instant, mut competing: Competing) {
        competing.check_at = now + COMPANY_CHECK.max(Duration::from_secs_f64(60.0 * self.base_rtt));
        competing.last_held = 0.0;
        if let Some(held) = competing.held.take() {
            (competing.last_held, competing.vain_backoffs) = (held.rate(), VAIN_BACKOFFS.0 - 1);
        }
        (self.window, self.ceiling) = (competing.cubic.window * self.packet_bytes, None);
        self.enter(Phase::Competing(competing), 1);
    }

    pub(super) fn compete(&mut self, now: Instant, round: &Round, mut competing: Competing) {
        let has_queue = round.max_rtt - self.base_rtt > self.target_queue();
        competing.seen.add(&round.tally);
        if self.loss.tally().exceeds_sample(&competing.seen, 0.0) {
            self.loss.learn(now, &std::mem::take(&mut competing.seen), true);
        }
        let floor = self.loss.tally();
        let is_floor_negligible = floor.rate() * round.tally.total < 0.05;
        let lost_more = round.tally.lost > 0.0 && (is_floor_negligible || round.tally.exceeds(floor, 0.0));
        let is_congested = round.marked || (has_queue && lost_more);
        let secs = (now - round.began_at).as_secs_f64();
        let used = round.max_flight.clamp(self.window / 2.0, self.window) / self.packet_bytes;
        let cubic = &mut competing.cubic;

        competing.mean_loss += (round.tally.rate() - competing.mean_loss) / f64::from(PROBE.0);
        let may_hold = !round.marked && competing.mean_loss < MAX_HELD_LOSS;
        competing.held.take_if(|_| !may_hold);
        competing.rounds_since_backoff += 1;
        if let Some(held) = &mut competing.held {
            if round.was_busy() {
                let rtt = (round.min_rtt + round.max_rtt) / 2.0;
                let window = held.next_rate(round.arrived_bytes / secs) * rtt / self.packet_bytes;
                *cubic = Cubic::new(now, window, window);
            }
            competing.rounds_since_backoff = 0;
        } else if is_congested {
            // Losses are declared a little late, so the second round too holds some from before.
            self.settling_rounds = 2;
            competing.newcomer_losses = competing.newcomer_losses.saturating_sub(1);
            let was_vain =
                std::mem::take(&mut competing.rounds_since_backoff) <= VAIN_BACKOFFS.1 && !round.marked;
            competing.vain_backoffs = if was_vain { competing.vain_backoffs + 1 } else { 0 };
            if competing.vain_backoffs > VAIN_BACKOFFS.0 && may_hold {
                let before = (2.0 * used * self.packet_bytes / round.max_rtt).max(competing.last_held);
                competing.held = Some(HeldRate { best: [before; 2], rounds: 1 });
            } else if competing.newcomer_losses == 0 {
                cubic.back_off(now, used);
            }
        } else if round.was_busy() && competing.newcomer_losses > 0 && may_hold {
            *cubic = Cubic::new(now, NEWCOMER_GROWTH * cubic.window, 0.0);
        } else if round.was_busy() {
            cubic.grow(secs);
        }
        competing.empty_rounds = if has_queue { 0 } else { competing.empty_rounds + 1 };
        self.window = cubic.window * self.packet_bytes;
        self.phase = Phase::Competing(competing);

        if competing.empty_rounds > 4 && now - competing.cubic.began_at > Duration::from_secs(2) {
            self.enter(Phase::cruising(), 0);
        } else if now >= competing.check_at
            && round.was_busy()
            && round.min_rtt - self.base_rtt > self.long_queue()
        {
            self.begin_drain(round, Some(competing));
        }
    }
}
