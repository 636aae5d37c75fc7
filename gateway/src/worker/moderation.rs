//! Saves a worker wakeups, which cost more than a packet does. A steady stream wakes it in batches, as a
//! NIC moderates its interrupts, and it stays awake for an answer that is about to come.

use std::time::Duration;

use farqp_base::Instant;

/// Between the starts of two turns: this share of the round trip, within these bounds.
const TURNS_PER_RTT: u32 = 8;
const PERIODS: (Duration, Duration) = (Duration::from_micros(80), Duration::from_micros(250));
/// So many turns in close succession are a stream, and not a request with its answer.
const STREAM_TURNS: u32 = 16;
/// The longest that an answer is waited for awake.
const WATCH: Duration = Duration::from_micros(150);

/// Where a turn's packets went, and so where an answer would come from.
#[derive(Clone, Copy)]
pub enum Side {
    Lan,
    Wan,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Rest {
    /// Deaf to packets until then.
    Nap(Instant),
    /// Awake until then.
    Watch(Instant),
    Sleep,
}

#[derive(Default)]
pub struct Moderation {
    last_turn_at: Instant,
    streak: u32,
    /// The last turn's lone packet, and when it left.
    sent: Option<(Side, Instant)>,
    /// By side: whether the last lone packet was answered within [`WATCH`].
    is_quick: [bool; 2],
}

impl Moderation {
    /// Notes a turn that found packets. `lone` is set if it passed on only one or two.
    pub fn after_turn(&mut self, began_at: Instant, lone: Option<(Side, Instant)>, rtt: Duration) -> Rest {
        if let Some((side, at)) = std::mem::replace(&mut self.sent, lone) {
            self.is_quick[side as usize] = began_at - at < WATCH;
        }
        let period = (rtt / TURNS_PER_RTT).min(PERIODS.1);
        let is_close = began_at - std::mem::replace(&mut self.last_turn_at, began_at) < 3 * period;
        self.streak = if is_close { (self.streak + 1).min(STREAM_TURNS) } else { 0 };
        match lone {
            _ if self.streak == STREAM_TURNS && period >= PERIODS.0 => Rest::Nap(began_at + period),
            Some((side, at)) if self.is_quick[side as usize] => Rest::Watch(at + WATCH),
            _ => Rest::Sleep,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a hundred turns end in a nap, and how many in a watch.
    fn rests(gap_us: u64, rtt_us: u64) -> [usize; 2] {
        let (mut moderation, rtt) = (Moderation::default(), Duration::from_micros(rtt_us));
        let turns = (100..200).map(|turn| Instant::ZERO + Duration::from_micros(turn * gap_us));
        turns.fold([0, 0], |[naps, watches], at| {
            match moderation.after_turn(at, Some((Side::Lan, at)), rtt) {
                Rest::Nap(_) => [naps + 1, watches],
                Rest::Watch(_) => [naps, watches + 1],
                Rest::Sleep => [naps, watches],
            }
        })
    }

    #[test]
    fn a_stream_over_a_long_way_is_batched_and_only_quick_answers_are_watched_for() {
        assert_eq!([rests(30, 50_000), rests(30, 120), rests(1000, 50_000)], [[84, 15], [0, 99], [0, 0]]);
    }
}
