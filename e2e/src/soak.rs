//! Faults and QP churn for a long time, after which the gateways' memory must be back where it began.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use farqp_sim::link::Link;

use crate::programs::verify::Verify;
use crate::rig::gateway::{Gateway, Mode};
use crate::rig::testbed::{Setup, Testbed};
use crate::scenarios::faults::{FAR_GATEWAY_KILLED, NETWORK_AND_HOST};

/// Longer than a gateway remembers an idle flow.
const LONGEST_DRAIN: Duration = Duration::from_secs(3 * 60);
/// Tables keep the size they grew to.
const ACCOUNTED_SLACK_KIB: u64 = 1 << 10;
/// Buffer pools and the allocator keep some more.
const RESIDENT_SLACK_KIB: u64 = 8 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Picks the faults and the workloads
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Debug)]
struct Memory {
    flows: u64,
    accounted_kib: u64,
    resident_kib: u64,
}

impl Memory {
    fn of(gateway: &Gateway) -> Result<Self> {
        Ok(Self {
            flows: (gateway.figure("/rdma/near_flows")? + gateway.figure("/rdma/far_flows")?) as u64,
            accounted_kib: gateway.figure("/memory_bytes")? as u64 >> 10,
            resident_kib: gateway.resident_kib()?,
        })
    }
}

/// A pair of gateways in each mode takes turns. Site a's are never restarted, and theirs is the memory watched.
pub fn run(args: &Args) -> Result<()> {
    let testbed = |mode| {
        Testbed::new(&format!("soak::{mode}"), &Setup::new(mode, Link::rtt_ms(50).mbps(20).loss(0.02)))
    };
    let mut beds = [testbed(Mode::Exact)?, testbed(Mode::Early)?];
    let at_first = [Memory::of(&beds[0].gateways[0])?, Memory::of(&beds[1].gateways[0])?];
    let mut rng = fastrand::Rng::with_seed(args.seed);
    let (start, duration) = (Instant::now(), Duration::from_secs(60 * args.minutes));
    let mut faults = 0;
    while start.elapsed() < duration {
        let bed = &mut beds[faults % 2];
        // A peer's restart empties the tables, which could hide a leak.
        let restart = (start.elapsed() < duration / 3).then_some(&FAR_GATEWAY_KILLED);
        let choices: Vec<_> = NETWORK_AND_HOST.iter().chain(restart).collect();
        let (name, fault) = choices[rng.usize(..choices.len())];
        let step = format!("{:>4} s {} {name}", start.elapsed().as_secs(), bed.setup.mode);
        fault(bed).and_then(|()| churn(bed, &mut rng)).context(step.clone())?;
        println!("{step:<34} {:?}", Memory::of(&bed.gateways[0])?);
        faults += 1;
    }

    let drain = Instant::now();
    for (bed, first) in beds.iter().zip(at_first) {
        let gateway = &bed.gateways[0];
        let is_back = |last: &Memory| {
            last.flows == 0
                && last.accounted_kib <= first.accounted_kib + ACCOUNTED_SLACK_KIB
                && last.resident_kib <= first.resident_kib + RESIDENT_SLACK_KIB
        };
        while !is_back(&Memory::of(gateway)?) && drain.elapsed() < LONGEST_DRAIN {
            sleep(Duration::from_secs(5));
        }
        let (last, flows) = (Memory::of(gateway)?, gateway.figure("/rdma/flows_opened")?);
        println!(
            "{}: {flows} flows; {first:?} at first, {last:?} after {:.0?} idle",
            bed.setup.mode,
            drain.elapsed()
        );
        ensure!(is_back(&last), "the memory did not come back");
    }
    println!("{faults} faults, and every byte right");
    beds.iter().flat_map(|bed| &bed.gateways).try_for_each(Gateway::stop)
}

/// Many short-lived QPs, both ways at once.
fn churn(bed: &Testbed, rng: &mut fastrand::Rng) -> Result<()> {
    let runs = [(&bed.a, &bed.b), (&bed.b, &bed.a)].map(|(requester, responder)| {
        let (qps, psn) = (rng.u8(1..=48), if rng.bool() { 0 } else { rng.u32(..1 << 24) });
        let options = format!("--qps {qps} --psn {psn} --count 16 --max-size 16384 --seed {}", rng.u64(..));
        Verify::start(requester, responder, &options)
    });
    runs.into_iter().try_for_each(|run| run?.intact().map(drop))
}
