//! The tunnel finds a link's rate quickly, and takes no more.

use farqp_engine::tunnel::CongestionState;
use farqp_sim::prelude::*;

use super::*;

/// The number of the first round trip that delivers 90% of `steady_bps`, counting from 1.
fn rounds_to_reach(sim: &mut Sim, link: &Link, steady_bps: f64) -> u32 {
    (1..100).find(|_| sim.measure(link.rtt) >= 0.9 * steady_bps).expect("the link fills")
}

#[test]
fn fills_the_link_within_twelve_round_trips_and_two_after_a_pause() {
    let link = Link::rtt_ms(100).mbps(1000);
    let mut sim = Sim::new(link.clone());
    sim.start(Qp::FIRST, bulk(&link));
    let cold = rounds_to_reach(&mut sim, &link, capacity_bps(&link));
    sim.run_for(secs(2));
    sim.settle();
    sim.run_for(secs(5));
    sim.start(Qp::FIRST, bulk(&link));
    let warm = rounds_to_reach(&mut sim, &link, capacity_bps(&link));
    println!("{cold} round trips from cold, {warm} after a pause");
    assert!(cold <= 12 && warm <= 2);
}

#[test]
fn alone_it_keeps_the_queue_short_and_drops_nothing() {
    for link in links() {
        let mut sim = with_bulk(Setup::new(link.clone()), &link);
        assert!(sim.measure(20 * link.rtt) > 0.99 * capacity_bps(&link));
        assert!(sim.queue_delay(0, 0.99) < link.rtt / 8, "{}: {:?}", name(&link), sim.queue_delay(0, 0.99));
        assert_eq!(sim.wan_stats(0, Way::Forward).queue_drops, 0);
    }
}

#[test]
fn goodput_never_falls_as_load_rises_on_a_shallow_buffer() {
    let link = Link::rtt_ms(200).buffer(ms(5));
    let mut sim = Sim::new(link.clone());
    let (mut best, mut overflowed) = (0.0, 0);
    for percent in [10, 50, 80, 100, 150, 200] {
        let interval = Duration::from_secs_f64(
            8.0 * f64::from(64 * KIB) / capacity_bps(&link) * 100.0 / f64::from(percent),
        );
        sim.start(Qp::FIRST, Workload::bulk(Op::Write, 64 * KIB, 8 * link.bdp_bytes()).every(interval));
        let (goodput, parity) = parity_share(&mut sim, |sim| {
            sim.run_for(secs(5));
            overflowed += sim.wan_stats(0, Way::Forward).queue_drops;
            steady_goodput_bps(sim, secs(15))
        });
        println!("{percent}% offered: {:.3} of capacity, parity {parity:.4}", goodput / capacity_bps(&link));
        // Each try for more moves a full link's goodput by a percent or two.
        assert!(goodput > 0.97 * best && parity < 0.01);
        best = f64::max(best, goodput);
    }
    assert!(best > 0.85 * capacity_bps(&link) && overflowed > 0);
}

#[test]
fn never_floods_a_short_link_with_a_small_buffer() {
    let mut misses = Misses::default();
    let shallow = [1, 2, 3, 5, 10].map(|rtt_ms| Link::rtt_ms(rtt_ms).buffer(ms(1)));
    for link in [Link::new(Duration::from_micros(500)), Link::rtt_ms(1).mbps(20)].into_iter().chain(shallow) {
        let mut sim = with_bulk(Setup::new(link.clone()), &link);
        let (share, caused) =
            (sim.measure(secs(3)) / capacity_bps(&link), sim.wan_stats(0, Way::Forward).congestion_loss());
        let measured = format!("{}: {share:.3} of capacity, causing {caused:.4}", name(&link));
        misses.check(share > 0.9 && caused < 0.01, measured);
    }
    misses.assert_none();
}

#[test]
fn stays_under_a_policer_whatever_its_bucket() {
    let mut misses = Misses::default();
    for (bucket_bytes, loss) in [(64_000, 0.0), (64_000, 0.02), (16_000, 0.0), (500_000, 0.0)] {
        let link = Link::rtt_ms(50).policer(40, bucket_bytes).loss(loss);
        let mut sim = Sim::new(link.clone());
        sim.start(Qp::FIRST, bulk(&link));
        sim.run_for(secs(5));
        let share = sim.measure(secs(40)) / capacity_bps(&link);
        let wire = sim.wan_stats(0, Way::Forward);
        let (sent, caused) = (wire.offered_bytes as f64 * 8.0 / 40.0 / 40e6, wire.congestion_loss());
        misses.check(
            share > 0.85 && sent < 1.1 && caused < 0.01,
            format!("bucket {bucket_bytes}, loss {loss}: {share:.3} of capacity, sends {sent:.3}, causes {caused:.4}"),
        );
        sim.run_until(|sim| path_stats(sim, 0).congestion == CongestionState::Policed);
    }
    misses.assert_none();
}

#[test]
fn slows_down_for_marks_before_anything_is_dropped() {
    let link = Link::rtt_ms(200).ecn_above(ms(3));
    let mut sim = with_bulk(Setup::new(link.clone()), &link);
    assert!(sim.measure(secs(20)) > 0.85 * capacity_bps(&link));
    assert!(sim.queue_delay(0, 0.5) < ms(3) && stats(&sim).datagrams.congestion_marked > 0);
    assert_eq!(sim.wan_stats(0, Way::Forward).queue_drops, 0);
}

#[test]
fn keeps_to_a_configured_rate() {
    let link = Link::rtt_ms(50);
    let capped =
        Setup::new(link.clone()).configure(|config| config.tunnel.paths[0].rate_bps = Some(30_000_000));
    let mut sim = with_bulk(capped, &link);
    sim.measure(secs(5));
    let wire = sim.wan_stats(0, Way::Forward);
    let sent_bps = (wire.offered_bytes - 14 * wire.offered) as f64 * 8.0 / 5.0;
    assert!((29.5e6..30.05e6).contains(&sent_bps) && path_stats(&sim, 0).rate_capped, "{sent_bps}");
}

#[test]
fn two_tunnels_share_a_bottleneck_equally() {
    for buffer in [ms(12), ms(50), ms(200)] {
        let link = Link::rtt_ms(50).mbps(100).buffer(buffer);
        let mut sim = with_bulk(Setup::new(link.clone()).tunnel_between(Site(2), Site(3)), &link);
        let late = sim.connect(HostId(2), HostId(3), QpOptions::default());
        sim.start(late, bulk(&link));
        let total = sim.measure(secs(60));
        let jain =
            total.powi(2) / (2.0 * (sim.goodput_bps(Qp::FIRST).powi(2) + sim.goodput_bps(late).powi(2)));
        assert!(jain > 0.95 && total > 0.95 * capacity_bps(&link), "{buffer:?}: {jain}");
    }
}

#[test]
fn follows_a_reroute_there_and_back() {
    let (short, long) = (Link::rtt_ms(20), Link::rtt_ms(120).mbps(100));
    let mut sim = with_bulk(Setup::new(short.clone()), &long);
    for link in [long, short] {
        sim.change_path(0, |_| link.clone());
        sim.run_for(secs(9));
        assert!(sim.measure(secs(1)) > 0.85 * capacity_bps(&link), "{}", name(&link));
        assert!(sim.measure(secs(20)) > 0.95 * capacity_bps(&link) && sim.queue_delay(0, 0.5) < link.rtt / 4);
    }
}

/// Each direction's round trips include the other's queue.
#[test]
fn bulk_both_ways_fills_both_directions() {
    let mut misses = Misses::default();
    for head_start in [ms(0), ms(150), secs(2), secs(30)] {
        let link = Link::rtt_ms(50);
        let (mut sim, ways) = (Sim::new(link.clone()), [Qp::FIRST, Qp::FIRST.peer()]);
        sim.start(ways[0], bulk(&link));
        sim.run_for(head_start);
        sim.start(ways[1], bulk(&link));
        sim.run_for(secs(1));
        for time in [secs(2), secs(8)] {
            sim.measure(time);
            let shares = ways.map(|qp| sim.goodput_bps(qp) / capacity_bps(&link));
            let holds = shares.iter().all(|&share| share > 0.95) && sim.queue_delay(0, 0.5) < link.rtt / 8;
            misses.check(holds, format!("{head_start:?} apart, over {time:?}: {shares:.3?}"));
        }
    }
    misses.assert_none();
}

#[test]
fn a_stall_changes_neither_the_round_trip_nor_the_rate() {
    let link = Link::rtt_ms(50);
    for is_busy in [false, true] {
        let mut sim =
            if is_busy { with_bulk(Setup::new(link.clone()), &link) } else { Sim::new(link.clone()) };
        sim.start(Qp::FIRST, bulk(&link));
        sim.stall_wan_for(ms(1000));
        sim.run_for(ms(1200));
        assert!(path_stats(&sim, 0).rtt_ms < 100.0, "{:?}", path_stats(&sim, 0));
        sim.run_for(secs(2));
        assert!(sim.measure(secs(1)) > 0.95 * capacity_bps(&link), "{:?}", path_stats(&sim, 0));
    }
}
