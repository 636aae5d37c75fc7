//! The few things that both sides do to hosts' packets.

use farqp_base::{Buffer, BufferMut};
use farqp_wire::roce::{Aeth, Envelope, MAX_HEADERS_LEN, Mtu, Opcode, Psn, RcPacket, Syndrome, narrow_read};
use farqp_wire::{Ecn, IpHeader, set_ecn};

/// Where NICs put their own CNPs. Records about flows travel in the same class.
pub(crate) const NETWORK_CONTROL_DSCP: u8 = 48;

/// A PSN that does not wrap, so that plain comparisons work. Each side counts from its own start.
pub(crate) type Seq = u64;

/// Leaves room below for duplicates from before a flow's first packet.
pub(crate) fn first_seq(psn: Psn) -> Seq {
    (1 << 24) + Seq::from(psn.get())
}

pub(crate) fn psn_of(seq: Seq) -> Psn {
    Psn::new(seq as u32)
}

/// The number closest to `near` that has this PSN.
pub(crate) fn seq_of(psn: Psn, near: Seq) -> Seq {
    near.wrapping_add_signed(psn.offset_from(psn_of(near)).into())
}

/// No LAN loses this many packets in a row, so PSNs that lie further apart belong to different QPs.
pub(crate) const CLOSE_PSNS: u64 = 1 << 16;

pub(crate) fn is_close(a: Psn, b: Psn) -> bool {
    u64::from(a.offset_from(b).unsigned_abs()) <= CLOSE_PSNS
}

/// For a packet that was parsed before it was stored.
pub(crate) fn view(packet: &Buffer) -> RcPacket<'_> {
    RcPacket::parse(packet).expect("only RC packets are stored")
}

/// A request's payload, or what a READ asks for.
pub(crate) fn len_of(packet: &RcPacket) -> u32 {
    let read = packet.reth().filter(|_| packet.opcode() == Opcode::ReadRequest);
    read.map_or(packet.payload().len() as u32, |reth| reth.len)
}

/// `write` returns the length it used.
pub(crate) fn build(max_len: usize, write: impl FnOnce(&mut [u8]) -> usize) -> Buffer {
    let mut buffer = BufferMut::with_len(max_len);
    let len = write(&mut buffer);
    buffer.truncate(len);
    buffer.freeze()
}

pub(crate) fn cnp(to: &Envelope) -> Buffer {
    let envelope = Envelope { ip: IpHeader { dscp: NETWORK_CONTROL_DSCP, ..to.ip }, ..*to };
    build(MAX_HEADERS_LEN, |out| envelope.write_cnp(out))
}

/// A response reduced to what it confirms: an ACK, or a sequence NAK, which confirms what lies before it.
pub(crate) fn as_confirmation(response: &RcPacket) -> Buffer {
    let aeth = response.aeth().unwrap_or_default();
    if response.verdict().is_some_and(|verdict| verdict.is_ack()) {
        return Buffer::copy_from(response.bytes());
    }
    let aeth = Aeth { syndrome: Syndrome::SequenceNak, ..aeth };
    build(MAX_HEADERS_LEN, |out| response.envelope().write_ack(out, response.psn(), aeth))
}

/// A copy for the WAN. A CE mark is answered on the LAN that made it, so it is not passed on.
pub(crate) fn copy_unmarked(packet: &RcPacket) -> Buffer {
    let mut copy = Buffer::copy_from(packet.bytes());
    if packet.ip().ecn() == Ecn::Congested {
        set_ecn(copy.make_mut(), Ecn::Ect0);
    }
    copy
}

/// The request that asks for the rest of a READ whose first `received` packets have arrived.
pub(crate) fn resumed(request: &Buffer, mtu: Option<Mtu>, received: u64) -> Buffer {
    let len = view(request).reth().map_or(0, |reth| reth.len);
    let mut rest = request.clone();
    if let Some(mtu) = mtu.filter(|mtu| (1..mtu.packets_for(len).into()).contains(&received)) {
        narrow_read(rest.make_mut(), mtu, received as u32, u32::MAX);
    }
    rest
}

/// Whether `response` is a packet that can answer `request`, after `received` others.
pub(crate) fn answers(response: &RcPacket, request: &RcPacket, mtu: Option<Mtu>, received: u64) -> bool {
    use farqp_wire::roce::Operation::{Atomic, AtomicAcknowledge, Read, ReadResponse};
    let (asked, given) = (request.opcode().operation(), response.opcode().operation());
    let len = request.reth().filter(|_| asked == Read).map_or(0, |reth| u64::from(reth.len));
    let so_far = received * mtu.map_or(0, |mtu| u64::from(mtu.bytes())) + response.payload().len() as u64;
    let len_fits = if response.opcode().ends_message() {
        so_far == len
    } else {
        so_far < len && response.implied_mtu().is_some_and(|shown| mtu.is_none_or(|mtu| mtu == shown))
    };
    request.opcode().needs_own_response()
        && given == if asked == Atomic { AtomicAcknowledge } else { ReadResponse }
        && len_fits
}
