//! A WAN that goes dark, a gateway that dies, a responder that vanishes.

use farqp_engine::rc::FlowState;
use farqp_wire::roce::ack_timeout;

use super::*;

/// Starts a long transfer, and runs into the middle of it.
fn mid_transfer(sim: &mut Sim, op: Op) {
    sim.start(Qp::FIRST, Workload::new(op, MIB, 8).count(24));
    sim.run_until(|sim| sim.delivered_bytes(Qp::FIRST) >= u64::from(6 * MIB + MIB / 2));
}

fn patient(options: QpOptions) -> QpOptions {
    options.with(|config| config.retry_count = 6)
}

#[test]
fn a_gap_under_half_the_retry_time_fails_nothing() {
    for (options, gap) in
        [(impatient(qp()), ms(200)), (patient(qp()), ms(200)), (patient(qp().cm(1)), secs(3))]
    {
        for op in [Op::Write, Op::Read] {
            for (_, mut sim) in variants(Setup::new(wan()).qp(options)) {
                mid_transfer(&mut sim, op);
                sim.cut_wan_for(gap);
                sim.settle();
                assert_eq!(failures(&sim), []);
            }
        }
    }
}

#[test]
fn a_longer_gap_fails_the_qp_and_nothing_lands_afterwards() {
    let cases = [(impatient(qp()), secs(3)), (impatient(qp().cm(1)), secs(20)), (patient(qp()), secs(20))];
    for ((options, gap), is_held) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        let QpConfig { timeout_code, retry_count, .. } = options.config;
        let budget = ack_timeout(timeout_code).unwrap() * (u32::from(retry_count) + 1);
        for (mode, mut sim) in variants(Setup::new(wan()).qp(options)) {
            sim.allow_failures();
            mid_transfer(&mut sim, Op::Write);
            if is_held {
                sim.stall_wan_for(gap)
            } else {
                sim.cut_wan_for(gap)
            }
            let time = sim.run_until(|sim| sim.failure(Qp::FIRST).is_some());
            assert!(time <= budget + ms(50), "{time:?} against {budget:?}");
            sim.reset_meters();
            sim.run_for(gap + secs(5));
            if mode == Completion::Exact {
                assert_eq!(sim.delivered_bytes(Qp::FIRST), 0);
            } else if gap == secs(20) {
                assert!(matches!(failures(&sim)[..], [(Failure::Stalled, 1..)]), "{:?}", failures(&sim));
            }
            sim.settle();
        }
    }
}

#[test]
fn a_backlog_stops_soon_after_its_requester() {
    let mut sim = Setup::new(wan().mbps(20)).start();
    sim.allow_failures();
    sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 256).count(256));
    sim.run_for(secs(2));
    assert!(sim.longest_stall(Qp::FIRST) < ms(100), "a live requester's backlog never pauses");
    sim.destroy(Qp::FIRST);
    sim.run_for(ms(600));
    assert_eq!(sim.measure(secs(10)), 0.0);
    assert_eq!(stats(&sim, Site::B).expiries, 1);
}

#[test]
fn a_far_restart_loses_nothing_and_repeats_nothing() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        let (reader, adder) = (sim.add_qp(), sim.add_qp());
        sim.start(reader, Workload::new(Op::Read, MIB, 2).count(12));
        sim.start(adder, Workload::new(Op::FetchAdd(1), 8, 16).count(400));
        mid_transfer(&mut sim, Op::Send);
        assert!(sim.completions(adder) < 400 && sim.completions(reader) < 12);
        sim.kill_gateway_for(Site::B, secs(1));
        sim.settle();
        assert_eq!((sim.counter(HostId::B), failures(&sim)), (400, vec![]));
    }
}

#[test]
fn a_near_restart_completes_nothing_falsely() {
    for (mode, mut sim) in variants(Setup::new(wan()).qp(patient(qp()))) {
        sim.allow_failures();
        let small = sim.add_qp();
        sim.start(small, Workload::new(Op::FetchAdd(1), 8, 4).count(100));
        mid_transfer(&mut sim, Op::Write);
        sim.kill_gateway_for(Site::A, secs(1));
        sim.settle();
        // A QP fails only if data that was acknowledged locally died with the gateway.
        assert_eq!((sim.failure(small), sim.counter(HostId::B)), (None, 100));
        assert!(sim.failure(Qp::FIRST).is_some() || mode == Completion::Exact);
        let warning =
            |(_, event): &(_, Event)| matches!(event, Event::Flow(rc::Event::EarlyDataMayBeLost { .. }));
        assert_eq!(sim.events(Site::A).iter().any(warning), mode == Completion::Early);
        let new = sim.add_qp();
        pair(&mut sim, new);
    }
}

#[test]
fn a_drained_near_gateway_restarts_without_failing_a_qp() {
    for (_, mut sim) in variants(Setup::new(wan().loss(0.01)).qp(patient(qp()))) {
        mid_transfer(&mut sim, Op::Write);
        sim.run_until(|sim| stats(sim, Site::A).flows_ahead == 1);
        sim.reconfigure(Site::A, |tunnel| tunnel.rc.is_draining = true);
        sim.run_until(|sim| stats(sim, Site::A).flows_ahead == 0);
        assert!(!sim.run_at_most(ms(100), |sim| stats(sim, Site::A).flows_ahead > 0));
        assert!(sim.completions(Qp::FIRST) < 24);
        sim.kill_gateway_for(Site::A, secs(1));
        sim.reconfigure(Site::A, |tunnel| tunnel.rc.is_draining = false);
        sim.settle();
        assert_eq!((sim.completions(Qp::FIRST), failures(&sim)), (24, vec![]));
    }
}

#[test]
fn a_vanished_responder_fails_the_qp() {
    for (mode, mut sim) in variants(Setup::new(wan()).qp(patient(qp()))) {
        sim.allow_failures();
        mid_transfer(&mut sim, Op::Write);
        sim.reboot(HostId::B);
        sim.run_for(secs(2));
        assert_eq!(near_flow(&sim, Qp::FIRST).state, FlowState::Stalled);
        sim.settle();
        assert!(sim.failure(Qp::FIRST).is_some());
        assert_eq!(
            matches!(failures(&sim)[..], [(Failure::ResponderSilent, 1..)]),
            mode == Completion::Early
        );
        sim.run_for(secs(65));
        for site in [Site::A, Site::B] {
            let stats = stats(&sim, site);
            assert_eq!((stats.near_flows, stats.far_flows, stats.held_memory_bytes), (0, 0, 0));
        }
    }
}

#[test]
fn requests_wait_for_the_first_handshake() {
    let mut sim = Setup::new(wan()).start_cold();
    pair(&mut sim, Qp::FIRST);
    assert_eq!(sim.qp_stats(Qp::FIRST).timeouts, 0);
}
