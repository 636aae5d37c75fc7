//! The packets sent on one path, until reports or time settle each one's fate.

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::Instant;
use farqp_wire::tunnel::Report;

use crate::received::reported;
use crate::stream::Item;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Counts against the window.
    Data,
    /// Pings, credits and ends.
    Signal,
    /// Only reports, which nobody answers.
    Report,
    MtuProbe,
    /// Sent from or to an address that is not yet the path's.
    Errand,
}

#[derive(Clone, Copy)]
pub struct Sent {
    pub at: Instant,
    pub kind: Kind,
    pub lane: u8,
    /// With IP and UDP headers.
    pub size: u16,
    /// Data in flight once it was sent, and all data sent up to and with it.
    pub flight: u64,
    pub sent_through: u64,
    first_item: u64,
    item_count: u16,
    block: Option<u64>,
}

impl Sent {
    pub fn has_items(&self) -> bool {
        self.item_count > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Arrived,
    Lost,
    /// Lost, and restored from parity.
    Repaired,
    /// Arrived after it was declared lost.
    Late,
    /// No report will tell.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Outcome {
    pub number: u64,
    pub sent: Sent,
    pub fate: Fate,
}

/// A packet that a later one has overtaken.
#[derive(Clone, Copy)]
struct Hole {
    number: u64,
    noticed_at: Instant,
    was_reported: bool,
}

#[derive(Clone, Copy, Default)]
struct Block {
    /// One past its last packet's number.
    end: Option<u64>,
    /// When reports passed its end.
    over_at: Option<Instant>,
    is_whole: bool,
}

pub struct Ledger {
    sent: VecDeque<Sent>,
    first: u64,
    items: VecDeque<Item>,
    first_item: u64,
    /// One past the highest number reported.
    reported_end: u64,
    sent_bytes: u64,
    reported_bytes: u64,
    holes: VecDeque<Hole>,
    /// Declared lost, and watched a little longer to learn of reordering.
    given_up: VecDeque<Hole>,
    late_count: u64,
    /// How long a hole is given to fill, beyond the least.
    reordering: Duration,
    blocks: VecDeque<Block>,
    first_block: u64,
}

impl Ledger {
    pub fn new(first: u64, first_block: u64) -> Self {
        Self {
            sent: VecDeque::new(),
            first,
            items: VecDeque::new(),
            first_item: 0,
            reported_end: first,
            sent_bytes: 0,
            reported_bytes: 0,
            holes: VecDeque::new(),
            given_up: VecDeque::new(),
            late_count: 0,
            reordering: Duration::ZERO,
            blocks: VecDeque::new(),
            first_block,
        }
    }

    pub fn next_number(&self) -> u64 {
        self.first + self.sent.len() as u64
    }

    /// Nothing below this is of interest any more.
    pub fn floor(&self) -> u64 {
        self.first
    }

    pub fn first_unsettled(&self) -> u64 {
        self.holes.front().map_or(self.reported_end, |hole| hole.number)
    }

    /// Holes don't count: they have left the path, one way or the other.
    pub fn flight_bytes(&self) -> u64 {
        self.sent_bytes - self.reported_bytes
    }

    pub fn unreported(&self) -> impl ExactSizeIterator<Item = &Sent> {
        self.sent.range((self.reported_end - self.first) as usize..)
    }

    pub fn record(
        &mut self,
        at: Instant,
        kind: Kind,
        lane: u8,
        size: usize,
        block: Option<u64>,
        items: &[Item],
    ) {
        if kind == Kind::Data {
            self.sent_bytes += size as u64;
        }
        if block == Some(self.first_block + self.blocks.len() as u64) {
            self.blocks.push_back(Block::default());
        }
        self.sent.push_back(Sent {
            at,
            kind,
            lane,
            size: size as u16,
            flight: self.flight_bytes(),
            sent_through: self.sent_bytes,
            first_item: self.first_item + self.items.len() as u64,
            item_count: items.len() as u16,
            block,
        });
        self.items.extend(items);
    }

    /// The newest block gets no more packets.
    pub fn end_block(&mut self) {
        let end = self.next_number();
        if let Some(block) = self.blocks.back_mut() {
            block.end.get_or_insert(end);
        }
    }

    /// Valid until the next `trim`.
    pub fn items(&self, sent: &Sent) -> impl Iterator<Item = &Item> {
        let first = (sent.first_item - self.first_item) as usize;
        self.items.range(first..first + usize::from(sent.item_count))
    }

    fn outcome(&self, number: u64, fate: Fate) -> Outcome {
        Outcome { number, sent: self.sent[(number - self.first) as usize], fate }
    }

    /// Returns the report's newest packet, if that is news. The caller has checked that it was sent.
    pub fn handle_report(
        &mut self,
        now: Instant,
        report: &Report<'_>,
        outcomes: &mut Vec<Outcome>,
    ) -> Option<Sent> {
        if report.late > self.late_count {
            self.fill_holes(now, report, outcomes);
        }
        if report.last + 1 >= self.reported_end {
            self.late_count = self.late_count.max(report.late);
        }
        if report.last < self.reported_end {
            return None;
        }
        for number in self.reported_end..=report.last {
            match reported(report, number) {
                Some(true) => outcomes.push(self.outcome(number, Fate::Arrived)),
                known => {
                    self.holes.push_back(Hole { number, noticed_at: now, was_reported: known.is_some() })
                }
            }
        }
        let newest = self.sent[(report.last - self.first) as usize];
        (self.reported_end, self.reported_bytes) = (report.last + 1, newest.sent_through);
        let running = self.blocks.partition_point(|block| block.over_at.is_some());
        let passed = self
            .blocks
            .range_mut(running..)
            .take_while(|block| block.end.is_some_and(|end| end <= report.last + 1));
        passed.for_each(|block| block.over_at = Some(now));
        Some(newest)
    }

    fn fill_holes(&mut self, now: Instant, report: &Report<'_>, outcomes: &mut Vec<Outcome>) {
        let (sent, first) = (&self.sent, self.first);
        for (holes, fate) in [(&mut self.holes, Fate::Arrived), (&mut self.given_up, Fate::Late)] {
            holes.retain(|hole| {
                let is_filled = reported(report, hole.number) == Some(true);
                if is_filled {
                    self.reordering = self.reordering.max((now - hole.noticed_at).mul_f32(1.25));
                    outcomes.push(Outcome {
                        number: hole.number,
                        sent: sent[(hole.number - first) as usize],
                        fate,
                    });
                }
                !is_filled
            });
        }
    }

    pub fn handle_repaired(&mut self, newest: u64, mut whole: u64) {
        while whole != 0 {
            let index = newest.checked_sub(self.first_block + u64::from(whole.trailing_zeros()));
            if let Some(block) = index.and_then(|index| self.blocks.get_mut(index as usize)) {
                block.is_whole = true;
            }
            whole &= whole - 1;
        }
    }

    fn block_of(&self, hole: &Hole) -> Option<Block> {
        let block = self.sent[(hole.number - self.first) as usize].block?;
        Some(self.blocks[(block - self.first_block) as usize])
    }

    /// When the oldest hole becomes a loss. One that parity covers waits for the end of its block.
    pub fn loss_at(&self, rtt: Duration) -> Option<Instant> {
        let hole = self.holes.front()?;
        let since = match self.block_of(hole) {
            Some(block) if !block.is_whole => block.over_at?.max(hole.noticed_at),
            _ => hole.noticed_at,
        };
        Some(since + self.reordering.min(rtt).max(rtt / 32).max(Duration::from_micros(500)))
    }

    pub fn declare_losses(&mut self, now: Instant, rtt: Duration, outcomes: &mut Vec<Outcome>) {
        while self.loss_at(rtt).is_some_and(|at| at <= now)
            && let Some(hole) = self.holes.pop_front()
        {
            let fate = match self.block_of(&hole) {
                Some(block) if block.is_whole => Fate::Repaired,
                _ if hole.was_reported => Fate::Lost,
                _ => Fate::Unknown,
            };
            outcomes.push(self.outcome(hole.number, fate));
            self.given_up.push_back(hole);
        }
    }

    /// Gives up on everything that is unsettled.
    pub fn abandon(&mut self, outcomes: &mut Vec<Outcome>) {
        let unsettled =
            self.holes.iter().map(|hole| hole.number).chain(self.reported_end..self.next_number());
        outcomes.extend(unsettled.map(|number| self.outcome(number, Fate::Unknown)));
        self.holes.clear();
        self.end_block();
        (self.reported_end, self.reported_bytes) = (self.next_number(), self.sent_bytes);
    }

    pub fn end_round(&mut self) {
        self.reordering = self.reordering.mul_f32(0.98);
    }

    /// Forgets what is settled.
    pub fn trim(&mut self, now: Instant, rtt: Duration) {
        let watch = (rtt / 2).max(2 * self.reordering).max(Duration::from_millis(5));
        while self.given_up.pop_front_if(|hole| now - hole.noticed_at > watch).is_some() {}
        let first = self.given_up.front().map_or(self.first_unsettled(), |hole| hole.number);
        self.sent.drain(..(first - self.first) as usize);
        let first_item =
            self.sent.front().map_or(self.first_item + self.items.len() as u64, |sent| sent.first_item);
        self.items.drain(..(first_item - self.first_item) as usize);
        (self.first, self.first_item) = (first, first_item);
        while self.blocks.pop_front_if(|block| block.end.is_some_and(|end| end <= first)).is_some() {
            self.first_block += 1;
        }
    }

    /// Gives back what a deep window made the queues grow to.
    pub fn shrink(&mut self) {
        self.sent.shrink_to(2 * self.sent.len().max(64));
        self.items.shrink_to(2 * self.items.len().max(64));
    }

    pub fn memory_bytes(&self) -> usize {
        self.sent.capacity() * size_of::<Sent>() + self.items.capacity() * size_of::<Item>()
    }
}
