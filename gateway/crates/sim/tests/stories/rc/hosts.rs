//! Hosts that differ in their habits, and traffic that is not RC.

use farqp_base::Buffer;
use farqp_wire::roce::{Mtu, RcHeaders};

use super::*;

const EVERY_OP: [Op; 10] = [
    Op::Write,
    Op::WriteImmediate(1),
    Op::Send,
    Op::SendImmediate(2),
    Op::SendInvalidate(3),
    Op::Read,
    Op::FetchAdd(1),
    Op::CompareSwap { compare: 0, swap: 0 },
    Op::AtomicWrite,
    Op::Flush,
];

#[test]
fn every_mix_of_habits_works() {
    let profile = |bits: u32| Profile {
        mig_req: bits & 1 != 0,
        counts_ip_id: bits & 2 != 0,
        udp_checksum: bits & 4 != 0,
        ack_req_every: if bits & 8 != 0 { 1 } else { 128 },
        sends_credits: bits & 16 != 0,
        ..PROFILES[bits.count_ones() as usize % 2]
    };
    for (bits, mode) in (0..32).flat_map(|bits| MODES.map(|mode| (bits, mode))) {
        let (requester, responder) = (profile(bits), profile((bits * 7 + 3) % 32));
        let options = qp().first_psn(0xff_ffff - 99).with(|config| config.mtu = Mtu::ALL[bits as usize % 5]);
        let setup = Setup::new(Link::rtt_ms(10).loss(0.01)).requester_and_responder(requester, responder);
        let mut sim = if bits % 3 == 0 { setup.ipv6() } else { setup }.completion(mode).qp(options).start();
        sim.capture(HostId::A);
        for (op, len) in [0, 5, 70_000, 600_000].into_iter().flat_map(|len| EVERY_OP.map(|op| (op, len))) {
            sim.post(Qp::FIRST, op, len);
        }
        sim.settle();
        assert_eq!((sim.completions(Qp::FIRST), sim.failure(Qp::FIRST)), (40, None));
        assert_eq!((sim.qp_stats(Qp::FIRST).timeouts, stats(&sim, Site::A).flows_opened), (0, 1));
        assert!(stats(&sim, Site::A).local_acks > 0);
        assert!(received(&sim, HostId::A).all(|packet| packet.mig_req() == responder.mig_req));
    }
}

#[test]
fn each_ack_has_the_msn_of_its_psn() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        sim.capture(HostId::A);
        sim.start(Qp::FIRST, Workload::new(Op::Write, 400 * KIB, 4).count(12));
        sim.settle();
        assert!(stats(&sim, Site::A).local_acks > 0);
        for ack in received(&sim, HostId::A) {
            let packets = ack.psn().since(sim.first_psn(Qp::FIRST)) + 1;
            assert_eq!(ack.aeth().unwrap().msn, packets / 100);
        }
    }
}

#[test]
fn a_burst_of_small_messages_draws_few_acks_from_the_responder() {
    let mut sim = Sim::new(wan());
    sim.capture(HostId::B);
    sim.start(Qp::FIRST, Workload::new(Op::Write, 8, 1000).count(10_000));
    sim.settle();
    let asking = received(&sim, HostId::B).filter(|request| request.ack_req()).count();
    assert!(asking < 2000 && sim.qp_stats(Qp::FIRST.peer()).duplicates_received == 0, "{asking}");
}

#[test]
fn a_message_completes_while_the_next_one_is_held_up() {
    let mut sim = Sim::new(wan().mbps(10_000));
    sim.start(Qp::FIRST, Workload::new(Op::Write, MIB, 4).count(20));
    sim.settle();
    // The second is lost after its first packet, and so is its resend.
    let last = sim.first_psn(Qp::FIRST) + 20 * 256 + 2;
    sim.tap(HostId::A, Direction::FromHost, move |request| {
        if request.psn() == last { Verdict::Drop } else { Verdict::Pass }
    });
    // Pairs of packets cross the WAN together, so the far side has the two at once.
    let [first, _] = [8, 8 * KIB].map(|len| sim.post_write(len));
    sim.allow_failures();
    assert!(sim.run_at_most(ms(55), |sim| sim.status(first) == Some(Status::Success)));
}

#[test]
fn an_ack_waits_only_a_while_for_a_resend_that_is_lost() {
    let mut sim = Setup::new(Link::rtt_ms(70)).hosts(Profile::SOFT_ROCE).qp(impatient(qp())).start();
    let (last, mut seen) = (sim.first_psn(Qp::FIRST) + 1, 0);
    sim.tap(HostId::A, Direction::FromHost, move |request| {
        seen += u32::from(request.psn() == last);
        if request.psn() == last && seen > 1 { Verdict::Drop } else { Verdict::Pass }
    });
    let write = sim.post_write(8 * KIB);
    assert_eq!(sim.wait_for(write), Status::Success);
}

/// The round trip is just over the ACK timeout, so the responder's ACK comes in the middle of the resend.
#[test]
fn soft_roce_gets_no_ack_for_the_end_of_a_message_that_it_is_resending() {
    let mut resends = 0;
    for rtt_ms in 62..72 {
        let setup = Setup::new(Link::rtt_ms(rtt_ms).mbps(10_000)).lan(Link::lan().mbps(1000));
        let mut sim = setup.hosts(Profile::SOFT_ROCE).qp(impatient(qp())).start();
        for len in (1..=12).map(|step| step * 40 * KIB) {
            // Behind a READ nothing is acknowledged ahead, so the whole message is resent.
            sim.post(Qp::FIRST, Op::Read, 8);
            let write = sim.post_write(len);
            assert_eq!(sim.wait_for(write), Status::Success);
        }
        assert_eq!(sim.qp_stats(Qp::FIRST).acks_inside_resend, 0, "at {rtt_ms} ms");
        resends += sim.qp_stats(Qp::FIRST).requests_resent;
    }
    assert!(resends > 1000);
}

#[test]
fn hasty_resends_never_cross_the_wan() {
    let run = |first_timeout| {
        let mut sim = Setup::new(wan()).hosts(Profile { first_timeout, ..Profile::NIC }).start();
        for op in [Op::Write, Op::Read, Op::FetchAdd(1)] {
            sim.start(Qp::FIRST, Workload::new(op, 4 * KIB, 16).count(1000));
            sim.settle();
        }
        assert_eq!((sim.counter(HostId::B), sim.qp_stats(Qp::FIRST.peer()).duplicates_received), (1000, 0));
        let wan_bytes: u64 = Way::BOTH.map(|way| sim.wan_stats(0, way).offered_bytes).iter().sum();
        (wan_bytes as f64, sim.qp_stats(Qp::FIRST).requests_resent, near_flow(&sim, Qp::FIRST).duplicates)
    };
    let ((calm_bytes, ..), (hasty_bytes, resent, counted)) = (run(None), run(Some(ms(1))));
    assert!(hasty_bytes <= calm_bytes * 1.05, "{hasty_bytes} against {calm_bytes}");
    assert!(resent > 3000);
    assert_eq!(counted, resent);
}

#[test]
fn a_packet_too_large_for_the_far_lan_fails_its_request() {
    let mut sim = Setup::new(wan()).qp(impatient(qp())).start();
    sim.set_lan(HostId::B, Link::lan().mtu(1500));
    let (small, full) = (sim.post_write(KIB), sim.post_write(64 * KIB));
    assert_eq!([small, full].map(|work| sim.wait_for(work)), [Status::Success, Status::RetryExceeded]);
    assert_eq!(sim.delivered_bytes(Qp::FIRST), u64::from(KIB));

    let fitting = sim.connect(HostId::A, HostId::B, qp().with(|config| config.mtu = Mtu::B1024));
    let write = sim.post(fitting, Op::Write, 64 * KIB);
    assert_eq!(sim.wait_for(write), Status::Success);
}

#[test]
fn other_traffic_is_relayed_beside_a_bulk_flow() {
    let mut sim = Sim::new(wan());
    sim.start(Qp::FIRST, Workload::new(Op::Write, MIB, 16));
    sim.run_for(secs(2));
    sim.capture(HostId::A);
    for signal in Signal::ALL {
        let start = sim.now();
        for (from, to) in [(HostId::A, HostId::B), (HostId::B, HostId::A)] {
            let sent = sim.signal(from, to, signal);
            sim.run_until(|sim| sim.arrival(sent).is_some());
        }
        assert!(sim.now() - start < ms(100), "{signal:?} took {:?}", sim.now() - start);
    }
    assert!(received(&sim, HostId::A).all(|ack| ack.dest_qpn() == sim.qpn(Qp::FIRST)));
    assert_eq!(stats(&sim, Site::A).flows_opened, 1);
}

#[test]
fn a_damaged_request_is_never_acknowledged() {
    let mut sim = Setup::new(wan()).early().lan(Link::lan().corruption(0.01)).start();
    sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 8).count(100));
    sim.settle();
    assert!(stats(&sim, Site::A).drops[rc::DropReason::BadIcrc] > 0);
}

#[test]
fn congestion_marks_are_answered_on_their_own_lan() {
    use farqp_wire::{Ecn, set_ecn};
    // The requester's LAN marks a request, and the responder's marks READ data.
    for (op, marked, other) in [(Op::Write, HostId::A, HostId::B), (Op::Read, HostId::B, HostId::A)] {
        let mut sim = Sim::new(wan());
        pair(&mut sim, Qp::FIRST);
        [marked, other].into_iter().for_each(|host| sim.capture(host));
        sim.tap_once(marked, Direction::FromHost, Verdict::Drop, |_| true);
        let work = sim.post(Qp::FIRST, op, KIB);
        sim.run_until(|sim| sim.captured(marked).iter().any(|seen| seen.direction == Direction::FromHost));
        let mut packet = sim.captured(marked).last().unwrap().packet.clone();
        set_ecn(packet.make_mut(), Ecn::Congested);
        sim.inject_lan(marked, Direction::FromHost, packet);
        assert_eq!(sim.wait_for(work), Status::Success);
        let cnps = [Qp::FIRST, Qp::FIRST.peer()].map(|qp| sim.qp_stats(qp).cnps_received);
        assert_eq!(cnps, if marked == HostId::A { [1, 0] } else { [0, 1] });
        assert!(received(&sim, other).all(|packet| packet.ip().ecn() == Ecn::Ect0));
    }
}

#[test]
fn a_resend_may_differ_where_no_new_qp_could_be_meant() {
    // Soft-RoCE leaves a FETCH ADD's compare field uninitialised, and a page may change while it is written.
    for (op, earlier_bytes) in [(Op::FetchAdd(1), 8), (Op::Write, MIB)] {
        let mut sim = Sim::new(wan());
        let earlier = sim.post_write(earlier_bytes);
        sim.wait_for(earlier);
        sim.capture(HostId::A);
        sim.post(Qp::FIRST, op, 8);
        sim.run_for(ms(1));
        let original = sim.captured(HostId::A)[0].rc().unwrap();
        let mut headers = RcHeaders::new(original.opcode(), original.psn());
        headers.extensions = original.extensions();
        headers.extensions.atomic.compare = 0xdead;
        let mut resend = [0; 256];
        let len = original.envelope().write_rc(&mut resend, &headers, &[7; 8][..original.payload().len()]);
        sim.inject_lan(HostId::A, Direction::FromHost, Buffer::copy_from(&resend[..len]));
        sim.settle();
        assert_eq!((stats(&sim, Site::A).flows_opened, stats(&sim, Site::A).duplicate_requests), (1, 1));
    }
}
