//! Puts the peer's streams back together, within the credit that it was given.

use std::collections::VecDeque;

use farqp_base::{Buffer, BufferMut};
use farqp_wire::tunnel::{Fragment, Frame, FrameWriter};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::coverage::Coverage;
use super::{Item, MAX_STREAMS, shrink_if_drained};
use crate::{DropReason, Event, StreamId};

/// The largest message takes 55 of the smallest datagrams.
const MAX_PIECES: usize = 128;

#[derive(Default)]
enum Slot {
    #[default]
    Missing,
    Partial(BufferMut, Coverage),
    Whole(Buffer),
}

#[derive(Default)]
struct Inbound {
    delivered: u64,
    /// The messages after the delivered ones.
    slots: VecDeque<Slot>,
    /// Of the buffers in `slots`.
    waiting_bytes: usize,
    /// Delivered and not yet released.
    lent_bytes: usize,
    released_bytes: u64,
    owed_credit: bool,
    ends_after: Option<u64>,
}

#[derive(Default)]
pub struct Inbox {
    streams: FxHashMap<StreamId, Inbound>,
    /// By serial number, so that a late resend can't open a stream again.
    ended: RangeSet<u64>,
    /// Over all streams, with their slots.
    waiting_bytes: usize,
    lent_bytes: usize,
    owed_credit: Vec<StreamId>,
    pub limit_bytes: usize,
    pub delivered_bytes: u64,
}

impl Inbox {
    pub fn reset(&mut self) {
        *self =
            Self { limit_bytes: self.limit_bytes, delivered_bytes: self.delivered_bytes, ..Self::default() };
    }

    /// Less than the limit, which also pays for slots and for each stream's one free message.
    pub fn credit_bytes(&self) -> u64 {
        self.limit_bytes as u64 / 4 * 3
    }

    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.waiting_bytes + self.streams.capacity() * size_of::<(StreamId, Inbound)>()
    }

    /// Whether the stream is still open, opening it if it is new.
    fn admit(&mut self, id: StreamId) -> Result<bool, DropReason> {
        if self.streams.contains_key(&id) {
            return Ok(true);
        }
        if self.ended.contains(&id.serial()) {
            return Ok(false);
        }
        if self.streams.len().max(self.ended.len()) > MAX_STREAMS {
            return Err(DropReason::OverCredit);
        }
        self.streams.insert(id, Inbound::default());
        Ok(true)
    }

    pub fn handle_fragment(
        &mut self,
        fragment: Fragment,
        events: &mut VecDeque<Event>,
    ) -> Result<(), DropReason> {
        let id = StreamId(fragment.stream);
        if fragment.message_len > Buffer::MAX_LEN {
            return Err(DropReason::Malformed);
        }
        if !self.admit(id)? {
            return Ok(());
        }
        let stream = self.streams.get_mut(&id).expect("just admitted");
        let Some(index) = fragment.message.checked_sub(stream.delivered) else { return Ok(()) };
        let index = usize::try_from(index).map_err(|_| DropReason::OverCredit)?;

        if matches!(stream.slots.get(index), None | Some(Slot::Missing)) {
            let footprint = Buffer::footprint_of(fragment.message_len);
            let new_slots = (index + 1).saturating_sub(stream.slots.len());
            let cost = new_slots.saturating_mul(size_of::<Slot>()).saturating_add(footprint);
            let is_free_message = index == 0 && stream.lent_bytes == 0;
            if !is_free_message
                && cost > self.limit_bytes.saturating_sub(self.waiting_bytes + self.lent_bytes)
            {
                return Err(DropReason::OverCredit);
            }
            stream.slots.resize_with(stream.slots.len() + new_slots, Slot::default);
            stream.slots[index] =
                Slot::Partial(BufferMut::with_len(fragment.message_len), Coverage::default());
            stream.waiting_bytes += footprint;
            self.waiting_bytes += cost;
        }

        let slot = &mut stream.slots[index];
        let Slot::Partial(message, coverage) = slot else { return Ok(()) };
        if message.len() != fragment.message_len || coverage.pieces() >= MAX_PIECES {
            return Err(DropReason::Malformed);
        }
        let end = fragment.offset + fragment.bytes.len();
        message[fragment.offset..end].copy_from_slice(fragment.bytes);
        coverage.insert(fragment.offset as u32, end as u32);
        if coverage.contains(0, fragment.message_len as u32) {
            if let Slot::Partial(message, _) = std::mem::take(slot) {
                *slot = Slot::Whole(message.freeze());
            }
            if index == 0 {
                self.deliver(id, events);
            }
        }
        Ok(())
    }

    pub fn handle_end(
        &mut self,
        id: StreamId,
        messages: u64,
        events: &mut VecDeque<Event>,
    ) -> Result<(), DropReason> {
        if self.admit(id)? {
            let stream = self.streams.get_mut(&id).expect("just admitted");
            stream.ends_after = Some(stream.ends_after.map_or(messages, |known| known.min(messages)));
            self.deliver(id, events);
        }
        Ok(())
    }

    fn deliver(&mut self, id: StreamId, events: &mut VecDeque<Event>) {
        let stream = self.streams.get_mut(&id).expect("the caller found it");
        let mut relayed_bytes = 0;
        while let Some(Slot::Whole(message)) =
            stream.slots.pop_front_if(|slot| matches!(slot, Slot::Whole(_)))
        {
            let footprint = message.footprint();
            stream.delivered += 1;
            stream.waiting_bytes -= footprint;
            stream.lent_bytes += footprint;
            self.waiting_bytes -= footprint + size_of::<Slot>();
            self.lent_bytes += footprint;
            self.delivered_bytes += message.len() as u64;
            if id.is_relayed() {
                relayed_bytes += footprint;
                events.push_back(Event::Datagram(message));
            } else {
                events.push_back(Event::Message { stream: id, message });
            }
        }
        shrink_if_drained(&mut stream.slots);
        if stream.ends_after.is_some_and(|messages| stream.delivered >= messages) {
            self.waiting_bytes -= stream.waiting_bytes + stream.slots.len() * size_of::<Slot>();
            self.lent_bytes -= stream.lent_bytes;
            self.streams.remove(&id);
            self.ended.insert(id.serial()..id.serial() + 1);
            if !id.is_relayed() {
                events.push_back(Event::Ended { stream: id });
            }
        } else if relayed_bytes > 0 {
            self.release(id, relayed_bytes);
        }
    }

    /// With no bytes, repeats the stream's credit.
    pub fn release(&mut self, id: StreamId, footprint: usize) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let footprint = footprint.min(stream.lent_bytes);
        stream.lent_bytes -= footprint;
        stream.released_bytes += footprint as u64;
        self.lent_bytes -= footprint;
        if !std::mem::replace(&mut stream.owed_credit, true) {
            self.owed_credit.push(id);
        }
    }

    pub fn owes_credit(&self) -> bool {
        !self.owed_credit.is_empty()
    }

    pub fn write_credits(&mut self, out: &mut FrameWriter, items: &mut Vec<Item>) {
        while let Some(&id) = self.owed_credit.last() {
            if let Some(stream) = self.streams.get_mut(&id) {
                if !out.push(Frame::Credit { stream: id.0, released: stream.released_bytes }) {
                    return;
                }
                stream.owed_credit = false;
                items.push(Item::Credit(id));
            }
            self.owed_credit.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(stream: u64, message: u64, bytes: &[u8]) -> Fragment<'_> {
        Fragment { stream, message, message_len: bytes.len(), offset: 0, bytes }
    }

    #[test]
    fn a_peer_cannot_go_past_the_limit_but_every_stream_can_move() {
        let (mut inbox, mut events) = (Inbox { limit_bytes: 100_000, ..Inbox::default() }, VecDeque::new());
        assert_eq!(inbox.handle_fragment(whole(0, 1 << 40, b"x"), &mut events), Err(DropReason::OverCredit));
        let refused = (1..).find(|&n| inbox.handle_fragment(whole(0, n, &[0; 4000]), &mut events).is_err());
        assert_eq!(refused, Some(23));
        assert!(inbox.waiting_bytes <= inbox.limit_bytes);
        assert_eq!(inbox.handle_fragment(whole(2, 0, &[0; 4000]), &mut events), Ok(()));
        assert_eq!(inbox.handle_fragment(whole(0, 0, &[0; 4000]), &mut events), Ok(()));
        assert_eq!(events.len(), 24);
    }

    #[test]
    fn an_ended_stream_stays_ended_and_holds_nothing() {
        let (mut inbox, mut events) = (Inbox { limit_bytes: 100_000, ..Inbox::default() }, VecDeque::new());
        inbox.handle_fragment(whole(4, 3, b"waiting"), &mut events).unwrap();
        inbox.handle_end(StreamId(4), 0, &mut events).unwrap();
        inbox.handle_fragment(whole(4, 0, b"late"), &mut events).unwrap();
        assert_eq!(events, [Event::Ended { stream: StreamId(4) }]);
        assert_eq!((inbox.waiting_bytes, inbox.lent_bytes, inbox.stream_count()), (0, 0, 0));
    }
}
