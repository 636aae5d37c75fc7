//! What a byte costs a gateway in CPU time, and how loss and the shape of the load change that.

use farqp_sim::link::Link;

use super::bed::Bed;
use super::carrier::Carrier::{self, Exact, Plain};
use super::page::{Section, Table};
use super::results::{Results, Sample};
use super::series::Series;
use super::{Row, row};
use crate::programs::load::{self, Timing};

const CLEAN: &str = "cost::loss_0";
const LOSSY: &str = "cost::loss_5";

/// The name, the label, the WAN's MTU and the load.
const SHAPES: [(&str, &str, usize, &str); 6] = [
    ("read", "READ, 1 MiB", 1500, "--op read --size 1048576 --depth 8"),
    ("send_100k", "SEND, 100,000 B", 1500, "--op send --size 100000 --depth 80"),
    ("write_3k", "WRITE, 3,000 B", 1500, "--size 3000 --depth 1024"),
    ("roce_mtu_1024", "RoCE MTU 1024", 1500, "--mtu 1024 --size 1048576 --depth 4"),
    ("wan_mtu_9000", "WAN MTU 9000", 9000, "--size 1048576 --depth 8"),
    ("qps_1000", "1,000 QPs of 8 KiB", 1500, "--qps 1000 --size 8192 --depth 1"),
];

pub fn gigabytes_per_sec(sample: &Sample) -> f64 {
    sample.get("goodput_bps") / 8e9
}

/// One gateway's CPU-seconds for each unit of work, of which `rate` gives the number in a second.
/// Each case is a pair of names: that of the carrier's row, and that of plain routing's.
pub fn of_one_gateway(
    results: &Results,
    cases: [&str; 2],
    carrier: Carrier,
    rate: fn(&Sample) -> f64,
) -> Series {
    let whole = |case, carrier| {
        results.series(case, carrier, |sample| {
            (sample.get("system_cores") - sample.get("link_cores")) / rate(sample)
        })
    };
    match carrier {
        Plain => Series::default(),
        _ => whole(cases[0], carrier).less(&whole(cases[1], Plain)).map(|both| both / 2.0),
    }
}

/// The same for the near and the far process alone.
pub fn of_processes(
    results: &Results,
    case: &str,
    carrier: Carrier,
    rate: fn(&Sample) -> f64,
) -> [Series; 2] {
    ["near_cores", "far_cores"].map(|key| match carrier {
        Plain => Series::default(),
        _ => results.series(case, carrier, |sample| sample.get(key) / rate(sample)),
    })
}

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (shape, _, wan_mtu, options) in SHAPES {
        for (carrier, timing) in [(Plain, Timing::ms(200, 1000)), (Exact, Timing::ms(700, 1300))] {
            rows.push(row(&format!("shapes::{shape}"), carrier, move |name| {
                Bed::on_cable(name, carrier, wan_mtu)?.rdma(timing, options)
            }));
        }
    }
    for (case, carrier, loss, timing) in [
        (CLEAN, Plain, 0.0, Timing::ms(500, 3000)),
        (CLEAN, Exact, 0.0, Timing::ms(2500, 3500)),
        (LOSSY, Exact, 0.05, Timing::ms(3000, 3500)),
    ] {
        let link = Link::rtt_ms(100).mbps(500).loss(loss);
        rows.push(row(case, carrier, move |name| {
            Bed::across(name, carrier, std::slice::from_ref(&link))?.rdma(timing, &load::bulk(&link))
        }));
    }
    rows
}

pub fn sections(results: &Results) -> Vec<Section> {
    let shapes = SHAPES.map(|(shape, label, ..)| {
        let case = &format!("shapes::{shape}");
        let [plain, farqp] = [Plain, Exact].map(|carrier| results.figure(case, carrier, "goodput_bps", 1e-9));
        (label, vec![plain, farqp, of_one_gateway(results, [case; 2], Exact, gigabytes_per_sec)])
    });

    let [clean, lossy] = [CLEAN, LOSSY].map(|case| {
        let [near, far] = of_processes(results, case, Exact, gigabytes_per_sec);
        let cost = of_one_gateway(results, [case, CLEAN], Exact, gigabytes_per_sec);
        vec![results.figure(case, Exact, "goodput_bps", 1e-6), cost, near, far]
    });
    let change =
        lossy.iter().zip(&clean).map(|(lossy, clean)| lossy.over(clean).map(|ratio| 100.0 * (ratio - 1.0)));
    let change = change.collect();
    vec![
        Section {
            title: "Other loads on a cable",
            rows: "shapes",
            text: "Each line changes the bulk load in one way.".into(),
            table: Table::new(&["Load", "Plain RoCE, Gb/s", "farqp, Gb/s", "One gateway, CPU-s/GB"], shapes),
            plots: Vec::new(),
        },
        Section {
            title: "CPU under loss",
            rows: "cost",
            text: "farqp at 500 Mb/s and 100 ms. A byte costs more here than on the cable, since the link model hands \
                   over single datagrams and a gateway wakes for every few. Plain routing without loss is taken off both lines."
                .into(),
            table: Table::new(
                &["Loss", "Mb/s", "One gateway, CPU-s/GB", "Near process", "Far process"],
                [("None", clean), ("5%", lossy), ("Change, %", change)],
            ),
            plots: Vec::new(),
        },
    ]
}
