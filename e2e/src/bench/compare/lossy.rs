//! Every carrier on a long link that loses 5% of its packets.

use farqp_sim::link::Link;

use super::bed::Bed;
use super::carrier::Carrier::{
    self, Bbr, Boringtun, Cubic, Early, Exact, Kcptun, Mptcp, Plain, Quinn, WireguardGo,
};
use super::page::{Section, Table};
use super::plot::Plot;
use super::results::Results;
use super::{Row, row};
use crate::programs::load::Timing;

const GOODPUT: &str = "goodput::loss_5";
const CARRIERS: [Carrier; 10] =
    [Exact, Early, Bbr, Mptcp, Kcptun, Quinn, Cubic, Plain, Boringtun, WireguardGo];
/// WireGuard repairs nothing, so its tail is no shorter than plain RoCE's. `early` completes before delivery.
/// At 1 MiB they run in two batches, each led by a carrier that needs much CPU.
const TAIL_CARRIERS: [Carrier; 7] = [Exact, Bbr, Cubic, Plain, Kcptun, Mptcp, Quinn];

struct Tail {
    case: &'static str,
    size: usize,
    title: &'static str,
    plot_name: &'static str,
    plot_title: &'static str,
}

const TAILS: [Tail; 2] = [
    Tail {
        case: "tail::64k",
        size: 64 << 10,
        title: "A 64 KiB message under loss",
        plot_name: "tail-64k",
        plot_title: "p99 of a 64 KiB message at 5% loss, ms (less is better)",
    },
    Tail {
        case: "tail::1m",
        size: 1 << 20,
        title: "A 1 MiB message under loss",
        plot_name: "tail-1m",
        plot_title: "p99 of a 1 MiB message at 5% loss, ms (less is better)",
    },
];

fn link() -> Link {
    Link::rtt_ms(50).mbps(500).loss(0.05)
}

fn goodput(carrier: Carrier) -> Row {
    // Those that collapse do so at once.
    let timing = match carrier {
        Cubic | Plain | Boringtun | WireguardGo => Timing::ms(500, 2000),
        _ => Timing::ms(2500, 3500),
    };
    // A byte stream's goodput is counted in whole messages.
    let size = if carrier.is_byte_stream() { 16 << 10 } else { 1 << 20 };
    row(GOODPUT, carrier, move |name| {
        Bed::across(name, carrier, &[link()])?.messages(timing, size, (8 * link().bdp_bytes()).div_ceil(size))
    })
}

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::from(CARRIERS.map(goodput));
    for Tail { case, size, .. } in TAILS {
        rows.extend(TAIL_CARRIERS.map(|carrier| Row {
            is_light: carrier != Kcptun || size < 1 << 20,
            ..row(case, carrier, move |name| {
                Bed::across(name, carrier, &[link()])?.messages(Timing::secs(2, 16), size, 1)
            })
        }));
    }
    rows
}

pub fn sections(results: &Results) -> Vec<Section> {
    let mbps = |carrier| results.figure(GOODPUT, carrier, "goodput_bps", 1e-6);
    let goodput = Section {
        title: "Goodput under loss",
        rows: "goodput",
        text: "500 Mb/s, 50 ms and 5% loss, with eight bandwidth-delay products posted.".into(),
        table: Table::new(
            &["Carrier", "Mb/s", "farqp's, times this"],
            CARRIERS.map(|carrier| (carrier.label(), vec![mbps(carrier), carrier.farqp_over(mbps)])),
        ),
        plots: vec![Plot::by_carrier(
            "loss-goodput",
            "500 Mb/s, 50 ms and 5% loss: goodput, Mb/s",
            &CARRIERS,
            mbps,
        )],
    };
    [goodput].into_iter().chain(TAILS.map(|tail| tail_section(results, &tail))).collect()
}

fn tail_section(results: &Results, tail: &Tail) -> Section {
    let figure = |carrier, key| results.figure(tail.case, carrier, key, 1.0);
    let p99 = |carrier| figure(carrier, "latency_p99_ms");
    let line = |carrier: Carrier| {
        let (count, p50) = (figure(carrier, "latency_samples"), figure(carrier, "latency_p50_ms"));
        (carrier.label(), vec![count, p50, p99(carrier), carrier.farqp_over(p99)])
    };
    // The others take seconds, and would flatten the plot.
    let quick = [Exact, Kcptun, Bbr, Mptcp, Quinn];
    Section {
        title: tail.title,
        rows: tail.case,
        text: "One message at a time and its answer, for 16 s at 500 Mb/s, 50 ms and 5% loss. Several carriers run at \
               once, each on a link of its own. The p99 of fewer than 100 messages is the slowest of them."
            .into(),
        table: Table::new(&["Carrier", "Messages", "p50, ms", "p99, ms", "farqp's p99, times this"], TAIL_CARRIERS.map(line)),
        plots: vec![Plot::by_carrier(tail.plot_name, tail.plot_title, &quick, p99)],
    }
}
