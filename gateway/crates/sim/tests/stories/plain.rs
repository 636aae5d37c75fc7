//! The baseline without gateways, which also shows that hosts, links and checks agree.

use farqp_sim::prelude::*;

#[test]
fn soft_roce_moves_one_window_each_round_trip() {
    let mut sim = Setup::new(Link::rtt_ms(100).mbps(100)).hosts(Profile::SOFT_ROCE).plain().start();
    sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 128));
    let mbps = sim.measure(secs(20)) / 1e6;
    assert!((36.0..42.3).contains(&mbps), "{mbps} Mb/s");
}

#[test]
fn every_operation_survives_loss() {
    let ops = [Op::Write, Op::WriteImmediate(1), Op::Send, Op::SendInvalidate(2), Op::Read, Op::FetchAdd(1)];
    for profile in [Profile::SOFT_ROCE, Profile::NIC] {
        let mut sim = Setup::new(Link::rtt_ms(10).loss(0.02)).hosts(profile).plain().start();
        let qp = sim.connect(HostId::A, HostId::B, QpOptions::default().first_psn(0xff_ff00).cm(4420));
        for op in ops.into_iter().chain([Op::AtomicWrite, Op::Flush]) {
            for end in [qp, qp.peer()] {
                sim.start(end, Workload::new(op, 10_000, 4).count(50));
            }
            sim.settle();
        }
        assert_eq!((sim.completions(qp), sim.counter(HostId::B)), (400, 50));
        assert!(sim.qp_stats(qp).requests_resent > 0);
        sim.disconnect(qp);
        sim.run_until(|sim| sim.is_closed(qp) && sim.is_closed(qp.peer()));
    }
}

#[test]
fn a_nic_answers_marks_by_slowing_down() {
    let link = Link::rtt_ms(1).mbps(10_000).buffer(ms(10)).ecn_above(Duration::from_micros(200));
    let mut sim = Setup::new(link).plain().start();
    sim.start(Qp::FIRST, Workload::new(Op::Write, MIB, 64));
    sim.run_for(ms(50));
    assert!(sim.qp_stats(Qp::FIRST).cnps_received > 0);
    assert_eq!(sim.wan_stats(0, Way::Forward).queue_drops, 0);
}

#[test]
fn a_seed_replays_exactly() {
    let latencies = |seed| {
        let mut sim = Setup::new(Link::rtt_ms(20).loss(0.05)).seed(seed).start();
        sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 4).count(50));
        sim.settle();
        sim.latencies(Qp::FIRST).to_vec()
    };
    assert_eq!(latencies(7), latencies(7));
    assert_ne!(latencies(7), latencies(8));
}
