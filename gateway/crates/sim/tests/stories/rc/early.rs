//! Early completion: its barrier, its rules and its bounds.

use super::*;

#[derive(Clone, Copy, Debug)]
enum Done {
    Relayed(Signal),
    OnAnotherQp(Op),
    /// The receiver polls the sender's memory.
    Polled,
}

/// Returns once the news is at host B.
fn say(sim: &mut Sim, done: Done, other: Qp) {
    match done {
        Done::Relayed(signal) => loop {
            let sent = sim.signal(HostId::A, HostId::B, signal);
            if sim.run_at_most(secs(1), |sim| sim.arrival(sent).is_some()) {
                break;
            }
        },
        Done::OnAnotherQp(op) => {
            let work = sim.post(other, op, 8);
            sim.run_until(|sim| sim.is_executed(work));
        }
        Done::Polled => {
            let read = sim.post(other.peer(), Op::Read, 8);
            assert_eq!(sim.wait_for(read), Status::Success);
        }
    }
}

const WAYS: [Done; 7] = [
    Done::Relayed(Signal::Tcp),
    Done::Relayed(Signal::Ud),
    Done::Relayed(Signal::Uc),
    Done::OnAnotherQp(Op::Send),
    Done::OnAnotherQp(Op::Write),
    Done::OnAnotherQp(Op::FetchAdd(1)),
    Done::Polled,
];

#[test]
fn done_never_arrives_before_the_data() {
    for mode in MODES {
        let mut sim = Setup::new(wan().loss(0.02)).completion(mode).start();
        let other = sim.add_qp();
        let mut early_rounds = 0;
        for done in WAYS.into_iter().cycle().take(if mode == Completion::Early { 140 } else { 21 }) {
            let write = sim.post_write(4 * MIB);
            assert_eq!(sim.wait_for(write), Status::Success);
            early_rounds += u32::from(!sim.is_executed(write));
            say(&mut sim, done, other);
            assert!(sim.is_executed(write), "{done:?}");
        }
        assert_eq!(early_rounds, if mode == Completion::Early { 140 } else { 0 });
        assert_eq!(sim.qp_stats(other).timeouts, 0);
    }
}

#[test]
fn the_barrier_survives_a_far_restart() {
    for done in WAYS {
        let mut sim = Setup::new(wan()).early().start();
        let other = sim.add_qp();
        [Qp::FIRST, other].into_iter().for_each(|qp| pair(&mut sim, qp));
        sim.kill_gateway_for(Site::B, ms(300));
        let write = sim.post_write(900 * KIB);
        sim.wait_for(write);
        say(&mut sim, done, other);
        assert!(sim.is_executed(write), "{done:?}");
    }
}

#[test]
fn a_disconnect_waits_for_early_sends() {
    let mut sim = Setup::new(wan()).early().qp(qp().cm(4420)).start();
    sim.start(Qp::FIRST, Workload::new(Op::Send, MIB, 2).count(4));
    sim.finish(Qp::FIRST);
    assert!(sim.bytes_at_risk(Qp::FIRST) > 0);
    sim.disconnect(Qp::FIRST);
    sim.run_until(|sim| sim.is_closed(Qp::FIRST.peer()));
    assert_eq!(sim.bytes_at_risk(Qp::FIRST), 0);
}

#[test]
fn a_send_without_a_receive_buffer_holds_nothing_back() {
    let mut sim = Setup::new(wan()).early().qp(qp().receives(0)).start();
    pair(&mut sim, Qp::FIRST);
    let send = sim.post(Qp::FIRST, Op::Send, KIB);
    sim.wait_for(send);
    let please_receive = sim.signal(HostId::A, HostId::B, Signal::Tcp);
    assert!(sim.run_until(|sim| sim.arrival(please_receive).is_some()) < ms(30));
    sim.post_receives(Qp::FIRST, 1);
    sim.settle();
    assert!(sim.is_executed(send));
}

#[test]
fn a_flow_that_blocks_the_barrier_fails_first() {
    let mut sim = Setup::new(wan()).early().qp(qp().receives(0)).start();
    pair(&mut sim, Qp::FIRST);
    sim.post(Qp::FIRST, Op::Send, KIB);
    let stuck = sim.post_write(64 * KIB);
    sim.wait_for(stuck);
    let done = sim.signal(HostId::A, HostId::B, Signal::Tcp);
    assert!(sim.run_until(|sim| sim.arrival(done).is_some()) < secs(3));
    assert_eq!(failures(&sim), [(Failure::BarrierTimeout, u64::from(65 * KIB))]);
    sim.post_receives(Qp::FIRST, 1);
    sim.settle();
    assert!(!sim.is_executed(stuck));
}

#[test]
fn the_barrier_concerns_only_its_own_host_pair() {
    let mut sim = Setup::new(wan()).early().start();
    let bystander = sim.add_host(Site::A, Profile::NIC);
    sim.start(Qp::FIRST, Workload::new(Op::Write, MIB, 16));
    sim.run_for(secs(2));
    let sent = [(bystander, Signal::Tcp), (HostId::A, Signal::Ping), (HostId::A, Signal::Tcp)]
        .map(|(from, signal)| sim.signal(from, HostId::B, signal));
    sim.run_for(ms(50));
    assert_eq!(sent.map(|sent| sim.arrival(sent).is_some()), [true, true, false]);
}

#[test]
fn a_new_qp_starts_behind_a_long_backlog() {
    let mut sim = Setup::new(Link::rtt_ms(300).mbps(50)).early().start();
    sim.start(Qp::FIRST, Workload::new(Op::Write, MIB, 32));
    sim.run_for(secs(6));
    let newcomer = sim.add_qp();
    let write = sim.post(newcomer, Op::Write, 8);
    sim.run_for(ms(700));
    assert_eq!(near_flow(&sim, newcomer).limit, Some(Limit::Barrier));
    assert!(sim.run_at_most(secs(3), |sim| sim.status(write) == Some(Status::Success)));
}

#[test]
fn several_qps_fill_the_link_through_the_barrier() {
    for (_, mut sim) in variants(Setup::new(wan().loss(0.01))).skip(2) {
        for _ in 0..16 {
            let qp = sim.add_qp();
            sim.start(qp, Workload::new(Op::Write, 64 * KIB, 16));
        }
        sim.run_for(secs(2));
        let goodput = sim.measure(secs(3));
        assert!(goodput > 0.9 * CAPACITY_BPS, "{goodput:.3e}");
        sim.settle();
    }
}

#[test]
fn bytes_at_risk_stay_within_a_few_round_trips() {
    for (_, mut sim) in variants(Setup::new(wan())).skip(2) {
        sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 400));
        sim.run_for(secs(3));
        let (shown, real) = (stats(&sim, Site::A).bytes_at_risk, sim.bytes_at_risk(Qp::FIRST));
        let products = shown as f64 / wan().bdp_bytes() as f64;
        assert!(
            real <= shown && (3.0..8.0).contains(&products),
            "{products} products; {shown} against {real}"
        );
        assert_eq!(near_flow(&sim, Qp::FIRST).bytes_at_risk, shown);
    }
}

/// Whether a WRITE on a paired flow completes before it has crossed the WAN.
fn completes_early(sim: &mut Sim, qp: Qp) -> bool {
    pair(sim, qp);
    sim.settle();
    let write = sim.post(qp, Op::Write, KIB);
    sim.wait_for(write);
    !sim.is_executed(write)
}

#[test]
fn the_first_matching_rule_picks_the_mode() {
    let mut sim = Sim::new(wan());
    let (trusted, target) = (sim.add_host(Site::A, Profile::NIC), sim.add_host(Site::B, Profile::NIC));
    let early = rc::Rule { completion: Completion::Early, ..rc::Rule::default() };
    let rules = vec![
        rc::Rule { dscps: vec![10], ..rc::Rule::default() },
        rc::Rule { hosts: vec![sim.address(trusted).into()], ..early.clone() },
        rc::Rule { ports: vec![4420..=4421], ..early.clone() },
        rc::Rule { hosts: vec![sim.address(target).into()], dscps: vec![26], ..early },
    ];
    [Site::A, Site::B]
        .into_iter()
        .for_each(|site| sim.reconfigure(site, |config| config.rc.rules = rules.clone()));
    let cases = [
        (HostId::A, HostId::B, qp(), None),
        (trusted, HostId::B, qp().dscp(10), Some(0)),
        (trusted, HostId::B, qp(), Some(1)),
        (HostId::A, HostId::B, qp().cm(4421), Some(2)),
        (HostId::A, HostId::B, qp().cm(4422), None),
        (HostId::A, target, qp().dscp(26), Some(3)),
        (HostId::A, HostId::B, qp().dscp(26), None),
    ];
    for (from, to, options, rule) in cases {
        let qp = sim.connect(from, to, options);
        for end in [qp, qp.peer()] {
            assert_eq!(completes_early(&mut sim, end), rule > Some(0), "rule {rule:?}");
        }
        let flow = near_flow(&sim, qp);
        assert_eq!((flow.rule, flow.port), (rule, options.cm_port));
    }
}

#[test]
fn a_port_rule_does_not_outlive_its_connection() {
    let rule = rc::Rule { completion: Completion::Early, ports: vec![4420..=4420], ..rc::Rule::default() };
    let mut sim = Setup::new(wan()).configure(move |config| config.rc.rules = vec![rule.clone()]).start();
    let old = sim.connect(HostId::A, HostId::B, qp().cm(4420).qpns(100, 200));
    assert!(completes_early(&mut sim, old));
    sim.settle();
    [old, old.peer()].into_iter().for_each(|end| sim.destroy(end));
    sim.run_for(secs(1));
    for requester_qpn in [100, 101] {
        let new = sim.connect(HostId::A, HostId::B, qp().qpns(requester_qpn, 200));
        assert!(!completes_early(&mut sim, new));
        sim.disconnect(new);
        sim.run_for(secs(1));
    }
}

#[test]
fn running_flows_follow_a_change_of_mode() {
    let mut sim = Setup::new(wan()).early().start();
    sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 32));
    sim.run_for(secs(1));
    sim.reconfigure(Site::A, |config| config.rc.completion = Completion::Exact);
    sim.run_for(secs(1));
    assert_eq!((sim.bytes_at_risk(Qp::FIRST), stats(&sim, Site::A).bytes_at_risk), (0, 0));
    assert_eq!(near_flow(&sim, Qp::FIRST).completion, Completion::Exact);
    sim.settle();
    sim.run_for(ms(200));
    assert!(!completes_early(&mut sim, Qp::FIRST));

    sim.reconfigure(Site::A, |config| config.rc.completion = Completion::Early);
    sim.run_for(ms(200));
    assert!(completes_early(&mut sim, Qp::FIRST));
}
