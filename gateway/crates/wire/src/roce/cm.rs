//! The connection management messages, as far as they tell who is connected to whom.

use super::build::Bth;
use super::{Envelope, Mtu, Psn, Qpn, RocePacket};
use crate::field::{self, Writer};

const UD_SEND_ONLY: u8 = 0x64;
const QUEUE_KEY: u32 = 0x8001_0000;
/// Base version 1, the CM class, its version 2, and the method "send".
const MAD_START: [u8; 4] = [1, 0x07, 2, 0x03];
const DETH_LEN: usize = 8;
const MAD_LEN: usize = 256;
const MAD_HEADER_LEN: usize = 24;
const ATTRIBUTE_OFFSET: usize = 16;
const PRIVATE_DATA_OFFSET: usize = 140;
/// The top 40 bits of a service id that librdmacm made from a port space and a port.
const IP_SERVICE_PREFIX: u64 = 0x01;
const TCP_PORT_SPACE: u64 = 0x06;

/// One message of the exchange that opens and closes a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmMessage {
    pub sender_id: u32,
    /// Zero in a request. A reject may leave either id zero.
    pub receiver_id: u32,
    pub kind: CmKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmKind {
    /// REQ, from the active side.
    Request(CmRequest),
    /// MRA: the answer will take longer.
    MoreTime,
    /// REJ.
    Reject,
    /// REP, from the passive side.
    Reply(CmEnd),
    /// RTU, from the active side. Requests may arrive without it.
    ReadyToUse,
    /// DREQ.
    Disconnect { receiver_qpn: Qpn },
    /// DREP.
    Disconnected,
}

/// What the sender of a request or a reply says of its own QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmEnd {
    pub qpn: Qpn,
    /// The first PSN that the sender expects to *receive*.
    pub expected_psn: Psn,
    /// The open READs and atomics that the sender accepts.
    pub responder_resources: u8,
    /// The READs and atomics that the sender keeps open.
    pub initiator_depth: u8,
    /// Binds the *receiver* of the message. 7 is endless.
    pub rnr_retry_count: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmRequest {
    pub end: CmEnd,
    /// False for UC and XRC.
    pub is_rc: bool,
    pub mtu: Mtu,
    pub retry_count: u8,
    /// For [`ack_timeout`](super::ack_timeout). Only a hint: a program may override it.
    pub ack_timeout_code: u8,
    /// The active side's port and the listening port, when the service id names one.
    pub ports: Option<(u16, u16)>,
}

impl CmMessage {
    /// The longest IP packet that [`Self::write`] makes.
    pub const MAX_PACKET_LEN: usize = super::MAX_HEADERS_LEN + MAD_LEN;

    /// `None` for any other packet. The ICRC is not checked.
    pub fn parse(packet: &RocePacket) -> Option<Self> {
        let (deth, mad) = packet.after_bth().split_first_chunk::<DETH_LEN>()?;
        let is_cm = packet.opcode_byte() == UD_SEND_ONLY
            && packet.dest_qpn() == Qpn::CM
            && field::u32_at(deth, 0) == QUEUE_KEY
            && mad.len() == MAD_LEN
            && mad.starts_with(&MAD_START);
        if !is_cm {
            return None;
        }
        let body = &mad[MAD_HEADER_LEN..];
        let kind = match field::u16_at(mad, ATTRIBUTE_OFFSET) {
            0x10 => CmKind::Request(CmRequest::read(body)?),
            0x11 => CmKind::MoreTime,
            0x12 => CmKind::Reject,
            0x13 => CmKind::Reply(CmEnd {
                qpn: Qpn::new(field::u24_at(body, 12)),
                expected_psn: Psn::new(field::u24_at(body, 20)),
                responder_resources: body[24],
                initiator_depth: body[25],
                rnr_retry_count: body[27] >> 5,
            }),
            0x14 => CmKind::ReadyToUse,
            0x15 => CmKind::Disconnect { receiver_qpn: Qpn::new(field::u24_at(body, 8)) },
            0x16 => CmKind::Disconnected,
            _ => return None,
        };
        Some(Self { sender_id: field::u32_at(body, 0), receiver_id: field::u32_at(body, 4), kind })
    }

    /// Writes a packet with the fields of this type and zeros for the rest, which is enough for a
    /// gateway but not for a real host. Returns its length.
    pub fn write(&self, envelope: &Envelope, out: &mut [u8]) -> usize {
        let envelope = Envelope { dest_qpn: Qpn::CM, ..*envelope };
        envelope.write(out, Bth { opcode: UD_SEND_ONLY, ..Bth::default() }, DETH_LEN + MAD_LEN, |space| {
            space.fill(0);
            let (headers, body) = space.split_at_mut(DETH_LEN + MAD_HEADER_LEN);
            let attribute = self.write_body(&mut Writer::new(body));
            let mut out = Writer::new(headers);
            out.u32(QUEUE_KEY).u32(Qpn::CM.get()).bytes(&MAD_START);
            out.seek(DETH_LEN + ATTRIBUTE_OFFSET).u16(attribute);
        })
    }

    /// Returns the attribute id.
    fn write_body(&self, out: &mut Writer) -> u16 {
        out.u32(self.sender_id).u32(self.receiver_id);
        match self.kind {
            CmKind::Request(request) => {
                request.write(out);
                0x10
            }
            CmKind::MoreTime => 0x11,
            CmKind::Reject => 0x12,
            CmKind::Reply(end) => {
                out.seek(12).u24(end.qpn.get()).seek(20).u24(end.expected_psn.get());
                out.seek(24).bytes(&[
                    end.responder_resources,
                    end.initiator_depth,
                    0,
                    end.rnr_retry_count << 5,
                ]);
                0x13
            }
            CmKind::ReadyToUse => 0x14,
            CmKind::Disconnect { receiver_qpn } => {
                out.u24(receiver_qpn.get());
                0x15
            }
            CmKind::Disconnected => 0x16,
        }
    }
}

impl CmRequest {
    fn read(body: &[u8]) -> Option<Self> {
        let service_id = field::u64_at(body, 8);
        Some(Self {
            end: CmEnd {
                qpn: Qpn::new(field::u24_at(body, 32)),
                expected_psn: Psn::new(field::u24_at(body, 44)),
                responder_resources: body[35],
                initiator_depth: body[39],
                rnr_retry_count: body[50] & 0x07,
            },
            // XRC also has transport 0, and is told apart by an extended transport type.
            is_rc: body[43] & 0x06 == 0 && body[51] & 0x07 == 0,
            mtu: Mtu::from_code(body[50] >> 4)?,
            retry_count: body[47] & 0x07,
            ack_timeout_code: body[95] >> 3,
            ports: (service_id >> 24 == IP_SERVICE_PREFIX)
                .then(|| (field::u16_at(body, PRIVATE_DATA_OFFSET + 2), service_id as u16)),
        })
    }

    fn write(&self, out: &mut Writer) {
        const UC: u8 = 0x02;
        if let Some((source, destination)) = self.ports {
            out.seek(8).u64(IP_SERVICE_PREFIX << 24 | TCP_PORT_SPACE << 16 | u64::from(destination));
            out.seek(PRIVATE_DATA_OFFSET + 2).u16(source);
        }
        out.seek(32)
            .u24(self.end.qpn.get())
            .u8(self.end.responder_resources)
            .u32(self.end.initiator_depth.into());
        out.seek(43)
            .u8(if self.is_rc { 0 } else { UC })
            .u24(self.end.expected_psn.get())
            .u8(self.retry_count);
        out.seek(50).u8((self.mtu as u8) << 4 | self.end.rnr_retry_count);
        out.seek(95).u8(self.ack_timeout_code << 3);
    }
}
