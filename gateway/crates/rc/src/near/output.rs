//! What the near side sends the requester, in the order that a real responder would.

use std::time::Duration;

use farqp_base::Buffer;
use farqp_wire::roce::{Aeth, Credits, Envelope, MAX_HEADERS_LEN, Syndrome};

use super::flow::Flow;
use super::ledger::Reach;
use super::requests::Gap;
use crate::barrier::Waiter;
use crate::context::Context;
use crate::key::NearId;
use crate::packet::{self, Seq};

/// A quarter of it is a full packet.
const MIN_EARNED_BYTES: usize = 20_000;
/// An ACK waits this long for a resend that may have been lost. Within `max_age`, or the flow would go mute.
const LONGEST_HOLD: Duration = Duration::from_millis(400);

impl Flow {
    pub fn poll(&mut self, cx: &mut Context, id: NearId) -> Option<Buffer> {
        let reply = self.reply.filter(|_| !self.is_muted(cx));
        let packet = reply.and_then(|reply| self.next_packet(cx, id, reply));
        if packet.is_some() {
            (self.answered_at, self.alive_at) = (cx.now, cx.now);
        } else if reply.is_none() || self.ack_held_until.is_none() && self.answers.next_fresh().is_none() {
            self.say_farewell(cx);
        }
        packet
    }

    pub fn say_farewell(&mut self, cx: &mut Context) {
        if let Some((after, packet)) = self.farewell.take() {
            cx.shared.deliver_after(self.responder.hosts, after, packet);
        }
    }

    fn next_packet(&mut self, cx: &mut Context, id: NearId, reply: Envelope) -> Option<Buffer> {
        let may_send_data = cx.now >= self.pacer.free_at;
        let data = if self.answers.is_replaying() {
            let aeth = self.aeth(Syndrome::Ack(self.credits));
            may_send_data.then(|| self.answers.pop_replay(aeth))??
        } else if let Some(ack) = self.next_ack(cx, reply) {
            // Also before READ data: some NICs do not take that as an ACK for earlier requests.
            return Some(ack);
        } else if self.ack_held_until.is_some() {
            return None;
        } else if let Some(after) = self.answers.next_fresh() {
            let is_open =
                self.gate.pass(&mut cx.shared.barrier, self.responder.hosts, after, Waiter::Near(id));
            (is_open && may_send_data).then(|| self.next_answer(cx))?
        } else {
            // A NAK is also an ACK, so each goes where the next ACK would start, and nowhere else.
            let nak = self.next_nak(cx)?;
            return Some(acknowledge(reply, self.ledger.answered(), self.aeth(nak)));
        };
        self.pacer.sent(cx.now, data.len());
        Some(data)
    }

    fn reach(&mut self, cx: &Context) -> Reach {
        let is_waiting = self.not_ready.as_ref().is_some_and(|not_ready| not_ready.is_reported);
        if self.is_in_doubt || is_waiting || self.request_stream.is_none() || self.ledger.held_bytes == 0 {
            return Reach::Confirmed;
        }
        let is_draining = cx.shared.config.is_draining;
        if is_draining && self.ledger.ahead_bytes == 0 {
            return Reach::Confirmed;
        }
        let delivered = self.delivered.read(cx.now, cx.estimate.ahead_time()) as usize;
        let max_ahead = cx.estimate.ahead_limit(cx.shared.busy_flows, delivered);
        // With less room than that, a sender that obeys its window is still never dropped.
        let mut max_ahead = if is_draining { 0 } else { max_ahead.min(self.room(cx) / 8 * 7) };
        if self.earned_bytes >= MIN_EARNED_BYTES {
            // When the limit has fallen, the requester must still see progress, or it runs out of retries.
            max_ahead = max_ahead.max(self.ledger.ahead_bytes + std::mem::take(&mut self.earned_bytes) / 4);
        }
        if self.is_early() && !self.is_outdated {
            Reach::Accepted { max_ahead }
        } else if self.not_ready.is_none() && self.ledger.is_established() {
            Reach::OldestMessage { max_ahead }
        } else {
            Reach::Confirmed
        }
    }

    /// Soft-RoCE notes an ACK for the end of the message that it is resending, but completes nothing. A
    /// second resend from there shifts its PSNs, and it sends messages that nobody posted.
    fn could_meet_resend(&self, named: Seq) -> bool {
        self.resend_at.is_some_and(|at| at <= named && self.ledger.is_last_of_several(named))
    }

    fn advance_answered(&mut self, cx: &Context) {
        let reach = self.reach(cx);
        let end = self.ledger.answerable(reach);
        let is_held = end.is_some_and(|end| self.could_meet_resend(end - 1));
        self.ack_held_until = is_held.then(|| self.ack_held_until.unwrap_or(cx.now + LONGEST_HOLD));
        if let Some(end) = end {
            self.ledger.acknowledge(cx.now, end - Seq::from(is_held));
        }
    }

    fn next_ack(&mut self, cx: &mut Context, mut reply: Envelope) -> Option<Buffer> {
        let before = self.ledger.answered();
        if std::mem::take(&mut self.is_ack_wanted)
            || self.ack_held_until.is_some()
            || matches!(self.gap, Gap::Lost)
        {
            self.advance_answered(cx);
        }
        let answered = self.ledger.answered();
        let is_repeat =
            std::mem::take(&mut self.is_ack_lost) && !self.is_in_doubt && answered > self.fetched_through;
        if answered == before && !is_repeat {
            return None;
        }
        if answered > self.ledger.confirmed() {
            cx.shared.stats.local_acks += 1;
            reply.ip.dscp = self.dscp;
        }
        // The responder's credits count from its own MSN. Past that, the far side takes the RNR NAKs.
        let credits = if self.has_completed_early() { Credits::UNLIMITED } else { self.credits };
        let aeth = self.aeth(Syndrome::Ack(credits));
        Some(if self.could_meet_resend(answered - 1) {
            // The rest is repeated when the resend has got there.
            acknowledge(reply, answered - 2, Aeth { msn: aeth.msn.wrapping_sub(1), ..aeth })
        } else {
            acknowledge(reply, answered - 1, aeth)
        })
    }

    fn next_answer(&mut self, cx: &mut Context) -> Buffer {
        let (packet, footprint) = self.answers.pop_fresh(cx.now, self.aeth(Syndrome::Ack(self.credits)));
        if let Some(stream) = self.response_stream {
            let footprint = footprint.min(self.unreleased_bytes);
            self.unreleased_bytes -= footprint;
            cx.release(stream, footprint);
        }
        self.fetched_through = self.ledger.answered() + 1;
        self.is_ack_wanted = packet::view(&packet).opcode().ends_message();
        self.ledger.answer_with(cx.now, self.is_ack_wanted);
        if self.answers.kept_bytes > self.room(cx) / 4 {
            self.answers.forget_oldest();
        }
        packet
    }

    fn next_nak(&mut self, cx: &mut Context) -> Option<Syndrome> {
        let answered = self.ledger.answered();
        if self.seen_through <= answered || self.is_in_doubt {
            return None;
        }
        if let Some(failed) = &mut self.failed {
            return std::mem::take(&mut failed.is_nak_owed).then_some(Syndrome::FatalNak(failed.fatal));
        }
        if let Some(not_ready) = &mut self.not_ready {
            not_ready.is_reported |= not_ready.is_nak_owed;
            return std::mem::take(&mut not_ready.is_nak_owed).then_some(Syndrome::RnrNak(not_ready.timer));
        }
        // Each sequence NAK costs the requester a retry, which only progress gives back. It also makes it
        // resend all that is held, so a full flow waits until that buys a good deal of room.
        let can_fill_gap = matches!(self.gap, Gap::Lost)
            && self.ledger.held_bytes <= self.room(cx) / 4 * 3
            && !cx.is_memory_full();
        let is_due = (can_fill_gap || self.needs_sign_of_life(cx))
            && self.last_sequence_nak != Some(answered)
            && !self.ledger.awaits_fetch();
        is_due.then(|| {
            if can_fill_gap {
                self.gap = Gap::Reported;
            }
            (self.last_sequence_nak, self.resend_at) = (Some(answered), Some(answered));
            cx.shared.stats.sequence_naks_sent += 1;
            Syndrome::SequenceNak
        })
    }

    fn aeth(&self, syndrome: Syndrome) -> Aeth {
        Aeth { syndrome, msn: self.ledger.message_counts().1.wrapping_add(self.msn_offset.unwrap_or(0)) }
    }
}

fn acknowledge(reply: Envelope, seq: Seq, aeth: Aeth) -> Buffer {
    packet::build(MAX_HEADERS_LEN, |out| reply.write_ack(out, packet::psn_of(seq), aeth))
}
