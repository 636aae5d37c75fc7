//! Views, builders and edits against packets that other software built.

use super::*;
use crate::ip::internet_checksum;
use crate::{Ecn, IpPacket, set_ecn};

// Built with scapy.
const WRITE: &str = "456a004412344000401114050a0100020a020002 c00112b700300000 0a30ffff0000001280ffffff
    00007f00000010000000123400000005 6661727170000000 dbb6670f";
const ACK: &str =
    "456a0030000040004011264d0a0200020a010002 c00212b7001c0000 1100ffff0000001100ffffff 1f000001 815815b7";
const READ: &str = "456a003c123540004011140c0a0100020a020002 c00112b700280000 0c00ffff0000001280000000
    00007f00000010000000123400002710 c78c8dc5";
const CNP: &str = "45c2003c00004000401125e90a0200020a010002 c00212b700280000 8100ffff4000001100000000
    00000000000000000000000000000000 b5956d41";
const SEND_V6: &str = "66a12345001c1140 fd000001000000000000000000000002 fd000002000000000000000000000002
    c00112b7001c0000 0400ffff0000001280000003 70696e67 11b9c281";

fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text.split_whitespace().collect::<String>()).unwrap()
}

fn written(write: impl FnOnce(&mut [u8]) -> usize) -> Vec<u8> {
    let mut out = vec![0xee; 4400];
    let len = write(&mut out);
    out.truncate(len);
    out
}

fn valid(packet: &[u8]) -> RcPacket<'_> {
    let packet = RcPacket::parse(packet).unwrap();
    assert!(packet.has_valid_icrc());
    packet
}

fn rebuilt(packet: &RcPacket) -> Vec<u8> {
    let headers = RcHeaders {
        ack_req: packet.ack_req(),
        extensions: packet.extensions(),
        ..RcHeaders::new(packet.opcode(), packet.psn())
    };
    written(|out| packet.envelope().write_rc(out, &headers, packet.payload()))
}

fn envelope_of(text: &str) -> Envelope {
    RocePacket::parse(&bytes(text)).unwrap().envelope()
}

#[test]
fn a_write_shows_its_fields() {
    let packet = bytes(WRITE);
    let write = valid(&packet);
    assert_eq!(write.ip().source().to_string(), "10.1.0.2");
    assert_eq!((write.ip().dscp(), write.ip().ecn()), (26, Ecn::Ect0));
    assert_eq!(write.ip().ports(), Some((0xc001, UDP_PORT)));
    assert_eq!((write.opcode(), write.dest_qpn()), (Opcode::WriteOnly, Qpn::new(0x12)));
    assert_eq!((write.psn(), write.ack_req()), (Psn::new(0xff_ffff), true));
    assert_eq!(write.reth(), Some(Reth { address: 0x7f00_0000_1000, rkey: 0x1234, len: 5 }));
    assert_eq!((write.payload(), write.aeth()), (&b"farqp"[..], None));
}

#[test]
fn builders_give_the_known_bytes() {
    for known in [WRITE, ACK, READ].map(bytes) {
        assert_eq!(rebuilt(&valid(&known)), known);
    }
    let aeth = Aeth { syndrome: Syndrome::ACK, msn: 1 };
    assert_eq!(written(|out| envelope_of(ACK).write_ack(out, Psn::new(0xff_ffff), aeth)), bytes(ACK));
    assert_eq!(written(|out| envelope_of(CNP).write_cnp(out)), bytes(CNP));
}

#[test]
fn ipv6_differs_only_in_the_flow_label_which_the_icrc_skips() {
    let known = bytes(SEND_V6);
    let send = valid(&known);
    assert_eq!((send.ip().destination().to_string(), send.ip().dscp()), ("fd00:2::2".into(), 26));
    assert_eq!(send.payload(), b"ping");
    assert_eq!(rebuilt(&send), [&[0x66, 0xa0, 0, 0], &known[4..]].concat());
}

#[test]
fn the_icrc_covers_all_but_what_routers_change() {
    for (known, uncovered) in
        [(WRITE, &[1, 8, 10, 11, 26, 27, 32][..]), (SEND_V6, &[0, 1, 2, 3, 7, 46, 47, 52])]
    {
        let survives = |&index: &usize| {
            let mut packet = bytes(known);
            packet[index] ^= 1;
            RocePacket::parse(&packet).is_some_and(|packet| packet.has_valid_icrc())
        };
        assert_eq!((0..bytes(known).len()).filter(survives).collect::<Vec<_>>(), uncovered);
    }
}

#[test]
fn marking_congestion_keeps_both_checks_valid() {
    for mut packet in [WRITE, SEND_V6].map(bytes) {
        set_ecn(&mut packet, Ecn::Congested);
        let ip = valid(&packet).ip();
        assert_eq!((ip.dscp(), ip.ecn()), (26, Ecn::Congested));
        assert!(ip.is_v6() || internet_checksum(&[&packet[..20]]) == 0);
    }
}

#[test]
fn cut_packets_are_refused_and_padding_is_ignored() {
    for known in [WRITE, SEND_V6].map(bytes) {
        assert!((0..known.len()).all(|len| IpPacket::parse(&known[..len]).is_none()));
        assert_eq!(valid(&[&known[..], &[0; 9]].concat()).bytes(), known);
    }
    let without_reth =
        written(|out| envelope_of(WRITE).write_any(out, Opcode::WriteOnly as u8, Psn::new(0), &[0; 12]));
    assert!(RocePacket::parse(&without_reth).unwrap().rc().is_none());
}

#[test]
fn every_opcode_has_its_headers() {
    let extension_lens: Vec<_> = (0..=255).filter_map(Opcode::from_code).map(Opcode::extension_len).collect();
    assert_eq!(
        extension_lens,
        [0, 0, 0, 4, 0, 4, 16, 0, 0, 4, 16, 20, 16, 4, 0, 4, 4, 4, 12, 28, 28, 4, 4, 20, 16]
    );
    let codes_with = |property: fn(Opcode) -> bool| -> Vec<u8> {
        (0..=255).filter(|&code| Opcode::from_code(code).is_some_and(property)).collect()
    };
    assert_eq!(codes_with(Opcode::takes_receive_buffer), [0x00, 0x04, 0x05, 0x09, 0x0b, 0x17]);
    assert_eq!(codes_with(Opcode::needs_own_response), [0x0c, 0x13, 0x14, 0x1c, 0x1d]);
    assert_eq!(codes_with(Opcode::is_response), [0x0d, 0x0e, 0x0f, 0x10, 0x11, 0x12]);
}

#[test]
fn setting_ack_req_renews_the_icrc_and_a_udp_checksum() {
    let envelope = Envelope { udp_checksum: true, ..envelope_of(WRITE) };
    let original =
        written(|out| envelope.write_rc(out, &RcHeaders::new(Opcode::SendFirst, Psn::new(7)), &[9; 1024]));
    let mut packet = original.clone();
    set_ack_req(&mut packet, true);
    let send = valid(&packet);
    assert!(send.ack_req() && send.repeats(&valid(&original)));
    assert_eq!(send.implied_mtu(), Some(Mtu::B1024));
    assert_eq!(internet_checksum(&[&packet[12..20], &[0, 17], &packet[24..26], &packet[20..]]), 0);
    set_ack_req(&mut packet, false);
    assert_eq!(packet, original);
}

#[test]
fn a_read_is_narrowed_by_whole_packets() {
    let original = bytes(READ);
    assert_eq!([None, Some(Mtu::B4096)].map(|mtu| valid(&original).psn_count(mtu)), [None, Some(3)]);
    for (count, len) in [(u32::MAX, 10_000 - 4096), (1, 4096)] {
        let mut packet = original.clone();
        narrow_read(&mut packet, Mtu::B4096, 1, count);
        let read = valid(&packet);
        assert_eq!(read.psn(), Psn::new(1));
        assert_eq!(read.reth(), Some(Reth { address: 0x7f00_0000_2000, rkey: 0x1234, len }));
        assert!(!read.repeats(&valid(&original)));
    }
}

#[test]
fn a_middle_read_response_becomes_a_first() {
    let headers = RcHeaders::new(Opcode::ReadResponseMiddle, Psn::new(5));
    let middle = written(|out| envelope_of(ACK).write_rc(out, &headers, &[3; 256]));
    let aeth = Aeth { syndrome: Syndrome::ACK, msn: 9 };
    let mut packet = written(|out| valid(&middle).write_read_response_as(out, Position::First, aeth));
    let first = valid(&packet);
    assert_eq!(
        (first.opcode(), first.psn(), first.aeth()),
        (Opcode::ReadResponseFirst, Psn::new(5), Some(aeth))
    );
    assert_eq!(first.payload(), [3; 256]);
    set_aeth(&mut packet, Aeth { msn: 10, ..aeth });
    assert_eq!(valid(&packet).aeth().unwrap().msn, 10);
}

#[test]
fn cm_messages_survive_the_wire() {
    let end = CmEnd {
        qpn: Qpn::new(0x12_3456),
        expected_psn: Psn::new(0xab_cdef),
        responder_resources: 4,
        initiator_depth: 16,
        rnr_retry_count: 6,
    };
    let request = CmRequest {
        end,
        is_rc: true,
        mtu: Mtu::B1024,
        retry_count: 5,
        ack_timeout_code: 17,
        ports: Some((40_000, 4420)),
    };
    for kind in [
        CmKind::Request(request),
        CmKind::Request(CmRequest { is_rc: false, ports: None, ..request }),
        CmKind::MoreTime,
        CmKind::Reject,
        CmKind::Reply(end),
        CmKind::ReadyToUse,
        CmKind::Disconnect { receiver_qpn: end.qpn },
        CmKind::Disconnected,
    ] {
        let message = CmMessage { sender_id: 1, receiver_id: 2, kind };
        let packet = written(|out| message.write(&envelope_of(SEND_V6), out));
        assert!(packet.len() <= CmMessage::MAX_PACKET_LEN);
        assert_eq!(CmMessage::parse(&RocePacket::parse(&packet).unwrap()), Some(message));
    }
    assert_eq!(CmMessage::parse(&RocePacket::parse(&bytes(WRITE)).unwrap()), None);
}

fn captured() -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    let lines = include_str!("soft_roce.txt").lines().skip(1);
    lines.filter_map(|line| line.split_once(' ')).map(|(name, packet)| (name, bytes(packet)))
}

#[test]
fn soft_roce_packets_are_built_again_up_to_the_same_icrc() {
    let mut count = 0;
    for (name, known) in captured().filter(|(_, packet)| RcPacket::parse(packet).is_some()) {
        let packet = valid(&known);
        assert_eq!(format!("{:?}", packet.opcode()), name);
        // Routers have lowered the TTL, and changed the header checksum with it.
        assert_eq!(rebuilt(&packet)[12..], known[12..], "{name}");
        count += 1;
    }
    assert_eq!(count, 14);
}

#[test]
fn soft_roce_cm_messages_foretell_the_first_requests() {
    let packet = |wanted| captured().find(|(name, _)| *name == wanted).unwrap().1;
    let message = |name| CmMessage::parse(&RocePacket::parse(&packet(name)).unwrap()).unwrap();
    let (CmKind::Request(request), CmKind::Reply(reply)) = (message("REQ").kind, message("REP").kind) else {
        panic!("a request and its reply");
    };
    assert_eq!((request.is_rc, request.mtu, request.ports), (true, Mtu::B4096, Some((49_051, 20_001))));
    assert_eq!((request.retry_count, request.ack_timeout_code, request.end.initiator_depth), (7, 17, 1));
    for (first_request, receiver) in [(packet("SendOnly"), reply), (packet("ReadRequest"), request.end)] {
        let first_request = valid(&first_request);
        assert_eq!((first_request.dest_qpn(), first_request.psn()), (receiver.qpn, receiver.expected_psn));
    }
    assert_eq!(message("REP").receiver_id, message("REQ").sender_id);
    assert_eq!(
        ["RTU", "DREQ", "DREP"].map(|name| message(name).kind),
        [CmKind::ReadyToUse, CmKind::Disconnect { receiver_qpn: reply.qpn }, CmKind::Disconnected]
    );
}
