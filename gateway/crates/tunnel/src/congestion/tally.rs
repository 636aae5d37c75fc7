//! Counts of lost and arrived packets, with enough about runs to judge bursty loss.

/// A longer run counts as several, or a flood would pass for a few unlucky bursts.
const LONGEST_CHANCE_RUN: u32 = 40;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub total: f64,
    pub lost: f64,
    runs: f64,
    /// The sum of each run's length squared, which estimates the variance of `lost`.
    run_squares: f64,
}

impl Tally {
    pub fn count_arrivals(&mut self, packets: u64) {
        self.total += packets as f64;
    }

    /// `run` is how many were lost in a row, this one included.
    pub fn count_loss(&mut self, run: u32) {
        self.total += 1.0;
        self.lost += 1.0;
        self.runs += f64::from(run == 1);
        self.run_squares += f64::from(2 * run.min(LONGEST_CHANCE_RUN) - 1);
    }

    pub fn add(&mut self, other: &Self) {
        self.total += other.total;
        self.lost += other.lost;
        self.runs += other.runs;
        self.run_squares += other.run_squares;
    }

    /// Forgets evenly until at most `total` packets are counted.
    pub fn fade_to(&mut self, total: f64) {
        if self.total > total {
            let keep = total / self.total;
            *self = Self {
                total,
                lost: self.lost * keep,
                runs: self.runs * keep,
                run_squares: self.run_squares * keep,
            };
        }
    }

    pub fn rate(&self) -> f64 {
        self.lost / self.total.max(1.0)
    }

    /// The standard error of `rate`.
    pub fn error(&self) -> f64 {
        self.run_squares.sqrt() / self.total.max(1.0)
    }

    pub fn mean_burst(&self) -> f64 {
        if self.runs > 0.0 { (self.lost / self.runs).max(1.0) } else { 1.0 }
    }

    /// Like `exceeds`, for a small other sample that may have lost nothing by luck.
    pub fn exceeds_sample(&self, sample: &Self, margin: f64) -> bool {
        let luck = (self.run_squares / self.total.max(1.0) / sample.total.max(1.0)).sqrt();
        self.exceeds(sample, margin) && self.rate() - sample.rate() > 3.0 * luck.hypot(self.error())
    }

    /// Whether this loss rate is above the other by `margin` and by more than chance explains.
    pub fn exceeds(&self, other: &Self, margin: f64) -> bool {
        let excess = self.rate() - other.rate();
        excess > margin && excess > 3.0 * self.error().hypot(other.error())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(arrived: u64, runs: u32, run_length: u32) -> Tally {
        let mut tally = Tally::default();
        tally.count_arrivals(arrived);
        (0..runs).flat_map(|_| 1..=run_length).for_each(|run| tally.count_loss(run));
        tally
    }

    #[test]
    fn one_burst_is_chance_and_as_many_single_losses_are_not() {
        let clean = tally(10_000, 0, 0);
        assert!(!tally(160, 1, 40).exceeds(&clean, 0.01));
        assert!(tally(160, 40, 1).exceeds(&clean, 0.01));
        assert_eq!(tally(160, 2, 20).mean_burst(), 20.0);
    }
}
