//! The rules of RC and each kind's quirks, with packets carried by hand between two hosts.

use std::time::Duration;

use farqp_wire::roce::{Aeth, Envelope, Fatal, MAX_HEADERS_LEN, Opcode, Psn, RcPacket, Syndrome};

use super::*;

const QPN: Qpn = Qpn::new(17);
const FIRST_PSN: Psn = Psn::new(0xff_fffe);
const BOTH: [Profile; 2] = [Profile::SOFT_ROCE, Profile::NIC];

struct Pair {
    now: Instant,
    requester: Host<GeneratedMemory>,
    responder: Host<GeneratedMemory>,
    to_requester: Envelope,
}

impl Pair {
    fn new(profile: Profile) -> Self {
        let end = |last| Endpoint { address: [10, 0, 0, last].into(), qpn: QPN, first_psn: FIRST_PSN };
        let host = |local, remote| {
            let mut host = Host::new(profile, u64::MAX, GeneratedMemory::default());
            host.open(QpConfig { retry_count: 2, ..QpConfig::default() }, end(local), end(remote));
            host
        };
        let to_requester = Envelope::new(end(2).address, end(1).address, QPN);
        Self { now: Instant::from_nanos(1 << 30), requester: host(1, 2), responder: host(2, 1), to_requester }
    }

    fn post(&mut self, op: Op, len: u32) -> Vec<Buffer> {
        self.post_with_key(op, len, GeneratedMemory::RKEY)
    }

    fn post_with_key(&mut self, op: Op, len: u32, rkey: u32) -> Vec<Buffer> {
        let request = WorkRequest { id: 0, op, len, local_address: 0, remote_address: 0, rkey };
        self.requester.post(self.now, QPN, request);
        feed(&mut self.requester, self.now, &[])
    }

    fn request(&mut self, packets: &[Buffer]) -> Vec<Buffer> {
        feed(&mut self.responder, self.now, packets)
    }

    fn respond(&mut self, packets: &[Buffer]) -> Vec<Buffer> {
        feed(&mut self.requester, self.now, packets)
    }

    fn ack(&mut self, psn: Psn) -> Vec<Buffer> {
        let mut packet = [0; MAX_HEADERS_LEN];
        let len = self.to_requester.write_ack(&mut packet, psn, Aeth::default());
        self.respond(&[Buffer::copy_from(&packet[..len])])
    }

    fn wait(&mut self, ms: u64) -> Vec<Buffer> {
        self.now += Duration::from_millis(ms);
        self.requester.handle_timeout(self.now);
        self.respond(&[])
    }

    fn completions(&mut self) -> Vec<Status> {
        assert_eq!(self.requester.memory.wrong_address.or(self.responder.memory.wrong_address), None);
        let status = |event| match event {
            HostEvent::Completed { status, .. } => status,
            HostEvent::Received { .. } => panic!("the requester receives nothing"),
        };
        std::iter::from_fn(|| self.requester.poll_event()).map(status).collect()
    }
}

/// Hands `packets` to `host` and returns what it then sends.
fn feed(host: &mut Host<GeneratedMemory>, now: Instant, packets: &[Buffer]) -> Vec<Buffer> {
    for packet in packets {
        host.handle_packet(now, &RocePacket::parse(packet).unwrap());
    }
    std::iter::from_fn(|| host.poll_transmit(now)).collect()
}

fn view(packet: &Buffer) -> RcPacket<'_> {
    RcPacket::parse(packet).unwrap()
}

fn psns(packets: &[Buffer]) -> Vec<u32> {
    packets.iter().map(|packet| view(packet).psn().since(FIRST_PSN)).collect()
}

fn syndromes(packets: &[Buffer]) -> Vec<Syndrome> {
    packets.iter().map(|packet| view(packet).aeth().unwrap().syndrome).collect()
}

#[test]
fn soft_roce_sends_129_packets_and_asks_for_an_ack_on_the_66th() {
    let mut pair = Pair::new(Profile::SOFT_ROCE);
    let mut sent = pair.post(Op::Write, 1 << 20);
    assert_eq!(sent.len(), 129);
    sent.retain(|packet| view(packet).ack_req());
    assert_eq!(psns(&sent), [65]);
    assert_eq!(psns(&pair.ack(FIRST_PSN + 1)), [129, 130]);
    assert_eq!(Pair::new(Profile::NIC).post(Op::Write, 1 << 20).len(), 256);
}

#[test]
fn a_gap_draws_one_nak_and_the_requester_goes_back_to_it() {
    for mut pair in BOTH.map(Pair::new) {
        let mut sent = pair.post(Op::Write, 4 * 4096);
        sent.remove(1);
        let answers = pair.request(&sent);
        assert_eq!((psns(&answers), syndromes(&answers)), (vec![1], vec![Syndrome::SequenceNak]));
        let resent = pair.respond(&answers);
        assert_eq!(psns(&resent), [1, 2, 3]);
        let answers = pair.request(&resent);
        pair.respond(&answers);
        assert_eq!(pair.completions(), [Status::Success]);
    }
}

#[test]
fn a_silent_peer_uses_up_the_budget() {
    for mut pair in BOTH.map(Pair::new) {
        pair.post(Op::Write, 1);
        pair.post(Op::Write, 1);
        assert_eq!([1000, 100, 1100, 1100].map(|ms| pair.wait(ms).len()), [0, 2, 2, 0]);
        assert_eq!(pair.completions(), [Status::RetryExceeded, Status::Flushed]);
    }
}

#[test]
fn an_adaptive_timer_doubles_without_using_the_budget() {
    let mut pair = Pair::new(Profile { first_timeout: Some(Duration::from_millis(1)), ..Profile::NIC });
    pair.post(Op::Write, 1);
    let resent_at: Vec<_> = (1..=100).filter(|_| !pair.wait(1).is_empty()).collect();
    assert_eq!(resent_at, [1, 3, 7, 15, 31, 63]);
}

#[test]
fn a_repeated_atomic_gets_the_saved_result() {
    for mut pair in BOTH.map(Pair::new) {
        let sent = pair.post(Op::FetchAdd(5), 8);
        let answers = [pair.request(&sent), pair.request(&sent)].concat();
        assert_eq!(answers.iter().map(|answer| view(answer).original()).collect::<Vec<_>>(), [Some(0); 2]);
        assert_eq!(pair.responder.memory.counter, 5);
    }
}

#[test]
fn a_read_is_asked_again_from_its_first_missing_packet() {
    for (profile, opcode) in BOTH.into_iter().zip([Opcode::ReadResponseMiddle, Opcode::ReadResponseFirst]) {
        let mut pair = Pair::new(profile);
        let sent = pair.post(Op::Read, 10_000);
        let answers = pair.request(&sent);
        pair.respond(&answers[..1]);
        let again = pair.wait(1100);
        assert_eq!((psns(&again), view(&again[0]).reth().unwrap().len), (vec![1], 10_000 - 4096));
        let answers = pair.request(&again);
        assert_eq!(view(&answers[0]).opcode(), opcode);
        pair.respond(&answers);
        assert_eq!((pair.completions(), pair.requester.memory.stored_bytes), (vec![Status::Success], 10_000));
    }
}

#[test]
fn a_send_waits_for_a_receive_buffer() {
    for (profile, naks) in BOTH.into_iter().zip([2, 1]) {
        let mut pair = Pair::new(profile);
        let sent = pair.post(Op::SendImmediate(9), 5000);
        let answers = pair.request(&sent);
        assert_eq!(psns(&answers), vec![0; naks]);
        assert!(pair.respond(&answers).is_empty());
        pair.responder.post_receives(QPN, Receives { id: 3, address: 0, len: 8192, count: 1 });
        let resent = pair.wait(4);
        pair.request(&resent);
        let received =
            HostEvent::Received { qpn: QPN, id: 3, len: 5000, immediate: Some(9), is_write: false };
        assert_eq!(pair.responder.poll_event(), Some(received));
    }
}

#[test]
fn a_fatal_nak_completes_what_came_before_and_is_never_repeated() {
    for mut pair in BOTH.map(Pair::new) {
        let sent =
            [pair.post(Op::Write, 1), pair.post_with_key(Op::Write, 1, 0), pair.post(Op::Write, 1)].concat();
        let answers = pair.request(&sent);
        pair.respond(&answers[answers.len() - 1..]);
        assert_eq!(pair.completions(), [Status::Success, Status::Remote(Fatal::Access), Status::Flushed]);
        assert!(pair.request(&sent).is_empty());
    }
}

#[test]
fn only_soft_roce_lets_an_ack_complete_an_atomic() {
    for (mut pair, completions) in BOTH.map(Pair::new).into_iter().zip([1, 0]) {
        pair.post(Op::FetchAdd(1), 8);
        pair.ack(FIRST_PSN);
        assert_eq!(pair.completions().len(), completions);
    }
}

#[test]
fn a_stale_ack_inside_a_read_response_kills_only_soft_roce() {
    for (mut pair, status) in BOTH.map(Pair::new).into_iter().zip([Status::BadResponse, Status::Success]) {
        let sent = pair.post(Op::Read, 8192);
        let answers = pair.request(&sent);
        pair.respond(&answers[..1]);
        pair.ack(FIRST_PSN - 1);
        pair.respond(&answers[1..]);
        assert_eq!(pair.completions(), [status]);
    }
}
