//! What the tunnel makes of loss, queues and several paths. Each story prints what it measured.

mod classes;
mod congestion;
mod deep;
mod loss;
mod paths;
mod test_load;

use farqp_engine::tunnel::{PathStats, Stats};
use farqp_sim::prelude::*;

/// For the stories that hold on any link. `RATES=100,1000,10000` in Mb/s and `RTTS=25` in ms choose others.
fn links() -> Vec<Link> {
    let list = |variable, default: &str| -> Vec<u64> {
        let text = std::env::var(variable).unwrap_or_else(|_| default.into());
        text.split(',').map(|number| number.parse().expect("a list of whole numbers")).collect()
    };
    let rtts = list("RTTS", "25,100,200");
    let at = |mbps| rtts.iter().map(move |&rtt| Link::rtt_ms(rtt).mbps(mbps));
    list("RATES", "100").into_iter().flat_map(at).collect()
}

fn name(link: &Link) -> String {
    let bursts = link.burst.map_or(String::new(), |burst| format!(" in bursts of {burst}"));
    format!("{} Mb/s, {:?}, {}% loss{bursts}", link.rate_bps / 1_000_000, link.rtt, link.loss * 100.0)
}

/// Payload, after the Ethernet, IP, UDP, tunnel and RoCE headers of MTU 1500 and RoCE MTU 4096.
fn capacity_bps(link: &Link) -> f64 {
    link.policer.map_or(link.rate_bps, |policer| policer.rate_bps) as f64 * 0.935
}

/// 1 MiB WRITEs, with eight bandwidth-delay products posted.
fn bulk(link: &Link) -> Workload {
    Workload::bulk(Op::Write, MIB, (8 * link.bdp_bytes()).max(8 << 20))
}

fn with_bulk(setup: Setup, link: &Link) -> Sim {
    let mut sim = setup.start();
    sim.start(Qp::FIRST, bulk(link));
    sim.run_for((25 * link.rtt).max(secs(1)));
    sim
}

/// Loss makes ordered data arrive in lumps of a few round trips, so two readings would be noisy.
/// This is the slope of the best line through many.
fn steady_goodput_bps(sim: &mut Sim, time: Duration) -> f64 {
    const READINGS: u32 = 400;
    sim.reset_meters();
    let (mut covariance, mut variance) = (0.0, 0.0);
    for reading in 0..READINGS {
        sim.run_for(time / READINGS);
        let offset = (f64::from(reading) - f64::from(READINGS - 1) / 2.0) * (time / READINGS).as_secs_f64();
        covariance += offset * sim.qps().map(|qp| sim.delivered_bytes(qp)).sum::<u64>() as f64;
        variance += offset * offset;
    }
    8.0 * covariance / variance
}

fn stats(sim: &Sim) -> Stats {
    sim.tunnel(Site::A).tunnel
}

fn path_stats(sim: &Sim, path: usize) -> PathStats {
    stats(sim).paths.swap_remove(path)
}

/// Parity as a share of all that site A sends during `action`.
fn parity_share<T>(sim: &mut Sim, action: impl FnOnce(&mut Sim) -> T) -> (T, f64) {
    let before = stats(sim).sent_bytes;
    let result = action(sim);
    let after = stats(sim).sent_bytes;
    (result, (after.parity - before.parity) as f64 / (after.total() - before.total()) as f64)
}

/// The completion times of `count` requests, after a few that find the path's rate and loss.
fn time_requests(sim: &mut Sim, qp: Qp, op: Op, len: u32, count: u64) {
    for count in [20, count] {
        sim.reset_meters();
        sim.start(qp, Workload::one_at_a_time(op, len).count(count));
        sim.finish(qp);
    }
}

/// Lets a story measure all its cases before it fails on any.
#[derive(Default)]
struct Misses(Vec<String>);

impl Misses {
    fn check(&mut self, holds: bool, measured: String) {
        println!("{measured}");
        if !holds {
            self.0.push(measured);
        }
    }

    #[track_caller]
    fn assert_none(self) {
        assert!(self.0.is_empty(), "missed:\n{}", self.0.join("\n"));
    }
}
