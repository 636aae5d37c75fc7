//! Faults and QP churn for a long time, after which the gateways' memory must be back where it began.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use farqp_sim::link::Link;
use farqp_verify::Outcome;

use crate::node::wait_for;
use crate::programs::verify::{End, Verify};
use crate::rig::gateway::{Gateway, Mode};
use crate::rig::lab::Lab;
use crate::rig::model_wan::ModelWan;
use crate::scenarios::faults::honest_endings;

type Fault = (&'static str, fn(&mut Rig) -> Result<()>);

const FAULTS: [Fault; 6] = [
    ("loss_on_near_lan", |rig| lan_loss(rig, 0)),
    ("loss_on_far_lan", |rig| lan_loss(rig, 1)),
    ("short_outage", short_outage),
    ("long_outage", long_outage),
    ("responder_pauses", responder_pauses),
    ("responder_vanishes", responder_vanishes),
];
const RESTART: Fault = ("far_gateway_killed", far_gateway_killed);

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

struct Rig {
    mode: Mode,
    lab: Lab,
    wan: ModelWan,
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
    let rig = |mode| {
        let links = [Link::rtt_ms(50).mbps(20).loss(0.02)];
        Lab::across_in(mode, &format!("soak::{mode}"), &links, "").map(|(lab, wan)| Rig { mode, lab, wan })
    };
    let mut rigs = [rig(Mode::Exact)?, rig(Mode::Early)?];
    let at_first = [Memory::of(&rigs[0].lab.gateways[0])?, Memory::of(&rigs[1].lab.gateways[0])?];
    let mut rng = fastrand::Rng::with_seed(args.seed);
    let (start, duration) = (Instant::now(), Duration::from_secs(60 * args.minutes));
    let mut faults = 0;
    while start.elapsed() < duration {
        let rig = &mut rigs[faults % 2];
        // A peer's restart empties the tables, which could hide a leak.
        let restart = (start.elapsed() < duration / 3).then_some(&RESTART);
        let choices: Vec<_> = FAULTS.iter().chain(restart).collect();
        let (name, fault) = choices[rng.usize(..choices.len())];
        let step = format!("{:>4} s {} {name}", start.elapsed().as_secs(), rig.mode);
        fault(rig).and_then(|()| churn(rig, &mut rng)).context(step.clone())?;
        println!("{step:<34} {:?}", Memory::of(&rig.lab.gateways[0])?);
        faults += 1;
    }

    let drain = Instant::now();
    for (rig, first) in rigs.iter().zip(at_first) {
        let gateway = &rig.lab.gateways[0];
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
            rig.mode,
            drain.elapsed()
        );
        ensure!(is_back(&last), "the memory did not come back");
    }
    println!("{faults} faults, and every byte right");
    rigs.iter().flat_map(|rig| &rig.lab.gateways).try_for_each(Gateway::stop)
}

/// Between the software hosts, from the one at `side`.
fn verify(rig: &Rig, side: usize, options: &str) -> Result<Verify> {
    let addresses = rig.lab.sites.each_ref().map(|site| site.place.lan(2));
    let end = |side: usize| End {
        node: &rig.lab.hosts[side].node,
        program: "farqp-lab",
        address: &addresses[side],
    };
    Verify::start(end(side), end(1 - side), options)
}

/// Returns once data flows, with seconds still to go.
fn under_way(rig: &Rig, options: &str) -> Result<Verify> {
    let delivered = || rig.lab.sites[1].node().device_counter("lan0", "tx_bytes");
    let before = delivered()?;
    let verify = verify(rig, 0, &format!("--seconds 4 {options}"))?;
    wait_for("data to flow", || Ok(delivered()? > before + 500_000)).map(|()| verify)
}

fn lan_loss(rig: &Rig, side: usize) -> Result<()> {
    let verify = under_way(rig, "--timeout 17")?;
    for node in [&rig.lab.hosts[side].node, rig.lab.sites[side].node()] {
        let chain = "chain in { type filter hook ingress devices = { $lan } priority 0; \
                     udp dport 4791 numgen random mod 100 < 2 drop; }";
        node.run(&format!(
            "lan=$(ls /sys/class/net | grep -x 'eth0\\|lan0'); nft \"table netdev loss {{ {chain}; }}\""
        ))?;
    }
    verify.intact()?;
    [&rig.lab.hosts[side].node, rig.lab.sites[side].node()]
        .iter()
        .try_for_each(|node| node.run("nft delete table netdev loss").map(drop))
}

fn short_outage(rig: &mut Rig) -> Result<()> {
    let verify = under_way(rig, "")?;
    rig.wan.set_cut(0, true)?;
    sleep(Duration::from_secs(2));
    rig.wan.set_cut(0, false)?;
    verify.intact().map(drop)
}

/// Longer than the retry budget of 2 s.
fn long_outage(rig: &mut Rig) -> Result<()> {
    let verify = under_way(rig, "--timeout 16 --count 100000 --ops write,send,send,send,read,fetch-add")?;
    rig.wan.set_cut(0, true)?;
    verify.requester.expect(") failed: ")?;
    sleep(Duration::from_secs(2));
    rig.wan.set_cut(0, false)?;
    verify.finish(&honest_endings(rig.mode)[1..]).map(drop)
}

fn responder_pauses(rig: &mut Rig) -> Result<()> {
    let verify = under_way(rig, "")?;
    verify.responder.signal("STOP")?;
    sleep(Duration::from_secs(1));
    verify.responder.signal("CONT")?;
    verify.intact().map(drop)
}

fn responder_vanishes(rig: &mut Rig) -> Result<()> {
    let verify = under_way(rig, "--timeout 16 --count 100000 --ops send,read")?;
    verify.responder.signal("KILL")?;
    verify.finish(&[Outcome::Unchecked]).map(drop)
}

fn far_gateway_killed(rig: &mut Rig) -> Result<()> {
    let verify = under_way(rig, "")?;
    rig.lab.gateways[1].kill()?;
    rig.lab.gateways[1].restart()?;
    verify.intact().map(drop)
}

/// Many short-lived QPs, both ways at once.
fn churn(rig: &Rig, rng: &mut fastrand::Rng) -> Result<()> {
    let runs = [0, 1].map(|side| {
        let (qps, psn) = (rng.u8(1..=48), if rng.bool() { 0 } else { rng.u32(..1 << 24) });
        verify(
            rig,
            side,
            &format!("--qps {qps} --psn {psn} --count 16 --max-size 16384 --seed {}", rng.u64(..)),
        )
    });
    runs.into_iter().try_for_each(|run| run?.intact().map(drop))
}
