//! A flow's requests, from when they are accepted until they are both confirmed and long answered.

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::{Mtu, Opcode, Operation, RcPacket};

use super::likeness::Likeness;
use super::mtu::PossibleMtus;
use crate::packet::{self, Seq};
use crate::sizing::RECENT;
use crate::table::trim;

/// A quarter of the PSN circle, so that old and new PSNs are never confused.
const MAX_HELD_PSNS: u64 = 1 << 22;
/// The packets at a QP's start that its LAN could plausibly lose.
const YOUNG_PSNS: u64 = 64;

#[derive(Debug)]
struct Request {
    seq: Seq,
    /// Kept until confirmed, so that a restart of the far gateway loses nothing.
    packet: Option<Buffer>,
    /// The barrier mark that it is the first to follow, or 0.
    after: u64,
    accepted_at: Instant,
    answered_at: Instant,
    likeness: Likeness,
    /// The messages that have ended, this packet included.
    messages: u32,
}

/// What a response confirmed.
#[derive(Debug, Default)]
pub(super) struct Confirmed {
    pub footprint: usize,
    pub payload: usize,
}

/// The requests between `confirmed` and `answered` were acknowledged ahead of the responder.
#[derive(Debug)]
pub(super) struct Ledger {
    requests: VecDeque<Request>,
    /// The index of the first request that is not wholly confirmed, and how many of its PSNs are.
    confirmed: usize,
    confirmed_psns: u64,
    /// The same for what the requester has been sent.
    answered: usize,
    answered_psns: u64,
    /// How far the end of the oldest unconfirmed message has been looked for.
    message_end: usize,
    pub first: Seq,
    /// The lowest that the next request can have.
    expected: Seq,
    mtus: PossibleMtus,
    messages: u32,
    confirmed_messages: u32,
    answered_messages: u32,
    pub held_bytes: usize,
    pub ahead_bytes: usize,
    pub ahead_payload: u64,
    /// The end of the last message acknowledged whole, and of the last such WRITE.
    pub completed_through: Seq,
    pub writes_through: Seq,
    /// Unconfirmed requests that need a response of their own.
    pub open_fetches: u32,
    /// From accepted to confirmed, for the latest request.
    pub sojourn: Duration,
}

impl Ledger {
    pub fn new(first: Seq) -> Self {
        Self {
            requests: VecDeque::new(),
            confirmed: 0,
            confirmed_psns: 0,
            answered: 0,
            answered_psns: 0,
            message_end: 0,
            first,
            expected: first,
            mtus: PossibleMtus::ANY,
            messages: 0,
            confirmed_messages: 0,
            answered_messages: 0,
            held_bytes: 0,
            ahead_bytes: 0,
            ahead_payload: 0,
            completed_through: first,
            writes_through: first,
            open_fetches: 0,
            sojourn: Duration::ZERO,
        }
    }

    fn seq_at(&self, index: usize) -> Seq {
        self.requests.get(index).map_or(self.expected, |request| request.seq)
    }

    pub fn expected(&self) -> Seq {
        self.expected
    }

    pub fn confirmed(&self) -> Seq {
        self.seq_at(self.confirmed) + self.confirmed_psns
    }

    pub fn answered(&self) -> Seq {
        self.seq_at(self.answered) + self.answered_psns
    }

    pub fn oldest_accepted_at(&self) -> Option<Instant> {
        self.requests.get(self.confirmed).map(|request| request.accepted_at)
    }

    /// Counted from the flow's start, at the confirmed and at the answered PSN.
    pub fn message_counts(&self) -> (u32, u32) {
        (self.confirmed_messages, self.answered_messages)
    }

    pub fn is_drained(&self) -> bool {
        self.confirmed.min(self.answered) == self.requests.len()
    }

    pub fn is_inside_message(&self) -> bool {
        self.requests.back().is_some_and(|last| !last.likeness.opcode.ends_message())
    }

    /// Whether the first unanswered request is one that no ACK or NAK may name.
    pub fn awaits_fetch(&self) -> bool {
        self.requests.get(self.answered).is_some_and(|request| request.likeness.opcode.needs_own_response())
    }

    pub fn mtu(&self) -> Option<Mtu> {
        self.mtus.known()
    }

    /// The last request, if it is an unconfirmed READ. Where that ends depends on the MTU.
    fn trailing_read(&self) -> Option<&Request> {
        self.requests
            .back()
            .filter(|last| last.likeness.opcode == Opcode::ReadRequest && last.packet.is_some())
    }

    /// Every number that the next request can have, highest first.
    fn successors(&self) -> impl Iterator<Item = Seq> {
        let after_read = self.trailing_read().into_iter().flat_map(move |read| {
            self.mtus.each().map(|mtu| read.seq + Seq::from(mtu.packets_for(read.likeness.len)))
        });
        after_read.chain([self.expected])
    }

    /// While the MTU is unknown this is a guess. The READ's response shows whether it was right, and
    /// nothing behind a READ is acknowledged before that.
    pub fn is_next(&self, seq: Seq) -> bool {
        seq == self.expected || self.successors().any(|successor| successor == seq)
    }

    pub fn could_have_accepted(&self, seq: Seq) -> bool {
        self.successors().any(|successor| seq < successor)
    }

    pub fn has_psns_for(&self, seq: Seq) -> bool {
        self.confirmed == self.requests.len() || seq - self.confirmed() < MAX_HELD_PSNS
    }

    fn expect_after_read(&mut self) {
        if let Some(read) = self.trailing_read() {
            self.expected = read.seq + Seq::from(self.mtus.most.packets_for(read.likeness.len));
        }
    }

    pub fn push(&mut self, now: Instant, seq: Seq, view: &RcPacket, packet: Buffer, after: u64) {
        let opcode = view.opcode();
        self.mtus.learn(view);
        self.messages = self.messages.wrapping_add(opcode.ends_message().into());
        self.open_fetches += u32::from(opcode.needs_own_response());
        self.held_bytes += packet.footprint();
        self.requests.push_back(Request {
            seq,
            packet: Some(packet),
            after,
            accepted_at: now,
            answered_at: now,
            likeness: Likeness::of(view, self.is_mistakable(seq)),
            messages: self.messages,
        });
        self.expected = seq + 1;
        self.expect_after_read();
    }

    fn index_of(&self, seq: Seq) -> Option<usize> {
        let offset = seq.checked_sub(self.requests.front()?.seq)? as usize;
        if self.requests.get(offset).is_some_and(|request| request.seq == seq) {
            return Some(offset);
        }
        (seq < self.expected).then(|| self.requests.partition_point(|request| request.seq <= seq) - 1)
    }

    /// Until the responder has confirmed something, a new QP would expect the very PSNs that are held.
    pub fn is_established(&self) -> bool {
        self.confirmed() > self.first
    }

    /// Whether a new QP could send this PSN without first sending one that was answered long ago.
    /// Anywhere else a payload may differ, as when a page changes while it is being written out.
    pub fn is_mistakable(&self, seq: Seq) -> bool {
        seq < self.first + YOUNG_PSNS || !self.is_established()
    }

    /// Whether the original is still known, and this packet is not a resend of it.
    pub fn contradicts(&self, seq: Seq, packet: &RcPacket) -> bool {
        self.index_of(seq).is_some_and(|index| {
            let original = &self.requests[index];
            let skipped = (seq - original.seq) * u64::from(self.mtus.least.bytes());
            !original.likeness.fits(packet, skipped, self.is_mistakable(seq))
        })
    }

    /// For an answered WRITE or SEND.
    pub fn is_recent(&self, now: Instant, seq: Seq) -> bool {
        self.index_of(seq).is_some_and(|index| now - self.requests[index].answered_at <= RECENT)
    }

    /// The number after the request that holds `seq`.
    pub fn end_of(&self, seq: Seq) -> Seq {
        self.index_of(seq).map_or(seq, |index| self.seq_at(index + 1))
    }

    /// Each unconfirmed request with its mark. A READ asks only for what is missing.
    pub fn unconfirmed(&self) -> impl Iterator<Item = (u64, Buffer)> {
        let confirmed = self.confirmed();
        self.requests.range(self.confirmed..).filter_map(move |request| {
            let received = confirmed.saturating_sub(request.seq);
            Some((request.after, packet::resumed(request.packet.as_ref()?, self.mtu(), received)))
        })
    }

    fn confirm_next(&mut self, now: Instant) -> usize {
        let request = &mut self.requests[self.confirmed];
        let footprint = request.packet.take().map_or(0, |packet| packet.footprint());
        self.held_bytes -= footprint;
        if self.confirmed < self.answered {
            self.ahead_bytes -= footprint;
            self.ahead_payload -= u64::from(request.likeness.len);
        }
        (self.confirmed_messages, self.sojourn) = (request.messages, now - request.accepted_at);
        self.confirmed += 1;
        footprint
    }

    /// Confirms the WRITEs and SENDs before `seq`, up to the first request that needs its own response.
    pub fn confirm_before(&mut self, now: Instant, seq: Seq) -> Confirmed {
        let mut confirmed = Confirmed::default();
        while let Some(request) = self.requests.get(self.confirmed)
            && request.seq < seq
            && !request.likeness.opcode.needs_own_response()
        {
            confirmed.payload += request.likeness.len as usize;
            confirmed.footprint += self.confirm_next(now);
        }
        confirmed
    }

    pub fn is_awaited(&self, seq: Seq, response: &RcPacket) -> bool {
        let request = self.requests.get(self.confirmed).and_then(|request| request.packet.as_ref());
        seq == self.confirmed()
            && request.is_some_and(|request| {
                packet::answers(response, &packet::view(request), self.mtu(), self.confirmed_psns)
            })
    }

    /// Takes a packet that [`Self::is_awaited`]. Returns whether it is its response's first.
    pub fn confirm_with(&mut self, now: Instant, response: &RcPacket) -> bool {
        let is_first = self.confirmed_psns == 0;
        self.mtus.learn(response);
        self.expect_after_read();
        self.confirmed_psns += 1;
        if response.opcode().ends_message() {
            let end = self.confirmed();
            self.confirm_next(now);
            (self.confirmed_psns, self.open_fetches) = (0, self.open_fetches - 1);
            if self.seq_at(self.confirmed) != end {
                // The guess at the MTU was wrong: the LAN lost the request that belongs here.
                self.requests.truncate(self.confirmed);
                (self.expected, self.messages) = (end, self.confirmed_messages);
                (self.held_bytes, self.open_fetches, self.message_end) = (0, 0, 0);
            }
        }
        is_first
    }

    /// The index of the last packet so far of the oldest unconfirmed message.
    fn oldest_message_end(&mut self) -> usize {
        self.message_end = self.message_end.max(self.confirmed);
        while self.message_end + 1 < self.requests.len()
            && !self.requests[self.message_end].likeness.opcode.ends_message()
        {
            self.message_end += 1;
        }
        self.message_end
    }

    /// The number after the last WRITE or SEND that `reach` allows to be answered, if that is news.
    pub fn answerable(&mut self, reach: Reach) -> Option<Seq> {
        let (bound, max_ahead) = match reach {
            Reach::Confirmed => (self.confirmed, 0),
            Reach::Accepted { max_ahead } => (self.requests.len(), max_ahead),
            Reach::OldestMessage { max_ahead } => {
                // A few PSNs are kept back and given out as the message crosses. Otherwise the requester
                // would hear nothing during a long one, and run out of retries.
                const MAX_KEPT_BACK: usize = 32;
                let end = self.oldest_message_end();
                let step = (max_ahead / MAX_KEPT_BACK / self.mtus.least.bytes() as usize).max(64);
                (end - ((end - self.confirmed) / step).min(MAX_KEPT_BACK), max_ahead)
            }
        };
        let mut ahead_bytes = self.ahead_bytes;
        let allowed = self.requests.range(self.answered..bound.max(self.answered)).take_while(|request| {
            let has_room = request.packet.is_none() || ahead_bytes < max_ahead;
            ahead_bytes += request.packet.as_ref().map_or(0, Buffer::footprint);
            has_room && !request.likeness.opcode.needs_own_response()
        });
        allowed.last().map(|request| request.seq + 1)
    }

    pub fn is_last_of_several(&self, seq: Seq) -> bool {
        let opcode = self.index_of(seq).map(|index| self.requests[index].likeness.opcode);
        opcode.is_some_and(|opcode| opcode.ends_message() && !opcode.starts_message())
    }

    /// Answers the requests before `end`, which is at most [`Self::answerable`].
    pub fn acknowledge(&mut self, now: Instant, end: Seq) {
        while let Some(request) = self.requests.get_mut(self.answered).filter(|request| request.seq < end) {
            if let Some(packet) = &request.packet {
                self.ahead_bytes += packet.footprint();
                self.ahead_payload += u64::from(request.likeness.len);
            }
            if request.likeness.opcode.ends_message() {
                self.completed_through = request.seq + 1;
                if request.likeness.opcode.operation() == Operation::Write {
                    self.writes_through = request.seq + 1;
                }
            }
            (request.answered_at, self.answered_messages) = (now, request.messages);
            self.answered += 1;
        }
    }

    /// Notes that the next packet of a response went to the requester.
    pub fn answer_with(&mut self, now: Instant, is_last: bool) {
        self.answered_psns += 1;
        if is_last {
            let request = &mut self.requests[self.answered];
            (request.answered_at, self.answered_messages) = (now, request.messages);
            (self.answered, self.answered_psns) = (self.answered + 1, 0);
        }
    }

    /// The payload that the requester was told is done, and the responder has not confirmed.
    pub fn completed_unconfirmed_bytes(&self) -> u64 {
        let ahead = self.requests.range(self.confirmed..self.answered.max(self.confirmed));
        let completed = ahead.take_while(|request| request.seq < self.completed_through);
        completed
            .filter(|request| request.packet.is_some())
            .map(|request| u64::from(request.likeness.len))
            .sum()
    }

    /// Frees every packet. Enough stays to know the resends of the request that failed.
    pub fn abandon(&mut self) {
        let kept = self.confirmed.max(self.answered) + 1;
        self.expected = self.seq_at(kept);
        self.requests.truncate(kept);
        self.requests.range_mut(self.confirmed..).for_each(|request| request.packet = None);
        (self.held_bytes, self.ahead_bytes, self.ahead_payload, self.open_fetches) = (0, 0, 0, 0);
    }

    /// When the oldest request that is done with was answered.
    pub fn oldest_done_at(&self) -> Option<Instant> {
        self.requests.front().filter(|_| self.confirmed.min(self.answered) > 0).map(|done| done.answered_at)
    }

    pub fn forget_old(&mut self, now: Instant) {
        while self.oldest_done_at().is_some_and(|at| now - at > RECENT) {
            self.requests.pop_front();
            (self.confirmed, self.answered) = (self.confirmed - 1, self.answered - 1);
            self.message_end = self.message_end.saturating_sub(1);
        }
        trim(&mut self.requests);
    }
}

/// How far an ACK may go. `max_ahead` bounds the footprint that is acknowledged and not confirmed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reach {
    Confirmed,
    /// Short of the end of the oldest unconfirmed message, which completes nothing.
    OldestMessage {
        max_ahead: usize,
    },
    Accepted {
        max_ahead: usize,
    },
}
