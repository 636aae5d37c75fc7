//! Traffic beside RC, which must arrive untouched and can tell a host that a WRITE is done.

use farqp_base::{Buffer, BufferMut, Instant};
use farqp_wire::roce::{CmMessage, Envelope, MAX_HEADERS_LEN, Psn, Qpn, RocePacket};
use farqp_wire::{IpHeader, IpPacket};

use super::{Direction, HostId, Sim, promises};

/// A QP that no simulated host opens.
const FOREIGN_QPN: Qpn = Qpn::new(0xfe_0000);
const BODY_LEN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Tcp,
    Ping,
    Ud,
    Uc,
    /// An RC opcode that no specification defines.
    UnknownOpcode,
}

impl Signal {
    pub const ALL: [Self; 5] = [Self::Tcp, Self::Ping, Self::Ud, Self::Uc, Self::UnknownOpcode];
}

/// One packet that was sent beside RC. Nobody sends it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent(usize);

#[derive(Debug)]
pub(super) struct Relayed {
    from: HostId,
    /// The early completions that its sender had seen.
    knows_of: u64,
    arrived_at: Option<Instant>,
}

impl Sim {
    /// Sends one small packet. Any but a ping is news of every WRITE from `from` to `to` that has completed.
    pub fn signal(&mut self, from: HostId, to: HostId, signal: Signal) -> Sent {
        let (source, destination) = (self.address(from), self.address(to));
        let mut body = [0; BODY_LEN];
        body[BODY_LEN - 8..].copy_from_slice(&(self.relayed.len() as u64).to_be_bytes());
        let mut packet = BufferMut::with_len(MAX_HEADERS_LEN + BODY_LEN);
        let roce = |opcode, out: &mut [u8]| {
            Envelope::new(source, destination, FOREIGN_QPN).write_any(out, opcode, Psn::new(0), &body)
        };
        let ip = |protocol, out: &mut [u8]| {
            let header = IpHeader::new(source, destination);
            let out = &mut out[..header.wire_len() + BODY_LEN];
            header.write(protocol, out);
            out[header.wire_len()..].copy_from_slice(&body);
            out.len()
        };
        let len = match signal {
            Signal::Tcp => ip(IpPacket::TCP, &mut packet),
            Signal::Ping => {
                ip(if source.is_ipv6() { IpPacket::ICMP_V6 } else { IpPacket::ICMP }, &mut packet)
            }
            Signal::Ud => roce(0x64, &mut packet),
            Signal::Uc => roce(0x2a, &mut packet),
            Signal::UnknownOpcode => roce(0x1f, &mut packet),
        };
        packet.truncate(len);
        let sent = self.send_relayed(from, to, packet.freeze());
        if signal == Signal::Ping {
            self.relayed[sent.0].knows_of = 0;
        }
        sent
    }

    pub fn arrival(&self, sent: Sent) -> Option<Instant> {
        self.relayed[sent.0].arrived_at
    }

    pub(super) fn early_completions(&self, from: HostId, to: HostId) -> u64 {
        self.barriers.get(&(from, to)).map_or(0, |barrier| barrier.completed)
    }

    pub(super) fn send_relayed(&mut self, from: HostId, to: HostId, packet: Buffer) -> Sent {
        let sent = Sent(self.relayed.len());
        self.relayed.push(Relayed { from, knows_of: self.early_completions(from, to), arrived_at: None });
        self.relayed_by_bytes.insert(packet.to_vec(), sent);
        self.inject_lan(from, Direction::FromHost, packet);
        sent
    }

    pub(super) fn receive_relayed(&mut self, host: HostId, packet: &[u8]) {
        let Some(sent) = self.relayed_by_bytes.get(packet) else {
            return promises::relayed_untouched(packet, self.links_altered_packets());
        };
        let relayed = &mut self.relayed[sent.0];
        relayed.arrived_at.get_or_insert(self.now);
        let barrier = self.barriers.entry((relayed.from, host)).or_default();
        barrier.announced = barrier.announced.max(relayed.knows_of);
        if let Some(message) = RocePacket::parse(packet).as_ref().and_then(CmMessage::parse) {
            self.receive_cm(message);
        }
    }
}
