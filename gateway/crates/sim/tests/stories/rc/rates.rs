//! How fast flows go, and that the gateway names what holds them back.

use farqp_engine::tunnel::ClassConfig;

use super::*;

fn goodput(setup: Setup, workload: Workload, time: Duration) -> (f64, Sim) {
    let mut sim = setup.hosts(Profile::SOFT_ROCE).start();
    sim.start(Qp::FIRST, workload);
    sim.run_for(secs(2));
    (sim.measure(time), sim)
}

#[test]
fn a_small_window_costs_only_small_messages_in_exact() {
    for (rtt, op) in [Duration::from_micros(500), ms(50), ms(100)]
        .into_iter()
        .flat_map(|rtt| [(rtt, Op::Write), (rtt, Op::Send)])
    {
        let setup = Setup::new(Link::new(rtt));
        let small = Workload::new(op, 64 * KIB, 128);
        let (large, _) = goodput(setup.clone(), Workload::new(op, 16 * MIB, 4), secs(3));
        let (plain, _) = goodput(setup.clone().plain(), small, secs(2));
        let (exact, mut sim) = goodput(setup.clone(), small, secs(2));
        let (early, _) = goodput(setup.early(), small, secs(1));
        let figures = format!(
            "{op:?} at {rtt:?}: 16 MiB {large:.3e}, plain {plain:.3e}, exact {exact:.3e}, early {early:.3e}"
        );
        assert!(large >= 0.8 * CAPACITY_BPS, "{figures}");
        assert!(exact >= 0.95 * plain.min(CAPACITY_BPS), "{figures}");
        assert!(early >= 0.85 * CAPACITY_BPS, "{figures}");
        let limit = if rtt < ms(1) { Limit::Wan } else { Limit::HostWindow };
        assert_eq!(usual_limit(&mut sim, Qp::FIRST), Some(limit), "{figures}");
    }
}

#[test]
fn reads_go_as_fast_as_their_depth_allows() {
    for depth in [1, 16] {
        let options = qp().with(|config| config.read_depth = depth);
        let mut sim = Setup::new(wan().loss(0.01)).qp(options).start();
        fn post_mixed(sim: &mut Sim, rounds: u32) {
            for _ in 0..rounds {
                sim.post(Qp::FIRST, Op::Read, 16 * KIB);
                sim.post(Qp::FIRST, Op::Write, 8);
            }
        }
        post_mixed(&mut sim, 130 * u32::from(depth));
        sim.run_for(secs(1));
        let best_bps = f64::from(depth) * 16384.0 * 8.0 / 0.05;
        let share = sim.measure(secs(4)) / best_bps;
        assert!(share >= 0.85, "{share} at depth {depth}");
        assert_eq!(usual_limit(&mut sim, Qp::FIRST), Some(Limit::ReadDepth));
        sim.settle();
        // Each READ was executed once, so its data is as new as on a LAN.
        assert_eq!(sim.qp_stats(Qp::FIRST.peer()).duplicates_received, 0);
    }
}

#[test]
fn marks_are_kept_and_pick_the_class() {
    let class = ClassConfig {
        name: "urgent".into(),
        dscps: vec![26],
        weight: 1,
        priority: true,
        reserved_bps: None,
        duplicate: false,
    };
    let mut sim =
        Setup::new(wan()).configure(move |config| config.tunnel.classes = vec![class.clone()]).start();
    sim.start(Qp::FIRST, Workload::new(Op::Write, MIB, 16));
    let host = sim.add_host(Site::A, Profile::NIC);
    let target = sim.add_host(Site::B, Profile::NIC);
    let marked = sim.connect(host, target, QpOptions { peer_dscp: Some(0), ..qp().dscp(26) });
    sim.run_for(secs(2));
    [host, target].into_iter().for_each(|host| sim.capture(host));
    sim.start(marked, Workload::one_at_a_time(Op::Write, 4 * KIB).count(100));
    sim.finish(marked);
    assert!(sim.latency(marked, 0.99) < ms(75), "{:?}", sim.latency(marked, 0.99));
    assert!(received(&sim, host).all(|ack| ack.ip().dscp() == 0));

    let long = sim.post(marked, Op::Write, 2 * MIB);
    sim.wait_for(long);
    assert!(received(&sim, target).all(|request| request.ip().dscp() == 26));
    assert!(received(&sim, host).any(|local_ack| local_ack.ip().dscp() == 26));
    let flow = near_flow(&sim, marked);
    assert_eq!((flow.request_dscp, flow.response_dscp), (26, Some(0)));
}

#[test]
fn requesters_share_a_slow_responder() {
    let port = Link::lan().mbps(50).buffer_bytes(32 * 4200);
    for (port, is_marking) in [(port.clone(), false), (port.ecn_above(ms(8)), true)] {
        let mut sim = Sim::new(wan());
        sim.set_lan(HostId::B, port);
        let qps: Vec<Qp> = (0..8)
            .map(|_| {
                let host = sim.add_host(Site::A, Profile::NIC);
                sim.connect(host, HostId::B, qp())
            })
            .collect();
        qps.iter().for_each(|&qp| sim.start(qp, Workload::new(Op::Write, 64 * KIB, 16)));
        sim.run_for(secs(5));
        let total = sim.measure(secs(40));
        let shares: Vec<f64> = qps.iter().map(|&qp| sim.goodput_bps(qp) * 8.0 / total).collect();
        assert!(total >= 0.85 * 50e6, "{total:.3e} b/s, marking: {is_marking}");
        assert!(shares.iter().all(|share| (0.8..=1.2).contains(share)), "{shares:?}, marking: {is_marking}");

        let port = sim.lan(HostId::B, Direction::ToHost).stats();
        let far = stats(&sim, Site::B);
        assert!(if is_marking { far.cnps_received > 0 } else { port.queue_drops > 0 && far.lan_resends > 0 });
        let crossed = sim.wan_stats(0, Way::Forward).offered_bytes as f64 * 8.0 / 40.0;
        assert!(crossed < total * 1.2, "{crossed:.3e} b/s crossed the WAN");
        assert_eq!(usual_limit(&mut sim, qps[0]), Some(Limit::FarLan));
    }
}

#[test]
fn the_other_limits_are_named() {
    let mut sim = Sim::new(wan());
    sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 2));
    sim.run_for(secs(1));
    assert_eq!(usual_limit(&mut sim, Qp::FIRST), Some(Limit::Application));

    sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 128));
    sim.run_for(secs(2));
    assert_eq!(usual_limit(&mut sim, Qp::FIRST), Some(Limit::Wan));
    let (shown, real) = (near_flow(&sim, Qp::FIRST).goodput_bps as f64, sim.measure(secs(1)));
    assert!((0.9..1.1).contains(&(shown / real)), "{shown} against {real}");

    let starved = sim.connect(HostId::A, HostId::B, qp().receives(1));
    sim.start(starved, Workload::new(Op::Send, KIB, 4));
    sim.run_for(secs(1));
    assert_eq!(usual_limit(&mut sim, starved), Some(Limit::Receiver));
}

#[test]
fn a_long_message_keeps_an_impatient_requester_waiting() {
    let mut sim = Setup::new(Link::rtt_ms(100).mbps(50)).qp(impatient(qp())).start();
    let write = sim.post_write(16 * MIB);
    assert_eq!(sim.wait_for(write), Status::Success);
    assert!(sim.latency(Qp::FIRST, 1.0) < ms(3800), "{:?}", sim.latency(Qp::FIRST, 1.0));
}
