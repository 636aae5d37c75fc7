//! The few changes that a gateway makes to a host's packet. Each leaves a valid ICRC.
//!
//! They take packets that [`RcPacket::parse`] has accepted, and panic on others.

use super::opcode::has;
use super::{ACK_REQ, Aeth, BTH_LEN, Mtu, Opcode, Position, RcHeaders, RcPacket, Reth, UDP_LEN, icrc};
use crate::field::Writer;

/// Lets `change` rewrite the bytes from the base transport header on, then seals the packet again.
fn edit(packet: &mut [u8], change: impl FnOnce(&mut [u8])) {
    let ip = parsed(packet).ip();
    let (ip_len, len) = (ip.header_len(), ip.bytes().len());
    change(&mut packet[ip_len + UDP_LEN..]);
    icrc::seal(&mut packet[..len], ip_len);
}

fn parsed(packet: &[u8]) -> RcPacket<'_> {
    RcPacket::parse(packet).expect("only RC packets are edited")
}

pub fn set_ack_req(packet: &mut [u8], is_set: bool) {
    if parsed(packet).ack_req() != is_set {
        edit(packet, |bth| bth[8] ^= ACK_REQ);
    }
}

/// Makes a READ request ask for `count` response packets from number `skipped` on, or for as many
/// as remain. A count of `u32::MAX` resumes the READ the way a requester does.
///
/// # Panics
/// If the packet is no READ request, or its response has no packet number `skipped`.
pub fn narrow_read(packet: &mut [u8], mtu: Mtu, skipped: u32, count: u32) {
    let read = parsed(packet);
    let reth = read.reth().filter(|_| read.opcode() == Opcode::ReadRequest).expect("a READ request");
    assert!(skipped < mtu.packets_for(reth.len), "a READ is resumed inside its span");
    let offset = skipped * mtu.bytes();
    let len = (reth.len - offset).min(count.saturating_mul(mtu.bytes()));
    let narrowed = Reth { address: reth.address.wrapping_add(offset.into()), len, ..reth };
    let psn = read.psn() + skipped;
    edit(packet, |bth| narrowed.write(Writer::new(bth).seek(9).u24(psn.get())));
}

/// Replaces the AETH of a response that has one.
pub fn set_aeth(packet: &mut [u8], aeth: Aeth) {
    if let Some(offset) = parsed(packet).opcode().offset_of(has::AETH) {
        edit(packet, |bth| aeth.write(Writer::new(bth).seek(BTH_LEN + offset)));
    }
}

impl RcPacket<'_> {
    /// Copies a READ response packet into `out` under the opcode for `position`, and returns its
    /// length: at most four bytes more. `aeth` is used when a MIDDLE packet gains that header.
    pub fn write_read_response_as(&self, out: &mut [u8], position: Position, aeth: Aeth) -> usize {
        let mut headers = RcHeaders::new(Opcode::read_response(position), self.psn());
        headers.extensions.aeth = self.aeth().unwrap_or(aeth);
        self.envelope().write_rc(out, &headers, self.payload())
    }
}
