//! What loss costs a bulk flow in goodput, and a lone message in time.

use std::cell::OnceCell;
use std::rc::Rc;
use std::thread::sleep;

use anyhow::Result;
use farqp_sim::link::Link;

use super::{Benchmark, benchmark};
use crate::programs::load::{self, Figures, Load, Timing};
use crate::rig::lab::Lab;

const BURST: u32 = 20;

pub fn rows() -> Vec<Benchmark> {
    let mut rows = Vec::new();
    let lossy = |link: Link, percent: u8, in_bursts| {
        let link = link.loss(f64::from(percent) / 100.0);
        if in_bursts {
            (format!("bursts_{percent}"), link.in_bursts_of(BURST))
        } else {
            (format!("loss_{percent}"), link)
        }
    };

    let (clean, lossless) = (Link::rtt_ms(50).mbps(200), Rc::new(OnceCell::new()));
    for (percent, in_bursts) in [(1, false), (5, false), (10, false), (1, true), (5, true), (10, true)] {
        let ((label, link), clean, lossless) =
            (lossy(clean.clone(), percent, in_bursts), clean.clone(), lossless.clone());
        rows.push(benchmark(format!("bulk::{label}"), move |name| {
            let best = once(&lossless, || bulk(name, &clean))?;
            let Bulk { mbps, parity, loss } = bulk(name, &link)?;
            Ok(format!(
                "{:.1}% of {:.1} Mb/s; the link lost {:.2}%; parity {:.2}% of the bytes, and {:.2}% without loss",
                100.0 * mbps / best.mbps,
                best.mbps,
                100.0 * loss,
                100.0 * parity,
                100.0 * best.parity,
            ))
        }));
    }

    let clean = Link::rtt_ms(25).mbps(200);
    for op in ["write", "read"] {
        for (size_name, size) in [("4k", 4 << 10), ("64k", 64 << 10), ("1m", 1 << 20)] {
            let lossless = Rc::new(OnceCell::new());
            for (percent, in_bursts) in [(1, false), (5, false), (5, true)] {
                let ((label, link), clean, lossless) =
                    (lossy(clean.clone(), percent, in_bursts), clean.clone(), lossless.clone());
                rows.push(benchmark(format!("latency::{op}_{size_name}::{label}"), move |name| {
                    let best = once(&lossless, || lone(name, &clean, op, size))?.latency_p99_ms;
                    let Figures { latency_p50_ms: p50, latency_p99_ms: p99, completions, .. } =
                        lone(name, &link, op, size)?;
                    let ratio = p99 / best;
                    Ok(format!(
                        "p99 {ratio:.2} x the lossless {best:.1} ms; p50 {p50:.1} ms; {completions} messages"
                    ))
                }));
            }
        }
    }
    rows
}

/// Rows share their lossless run.
fn once<T>(cell: &OnceCell<T>, measure: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(known) => Ok(known),
        None => measure().map(|measured| cell.get_or_init(|| measured)),
    }
}

struct Bulk {
    mbps: f64,
    parity: f64,
    loss: f64,
}

fn bulk(name: &str, link: &Link) -> Result<Bulk> {
    let (lab, wan) = Lab::across(name, std::slice::from_ref(link), "")?;
    let timing = Timing::secs(4, 15);
    let load = Load::start(&lab, timing, &load::bulk(link))?;
    let sample = || anyhow::Ok((lab.gateways[0].figure("/sent_bytes/parity")?, wan.take_counters(0)?));
    sleep(timing.warm_up);
    let (parity_before, _) = sample()?;
    sleep(timing.total - timing.warm_up);
    let (parity, counters) = sample()?;
    Ok(Bulk {
        mbps: load.finish()?.mbps(),
        parity: (parity - parity_before) / counters.delivered_bytes as f64,
        loss: counters.lost as f64 / counters.offered as f64,
    })
}

fn lone(name: &str, link: &Link, op: &str, size: u32) -> Result<Figures> {
    let (lab, _wan) = Lab::across(name, std::slice::from_ref(link), "")?;
    // At least 300 messages.
    let timing = Timing::secs(3, if size < 1 << 20 { 12 } else { 25 });
    Load::run(&lab, timing, &format!("--op {op} --size {size} --depth 1"))
}
