//! Writes RoCEv2 packets into the caller's memory.

use std::net::IpAddr;

use super::opcode::has;
use super::{
    ACK_REQ, Aeth, AtomicEth, BTH_LEN, CNP_OPCODE, ICRC_LEN, MIG_REQ, Opcode, Psn, Qpn, Reth, UDP_LEN,
    UDP_PORT, icrc,
};
use crate::field::Writer;
use crate::ip::V6_HEADER_LEN;
use crate::{IpHeader, IpPacket};

const BECN: u8 = 0x40;
const CNP_RESERVED_LEN: usize = 16;

/// Holds any ACK, NAK, CNP or request without payload, on either IP version.
pub const MAX_HEADERS_LEN: usize = V6_HEADER_LEN + UDP_LEN + BTH_LEN + 28 + ICRC_LEN;

/// What stays the same across the packets that one QP sends.
///
/// Each writer takes a slice that is long enough, or panics, and returns the length it used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub ip: IpHeader,
    pub source_port: u16,
    /// Most hosts leave the checksum zero, also over IPv6.
    pub udp_checksum: bool,
    pub mig_req: bool,
    pub partition_key: u16,
    pub dest_qpn: Qpn,
}

/// The transport headers of one RC packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RcHeaders {
    pub opcode: Opcode,
    pub psn: Psn,
    pub ack_req: bool,
    pub extensions: Extensions,
}

/// Every extension header. The opcode decides which are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extensions {
    /// A FLUSH's selectivity and placement type.
    pub flush: u32,
    pub reth: Reth,
    pub atomic: AtomicEth,
    pub aeth: Aeth,
    /// The value that an atomic found.
    pub original: u64,
    pub immediate: u32,
    pub invalidate_rkey: u32,
}

impl RcHeaders {
    pub fn new(opcode: Opcode, psn: Psn) -> Self {
        Self { opcode, psn, ack_req: false, extensions: Extensions::default() }
    }
}

impl Extensions {
    fn write(&self, opcode: Opcode, out: &mut Writer) {
        let wants = |header| opcode.headers() & header != 0;
        if wants(has::FETH) {
            out.u32(self.flush);
        }
        if wants(has::RETH) {
            self.reth.write(out);
        }
        if wants(has::ATOMIC) {
            self.atomic.write(out);
        }
        if wants(has::AETH) {
            self.aeth.write(out);
        }
        if wants(has::ORIGINAL) {
            out.u64(self.original);
        }
        if wants(has::IMMEDIATE) {
            out.u32(self.immediate);
        }
        if wants(has::INVALIDATE) {
            out.u32(self.invalidate_rkey);
        }
    }
}

/// The fields of a base transport header that change from packet to packet.
#[derive(Default)]
pub(super) struct Bth {
    pub opcode: u8,
    pub congestion_bits: u8,
    pub ack_req: bool,
    pub psn: Psn,
}

impl Envelope {
    /// With the default partition key and the first source port of RoCE's range.
    pub fn new(source: IpAddr, destination: IpAddr, dest_qpn: Qpn) -> Self {
        Self {
            ip: IpHeader::new(source, destination),
            source_port: 0xc000,
            udp_checksum: false,
            mig_req: false,
            partition_key: 0xffff,
            dest_qpn,
        }
    }

    /// The way back, to the sender's QP, which no packet names. Port, DSCP and partition key are kept.
    pub fn reply_to(&self, qpn: Qpn) -> Self {
        let ip = IpHeader { dscp: self.ip.dscp, ..IpHeader::new(self.ip.destination, self.ip.source) };
        Self { ip, dest_qpn: qpn, ..*self }
    }

    /// The length of the IP packet that [`Self::write_rc`] makes.
    #[inline]
    pub fn rc_len(&self, opcode: Opcode, payload_len: usize) -> usize {
        self.len_around(opcode.extension_len() + payload_len)
    }

    #[inline]
    fn len_around(&self, body_len: usize) -> usize {
        self.ip.wire_len() + UDP_LEN + BTH_LEN + body_len.next_multiple_of(4) + ICRC_LEN
    }

    pub fn write_rc(&self, out: &mut [u8], headers: &RcHeaders, payload: &[u8]) -> usize {
        self.write_rc_with(out, headers, payload.len(), |space| space.copy_from_slice(payload))
    }

    /// As [`Self::write_rc`], with `fill` writing the payload in place.
    pub fn write_rc_with(
        &self,
        out: &mut [u8],
        headers: &RcHeaders,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> usize {
        let RcHeaders { opcode, psn, ack_req, ref extensions } = *headers;
        let bth = Bth { opcode: opcode as u8, congestion_bits: 0, ack_req, psn };
        self.write(out, bth, opcode.extension_len() + payload_len, |body| {
            let (head, payload) = body.split_at_mut(opcode.extension_len());
            extensions.write(opcode, &mut Writer::new(head));
            fill(payload);
        })
    }

    /// An ACK or a NAK, as the syndrome says.
    pub fn write_ack(&self, out: &mut [u8], psn: Psn, aeth: Aeth) -> usize {
        let mut headers = RcHeaders::new(Opcode::Acknowledge, psn);
        headers.extensions.aeth = aeth;
        self.write_rc(out, &headers, &[])
    }

    /// A congestion notification, which asks the destination QP to slow down.
    pub fn write_cnp(&self, out: &mut [u8]) -> usize {
        let bth = Bth { opcode: CNP_OPCODE, congestion_bits: BECN, ..Bth::default() };
        self.write(out, bth, CNP_RESERVED_LEN, |body| body.fill(0))
    }

    /// A packet of any transport. `body` is all that lies between the base transport header and the pad.
    pub fn write_any(&self, out: &mut [u8], opcode: u8, psn: Psn, body: &[u8]) -> usize {
        self.write(out, Bth { opcode, psn, ..Bth::default() }, body.len(), |space| {
            space.copy_from_slice(body)
        })
    }

    pub(super) fn write(
        &self,
        out: &mut [u8],
        bth: Bth,
        body_len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> usize {
        let packet = &mut out[..self.len_around(body_len)];
        let (ip_len, len) = (self.ip.wire_len(), packet.len());
        let pad_len = body_len.next_multiple_of(4) - body_len;
        self.ip.write(IpPacket::UDP, packet);

        let mut out = Writer::new(&mut packet[ip_len..]);
        out.u16(self.source_port).u16(UDP_PORT).u16((len - ip_len) as u16).u16(self.udp_checksum.into());
        out.u8(bth.opcode).u8(if self.mig_req { MIG_REQ } else { 0 } | (pad_len as u8) << 4);
        out.u16(self.partition_key).u8(bth.congestion_bits).u24(self.dest_qpn.get());
        out.u8(if bth.ack_req { ACK_REQ } else { 0 }).u24(bth.psn.get());

        let (body, rest) = packet[ip_len + UDP_LEN + BTH_LEN..].split_at_mut(body_len);
        fill(body);
        rest.fill(0);
        icrc::seal(packet, ip_len);
        len
    }
}
