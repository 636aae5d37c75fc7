//! What takes hours or more: a peer that stays away, and a tunnel that just runs.

use farqp_sim::prelude::*;

#[test]
fn the_tunnel_is_up_within_two_seconds_of_its_peer_s_return() {
    // Either site is gone in turn, and so both the client and the server.
    for (gone, away) in [Site::A, Site::B].into_iter().flat_map(|site| [(site, secs(1)), (site, secs(1800))])
    {
        let mut sim = Setup::new(Link::rtt_ms(50)).start();
        sim.kill_gateway(gone);
        sim.run_for(away);
        sim.start_gateway(gone);
        let time = sim.run_until(|sim| [Site::A, Site::B].iter().all(|&site| sim.tunnel(site).tunnel.up));
        println!("{gone:?} away for {away:?}: up after {time:?}");
        assert!(time < secs(2));
        let write = sim.post_write(KIB);
        assert_eq!(sim.wait_for(write), Status::Success);
    }
}

#[test]
fn a_path_that_was_made_a_backup_can_be_cut_unnoticed() {
    let mut sim = Setup::new(Link::rtt_ms(20).mbps(50)).path(Link::rtt_ms(40).mbps(50)).start();
    sim.start(Qp::FIRST, Workload::bulk(Op::Write, MIB, 8 << 20));
    sim.run_for(secs(2));
    for site in [Site::A, Site::B] {
        sim.reconfigure(site, |tunnel| tunnel.tunnel.paths[0].backup = true);
    }
    sim.run_for(secs(2));
    let before = sim.measure(secs(2));
    sim.cut_path(0);
    assert!(sim.measure(secs(2)) > 0.95 * before && sim.longest_stall(Qp::FIRST) < ms(40));
}

/// `HOURS=24` runs a whole day.
#[test]
fn hours_of_traffic_and_qp_churn_never_pause_or_grow() {
    let hours: u64 =
        std::env::var("HOURS").map_or(2, |hours| hours.parse().expect("HOURS is a whole number"));
    let link = Link::rtt_ms(50);
    let mut sim = Setup::new(link.clone()).start();
    sim.start(Qp::FIRST, Workload::new(Op::Write, 4 * KIB, 64).every(ms(32)));
    sim.run_for(secs(10));
    let mut memory = Vec::new();
    for _ in 0..60 * hours {
        sim.reset_meters();
        let qp = sim.connect(HostId::A, HostId::B, QpOptions::default().cm(1));
        sim.start(qp, Workload::one_at_a_time(Op::Send, KIB).count(3));
        sim.finish(qp);
        sim.disconnect(qp);
        sim.run_for(secs(60));
        let slowest = sim.latency(Qp::FIRST, 1.0);
        assert!(slowest < 2 * link.rtt, "a WRITE took {slowest:?}");
        memory.push(sim.memory_bytes(Site::A) + sim.memory_bytes(Site::B));
    }
    let [first, last] = [&memory[..30], &memory[memory.len() - 30..]].map(|span| *span.iter().max().unwrap());
    let sessions = sim.tunnel(Site::A).tunnel.sessions;
    println!("{sessions} sessions; {first} bytes at most in the first half hour, and {last} in the last");
    assert!(last <= first + first / 10);
    assert_eq!(sessions, 1 + hours);
}
