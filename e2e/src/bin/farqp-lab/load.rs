//! A load of generated, checked data between two software hosts, and its figures.

use std::collections::VecDeque;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, value_parser};
use farqp_base::Instant;
use farqp_sim::host::{Endpoint, GeneratedMemory, Host, HostEvent, Op, Profile, QpConfig, Status};
use farqp_sim::workload::Requests;
use farqp_wire::roce::{Mtu, Psn, Qpn};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::nic::{DEFAULT_MODERATION_US, Nic, fresh_qpns};
use crate::window::{Messages, Summary, Window};

const TIMELINE_STEP: Duration = Duration::from_millis(10);
/// How long the requester waits for a completion, or for its peer's answer.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The responder's TCP address, such as 10.2.0.2:4794
    responder: SocketAddr,
    /// Be the responder: serve one requester, which chooses the load
    #[arg(long)]
    listen: bool,
    #[command(flatten)]
    load: Load,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Deserialize, Serialize)]
enum Operation {
    Write,
    Send,
    Read,
    FetchAdd,
}

#[derive(Clone, Copy, clap::Args, Deserialize, Serialize)]
struct Load {
    #[arg(long, default_value = "write")]
    op: Operation,
    /// Bytes in each message
    #[arg(long, default_value_t = 1 << 20, value_parser = value_parser!(u32).range(..=1 << 31))]
    size: u32,
    /// Work requests in flight on each QP
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..))]
    depth: u32,
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    qps: u16,
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u8).range(..64))]
    dscp: u8,
    /// The responder posts only this many receives on each QP
    #[arg(long, default_value_t = u64::MAX, hide_default_value = true)]
    receives: u64,
    /// The RoCE MTU
    #[arg(long, default_value_t = 4096)]
    mtu: usize,
    /// Behave like Soft-RoCE, with its window of 129 packets, and not like a NIC
    #[arg(long)]
    soft_roce: bool,
    /// The rate of each host's port
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=1_000_000))]
    port_mbps: u64,
    /// The ACK time-out is 4.096 µs times two to this power
    #[arg(long, default_value_t = QpConfig::default().timeout_code, value_parser = value_parser!(u8).range(..32))]
    timeout: u8,
    /// After a packet has woken a host, no other does for this long
    #[arg(long, default_value_t = DEFAULT_MODERATION_US)]
    moderation_us: u64,
    /// Post nothing for this long after a completion
    #[arg(long, default_value_t = 0)]
    gap_us: u64,
    #[command(flatten)]
    window: Window,
    /// End on time, without waiting for what is still posted
    #[arg(long)]
    abandon: bool,
    /// Stop posting at this time, for --pause-ms
    #[arg(long, default_value_t = 0)]
    pause_at_ms: u64,
    #[arg(long, default_value_t = 0)]
    pause_ms: u64,
}

/// What each end tells the other. QPNs count up from the first, which is also the first PSN.
#[derive(Deserialize, Serialize)]
struct Hello {
    load: Load,
    address: IpAddr,
    first_qpn: u32,
}

/// The bytes that one end stored and checked, in each step since its first.
#[derive(Default, Deserialize, Serialize)]
struct Timeline {
    steps: Vec<u64>,
    total: u64,
}

#[derive(Serialize)]
struct Report {
    /// Placed in memory, so data that a gateway still holds does not count.
    goodput_bps: f64,
    delivered_bytes: u64,
    completions: usize,
    #[serde(flatten)]
    messages: Summary,
    packets_sent: u64,
    packets_resent: u64,
    timeouts: u64,
    cnps_received: u64,
    timeline_step_ms: u128,
    timeline_bytes: Vec<u64>,
}

/// One host with its QPs connected.
struct End {
    nic: Nic<GeneratedMemory>,
    qpns: Vec<Qpn>,
    started: Instant,
    timeline: Timeline,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let address = args.responder;
    if args.listen {
        let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        eprintln!("listening on {}", listener.local_addr()?);
        respond(&listener.accept()?.0)?;
    } else {
        args.load.window.check()?;
        let stream = TcpStream::connect_timeout(&address, PATIENCE)
            .with_context(|| format!("cannot reach {address}"))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        println!("{}", serde_json::to_string(&request(&stream, args.load)?)?);
    }
    Ok(ExitCode::SUCCESS)
}

fn send(mut stream: &TcpStream, message: &impl Serialize) -> Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).context("the peer went away")
}

fn receive<T: DeserializeOwned>(stream: &TcpStream) -> Result<T> {
    T::deserialize(&mut serde_json::Deserializer::from_reader(stream)).context("no answer from the peer")
}

impl End {
    fn open(stream: &TcpStream, load: Load) -> Result<(Self, Hello)> {
        let address = stream.local_addr()?.ip();
        let profile = if load.soft_roce { Profile::SOFT_ROCE } else { Profile::NIC };
        let mut nic =
            Nic::open(Host::new(profile, load.port_mbps * 1_000_000, GeneratedMemory::default()), address)?;
        nic.moderation = Duration::from_micros(load.moderation_us);
        let qpns: Vec<_> = fresh_qpns(load.qps.into()).collect();
        let hello = Hello { load, address, first_qpn: qpns[0].get() };
        Ok((Self { nic, qpns, started: Instant::ZERO, timeline: Timeline::default() }, hello))
    }

    fn connect(&mut self, local: &Hello, peer: &Hello) -> Result<()> {
        let Load { mtu, dscp, depth, timeout: timeout_code, .. } = local.load;
        let mtu = Mtu::from_bytes(mtu).with_context(|| format!("{mtu} is no RoCE MTU; try 1024 or 4096"))?;
        let config = QpConfig {
            mtu,
            dscp,
            timeout_code,
            read_depth: depth.try_into().unwrap_or(u8::MAX),
            ..QpConfig::default()
        };
        for index in 0..local.load.qps.into() {
            let end = |hello: &Hello| Endpoint {
                address: hello.address,
                qpn: Qpn::new(hello.first_qpn + index),
                first_psn: Psn::new(hello.first_qpn),
            };
            self.nic.host.open(config, end(local), end(peer));
        }
        self.nic.set_peer(peer.address)?;
        self.started = self.nic.clock.now();
        Ok(())
    }

    /// Returns whether `stream` can be read.
    fn turn(&mut self, deadline: Option<Instant>, stream: Option<&TcpStream>) -> Result<bool> {
        let is_readable = self.nic.turn(deadline, stream.map(AsFd::as_fd))?;
        let memory = &self.nic.host.memory;
        if let Some(address) = memory.wrong_address {
            bail!("wrong bytes arrived for address {address:#x}");
        }
        let step = (self.nic.clock.now() - self.started).div_duration_f64(TIMELINE_STEP) as usize;
        self.timeline.steps.resize(step + 1, 0);
        self.timeline.steps[step] += memory.stored_bytes - self.timeline.total;
        self.timeline.total = memory.stored_bytes;
        Ok(is_readable)
    }
}

fn respond(stream: &TcpStream) -> Result<()> {
    let peer: Hello = receive(stream)?;
    let (mut end, local) = End::open(stream, peer.load)?;
    end.connect(&local, &peer)?;
    for (salt, &qpn) in (0..).zip(&end.qpns) {
        end.nic.host.post_receives(qpn, Requests::new(salt).receives(peer.load.receives));
    }
    send(stream, &local)?;
    while !end.turn(None, Some(stream))? {
        while end.nic.host.poll_event().is_some() {}
    }
    receive::<String>(stream)?;
    send(stream, &end.timeline)
}

fn request(stream: &TcpStream, load: Load) -> Result<Report> {
    let (mut end, local) = End::open(stream, load)?;
    send(stream, &local)?;
    end.connect(&local, &receive(stream)?)?;
    let (completions, messages) = post_until_done(&mut end, load)?;
    send(stream, &"done")?;
    let remote: Timeline = receive(stream)?;

    let Timeline { steps, total } = if load.op == Operation::Read { end.timeline } else { remote };
    let promised = if load.op == Operation::FetchAdd { 0 } else { completions as u64 * u64::from(load.size) };
    ensure!(load.abandon || total == promised, "{promised} bytes completed, but {total} were placed");
    let [from, to] = [load.window.warm_up(), load.window.duration()]
        .map(|time| (time.as_millis() / TIMELINE_STEP.as_millis()) as usize);
    let measured: u64 = steps.iter().take(to).skip(from).sum();
    let stats: Vec<_> = end.qpns.iter().map(|&qpn| end.nic.host.stats(qpn)).collect();
    Ok(Report {
        goodput_bps: measured as f64 * 8.0 / (TIMELINE_STEP * (to - from) as u32).as_secs_f64(),
        delivered_bytes: total,
        completions,
        messages: messages.summary(),
        packets_sent: stats.iter().map(|qp| qp.requests_sent).sum(),
        packets_resent: stats.iter().map(|qp| qp.requests_resent).sum(),
        timeouts: stats.iter().map(|qp| qp.timeouts).sum(),
        cnps_received: stats.iter().map(|qp| qp.cnps_received).sum(),
        timeline_step_ms: TIMELINE_STEP.as_millis(),
        timeline_bytes: steps,
    })
}

/// Returns the number of completions in all, and those after the warm-up.
fn post_until_done(end: &mut End, load: Load) -> Result<(usize, Messages)> {
    let op = match load.op {
        Operation::Write => Op::Write,
        Operation::Send => Op::Send,
        Operation::Read => Op::Read,
        Operation::FetchAdd => Op::FetchAdd(1),
    };
    let [pause_start, pause_end] = [load.pause_at_ms, load.pause_at_ms + load.pause_ms]
        .map(|ms| end.started + Duration::from_millis(ms));
    let (finish, gap) = (end.started + load.window.duration(), Duration::from_micros(load.gap_us));
    let mut flows: Vec<_> = (0..load.qps.into()).map(|salt| (Requests::new(salt), VecDeque::new())).collect();
    // One entry for each work request that may be posted.
    let mut room: Vec<usize> = (0..load.depth).flat_map(|_| 0..flows.len()).collect();
    let (all, mut completions, mut messages) = (room.len(), 0, load.window.open());
    let (mut last_progress, mut gap_end) = (end.started, end.started);
    loop {
        let now = end.nic.clock.now();
        if now >= finish && (load.abandon || room.len() == all) {
            return Ok((completions, messages));
        } else if (gap_end..finish).contains(&now) && !(pause_start..pause_end).contains(&now) {
            for qp in room.drain(..) {
                let (requests, posted_at) = &mut flows[qp];
                end.nic.host.post(now, end.qpns[qp], requests.next(op, load.size));
                posted_at.push_back(now);
                last_progress = now;
            }
        }
        ensure!(room.len() == all || now - last_progress < PATIENCE, "nothing completed for {PATIENCE:?}");
        let deadline = [pause_end, gap_end, finish, last_progress + PATIENCE]
            .into_iter()
            .filter(|&time| time > now)
            .min();
        end.turn(deadline, None)?;

        let now = end.nic.clock.now();
        while let Some(HostEvent::Completed { qpn, id, status, .. }) = end.nic.host.poll_event() {
            ensure!(status == Status::Success, "work request {id} on QP {qpn} failed: {status:?}");
            let qp = (qpn.get() - end.qpns[0].get()) as usize;
            let posted = flows[qp].1.pop_front().context("a completion for nothing that was posted")?;
            messages.add(posted - end.started, now - end.started);
            room.push(qp);
            (completions, last_progress, gap_end) = (completions + 1, now, now + gap);
        }
    }
}
