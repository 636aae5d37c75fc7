//! A checked RC workload between two hosts, over any verbs [`Device`].
//!
//! The requester posts a seeded mix of operations and keeps a model of the responder's memory. It checks
//! each completion, READ and atomic result as it comes. After each round it asks the responder, over TCP,
//! for checksums of its memory and of every message it received.

mod device;
mod model;
mod protocol;
mod report;
mod requester;
mod responder;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::value_parser;

pub use device::{Completion, CompletionKind, Device, Endpoint, Op, Shape, Work};
pub use protocol::{PATIENCE, PeerError, QpOptions};
pub use report::{Outcome, Report};
pub use requester::Session;
pub use responder::serve;

/// The command line of `verify`, for either role.
#[derive(Clone, Debug, clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// The responder's TCP address, such as 10.2.0.2:4793
    pub responder: SocketAddr,
    /// Be the responder: serve one requester, which chooses the workload
    #[arg(long)]
    pub listen: bool,
    /// This host's RDMA address [default: its address on the TCP connection]
    #[arg(long)]
    pub address: Option<IpAddr>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten, next_help_heading = "Workload")]
    pub workload: Workload,
    #[command(flatten, next_help_heading = "Queue pairs")]
    pub qp: QpOptions,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Workload {
    /// Operations to mix; name one twice to make it twice as likely [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub ops: Vec<Op>,
    /// Work requests on each QP in each round
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub count: u32,
    /// Start new rounds for this long. The responder's memory is checked at least once a round
    #[arg(long, default_value_t = 0)]
    pub seconds: u64,
    /// The same seed and options give the same first operations
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

/// Runs the role that `args` names and prints its result. Progress goes to standard error.
pub fn run<D: Device>(args: &Args) -> Result<ExitCode> {
    let responder = args.responder;
    if args.listen {
        let listener =
            TcpListener::bind(responder).with_context(|| format!("cannot listen on {responder}"))?;
        eprintln!("listening on {}", listener.local_addr()?);
        serve::<D>(listener.accept()?.0, args.address, protocol::MAX_MEMORY_BYTES)?;
        return Ok(ExitCode::SUCCESS);
    }
    let stream = TcpStream::connect_timeout(&responder, PATIENCE).with_context(|| {
        format!("cannot reach {responder}; run `verify --listen {responder}` on that host first")
    })?;
    let report = request::<D>(stream, args)?;
    println!("{}", if args.json { serde_json::to_string(&report)? } else { report.to_string() });
    Ok(if report.outcome == Outcome::Intact { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn request<D: Device>(stream: TcpStream, args: &Args) -> Result<Report> {
    let mut session = Session::<D>::open(stream, args.address, args.qp, args.qp.depth.into(), PATIENCE)?;
    let Session { local, peer, mtu, .. } = &session;
    eprintln!("connected {} QPs from {} to {}, RoCE MTU {mtu}", args.qp.qps, local.address, peer.address);
    session.verify(&args.workload, &|finding| eprintln!("{finding}"))
}
