//! Enough of a request to know its resends, after the packet itself is gone.

use farqp_wire::roce::{Opcode, RcPacket};

use crate::packet::len_of;

#[derive(Debug)]
pub(super) struct Likeness {
    pub opcode: Opcode,
    /// The payload, or what a READ asks for.
    pub len: u32,
    headers_crc: u32,
    payload_crc: Option<u32>,
}

/// A resumed READ has a new start but the same end.
fn headers_crc(packet: &RcPacket) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    match packet.reth().filter(|_| packet.opcode() == Opcode::ReadRequest) {
        Some(reth) => {
            hasher.update(&reth.address.wrapping_add(reth.len.into()).to_ne_bytes());
            hasher.update(&reth.rkey.to_ne_bytes());
        }
        None => hasher.update(packet.meaningful_headers()),
    }
    hasher.finalize()
}

impl Likeness {
    pub fn of(packet: &RcPacket, with_payload: bool) -> Self {
        Self {
            opcode: packet.opcode(),
            len: len_of(packet),
            headers_crc: headers_crc(packet),
            payload_crc: with_payload.then(|| crc32fast::hash(packet.payload())),
        }
    }

    /// `skipped_bytes` is how far into a READ the resend's PSN lies.
    pub fn fits(&self, resend: &RcPacket, skipped_bytes: u64, with_payload: bool) -> bool {
        self.opcode == resend.opcode()
            && u64::from(self.len) == u64::from(len_of(resend)) + skipped_bytes
            && self.headers_crc == headers_crc(resend)
            && self.payload_crc.is_none_or(|crc| !with_payload || crc == crc32fast::hash(resend.payload()))
    }
}
