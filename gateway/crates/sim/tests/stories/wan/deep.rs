//! One QP on a link with a quarter of a gigabyte in flight.

use farqp_sim::prelude::*;

use super::{Misses, name, steady_goodput_bps, with_bulk};

fn fills_ten_gigabits_at_200_ms(setup: impl Fn(Link) -> Setup) {
    let mut misses = Misses::default();
    for (loss, least) in [(0.0, 0.90), (0.05, 0.85)] {
        let link = Link::rtt_ms(200).mbps(10_000).loss(loss);
        let mut sim = with_bulk(setup(link.clone()), &link);
        let share =
            steady_goodput_bps(&mut sim, if loss > 0.0 { secs(5) } else { secs(1) }) / link.rate_bps as f64;
        let memory =
            [Site::A, Site::B].map(|site| sim.peak_memory_bytes(site) as f64 / link.bdp_bytes() as f64);
        misses.check(
            share >= least && memory.iter().all(|&products| products <= 8.0),
            format!("{}: {share:.3} of the link, holding {memory:.1?} bandwidth-delay products", name(&link)),
        );
    }
    misses.assert_none();
}

#[test]
fn a_nic_fills_it_in_exact() {
    fills_ten_gigabits_at_200_ms(Setup::new);
}

#[test]
fn soft_roce_fills_it_in_early() {
    fills_ten_gigabits_at_200_ms(|link| Setup::new(link).hosts(Profile::SOFT_ROCE).early());
}
