//! One named check for each promise that can be judged from the outside at any moment.
//!
//! Isolation and fairness are matters of rate, so scenario tests measure them instead.

use std::time::Duration;

use farqp_base::Instant;
use farqp_wire::IpPacket;
use farqp_wire::roce::{Opcode, Position, RcPacket};

use super::Site;
use super::flow::{Barrier, Flow, Record};
use crate::host::{GeneratedMemory, Status};

/// What `max_age` allows beyond a round trip.
pub(super) const MAX_HOLD: Duration = Duration::from_millis(500);

/// Unchanged: the packet that a responder took is the next one of the next request, as it was sent.
pub(super) fn executed_as_sent(flow: &Flow, packet: &RcPacket) {
    let Some(Record { request, .. }) = flow.records[..flow.issued].get(flow.executed) else {
        panic!("unchanged: {:?} executed a {:?} that nobody asked for", flow.endpoint, packet.opcode());
    };
    let index = flow.executed_packets;
    let position = Position::new(index == 0, index + 1 == flow.packets_in(request));
    let (opcode, mut sent) = request.packet_at(position, index * flow.mtu.bytes());
    if opcode == Opcode::FetchAdd {
        sent.atomic.compare = packet.extensions().atomic.compare;
    }
    let is_as_sent = packet.opcode() == opcode
        && packet.reth().is_none_or(|reth| reth == sent.reth)
        && packet.atomic().is_none_or(|atomic| atomic == sent.atomic)
        && packet.immediate().is_none_or(|immediate| immediate == sent.immediate);
    assert!(
        is_as_sent,
        "unchanged: packet {index} of {request:?} from {:?} arrived as {:?} with {:?}",
        flow.endpoint,
        packet.opcode(),
        packet.extensions(),
    );
}

/// Unchanged: every byte that a host stored belongs where it went.
pub(super) fn no_wrong_byte(memory: &GeneratedMemory, packet: &RcPacket) {
    assert!(
        memory.wrong_address.is_none(),
        "unchanged: the {:?} at PSN {} for QP {} carried wrong bytes",
        packet.opcode(),
        packet.psn(),
        packet.dest_qpn(),
    );
}

/// A completion is true: success follows the real responder's deed, and an error names its refusal.
pub(super) fn completion_is_true(flow: &Flow, status: Status, original: Option<u64>) {
    let record = &flow.records[flow.completed];
    let request = &record.request;
    let is_true = match status {
        Status::Success if flow.is_early && !request.op.needs_own_response() => true,
        Status::Success => {
            flow.executed > flow.completed
                && record.packets_taken >= flow.answers_to(request)
                && original == record.original
        }
        // A QP that lost early data fails at whichever request comes next.
        Status::Remote(fatal) => flow.is_early || record.refused == Some(fatal),
        _ => true,
    };
    assert!(
        is_true,
        "a completion is true: {:?} got {status:?} with {original:?} for {record:?}, with {} requests executed",
        flow.endpoint, flow.executed,
    );
}

/// Early's barrier: no WRITE is placed after its host was told that it is complete.
pub(super) fn placed_before_announced(record: &Record, barrier: Barrier) {
    assert!(
        record.early_number.is_none_or(|number| number >= barrier.announced),
        "the barrier: {record:?} was placed after news of its completion had arrived",
    );
}

/// Early is never silent: what completed and was never placed is counted, unless a crash hid it.
pub(super) fn losses_are_reported(site: Site, lost_bytes: u64, reported_bytes: u64) {
    assert!(
        reported_bytes >= lost_bytes,
        "early is never silent: {site:?} lost {lost_bytes} completed bytes and reported {reported_bytes}",
    );
}

/// Early is never silent: a QP that lost data fails at its next request.
pub(super) fn next_request_fails(flow: &Flow, status: Status) {
    assert_ne!(status, Status::Success, "early is never silent: {:?} lost data and goes on", flow.endpoint);
}

/// Nothing arrives late: once a requester is gone, its requests stop within `max_age`.
pub(super) fn nothing_arrives_late(flow: &Flow, now: Instant, max_age: Duration) {
    let Some(ended_at) = flow.ended_at.filter(|_| !flow.is_early) else { return };
    assert!(
        now - ended_at <= max_age,
        "nothing arrives late: {:?} changed its responder {:?} after it had ended; {max_age:?} is allowed",
        flow.endpoint,
        now - ended_at,
    );
}

/// In doubt, relay: what a host gets is what some host sent, unless a link damaged it.
pub(super) fn relayed_untouched(packet: &[u8], links_altered_packets: bool) {
    assert!(links_altered_packets, "in doubt, relay: a host got a damaged or invented packet: {packet:02x?}");
}

pub(super) fn memory_is_bounded(site: Site, bytes: usize, limit: usize) {
    assert!(bytes <= limit, "memory is bounded: {site:?} holds {bytes} bytes, and its limit is {limit}");
}

/// Closed by default: no payload shows on the WAN. Any 23 bytes of it would hold two whole words.
pub(super) fn closed_by_default(datagram: &[u8]) {
    let middle = &datagram[datagram.len() / 2..];
    assert!(
        !GeneratedMemory::shows_in(&middle[..middle.len().min(23)]),
        "closed by default: payload left in the clear"
    );
}

/// Closed by default: a gateway gives its LAN only packets for it, from elsewhere.
pub(super) fn comes_from_a_peer(site: Site, packet: &IpPacket, from: Option<Site>, to: Option<Site>) {
    assert!(
        from != Some(site) && to.is_none_or(|to| to == site),
        "closed by default: {site:?} let in a packet from {} to {}",
        packet.source(),
        packet.destination(),
    );
}
