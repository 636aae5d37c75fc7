//! What the two hosts tell each other over TCP: one JSON value a line.
//!
//! The requester sends [`Hello`] and gets the responder's [`Endpoint`], or why there is none. Then each list
//! of one [`Check`] per QP gets a list of [`QpState`], until the requester closes the connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Endpoint, Shape};

/// How long the requester waits for any sign of progress before it gives up.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// A peer can make `verify` register no more than this.
pub const MAX_MEMORY_BYTES: u64 = 2 << 30;
/// Holds the receipts of a round of a million messages.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// A target area holds this many full send queues of the largest WRITEs. When one is full, a check empties it.
const TARGET_WINDOWS: usize = 4;

/// What both ends know a target area to hold at first, so that a READ never expects mere zeros.
pub fn preset(qp: usize, target: &mut [u8]) {
    fastrand::Rng::with_seed(qp as u64).fill(target);
}

/// Chosen by the requester, for both ends.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, clap::Args)]
pub struct QpOptions {
    /// Number of queue pairs
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    pub qps: u16,
    /// Work requests in flight on each QP
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u8).range(1..))]
    pub depth: u8,
    /// The largest message, in bytes
    #[arg(long, default_value_t = 65536, value_parser = value_parser!(u32).range(8..))]
    pub max_size: u32,
    /// The first PSN of every QP; PSNs wrap at 16777216
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(..1 << 24))]
    pub psn: u32,
    /// The ACK time-out is 4.096 us times two to this power: 18 is 1.07 s
    #[arg(long, default_value_t = 18, value_parser = value_parser!(u8).range(1..32))]
    pub timeout: u8,
    /// Retries after a time-out or a sequence NAK; Soft-RoCE takes 7 to mean forever
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u8).range(..8))]
    pub retry: u8,
}

impl QpOptions {
    /// Atomics need 8-byte alignment.
    fn slot_bytes(&self) -> usize {
        (self.max_size as usize).next_multiple_of(8)
    }

    /// Each QP's memory is its target area, then a buffer for each queue entry.
    fn slots_per_qp(&self) -> usize {
        (TARGET_WINDOWS + 1) * usize::from(self.depth)
    }

    /// Where the QP's WRITEs, READs and atomics go.
    pub(crate) fn target(&self, qp: usize) -> Range<usize> {
        let start = qp * self.slots_per_qp() * self.slot_bytes();
        start..start + TARGET_WINDOWS * usize::from(self.depth) * self.slot_bytes()
    }

    /// The local buffer of the work request or receive with this id.
    pub(crate) fn buffer(&self, qp: usize, id: u64) -> Range<usize> {
        let start = self.target(qp).end + (id % u64::from(self.depth)) as usize * self.slot_bytes();
        start..start + self.slot_bytes()
    }

    pub(crate) fn shape(&self, max_bytes: u64) -> Result<Shape> {
        let bytes = u64::from(self.qps) * self.slots_per_qp() as u64 * self.slot_bytes() as u64;
        ensure!(
            (1..=max_bytes).contains(&bytes) && self.depth > 0,
            "this workload needs {} MiB and the limit is {}; use fewer QPs, a lower depth or smaller messages",
            bytes >> 20,
            max_bytes >> 20
        );
        let depth = self.depth.into();
        Ok(Shape { qps: self.qps.into(), depth, send_depth: depth, memory_bytes: bytes as usize })
    }

    /// The RoCE MTU of the connection, provided that the peer brings the agreed QPs.
    pub(crate) fn agree(&self, local: &Endpoint, peer: &Endpoint) -> Result<usize> {
        ensure!(
            peer.qpns.len() == usize::from(self.qps),
            "the peer has {} QPs, not {}",
            peer.qpns.len(),
            self.qps
        );
        ensure!(matches!(peer.mtu, 256 | 512 | 1024 | 2048 | 4096), "{} is no RoCE MTU", peer.mtu);
        Ok(local.mtu.min(peer.mtu))
    }
}

#[derive(Deserialize, Serialize)]
pub struct Hello {
    pub options: QpOptions,
    pub endpoint: Endpoint,
}

#[derive(Deserialize, Serialize)]
pub struct Check {
    /// Parts of the QP's target area.
    pub spans: Vec<Range<usize>>,
    /// How many messages the QP should have received since the last check.
    pub receipts: usize,
}

#[derive(Deserialize, Serialize)]
pub struct QpState {
    /// The CRC-32 of each span, taken the moment the check arrived.
    pub checksums: Vec<u32>,
    pub receipts: Vec<Receipt>,
}

/// One received message: its length, immediate data and CRC-32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Receipt(pub usize, pub Option<u32>, pub u32);

/// Why the other host takes no further part.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PeerError {
    #[error("the peer closed the connection")]
    Gone,
    #[error("no answer from the peer")]
    Silent,
    #[error("the peer does not speak `verify`")]
    Foreign,
    #[error("the peer says: {}", .0.escape_debug())]
    Refused(String),
}

impl From<io::Error> for PeerError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
            Self::Gone
        } else {
            Self::Silent
        }
    }
}

pub struct Connection {
    stream: BufReader<TcpStream>,
    /// After a failure, a late answer could pass for the next one.
    failure: Option<PeerError>,
}

impl Connection {
    pub fn new(stream: TcpStream, timeout: Option<Duration>) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(timeout)?;
        Ok(Self { stream: BufReader::new(stream), failure: None })
    }

    pub fn local_address(&self) -> Result<IpAddr> {
        Ok(self.stream.get_ref().local_addr()?.ip().to_canonical())
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<(), PeerError> {
        let mut line = serde_json::to_vec(message).expect("plain data");
        line.push(b'\n');
        Ok(self.stream.get_mut().write_all(&line)?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, PeerError> {
        let mut line = Vec::new();
        if (&mut self.stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            return Err(PeerError::Gone);
        }
        serde_json::from_slice(&line).map_err(|_| PeerError::Foreign)
    }

    pub fn ask<T: DeserializeOwned>(&mut self, question: &impl Serialize) -> Result<T, PeerError> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let answer = self.send(question).and_then(|()| self.receive());
        answer.inspect_err(|failure| self.failure = Some(failure.clone()))
    }
}
