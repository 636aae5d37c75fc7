//! The part of a run that counts, and the figures of the messages in it.

use std::time::Duration;

use anyhow::{Result, ensure};
use farqp_sim::workload::percentile;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, clap::Args, Deserialize, Serialize)]
pub struct Window {
    /// How long to post for
    #[arg(long, default_value_t = 5000)]
    duration_ms: u64,
    /// The part of that time which goodput and latencies leave out
    #[arg(long, default_value_t = 0)]
    warm_up_ms: u64,
}

pub struct Messages {
    window: Window,
    /// Those that ended in the window, whenever they began.
    completed: u64,
    /// Of those posted after the warm-up, whenever they ended.
    latencies: Vec<Duration>,
}

#[derive(Serialize)]
pub struct Summary {
    pub messages_per_sec: f64,
    latency_samples: usize,
    latency_p50_ms: Option<f64>,
    latency_p99_ms: Option<f64>,
    latency_max_ms: Option<f64>,
}

impl Window {
    pub fn check(self) -> Result<()> {
        ensure!(self.warm_up_ms < self.duration_ms, "--warm-up-ms leaves nothing of --duration-ms");
        Ok(())
    }

    pub fn warm_up(self) -> Duration {
        Duration::from_millis(self.warm_up_ms)
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.duration_ms)
    }

    /// Also tells whoever counts CPU time that the warm-up begins.
    pub fn open(self) -> Messages {
        eprintln!("posting");
        Messages { window: self, completed: 0, latencies: Vec::new() }
    }
}

impl Messages {
    /// Both times count from the start of the warm-up.
    pub fn add(&mut self, posted: Duration, completed: Duration) {
        let (from, to) = (self.window.warm_up(), self.window.duration());
        self.completed += u64::from((from..to).contains(&completed));
        if posted >= from {
            self.latencies.push(completed - posted);
        }
    }

    pub fn summary(&self) -> Summary {
        let ms = |quantile| percentile(&self.latencies, quantile).map(|time| time.as_secs_f64() * 1e3);
        Summary {
            messages_per_sec: self.completed as f64
                / (self.window.duration() - self.window.warm_up()).as_secs_f64(),
            latency_samples: self.latencies.len(),
            latency_p50_ms: ms(0.5),
            latency_p99_ms: ms(0.99),
            latency_max_ms: ms(1.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_go_by_completion_and_latencies_by_posting() {
        let mut messages = Window { duration_ms: 3000, warm_up_ms: 1000 }.open();
        for (posted, completed) in [(0, 900), (900, 1100), (1100, 1150), (2900, 3600)] {
            messages.add(Duration::from_millis(posted), Duration::from_millis(completed));
        }
        let summary = messages.summary();
        assert_eq!((summary.messages_per_sec, summary.latency_samples), (1.0, 2));
        assert_eq!((summary.latency_p50_ms, summary.latency_max_ms), (Some(50.0), Some(700.0)));
    }
}
