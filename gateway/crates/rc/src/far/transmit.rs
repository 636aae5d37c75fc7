//! When the far side sends a request on its LAN, and when it sends one again.

use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::{MAX_HEADERS_LEN, Mtu, Opcode, set_ack_req};

use super::flow::{Flow, Phase};
use crate::agenda::earliest;
use crate::barrier::Waiter;
use crate::context::Context;
use crate::key::FarId;
use crate::record::Record;
use crate::sizing::RECENT;
use crate::table::trim;
use crate::{Failure, packet};

/// The most packets between two requests for an ACK.
const MAX_UNASKED_PACKETS: u32 = 64;
/// A message that trickles in from the WAN asks for an ACK this often, not with each packet.
const ASK_INTERVAL: Duration = Duration::from_millis(4);
/// The wait for packets that asked for no ACK, and for the start of READ data. Asking again for
/// that is dear, since the responder sends all of it again.
const PATIENT_TIMEOUT: Duration = Duration::from_millis(40);
/// A stale sequence NAK can also be one that the LAN delayed, so this many resends must fail too.
const TIMEOUTS_TO_CONFIRM_REFUSAL: u8 = 3;
/// How long `early` resends to a silent responder: the longest of the usual retry budgets.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);
/// How long it does while other traffic waits for the flow, which must stay within those budgets.
const BARRIER_LIMIT: Duration = Duration::from_secs(2);
/// Well within `max_age`, which the near side would otherwise take for a stall.
pub(super) const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// The peer's clock is known a moment after a session starts.
const CLOCK_REVIEW: Duration = Duration::from_millis(5);
const MIN_ROOM_REVIEW: Duration = Duration::from_micros(200);
/// How long an ended flow keeps its requester's QPN from being taken on a single answer.
pub(super) const LINGER: Duration = super::pairing::DOUBT_TIME;

impl Flow {
    /// What the request at `index` would take of the window.
    fn charge_of(&self, index: usize) -> u32 {
        let request = &self.queue[index];
        if request.opcode != Opcode::ReadRequest {
            return 1;
        }
        let received = self.confirmed.saturating_sub(request.seq) as u32;
        self.mtu.unwrap_or(Mtu::B4096).packets_for(request.len).saturating_sub(received).max(1)
    }

    /// Whether anything but the window holds back the request at `next`. If so, a wake-up is arranged.
    pub fn is_held_back(&mut self, cx: &mut Context, id: FarId) -> bool {
        let Some(request) = self.queue.get(self.next) else { return true };
        let (after, is_fetch) = (request.after, request.opcode.needs_own_response());
        let was_expired = self.has_expired;
        self.has_expired = !self.is_fresh(cx.now, &cx.estimate, self.next);
        if cx.estimate.peer_clock_ahead_ns.is_none() && self.has_expired {
            self.review_within(cx.now, CLOCK_REVIEW);
        } else if self.has_expired {
            cx.shared.stats.expiries += u64::from(!was_expired);
        } else if !self.gate.pass(&mut cx.shared.barrier, self.responder.hosts, after, Waiter::Far(id)) {
            self.review_within(cx.now, REVIEW_INTERVAL);
        } else if is_fetch && !self.has_room_for_response(cx) {
            self.review_within(cx.now, (cx.estimate.rtt / 8).clamp(MIN_ROOM_REVIEW, REVIEW_INTERVAL));
        } else {
            return false;
        }
        true
    }

    /// Nothing slows a response once it is asked for. A READ too large for the room goes alone, and is
    /// asked again from where it overflowed.
    fn has_room_for_response(&mut self, cx: &mut Context) -> bool {
        self.recount_responses(cx);
        let room = cx.flow_limit(self.response_bytes);
        let each = Buffer::footprint_of(self.mtu.unwrap_or(Mtu::B4096).bytes() as usize + MAX_HEADERS_LEN);
        let promised = (self.in_flight + self.charge_of(self.next)) as usize * each;
        self.response_bytes + promised <= room || self.in_flight == 0 && self.response_bytes <= room / 2
    }

    pub fn recount_responses(&mut self, cx: &mut Context) {
        let queued = self.response_stream.map_or(0, |stream| cx.wan.queued_bytes(stream));
        if queued < self.response_bytes && self.next == 0 {
            // Waiting behind the flow's own data is no stall.
            self.keep_alive(cx);
        }
        self.count_responses(cx, queued);
    }

    /// The next packet of a paired flow.
    pub fn poll(&mut self, cx: &mut Context, id: FarId) -> Option<Buffer> {
        if self.report_at(&cx.estimate).is_some_and(|at| at <= cx.now) {
            self.report(cx);
        }
        if self.phase != Phase::Running {
            return None;
        }
        if std::mem::take(&mut self.is_tail_probe_due) && self.next > 0 {
            return Some(self.transmit(cx, self.next - 1, true));
        }
        if self.next < self.queue.len() && self.in_flight >= self.window.packets() {
            self.limited_since.get_or_insert(cx.now);
            return None;
        }
        if self.is_held_back(cx, id) {
            self.limited_since = None;
            return None;
        }
        let index = self.next;
        self.launch(cx);
        self.since_ack_req += 1;
        let window = self.window.packets();
        let request = &self.queue[index];
        self.has_unasked_end |= request.opcode.ends_message();
        let is_burst_over = self
            .queue
            .get(self.next)
            .is_none_or(|following| following.after > request.after || following.opcode.needs_own_response());
        let wants_ack = self.in_flight >= window
            || self.since_ack_req >= (window / 2).min(MAX_UNASKED_PACKETS)
            || is_burst_over && (self.has_unasked_end || cx.since(self.asked_at) >= ASK_INTERVAL);
        Some(self.transmit(cx, index, wants_ack))
    }

    /// The oldest request, asking for an answer.
    pub fn probe(&mut self, cx: &mut Context) -> Buffer {
        self.go_back(cx.now);
        self.launch(cx);
        self.phase = Phase::Probing { until: cx.now + RECENT };
        self.transmit(cx, 0, true)
    }

    /// Puts the request at `next` in flight.
    fn launch(&mut self, cx: &Context) {
        if self.next == 0 {
            self.waiting_since = cx.now;
        }
        self.stuck_since.get_or_insert(cx.now);
        let charge = self.charge_of(self.next);
        self.queue[self.next].charge = charge;
        self.in_flight += charge;
        self.next += 1;
    }

    fn transmit(&mut self, cx: &mut Context, index: usize, wants_ack: bool) -> Buffer {
        let request = &mut self.queue[index];
        let is_fetch = request.opcode.needs_own_response();
        let is_resend = index < self.sent;
        self.sent = self.sent.max(index + 1);
        self.active_at = cx.now;
        if is_resend {
            self.resends += 1;
            cx.shared.stats.lan_resends += 1;
        }
        if wants_ack || is_fetch {
            if self.asked_through <= self.confirmed {
                self.waiting_since = cx.now;
            }
            self.asked_through = request.seq.max(self.confirmed) + 1;
            (self.since_ack_req, self.asked_at, self.has_unasked_end) = (0, cx.now, false);
            if !is_resend {
                self.timed.get_or_insert((request.seq, cx.now));
            }
        }
        if is_fetch {
            return packet::resumed(&request.packet, self.mtu, self.confirmed.saturating_sub(request.seq));
        }
        // Inside a burst the requester's own AckReq is cleared: one ACK for many costs the LAN far less.
        if std::mem::replace(&mut request.has_ack_req, wants_ack) != wants_ack {
            set_ack_req(request.packet.make_mut(), wants_ack);
        }
        request.packet.clone()
    }

    /// Starts again from the oldest unconfirmed request.
    pub fn go_back(&mut self, now: Instant) {
        (self.next, self.in_flight, self.since_ack_req, self.asked_through) = (0, 0, 0, 0);
        (self.timed, self.is_tail_probe_due, self.waiting_since) = (None, false, now);
    }

    /// At most once for the packets that are now in flight.
    pub fn slow_down(&mut self) {
        if self.confirmed >= self.cut_through && self.sent > 0 {
            self.cut_through = self.queue[self.sent - 1].seq.max(self.confirmed) + 1;
            self.window.cut();
        }
    }

    fn resend_at(&self) -> Option<Instant> {
        let oldest = self.queue.front().filter(|_| self.phase == Phase::Running && self.next > 0)?;
        let timeout = self.window.timeout(self.timeouts_in_a_row);
        let is_patient = self.asked_through <= self.confirmed || oldest.opcode == Opcode::ReadRequest;
        Some(self.waiting_since + if is_patient { timeout.max(PATIENT_TIMEOUT) } else { timeout })
    }

    pub fn deadline(&self, cx: &Context) -> Option<Instant> {
        let phase = match self.phase {
            Phase::Probing { until } => Some(until),
            Phase::NotReady { until } => until,
            Phase::Ended { at } => Some(at + LINGER),
            Phase::Unpaired | Phase::Enlisted | Phase::Running => None,
        };
        // One that is already due is sent when the flow is polled.
        let report_at = self.report_at(&cx.estimate).filter(|&at| at > cx.now);
        earliest([phase, self.resend_at(), self.review_at, report_at])
    }

    /// Everything but the end of a probe or of lingering, which concern the tables.
    pub fn handle_timeout(&mut self, cx: &mut Context) {
        if self.review_at.take_if(|at| *at <= cx.now).is_some() {
            self.review(cx);
        }
        if let Some(cause) = self.hopeless(cx) {
            return self.give_up(cx, cause);
        }
        if matches!(self.phase, Phase::NotReady { until: Some(until) } if until <= cx.now) {
            self.phase = Phase::Running;
        }
        if self.resend_at().is_some_and(|at| at <= cx.now) {
            self.resend(cx);
        }
    }

    fn review(&mut self, cx: &mut Context) {
        self.recount_responses(cx);
        trim(&mut self.queue);
        if self.response_bytes > 0 || self.queue.is_empty() && self.is_recent(cx.now) {
            self.review_within(cx.now, REVIEW_INTERVAL);
        }
        let moved_at = cx.shared.barrier.moved_at(self.hosts());
        if self.gate.is_waiting() && moved_at.is_some_and(|at| cx.since(at) <= cx.estimate.max_age() / 2) {
            self.keep_alive(cx);
            self.send(cx, Record::Gated.encode());
            self.review_within(cx.now, REVIEW_INTERVAL);
        }
    }

    /// In `exact` it is the requester who decides when to stop.
    fn hopeless(&self, cx: &Context) -> Option<Failure> {
        let stuck = cx.since(self.stuck_since.filter(|_| !self.has_ended())?);
        let is_awaited = || {
            cx.shared
                .barrier
                .awaited_mark(self.hosts(), self.request_stream)
                .is_some_and(|mark| !self.has_met(mark))
        };
        if self.is_refused && self.timeouts_in_a_row >= TIMEOUTS_TO_CONFIRM_REFUSAL {
            Some(Failure::QpReplaced)
        } else if self.is_early() && stuck >= SILENCE_LIMIT && cx.since(self.heard_at) >= SILENCE_LIMIT {
            Some(Failure::ResponderSilent)
        } else {
            (stuck >= BARRIER_LIMIT && is_awaited()).then_some(Failure::BarrierTimeout)
        }
    }

    fn resend(&mut self, cx: &mut Context) {
        self.timeouts_in_a_row = self.timeouts_in_a_row.saturating_add(1);
        let is_push = |index: usize| !self.queue[index].opcode.needs_own_response();
        // Most often the responder is only slow, or its ACK was lost. Sending the newest packet again
        // settles that cheaply, and draws a sequence NAK if more is missing.
        let is_first_try = self.timeouts_in_a_row == 1 && !self.has_gone_back;
        if is_first_try && is_push(0) && is_push(self.next - 1) && self.is_fresh(cx.now, &cx.estimate, 0) {
            (self.is_tail_probe_due, self.waiting_since) = (true, cx.now);
        } else {
            self.slow_down();
            self.window.restart();
            self.go_back(cx.now);
            self.has_gone_back = true;
        }
    }
}
