//! READs and atomics, which only the real responder may answer.

use farqp_wire::roce::Mtu;

use super::*;

/// The opcodes that the requester was sent for one PSN of the first QP.
fn opcodes_at(sim: &Sim, offset: u32) -> Vec<Opcode> {
    let psn = sim.first_psn(Qp::FIRST) + offset;
    received(sim, HostId::A).filter(|packet| packet.psn() == psn).map(|packet| packet.opcode()).collect()
}

#[test]
fn no_ack_names_or_passes_an_unanswered_request() {
    for op in [Op::Read, Op::FetchAdd(1), Op::Flush, Op::AtomicWrite] {
        for (_, mut sim) in variants(Setup::new(wan())) {
            pair(&mut sim, Qp::FIRST);
            sim.capture(HostId::A);
            // The responder's next ACK then passes the request.
            drop_once(&mut sim, HostId::B, Direction::FromHost, 2);
            for op in [Op::Write, op, Op::Write] {
                sim.post(Qp::FIRST, op, 200);
            }
            sim.settle();
            let first = sim.first_psn(Qp::FIRST);
            let order: Vec<_> = received(&sim, HostId::A)
                .map(|packet| (packet.psn().since(first), verdict(&packet)))
                .collect();
            assert_eq!(order, [(1, Some(Syndrome::ACK)), (2, None), (3, Some(Syndrome::ACK))], "{op:?}");
        }
    }
}

#[test]
fn no_ack_falls_inside_a_read_response() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        pair(&mut sim, Qp::FIRST);
        sim.capture(HostId::A);
        // A copy of the WRITE turns up while the READ's data is flowing.
        sim.tap_once(HostId::A, Direction::FromHost, Verdict::Repeat(ms(80)), |_| true);
        sim.post_write(8);
        sim.post(Qp::FIRST, Op::Read, MIB);
        sim.settle();
        let mut from_data_on = received(&sim, HostId::A).skip_while(|packet| verdict(packet).is_some());
        assert!(from_data_on.all(|packet| verdict(&packet).is_none()));
        assert_eq!(stats(&sim, Site::A).duplicate_requests, 1);
    }
}

#[test]
fn a_read_that_the_requester_resumes_starts_with_first_or_only() {
    let cases = [
        (5, [Opcode::ReadResponseMiddle, Opcode::ReadResponseFirst]),
        (15, [Opcode::ReadResponseLast, Opcode::ReadResponseOnly]),
    ];
    for (offset, opcodes) in cases {
        for (_, mut sim) in variants(Setup::new(wan()).qp(impatient(qp()))) {
            sim.capture(HostId::A);
            drop_once(&mut sim, HostId::A, Direction::ToHost, offset);
            sim.post(Qp::FIRST, Op::Read, 64 * KIB);
            sim.settle();
            assert_eq!(opcodes_at(&sim, offset), opcodes);
            assert_eq!(sim.qp_stats(Qp::FIRST.peer()).duplicates_received, 0, "the kept response was used");
        }
    }
}

#[test]
fn a_read_that_the_far_side_resumes_looks_whole() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        sim.capture(HostId::A);
        drop_once(&mut sim, HostId::B, Direction::FromHost, 5);
        sim.post(Qp::FIRST, Op::Read, 64 * KIB);
        sim.settle();
        assert_eq!(opcodes_at(&sim, 5), [Opcode::ReadResponseMiddle]);
        assert_eq!((received(&sim, HostId::A).count(), sim.qp_stats(Qp::FIRST).requests_resent), (16, 0));
    }
}

#[test]
fn a_late_resend_gets_the_responder_s_saved_result() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        pair(&mut sim, Qp::FIRST);
        drop_once(&mut sim, HostId::A, Direction::ToHost, 1);
        sim.post(Qp::FIRST, Op::FetchAdd(5), 8);
        sim.settle();
        assert_eq!((sim.counter(HostId::B), sim.qp_stats(Qp::FIRST.peer()).duplicates_received), (5, 1));
    }
}

#[test]
fn reads_are_pipelined_before_the_mtu_is_known() {
    for mtu in Mtu::ALL {
        let mut sim = Setup::new(wan()).qp(qp().with(|config| config.mtu = mtu)).start();
        sim.start(Qp::FIRST, Workload::new(Op::Read, 1000, 8).count(8));
        sim.settle();
        assert!(sim.latency(Qp::FIRST, 1.0) < ms(60), "{mtu:?}");
    }
}

#[test]
fn a_wrong_guess_at_a_read_s_span_loses_nothing() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        // The third request then sits where the second would at MTU 2048.
        drop_once(&mut sim, HostId::A, Direction::FromHost, 1);
        for op in [Op::Read, Op::Write, Op::Write, Op::FetchAdd(1)] {
            sim.post(Qp::FIRST, op, if op == Op::Read { 4 * KIB } else { 8 });
        }
        sim.settle();
        assert_eq!((sim.failure(Qp::FIRST), sim.qp_stats(Qp::FIRST).timeouts), (None, 0));
    }
}

#[test]
fn a_read_larger_than_memory_is_fetched_in_pieces() {
    let limit = 8 << 20;
    let setup = Setup::new(wan()).configure(move |config| config.rc.memory_limit = limit);
    for (_, mut sim) in variants(setup).take(2) {
        sim.start(Qp::FIRST, Workload::new(Op::Read, 24 * MIB, 2).count(2));
        sim.settle();
        assert!(stats(&sim, Site::B).drops[rc::DropReason::ReadOverflow] > 0);
        assert!(sim.peak_memory_bytes(Site::B) < limit + (2 << 20), "{}", sim.peak_memory_bytes(Site::B));
        assert!(sim.goodput_bps(Qp::FIRST) > 0.7 * CAPACITY_BPS, "{:.3e}", sim.goodput_bps(Qp::FIRST));
        assert_eq!(sim.qp_stats(Qp::FIRST).timeouts, 0);
    }
}

#[test]
fn read_data_slows_down_for_a_slow_requester() {
    let port = Link::lan().mbps(50).buffer_bytes(32 * 4200);
    for port in [port.clone(), port.ecn_above(ms(8))] {
        let mut sim = Sim::new(wan());
        sim.set_lan(HostId::A, port);
        sim.start(Qp::FIRST, Workload::new(Op::Read, MIB, 4));
        sim.run_for(secs(2));
        let goodput = sim.measure(secs(5));
        assert!(goodput > 0.6 * 50e6, "{goodput:.3e}");
        sim.settle();
    }
}
