//! Full tables, full memory, and neighbours that stall.

use farqp_engine::rc::DropReason;

use super::*;

fn start_many(sim: &mut Sim, count: usize, options: QpOptions, workload: Workload) -> Vec<Qp> {
    let qps: Vec<Qp> = (0..count).map(|_| sim.connect(HostId::A, HostId::B, options)).collect();
    qps.iter().for_each(|&qp| sim.start(qp, workload));
    qps
}

#[test]
fn a_lone_message_of_16_mib_is_accepted_whole() {
    for mode in MODES {
        let mut sim = Setup::new(wan()).completion(mode).start();
        sim.post_write(16 * MIB);
        sim.run_for(ms(20));
        assert!(near_flow(&sim, Qp::FIRST).held_memory_bytes > 16 << 20);
        sim.settle();
        assert_eq!(stats(&sim, Site::A).drops.values().sum::<u64>(), 0);
    }
}

#[test]
fn a_sender_is_slowed_by_cnps_and_naks_but_never_by_rnr() {
    let limit = 16 << 20;
    for mode in MODES {
        let options = qp().with(|config| config.rnr_retry_count = 0);
        let setup = Setup::new(wan()).completion(mode).qp(options);
        let mut sim = setup.configure(move |config| config.rc.memory_limit = limit).start();
        sim.start(Qp::FIRST, Workload::new(Op::Send, MIB, 64));
        sim.run_for(secs(1));
        let goodput = sim.measure(secs(3));
        assert!(goodput > 0.95 * CAPACITY_BPS, "{goodput:.3e}");
        let (host, near) = (sim.qp_stats(Qp::FIRST), stats(&sim, Site::A));
        assert!(
            host.cnps_received > 0 && host.sequence_naks_received > 0 && near.drops[DropReason::FlowFull] > 0
        );
        assert_eq!((host.rnr_naks_received, host.timeouts), (0, 0));
        assert!(sim.peak_memory_bytes(Site::A) < limit);
    }
}

#[test]
fn established_flows_keep_their_share_of_a_full_table() {
    let limit = 24 << 20;
    let setup = Setup::new(wan())
        .configure(move |config| (config.rc.max_flows, config.rc.memory_limit) = (16, limit));
    let mut sim = setup.start();
    sim.allow_failures();
    let workload = Workload::new(Op::Write, 64 * KIB, 16);
    let established = start_many(&mut sim, 16, qp(), workload);
    sim.run_for(secs(1));
    let refused = start_many(&mut sim, 16, qp(), workload);
    let total = sim.measure(secs(4));
    assert!(total > 0.95 * CAPACITY_BPS, "{total:.3e}");
    assert!(established.iter().all(|&qp| sim.goodput_bps(qp) > 0.8 * total / 16.0));
    assert!(refused.iter().all(|&qp| sim.delivered_bytes(qp) == 0));
    assert!(stats(&sim, Site::A).drops[DropReason::FlowTableFull] > 0);
    assert!(sim.peak_memory_bytes(Site::A) < limit);
}

#[test]
fn unpaired_flows_have_their_own_limit() {
    let mut sim = Setup::new(wan()).configure(|config| config.rc.max_unpaired_flows = 4).start();
    start_many(&mut sim, 12, qp(), Workload::one_at_a_time(Op::Write, 8).count(1));
    sim.run_for(ms(10));
    assert_eq!(
        (stats(&sim, Site::A).unpaired_flows, stats(&sim, Site::A).drops[DropReason::TooManyUnpaired]),
        (4, 8)
    );
    sim.settle();
}

#[test]
fn a_qp_stuck_in_rnr_costs_its_neighbour_under_five_percent() {
    for (profile, timer_code) in [(Profile::NIC, 0), (Profile::NIC, 1), (Profile::SOFT_ROCE, 12)] {
        let goodput = |stuck_qps| {
            let mut sim = Setup::new(wan()).hosts(profile).start();
            let options = qp()
                .receives(0)
                .with(|config| config.rnr_timer = farqp_wire::roce::RnrTimer::from_code(timer_code));
            start_many(&mut sim, stuck_qps, options, Workload::new(Op::Send, MIB, 8));
            sim.start(Qp::FIRST, Workload::new(Op::Write, 4 * MIB, 4));
            sim.run_for(secs(2));
            sim.measure(secs(4))
        };
        let (alone, beside) = (goodput(0), goodput(1));
        assert!(beside > 0.95 * alone, "{beside:.3e} against {alone:.3e}");
    }
}

#[test]
fn stalled_flows_never_take_all_the_memory() {
    let limit = 32 << 20;
    let mut sim = Setup::new(wan())
        .configure(move |config| (config.rc.memory_limit, config.tunnel.memory_limit) = (limit, limit))
        .start();
    let options = qp().receives(0).with(|config| config.rnr_timer = farqp_wire::roce::RnrTimer::from_code(0));
    for _ in 0..20 {
        start_many(&mut sim, 1, options, Workload::new(Op::Send, MIB, 20));
        sim.run_for(ms(100));
    }
    assert!(stats(&sim, Site::A).held_memory_bytes > limit / 2);
    sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 2).count(8));
    assert!(sim.run_at_most(secs(5), |sim| sim.completions(Qp::FIRST) == 8));
    assert!(stats(&sim, Site::A).held_memory_bytes < limit);
}

#[test]
fn idle_flows_are_forgotten_and_come_back() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        let before = [Site::A, Site::B].map(|site| sim.memory_bytes(site));
        for _ in 0..2 {
            sim.start(Qp::FIRST, Workload::new(Op::Read, 64 * KIB, 4).count(8));
            sim.settle();
            sim.run_for(secs(63));
            assert_eq!([Site::A, Site::B].map(|site| sim.flows(site).len()), [0, 0]);
        }
        let after = [Site::A, Site::B].map(|site| sim.memory_bytes(site));
        assert!(
            after.iter().zip(before).all(|(&after, before)| after <= before + 32_768),
            "{after:?}, {before:?}"
        );
    }
}

#[test]
fn the_far_gateway_has_a_flow_limit_of_its_own() {
    let mut sim = Setup::new(wan()).configure_at(Site::B, |config| config.rc.max_flows = 2).start();
    sim.allow_failures();
    let qps = start_many(&mut sim, 3, impatient(qp()), Workload::one_at_a_time(Op::Write, 8).count(1));
    sim.settle();
    assert_eq!(qps.iter().filter_map(|&qp| sim.failure(qp)).collect::<Vec<_>>(), [Status::RetryExceeded]);
    assert!(stats(&sim, Site::B).drops[DropReason::FlowTableFull] > 0);
}

#[test]
fn cm_is_refused_until_there_is_a_session() {
    let mut sim = Setup::new(wan()).qp(qp().cm(4420)).start_cold();
    sim.run_until(|sim| sim.is_connected(Qp::FIRST));
    assert_eq!(stats(&sim, Site::A).drops[DropReason::CmQueueFull], 1);
}
