//! Two software hosts with a bulk flow and a flow of small messages between them.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use farqp_base::Instant;
use farqp_sim::host::{Endpoint, GeneratedMemory, Host, HostEvent, Op, Profile, QpConfig, Status};
use farqp_sim::link::Link;
use farqp_sim::workload::{Requests, percentile};
use farqp_wire::roce::{Psn, Qpn, RocePacket};
use serde::Serialize;

const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 1, 0, 2), Ipv4Addr::new(10, 2, 0, 2)];
const BULK_MESSAGE_BYTES: u32 = 1 << 20;
/// Enough to cover a round trip of repair.
const BULK_ROUND_TRIPS_POSTED: usize = 4;
const SMALL_MESSAGE_BYTES: u32 = 4096;
const GOODPUT_WINDOW: Duration = Duration::from_secs(2);
const LATENCY_WINDOW: Duration = Duration::from_secs(20);

/// What one pair of hosts gets.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Reading {
    /// Checked bytes placed at the responder, over the last two seconds.
    pub goodput_bps: f64,
    /// Of 4 KiB WRITEs beside the bulk flow, over the last 20 seconds.
    pub latency_p50_ms: Option<f64>,
    pub latency_p99_ms: Option<f64>,
    pub delivered_bytes: u64,
    /// Each is replaced by a new one.
    pub failed_qps: u64,
}

struct Flow {
    /// At both ends.
    qpn: Qpn,
    requests: Requests,
    posted_at: VecDeque<Instant>,
}

pub struct Hosts {
    /// The requester, then the responder.
    pub ends: [Host<GeneratedMemory>; 2],
    bulk: Flow,
    small: Flow,
    bulk_depth: usize,
    last_qpn: u32,
    failed_qps: u64,
    delivered: VecDeque<(Instant, u64)>,
    latencies: VecDeque<(Instant, Duration)>,
}

impl Hosts {
    pub fn new(link: &Link) -> Self {
        let mut ends = ADDRESSES.map(|_| Host::new(Profile::NIC, link.rate_bps, GeneratedMemory::default()));
        let mut last_qpn = 16;
        let [bulk, small] = [(); 2].map(|()| connect(&mut ends, &mut last_qpn));
        let (delivered, latencies) = (VecDeque::new(), VecDeque::new());
        let mut hosts =
            Self { ends, bulk, small, bulk_depth: 0, last_qpn, failed_qps: 0, delivered, latencies };
        hosts.fit_to(link);
        hosts
    }

    /// The hosts' ports run at the link's rate. That is plain RoCE's best case: it never overflows a queue.
    pub fn fit_to(&mut self, link: &Link) {
        self.ends.iter_mut().for_each(|host| host.line_rate_bps = link.rate_bps);
        self.bulk_depth = 2 + BULK_ROUND_TRIPS_POSTED * link.bdp_bytes() / BULK_MESSAGE_BYTES as usize;
    }

    pub fn receive(&mut self, now: Instant, end: usize, packet: &[u8]) {
        if let Some(packet) = RocePacket::parse(packet) {
            self.ends[end].handle_packet(now, &packet);
        }
    }

    /// Takes completions, and posts more.
    pub fn work(&mut self, now: Instant) -> anyhow::Result<()> {
        anyhow::ensure!(self.ends[1].memory.wrong_address.is_none(), "a host received wrong bytes");
        self.ends.iter_mut().for_each(|host| host.handle_timeout(now));
        while let Some(HostEvent::Completed { qpn, status, .. }) = self.ends[0].poll_event() {
            let is_small = qpn == self.small.qpn;
            let Some(flow) = [&mut self.bulk, &mut self.small].into_iter().find(|flow| flow.qpn == qpn)
            else {
                continue;
            };
            if status == Status::Success {
                self.latencies.extend(
                    flow.posted_at.pop_front().filter(|_| is_small).map(|posted| (now, now - posted)),
                );
            } else {
                self.failed_qps += 1;
                for host in &mut self.ends {
                    host.close(qpn);
                }
                *flow = connect(&mut self.ends, &mut self.last_qpn);
            }
        }
        for (flow, len, depth) in
            [(&mut self.bulk, BULK_MESSAGE_BYTES, self.bulk_depth), (&mut self.small, SMALL_MESSAGE_BYTES, 1)]
        {
            while flow.posted_at.len() < depth {
                self.ends[0].post(now, flow.qpn, flow.requests.next(Op::Write, len));
                flow.posted_at.push_back(now);
            }
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.ends.iter().filter_map(Host::poll_timeout).min()
    }

    pub fn read(&mut self, now: Instant) -> Reading {
        let delivered_bytes = self.ends[1].memory.stored_bytes;
        self.delivered.retain(|&(time, _)| now - time <= GOODPUT_WINDOW);
        let rate_since = |&(time, bytes): &(Instant, u64)| {
            (delivered_bytes - bytes) as f64 * 8.0 / (now - time).as_secs_f64()
        };
        let goodput_bps = self.delivered.front().map_or(0.0, rate_since);
        self.delivered.push_back((now, delivered_bytes));

        self.latencies.retain(|&(time, _)| now - time <= LATENCY_WINDOW);
        let latencies: Vec<_> = self.latencies.iter().map(|&(_, latency)| latency).collect();
        let [latency_p50_ms, latency_p99_ms] =
            [0.5, 0.99].map(|share| percentile(&latencies, share).map(|time| time.as_secs_f64() * 1e3));
        Reading { goodput_bps, latency_p50_ms, latency_p99_ms, delivered_bytes, failed_qps: self.failed_qps }
    }
}

fn connect(ends: &mut [Host<GeneratedMemory>; 2], last_qpn: &mut u32) -> Flow {
    *last_qpn += 1;
    let qpn = Qpn::new(*last_qpn);
    let [requester, responder] =
        ADDRESSES.map(|address| Endpoint { address: IpAddr::V4(address), qpn, first_psn: Psn::new(0) });
    ends[0].open(QpConfig::default(), requester, responder);
    ends[1].open(QpConfig::default(), responder, requester);
    Flow { qpn, requests: Requests::new(qpn.get().into()), posted_at: VecDeque::new() }
}
