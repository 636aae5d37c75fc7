//! Messages over one TCP connection, each answered with a byte, as an RDMA WRITE is with an ACK.

use std::collections::VecDeque;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::value_parser;
use serde::Serialize;
use socket2::{Domain, Protocol, Socket, Type};

use crate::window::{Summary, Window};

/// Both ends need the same --size and --mptcp.
#[derive(clap::Args)]
pub struct Args {
    /// The responder's address
    responder: SocketAddr,
    /// Be the responder, for one connection
    #[arg(long)]
    listen: bool,
    /// Bytes in each message
    #[arg(long, default_value_t = 1 << 16, value_parser = value_parser!(u32).range(1..))]
    size: u32,
    /// Messages sent and not yet answered
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    depth: u32,
    /// The kernel's name for a congestion control
    #[arg(long, default_value = "cubic")]
    congestion: String,
    #[arg(long)]
    mptcp: bool,
    #[command(flatten)]
    window: Window,
}

#[derive(Serialize)]
struct Report {
    goodput_bps: f64,
    #[serde(flatten)]
    messages: Summary,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let address = args.responder;
    let protocol = if args.mptcp { Protocol::MPTCP } else { Protocol::TCP };
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, Some(protocol))?;
    socket.set_tcp_nodelay(true)?;
    socket
        .set_tcp_congestion(args.congestion.as_bytes())
        .with_context(|| format!("this kernel has no {}", args.congestion))?;
    if args.listen {
        socket.bind(&address.into()).with_context(|| format!("cannot listen on {address}"))?;
        socket.listen(16)?;
        eprintln!("listening on {address}");
        respond(socket.accept()?.0.into(), args.size);
    } else {
        args.window.check()?;
        socket.connect(&address.into()).with_context(|| format!("cannot reach {address}"))?;
        println!("{}", serde_json::to_string(&request(socket.into(), args)?)?);
    }
    Ok(ExitCode::SUCCESS)
}

/// The requester leaves when its time is up, in the middle of a message.
fn respond(stream: TcpStream, size: u32) {
    let (mut reader, mut message) = (BufReader::with_capacity(1 << 18, &stream), vec![0; size as usize]);
    while reader.read_exact(&mut message).and_then(|()| (&stream).write_all(&[0])).is_ok() {}
}

fn request(mut stream: TcpStream, args: &Args) -> Result<Report> {
    let message: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(args.size as usize).collect();
    let (mut writer, (posts, posted)) = (stream.try_clone()?, mpsc::channel());
    std::thread::spawn(move || posted.iter().try_for_each(|()| writer.write_all(&message)));

    let (mut messages, started) = (args.window.open(), Instant::now());
    let post = || posts.send(()).map(|()| started.elapsed()).context("the responder went away");
    let mut open = (0..args.depth).map(|_| post()).collect::<Result<VecDeque<_>>>()?;
    while let Some(left) = args.window.duration().checked_sub(started.elapsed()) {
        stream.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        match stream.read_exact(&mut [0]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            answer => answer.context("no answer from the responder")?,
        }
        messages.add(open.pop_front().context("an answer to nothing")?, started.elapsed());
        open.push_back(post()?);
    }
    let messages = messages.summary();
    Ok(Report { goodput_bps: messages.messages_per_sec * f64::from(args.size) * 8.0, messages })
}
