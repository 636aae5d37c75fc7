//! Who gets a full link.

use farqp_engine::tunnel::ClassConfig;
use farqp_sim::prelude::*;

use super::*;

fn with_classes(setup: Setup, classes: Vec<ClassConfig>) -> Setup {
    setup.configure(move |config| config.tunnel.classes = classes.clone())
}

fn marked(sim: &mut Sim, dscp: u8) -> Qp {
    let host = sim.add_host(Site::A, Profile::NIC);
    sim.connect(host, HostId::B, QpOptions::default().dscp(dscp))
}

#[test]
fn a_small_flow_does_not_wait_for_bulk() {
    let mut misses = Misses::default();
    for link in links().into_iter().flat_map(|link| [link.clone(), link.loss(0.01)]) {
        let mut sim = with_bulk(Setup::new(link.clone()), &link);
        let small = sim.add_qp();
        time_requests(&mut sim, small, Op::Write, 4 * KIB, 100);
        let rtts = sim.latency(small, 0.99).div_duration_f64(link.rtt);
        let fill = sim.goodput_bps(Qp::FIRST) / capacity_bps(&link);
        misses.check(
            rtts <= 1.25 && fill > 0.9,
            format!("{}: p99 {rtts:.2} RTTs, link {fill:.2} full", name(&link)),
        );
    }
    misses.assert_none();
}

#[test]
fn classes_share_by_weight() {
    let mut misses = Misses::default();
    for link in links() {
        let weights = [1, 2, 5];
        let class =
            |weight: u8| ClassConfig { weight: weight.into(), ..ClassConfig::new("class", &[weight]) };
        let mut sim = with_classes(Setup::new(link.clone()), weights.map(class).into()).start();
        let qps = weights.map(|weight| marked(&mut sim, weight));
        qps.into_iter().for_each(|qp| sim.start(qp, bulk(&link)));
        sim.run_for((25 * link.rtt).max(secs(1)));
        let total = sim.measure((10 * link.rtt).max(secs(1)));
        let shares = [0, 1, 2].map(|at| sim.goodput_bps(qps[at]) / total * 8.0 / f64::from(weights[at]));
        let holds =
            shares.iter().all(|share| (share - 1.0).abs() <= 0.05) && total > 0.95 * capacity_bps(&link);
        misses.check(holds, format!("{}: {shares:.3?} of their due", name(&link)));
    }
    misses.assert_none();
}

#[test]
fn a_reserved_rate_holds_beside_a_hundred_bulk_flows() {
    let mut misses = Misses::default();
    for link in links() {
        let reserved_bps = link.rate_bps * 6 / 10;
        let classes = vec![
            ClassConfig { reserved_bps: Some(reserved_bps), ..ClassConfig::new("storage", &[10]) },
            ClassConfig { weight: 100, ..ClassConfig::new("bulk", &[0]) },
        ];
        let mut sim = with_classes(Setup::new(link.clone()), classes).start();
        let storage = marked(&mut sim, 10);
        sim.start(storage, bulk(&link));
        for _ in 0..100 {
            let qp = sim.add_qp();
            sim.start(qp, Workload::bulk(Op::Write, 64 * KIB, link.bdp_bytes() / 12));
        }
        sim.run_for((25 * link.rtt).max(secs(1)));
        let total = sim.measure((10 * link.rtt).max(Duration::from_secs_f64(1e9 / link.rate_bps as f64)));
        // The rate counts whole IP packets.
        let share = sim.goodput_bps(storage) * 4140.0 / 4096.0 / reserved_bps as f64;
        let holds = (1.0..1.05).contains(&share) && total > 0.95 * capacity_bps(&link);
        misses.check(
            holds,
            format!("{}: {share:.3} of the reserved rate, {:.1} Mb/s in all", name(&link), total / 1e6),
        );
    }
    misses.assert_none();
}

#[test]
fn priority_goes_first() {
    let link = Link::rtt_ms(50);
    let urgent = ClassConfig { priority: true, ..ClassConfig::new("urgent", &[46]) };
    let mut sim = with_bulk(with_classes(Setup::new(link.clone()), vec![urgent]), &link);
    let qp = marked(&mut sim, 46);
    sim.start(qp, bulk(&link));
    sim.run_for(secs(2));
    sim.measure(secs(1));
    assert!(sim.goodput_bps(qp) > 0.98 * capacity_bps(&link));
}

#[test]
fn a_duplicated_class_loses_no_time_when_either_path_is_cut() {
    let mut misses = Misses::default();
    for (link, cut) in links().into_iter().flat_map(|link| [(link.clone(), 0), (link, 1)]) {
        let both_ways = ClassConfig { duplicate: true, ..ClassConfig::new("both", &[0]) };
        let mut sim = with_classes(Setup::new(link.clone()).path(link.clone()), vec![both_ways]).start();
        sim.start(Qp::FIRST, Workload::new(Op::Write, 4 * KIB, 100).every(link.rtt / 10));
        sim.run_for(10 * link.rtt);
        sim.measure(10 * link.rtt);
        let before = sim.latency(Qp::FIRST, 1.0);
        sim.cut_path(cut);
        sim.measure(secs(3));
        let after = sim.latency(Qp::FIRST, 1.0);
        let holds = after <= before.mul_f64(1.02) && sim.wan_stats(cut, Way::Forward).cut_off > 0;
        misses
            .check(holds, format!("{}, path {cut} cut: slowest {before:.2?}, then {after:.2?}", name(&link)));
    }
    misses.assert_none();
}
