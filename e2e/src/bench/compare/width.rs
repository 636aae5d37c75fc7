//! farqp beside plain RoCE on one ordinary link, with one thing changed at a time.

use anyhow::Result;
use farqp_sim::link::Link;

use super::bed::Bed;
use super::carrier::Carrier::{self, Early, Exact, Mptcp, Plain};
use super::page::{Section, Table};
use super::plot::Plot;
use super::results::{Results, Sample};
use super::series::Series;
use super::{Row, row};
use crate::programs::load::Timing;

const MBPS: u64 = 200;
/// Nearly two bandwidth-delay products of 64-byte WRITEs, and less than the link model's devices can queue.
const MAX_DEPTH: usize = 16_384;
const ETHERNET_BYTES: f64 = 14.0;
/// IPv4, UDP, BTH and ICRC.
const ROCE_HEADER_BYTES: usize = 44;
/// In each datagram: IPv4 and UDP, the tunnel's header and tag, and the frame that places its first fragment.
const DATAGRAM_HEADER_BYTES: f64 = 28.0 + 25.0 + 16.0;
/// The frame that starts each further packet.
const PACKET_FRAME_BYTES: f64 = 3.0;

#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    /// The operation, as `farqp-lab host` names it.
    OneWay(&'static str),
    BothWays,
    /// The congestion control.
    Tcp(&'static str),
}

#[derive(Clone, Copy)]
struct Cell {
    name: &'static str,
    label: &'static str,
    farqp: Carrier,
    traffic: Traffic,
    size: usize,
    qps: usize,
    roce_mtu: usize,
    wan_mtu: usize,
    loss: f64,
    paths: u64,
}

const BASE: Cell = Cell {
    name: "base",
    label: "WRITE, 1 MiB",
    farqp: Exact,
    traffic: Traffic::OneWay("write"),
    size: 1 << 20,
    qps: 1,
    roce_mtu: 4096,
    wan_mtu: 1500,
    loss: 0.0,
    paths: 1,
};
const FOUR_PATHS: Cell = Cell { name: "four_paths", label: "4 paths of 50 Mb/s", paths: 4, ..BASE };
const CELLS: [Cell; 21] = [
    BASE,
    Cell { name: "send", label: "SEND", traffic: Traffic::OneWay("send"), ..BASE },
    Cell { name: "read", label: "READ", traffic: Traffic::OneWay("read"), ..BASE },
    Cell { name: "size_64", label: "64 B", size: 64, ..BASE },
    Cell { name: "size_1500", label: "1,500 B", size: 1500, ..BASE },
    Cell { name: "size_4k", label: "4 KiB", size: 4 << 10, ..BASE },
    Cell { name: "size_50k", label: "50,000 B", size: 50_000, ..BASE },
    Cell { name: "size_64m", label: "64 MiB", size: 64 << 20, ..BASE },
    Cell { name: "roce_mtu_1024", label: "RoCE MTU 1024", roce_mtu: 1024, ..BASE },
    Cell { name: "wan_mtu_9000", label: "WAN MTU 9000", wan_mtu: 9000, ..BASE },
    // Smaller messages, so that as many bytes are posted as with one QP.
    Cell { name: "qps_100", label: "100 QPs of 64 KiB", qps: 100, size: 64 << 10, ..BASE },
    Cell { name: "qps_10k", label: "10,000 QPs of 1 KiB", qps: 10_000, size: 1 << 10, ..BASE },
    Cell { name: "both_ways", label: "Both ways, each", traffic: Traffic::BothWays, ..BASE },
    Cell { name: "mode_early", label: "early", farqp: Early, ..BASE },
    Cell { name: "loss_0.1", label: "0.1% loss", loss: 0.001, ..BASE },
    Cell { name: "loss_1", label: "1% loss", loss: 0.01, ..BASE },
    Cell { name: "loss_5", label: "5% loss", loss: 0.05, ..BASE },
    Cell { name: "loss_10", label: "10% loss", loss: 0.1, ..BASE },
    FOUR_PATHS,
    Cell {
        name: "tcp_cubic",
        label: "Relayed TCP CUBIC",
        traffic: Traffic::Tcp("cubic"),
        size: 16 << 10,
        ..BASE
    },
    Cell { name: "tcp_bbr", label: "Relayed TCP BBR", traffic: Traffic::Tcp("bbr"), size: 16 << 10, ..BASE },
];

/// Loads that the round trip limits, and not the rate: the name, the label and the load.
const TIMED: [(&str, &str, &str); 3] = [
    ("write", "WRITE, 64 B", "--size 64 --depth 1"),
    ("read", "READ, 64 B", "--op read --size 64 --depth 1"),
    ("atomic", "FETCH ADD, 16 at a time", "--op fetch-add --depth 16"),
];

fn link() -> Link {
    Link::rtt_ms(50).mbps(MBPS)
}

impl Cell {
    fn case(&self) -> String {
        format!("width::rate::{}", self.name)
    }

    fn measure(&self, name: &str, carrier: Carrier) -> Result<Sample> {
        let path = link().mbps(MBPS / self.paths).mtu(self.wan_mtu).loss(self.loss);
        let bed = Bed::across(name, carrier, &vec![path; self.paths as usize])?;
        let posted_bytes = 8 * link().bdp_bytes();
        // With two, the link is never idle between messages.
        let depth = posted_bytes.div_ceil(self.size).clamp(2, MAX_DEPTH).div_ceil(self.qps);
        let timing = match (self.traffic, carrier) {
            (Traffic::Tcp(_), _) | (_, Mptcp) => Timing::ms(2000, 2000),
            // Hosts that are limited to the link's rate have nothing to learn.
            (_, Plain) => Timing::ms(300, 1200),
            _ if self.loss > 0.0 || self.qps > 100 => Timing::ms(2000, 2000),
            _ => Timing::ms(1200, 1500),
        };
        let Self { size, qps, roce_mtu, .. } = self;
        let options = format!("--size {size} --depth {depth}");
        let rdma = format!("{options} --qps {qps} --mtu {roce_mtu}");
        match self.traffic {
            _ if carrier.is_byte_stream() => bed.messages(timing, 16 << 10, posted_bytes / (16 << 10)),
            Traffic::OneWay(op) => bed.rdma(timing, &format!("{rdma} --op {op}")),
            Traffic::BothWays => bed.rdma_both_ways(timing, &rdma),
            Traffic::Tcp(congestion) => {
                bed.tcp_between_hosts(timing, &format!("{options} --congestion {congestion}"))
            }
        }
    }

    /// The share of plain RoCE's goodput that is left on a full link, once the tunnel has added its headers.
    fn share_after_headers(&self) -> f64 {
        let packet_bytes = match self.traffic {
            Traffic::Tcp(_) => Link::JUMBO_MTU,
            _ => self.size.div_ceil(self.size.div_ceil(self.roce_mtu)) + ROCE_HEADER_BYTES,
        } as f64;
        let mtu = self.wan_mtu as f64;
        (mtu - DATAGRAM_HEADER_BYTES) / (mtu + ETHERNET_BYTES) * (packet_bytes + ETHERNET_BYTES)
            / (packet_bytes + PACKET_FRAME_BYTES)
    }
}

pub fn rows() -> Vec<Row> {
    let measured = |cell: Cell, carrier| row(&cell.case(), carrier, move |name| cell.measure(name, carrier));
    let mut rows: Vec<_> =
        CELLS.iter().flat_map(|&cell| [Plain, cell.farqp].map(|carrier| measured(cell, carrier))).collect();
    rows.push(measured(FOUR_PATHS, Mptcp));
    for (name, _, options) in TIMED {
        rows.extend([Plain, Exact].map(|carrier| Row {
            is_light: true,
            ..row(&format!("width::time::{name}"), carrier, move |name| {
                Bed::across(name, carrier, &[link()])?
                    .rdma(Timing::ms(500, 2000), &format!("{options} --moderation-us 0"))
            })
        }));
    }
    rows
}

pub fn sections(results: &Results) -> Vec<Section> {
    let mbps = |cell: &Cell, carrier| results.figure(&cell.case(), carrier, "goodput_bps", 1e-6);
    let share = |cell: &Cell, carrier| mbps(cell, carrier).over(&mbps(cell, Plain));
    let rates = CELLS.iter().map(|cell| {
        let (plain, share) = (mbps(cell, Plain), share(cell, cell.farqp));
        let beyond = share.map(|share| 100.0 * (share / cell.share_after_headers() - 1.0));
        (cell.label, vec![plain, mbps(cell, cell.farqp), share, beyond])
    });
    let none = Series::default;
    let mptcp = (
        "4 paths, MPTCP in farqp's place",
        vec![none(), mbps(&FOUR_PATHS, Mptcp), share(&FOUR_PATHS, Mptcp), none()],
    );
    let times = TIMED.map(|(name, label, _)| {
        let case = format!("width::time::{name}");
        let [plain, farqp] =
            [Plain, Exact].map(|carrier| results.figure(&case, carrier, "latency_p50_ms", 1e3));
        let added = farqp.less(&plain);
        (label, vec![plain, farqp, added])
    });
    let bars = CELLS.iter().map(|cell| (cell.label, cell.farqp, mbps(cell, cell.farqp)));
    vec![
        Section {
            title: "Width: goodput",
            rows: "width::rate",
            text: "200 Mb/s and 50 ms, with eight bandwidth-delay products posted. Each line changes the first in one way. \
                   Plain RoCE has jumbo frames throughout, and one QP takes one path. The last column sets farqp against \
                   plain RoCE less the tunnel's headers: below zero, farqp loses more than those explain. At 64 B the \
                   link is full at 180,000 packets a second, so a small machine's CPU limits both."
                .into(),
            table: Table::new(
                &["Change", "Plain RoCE, Mb/s", "farqp, Mb/s", "Times plain", "Beyond the headers, %"],
                rates.chain([mptcp]),
            ),
            plots: vec![Plot::new("width", "farqp at 200 Mb/s and 50 ms: goodput, Mb/s", bars)],
        },
        Section {
            title: "Width: round trip",
            rows: "width::time",
            text: "The median time from posting to completion on the same link. Every process sleeps between messages, and \
                   the link model keeps time only to 50 µs."
                .into(),
            table: Table::new(&["Load", "Plain RoCE, µs", "farqp, µs", "Added"], times),
            plots: Vec::new(),
        },
    ]
}
