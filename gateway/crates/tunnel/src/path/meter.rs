//! A path's loss over the last few seconds, for operators.

use farqp_base::Instant;

use crate::DatagramCounts;

const SECONDS: usize = 5;

#[derive(Default)]
pub struct LossMeter {
    /// A ring, with the second that each entry counts.
    seconds: [(u64, DatagramCounts); SECONDS],
    /// The peer's running total of CE marks.
    pub marked_reported: u64,
}

fn second(now: Instant) -> u64 {
    now.as_nanos() / 1_000_000_000
}

impl LossMeter {
    pub fn count(&mut self, now: Instant, counts: DatagramCounts) {
        let entry = &mut self.seconds[second(now) as usize % SECONDS];
        if entry.0 != second(now) {
            *entry = (second(now), DatagramCounts::default());
        }
        entry.1 += counts;
    }

    /// The loss before and after repair, over all the meters.
    pub fn fractions<'a>(meters: impl IntoIterator<Item = &'a Self>, now: Instant) -> (f64, f64) {
        let mut sum = DatagramCounts::default();
        let entries = meters.into_iter().flat_map(|meter| &meter.seconds);
        entries.filter(|(at, _)| at + SECONDS as u64 > second(now)).for_each(|&(_, counts)| sum += counts);
        let total = (sum.arrived + sum.lost).max(1) as f64;
        (sum.lost as f64 / total, sum.unrepaired as f64 / total)
    }
}
