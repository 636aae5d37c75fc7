//! The padding with which `farqp netcheck` and `farqp bench` measure a path, at their own timing.

use farqp_engine::tunnel::CongestionState;

use super::*;

/// Loads one path. Over the second half: the Mb/s that arrived, and the share of the time it was policed.
fn load(sim: &mut Sim, path: usize, source_ports: Option<u8>, time: Duration) -> (f64, f64) {
    const READINGS: u32 = 15;
    sim.set_test_load(path, source_ports, time);
    sim.run_for(time / 2);
    let (before, mut policed) = (path_stats(sim, path).datagrams.arrived_bytes, 0.0);
    for _ in 0..READINGS {
        sim.run_for(time / 2 / READINGS);
        policed += f64::from(path_stats(sim, path).congestion == CongestionState::Policed);
    }
    let bytes = path_stats(sim, path).datagrams.arrived_bytes - before;
    (bytes as f64 * 16e-6 / time.as_secs_f64(), policed / f64::from(READINGS))
}

fn idle(setup: Setup) -> Sim {
    let mut sim = setup.start();
    sim.run_for(secs(2));
    sim
}

#[test]
fn it_tells_a_policer_from_a_slow_or_lossy_link() {
    let (fast, slow) = (Link::rtt_ms(50), Link::rtt_ms(50).mbps(40));
    for (link, is_policed) in
        [(fast.policer(40, 64_000), true), (slow.clone().loss(0.02), false), (slow, false)]
    {
        let (mbps, policed) = load(&mut idle(Setup::new(link)), 0, None, secs(6));
        println!("{mbps:.1} Mb/s, policed for {policed:.2} of the time");
        assert!((36.0..41.0).contains(&mbps) && (policed >= 1.0 / 3.0) == is_policed);
    }
}

#[test]
fn it_shows_what_spraying_would_gain_and_leaves_the_path_as_it_was() {
    let mut sim = idle(Setup::new(Link::rtt_ms(50).mbps(50).bond(4)));
    let rates = [None, Some(16), None].map(|ports| load(&mut sim, 0, ports, secs(3)).0);
    println!("{rates:.1?} Mb/s");
    assert!(rates[1] > 100.0 && [rates[0], rates[2]].iter().all(|mbps| (45.0..51.0).contains(mbps)));
    sim.run_for(secs(1));
    sim.reset_meters();
    sim.run_for(secs(1));
    assert!(sim.wan_stats(0, Way::Forward).offered_bytes < 20_000);
}

#[test]
fn it_yields_to_real_traffic() {
    let link = Link::rtt_ms(50).mbps(100);
    let mut sim = idle(Setup::new(link.clone()));
    sim.set_test_load(0, None, secs(60));
    time_requests(&mut sim, Qp::FIRST, Op::Write, 4 * KIB, 50);
    let latency = sim.latency(Qp::FIRST, 0.99);
    sim.start(Qp::FIRST, bulk(&link));
    sim.run_for(secs(1));
    let share = sim.measure(secs(3)) / capacity_bps(&link);
    println!("small WRITEs take {latency:?}, and bulk gets {share:.3} of the capacity");
    assert!(latency < link.rtt.mul_f64(1.3) && share > 0.95);
}

#[test]
fn it_reaches_a_backup_path() {
    let setup = Setup::new(Link::rtt_ms(50)).path(Link::rtt_ms(80).mbps(30));
    let mut sim = idle(setup.configure(|config| config.tunnel.paths[1].backup = true));
    let (mbps, _) = load(&mut sim, 1, None, secs(6));
    assert!((27.0..30.5).contains(&mbps), "{mbps} Mb/s");
}
