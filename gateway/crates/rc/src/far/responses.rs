//! What the far side does with the responder's answers, as a requester would.

use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::Ecn;
use farqp_wire::roce::{Psn, RcPacket, RnrTimer, Syndrome};

use super::flow::{Flow, Phase};
use super::transmit::REVIEW_INTERVAL;
use crate::context::Context;
use crate::packet::{self, Seq};
use crate::record::Record;
use crate::{DropReason, Estimate};

/// In `early`, a shorter wait for a receive buffer is hidden from the requester.
const NOTABLE_RNR_WAIT: Duration = Duration::from_millis(20);
/// The far side's own RNR retries slow down to this as the wait goes on.
const MAX_RNR_BACKOFF: Duration = Duration::from_millis(10);
/// A backlog that lasts this long is more than a burst from the WAN.
const LAN_LIMIT_TIME: Duration = Duration::from_millis(100);

const REPORTS_PER_RTT: u32 = 128;
const REPORT_BURST: u32 = 16;

fn report_interval(estimate: &Estimate) -> Duration {
    estimate.rtt / REPORTS_PER_RTT
}

impl Flow {
    /// Whether a response with this PSN is what a packet in flight should bring.
    pub fn awaits(&self, psn: Psn) -> bool {
        let seq = packet::seq_of(psn, self.confirmed);
        self.next > 0 && {
            let newest = &self.queue[self.next - 1];
            (self.confirmed..newest.seq.max(self.confirmed) + Seq::from(newest.charge.max(1))).contains(&seq)
        }
    }

    /// `after` is the barrier mark that READ data or an atomic's result must wait for at the near side.
    pub fn handle_response(&mut self, cx: &mut Context, packet: &RcPacket, after: u64) {
        let seq = packet::seq_of(packet.psn(), self.confirmed);
        let verdict = packet.verdict();
        if packet.ip().ecn() == Ecn::Congested && verdict.is_none() {
            cx.send_cnp(&packet.envelope().reply_to(self.responder.qpn), &mut self.next_cnp_at);
        }
        if seq < self.confirmed {
            self.is_refused |= verdict == Some(Syndrome::SequenceNak) && self.sent > 0;
            return cx.shared.count(DropReason::UnexpectedResponse);
        }
        self.response_dscp = Some(packet.ip().dscp());
        // The responder going back means that it has reached what was sent again.
        if seq < std::mem::replace(&mut self.last_response, seq) {
            self.has_gone_back = false;
        }
        let is_ack = verdict.is_some_and(Syndrome::is_ack);
        let is_beyond_requests = self.queue.is_empty();
        if self.confirm_before(cx, seq + Seq::from(is_ack)) || is_ack && is_beyond_requests {
            self.unreported = Some(packet::as_confirmation(packet));
        }
        match verdict {
            None => self.handle_data(cx, packet, seq, after),
            Some(Syndrome::FatalNak(_)) => {
                self.unreported = Some(Buffer::copy_from(packet.bytes()));
                self.report(cx);
                self.end(cx);
            }
            Some(Syndrome::RnrNak(timer)) if seq == self.confirmed && self.sent > 0 => {
                self.handle_not_ready(cx, packet, timer);
            }
            Some(_) => {
                // An ACK that passes a READ or an atomic means that its response was lost.
                let is_fetch_lost =
                    self.sent > 0 && self.queue[0].opcode.needs_own_response() && seq >= self.confirmed;
                if !is_ack || is_fetch_lost {
                    self.handle_loss(cx);
                }
            }
        }
    }

    /// Confirms the WRITEs and SENDs before `seq`, up to the first request that needs its own response.
    fn confirm_before(&mut self, cx: &mut Context, seq: Seq) -> bool {
        let (mut packets, mut payload, mut footprint) = (0, 0, 0);
        while let Some(oldest) = self.queue.front()
            && self.sent > 0
            && oldest.seq < seq
            && oldest.seq == self.confirmed
            && !oldest.opcode.needs_own_response()
        {
            (packets, payload) = (packets + 1, payload + oldest.len as usize);
            self.has_unreported_end |= oldest.opcode.ends_message();
            self.confirmed += 1;
            footprint += self.pop();
        }
        if packets > 0 {
            cx.shared.stats.goodput_rx_bytes += payload as u64;
            self.note_progress(cx, packets, payload, footprint);
        }
        packets > 0
    }

    /// Removes the oldest request, and returns its footprint.
    fn pop(&mut self) -> usize {
        let request = self.queue.pop_front().expect("a request was sent");
        self.sent -= 1;
        if self.next > 0 {
            self.next -= 1;
            self.in_flight -= request.charge;
        }
        request.packet.footprint()
    }

    fn note_progress(&mut self, cx: &mut Context, packets: u32, payload: usize, freed_bytes: usize) {
        if freed_bytes > 0 {
            self.queue_bytes -= freed_bytes;
            cx.release(self.request_stream, freed_bytes);
        }
        self.keep_alive(cx);
        self.goodput.add(cx.now, payload);
        if let Some((_, at)) = self.timed.take_if(|(seq, _)| *seq < self.confirmed) {
            self.window.sample(cx.since(at));
        }
        if self.limited_since.is_some() || self.in_flight + packets >= self.window.packets() {
            self.window.grow(packets);
        }
        (self.waiting_since, self.active_at, self.heard_at) = (cx.now, cx.now, cx.now);
        self.stuck_since = (self.sent > 0).then_some(cx.now);
        (self.timeouts_in_a_row, self.not_ready_since) = (0, None);
        (self.is_established, self.has_gone_back, self.is_refused) = (true, false, false);
        if matches!(self.phase, Phase::NotReady { .. }) {
            self.phase = Phase::Running;
        }
        if self.queue.is_empty() {
            self.review_within(cx.now, REVIEW_INTERVAL);
        }
        if cx.shared.barrier.has_marks() {
            cx.shared.barrier.note_progress(cx.now, self.responder.hosts, self.request_stream);
        }
    }

    fn handle_loss(&mut self, cx: &mut Context) {
        // Soft-RoCE follows an RNR NAK with a sequence NAK, which is no loss.
        if self.phase == Phase::Running && self.next > 0 && !std::mem::replace(&mut self.has_gone_back, true)
        {
            self.slow_down();
            self.go_back(cx.now);
        }
    }

    fn handle_data(&mut self, cx: &mut Context, packet: &RcPacket, seq: Seq, after: u64) {
        let is_awaited = self.queue.front().is_some_and(|oldest| {
            self.sent > 0
                && seq == self.confirmed
                && packet::answers(packet, &packet::view(&oldest.packet), self.mtu, seq - oldest.seq)
        });
        if !is_awaited {
            // The responder is busy with what follows the loss, and will get to the resend after that.
            (self.waiting_since, self.active_at) = (cx.now, cx.now);
            self.handle_loss(cx);
            return cx.shared.count(DropReason::UnexpectedResponse);
        }
        self.recount_responses(cx);
        let room = cx.flow_limit(self.response_bytes);
        if self.response_bytes > room + room / 4 {
            self.go_back(cx.now);
            (self.has_gone_back, self.stuck_since) = (true, None);
            return cx.shared.count(DropReason::ReadOverflow);
        }

        // The data says all that a waiting ACK would.
        self.unreported = None;
        self.mtu = self.mtu.or(packet.implied_mtu());
        self.confirmed += 1;
        let oldest = &mut self.queue[0];
        if self.next > 0 && oldest.charge > 1 {
            oldest.charge -= 1;
            self.in_flight -= 1;
        }
        let freed_bytes = if packet.opcode().ends_message() { self.pop() } else { 0 };
        cx.shared.stats.goodput_tx_bytes += packet.payload().len() as u64;
        self.note_progress(cx, 1, packet.payload().len(), freed_bytes);
        self.review_within(cx.now, REVIEW_INTERVAL);
        if after > self.after_sent {
            self.after_sent = after;
            self.send(cx, Record::After(after).encode());
        }
        self.send(cx, packet::copy_unmarked(packet));
        self.end_at_hole(cx);
    }

    fn handle_not_ready(&mut self, cx: &mut Context, packet: &RcPacket, timer: RnrTimer) {
        cx.shared.stats.rnr_naks_received += 1;
        if matches!(self.phase, Phase::NotReady { .. }) {
            return;
        }
        self.go_back(cx.now);
        self.window.restart();
        (self.timeouts_in_a_row, self.has_gone_back, self.heard_at) = (0, true, cx.now);
        let (since, reported_at) = *self.not_ready_since.get_or_insert((cx.now, None));
        let (mut until, mut is_news) = (None, true);
        if self.is_early() {
            self.keep_alive(cx);
            let waited = cx.since(since);
            until = Some(cx.now + timer.wait().max((waited / 8).min(MAX_RNR_BACKOFF)));
            is_news = waited + timer.wait() >= NOTABLE_RNR_WAIT
                && reported_at.is_none_or(|at| cx.since(at) >= REVIEW_INTERVAL);
        }
        self.phase = Phase::NotReady { until };
        if is_news {
            self.not_ready_since = Some((since, Some(cx.now)));
            self.unreported = Some(Buffer::copy_from(packet.bytes()));
            self.report(cx);
        }
    }

    /// ACKs cross the WAN a hundred or so a round trip, whatever the rate. A few that complete messages
    /// may go sooner, so that a flow with little to say never waits.
    pub fn report_at(&self, estimate: &Estimate) -> Option<Instant> {
        let burst = if self.has_unreported_end { REPORT_BURST } else { 0 };
        self.unreported.as_ref().map(|_| self.reports_end_at - report_interval(estimate) * burst)
    }

    /// Passes on the latest ACK or NAK.
    pub fn report(&mut self, cx: &mut Context) {
        if let Some(packet) = self.unreported.take() {
            self.reports_end_at = self.reports_end_at.max(cx.now) + report_interval(&cx.estimate);
            self.has_unreported_end = false;
            let is_lan_limited = self.limited_since.is_some_and(|since| cx.since(since) >= LAN_LIMIT_TIME);
            let confirmed = packet::psn_of(self.confirmed);
            self.send(cx, Record::Verdict { confirmed, is_lan_limited, packet: &packet }.encode());
        }
    }
}
