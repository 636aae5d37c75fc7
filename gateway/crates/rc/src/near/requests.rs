//! What the near side does with a request: the next one, one after a gap, or a duplicate.

use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::Ecn;
use farqp_wire::roce::RcPacket;

use super::flow::{Ended, Flow, send_request};
use crate::context::{Context, Shared};
use crate::packet::{self, CLOSE_PSNS, Seq};
use crate::record::Record;
use crate::sizing::RECENT;
use crate::{Completion, DropReason, Failure};

/// How long, and behind how many later packets, a LAN may deliver one late. Then it counts as lost.
const REORDER_TIME: Duration = Duration::from_micros(500);
const REORDER_PACKETS: usize = 32;
/// The far side's idea of when the requester was last heard is at most this stale.
const STAMP_INTERVAL: Duration = Duration::from_millis(50);
/// Leaves time within `max_age` for a lost record to be sent again.
const VOUCH_INTERVAL: Duration = Duration::from_millis(150);
/// A requester that loses more READ data than this at a time is being overrun.
const OVERRUN_PACKETS: usize = 16;

const REPLACED: Result<(), Ended> = Err(Ended(Failure::QpReplaced));

/// Why requests after the expected one are not being accepted.
#[derive(Debug, Default)]
pub(super) enum Gap {
    #[default]
    None,
    /// The expected one may only be late.
    Reordering { until: Instant, later: Vec<(Seq, Buffer)> },
    /// It was lost on the LAN, or dropped here. A sequence NAK is owed when there is room.
    Lost,
    /// The NAK has been sent.
    Reported,
}

impl Gap {
    pub fn deadline(&self) -> Option<Instant> {
        if let Self::Reordering { until, .. } = self { Some(*until) } else { None }
    }

    pub fn footprint(&self) -> usize {
        let Self::Reordering { later, .. } = self else { return 0 };
        later.iter().map(|(_, packet)| packet.footprint()).sum()
    }

    pub fn declare_lost(&mut self, shared: &mut Shared) {
        if let Self::Reordering { later, .. } = std::mem::replace(self, Self::Lost) {
            shared.stats.drops[DropReason::OutOfSequence] += later.len() as u64;
        }
    }
}

impl Flow {
    /// `after` is the last barrier mark of the host pair's other flows. After an `Err`, the packet
    /// starts a new flow.
    pub fn handle_request(&mut self, cx: &mut Context, packet: &RcPacket, after: u64) -> Result<(), Ended> {
        let seq = packet::seq_of(packet.psn(), self.ledger.expected());
        let went_back = seq <= std::mem::replace(&mut self.last_seen, seq);
        if went_back && matches!(self.gap, Gap::Reported) {
            self.gap = Gap::None;
        }
        let is_resending = self.resend_at.is_some_and(|at| (at..self.ledger.expected()).contains(&seq));
        if is_resending || went_back && seq <= self.ledger.answered() {
            self.resend_at = Some(seq + 1);
        }
        if packet.ip().ecn() == Ecn::Congested {
            self.slow_requester(cx);
        }
        if self.failed.is_some() && seq >= self.ledger.confirmed() {
            self.handle_after_failure(cx, packet, seq)
        } else if seq < self.ledger.expected() {
            self.handle_duplicate(cx, packet, seq, went_back)
        } else if self.ledger.is_next(seq) {
            self.accept(cx, packet, seq, after);
            self.accept_reordered(cx, after);
            Ok(())
        } else {
            self.handle_gap(cx, packet, seq)
        }
    }

    fn slow_requester(&mut self, cx: &mut Context) {
        if let Some(reply) = self.reply.filter(|_| !self.is_in_doubt) {
            cx.send_cnp(&reply, &mut self.next_cnp_at);
        }
    }

    /// What the flow's requests may take up.
    pub fn room(&self, cx: &Context) -> usize {
        cx.flow_limit(self.counted.memory)
    }

    fn accept(&mut self, cx: &mut Context, view: &RcPacket, seq: Seq, after: u64) {
        if self.ledger.is_drained() {
            self.wake_from_idle(cx, view);
        }
        self.resend_at = None;
        self.hear(cx, seq);
        let (held, room) = (self.ledger.held_bytes, self.room(cx));
        let is_full = held > 0 && held + view.bytes().len() > room || !self.ledger.has_psns_for(seq);
        if is_full || cx.is_memory_full() {
            self.gap.declare_lost(cx.shared);
            return cx.shared.count(if is_full { DropReason::FlowFull } else { DropReason::MemoryFull });
        }
        if held > room / 8 * 7 {
            self.slow_requester(cx);
        }
        if !matches!(self.gap, Gap::Reordering { .. }) {
            self.gap = Gap::None;
        }

        // A message that began before a completion was seen cannot be its consequence.
        let after = if view.opcode().starts_message() && after > self.after_sent { after } else { 0 };
        self.after_sent = self.after_sent.max(after);
        let packet = packet::copy_unmarked(view);
        self.ledger.push(cx.now, seq, view, packet.clone(), after);
        self.is_ack_wanted |= view.ack_req();
        let Some(stream) = self.request_stream else { return self.open_stream(cx) };
        if cx.since(self.stamped_at) > STAMP_INTERVAL {
            self.stamped_at = cx.now;
            cx.send(stream, Record::Stamp(cx.now));
        }
        send_request(cx, stream, after, packet);
    }

    fn wake_from_idle(&mut self, cx: &Context, packet: &RcPacket) {
        let is_new_port = std::mem::replace(&mut self.source_port, packet.source_port()) != self.source_port;
        let is_young = self.ledger.is_mistakable(self.ledger.expected());
        let is_suspect = is_new_port || (is_young && self.completion == Completion::Exact);
        self.is_in_doubt |= is_suspect && cx.since(self.answered_at) > RECENT;
        self.progress_at = cx.now;
        self.delivered.skip_to(cx.now);
    }

    fn accept_reordered(&mut self, cx: &mut Context, after: u64) {
        while let Gap::Reordering { later, .. } = &mut self.gap {
            later.retain(|&(seq, _)| seq >= self.ledger.expected());
            let next = later.iter().position(|&(seq, _)| self.ledger.is_next(seq));
            let Some((seq, packet)) = next.map(|index| later.swap_remove(index)) else {
                if later.is_empty() {
                    self.gap = Gap::None;
                }
                return;
            };
            self.accept(cx, &packet::view(&packet), seq, after);
        }
    }

    fn handle_gap(&mut self, cx: &mut Context, packet: &RcPacket, seq: Seq) -> Result<(), Ended> {
        let is_jump = seq > self.seen_through.max(self.ledger.expected()) + CLOSE_PSNS;
        let is_quiet = cx.since(self.answered_at) > RECENT;
        let is_stalled = cx.since(self.progress_at) > cx.estimate.max_age();
        if self.ledger.is_drained() && (is_jump || is_quiet) || is_jump && is_stalled {
            return REPLACED;
        }
        // After a silence this may be a new QP's packet, and a NAK would reach whoever has the old one's QPN.
        self.is_in_doubt |= self.is_muted(cx);
        if !is_jump {
            self.hear(cx, seq);
        }
        if matches!(self.gap, Gap::None) && !is_jump {
            self.gap = Gap::Reordering { until: cx.now + REORDER_TIME, later: Vec::new() };
        }
        match &mut self.gap {
            Gap::Reordering { later, .. }
                if !is_jump && later.len() < REORDER_PACKETS && !cx.is_memory_full() =>
            {
                later.push((seq, Buffer::copy_from(packet.bytes())));
                return Ok(());
            }
            Gap::Reordering { .. } => self.gap.declare_lost(cx.shared),
            _ => {}
        }
        cx.shared.count(DropReason::OutOfSequence);
        Ok(())
    }

    fn handle_duplicate(
        &mut self,
        cx: &mut Context,
        packet: &RcPacket,
        seq: Seq,
        went_back: bool,
    ) -> Result<(), Ended> {
        if self.ledger.contradicts(seq, packet) {
            return REPLACED;
        }
        let is_fetch = packet.opcode().needs_own_response();
        let answered = self.ledger.answered();
        if seq >= answered {
            if is_fetch && seq == answered {
                self.answers.resume_at(seq);
            }
        } else if is_fetch && self.answers.is_recent(cx.now, seq) {
            let wanted = seq..self.ledger.end_of(seq);
            let wasted = if self.is_in_doubt { 0 } else { self.answers.ask_again(wanted) };
            if wasted > OVERRUN_PACKETS && went_back {
                self.pacer
                    .handle_overrun(cx.now, wasted * self.ledger.mtu().map_or(0, |mtu| mtu.bytes() as usize));
            }
        } else if !is_fetch
            && (self.ledger.is_recent(cx.now, seq) || self.is_no_start(packet, seq, went_back))
        {
            // Before a READ, the resend of that READ brings the answer. An ACK could fall inside its response.
            self.is_ack_lost |= seq >= self.fetched_through && (packet.ack_req() || seq + 1 == answered);
        } else {
            self.handle_late_duplicate(cx, seq, is_fetch, went_back)?;
            if seq < self.ledger.confirmed() {
                return Ok(());
            }
        }
        self.duplicates += 1;
        cx.shared.stats.duplicate_requests += 1;
        self.hear(cx, seq);
        Ok(())
    }

    /// Whether a duplicate repeats a held packet in a way that no new QP begins.
    fn is_no_start(&self, packet: &RcPacket, seq: Seq, went_back: bool) -> bool {
        seq > self.ledger.confirmed()
            && !self.ledger.is_mistakable(seq)
            && !(went_back && packet.opcode().starts_message())
    }

    /// Either an answer was lost, or this is a new QP. A new flow lets the real responder decide, and
    /// loses nothing if the requester is really back at `seq`. But the packet may have crossed an ACK,
    /// so data that was acknowledged ahead is dropped only on better evidence.
    fn handle_late_duplicate(
        &mut self,
        cx: &mut Context,
        seq: Seq,
        is_fetch: bool,
        went_back: bool,
    ) -> Result<(), Ended> {
        let quiet = cx.since(self.answered_at);
        let is_ahead = self.ledger.ahead_bytes > 0;
        let is_second_time = self.late_resend == Some(seq);
        let holds_nothing = self.reply.is_none() || self.failed.is_some() || self.ledger.is_drained();
        let is_evident = is_second_time || quiet > cx.estimate.max_age();
        let is_harmless = holds_nothing || !is_ahead && (is_fetch || quiet > RECENT);
        if seq <= self.ledger.confirmed() && (is_evident || is_harmless) {
            return REPLACED;
        }
        if !std::mem::replace(&mut self.is_in_doubt, true) || went_back {
            self.late_resend = Some(seq);
        }
        Ok(())
    }

    fn handle_after_failure(&mut self, cx: &mut Context, packet: &RcPacket, seq: Seq) -> Result<(), Ended> {
        let Some(failed) = &mut self.failed else { return Ok(()) };
        // A new QP would show itself by sending the earlier PSNs first, unless there are none.
        let may_be_new = seq == self.ledger.first && cx.since(failed.at) > RECENT;
        if may_be_new || seq > self.seen_through + CLOSE_PSNS || self.ledger.contradicts(seq, packet) {
            return REPLACED;
        }
        failed.is_nak_owed |= seq <= self.ledger.answered() || cx.since(self.answered_at) > RECENT;
        self.seen_through = self.seen_through.max(seq + 1);
        self.alive_at = cx.now;
        cx.shared.count(DropReason::FlowFailed);
        Ok(())
    }

    /// The requester has shown that it still waits.
    fn hear(&mut self, cx: &mut Context, seq: Seq) {
        (self.heard_at, self.alive_at) = (cx.now, cx.now);
        self.seen_through = self.seen_through.max(seq + 1);
        if self.ledger.held_bytes == 0 {
            return;
        }
        if self.request_stream.is_none() {
            return self.open_stream(cx);
        }
        let (is_early, is_oldest) = (self.is_early(), seq <= self.ledger.answered());
        let mut is_retry = false;
        if let Some(not_ready) = &mut self.not_ready {
            let has_heard_nak = !not_ready.is_nak_owed || self.is_in_doubt;
            is_retry = is_oldest && has_heard_nak && std::mem::take(&mut not_ready.awaits_retry);
            not_ready.is_nak_owed |= is_early && seq == self.ledger.answered();
        }
        if is_retry {
            self.progress_at = cx.now;
        }
        self.vouch(cx, is_retry);
    }

    /// Tells the far side when the requester was last heard, if the stamps among the requests are stuck
    /// behind a backlog or an outage.
    pub fn vouch(&mut self, cx: &mut Context, is_retry: bool) {
        let (Some(stream), Some(oldest)) = (self.request_stream, self.ledger.oldest_accepted_at()) else {
            return;
        };
        let known = oldest.max(self.vouched_at);
        let is_due = cx.since(known) > VOUCH_INTERVAL && self.heard_at - known > STAMP_INTERVAL;
        if is_retry || is_due && cx.control_has_room() {
            self.vouched_at = self.heard_at;
            cx.send_control(Record::Waiting { stream, stamp: self.heard_at, is_retry });
        }
    }

    /// Whether requests will expire at the far side unless the requester speaks. One that has sent all it
    /// has, and sees progress, has no reason to.
    pub fn needs_sign_of_life(&self, cx: &Context) -> bool {
        !self.is_early()
            && self.ledger.held_bytes > 0
            && self.progress_at > self.heard_at
            && cx.since(self.heard_at) > cx.estimate.max_age() / 2
    }
}
