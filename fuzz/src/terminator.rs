//! Two terminators between hosts that break RC's rules, joined by a peer that rewrites records.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use arbitrary::Arbitrary;
use farqp_base::{Buffer, Instant};
use farqp_rc::{Completion, Config, Estimate, StreamId, Terminator, Wan};
use farqp_wire::roce::{
    Aeth, CmEnd, CmKind, CmMessage, CmRequest, Envelope, Extensions, Mtu, Opcode, Psn, Qpn, RcHeaders, Reth,
    Syndrome,
};

/// A terminator that emits more packets than this at one instant is looping.
const MAX_PACKETS_AT_ONCE: usize = 100_000;

#[derive(Arbitrary)]
enum Step<'a> {
    /// PSNs lie near the wrap and QPNs are few, so that packets relate to each other.
    Rc {
        opcode: u8,
        qp: u8,
        psn: i8,
        is_far_off: bool,
        ack_req: bool,
        syndrome: u8,
        len: u16,
        is_full: bool,
    },
    Cm {
        kind: u8,
        qp: u8,
        psn: i8,
    },
    Cnp {
        qp: u8,
    },
    /// The oldest record crosses, or all do.
    Deliver {
        all: bool,
    },
    /// Overwrites the oldest record from `at` on, and may cut it there.
    Rewrite {
        at: u8,
        bytes: &'a [u8],
        cut: bool,
    },
    Invent {
        stream: u8,
        bytes: &'a [u8],
    },
    InventDatagram(&'a [u8]),
    Reset,
    Wait {
        us: u16,
        shift: u8,
    },
}

enum Crossing {
    Message(StreamId, Buffer),
    End(StreamId),
    Datagram(Buffer),
}

#[derive(Default)]
struct Queue {
    crossings: VecDeque<Crossing>,
    streams: u64,
}

impl Wan for Queue {
    fn open(&mut self, _dscp: u8) -> Option<StreamId> {
        self.streams += 1;
        Some(StreamId(self.streams))
    }

    fn send(&mut self, _now: Instant, stream: StreamId, message: Buffer) {
        self.crossings.push_back(Crossing::Message(stream, message));
    }

    fn close(&mut self, stream: StreamId) {
        self.crossings.push_back(Crossing::End(stream));
    }

    fn abort(&mut self, stream: StreamId) {
        self.close(stream);
    }

    fn queued_bytes(&self, _stream: StreamId) -> usize {
        0
    }

    fn release(&mut self, _stream: StreamId, _footprint: usize) {}

    fn send_datagram(&mut self, _now: Instant, _dscp: u8, datagram: Buffer) {
        self.crossings.push_back(Crossing::Datagram(datagram));
    }

    fn estimate(&self) -> Estimate {
        let rtt = Duration::from_millis(10);
        Estimate { rtt, base_rtt: rtt, rate_bytes_per_sec: 1 << 24, peer_clock_ahead_ns: Some(0) }
    }
}

struct Site {
    terminator: Terminator,
    wan: Queue,
    host: IpAddr,
}

impl Site {
    fn receive(&mut self, now: Instant, crossing: Crossing) {
        match crossing {
            // The tunnel carries no empty message.
            Crossing::Message(_, bytes) | Crossing::Datagram(bytes) if bytes.is_empty() => {}
            Crossing::Message(stream, message) => {
                self.terminator.handle_message(now, stream, message, &mut self.wan)
            }
            Crossing::End(stream) => self.terminator.handle_stream_end(now, stream, &mut self.wan),
            Crossing::Datagram(datagram) => self.terminator.handle_datagram(now, datagram, &mut self.wan),
        }
    }

    fn host_sends(
        &mut self,
        now: Instant,
        to: IpAddr,
        qp: u8,
        write: impl FnOnce(&Envelope, &mut [u8]) -> usize,
    ) {
        let mut packet = [0; 512];
        let len = write(&Envelope::new(self.host, to, qpn(qp)), &mut packet);
        self.terminator.handle_lan(now, &packet[..len], &mut self.wan);
    }

    fn work(&mut self, now: Instant) {
        if self.terminator.poll_timeout().is_some_and(|deadline| deadline <= now) {
            self.terminator.handle_timeout(now, &mut self.wan);
        }
        let packets = std::iter::from_fn(|| self.terminator.poll_lan(now, &mut self.wan));
        assert!(packets.take(MAX_PACKETS_AT_ONCE).count() < MAX_PACKETS_AT_ONCE);
        while self.terminator.poll_event().is_some() {}
    }
}

fn qpn(qp: u8) -> Qpn {
    Qpn::new(16 + u32::from(qp % 3))
}

fn cm_kind(kind: u8, qp: u8, psn: i8) -> CmKind {
    let expected_psn = Psn::new(psn as u32);
    let end =
        CmEnd { qpn: qpn(qp), expected_psn, responder_resources: 2, initiator_depth: 2, rnr_retry_count: 7 };
    let (mtu, ports) = (Mtu::ALL[usize::from(kind >> 7)], Some((1, 2)));
    match kind % 6 {
        0 => CmKind::Request(CmRequest {
            end,
            is_rc: true,
            mtu,
            retry_count: 7,
            ack_timeout_code: qp >> 3,
            ports,
        }),
        1 => CmKind::Reply(end),
        2 => CmKind::ReadyToUse,
        3 => CmKind::Reject,
        4 => CmKind::Disconnect { receiver_qpn: qpn(qp) },
        _ => CmKind::Disconnected,
    }
}

fn take_step(now: &mut Instant, here: &mut Site, there: &mut Site, step: Step) {
    match step {
        Step::Rc { opcode, qp, psn, is_far_off, ack_req, syndrome, len, is_full } => {
            let opcode = Opcode::from_code(opcode % 32).unwrap_or(Opcode::Acknowledge);
            let shift = if is_far_off { 16 } else { 0 };
            let extensions = Extensions {
                reth: Reth { len: u32::from(len) << shift, ..Reth::default() },
                aeth: Aeth { syndrome: Syndrome::from_code(syndrome), msn: len.into() },
                ..Extensions::default()
            };
            let headers = RcHeaders { opcode, psn: Psn::new((psn as u32) << shift), ack_req, extensions };
            let payload = &[0; 256][..if is_full { 256 } else { usize::from(len % 256) }];
            here.host_sends(*now, there.host, qp, |envelope, out| envelope.write_rc(out, &headers, payload));
        }
        Step::Cm { kind, qp, psn } => {
            let message = CmMessage { sender_id: 1, receiver_id: 1, kind: cm_kind(kind, qp, psn) };
            here.host_sends(*now, there.host, qp, |envelope, out| message.write(envelope, out));
        }
        Step::Cnp { qp } => here.host_sends(*now, there.host, qp, Envelope::write_cnp),
        Step::Deliver { all } => {
            let count = here.wan.crossings.len().min(if all { usize::MAX } else { 1 });
            here.wan.crossings.drain(..count).for_each(|crossing| there.receive(*now, crossing));
        }
        Step::Rewrite { at, bytes, cut } => {
            if let Some(Crossing::Message(_, record) | Crossing::Datagram(record)) =
                here.wan.crossings.front_mut()
            {
                let (head, tail) = record.split_at(record.len().min(at.into()));
                let tail = tail.get(bytes.len()..).filter(|_| !cut).unwrap_or_default();
                *record = Buffer::concat(&[head, bytes, tail]);
            }
        }
        Step::Invent { stream, bytes } => {
            here.receive(*now, Crossing::Message(StreamId(stream.into()), Buffer::copy_from(bytes)));
        }
        Step::InventDatagram(bytes) => here.receive(*now, Crossing::Datagram(Buffer::copy_from(bytes))),
        Step::Reset => {
            here.wan.crossings.clear();
            here.terminator.handle_reset(*now, &mut here.wan);
        }
        Step::Wait { us, shift } => *now += Duration::from_micros(u64::from(us) << (shift % 12)),
    }
}

/// Site a completes early, and site b exactly.
pub fn run(input: &[u8]) {
    let mut now = Instant::from_nanos(1 << 40);
    let [mut a, mut b] = [(1, Completion::Early), (2, Completion::Exact)].map(|(site, completion)| {
        let config = Config { completion, memory_limit: 1 << 20, max_flows: 2, ..Config::default() };
        let mut site = Site {
            terminator: Terminator::new(config),
            wan: Queue::default(),
            host: [10, site, 0, 2].into(),
        };
        site.terminator.handle_reset(now, &mut site.wan);
        site
    });
    for (is_at_a, step) in crate::steps(&input[..input.len().min(Buffer::MAX_LEN / 2)]).take(300) {
        let (here, there) = if is_at_a { (&mut a, &mut b) } else { (&mut b, &mut a) };
        take_step(&mut now, here, there, step);
        a.work(now);
        b.work(now);
    }
    for site in [a, b] {
        site.terminator.stats();
        site.terminator.flows(now).for_each(drop);
    }
}
