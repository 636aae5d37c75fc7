//! Loss and reordering on a LAN are repaired on that LAN.

use super::*;

#[test]
fn a_sequence_nak_completes_nothing_that_is_unconfirmed() {
    for profile in PROFILES {
        let mut sim = Setup::new(wan()).hosts(profile).start();
        pair(&mut sim, Qp::FIRST);
        // A NAK at the gap itself would complete the first two.
        drop_once(&mut sim, HostId::A, Direction::FromHost, 40);
        sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 4).count(4));
        sim.settle();
        let host = sim.qp_stats(Qp::FIRST);
        assert_eq!((host.sequence_naks_received, host.timeouts), (1, 0));
        assert!(sim.latency(Qp::FIRST, 1.0) < ms(160), "{:?}", sim.latency(Qp::FIRST, 1.0));
    }
}

#[test]
fn a_sequence_nak_waits_for_an_open_read() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        let first = sim.post_write(8 * KIB);
        sim.wait_for(first);
        sim.capture(HostId::A);
        drop_once(&mut sim, HostId::A, Direction::FromHost, 8);
        sim.post(Qp::FIRST, Op::Read, 16 * KIB);
        sim.post_write(32 * KIB);
        sim.settle();
        let order: Vec<_> = received(&sim, HostId::A).map(|packet| verdict(&packet)).collect();
        assert_eq!(order[..4], [None; 4]);
        assert!(order.contains(&Some(Syndrome::SequenceNak)));
        assert_eq!(sim.qp_stats(Qp::FIRST).timeouts, 0);
    }
}

#[test]
fn slight_reordering_draws_no_nak() {
    let mut sim = Sim::new(wan());
    pair(&mut sim, Qp::FIRST);
    let late = sim.first_psn(Qp::FIRST) + 5;
    let delay = Verdict::Delay(Duration::from_micros(30));
    sim.tap_once(HostId::A, Direction::FromHost, delay, move |packet| packet.psn() == late);
    sim.post_write(256 * KIB);
    sim.settle();
    assert_eq!(sim.qp_stats(Qp::FIRST).requests_resent, 0);
}

#[test]
fn far_loss_never_crosses_the_wan() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        sim.set_lan(HostId::B, Link::lan().loss(0.02));
        for op in [Op::Write, Op::Read, Op::FetchAdd(1)] {
            sim.start(Qp::FIRST, Workload::new(op, 64 * KIB, 8).count(100));
            sim.settle();
        }
        assert_eq!((sim.qp_stats(Qp::FIRST).requests_resent, sim.counter(HostId::B)), (0, 100));
        assert!(stats(&sim, Site::B).lan_resends > 20);
    }
}

#[test]
fn steady_loss_on_both_lans_uses_up_no_retries() {
    for (_, mut sim) in variants(Setup::new(wan()).qp(impatient(qp())).lan(Link::lan().loss(0.01))) {
        for op in [Op::Write, Op::Send, Op::Read, Op::FetchAdd(1)] {
            sim.start(Qp::FIRST, Workload::new(op, 100 * KIB, 16).count(100));
            sim.settle();
        }
        assert_eq!((sim.counter(HostId::B), failures(&sim)), (100, vec![]));
        assert!(stats(&sim, Site::A).sequence_naks_sent > 0);
    }
}

#[test]
fn a_lost_ack_is_repeated_locally_only_while_it_is_recent() {
    for (options, duplicates) in [(impatient(qp()), 0), (qp(), 1)] {
        let mut sim = Setup::new(Link::rtt_ms(10)).qp(options).start();
        pair(&mut sim, Qp::FIRST);
        drop_once(&mut sim, HostId::A, Direction::ToHost, 1);
        pair(&mut sim, Qp::FIRST);
        assert_eq!(sim.qp_stats(Qp::FIRST).timeouts, 1);
        assert_eq!(sim.qp_stats(Qp::FIRST.peer()).duplicates_received, duplicates);
    }
}

#[test]
fn a_flow_whose_first_packet_is_lost_starts_over() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        drop_once(&mut sim, HostId::A, Direction::FromHost, 0);
        sim.start(Qp::FIRST, Workload::new(Op::Write, KIB, 4).count(4));
        sim.settle();
        assert_eq!(sim.qp_stats(Qp::FIRST).timeouts, 0);
    }
}
