//! The state of a flow at its near side, from its first packet to its end.

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::{Credits, Envelope, Fatal, Qpn, RcPacket, RnrTimer};

use super::answers::Answers;
use super::ledger::Ledger;
use super::pacer::Pacer;
use super::requests::Gap;
use crate::agenda::{self, earliest};
use crate::barrier::Gate;
use crate::config::Traits;
use crate::connections::Hint;
use crate::context::{Context, Shared};
use crate::key::Qp;
use crate::meter::{Fading, Goodput};
use crate::packet::{self, Seq};
use crate::record::{Mark, Open, Record};
use crate::sizing::{EARLY_PATIENCE, RECENT};
use crate::table::trim;
use crate::{Completion, Config, Estimate, Event, Failure, FlowName, StreamId};

/// A flow that is silent for this long is forgotten. Its next request pairs it again.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// Old requests and answers are swept out in batches, this long after they stopped counting.
const SWEEP_DELAY: Duration = Duration::from_millis(25);

/// The flow is over, and is to be removed. If completed data goes with it, this is why.
#[derive(Debug)]
pub(super) struct Ended(pub Failure);

/// The responder has no receive buffer.
#[derive(Debug)]
pub(super) struct NotReady {
    pub timer: RnrTimer,
    pub is_nak_owed: bool,
    /// The requester has been sent one. Soft-RoCE drops the ACKs that come while it waits.
    pub is_reported: bool,
    /// The far side pauses until the requester tries again.
    pub awaits_retry: bool,
    /// When the wait that the last RNR NAK asked for ends.
    pub waits_until: Instant,
}

#[derive(Debug)]
pub(super) struct Failed {
    pub fatal: Fatal,
    pub at: Instant,
    pub is_nak_owed: bool,
}

/// What the side's totals were last told of this flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub memory: usize,
    pub bytes_at_risk: u64,
    pub is_busy: bool,
    pub is_ahead: bool,
    pub is_unpaired: bool,
    pub has_completed_early: bool,
}

/// A flow's part in the barrier.
#[derive(Debug, Default)]
pub(super) struct Marked {
    /// Kept until confirmed, to be sent again if the far gateway restarts.
    pub marks: VecDeque<Mark>,
    pub through: Seq,
    /// Whether the current request stream has ever had a mark.
    pub was_named: bool,
    /// Whether it is on its host pair's list of flows to mark.
    pub is_listed: bool,
}

#[derive(Debug)]
pub(super) struct Flow {
    pub responder: Qp,
    /// How the real responder addresses the requester. Having it is being paired.
    pub reply: Option<Envelope>,
    pub hint: Option<Hint>,
    pub dscp: u8,
    pub source_port: u16,
    /// What the far side was told. It lasts as long as the flow.
    pub completion: Completion,
    pub rule: Option<usize>,
    /// The rules now give another mode. The flow completes nothing early, and ends once it has drained.
    pub is_outdated: bool,
    pub is_disconnected: bool,

    pub request_stream: Option<StreamId>,
    pub response_stream: Option<StreamId>,
    /// The footprint of the responses that still hold that stream's credit.
    pub unreleased_bytes: usize,

    pub ledger: Ledger,
    pub answers: Answers,
    pub pacer: Pacer,
    pub gap: Gap,
    /// The requester may be a new QP with an old number. Local answers pause until the responder's next.
    pub is_in_doubt: bool,
    /// The late duplicate that the requester last went back to.
    pub late_resend: Option<Seq>,
    /// The next packet of a resend that the requester has begun, or was asked for.
    pub resend_at: Option<Seq>,
    /// An ACK waits for that resend until then, and all other answers behind it.
    pub ack_held_until: Option<Instant>,
    pub not_ready: Option<NotReady>,
    pub failed: Option<Failed>,
    /// A CM disconnect and its mark, behind the responses that are still due.
    pub farewell: Option<(u64, Buffer)>,

    /// The last request seen, and one past the highest, accepted or not.
    pub last_seen: Seq,
    pub seen_through: Seq,
    /// One past the last packet of READ data or atomic result that the requester was sent.
    pub fetched_through: Seq,
    pub last_sequence_nak: Option<Seq>,
    /// Progress that has not been passed on: some is, even while the flow is too far ahead.
    pub earned_bytes: usize,
    pub is_ack_wanted: bool,
    pub is_ack_lost: bool,
    pub credits: Credits,
    /// The responder's MSN minus the ledger's count of messages.
    pub msn_offset: Option<u32>,

    /// The requester's last packet.
    pub heard_at: Instant,
    /// The same, carried forward by every answer that came in time.
    pub alive_at: Instant,
    /// The far side's last word, or the first request after a pause.
    pub progress_at: Instant,
    pub answered_at: Instant,
    /// The last `heard_at` that was sent among the requests, and the last that was sent past them.
    pub stamped_at: Instant,
    pub vouched_at: Instant,
    pub next_cnp_at: Instant,

    /// For requests: the last mark that the far side was told to wait for.
    pub after_sent: u64,
    /// For responses.
    pub gate: Gate,
    pub marked: Marked,

    pub delivered: Fading,
    pub goodput: Goodput,
    pub duplicates: u64,
    pub is_lan_limited: bool,
    pub is_gated: bool,
    pub counted: Usage,
    pub agenda: agenda::Entry,
}

impl Flow {
    pub fn new(cx: &Context, responder: Qp, packet: &RcPacket) -> Self {
        let first = packet::first_seq(packet.psn());
        let mut flow = Self {
            responder,
            reply: None,
            hint: cx.shared.connections.hint(responder, packet.psn()),
            dscp: packet.ip().dscp(),
            source_port: packet.source_port(),
            completion: Completion::Exact,
            rule: None,
            is_outdated: false,
            is_disconnected: false,
            request_stream: None,
            response_stream: None,
            unreleased_bytes: 0,
            ledger: Ledger::new(first),
            answers: Answers::default(),
            pacer: Pacer::default(),
            gap: Gap::None,
            is_in_doubt: false,
            late_resend: None,
            resend_at: None,
            ack_held_until: None,
            not_ready: None,
            failed: None,
            farewell: None,
            last_seen: 0,
            seen_through: first,
            fetched_through: first,
            last_sequence_nak: None,
            earned_bytes: 0,
            is_ack_wanted: false,
            is_ack_lost: false,
            credits: Credits::UNLIMITED,
            msn_offset: None,
            heard_at: cx.now,
            alive_at: cx.now,
            progress_at: cx.now,
            answered_at: cx.now,
            stamped_at: cx.now,
            vouched_at: cx.now,
            next_cnp_at: cx.now,
            after_sent: 0,
            gate: Gate::default(),
            marked: Marked::default(),
            delivered: Fading::default(),
            goodput: Goodput::default(),
            duplicates: 0,
            is_lan_limited: false,
            is_gated: false,
            counted: Usage::default(),
            agenda: agenda::Entry::default(),
        };
        (flow.completion, flow.rule) = flow.completion_by(&cx.shared.config);
        flow
    }

    pub fn completion_by(&self, config: &Config) -> (Completion, Option<usize>) {
        let hosts = [self.responder.hosts.local, self.responder.hosts.remote];
        config.completion_for(&Traits { hosts, port: self.hint.map(|hint| hint.port), dscp: self.dscp })
    }

    pub fn requester_qpn(&self) -> Option<Qpn> {
        self.reply.map(|reply| reply.dest_qpn)
    }

    pub fn name(&self) -> FlowName {
        FlowName {
            requester: self.responder.hosts.local,
            requester_qpn: self.requester_qpn().map(Qpn::get),
            responder: self.responder.hosts.remote,
            responder_qpn: self.responder.qpn.get(),
        }
    }

    /// Whether the far side acts without the requester. It goes by the same test.
    pub fn is_early(&self) -> bool {
        self.completion == Completion::Early && self.ledger.is_established()
    }

    pub fn has_completed_early(&self) -> bool {
        self.failed.is_none() && self.ledger.completed_through > self.ledger.confirmed()
    }

    /// After a stall the requester's QPN may have a new owner, so nothing is sent until it asks again.
    pub fn is_muted(&self, cx: &Context) -> bool {
        cx.since(self.alive_at) > cx.estimate.max_age()
    }

    pub fn keep_alive(&mut self, cx: &Context) {
        if !self.is_muted(cx) {
            self.alive_at = cx.now;
        }
    }

    pub fn memory(&self) -> usize {
        self.ledger.held_bytes + self.answers.kept_bytes + self.gap.footprint()
    }

    pub fn usage(&self) -> Usage {
        let has_completed_early = self.has_completed_early();
        Usage {
            memory: self.memory(),
            bytes_at_risk: if has_completed_early { self.ledger.ahead_payload } else { 0 },
            is_busy: self.ledger.held_bytes > 0,
            is_ahead: self.ledger.ahead_bytes > 0,
            is_unpaired: self.reply.is_none(),
            has_completed_early,
        }
    }

    /// Sends everything unconfirmed on a new stream, if the tunnel has one to give.
    pub fn open_stream(&mut self, cx: &mut Context) {
        let Some(stream) = cx.wan.open(self.dscp) else { return };
        self.request_stream = Some(stream);
        self.stamped_at = self.heard_at;
        cx.send(
            stream,
            Record::Open(Open {
                responder: self.responder,
                dscp: self.dscp,
                is_early: self.completion == Completion::Early,
                is_established: self.ledger.is_established(),
                stamp: self.heard_at,
            }),
        );
        for (after, packet) in self.ledger.unconfirmed() {
            send_request(cx, stream, after, packet);
        }
    }

    /// Makes the far side drop the flow. What is held here stays.
    pub fn close_streams(&mut self, cx: &mut Context) {
        if let Some(stream) = self.request_stream.take() {
            cx.wan.abort(stream);
            if std::mem::take(&mut self.marked.was_named) {
                cx.send_control(Record::Withdrawn(self.responder.hosts, stream));
            }
        }
        if let Some(stream) = self.response_stream.take() {
            cx.release(stream, std::mem::take(&mut self.unreleased_bytes));
        }
        (self.not_ready, self.after_sent) = (None, 0);
    }

    /// The tunnel has lost every stream, and the peer all that it knew.
    pub fn handle_reset(&mut self, cx: &mut Context) {
        cx.shared.unreleased_bytes -= std::mem::take(&mut self.unreleased_bytes);
        (self.request_stream, self.response_stream, self.not_ready) = (None, None, None);
        (self.gate, self.marked.was_named) = (Gate::default(), false);
        self.answers.forget_marks();
        self.farewell.iter_mut().for_each(|(after, _)| *after = 0);
        if self.ledger.held_bytes > 0 {
            self.open_stream(cx);
            if self.request_stream.is_none() && self.has_completed_early() {
                self.fail(cx, Failure::NoRoom, Fatal::Operation);
            }
        }
    }

    /// Fails the QP at its oldest unanswered request, or else at its next one.
    pub fn fail(&mut self, cx: &mut Context, cause: Failure, fatal: Fatal) {
        self.report_failure(cx.shared, cause);
        self.close_streams(cx);
        self.ledger.abandon();
        (self.gap, self.is_in_doubt) = (Gap::None, false);
        self.failed = Some(Failed { fatal, at: cx.now, is_nak_owed: true });
    }

    /// Without completed data at stake the flow just ends, and the requester finds out as on a LAN.
    pub fn give_up(&mut self, cx: &mut Context, cause: Failure) -> Result<(), Ended> {
        if self.has_completed_early() {
            self.fail(cx, cause, Fatal::Operation);
        }
        if self.failed.is_some() { Ok(()) } else { Err(Ended(cause)) }
    }

    pub fn report_failure(&self, shared: &mut Shared, cause: Failure) {
        let lost_bytes = self.ledger.completed_unconfirmed_bytes();
        shared.stats.flows_failed += 1;
        shared.stats.early_lost_bytes += lost_bytes;
        shared.report(Event::FlowFailed { flow: self.name(), cause, lost_bytes });
    }

    /// When the flow is given up, if nothing happens before.
    pub fn expires_at(&self, estimate: &Estimate) -> Instant {
        let active_at = self.alive_at.max(self.progress_at);
        let is_done = self.failed.is_some() || self.ledger.is_drained();
        if is_done && (self.is_disconnected || (self.is_outdated && self.failed.is_none())) {
            self.answered_at + RECENT
        } else if is_done {
            active_at + IDLE_LIMIT
        } else if self.has_completed_early() {
            active_at + EARLY_PATIENCE
        } else if self.is_disconnected
            || !self.ledger.is_established()
            || self.ledger.answered() == self.ledger.first
        {
            // Resends keep no such flow, since they look the same from a new QP. They start another.
            let retry_by = self.not_ready.as_ref().map(|not_ready| not_ready.waits_until + RECENT);
            (self.progress_at + estimate.max_age()).max(retry_by.unwrap_or_default())
        } else {
            active_at + IDLE_LIMIT
        }
    }

    pub fn deadline(&self, cx: &Context) -> Option<Instant> {
        let oldest = earliest([self.ledger.oldest_done_at(), self.answers.oldest_sent_at()]);
        earliest([
            Some(self.expires_at(&cx.estimate)),
            oldest.map(|at| at + RECENT + SWEEP_DELAY),
            self.gap.deadline(),
            self.ack_held_until,
            Some(self.pacer.free_at).filter(|&at| at > cx.now),
        ])
    }

    pub fn handle_timeout(&mut self, cx: &mut Context) -> Result<(), Ended> {
        self.ledger.forget_old(cx.now);
        self.answers.forget_old(cx.now);
        trim(&mut self.marked.marks);
        if self.gap.deadline().is_some_and(|deadline| deadline <= cx.now) {
            self.gap.declare_lost(cx.shared);
        }
        if self.ack_held_until.take_if(|until| *until <= cx.now).is_some() {
            (self.resend_at, self.is_ack_wanted) = (None, true);
        }
        if cx.now < self.expires_at(&cx.estimate) {
            return Ok(());
        }
        if self.failed.is_some() {
            return Err(Ended(Failure::Stalled));
        }
        cx.shared.stats.expiries += u64::from(!self.ledger.is_drained());
        self.give_up(cx, Failure::Stalled)
    }
}

pub(super) fn send_request(cx: &mut Context, stream: StreamId, after: u64, packet: Buffer) {
    if after > 0 {
        cx.send(stream, Record::After(after));
    }
    cx.wan.send(cx.now, stream, packet);
}
