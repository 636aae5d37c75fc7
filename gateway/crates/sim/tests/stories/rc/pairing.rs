//! Finding each flow's requester, when PSNs prove nothing.

use super::*;

/// As UCX makes them: neither PSNs nor ports tell them apart.
fn alike() -> QpOptions {
    qp().first_psn(0).with(|config| config.source_port = Some(0xc000))
}

fn at_psn_zero(sim: &mut Sim, count: usize) -> Vec<Qp> {
    (0..count).map(|_| sim.connect(HostId::A, HostId::B, alike())).collect()
}

fn is_paired_truly(sim: &Sim, qp: Qp) -> bool {
    near_flow(sim, qp).name.requester_qpn == Some(sim.qpn(qp).get())
}

#[test]
fn many_flows_from_psn_zero_pair_at_once() {
    for (_, mut sim) in variants(Setup::new(wan().loss(0.01))) {
        let qps = at_psn_zero(&mut sim, 64);
        for end in qps.iter().flat_map(|&qp| [qp, qp.peer()]) {
            sim.start(end, Workload::new(Op::Write, KIB, 2).count(16));
        }
        sim.run_for(ms(250));
        assert_eq!([Site::A, Site::B].map(|site| stats(&sim, site).unpaired_flows), [0, 0]);
        assert!(qps.iter().all(|&qp| is_paired_truly(&sim, qp)));
        sim.settle();
    }
}

#[test]
fn thousands_of_flows_with_derived_ports_pair_side_by_side() {
    let mut sim = Sim::new(wan());
    sim.tap(HostId::B, Direction::FromHost, |_| Verdict::Delay(ms(2)));
    let qps: Vec<_> = (0..4000).map(|_| sim.connect(HostId::A, HostId::B, qp().first_psn(0))).collect();
    for &qp in &qps {
        sim.post(qp, Op::Write, 8);
    }
    sim.run_for(ms(500));
    assert!(qps.iter().all(|&qp| sim.completions(qp) == 1));
}

#[test]
fn a_slow_responder_fails_no_flow_whose_port_is_derived() {
    let mut sim = Sim::new(wan());
    sim.tap(HostId::B, Direction::FromHost, |_| Verdict::Delay(ms(150)));
    let qps: Vec<_> = (0..16).map(|_| sim.connect(HostId::A, HostId::B, qp().first_psn(0))).collect();
    qps.iter().for_each(|&qp| sim.start(qp, Workload::new(Op::Write, KIB, 1).count(2)));
    sim.settle();
    assert!(qps.iter().all(|&qp| is_paired_truly(&sim, qp)));
}

#[test]
fn nothing_is_acknowledged_before_the_responder_has_answered() {
    let mut sim = Setup::new(wan()).early().start();
    sim.capture(HostId::A);
    sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 8));
    sim.run_for(ms(49));
    assert_eq!(received(&sim, HostId::A).count(), 0);
}

#[test]
fn a_late_answer_pairs_no_other_flow() {
    // Each answer to the first QP arrives when the second is probing, whose own answers take a moment.
    for delay_ms in [101, 105, 203, 305] {
        for (_, mut sim) in variants(Setup::new(wan())) {
            let qps = at_psn_zero(&mut sim, 2);
            let (slow, mut silent_for) = (sim.qpn(qps[0]), delay_ms / 100 - 1);
            sim.tap(HostId::B, Direction::FromHost, move |answer| {
                if answer.dest_qpn() == slow {
                    Verdict::Delay(ms(delay_ms))
                } else if silent_for > 0 {
                    silent_for -= 1;
                    Verdict::Drop
                } else {
                    Verdict::Delay(ms(10))
                }
            });
            qps.iter().for_each(|&qp| sim.start(qp, Workload::new(Op::Write, 8, 1).count(1)));
            sim.finish(qps[1]);
            assert!(is_paired_truly(&sim, qps[1]));
        }
    }
}

#[test]
fn a_responder_that_is_always_slow_still_pairs() {
    let mut sim = Sim::new(wan());
    sim.tap(HostId::B, Direction::FromHost, |_| Verdict::Delay(ms(150)));
    sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 2).count(4));
    sim.settle();
}

/// As in an overloaded guest: now and then the answers fall far behind, and slowly catch up.
#[test]
fn a_responder_that_keeps_stalling_pairs_no_flow_wrongly() {
    for seed in 0..150 {
        let mut sim = Setup::new(Link::rtt_ms(100)).hosts(Profile::SOFT_ROCE).start();
        sim.allow_failures();
        let (mut rng, mut delay_ms) = (fastrand::Rng::with_seed(seed), 0);
        // None, some or all of the ports are derived.
        let options = |index: u64| if index % 2 < seed % 3 { qp().first_psn(0) } else { alike() };
        let qps: Vec<_> = (0..16).map(|index| sim.connect(HostId::A, HostId::B, options(index))).collect();
        sim.tap(HostId::B, Direction::FromHost, move |_| {
            let stalls = rng.u64(..4 + seed % 30) == 0;
            delay_ms = if stalls {
                rng.u64(80..300 + seed % 5 * 200)
            } else {
                (delay_ms * 19 / 20).max(5 + seed % 40)
            };
            Verdict::Delay(ms(delay_ms))
        });
        let requests = [
            (Op::FetchAdd(1), 8),
            (Op::Read, 10_000),
            (Op::Write, 100),
            (Op::Write, 18_000),
            (Op::Write, 18_000),
        ];
        for (index, &qp) in qps.iter().enumerate() {
            for &(op, len) in requests.iter().cycle().skip(index * 3 + seed as usize).take(8) {
                sim.post(qp, op, len);
            }
        }
        for _ in 0..300 {
            sim.run_for(ms(20));
            for flow in sim.flows(Site::A) {
                let qp = qps.iter().find(|qp| sim.qpn(qp.peer()).get() == flow.name.responder_qpn).unwrap();
                assert!(flow.name.requester_qpn.is_none_or(|qpn| qpn == sim.qpn(*qp).get()), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_dead_responder_delays_other_flows_by_one_probe() {
    let mut sim = Sim::new(wan());
    let qps = at_psn_zero(&mut sim, 3);
    sim.destroy(qps[0].peer());
    let unrelated = sim.connect(HostId::A, HostId::B, qp().first_psn(0x80_0000));
    for qp in [qps[0], unrelated, qps[1], qps[2]] {
        sim.post(qp, Op::Write, 8);
    }
    sim.run_for(ms(160));
    assert!(sim.latency(unrelated, 1.0) < ms(55));
    assert!(qps[1..].iter().all(|&qp| sim.completions(qp) == 1 && is_paired_truly(&sim, qp)));
}

#[test]
fn a_new_flow_pairs_ahead_of_bulk_data() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        let host = sim.add_host(Site::A, Profile::NIC);
        sim.start(Qp::FIRST, Workload::new(Op::Write, MIB, 24));
        sim.run_for(secs(2));
        let newcomer = sim.connect(host, HostId::B, impatient(qp()));
        pair(&mut sim, newcomer);
        assert!(sim.latency(newcomer, 1.0) < ms(75), "{:?}", sim.latency(newcomer, 1.0));
    }
}

#[test]
fn a_flow_that_nobody_answers_stays_listed_between_its_resends() {
    let mut sim = Setup::new(wan()).qp(qp().with(|config| config.retry_count = 3)).start();
    sim.allow_failures();
    sim.tap(sim.host_of(Qp::FIRST.peer()), Direction::ToHost, |_| Verdict::Drop);
    let write = sim.post_write(8);
    while sim.status(write).is_none() {
        sim.run_for(ms(100));
        let [flow] = &sim.flows(Site::A)[..] else { panic!("one flow at {:?}", sim.now()) };
        assert!(matches!(flow.state, rc::FlowState::Pairing | rc::FlowState::Stalled), "{flow:?}");
    }
    assert!(stats(&sim, Site::A).flows_opened > 1);
    sim.run_for(secs(11));
    assert_eq!(sim.flows(Site::A), []);
}
