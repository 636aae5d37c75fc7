//! Connections that CM opens and closes.

use super::*;

/// How long 128 connections take to open one by one and to close, then to open at once and to close.
fn open_and_close(sim: &mut Sim) -> [Duration; 4] {
    let connect = |sim: &mut Sim| sim.connect(HostId::A, HostId::B, qp().cm(4420));
    let close = |sim: &mut Sim, qps: &[Qp]| {
        qps.iter().for_each(|&qp| sim.disconnect(qp));
        sim.run_until(|sim| qps.iter().rev().all(|&qp| sim.is_closed(qp)))
    };
    let start = sim.now();
    let mut qps = Vec::new();
    for number in 0..128 {
        let qp = connect(sim);
        sim.run_until(|sim| sim.is_connected(qp));
        let count = if number == 0 { u64::MAX } else { 1 };
        sim.start(qp, Workload::new(Op::Send, 64, 4).every(ms(100)).count(count));
        qps.push(qp);
    }
    let one_by_one = sim.now() - start;
    sim.stop(qps[0]);
    sim.run_for(ms(200));
    assert!(sim.latency(qps[0], 1.0) < ms(150), "a heartbeat took {:?}", sim.latency(qps[0], 1.0));
    let closed = close(sim, &qps);
    let qps: Vec<Qp> = (0..128).map(|_| connect(sim)).collect();
    let at_once = sim.run_until(|sim| qps.iter().rev().all(|&qp| sim.is_connected(qp.peer())));
    [one_by_one, closed, at_once, close(sim, &qps)]
}

#[test]
fn connections_open_and_close_quickly_beside_a_bulk_flow() {
    let plain = open_and_close(&mut Setup::new(wan()).plain().start());
    let mut sim = Sim::new(wan());
    sim.start(Qp::FIRST, Workload::new(Op::Write, MIB, 8));
    sim.run_for(secs(2));
    let times = open_and_close(&mut sim);
    assert!(
        times.iter().zip(plain).all(|(&time, plain)| time <= plain.mul_f64(1.2)),
        "{times:?} against {plain:?}"
    );
    sim.run_for(ms(300));
    assert_eq!((stats(&sim, Site::A).near_flows, stats(&sim, Site::B).far_flows), (1, 1));
}

#[test]
fn cm_needs_no_resend_on_a_lossy_wan() {
    let mut sim = Sim::new(wan().loss(0.1));
    for _ in 0..50 {
        let qp = sim.connect(HostId::A, HostId::B, qp().cm(4420));
        assert!(sim.run_until(|sim| sim.is_connected(qp.peer())) < secs(1));
    }
}

#[test]
fn a_disconnect_follows_the_responses_before_it() {
    for (_, mut sim) in variants(Setup::new(wan()).qp(qp().cm(4420))) {
        pair(&mut sim, Qp::FIRST);
        sim.post(Qp::FIRST, Op::Read, 256 * KIB);
        let last = sim.post(Qp::FIRST, Op::Send, 8);
        sim.run_until(|sim| sim.is_executed(last));
        sim.run_for(ms(1));
        sim.disconnect(Qp::FIRST.peer());
        assert_eq!(sim.wait_for(last), Status::Success);
        sim.run_until(|sim| sim.is_closed(Qp::FIRST) && sim.is_closed(Qp::FIRST.peer()));
    }
}

#[test]
fn a_retry_budget_below_the_round_trip_is_reported() {
    let mut sim = Sim::new(Link::rtt_ms(600));
    sim.run_for(secs(1));
    for options in [qp(), impatient(qp())] {
        sim.connect(HostId::A, HostId::B, options.cm(4420));
    }
    sim.run_for(secs(2));
    let budget = |(_, event): &(_, Event)| match event {
        Event::Flow(rc::Event::RetryBudgetTooShort { budget_ms, .. }) => Some(*budget_ms),
        _ => None,
    };
    assert_eq!(sim.events(Site::A).iter().filter_map(budget).collect::<Vec<_>>(), [402]);
}
