//! Learns whose a queue is: sends just under what the path would hold without one, then half of that.

use farqp_base::Instant;

use super::Controller;
use super::compete::Competing;
use super::phase::Phase;
use super::round::Round;

/// Below this share of the bottleneck, a path that finds company is a newcomer to it.
const NEWCOMER_SHARE: f64 = 0.25;
/// A drain leaves at least this much of the window.
const LEAST_SHARE: f64 = 0.1;

#[derive(Clone, Copy)]
pub struct Draining {
    window_before: f64,
    rtt_before: f64,
    /// What the first step left.
    first_rtt: Option<f64>,
    was: Option<Competing>,
}

impl Controller {
    pub(super) fn begin_drain(&mut self, round: &Round, was: Option<Competing>) {
        let drain = Draining { window_before: self.window, rtt_before: round.min_rtt, first_rtt: None, was };
        self.window = round.used() * (0.98 * self.base_rtt / round.min_rtt).max(LEAST_SHARE);
        self.loss.forget_recent();
        self.explained = 0.0;
        self.enter(Phase::Draining(drain), 1);
    }

    pub(super) fn drain(&mut self, now: Instant, round: &Round, mut drain: Draining) {
        let (rtt, target) = (round.min_rtt, self.target_queue());
        let Some(first_rtt) = drain.first_rtt else {
            if rtt - self.base_rtt < target {
                // The queue was ours alone.
                self.window *= (self.base_rtt + target) / self.base_rtt.max(LEAST_SHARE * drain.rtt_before);
                return self.enter(Phase::cruising(), 0);
            }
            drain.first_rtt = Some(rtt);
            self.window /= 2.0;
            return self.enter(Phase::Draining(drain), 1);
        };

        let freed = (1.0 - self.window / drain.window_before).max(0.1);
        if drain.was.is_none_or(|_| drain.rtt_before > 1.1 * rtt)
            && (rtt - first_rtt).abs() < (0.01 * rtt).max(0.0002)
        {
            // Sending half changed nothing, so the path has become longer. Or we are too small a
            // share to matter, which the next drain will show, once we have grown.
            self.window = (2.0 * self.window * rtt / self.base_rtt).min(drain.window_before);
            self.way_back.lengthen_way_out(rtt.min(first_rtt) - self.base_rtt);
            (self.base_rtt, self.ceiling, self.peak) = (rtt.min(first_rtt), None, (0.0, now));
            return self.enter(Phase::starting(), 0);
        }
        if drain.was.is_none() && drain.rtt_before.max(first_rtt) - self.base_rtt < self.long_queue() {
            // Company that keeps the queue short too, such as another tunnel.
            self.window = drain.window_before;
            return self.enter(Phase::cruising(), 1);
        }
        let window = drain.window_before.max(0.7 * self.peak.0);
        let share = (1.0 - rtt / drain.rtt_before) / freed * window / drain.window_before;
        let was_alone = window > drain.window_before;
        let competing = drain.was.unwrap_or_else(|| {
            Competing::new(now, window / self.packet_bytes, !was_alone && share < NEWCOMER_SHARE)
        });
        self.begin_competing(now, competing);
    }
}
