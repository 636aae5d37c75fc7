//! One QP over several paths, and paths that die, shrink or move.

use farqp_engine::Event;
use farqp_engine::tunnel::PathState;
use farqp_sim::prelude::*;

use super::*;

/// Rates of 3:2 that add up to the link's, at 40 and 70 ms, and one link as deep as both.
fn unequal_pair(link: &Link) -> ([Link; 2], Link) {
    let mbps = link.rate_bps / 1_000_000;
    ([Link::rtt_ms(40).mbps(mbps * 3 / 5), Link::rtt_ms(70).mbps(mbps * 2 / 5)], Link::rtt_ms(70).mbps(mbps))
}

fn over(paths: &[Link; 2]) -> Setup {
    Setup::new(paths[0].clone()).path(paths[1].clone())
}

fn payload_sent(sim: &Sim, path: usize) -> u64 {
    path_stats(sim, path).sent_bytes.payload
}

/// Restores a path, and returns how long it took to carry data again.
fn restore(sim: &mut Sim, path: usize) -> Duration {
    let (before, start) = (payload_sent(sim, path), sim.now());
    sim.restore_path(path);
    while payload_sent(sim, path) == before && sim.now() - start < secs(10) {
        sim.run_for(ms(10));
    }
    sim.now() - start
}

#[test]
fn one_qp_fills_two_paths_and_outlives_either() {
    let mut misses = Misses::default();
    for link in links().iter().step_by(3) {
        let (paths, both) = unequal_pair(link);
        let mut sim = with_bulk(over(&paths), &both);
        let share = sim.measure(secs(2)) / capacity_bps(&both);
        misses.check(share >= 0.95, format!("{}: {share:.3} of the sum", name(&both)));
        for path in 0..2 {
            sim.cut_path(path);
            sim.measure(secs(3));
            let (stall, unused) = (sim.longest_stall(Qp::FIRST), restore(&mut sim, path));
            let holds = stall <= ms(2 * 70 + 50) && unused <= secs(2);
            misses.check(
                holds,
                format!("path {path} cut: a stall of {stall:.0?}, used {unused:?} after its return"),
            );
            sim.run_for(secs(1));
        }
    }
    misses.assert_none();
}

#[test]
fn a_very_lossy_second_path_never_makes_things_worse() {
    let mut misses = Misses::default();
    for link in links().iter().step_by(3) {
        let ([first, second], both) = unequal_pair(link);
        for second in [second.clone(), Link { rtt: ms(30), ..second }].map(|link| link.loss(0.2)) {
            let setups = [Setup::new(first.clone()), over(&[first.clone(), second.clone()])];
            let [alone, paired] = setups.map(|setup| {
                let mut sim = with_bulk(setup, &both);
                let mbps = steady_goodput_bps(&mut sim, secs(3)) / 1e6;
                sim.settle();
                let p99s = [4 * KIB, MIB].map(|len| {
                    time_requests(&mut sim, Qp::FIRST, Op::Write, len, 100);
                    sim.latency(Qp::FIRST, 0.99)
                });
                (mbps, p99s)
            });
            let holds = paired.0 >= alone.0
                && paired.1.iter().zip(alone.1).all(|(&p99, alone)| p99 <= alone.mul_f64(1.02));
            misses.check(holds, format!("beside {}: {paired:.1?}, alone {alone:.1?}", name(&second)));
        }
    }
    misses.assert_none();
}

#[test]
fn bulk_adds_a_far_slower_path_and_lone_requests_avoid_it() {
    let paths = [Link::rtt_ms(120).mbps(30), Link::rtt_ms(20).mbps(150)];
    let both = Link::rtt_ms(120).mbps(180);
    let mut sim = with_bulk(over(&paths).early(), &both);
    assert!(sim.measure(secs(5)) > 0.95 * capacity_bps(&both));

    let mut sim = over(&paths).start();
    time_requests(&mut sim, Qp::FIRST, Op::Write, 64 * KIB, 100);
    assert!(sim.latency(Qp::FIRST, 1.0) < ms(30));
}

fn path_changes(sim: &Sim) -> Vec<(usize, bool)> {
    let changes = sim.events(Site::A).iter().filter_map(|(_, event)| match *event {
        Event::Path { index, up } => Some((index, up)),
        _ => None,
    });
    changes.collect()
}

#[test]
fn everything_goes_on_while_the_first_path_is_dead() {
    let link = Link::rtt_ms(50);
    for is_dead_at_start in [false, true] {
        let mut sim = over(&[link.clone(), link.clone()]).start_cold();
        if !is_dead_at_start {
            sim.wait_until_up();
            sim.start(Qp::FIRST, bulk(&link));
            sim.run_for(secs(2));
        }
        sim.cut_path(0);
        sim.wait_until_up();
        sim.start(Qp::FIRST, bulk(&link));
        sim.measure(secs(5));
        let sessions = stats(&sim).sessions;
        sim.rekey();
        let newcomer = sim.connect(HostId::A, HostId::B, QpOptions::default().cm(4420));
        let write = sim.post(newcomer, Op::Write, MIB);
        assert_eq!(sim.wait_for(write), Status::Success);
        sim.run_for(secs(25));
        assert!(sim.longest_stall(Qp::FIRST) < ms(500) && stats(&sim).sessions > sessions);

        assert!(restore(&mut sim, 0) < secs(2));
        let changes: Vec<bool> =
            path_changes(&sim).into_iter().filter(|change| change.0 == 0).map(|change| change.1).collect();
        assert_eq!(changes, if is_dead_at_start { &[true][..] } else { &[true, false, true] });
    }
}

#[test]
fn a_flapping_path_stalls_nothing_for_long() {
    let link = Link::rtt_ms(50);
    let mut sim = with_bulk(over(&[link.clone(), link.clone()]), &link);
    sim.reset_meters();
    for _ in 0..8 {
        sim.cut_path_for(0, secs(2));
        sim.run_for(secs(4));
    }
    assert!(
        sim.longest_stall(Qp::FIRST) < ms(500) && sim.goodput_bps(Qp::FIRST) > 1.25 * capacity_bps(&link)
    );
}

#[test]
fn a_backup_path_carries_data_only_while_it_must() {
    let link = Link::rtt_ms(50);
    let setup =
        over(&[link.clone(), Link::rtt_ms(20)]).configure(|config| config.tunnel.paths[1].backup = true);
    let mut sim = setup.start();
    sim.run_for(secs(1));
    sim.start(Qp::FIRST, bulk(&link));
    sim.run_for(secs(2));
    assert_eq!((payload_sent(&sim, 1), path_stats(&sim, 1).state), (0, PathState::Standby));
    sim.cut_path(0);
    assert!(sim.measure(secs(3)) > 0.8 * capacity_bps(&link));
    restore(&mut sim, 0);
    let carried = payload_sent(&sim, 1);
    assert!(sim.measure(secs(3)) > 0.9 * capacity_bps(&link) && payload_sent(&sim, 1) == carried);
}

#[test]
fn the_mtu_follows_a_black_hole_down_and_up() {
    let link = Link::rtt_ms(50).mtu(9000);
    let mut sim = with_bulk(Setup::new(link.clone()), &link);
    assert_eq!(path_stats(&sim, 0).mtu, 9000);
    sim.change_path(0, |link| link.mtu(1280));
    assert!(sim.measure(secs(60)) > 0.95 * capacity_bps(&link) && sim.longest_stall(Qp::FIRST) < ms(500));
    assert_eq!(path_stats(&sim, 0).mtu, 1280);
    sim.change_path(0, |link| link.mtu(9000));
    sim.settle();
    sim.run_for(secs(61));
    assert_eq!(path_stats(&sim, 0).mtu, 9000);
}

#[test]
fn a_peer_behind_nat_stays_reachable_and_is_followed() {
    // The seed decides which site starts handshakes.
    for seed in [1, 2] {
        let link = Link::rtt_ms(50);
        let mut sim = Setup::new(link.clone()).nat(secs(20)).seed(seed).start();
        for qp in [Qp::FIRST.peer(), Qp::FIRST] {
            sim.run_for(secs(300));
            let write = sim.post(qp, Op::Write, 4 * KIB);
            assert!(sim.run_at_most(ms(200), |sim| sim.status(write) == Some(Status::Success)));
        }
        [Qp::FIRST, Qp::FIRST.peer()].into_iter().for_each(|qp| sim.start(qp, bulk(&link)));
        sim.run_for(secs(2));
        let stalls = |sim: &mut Sim| {
            sim.measure(secs(8));
            sim.longest_stall(Qp::FIRST).max(sim.longest_stall(Qp::FIRST.peer()))
        };
        sim.nat(0).rebind();
        assert!(stalls(&mut sim) < secs(1));
        sim.nat(0).break_mappings();
        assert!((secs(1)..secs(5)).contains(&stalls(&mut sim)));
        sim.settle();
    }
}

#[test]
fn spraying_fills_a_bond() {
    let (bond, whole) = (Link::rtt_ms(50).mbps(50).bond(4), Link::rtt_ms(50));
    let share = |source_ports| {
        let setup = Setup::new(bond.clone())
            .early()
            .configure(move |config| config.tunnel.paths[0].source_ports = source_ports);
        let mut sim = with_bulk(setup, &whole);
        sim.run_for(secs(3));
        sim.measure(secs(10)) / capacity_bps(&whole)
    };
    let shares = [1, 32].map(share);
    assert!(shares[0] < 0.26 && shares[1] > 0.75, "{shares:?}");
}
