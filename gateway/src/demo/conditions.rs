//! What the demo's WAN is like, as the command line and the dashboard set it.

use std::ops::RangeInclusive;
use std::time::Duration;

use farqp_sim::link::Link;
use serde::{Deserialize, Serialize};

use crate::config::Rate;

/// Above this, the hosts' ACK timeout of a second would fire on a healthy link.
const RTT_MS: RangeInclusive<f64> = 1.0..=600.0;
const LOSS: RangeInclusive<f64> = 0.0..=0.5;
const RATE_BPS: RangeInclusive<u64> = 10_000_000..=10_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conditions {
    pub rtt_ms: f64,
    /// The fraction of packets lost in each direction.
    pub loss: f64,
    pub rate_bps: u64,
    /// Cuts the main path. The tunnel has a backup path like it, and plain RoCE has none.
    pub cut: bool,
}

impl Conditions {
    pub fn check(&self) -> Result<(), String> {
        check_rtt(self.rtt_ms).and(check_loss(self.loss)).and(check_rate(self.rate_bps)).map(drop)
    }

    pub fn backup_path(&self) -> Link {
        Link {
            rate_bps: self.rate_bps,
            ..Link::new(Duration::from_secs_f64(self.rtt_ms / 1e3)).loss(self.loss)
        }
    }

    pub fn main_path(&self) -> Link {
        Link { is_cut: self.cut, ..self.backup_path() }
    }
}

fn check_rtt(ms: f64) -> Result<f64, String> {
    let range = || format!("write a round-trip time of {} to {} ms", RTT_MS.start(), RTT_MS.end());
    RTT_MS.contains(&ms).then_some(ms).ok_or_else(range)
}

fn check_loss(loss: f64) -> Result<f64, String> {
    LOSS.contains(&loss)
        .then_some(loss)
        .ok_or_else(|| format!("write a loss of 0 to {}%", LOSS.end() * 100.0))
}

fn check_rate(bps: u64) -> Result<u64, String> {
    let range = || format!("write a rate of {} to {}", Rate(*RATE_BPS.start()), Rate(*RATE_BPS.end()));
    RATE_BPS.contains(&bps).then_some(bps).ok_or_else(range)
}

/// The number in front of an optional `unit`. Anything else is NaN, which lies in no range.
fn number_before(unit: &str, text: &str) -> f64 {
    let text = text.trim().to_lowercase();
    text.strip_suffix(unit).unwrap_or(&text).trim().parse().unwrap_or(f64::NAN)
}

pub fn parse_rtt_ms(text: &str) -> Result<f64, String> {
    check_rtt(number_before("ms", text))
}

pub fn parse_loss(text: &str) -> Result<f64, String> {
    check_loss(number_before("%", text) / 100.0)
}

pub fn parse_rate_bps(text: &str) -> Result<u64, String> {
    check_rate(text.trim().parse::<Rate>()?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_optional_where_there_is_only_one() {
        assert_eq!(["80", "80ms", "80 MS"].map(parse_rtt_ms), [Ok(80.0), Ok(80.0), Ok(80.0)]);
        assert_eq!(["5", "5%", "5 %"].map(parse_loss), [Ok(0.05), Ok(0.05), Ok(0.05)]);
        assert_eq!(parse_rate_bps("1 Gbit"), Ok(1_000_000_000));
    }

    #[test]
    fn a_refusal_says_what_to_write() {
        assert_eq!(parse_rtt_ms("2s"), Err("write a round-trip time of 1 to 600 ms".into()));
        assert_eq!(parse_loss("nan"), Err("write a loss of 0 to 50%".into()));
        assert_eq!(parse_rate_bps("1 Mbit"), Err("write a rate of 10 Mbit to 10 Gbit".into()));
    }
}
