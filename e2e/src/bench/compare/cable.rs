//! Carriers on a cable, where only the CPU limits them.

use std::sync::OnceLock;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

use super::bed::Bed;
use super::carrier::Carrier::{self, Boringtun, Early, Exact, Plain, Quinn, WireguardGo};
use super::cost::{self, gigabytes_per_sec};
use super::page::{Section, Table};
use super::plot::Plot;
use super::results::{Results, Sample};
use super::series::Series;
use super::{Row, row};
use crate::programs::load::Timing;

const BULK: &str = "cable::bulk";
const SMALL: &str = "cable::small";
const ROUND_TRIP: &str = "cable::round_trip";
const AFTER_A_PAUSE: &str = "cable::round_trip_after_pause";
const IDLE: &str = "cable::idle";

const CARRIERS: [Carrier; 6] = [Plain, Exact, Early, Quinn, Boringtun, WireguardGo];
const SMALL_CARRIERS: [Carrier; 4] = [Plain, Exact, Early, Quinn];
const ROUND_TRIP_CARRIERS: [Carrier; 5] = [Plain, Exact, Quinn, Boringtun, WireguardGo];
const LONE_WRITE: &str = "--size 64 --depth 1 --moderation-us 0";

/// How much a host keeps posted, and how long packets may wait before they wake it.
#[derive(Clone, Copy)]
struct Queue {
    size_kib: u32,
    depth: u32,
    moderation_us: u32,
}

impl Queue {
    const DEEP: Self = Self { size_kib: 1024, depth: 8, moderation_us: 200 };

    /// Go-back-N collapses once a peer's socket buffer overflows. A short queue can't wait for a slow wakeup.
    fn candidates() -> impl Iterator<Item = Self> {
        let short = [2, 3, 4, 6, 12].map(|depth| Self { size_kib: 32, depth, moderation_us: 50 });
        short.into_iter().chain([Self { size_kib: 256, depth: 4, ..Self::DEEP }, Self::DEEP])
    }

    fn measure(self, name: &str, carrier: Carrier, timing: Timing) -> Result<Sample> {
        let Self { size_kib, depth, moderation_us } = self;
        let options = format!("--size {} --depth {depth} --moderation-us {moderation_us}", size_kib << 10);
        Ok(measure(name, carrier, timing, &options)?.with("posted_kib", (size_kib * depth).into()))
    }

    fn best_for(name: &str, carrier: Carrier) -> Result<Self> {
        let tried = Self::candidates().filter_map(|queue| {
            let sample = queue.measure(name, carrier, Timing::ms(150, 500));
            let outcome = sample.as_ref().map_or_else(|error| format!("{error:#}"), Sample::to_string);
            println!("  {name} with {} KiB posted: {outcome}", queue.size_kib * queue.depth);
            Some((queue, sample.ok()?.get("goodput_bps")))
        });
        Ok(tried.max_by(|one, other| one.1.total_cmp(&other.1)).context("no queue depth works")?.0)
    }
}

fn measure(name: &str, carrier: Carrier, timing: Timing, options: &str) -> Result<Sample> {
    Bed::on_cable(name, carrier, 1500)?.rdma(timing, options)
}

fn bulk(carrier: Carrier) -> Row {
    let chosen = if carrier == Plain || carrier.is_farqp() { Queue::DEEP.into() } else { OnceLock::new() };
    row(BULK, carrier, move |name| {
        let queue = chosen.get().copied().map_or_else(|| Queue::best_for(name, carrier), Ok)?;
        chosen.get_or_init(|| queue).measure(name, carrier, Timing::ms(700, 2500))
    })
}

fn idle(name: &str) -> Result<Sample> {
    let bed = Bed::on_cable(name, Exact, 1500)?;
    // It has a flow to remember, and has finished probing its path.
    bed.rdma(Timing::ms(0, 200), LONE_WRITE)?;
    sleep(Duration::from_millis(500));
    bed.cores_during(Duration::from_secs(3))
}

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::from(CARRIERS.map(bulk));
    let mut add = |case, carriers: &[Carrier], timing, options: String| {
        for &carrier in carriers {
            let options = options.clone();
            rows.push(row(case, carrier, move |name| measure(name, carrier, timing, &options)));
        }
    };
    add(SMALL, &SMALL_CARRIERS, Timing::ms(500, 1500), "--size 64 --depth 4096".into());
    add(ROUND_TRIP, &ROUND_TRIP_CARRIERS, Timing::ms(200, 600), LONE_WRITE.into());
    add(AFTER_A_PAUSE, &ROUND_TRIP_CARRIERS, Timing::ms(200, 600), format!("{LONE_WRITE} --gap-us 1000"));
    rows.push(row(IDLE, Exact, idle));
    rows
}

pub fn sections(results: &Results) -> Vec<Section> {
    vec![bulk_section(results), small_section(results), round_trip_section(results), idle_section(results)]
}

fn bulk_section(results: &Results) -> Section {
    let gbps = |carrier| results.figure(BULK, carrier, "goodput_bps", 1e-9);
    let cost = |carrier| cost::of_one_gateway(results, [BULK; 2], carrier, gigabytes_per_sec);
    let line = |carrier: Carrier| {
        let [near, far] = cost::of_processes(results, BULK, carrier, gigabytes_per_sec);
        let (posted, per_core) =
            (results.figure(BULK, carrier, "posted_kib", 1.0), cost(carrier).map(|cost| 8.0 / cost));
        (
            carrier.label(),
            vec![
                posted,
                gbps(carrier),
                cost(carrier),
                per_core,
                near,
                far,
                carrier.farqp_over(gbps),
                carrier.farqp_over(cost),
            ],
        )
    };
    Section {
        title: "Bulk on a cable",
        rows: BULK,
        text: "Hosts and gateways share the cores, so goodput is that of the whole machine. Each peer first tries seven \
               queue depths, from 64 KiB to 8 MiB, and is measured at its fastest."
            .into(),
        table: Table::new(
            &[
                "Carrier",
                "Posted, KiB",
                "Gb/s",
                "One gateway, CPU-s/GB",
                "Gb/s a gateway core",
                "Near process, CPU-s/GB",
                "Far process",
                "farqp's goodput, times this",
                "farqp's CPU, times this",
            ],
            CARRIERS.map(line),
        ),
        plots: vec![
            Plot::by_carrier("cable-goodput", "One QP on a cable, Gb/s", &CARRIERS, gbps),
            Plot::by_carrier("cable-cpu", "One gateway's CPU-seconds per GB (less is better)", &CARRIERS, cost),
        ],
    }
}

fn small_section(results: &Results) -> Section {
    let millions: fn(&Sample) -> f64 = |sample| sample.get("messages_per_sec") / 1e6;
    let line = |carrier: Carrier| {
        let cost = cost::of_one_gateway(results, [SMALL; 2], carrier, millions);
        let per_core = cost.map(f64::recip);
        let [near, far] = cost::of_processes(results, SMALL, carrier, millions);
        (carrier.label(), vec![results.series(SMALL, carrier, millions), cost, per_core, near, far])
    };
    Section {
        title: "Small WRITEs on a cable",
        rows: SMALL,
        text: "One QP keeps 4,096 WRITEs of 64 bytes posted. Most of the time goes to the kernel's handling of each packet, also \
               with plain routing, so a gateway's cost is a small difference of two large figures.".into(),
        table: Table::new(
            &[
                "Carrier",
                "Million a second",
                "One gateway, µs each", "Million a second a gateway core",
                "Near process, µs each",
                "Far process",
            ],
            SMALL_CARRIERS.map(line),
        ),
        plots: Vec::new(),
    }
}

fn round_trip_section(results: &Results) -> Section {
    let line = |carrier: Carrier| {
        let cells = [ROUND_TRIP, AFTER_A_PAUSE].map(|case| {
            let [own, plain] =
                [carrier, Plain].map(|carrier| results.figure(case, carrier, "latency_p50_ms", 1e3));
            let added = if carrier == Plain { Series::default() } else { own.less(&plain) };
            [own, added]
        });
        (carrier.label(), cells.concat())
    };
    Section {
        title: "Round trip on a cable",
        rows: ROUND_TRIP,
        text: "The median time of one 64-byte WRITE at a time, from posting to completion. Each follows the last at \
               once, or after a pause of 1 ms in which the cores fall asleep."
            .into(),
        table: Table::new(
            &["Carrier", "At once, µs", "Added to plain", "After a pause, µs", "Added to plain"],
            ROUND_TRIP_CARRIERS.map(line),
        ),
        plots: Vec::new(),
    }
}

fn idle_section(results: &Results) -> Section {
    let cells = ["near_cores", "far_cores"].map(|key| results.figure(IDLE, Exact, key, 100.0));
    Section {
        title: "An idle gateway",
        rows: IDLE,
        text: "The tunnel is up, and its one flow is silent.".into(),
        table: Table::new(
            &["Carrier", "Near process, % of a core", "Far process"],
            [(Exact.label(), cells.into())],
        ),
        plots: Vec::new(),
    }
}
