//! One of our streams: its messages, from when they are queued until the peer has them.

use std::collections::VecDeque;

use farqp_base::{Buffer, Instant, prefetch};
use farqp_wire::tunnel::{Fragment, FrameWriter};

use super::class::Turn;
use super::coverage::Coverage;
use super::{Attempt, Span, shrink_if_drained};
use crate::StreamId;

struct Held {
    /// `None` once all of it has arrived.
    message: Option<Buffer>,
    arrived: Coverage,
    queued_at: Instant,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    Open,
    /// The peer has yet to hear that the stream ends after this many messages.
    Announced(u64),
    Heard,
}

#[derive(Default)]
pub struct Outbound {
    pub dscp: u8,
    pub ending: Ending,
    pub turn: Turn,
    held: VecDeque<Held>,
    /// The number of `held[0]`.
    first: u64,
    /// Where the bytes that were never sent begin.
    next: u64,
    next_offset: u32,
    pub unsent_bytes: usize,
    pub held_footprint: usize,
    /// Running totals of footprint: of messages begun, and freed by the peer.
    charged: u64,
    released: u64,
}

impl Outbound {
    pub fn new(dscp: u8) -> Self {
        Self { dscp, ..Self::default() }
    }

    pub fn push(&mut self, now: Instant, message: Buffer) {
        self.unsent_bytes += message.len();
        self.held_footprint += message.footprint();
        self.held.push_back(Held { message: Some(message), arrived: Coverage::default(), queued_at: now });
    }

    pub fn message_count(&self) -> u64 {
        self.first + self.held.len() as u64
    }

    pub fn held_count(&self) -> usize {
        self.held.len()
    }

    pub fn oldest_queued_at(&self) -> Option<Instant> {
        self.held.front().map(|held| held.queued_at)
    }

    pub fn is_finished(&self) -> bool {
        self.ending == Ending::Heard && self.held.is_empty()
    }

    pub fn discard(&mut self) {
        (self.first, self.held) = (self.message_count(), VecDeque::new());
        (self.next, self.next_offset, self.unsent_bytes, self.held_footprint) = (self.first, 0, 0, 0);
    }

    /// What the peer may still be holding.
    pub fn unreleased(&self) -> u64 {
        self.charged - self.released
    }

    /// Returns how much that freed.
    pub fn handle_credit(&mut self, released: u64) -> u64 {
        let freed = released.min(self.charged).saturating_sub(self.released);
        self.released += freed;
        freed
    }

    /// A stream may hold as much as the tunnel has left, so stalled ones never take it all,
    /// and one message in any case.
    pub fn has_credit(&self, free_bytes: u64) -> bool {
        self.next_offset > 0 || self.unreleased() <= free_bytes
    }

    /// Sends on from the first unsent byte, within one message.
    pub fn write_new(&mut self, id: StreamId, out: &mut FrameWriter) -> Option<Span> {
        let message = self.held.get((self.next - self.first) as usize)?.message.as_ref()?;
        let (offset, message_len) = (self.next_offset, message.len() as u32);
        let rest = Span {
            stream: id,
            message: self.next,
            offset,
            len: message_len - offset,
            attempt: Attempt::First,
        };
        let sent = write(message, rest, out)?;
        if offset == 0 {
            self.charged += message.footprint() as u64;
            let following = self.held.get((self.next + 1 - self.first) as usize);
            following.and_then(|held| held.message.as_deref()).inspect(|bytes| prefetch(bytes));
        }
        self.unsent_bytes -= sent.len as usize;
        self.next_offset += sent.len;
        if self.next_offset == message_len {
            (self.next, self.next_offset) = (self.next + 1, 0);
        }
        Some(sent)
    }

    /// The span's message, unless the span has arrived meanwhile.
    pub fn still_missing(&self, span: &Span) -> Option<&Buffer> {
        let held = self.held.get(span.message.checked_sub(self.first)? as usize)?;
        held.message.as_ref().filter(|_| !held.arrived.contains(span.offset, span.offset + span.len))
    }

    /// Returns the message if the span completed it.
    pub fn handle_arrival(&mut self, span: &Span) -> Option<Buffer> {
        let held = self.held.get_mut(span.message.checked_sub(self.first)? as usize)?;
        held.arrived.insert(span.offset, span.offset + span.len);
        let message = held.message.take_if(|message| held.arrived.contains(0, message.len() as u32))?;
        self.held_footprint -= message.footprint();
        while self.held.pop_front_if(|held| held.message.is_none()).is_some() {
            self.first += 1;
        }
        shrink_if_drained(&mut self.held);
        Some(message)
    }

    pub const SLOT_BYTES: usize = size_of::<Held>();
}

/// Writes as much of the span as fits, and returns that part.
pub fn write(message: &Buffer, span: Span, out: &mut FrameWriter) -> Option<Span> {
    let offset = span.offset as usize;
    let len = out.push_cut(Fragment {
        stream: span.stream.0,
        message: span.message,
        message_len: message.len(),
        offset,
        bytes: &message[offset..offset + span.len as usize],
    });
    (len > 0).then_some(Span { len: len as u32, ..span })
}
