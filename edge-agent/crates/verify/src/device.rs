//! The few verbs that the workload needs from a NIC or a software host.

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::QpOptions;

/// RC queue pairs that share one completion queue and one registered, zero-filled memory region.
pub trait Device: Sized {
    /// Creates the QPs and the region on the device that has `address`.
    fn open(address: IpAddr, shape: Shape) -> Result<(Self, Endpoint)>;
    /// Connects QP `i` to `peer.qpns[i]`. Both directions start at `options.psn`, and RNR retries are endless.
    fn connect(&mut self, peer: &Endpoint, mtu: usize, options: &QpOptions) -> Result<()>;
    fn memory(&mut self) -> &mut [u8];
    /// Posts a signalled work request.
    fn post(&mut self, work: &Work) -> Result<()>;
    fn post_receive(&mut self, qp: usize, id: u64, buffer: Range<usize>) -> Result<()>;
    /// Appends completions to `out`, waiting up to `timeout` for the first.
    fn wait(&mut self, timeout: Duration, out: &mut Vec<Completion>) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub qps: usize,
    /// The size of each QP's send and receive queue, and its limit of open READs and atomics.
    pub depth: usize,
    /// A longer send queue, for a requester that posts more than the workload does.
    pub send_depth: usize,
    pub memory_bytes: usize,
}

/// What one host must know of the other.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Endpoint {
    pub address: IpAddr,
    pub qpns: Vec<u32>,
    /// The largest RoCE MTU that the port allows, in bytes.
    pub mtu: usize,
    pub region_address: u64,
    pub rkey: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Op {
    Write,
    WriteImm,
    Send,
    SendImm,
    Read,
    FetchAdd,
    CompareSwap,
}

#[derive(Clone, Debug)]
pub struct Work {
    pub qp: usize,
    pub id: u64,
    pub op: Op,
    /// The source, or where a READ's data or an atomic's result goes.
    pub local: Range<usize>,
    /// The target's offset in the peer's region.
    pub remote: usize,
    pub immediate: u32,
    pub compare: u64,
    /// What an atomic adds or swaps in.
    pub operand: u64,
}

#[derive(Clone, Debug)]
pub struct Completion {
    pub qp: usize,
    pub id: u64,
    /// On failure, the status in words.
    pub result: Result<CompletionKind, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionKind {
    Write,
    Send,
    Read,
    FetchAdd,
    CompareSwap,
    Receive {
        len: usize,
        immediate: Option<u32>,
    },
    /// A WRITE with immediate data, which takes a receive buffer and leaves it untouched.
    Written {
        len: usize,
        immediate: u32,
    },
}

impl Op {
    /// What the requester's completion must say.
    pub fn completion(self) -> CompletionKind {
        match self {
            Op::Write | Op::WriteImm => CompletionKind::Write,
            Op::Send | Op::SendImm => CompletionKind::Send,
            Op::Read => CompletionKind::Read,
            Op::FetchAdd => CompletionKind::FetchAdd,
            Op::CompareSwap => CompletionKind::CompareSwap,
        }
    }
}
