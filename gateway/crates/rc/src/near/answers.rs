//! READ data and atomic results on their way to the requester, kept a moment in case its LAN loses them.

use std::collections::VecDeque;
use std::ops::Range;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::{Aeth, Operation, Position};

use crate::packet::{self, Seq};
use crate::sizing::RECENT;
use crate::table::trim;

#[derive(Debug)]
struct Answer {
    seq: Seq,
    packet: Buffer,
    /// The barrier mark that it follows.
    after: u64,
    sent_at: Instant,
    is_first: bool,
}

#[derive(Debug, Default)]
pub(super) struct Answers {
    queue: VecDeque<Answer>,
    /// The index of the first that was never sent.
    fresh: usize,
    /// What the requester asked for again.
    replay: Range<Seq>,
    /// Where it last resumed a READ. The response must start over there.
    resumed_at: Option<Seq>,
    /// The footprint of those that were sent.
    pub kept_bytes: usize,
}

impl Answers {
    pub fn push(&mut self, seq: Seq, packet: Buffer, after: u64, is_first: bool) {
        self.queue.push_back(Answer { seq, packet, after, sent_at: Instant::ZERO, is_first });
    }

    /// The mark that the next fresh packet follows, if there is such a packet.
    pub fn next_fresh(&self) -> Option<u64> {
        self.queue.get(self.fresh).map(|answer| answer.after)
    }

    /// The peer that numbered the marks is gone.
    pub fn forget_marks(&mut self) {
        self.queue.iter_mut().for_each(|answer| answer.after = 0);
    }

    fn index_from(&self, seq: Seq) -> usize {
        self.queue.partition_point(|answer| answer.seq < seq)
    }

    pub fn is_recent(&self, now: Instant, seq: Seq) -> bool {
        let index = self.index_from(seq);
        index < self.fresh && self.queue[index].seq == seq && now - self.queue[index].sent_at <= RECENT
    }

    pub fn resume_at(&mut self, seq: Seq) {
        self.resumed_at = Some(seq);
    }

    /// Returns how many packets went out in vain after the first of these.
    pub fn ask_again(&mut self, wanted: Range<Seq>) -> usize {
        if self.is_replaying() && wanted.start >= self.replay.end {
            self.replay.end = wanted.end;
            return 0;
        }
        let position = self.next_replay().unwrap_or(self.fresh);
        let wasted = position.saturating_sub(self.index_from(wanted.start));
        self.resume_at(wanted.start);
        self.replay = wanted;
        wasted
    }

    fn next_replay(&self) -> Option<usize> {
        let index = (!self.replay.is_empty()).then(|| self.index_from(self.replay.start))?;
        (index < self.fresh && self.queue[index].seq < self.replay.end).then_some(index)
    }

    pub fn is_replaying(&self) -> bool {
        self.next_replay().is_some()
    }

    /// `aeth` is for a MIDDLE packet that has to become a FIRST.
    pub fn pop_replay(&mut self, aeth: Aeth) -> Option<Buffer> {
        let index = self.next_replay()?;
        self.replay.start = self.queue[index].seq + 1;
        Some(self.in_position(index, aeth))
    }

    /// Only after [`Self::next_fresh`]. Also returns the footprint that the packet had on its stream.
    pub fn pop_fresh(&mut self, now: Instant, aeth: Aeth) -> (Buffer, usize) {
        let answer = &mut self.queue[self.fresh];
        let footprint = answer.packet.footprint();
        answer.sent_at = now;
        self.replay.start = self.replay.end;
        self.kept_bytes += footprint;
        self.fresh += 1;
        (self.in_position(self.fresh - 1, aeth), footprint)
    }

    /// The far side's resumptions are none of the requester's business, and its own must show.
    fn in_position(&self, index: usize, aeth: Aeth) -> Buffer {
        const AETH_LEN: usize = 4;
        let answer = &self.queue[index];
        let view = packet::view(&answer.packet);
        let starts = answer.is_first || self.resumed_at == Some(answer.seq);
        if view.opcode().operation() != Operation::ReadResponse || view.opcode().starts_message() == starts {
            return answer.packet.clone();
        }
        let position = Position::new(starts, view.opcode().ends_message());
        packet::build(answer.packet.len() + AETH_LEN, |out| view.write_read_response_as(out, position, aeth))
    }

    pub fn oldest_sent_at(&self) -> Option<Instant> {
        let is_wanted = |oldest: &&Answer| self.replay.contains(&oldest.seq);
        self.queue.front().filter(|oldest| self.fresh > 0 && !is_wanted(oldest)).map(|oldest| oldest.sent_at)
    }

    /// If it is asked for after all, the real responder sends it again.
    pub fn forget_oldest(&mut self) {
        if let Some(answer) = self.queue.pop_front_if(|_| self.fresh > 0) {
            self.kept_bytes -= answer.packet.footprint();
            self.fresh -= 1;
        }
    }

    pub fn forget_old(&mut self, now: Instant) {
        while self.oldest_sent_at().is_some_and(|at| now - at > RECENT) {
            self.forget_oldest();
        }
        trim(&mut self.queue);
    }
}
