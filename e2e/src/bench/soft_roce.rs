//! `ib_write_bw` on one QP between Soft-RoCE guests, across netem at 100 Mb/s and 100 ms.

use anyhow::Result;
use farqp_sim::link::Link;

use super::{Benchmark, benchmark};
use crate::programs::perftest;
use crate::rig::gateway::Mode;
use crate::rig::testbed::{Setup, Testbed};

/// Long enough that the start, and what `early` still holds at the end, count for little.
const TRANSFER_BYTES: u64 = 256 << 20;

pub fn rows() -> Vec<Benchmark> {
    let mut rows = Vec::new();
    // The slower cases move a part of the transfer, to take about as long.
    for (mode, size_name, size, part) in [
        (Mode::Plain, "64k", 64 << 10, 8),
        (Mode::Early, "64k", 64 << 10, 1),
        (Mode::Exact, "64k", 64 << 10, 2),
        (Mode::Exact, "1m", 1 << 20, 2),
        (Mode::Exact, "8m", 8 << 20, 1),
    ] {
        for loss in [0, 5] {
            let setup = Setup::new(mode, Link::rtt_ms(100).mbps(100).loss(f64::from(loss) / 100.0));
            rows.push(benchmark(format!("soft_roce::{mode}_{size_name}::loss_{loss}"), move |name| {
                measure(&Testbed::new(name, &setup)?, size, TRANSFER_BYTES / part / size)
            }));
        }
    }
    rows
}

fn measure(bed: &Testbed, size: u64, count: u64) -> Result<String> {
    // The default ACK time-out, 67 ms, is shorter than the round trip. This one is 268 ms.
    let mbps = perftest::bandwidth(bed, "write", count, &format!("-s {size} -u 16"))?;
    Ok(format!("{mbps:.1} Mb/s"))
}
