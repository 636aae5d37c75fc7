//! Views of a RoCEv2 packet that are checked once, so that no getter can fail.

use std::ops::Deref;

use super::opcode::has;
use super::{
    ACK_REQ, Aeth, AtomicEth, BTH_LEN, CNP_OPCODE, Envelope, Extensions, ICRC_LEN, MIG_REQ, Mtu, Opcode,
    Operation, Psn, Qpn, Reth, Syndrome, UDP_LEN, UDP_PORT, icrc,
};
use crate::{IpHeader, IpPacket, field};

/// A whole IP packet to the RoCEv2 port, of any transport. Its ICRC is not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct RocePacket<'a> {
    ip: IpPacket<'a>,
    /// From the base transport header through the pad.
    transport: &'a [u8],
}

impl<'a> RocePacket<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Self::from_ip(IpPacket::parse(bytes)?)
    }

    /// `None` for other traffic, and for fragments and packets with IP options, which hosts never send.
    #[inline]
    pub fn from_ip(ip: IpPacket<'a>) -> Option<Self> {
        let udp = ip.payload();
        let is_roce = ip.protocol() == IpPacket::UDP
            && ip.is_plain()
            && udp.len() >= UDP_LEN + BTH_LEN + ICRC_LEN
            && field::u16_at(udp, 2) == UDP_PORT
            && usize::from(field::u16_at(udp, 4)) == udp.len();
        is_roce.then(|| Self { ip, transport: &udp[UDP_LEN..udp.len() - ICRC_LEN] })
    }

    #[inline]
    pub fn ip(&self) -> IpPacket<'a> {
        self.ip
    }

    /// The whole IP packet.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.ip.bytes()
    }

    /// A host drops a packet with a wrong ICRC in silence.
    pub fn has_valid_icrc(&self) -> bool {
        icrc::is_valid(self.bytes(), self.ip.header_len())
    }

    #[inline]
    pub fn source_port(&self) -> u16 {
        field::u16_at(self.ip.payload(), 0)
    }

    /// The opcode of any transport. [`RcPacket::opcode`] names those of RC.
    #[inline]
    pub fn opcode_byte(&self) -> u8 {
        self.transport[0]
    }

    pub fn is_cnp(&self) -> bool {
        self.opcode_byte() == CNP_OPCODE
    }

    #[inline]
    pub fn mig_req(&self) -> bool {
        self.transport[1] & MIG_REQ != 0
    }

    #[inline]
    pub fn partition_key(&self) -> u16 {
        field::u16_at(self.transport, 2)
    }

    #[inline]
    pub fn dest_qpn(&self) -> Qpn {
        Qpn::new(field::u24_at(self.transport, 5))
    }

    #[inline]
    pub fn ack_req(&self) -> bool {
        self.transport[8] & ACK_REQ != 0
    }

    #[inline]
    pub fn psn(&self) -> Psn {
        Psn::new(field::u24_at(self.transport, 9))
    }

    /// What it takes to send more packets from and to the same place.
    pub fn envelope(&self) -> Envelope {
        let ip = &self.ip;
        Envelope {
            ip: IpHeader {
                dscp: ip.dscp(),
                ecn: ip.ecn(),
                id: ip.id(),
                ..IpHeader::new(ip.source(), ip.destination())
            },
            source_port: self.source_port(),
            udp_checksum: field::u16_at(ip.payload(), 6) != 0,
            mig_req: self.mig_req(),
            partition_key: self.partition_key(),
            dest_qpn: self.dest_qpn(),
        }
    }

    /// `None` unless this is a known RC opcode in header version 0, with all of its headers.
    #[inline]
    pub fn rc(&self) -> Option<RcPacket<'a>> {
        let opcode = Opcode::from_code(self.opcode_byte())?;
        let fits = opcode.extension_len() + self.pad_len() <= self.after_bth().len();
        (fits && self.transport[1] & 0x0f == 0).then_some(RcPacket { roce: *self, opcode })
    }

    #[inline]
    fn pad_len(&self) -> usize {
        usize::from(self.transport[1] >> 4 & 3)
    }

    /// The extension headers, payload and pad.
    #[inline]
    pub(super) fn after_bth(&self) -> &'a [u8] {
        &self.transport[BTH_LEN..]
    }
}

/// A RoCEv2 packet of the Reliable Connection transport.
#[derive(Clone, Copy, Debug)]
pub struct RcPacket<'a> {
    roce: RocePacket<'a>,
    opcode: Opcode,
}

impl<'a> RcPacket<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        RocePacket::parse(bytes)?.rc()
    }

    #[inline]
    pub fn opcode(&self) -> Opcode {
        self.opcode
    }

    #[inline]
    fn header(&self, header: u8) -> Option<&'a [u8]> {
        self.opcode.offset_of(header).map(|offset| &self.after_bth()[offset..])
    }

    #[inline]
    pub fn reth(&self) -> Option<Reth> {
        self.header(has::RETH).map(Reth::read)
    }

    #[inline]
    pub fn aeth(&self) -> Option<Aeth> {
        self.header(has::AETH).map(Aeth::read)
    }

    /// What an ACK or a NAK says. Responses that carry data have none.
    #[inline]
    pub fn verdict(&self) -> Option<Syndrome> {
        self.aeth().filter(|_| self.opcode() == Opcode::Acknowledge).map(|aeth| aeth.syndrome)
    }

    pub fn atomic(&self) -> Option<AtomicEth> {
        self.header(has::ATOMIC).map(AtomicEth::read)
    }

    /// The value that an atomic found, in its ATOMIC ACKNOWLEDGE.
    pub fn original(&self) -> Option<u64> {
        self.header(has::ORIGINAL).map(|bytes| field::u64_at(bytes, 0))
    }

    pub fn immediate(&self) -> Option<u32> {
        self.word(has::IMMEDIATE)
    }

    fn word(&self, header: u8) -> Option<u32> {
        self.header(header).map(|bytes| field::u32_at(bytes, 0))
    }

    /// Every extension header, with defaults for those that the opcode lacks.
    pub fn extensions(&self) -> Extensions {
        Extensions {
            flush: self.word(has::FETH).unwrap_or_default(),
            reth: self.reth().unwrap_or_default(),
            atomic: self.atomic().unwrap_or_default(),
            aeth: self.aeth().unwrap_or_default(),
            original: self.original().unwrap_or_default(),
            immediate: self.immediate().unwrap_or_default(),
            invalidate_rkey: self.word(has::INVALIDATE).unwrap_or_default(),
        }
    }

    /// The data, without headers and pad.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        let rest = self.after_bth();
        &rest[self.opcode.extension_len()..rest.len() - self.pad_len()]
    }

    /// The extension headers, without the compare field of a FETCH ADD. Soft-RoCE leaves that
    /// uninitialised, so it differs in each resend.
    #[inline]
    pub fn meaningful_headers(&self) -> &'a [u8] {
        let unused = if self.opcode == Opcode::FetchAdd { size_of::<u64>() } else { 0 };
        &self.after_bth()[..self.opcode.extension_len() - unused]
    }

    /// The connection's MTU, which only a FIRST or MIDDLE packet shows.
    #[inline]
    pub fn implied_mtu(&self) -> Option<Mtu> {
        if self.opcode.ends_message() { None } else { Mtu::from_bytes(self.payload().len()) }
    }

    /// The PSNs that this packet takes. `None` for a READ whose span depends on an unknown MTU.
    #[inline]
    pub fn psn_count(&self, mtu: Option<Mtu>) -> Option<u32> {
        match self.reth().filter(|_| self.opcode.operation() == Operation::Read) {
            Some(reth) if reth.len > Mtu::B256.bytes() => mtu.map(|mtu| mtu.packets_for(reth.len)),
            _ => Some(1),
        }
    }

    /// Whether this could be a resend of `original`. A resend may differ in its IP and UDP headers,
    /// AckReq and MigReq, and in its pad bytes.
    pub fn repeats(&self, original: &RcPacket) -> bool {
        (self.opcode, self.dest_qpn(), self.psn()) == (original.opcode, original.dest_qpn(), original.psn())
            && (self.meaningful_headers(), self.payload())
                == (original.meaningful_headers(), original.payload())
    }
}

impl<'a> Deref for RcPacket<'a> {
    type Target = RocePacket<'a>;

    #[inline]
    fn deref(&self) -> &RocePacket<'a> {
        &self.roce
    }
}
