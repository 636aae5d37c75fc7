//! Holds back whatever could say "done" until the early WRITEs before it are placed.
//!
//! The peer numbers its early completions with marks, and says of everything else that a host sends
//! which mark came last before it. Marks and waiters follow the order of events on the peer's LAN, so
//! they cannot form a cycle.

use std::collections::{BTreeMap, VecDeque};

use farqp_base::{Buffer, Instant};
use rustc_hash::FxHashMap;

use crate::key::{FarId, Hosts, NearId};
use crate::record::Mark;
use crate::table::{take, unlink};
use crate::{DropReason, StreamId};

/// Relayed packets that wait, for one host pair and for all. More are dropped as `BarrierFull`.
const MAX_PAIR_BYTES: usize = 4 << 20;
const MAX_WAITING_BYTES: usize = 64 << 20;
/// Each stands for a message that the peer holds, and 4 GiB hold fewer. More are a `BadRecord`.
const MAX_MARKS: usize = 1 << 24;

#[derive(Debug)]
pub(crate) enum Waiter {
    /// TCP, UD, CM and the like.
    Packet(Buffer),
    /// A request on another QP.
    Far(FarId),
    /// READ data or an atomic's result.
    Near(NearId),
}

impl Waiter {
    fn footprint(&self) -> usize {
        if let Self::Packet(packet) = self { packet.footprint() } else { 0 }
    }
}

/// The mark waited for, then the order of arrival.
type Turn = (u64, u64);

#[derive(Debug, Default)]
struct Pair {
    marks: VecDeque<Mark>,
    waiters: BTreeMap<Turn, Waiter>,
    waiting_bytes: usize,
    /// When the flow of the oldest mark last made progress.
    moved_at: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Barrier {
    /// Only host pairs with marks that are not yet met.
    pairs: FxHashMap<Hosts, Pair>,
    /// The newest unmet mark of each flow that the peer has not withdrawn.
    newest: FxHashMap<StreamId, Mark>,
    /// Every mark up to this one has arrived.
    known_through: u64,
    /// They came before the mark that they name.
    premature: BTreeMap<Turn, (Hosts, Waiter)>,
    released: VecDeque<Waiter>,
    arrivals: u64,
    waiting_bytes: usize,
    mark_count: usize,
}

impl Barrier {
    /// Mark 0 stands for none.
    pub fn is_open(&self, hosts: Hosts, after: u64) -> bool {
        after == 0
            || after <= self.known_through
                && self.pairs.get(&hosts).is_none_or(|pair| pair.marks[0].number > after)
    }

    /// The waiter comes out of [`Self::pop_released`] when the barrier is open for it.
    pub fn wait(&mut self, hosts: Hosts, after: u64, waiter: Waiter) -> Result<(), DropReason> {
        let pair_bytes = self.pairs.get(&hosts).map_or(0, |pair| pair.waiting_bytes);
        if waiter.footprint() > 0 && (pair_bytes >= MAX_PAIR_BYTES || self.waiting_bytes >= MAX_WAITING_BYTES)
        {
            return Err(DropReason::BarrierFull);
        }
        self.waiting_bytes += waiter.footprint();
        self.arrivals += 1;
        self.place(hosts, (after, self.arrivals), waiter);
        Ok(())
    }

    fn place(&mut self, hosts: Hosts, turn: Turn, waiter: Waiter) {
        if turn.0 > self.known_through {
            self.premature.insert(turn, (hosts, waiter));
        } else if let Some(pair) = self.pairs.get_mut(&hosts).filter(|pair| pair.marks[0].number <= turn.0) {
            pair.waiting_bytes += waiter.footprint();
            pair.waiters.insert(turn, waiter);
        } else {
            self.released.push_back(waiter);
        }
    }

    /// The caller then calls [`Self::advance`], since the mark may already be met.
    pub fn add(&mut self, hosts: Hosts, mark: Mark) -> Result<(), DropReason> {
        if mark.number <= self.known_through || self.mark_count >= MAX_MARKS {
            return Err(DropReason::BadRecord);
        }
        self.mark_count += 1;
        self.pairs.entry(hosts).or_default().marks.push_back(mark);
        self.newest.insert(mark.stream, mark);
        self.know_through(mark.number);
        Ok(())
    }

    pub fn know_through(&mut self, number: u64) {
        self.known_through = self.known_through.max(number);
        while let Some(first) = self.premature.first_entry().filter(|first| first.key().0 <= number) {
            let (turn, (hosts, waiter)) = first.remove_entry();
            self.place(hosts, turn, waiter);
        }
    }

    /// The caller then calls [`Self::advance`].
    pub fn withdraw(&mut self, stream: StreamId) {
        take(&mut self.newest, &stream);
    }

    /// Drops the oldest marks while they are met, and releases what waited for them.
    pub fn advance(&mut self, hosts: Hosts, is_met: impl Fn(&Mark) -> bool) {
        let Some(pair) = self.pairs.get_mut(&hosts) else { return };
        while let Some(mark) =
            pair.marks.pop_front_if(|mark| !self.newest.contains_key(&mark.stream) || is_met(mark))
        {
            self.mark_count -= 1;
            unlink(&mut self.newest, &mark.stream, mark);
        }
        let is_free = |after: u64| pair.marks.front().is_none_or(|oldest| oldest.number > after);
        while let Some(first) = pair.waiters.first_entry().filter(|first| is_free(first.key().0)) {
            pair.waiting_bytes -= first.get().footprint();
            self.released.push_back(first.remove());
        }
        if pair.marks.is_empty() {
            take(&mut self.pairs, &hosts);
        }
    }

    pub fn note_progress(&mut self, now: Instant, hosts: Hosts, stream: StreamId) {
        if let Some(pair) = self.pairs.get_mut(&hosts).filter(|pair| pair.marks[0].stream == stream) {
            pair.moved_at = now;
        }
    }

    pub fn moved_at(&self, hosts: Hosts) -> Option<Instant> {
        self.pairs.get(&hosts).map(|pair| pair.moved_at)
    }

    /// The flow's newest mark, if anything waits on its host pair.
    pub fn awaited_mark(&self, hosts: Hosts, stream: StreamId) -> Option<&Mark> {
        self.newest
            .get(&stream)
            .filter(|_| self.pairs.get(&hosts).is_some_and(|pair| !pair.waiters.is_empty()))
    }

    pub fn has_marks(&self) -> bool {
        self.mark_count > 0
    }

    pub fn pop_released(&mut self) -> Option<Waiter> {
        self.released.pop_front().inspect(|waiter| self.waiting_bytes -= waiter.footprint())
    }

    pub fn memory_bytes(&self) -> usize {
        self.waiting_bytes + self.mark_count * size_of::<Mark>()
    }
}

/// A stream's place at the barrier.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    /// The last `After` read on the stream.
    pub after: u64,
    passed: u64,
    waits_for: u64,
}

impl Gate {
    /// Whether a packet that follows mark `after` may go now. If not, `waiter` is released when it may.
    pub fn pass(&mut self, barrier: &mut Barrier, hosts: Hosts, after: u64, waiter: Waiter) -> bool {
        if after <= self.passed {
            return true;
        }
        let is_open = barrier.is_open(hosts, after);
        if is_open {
            self.passed = after;
        } else if std::mem::replace(&mut self.waits_for, after) != after {
            barrier.wait(hosts, after, waiter).expect("only packets are refused");
        }
        is_open
    }

    pub fn is_waiting(&self) -> bool {
        self.waits_for > self.passed
    }
}

#[cfg(test)]
mod tests {
    use farqp_wire::roce::Psn;

    use super::*;

    fn hosts(remote: u8) -> Hosts {
        Hosts { local: [10, 0, 0, 1].into(), remote: [10, 1, 0, remote].into() }
    }

    fn mark(number: u64) -> Mark {
        Mark { number, stream: StreamId(number), through: Psn::new(1), writes_through: Psn::new(1) }
    }

    fn released(barrier: &mut Barrier) -> Vec<u8> {
        let first_byte = |waiter| if let Waiter::Packet(packet) = waiter { packet[0] } else { 0 };
        std::iter::from_fn(|| barrier.pop_released()).map(first_byte).collect()
    }

    #[test]
    fn a_packet_that_overtakes_its_mark_still_waits_for_it_and_all_before() {
        let mut barrier = Barrier::default();
        for after in [2, 1] {
            barrier.wait(hosts(1), after.into(), Waiter::Packet(Buffer::copy_from(&[after]))).unwrap();
        }
        [1, 2].into_iter().for_each(|number| barrier.add(hosts(1), mark(number)).unwrap());
        barrier.advance(hosts(1), |mark| mark.number == 2);
        assert!(released(&mut barrier).is_empty());
        assert!(barrier.is_open(hosts(2), 2) && !barrier.is_open(hosts(2), 3));

        barrier.withdraw(StreamId(1));
        barrier.advance(hosts(1), |mark| mark.number == 2);
        assert_eq!((released(&mut barrier), barrier.memory_bytes()), (vec![1, 2], 0));
    }

    #[test]
    fn waiting_packets_are_bounded_for_each_host_pair_and_for_all() {
        let (mut barrier, packet) = (Barrier::default(), Buffer::copy_from(&[0; 9000]));
        let mut fill = |remote: u8| {
            barrier.add(hosts(remote), mark(remote.into())).unwrap();
            let offer = || barrier.wait(hosts(remote), remote.into(), Waiter::Packet(packet.clone())).ok();
            std::iter::from_fn(offer).count() * packet.footprint()
        };
        let taken: Vec<usize> = (1..=20).map(&mut fill).collect();
        assert!(taken[0].abs_diff(MAX_PAIR_BYTES) < packet.footprint());
        assert!(taken.iter().sum::<usize>().abs_diff(MAX_WAITING_BYTES) < packet.footprint());
    }
}
