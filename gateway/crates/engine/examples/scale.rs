//! Measures how the cost of a packet and of an idle QP grows with the number of QPs.
//!
//! `scale QPS` joins two engines by a perfect wire, spreads that many QPs over 100 hosts a site, and
//! sends one 4 KiB WRITE on each QP in turn, at 5 Gb/s of virtual time. No flow is ever in the CPU's cache
//! when its turn comes. Both figures are for the two engines together.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_engine::tunnel::{self, Arrival, Fec, Pairing, PathConfig, Session, Side, Source, Transmit};
use farqp_engine::{Engine, EngineConfig, Lan, TunnelConfig, TunnelId, rc};
use farqp_wire::roce::{Aeth, Envelope, MAX_HEADERS_LEN, Opcode, Psn, Qpn, RcHeaders, RcPacket};

const HOSTS: u32 = 100;
const PAYLOAD: [u8; 4096] = [7; 4096];
const BATCH: u32 = 32;
const STEP: Duration = Duration::from_micros(210);
/// The most WRITEs that are unacknowledged.
const DEPTH: u32 = 512;
const TIMED_PACKETS: u32 = 1_000_000;
const PAGE_BYTES: u64 = 4096;

fn wan_address(site: usize) -> SocketAddr {
    SocketAddr::from(([192, 0, 2, site as u8 + 1], 4792))
}

fn host(site: u8, qp: u32) -> IpAddr {
    Ipv4Addr::new(10, site, 0, (qp % HOSTS) as u8 + 2).into()
}

fn engine(site: usize) -> Engine {
    let prefixes = |site| vec![format!("10.{site}.0.0/16").parse().expect("a prefix")];
    let rc = rc::Config::default();
    let side = [Side::Client, Side::Server][site];
    let tunnel = tunnel::Config {
        pairings: vec![Pairing { side, control_key: [1; 32] }],
        paths: vec![PathConfig::new(wan_address(site), Some(wan_address(1 - site)))],
        classes: Vec::new(),
        fec: Fec::Auto,
        memory_limit: rc.memory_limit,
    };
    let config = EngineConfig {
        lan: Lan { prefixes: prefixes(site), own_addresses: Vec::new() },
        tunnels: vec![TunnelConfig { id: TunnelId(0), remote_prefixes: prefixes(1 - site), tunnel, rc }],
    };
    let mut engine = Engine::new(site as u64);
    engine.configure(Instant::ZERO, config);
    engine.install_session(Instant::ZERO, TunnelId(0), Session { side, secret: [2; 32], lineage: 1 });
    engine
}

struct Rig {
    engines: [Engine; 2],
    now: Instant,
    qps: u32,
    sent: u32,
    acknowledged: u32,
    datagrams: Vec<u8>,
    /// Spent inside the engines.
    busy: Duration,
}

impl Rig {
    /// Both ends of a connection have the same QPN, and every QP starts at PSN 0.
    fn next_write(&mut self) -> Buffer {
        let (qp, psn) = (self.sent % self.qps, Psn::new(self.sent / self.qps));
        self.sent += 1;
        let mut headers = RcHeaders { ack_req: true, ..RcHeaders::new(Opcode::WriteOnly, psn) };
        headers.extensions.reth.len = PAYLOAD.len() as u32;
        let mut packet = [0; MAX_HEADERS_LEN + PAYLOAD.len()];
        let envelope = Envelope::new(host(0, qp), host(1, qp), Qpn::new(qp / HOSTS + 16));
        let len = envelope.write_rc(&mut packet, &headers, &PAYLOAD);
        Buffer::copy_from(&packet[..len])
    }

    /// Gives one engine its hosts' packets and its turn, and returns what it has for them.
    fn drive(&mut self, site: usize, from_hosts: &[Buffer]) -> Vec<Buffer> {
        let (now, mut to_hosts) = (self.now, Vec::with_capacity(DEPTH as usize));
        let [engine, peer] = self.engines.get_disjoint_mut([site, 1 - site]).expect("two engines");
        let source = Source { local: wan_address(1 - site), lane: 0 };
        let arrival = Arrival { source, remote: wan_address(site), congested: false };
        let start = std::time::Instant::now();
        from_hosts.iter().for_each(|packet| engine.handle_lan(now, packet));
        engine.handle_timeout(now);
        to_hosts.extend(std::iter::from_fn(|| engine.poll_lan(now)));
        while let Some(sent) = engine.poll_wan(now, &mut self.datagrams) {
            for datagram in self.datagrams[..sent.len].chunks_mut(sent.segment_size) {
                peer.handle_wan(now, arrival, datagram);
            }
        }
        while engine.poll_event().is_some() {}
        self.busy += start.elapsed();
        self.now += STEP / 3;
        to_hosts
    }

    fn step(&mut self, until_sent: u32) {
        let count = BATCH.min(until_sent - self.sent).min(DEPTH - (self.sent - self.acknowledged));
        let writes: Vec<Buffer> = (0..count).map(|_| self.next_write()).collect();
        self.acknowledged += self.drive(0, &writes).len() as u32;
        let mut acks = Vec::new();
        for _ in 0..2 {
            acks = self.drive(1, &acks).iter().map(ack).collect();
        }
        acks.iter().for_each(|ack| self.engines[1].handle_lan(self.now, ack));
    }

    fn write(&mut self, count: u32) {
        let (until_sent, give_up_at) = (self.sent + count, self.now + Duration::from_secs(50));
        while self.acknowledged < until_sent {
            assert!(self.now < give_up_at, "{} of {until_sent} WRITEs completed", self.acknowledged);
            self.step(until_sent);
        }
    }

    fn idle(&mut self) {
        let end = self.now + Duration::from_secs(1);
        while self.now < end {
            self.step(self.sent);
        }
    }
}

fn ack(request: &Buffer) -> Buffer {
    let request = RcPacket::parse(request).expect("only WRITEs reach the responders");
    let mut packet = [0; MAX_HEADERS_LEN];
    let len = request.envelope().reply_to(request.dest_qpn()).write_ack(
        &mut packet,
        request.psn(),
        Aeth::default(),
    );
    Buffer::copy_from(&packet[..len])
}

fn resident_bytes() -> u64 {
    let statm = std::fs::read_to_string("/proc/self/statm").expect("Linux has it");
    statm.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok()).expect("a count of pages")
        * PAGE_BYTES
}

fn main() {
    let Some(qps) = std::env::args()
        .nth(1)
        .and_then(|qps| qps.parse().ok())
        .filter(|qps| (DEPTH..=250_000).contains(qps))
    else {
        eprintln!("usage: scale QPS, with {DEPTH} to 250000 QPs");
        std::process::exit(2);
    };
    let datagrams = vec![0; Transmit::MAX_LEN];
    let engines = [0, 1].map(engine);
    let mut rig =
        Rig { engines, now: Instant::ZERO, qps, sent: 0, acknowledged: 0, datagrams, busy: Duration::ZERO };
    rig.idle();
    let empty = resident_bytes();
    rig.write(qps);
    rig.idle();
    let bytes_per_qp = (resident_bytes() - empty) / u64::from(qps);

    rig.write(qps);
    rig.busy = Duration::ZERO;
    rig.write(TIMED_PACKETS);
    assert_eq!(rig.engines[0].snapshot(rig.now).tunnels[0].rc.flows_opened, u64::from(qps));
    println!(
        "{qps} QPs: {} ns a packet, {bytes_per_qp} bytes an idle QP",
        (rig.busy / TIMED_PACKETS).as_nanos()
    );
}
