//! Times READs and WRITEs on connected QPs.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::value_parser;
use farqp_client::text::rate;
use farqp_verify::{Completion, Device, Op, PATIENCE, Work};
use serde::Serialize;

use super::{Listener, Progress};

/// Lets the tunnel's window open before the clock starts.
const WARM_UP: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 8;

/// A work request ended in an error, or not at all.
#[derive(Debug, thiserror::Error)]
#[error("{what}")]
pub struct RequestFailed {
    pub qp: usize,
    pub what: String,
}

// The defaults are `ib_write_bw`'s.
#[derive(Clone, Copy, Serialize, clap::Args)]
pub struct Load {
    /// How long to post WRITEs
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=300))]
    pub seconds: u64,
    /// The size of each WRITE, in bytes
    #[arg(long, default_value_t = 65536, value_parser = value_parser!(u32).range(8..=32 << 20))]
    pub size: u32,
    /// WRITEs in flight on each QP
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u16).range(1..=4096))]
    pub depth: u16,
    /// Number of queue pairs
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    pub qps: u16,
}

#[derive(Serialize)]
pub struct Latency {
    pub samples: usize,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

#[derive(Serialize)]
pub struct Goodput {
    pub bps: f64,
    #[serde(flatten)]
    pub load: Load,
}

/// Round trips of a READ, which no gateway answers early: up to `most` of them, or as many as fit `time`.
pub fn latency(device: &mut impl Device, most: usize, time: Duration, listener: Listener) -> Result<Latency> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.is_empty() || (samples.len() < most && start.elapsed() < time) {
        listener(Progress::Doing(format!("latency: {} READs", samples.len())));
        let posted = Instant::now();
        device.post(&work(0, Op::Read, READ_BYTES))?;
        complete(device)?;
        samples.push(posted.elapsed().as_secs_f64() * 1e3);
    }
    Ok(Latency::of(samples))
}

pub fn goodput(device: &mut impl Device, load: Load, listener: Listener) -> Result<Goodput> {
    listener(Progress::Doing("goodput: warming up".into()));
    stream(device, load, WARM_UP, &|_| {})?;
    Ok(Goodput { bps: stream(device, load, Duration::from_secs(load.seconds), listener)?, load })
}

/// Keeps each QP full of WRITEs for `time`, and returns their rate. The clock stops when a READ behind the
/// last one is answered, since in `early` a WRITE completes before it has crossed.
fn stream(device: &mut impl Device, load: Load, time: Duration, listener: Listener) -> Result<f64> {
    let start = Instant::now();
    let mut room = vec![load.depth; load.qps.into()];
    let (mut open, mut done) = (0, 0);
    let bps = |writes: usize| (writes * load.size as usize * 8) as f64 / start.elapsed().as_secs_f64();
    while start.elapsed() < time {
        for (qp, room) in room.iter_mut().enumerate() {
            for _ in 0..std::mem::take(room) {
                device.post(&work(qp, Op::Write, load.size as usize))?;
                open += 1;
            }
        }
        for Completion { qp, .. } in complete(device)? {
            (room[qp], open, done) = (room[qp] + 1, open - 1, done + 1);
        }
        let secs = start.elapsed().as_secs();
        listener(Progress::Doing(format!("goodput: {secs} of {} s, {}", time.as_secs(), rate(bps(done)))));
    }
    (0..room.len()).try_for_each(|qp| device.post(&work(qp, Op::Read, READ_BYTES)))?;
    let mut awaited = open + room.len();
    while awaited > 0 {
        awaited -= complete(device)?.len();
    }
    Ok(bps(done + open))
}

/// All use the start of both regions, since nobody looks at the bytes.
fn work(qp: usize, op: Op, len: usize) -> Work {
    Work { qp, id: 0, op, local: 0..len, remote: 0, immediate: 0, compare: 0, operand: 0 }
}

/// One or more successful completions.
fn complete(device: &mut impl Device) -> Result<Vec<Completion>> {
    let mut completions = Vec::new();
    device.wait(PATIENCE, &mut completions)?;
    let failure = completions.iter().find_map(|done| Some((done.qp, done.result.clone().err()?)));
    match failure {
        Some((qp, what)) => Err(anyhow!(RequestFailed { qp, what })),
        None if completions.is_empty() => {
            Err(anyhow!(RequestFailed { qp: 0, what: format!("nothing completed in {PATIENCE:?}") }))
        }
        None => Ok(completions),
    }
}

impl Latency {
    /// By nearest rank, so each figure is a sample.
    fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let [p50_ms, p90_ms, p99_ms, max_ms] =
            [50, 90, 99, 100].map(|percent| samples[(samples.len() * percent).div_ceil(100) - 1]);
        Self { samples: samples.len(), p50_ms, p90_ms, p99_ms, max_ms }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { samples, p50_ms, p90_ms, p99_ms, max_ms } = self;
        write!(
            f,
            "p50 {p50_ms:.2}, p90 {p90_ms:.2}, p99 {p99_ms:.2}, max {max_ms:.2} ms over {samples} READs"
        )
    }
}

impl Goodput {
    /// Whether the WRITEs in flight, one round trip at a time, explain the figure.
    pub fn is_window_bound(&self, latency: &Latency) -> bool {
        let Load { size, depth, qps, .. } = self.load;
        self.bps > 0.8 * f64::from(size) * f64::from(depth) * f64::from(qps) * 8e3 / latency.p50_ms
    }
}

impl fmt::Display for Goodput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Load { size, depth, qps, .. } = self.load;
        write!(f, "{} with {qps} x {depth} WRITEs of {size} bytes in flight", rate(self.bps))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let figures = |count: u32| {
            let latency = Latency::of((1..=count).rev().map(f64::from).collect());
            [latency.p50_ms, latency.p90_ms, latency.p99_ms, latency.max_ms]
        };
        assert_eq!(figures(1), [1.0; 4]);
        assert_eq!(figures(200), [100.0, 180.0, 198.0, 200.0]);
    }
}
