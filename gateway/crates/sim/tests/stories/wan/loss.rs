//! Loss costs bulk only its own share, and costs a lone request next to nothing.

use farqp_engine::tunnel::Fec;
use farqp_sim::prelude::*;

use super::*;

/// Long enough for a thousand bursts at 5%, and for many lumps.
fn measuring_time(link: &Link) -> Duration {
    (60 * link.rtt).max(Duration::from_secs_f64(400_000.0 * 1514.0 * 8.0 / link.rate_bps as f64))
}

#[test]
fn bulk_loses_only_what_the_link_loses() {
    let mut misses = Misses::default();
    for clean in links() {
        let mut sim = with_bulk(Setup::new(clean.clone()), &clean);
        let lossless = sim.measure((10 * clean.rtt).max(secs(1)));
        let parity = stats(&sim).sent_bytes.parity;
        misses.check(
            parity == 0,
            format!("{}: {:.1} Mb/s, {parity} bytes of parity", name(&clean), lossless / 1e6),
        );
        for (loss, least) in [(0.01, 0.98), (0.05, 0.935), (0.1, 0.88)] {
            for link in [clean.clone().loss(loss), clean.clone().loss(loss).in_bursts_of(20)] {
                let mut sim = with_bulk(Setup::new(link.clone()), &link);
                let (goodput, parity) =
                    parity_share(&mut sim, |sim| steady_goodput_bps(sim, measuring_time(&link)));
                let share = goodput / lossless;
                let measured = format!("{}: {share:.3} of lossless, parity {parity:.4}", name(&link));
                misses.check(share >= least && parity < 0.01, measured);
            }
        }
    }
    misses.assert_none();
}

fn p99(setup: Setup, op: Op, len: u32) -> Duration {
    let mut sim = setup.start();
    time_requests(&mut sim, Qp::FIRST, op, len, 300);
    sim.latency(Qp::FIRST, 0.99)
}

#[test]
fn a_lone_request_takes_hardly_longer_under_loss() {
    let mut misses = Misses::default();
    for clean in links() {
        for (op, len) in
            [Op::Write, Op::Read].into_iter().flat_map(|op| [4 * KIB, 64 * KIB, MIB].map(|len| (op, len)))
        {
            let lossless = p99(Setup::new(clean.clone()), op, len);
            let ratios = |lossy: fn(Link) -> Link| {
                [0.01, 0.05].map(|loss| {
                    p99(Setup::new(lossy(clean.clone().loss(loss))), op, len).div_duration_f64(lossless)
                })
            };
            let (single, bursts) = (ratios(|link| link), ratios(|link| link.in_bursts_of(20)));
            misses.check(
                single.iter().all(|&ratio| ratio <= 1.25),
                format!(
                    "{}, {op:?} of {len}: p99 {lossless:.1?}, times {single:.2?} at 1% and 5%, {bursts:.2?} in bursts",
                    name(&clean)
                ),
            );
        }
    }
    misses.assert_none();
}

#[test]
fn without_parity_a_loss_costs_a_round_trip() {
    let setup = Setup::new(Link::rtt_ms(50).loss(0.01));
    assert!(p99(setup.clone(), Op::Write, 64 * KIB) < ms(75));
    assert!(p99(setup.configure(|config| config.tunnel.fec = Fec::Off), Op::Write, 64 * KIB) > ms(100));
}

#[test]
fn early_bulk_gets_what_loss_leaves_and_parity_ends_with_the_loss() {
    for loss in [0.001, 0.01, 0.05] {
        for link in [Link::rtt_ms(50).loss(loss), Link::rtt_ms(50).loss(loss).in_bursts_of(20)] {
            let mut sim = with_bulk(Setup::new(link.clone()).early(), &link);
            let share = steady_goodput_bps(&mut sim, secs(5)) / (capacity_bps(&link) * (1.0 - loss));
            assert!(share >= 0.9 && stats(&sim).datagrams.lost > 0, "{}: {share}", name(&link));

            sim.start(Qp::FIRST, Workload::new(Op::Write, 64 * KIB, 1).every(ms(100)));
            sim.run_for(secs(2));
            sim.change_path(0, |link| link.loss(0.0));
            sim.run_for(secs(10));
            assert_eq!(parity_share(&mut sim, |sim| sim.run_for(secs(2))).1, 0.0, "{}", name(&link));
        }
    }
}

#[test]
fn the_figures_tell_loss_before_and_after_parity() {
    let mut sim = Sim::new(Link::rtt_ms(50).loss(0.05));
    time_requests(&mut sim, Qp::FIRST, Op::Write, 256 * KIB, 100);
    let stats = stats(&sim);
    assert!((0.045..0.055).contains(&stats.loss_before_fec) && stats.loss_after_fec < 0.001, "{stats:?}");
    assert!((50.0..55.0).contains(&stats.rtt_ms) && sim.tunnel(Site::B).tunnel.repaired_datagrams > 0);

    let before = stats.sent_bytes.total();
    sim.reset_meters();
    sim.post_write(MIB);
    sim.run_for(secs(1));
    let wire = sim.wan_stats(0, Way::Forward);
    assert_eq!(super::stats(&sim).sent_bytes.total() - before, wire.offered_bytes - 14 * wire.offered);
}

#[test]
fn reordering_is_not_taken_for_loss() {
    let link = Link::rtt_ms(50).reordering(0.1, ms(10)).duplication(0.01);
    let mut sim = with_bulk(Setup::new(link.clone()), &link);
    let resent = stats(&sim).sent_bytes.resends;
    assert!(sim.measure(secs(5)) > 0.98 * capacity_bps(&link));
    assert!(stats(&sim).sent_bytes.resends - resent < 100_000);
}
