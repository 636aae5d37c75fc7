//! The invariant CRC that ends every RoCEv2 packet.

use super::{BTH_LEN, ICRC_LEN, UDP_LEN};
use crate::IpPacket;
use crate::ip::{V6_HEADER_LEN, internet_checksum};

/// The CRC-32 of the eight 0xff bytes that stand in for InfiniBand's local routing header.
const AFTER_ROUTING_HEADER: u32 = 0x2144_df1c;
/// The masked copy is at least this long, since crc32fast uses carry-less multiplication from 128 bytes.
const HEAD_LEN: usize = 128;

/// Over all but the last four bytes of `packet`, with the fields that routers change set to ones.
fn compute(packet: &[u8], ip_len: usize) -> [u8; ICRC_LEN] {
    let covered = &packet[..packet.len() - ICRC_LEN];
    let (head, tail) = covered.split_at(covered.len().min(HEAD_LEN));
    let mut masked = [0; HEAD_LEN];
    masked[..head.len()].copy_from_slice(head);
    if ip_len == V6_HEADER_LEN {
        masked[0] |= 0x0f;
        masked[1..4].fill(0xff);
        masked[7] = 0xff;
    } else {
        masked[1] = 0xff;
        masked[8] = 0xff;
        masked[10..12].fill(0xff);
    }
    masked[ip_len + 6..ip_len + UDP_LEN].fill(0xff);
    masked[ip_len + UDP_LEN + 4] = 0xff;
    const _: () = assert!(HEAD_LEN >= V6_HEADER_LEN + UDP_LEN + BTH_LEN);

    let mut hasher = crc32fast::Hasher::new_with_initial(AFTER_ROUTING_HEADER);
    hasher.update(&masked[..head.len()]);
    hasher.update(tail);
    hasher.finalize().to_le_bytes()
}

pub(super) fn is_valid(packet: &[u8], ip_len: usize) -> bool {
    packet.ends_with(&compute(packet, ip_len))
}

/// Writes the ICRC, and then a UDP checksum unless that field is zero, which means "none".
pub(super) fn seal(packet: &mut [u8], ip_len: usize) {
    let icrc = compute(packet, ip_len);
    let len = packet.len();
    packet[len - ICRC_LEN..].copy_from_slice(&icrc);

    let (ip, udp) = packet.split_at_mut(ip_len);
    if udp[6..UDP_LEN] != [0, 0] {
        udp[6..UDP_LEN].fill(0);
        let addresses = &ip[if ip_len == V6_HEADER_LEN { 8 } else { 12 }..];
        let checksum = internet_checksum(&[addresses, &[0, IpPacket::UDP], &udp[4..6], udp]);
        udp[6..UDP_LEN].copy_from_slice(&if checksum == 0 { 0xffff } else { checksum }.to_be_bytes());
    }
}
