//! QPs that are rebuilt with the same numbers, and often the very same packets.

use farqp_base::Buffer;
use farqp_wire::roce::{Envelope, MAX_HEADERS_LEN, RcHeaders};

use super::*;

fn rebuilt(active: u32, passive: u32) -> QpOptions {
    impatient(qp()).first_psn(0).qpns(active, passive)
}

#[test]
fn an_old_answer_never_completes_a_new_qp() {
    let ops = [Op::Write, Op::Send, Op::Read, Op::FetchAdd(1)];
    for (op, len) in ops.into_iter().flat_map(|op| [(op, 8), (op, 64 * KIB)]) {
        for (_, mut sim) in variants(Setup::new(wan())) {
            for pause in [ms(110), secs(1), ms(110)] {
                let qp = sim.connect(HostId::A, HostId::B, rebuilt(100, 200).data(1));
                sim.start(qp, Workload::new(op, len, 2).count(2));
                sim.settle();
                assert_eq!(sim.qp_stats(qp).timeouts, 0);
                sim.run_for(pause);
                sim.disconnect(qp);
            }
        }
    }
}

#[test]
fn a_different_packet_or_psn_shows_a_new_qp_at_once() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        for first_psn in [0, 0, 0x40_0000, 0x10_0000] {
            let qp = sim.connect(HostId::A, HostId::B, rebuilt(100, 200).first_psn(first_psn));
            pair(&mut sim, qp);
            assert_eq!(sim.qp_stats(qp).timeouts, 0);
            sim.disconnect(qp);
        }
    }
}

#[test]
fn a_new_qp_whose_first_packet_is_lost_does_not_continue_the_old_flow() {
    let mut sim = Sim::new(wan());
    let old = sim.connect(HostId::A, HostId::B, rebuilt(100, 200));
    pair(&mut sim, old);
    sim.disconnect(old);
    sim.run_for(secs(1));
    let new = sim.connect(HostId::A, HostId::B, rebuilt(100, 200));
    sim.tap_once(HostId::A, Direction::FromHost, Verdict::Drop, |_| true);
    sim.post(new, Op::Write, 8);
    sim.post(new, Op::Write, 64 * KIB);
    sim.settle();
    assert_eq!(sim.failure(new), None);
}

#[test]
fn an_answer_held_by_an_outage_never_reaches_a_new_qp() {
    for is_paired in [false, true] {
        let mut sim = Sim::new(wan());
        let old = sim.connect(HostId::A, HostId::B, rebuilt(100, 200).data(1));
        if is_paired {
            pair(&mut sim, old);
        }
        let write = sim.post(old, Op::Write, 8);
        sim.run_until(|sim| sim.is_executed(write));
        sim.stall_wan_for(secs(2));
        sim.run_for(ms(1900));
        sim.disconnect(old);
        let new = sim.connect(HostId::A, HostId::B, qp().first_psn(0).qpns(100, 200).data(1));
        sim.start(new, Workload::new(Op::Write, 8, 2).count(2));
        sim.settle();
    }
}

#[test]
fn qps_rebuilt_with_swapped_partners_meet_nothing_old() {
    for (_, mut sim) in variants(Setup::new(wan().mbps(50))) {
        sim.allow_failures();
        for round in 0..50 {
            let qps = [0, 1].map(|end| {
                sim.connect(
                    HostId::A,
                    HostId::B,
                    rebuilt(100 + end, 200 + (end + round) % 2).data((round / 4).into()),
                )
            });
            for qp in qps {
                let op = [Op::Write, Op::Send, Op::Read][sim.random().usize(..3)];
                sim.start(qp, Workload::new(op, 32 * KIB, 4));
            }
            sim.run_until(|sim| qps.iter().all(|&qp| sim.completions(qp) > 0));
            let longer = sim.random().u64(..80);
            sim.run_for(ms(longer));
            assert_eq!(qps.map(|qp| sim.failure(qp)), [None; 2], "round {round}");
            qps.into_iter().for_each(|qp| sim.disconnect(qp));
            sim.run_for(secs(1));
        }
        sim.settle();
    }
}

#[test]
fn an_orphaned_requester_fails() {
    for (mode, mut sim) in variants(Setup::new(wan())) {
        sim.allow_failures();
        let orphan = sim.connect(HostId::A, HostId::B, rebuilt(100, 200));
        sim.start(orphan, Workload::new(Op::Write, 32 * KIB, 4).count(8));
        sim.settle();
        // Only the responder is rebuilt, for another partner.
        sim.destroy(orphan.peer());
        let new = sim.connect(HostId::A, HostId::B, rebuilt(101, 200));
        sim.start(orphan, Workload::new(Op::Write, 32 * KIB, 4));
        sim.run_until(|sim| sim.failure(orphan).is_some());
        sim.run_for(secs(1));
        pair(&mut sim, new);
        sim.settle();
        assert_eq!(sim.bytes_at_risk(orphan) > 0, mode == Completion::Early);
    }
}

#[test]
fn a_rebuilt_requester_never_succeeds_against_the_old_responder() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        sim.allow_failures();
        let old = sim.connect(HostId::A, HostId::B, rebuilt(100, 200));
        sim.start(old, Workload::new(Op::Write, 32 * KIB, 4).count(8));
        sim.settle();
        sim.run_for(secs(1));
        // The old responder takes this for a duplicate, and acknowledges all that it has executed.
        sim.capture(HostId::A);
        let to_responder = Envelope::new(sim.address(HostId::A), sim.address(HostId::B), sim.qpn(old.peer()));
        let mut write = [0; MAX_HEADERS_LEN];
        let headers = RcHeaders { ack_req: true, ..RcHeaders::new(Opcode::WriteOnly, sim.first_psn(old)) };
        let len = to_responder.write_rc(&mut write, &headers, &[]);
        sim.inject_lan(HostId::A, Direction::FromHost, Buffer::copy_from(&write[..len]));
        sim.run_for(secs(1));
        assert!(sim.qp_stats(old.peer()).duplicates_received > 0);
        assert_eq!(received(&sim, HostId::A).count(), 0);
    }
}
