//! The state of a flow at its far side, from its `Open` record to its end.

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::{Mtu, Opcode, Qpn, RcPacket};

use super::window::Window;
use crate::agenda;
use crate::barrier::Gate;
use crate::context::Context;
use crate::key::{Hosts, Qp};
use crate::meter::Goodput;
use crate::packet::{self, Seq};
use crate::record::{Mark, Open, Record};
use crate::sizing::{EARLY_PATIENCE, RECENT};
use crate::{Completion, DropReason, Estimate, Failure, FlowName, FlowSnapshot, FlowState, Role, StreamId};

#[derive(Debug)]
pub(super) struct Request {
    pub seq: Seq,
    pub packet: Buffer,
    /// The barrier mark that it follows.
    pub after: u64,
    /// What it takes of the window while it is in flight: for a READ, the packets still to come.
    pub charge: u32,
    /// The payload, or what a READ asks for.
    pub len: u32,
    pub opcode: Opcode,
    pub has_ack_req: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// It has nothing that it may send yet.
    Unpaired,
    /// It waits for its turn to probe.
    Enlisted,
    Probing {
        until: Instant,
    },
    Running,
    /// After an RNR NAK: until a time, or else until the requester retries.
    NotReady {
        until: Option<Instant>,
    },
    /// It stays a while, so that late answers are not taken for another flow's.
    Ended {
        at: Instant,
    },
}

#[derive(Debug)]
pub(super) struct Flow {
    pub responder: Qp,
    pub requester_qpn: Option<Qpn>,
    pub phase: Phase,
    pub request_stream: StreamId,
    /// Opened with the first response, whose DSCP it takes.
    pub response_stream: Option<StreamId>,
    pub dscp: u8,
    pub response_dscp: Option<u8>,
    pub wants_early: bool,
    pub is_established: bool,
    pub mtu: Option<Mtu>,

    /// Every unconfirmed request. The first `next` are in flight, and the first `sent` have been.
    pub queue: VecDeque<Request>,
    pub next: usize,
    pub sent: usize,
    /// The first PSN that is not confirmed. Zero before the first request.
    pub confirmed: Seq,
    pub queue_bytes: usize,
    pub in_flight: u32,
    pub window: Window,
    /// No second cut before this is confirmed.
    pub cut_through: Seq,
    /// Since when the window has kept requests waiting.
    pub limited_since: Option<Instant>,
    pub since_ack_req: u32,
    /// A message has ended since the last request for an ACK.
    pub has_unasked_end: bool,
    /// An answer is owed for everything before this.
    pub asked_through: Seq,
    pub asked_at: Instant,
    pub timed: Option<(Seq, Instant)>,
    pub waiting_since: Instant,
    pub timeouts_in_a_row: u8,
    pub is_tail_probe_due: bool,
    /// Set by going back and cleared by progress, so that one loss causes one resend.
    pub has_gone_back: bool,
    pub last_response: Seq,
    /// The responder asked for a PSN that it had confirmed, as a new QP would.
    pub is_refused: bool,
    /// The latest ACK that is not passed on yet, and whether it completes a message.
    pub unreported: Option<Buffer>,
    pub has_unreported_end: bool,
    /// When the reports so far would have ended, had they been evenly spaced.
    pub reports_end_at: Instant,
    /// When the RNR NAKs began, and when the near side last heard of one.
    pub not_ready_since: Option<(Instant, Option<Instant>)>,

    /// The latest sign of the requester, on the peer's clock.
    pub stamp: Instant,
    /// The last progress in an unbroken run that began with such a sign.
    pub alive_at: Option<Instant>,
    pub has_expired: bool,
    /// Since when the oldest request has been on the LAN without progress.
    pub stuck_since: Option<Instant>,
    /// The last packet sent, or usefully received.
    pub active_at: Instant,
    /// The last response that showed the responder to be there.
    pub heard_at: Instant,
    pub next_cnp_at: Instant,
    /// When to look again at what no event announces: the response stream's queue and the barrier.
    pub review_at: Option<Instant>,
    pub gate: Gate,
    /// For responses: the last mark that the near side was told to wait for.
    pub after_sent: u64,
    /// The response stream's queue, as last counted against the memory limit.
    pub response_bytes: usize,
    pub has_said_farewell: bool,

    pub goodput: Goodput,
    pub resends: u64,
    pub agenda: agenda::Entry,
}

impl Flow {
    pub fn new(cx: &Context, request_stream: StreamId, open: Open) -> Self {
        Self {
            responder: open.responder,
            requester_qpn: None,
            phase: Phase::Unpaired,
            request_stream,
            response_stream: None,
            dscp: open.dscp,
            response_dscp: None,
            wants_early: open.is_early,
            is_established: open.is_established,
            mtu: None,
            queue: VecDeque::new(),
            next: 0,
            sent: 0,
            confirmed: 0,
            queue_bytes: 0,
            in_flight: 0,
            window: Window::default(),
            cut_through: 0,
            limited_since: None,
            since_ack_req: 0,
            has_unasked_end: false,
            asked_through: 0,
            asked_at: cx.now,
            timed: None,
            waiting_since: cx.now,
            timeouts_in_a_row: 0,
            is_tail_probe_due: false,
            has_gone_back: false,
            last_response: 0,
            is_refused: false,
            unreported: None,
            has_unreported_end: false,
            reports_end_at: cx.now,
            not_ready_since: None,
            stamp: open.stamp,
            alive_at: None,
            has_expired: false,
            stuck_since: None,
            active_at: cx.now,
            heard_at: cx.now,
            next_cnp_at: cx.now,
            review_at: None,
            gate: Gate::default(),
            after_sent: 0,
            response_bytes: 0,
            has_said_farewell: false,
            goodput: Goodput::default(),
            resends: 0,
            agenda: agenda::Entry::default(),
        }
    }

    pub fn hosts(&self) -> Hosts {
        self.responder.hosts
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended { .. })
    }

    pub fn is_early(&self) -> bool {
        self.wants_early && self.is_established
    }

    fn is_alive(&self, now: Instant, estimate: &Estimate) -> bool {
        let limit = if self.is_early() { EARLY_PATIENCE } else { estimate.max_age() };
        self.alive_at.max(estimate.local_time(self.stamp)).is_some_and(|at| now - at <= limit)
    }

    pub fn keep_alive(&mut self, cx: &Context) {
        if self.is_alive(cx.now, &cx.estimate) {
            self.alive_at = Some(cx.now);
        }
    }

    /// Whether the request at `index` may be delivered. In `exact`, what changes the responder needs a
    /// recent sign that its requester still waits. For the rest it is enough that the flow has not stalled.
    pub fn is_fresh(&self, now: Instant, estimate: &Estimate, index: usize) -> bool {
        if self.is_early()
            || self.queue.get(index).is_none_or(|request| request.opcode == Opcode::ReadRequest)
        {
            self.is_alive(now, estimate)
        } else {
            estimate.local_time(self.stamp).is_some_and(|at| now - at <= estimate.max_age())
        }
    }

    /// Whether answers to this flow's packets may still be on their way.
    pub fn is_recent(&self, now: Instant) -> bool {
        now - self.active_at < RECENT
    }

    pub fn hear(&mut self, stamp: Instant, is_retry: bool) {
        self.stamp = self.stamp.max(stamp);
        if is_retry && self.phase == (Phase::NotReady { until: None }) {
            self.phase = Phase::Running;
        }
    }

    /// Handles a record of the request stream. The credit of a packet is the flow's to return.
    pub fn handle_record(&mut self, cx: &mut Context, record: Record, message: &Buffer) {
        match record {
            Record::Packet => {
                self.queue_bytes += message.footprint();
                if self.enqueue(message).is_none() {
                    cx.shared.count(DropReason::BadRecord);
                    self.give_up(cx, Failure::InvalidRequest);
                } else {
                    self.end_at_hole(cx);
                }
            }
            Record::Stamp(stamp) => self.hear(stamp, false),
            Record::After(number) => self.gate.after = number,
            _ => cx.shared.count(DropReason::BadRecord),
        }
    }

    fn enqueue(&mut self, message: &Buffer) -> Option<()> {
        let packet = RcPacket::parse(message).filter(|packet| {
            packet.opcode().is_request()
                && Hosts::inbound(&packet.ip()).qp(packet.dest_qpn()) == self.responder
        })?;
        if self.confirmed == 0 {
            self.confirmed = packet::first_seq(packet.psn());
        }
        let previous = self.queue.back().map_or(self.confirmed, |last| last.seq);
        self.mtu = self.mtu.or(packet.implied_mtu());
        self.queue.push_back(Request {
            seq: previous + Seq::from(packet.psn().since(packet::psn_of(previous))),
            packet: message.clone(),
            after: self.gate.after,
            charge: 0,
            len: packet::len_of(&packet),
            opcode: packet.opcode(),
            has_ack_req: packet.ack_req(),
        });
        Some(())
    }

    /// The near side guessed a READ's span wrongly. It learns that from the same response, and starts over.
    pub fn end_at_hole(&mut self, cx: &mut Context) {
        if self.queue.front().is_some_and(|oldest| oldest.seq > self.confirmed) {
            self.give_up(cx, Failure::InvalidRequest);
        }
    }

    /// Whether the requests that a mark stands for are placed. A SEND that waits for a receive buffer
    /// counts as placed: the program may post one only after the very message that is held back.
    pub fn has_met(&self, mark: &Mark) -> bool {
        let through = if self.not_ready_since.is_some() { mark.writes_through } else { mark.through };
        self.confirmed > 0 && !through.is_after(packet::psn_of(self.confirmed))
    }

    /// Without a stream for it the flow cannot go on, and the near side finds out by its silence.
    pub fn send(&mut self, cx: &mut Context, message: Buffer) {
        if self.response_stream.is_none() && !self.has_ended() {
            self.response_stream = cx.wan.open(self.response_dscp.unwrap_or(self.dscp));
            match self.response_stream {
                Some(stream) => cx.send(stream, Record::Answers(self.request_stream)),
                None => self.end(cx),
            }
        }
        if let Some(stream) = self.response_stream {
            cx.wan.send(cx.now, stream, message);
        }
    }

    pub fn give_up(&mut self, cx: &mut Context, cause: Failure) {
        self.report(cx);
        self.send(cx, Record::Gone(cause).encode());
        self.end(cx);
    }

    /// What is on the response stream still arrives.
    pub fn end(&mut self, cx: &mut Context) {
        if let Some(stream) = self.response_stream.take() {
            cx.wan.close(stream);
        }
        cx.release(self.request_stream, std::mem::take(&mut self.queue_bytes));
        self.count_responses(cx, 0);
        (self.queue, self.next, self.sent, self.in_flight) = (VecDeque::new(), 0, 0, 0);
        (self.unreported, self.review_at) = (None, None);
        self.phase = Phase::Ended { at: cx.now };
    }

    /// The near side wants no more responses.
    pub fn abandon(&mut self, cx: &mut Context) {
        if let Some(stream) = self.response_stream.take_if(|_| !self.has_said_farewell) {
            cx.wan.abort(stream);
        }
        self.end(cx);
    }

    pub fn count_responses(&mut self, cx: &mut Context, bytes: usize) {
        let held = &mut cx.shared.stats.held_memory_bytes;
        *held = *held + bytes - std::mem::replace(&mut self.response_bytes, bytes);
    }

    pub fn review_within(&mut self, now: Instant, wait: Duration) {
        self.review_at = Some(self.review_at.map_or(now + wait, |at| at.min(now + wait)));
    }

    pub fn snapshot(&self, now: Instant, estimate: &Estimate) -> Option<FlowSnapshot> {
        let state = match self.phase {
            Phase::Ended { .. } => return None,
            Phase::Unpaired | Phase::Enlisted | Phase::Probing { .. } => FlowState::Pairing,
            Phase::Running if self.queue.is_empty() && !self.is_recent(now) => FlowState::Idle,
            Phase::Running if !self.is_fresh(now, estimate, 0) => FlowState::Stalled,
            Phase::Running | Phase::NotReady { .. } => FlowState::Active,
        };
        Some(FlowSnapshot {
            name: FlowName {
                requester: self.hosts().remote,
                requester_qpn: self.requester_qpn.map(Qpn::get),
                responder: self.hosts().local,
                responder_qpn: self.responder.qpn.get(),
            },
            role: Role::Far,
            state,
            completion: if self.wants_early { Completion::Early } else { Completion::Exact },
            rule: None,
            port: None,
            request_dscp: self.dscp,
            response_dscp: self.response_dscp,
            mtu: self.mtu.map(Mtu::bytes),
            limit: None,
            goodput_bps: self.goodput.bps(now),
            delivered_bytes: self.goodput.total_bytes,
            held_memory_bytes: self.queue_bytes + self.response_bytes,
            bytes_at_risk: 0,
            duplicates: self.resends,
        })
    }
}
