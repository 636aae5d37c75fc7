//! The link model between two TUN devices, changed from standard input while it runs.

use std::io::stdin;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, value_parser};
use farqp_base::Buffer;
use farqp_io::{LanPort, Poller, Waker};
use farqp_sim::WallClock;
use farqp_sim::link::{Link, Pipe, PipeStats, Policer};
use serde::Serialize;

/// After this many packets in one direction, the other gets its turn.
const BATCH: usize = 64;
/// Packets of a steady stream move together this often, which saves a wakeup for each.
const LONGEST_NAP: Duration = Duration::from_micros(200);
/// Naps grow to that by steps, so that a lone packet or a short burst is on time.
const NAP_STEP: Duration = Duration::from_micros(5);

#[derive(clap::Args)]
pub struct Args {
    /// A packet sent into one device comes out of the other. Both may be moved to other namespaces
    #[arg(num_args = 2, required = true, value_name = "DEVICE")]
    devices: Vec<String>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    change: Change,
}

/// The link starts clean, at 200 Mb/s, 50 ms and MTU 1500. Every option holds in both directions.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct Change {
    /// Ethernet headers count, as they do for netem
    #[arg(long, value_parser = value_parser!(u64).range(1..=1_000_000))]
    rate_mbps: Option<u64>,
    #[arg(long)]
    rtt_ms: Option<u64>,
    /// [default: one bandwidth-delay product]
    #[arg(long)]
    buffer_bytes: Option<usize>,
    /// Longer packets vanish
    #[arg(long)]
    mtu: Option<usize>,
    #[arg(long)]
    loss_percent: Option<f64>,
    /// The mean number of packets lost in a row, or 0 for independent loss
    #[arg(long)]
    burst: Option<u32>,
    /// 0 is no policer
    #[arg(long, value_parser = value_parser!(u64).range(..=1_000_000))]
    policer_mbps: Option<u64>,
    /// The bucket of the policer that --policer-mbps sets
    #[arg(long, default_value_t = 64_000)]
    bucket_bytes: usize,
    /// Mark ECN-capable packets that queue for longer
    #[arg(long)]
    ecn_above_ms: Option<u64>,
    /// Hash each flow to one of this many members, each with the full rate
    #[arg(long, value_parser = value_parser!(u8).range(1..))]
    bond: Option<u8>,
    #[arg(long)]
    cut: Option<bool>,
    /// Start the counters afresh, after printing them
    #[arg(long)]
    reset: bool,
}

impl Change {
    fn apply(&self, link: &Link) -> Link {
        let policer = |mbps| {
            (mbps > 0).then_some(Policer { rate_bps: mbps * 1_000_000, bucket_bytes: self.bucket_bytes })
        };
        Link {
            rate_bps: self.rate_mbps.map_or(link.rate_bps, |mbps| mbps * 1_000_000),
            rtt: self.rtt_ms.map_or(link.rtt, Duration::from_millis),
            buffer_bytes: self.buffer_bytes.or(link.buffer_bytes),
            mtu: self.mtu.unwrap_or(link.mtu),
            loss: self.loss_percent.map_or(link.loss, |percent| percent / 100.0),
            burst: self.burst.map_or(link.burst, |packets| (packets > 0).then_some(packets.into())),
            policer: self.policer_mbps.map_or(link.policer, policer),
            ecn_above: self.ecn_above_ms.map(Duration::from_millis).or(link.ecn_above),
            bond: self.bond.map_or(link.bond, usize::from),
            is_cut: self.cut.unwrap_or(link.is_cut),
            ..link.clone()
        }
    }
}

#[derive(Serialize)]
struct Counters {
    #[serde(flatten)]
    packets: PipeStats,
    queue_delay_p50_ms: f64,
    queue_delay_p99_ms: f64,
}

/// An array of two: from the first device to the second, and back.
fn print_counters(pipes: &[Pipe<Buffer>; 2]) -> Result<()> {
    let counters = pipes.each_ref().map(|pipe| {
        let [queue_delay_p50_ms, queue_delay_p99_ms] =
            [0.5, 0.99].map(|share| pipe.queue_delay(share).as_secs_f64() * 1e3);
        Counters { packets: pipe.stats(), queue_delay_p50_ms, queue_delay_p99_ms }
    });
    println!("{}", serde_json::to_string(&counters)?);
    Ok(())
}

pub fn run(args: Args) -> Result<ExitCode> {
    let create =
        |name: &str| LanPort::named_tun(name).with_context(|| format!("cannot create the device {name}"));
    let devices = [create(&args.devices[0])?, create(&args.devices[1])?];
    let link = args.change.apply(&Link::rtt_ms(50));
    let mut pipes = [args.seed, !args.seed].map(|seed| Pipe::new(link.clone(), seed));
    print_counters(&pipes)?;

    let waker = Waker::new()?;
    let mut poller = Poller::new(waker.clone())?;
    let (sender, lines) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line).map(|()| waker.wake()))
    });

    let (clock, mut packet) = (WallClock::start(), vec![0; Buffer::MAX_LEN]);
    let (mut nap, mut is_drained) = (Duration::ZERO, true);
    loop {
        let next_arrival = pipes.iter().filter_map(Pipe::next_arrival).min();
        let mut timeout = next_arrival.map(|arrival| arrival - clock.now());
        let is_steady = timeout.is_some_and(|timeout| timeout < LONGEST_NAP);
        nap = if is_steady { LONGEST_NAP.min(nap + NAP_STEP) } else { Duration::ZERO };
        if is_drained && timeout.is_some_and(|timeout| timeout < nap) {
            std::thread::sleep(nap);
            timeout = Some(Duration::ZERO);
        }
        poller.wait(devices.iter().map(AsFd::as_fd), timeout)?;
        is_drained = true;
        for line in lines.try_iter() {
            let change = Change::try_parse_from(line.split_whitespace())?;
            pipes.iter_mut().for_each(|pipe| pipe.set_link(change.apply(pipe.link())));
            print_counters(&pipes)?;
            pipes.iter_mut().filter(|_| change.reset).for_each(Pipe::reset_stats);
        }
        for (side, pipe) in pipes.iter_mut().enumerate() {
            let now = clock.now();
            for count in (1..=BATCH).filter(|_| poller.is_ready(side)) {
                let Some(packet) = devices[side].receive(&mut packet)? else { break };
                pipe.send(now, Buffer::copy_from(packet));
                is_drained &= count < BATCH;
            }
            while let Some(packet) = pipe.receive(now) {
                // A device that is down refuses, and that is a loss like any other.
                let _ = devices[1 - side].send(&packet);
            }
        }
    }
}
