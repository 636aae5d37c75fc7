//! One figure in every repeat of a run, and arithmetic that goes repeat by repeat.

use std::fmt;

#[derive(Clone, Default)]
pub struct Series {
    pub run: String,
    /// Not finite where a repeat gave no figure.
    pub values: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Spread {
    pub lowest: f64,
    pub median: f64,
    pub highest: f64,
}

impl Series {
    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self { run: self.run.clone(), values: self.values.iter().copied().map(change).collect() }
    }

    /// Empty, unless both are from the same run.
    pub fn zip(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        let pairs = self.values.iter().zip(&other.values).filter(|_| self.run == other.run);
        Self { run: self.run.clone(), values: pairs.map(|(&own, &other)| combine(own, other)).collect() }
    }

    pub fn over(&self, other: &Self) -> Self {
        self.zip(other, |own, other| own / other)
    }

    pub fn less(&self, other: &Self) -> Self {
        self.zip(other, |own, other| own - other)
    }

    pub fn spread(&self) -> Option<Spread> {
        let mut known: Vec<_> = self.values.iter().copied().filter(|value| value.is_finite()).collect();
        known.sort_by(f64::total_cmp);
        let (&lowest, &highest) = known.first().zip(known.last())?;
        Some(Spread {
            lowest,
            median: known[(known.len() - 1) / 2].midpoint(known[known.len() / 2]),
            highest,
        })
    }
}

/// The median and the range.
impl fmt::Display for Series {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (all, missing) =
            (self.values.len(), self.values.iter().filter(|value| !value.is_finite()).count());
        let Some(Spread { lowest, median, highest }) = self.spread() else {
            return out.write_str(if all == 0 { "" } else { "none" });
        };
        let [lowest, median, highest] = [lowest, median, highest].map(rounded);
        out.write_str(&median)?;
        if lowest != highest {
            write!(out, " ({lowest} to {highest})")?;
        }
        if missing > 0 {
            write!(out, ", none in {missing} of {all}")?;
        }
        Ok(())
    }
}

/// To three digits. Counts and large figures are whole numbers.
pub fn rounded(value: f64) -> String {
    let decimals =
        if value.fract() == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) };
    format!("{value:.*}", decimals as usize)
}
