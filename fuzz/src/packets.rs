//! The views of IP, RoCE and CM packets, and the edits that trust them.

use farqp_wire::roce::{
    Aeth, CmMessage, Envelope, Mtu, Opcode, Operation, Position, Psn, Qpn, RcHeaders, RcPacket, RocePacket,
    narrow_read, set_ack_req, set_aeth,
};
use farqp_wire::{Ecn, IpPacket, set_ecn};

/// Room for the input inside any headers.
const SPARE_BYTES: usize = 400;

/// Tries `input` as a packet, and as the body of a well-formed one, which noise would seldom reach.
pub fn run(input: &[u8]) {
    inspect(input);
    if let [opcode, body @ ..] = input {
        let envelope = Envelope::new([10, 1, 0, 2].into(), [10, 2, 0, 2].into(), Qpn::CM);
        let body = &body[..body.len().min(9000)];
        inspect(&written(body.len(), |out| envelope.write_any(out, *opcode, Psn::new(0), body)));
    }
}

fn written(len: usize, write: impl FnOnce(&mut [u8]) -> usize) -> Vec<u8> {
    let mut out = vec![0; len + SPARE_BYTES];
    let len = write(&mut out);
    out.truncate(len);
    out
}

fn inspect(bytes: &[u8]) {
    let Some(ip) = IpPacket::parse(bytes) else { return };
    let mut marked = ip.bytes().to_vec();
    set_ecn(&mut marked, Ecn::Congested);
    let after = IpPacket::parse(&marked).expect("a mark keeps the packet whole");
    assert_eq!((after.source(), after.dscp(), after.ports()), (ip.source(), ip.dscp(), ip.ports()));

    let Some(roce) = RocePacket::from_ip(ip) else { return };
    assert_eq!(RocePacket::from_ip(after).map(|roce| roce.has_valid_icrc()), Some(roce.has_valid_icrc()));
    if let Some(message) = CmMessage::parse(&roce) {
        let again = written(0, |out| message.write(&roce.envelope(), out));
        assert_eq!(RocePacket::parse(&again).as_ref().and_then(CmMessage::parse), Some(message));
    }
    if let Some(packet) = roce.rc() {
        rebuild_and_edit(&packet);
    }
}

fn sealed(bytes: &[u8]) -> RcPacket<'_> {
    RcPacket::parse(bytes).filter(|packet| packet.has_valid_icrc()).expect("we write valid packets")
}

fn rebuild_and_edit(packet: &RcPacket) {
    let len = packet.bytes().len();
    let headers =
        RcHeaders { extensions: packet.extensions(), ..RcHeaders::new(packet.opcode(), packet.psn()) };
    let mut copy = written(len, |out| packet.envelope().write_rc(out, &headers, packet.payload()));
    set_ack_req(&mut copy, true);
    assert!(sealed(&copy).repeats(packet));
    set_aeth(&mut copy, Aeth::default());

    let count = packet.psn_count(Some(Mtu::B256)).expect("the MTU is given");
    if packet.opcode() == Opcode::ReadRequest {
        narrow_read(&mut copy, Mtu::B256, count - 1, u32::MAX);
        assert_eq!(sealed(&copy).psn_count(None), Some(1));
    } else if packet.opcode().operation() == Operation::ReadResponse {
        let first = written(len, |out| packet.write_read_response_as(out, Position::First, Aeth::default()));
        assert_eq!(sealed(&first).payload(), packet.payload());
    }
}
