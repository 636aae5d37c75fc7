//! The record of one direction of a connection: what was asked, executed and completed.

use std::time::Duration;

use farqp_base::Instant;
use farqp_wire::roce::{Fatal, Mtu, Psn};

use super::HostId;
use crate::host::{Endpoint, Op, QpConfig, QpStats, Status, WorkRequest};
use crate::workload::{Requests, Workload};

/// One end of a connection, and the flow of requests that it sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Qp(pub(super) usize);

impl Qp {
    /// The connection that every simulation starts with, from host A to host B.
    pub const FIRST: Self = Self(0);

    /// The other end of the connection.
    pub fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// A posted work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    pub qp: Qp,
    /// Counts from 0 on each QP.
    pub number: usize,
}

#[derive(Debug)]
pub(super) struct Record {
    pub request: WorkRequest,
    /// Of its first packet.
    pub psn: Psn,
    pub posted_at: Instant,
    /// The early completions between its two hosts that the program had seen when it posted this.
    pub knows_of: u64,
    /// Its own number among those, if it is a WRITE that completed before it was placed.
    pub early_number: Option<u64>,
    pub refused: Option<Fatal>,
    /// What an atomic found at the responder.
    pub original: Option<u64>,
    /// Of its own response.
    pub packets_taken: u32,
    pub status: Option<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Work requests are held until connection management is done.
    Connecting,
    Open,
    /// Destroyed, and waiting for the answer to its disconnect request.
    Disconnecting(QpStats),
    Destroyed(QpStats),
}

/// What a flow achieved since the last reset.
#[derive(Debug, Default)]
pub(super) struct Meter {
    /// Placed at the responder or, for a READ, at the requester.
    pub delivered_bytes: u64,
    pub latencies: Vec<Duration>,
    pub last_delivery: Instant,
    pub longest_stall: Duration,
}

#[derive(Debug)]
pub(super) struct Flow {
    pub host: HostId,
    pub endpoint: Endpoint,
    pub mtu: Mtu,
    pub dscp: u8,
    pub phase: Phase,
    /// Whether its near gateway may complete WRITEs and SENDs before they are placed.
    pub is_early: bool,
    /// When the QP failed or was destroyed.
    pub ended_at: Option<Instant>,
    pub requests: Requests,
    pub records: Vec<Record>,
    /// The records before these have been given to the host, executed, and completed.
    pub issued: usize,
    pub executed: usize,
    pub completed: usize,
    /// Of the first record that is not wholly executed.
    pub executed_packets: u32,
    pub workload: Option<Workload>,
    pub meter: Meter,
}

impl Flow {
    pub fn new(host: HostId, endpoint: Endpoint, config: QpConfig, requests: Requests, now: Instant) -> Self {
        Self {
            host,
            endpoint,
            mtu: config.mtu,
            dscp: config.dscp,
            phase: Phase::Connecting,
            is_early: false,
            ended_at: None,
            requests,
            records: Vec::new(),
            issued: 0,
            executed: 0,
            completed: 0,
            executed_packets: 0,
            workload: None,
            meter: Meter { last_delivery: now, ..Meter::default() },
        }
    }

    pub fn outstanding(&self) -> u64 {
        (self.records.len() - self.completed) as u64
    }

    /// The packets that `request` is sent in.
    pub fn packets_in(&self, request: &WorkRequest) -> u32 {
        if request.op.needs_own_response() { 1 } else { self.mtu.packets_for(request.len) }
    }

    pub fn next_psn(&self) -> Psn {
        let after =
            |last: &Record| last.psn + self.packets_in(&last.request).max(self.answers_to(&last.request));
        self.records.last().map_or(self.endpoint.first_psn, after)
    }

    /// The response packets that bring `request` its data.
    pub fn answers_to(&self, request: &WorkRequest) -> u32 {
        if request.op == Op::Read { self.mtu.packets_for(request.len) } else { request.op.is_atomic().into() }
    }

    /// The work requests that succeeded and are not wholly placed.
    pub fn at_risk(&self) -> impl Iterator<Item = &Record> {
        self.records[self.executed..].iter().take_while(|record| record.status == Some(Status::Success))
    }

    pub fn bytes_at_risk(&self) -> u64 {
        let promised: u64 = self.at_risk().map(|record| u64::from(record.request.len)).sum();
        promised.saturating_sub(u64::from(self.executed_packets * self.mtu.bytes()))
    }

    pub fn note_delivery(&mut self, now: Instant, bytes: usize) {
        let meter = &mut self.meter;
        meter.delivered_bytes += bytes as u64;
        meter.longest_stall = meter.longest_stall.max(now - meter.last_delivery);
        meter.last_delivery = now;
    }
}

/// Early WRITEs from one host to another, numbered in the order of their completions.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Barrier {
    pub completed: u64,
    /// The receiving host has heard that all before this are complete.
    pub announced: u64,
}
