//! The controller's phases, and the step from one round to the next.

use farqp_base::Instant;

use super::compete::Competing;
use super::cruise::Cruising;
use super::drain::Draining;
use super::loss_test::LossTest;
use super::round::Round;
use super::start::Starting;
use super::{Controller, MIN_QUEUE};

/// In a smaller round, one burst of random loss can take half.
const FLOOD_PACKETS: f64 = 100.0;

#[derive(Clone, Copy)]
pub enum Phase {
    Starting(Starting),
    Cruising(Cruising),
    Draining(Draining),
    TestingLoss(LossTest),
    Competing(Competing),
}

impl Phase {
    pub fn starting() -> Self {
        Self::Starting(Starting::default())
    }

    pub fn cruising() -> Self {
        Self::Cruising(Cruising::default())
    }
}

impl Controller {
    pub(super) fn enter(&mut self, phase: Phase, settling_rounds: u8) {
        (self.phase, self.settling_rounds) = (phase, settling_rounds);
    }

    pub(super) fn end_round(&mut self, now: Instant, round: &Round) {
        self.stop_flooding(now, round);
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
            _ if round.marked => self.obey_mark(round),
            Phase::Starting(start) => self.start(now, round, start),
            Phase::Cruising(cruising) => self.cruise(now, round, cruising),
            Phase::TestingLoss(test) => self.test_loss(now, round, test),
        }
    }

    /// Whatever the phase and the floor, the window stays within twice what gets through.
    fn stop_flooding(&mut self, now: Instant, round: &Round) {
        let most = 2.0 * (1.0 - round.tally.rate()) * round.window.max(round.max_flight);
        if round.tally.total >= FLOOD_PACKETS && round.tally.rate() > 0.5 && self.window > most {
            self.window = most;
            match &mut self.phase {
                Phase::Competing(competing) => competing.restart(now, most / self.packet_bytes),
                Phase::Starting(_) => self.begin_loss_test(now, round, round.tally),
                _ => {}
            }
        }
    }

    pub(super) fn accept_untested_loss(&mut self, now: Instant, round: &Round) {
        // Under a standing queue, the loss is somebody else's doing.
        if round.min_rtt - self.base_rtt < self.long_queue() {
            self.loss.accept_unless_overflow(now, &round.tally, round.max_rtt - self.base_rtt > MIN_QUEUE);
        }
    }

    /// RFC 8511: a mark comes from a short queue, so less is given up than for a loss. Less again
    /// if the queue emptied within the round, which means that only a burst was marked.
    fn obey_mark(&mut self, round: &Round) {
        let stood = round.min_rtt - self.base_rtt > self.target_queue() / 4.0;
        self.window =
            if stood { 0.85 } else { 0.96 } * round.max_flight.clamp(self.window / 2.0, self.window);
        self.explained = 0.0;
        self.enter(Phase::cruising(), 1);
    }
}
