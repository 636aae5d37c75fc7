//! All of our streams, as the source from which datagrams are filled.

mod relay;

use std::collections::VecDeque;

use farqp_base::{Buffer, Instant};
use farqp_wire::tunnel::{Frame, FrameWriter};
use rustc_hash::FxHashMap;

pub use self::relay::RELAY_PATIENCE;
use self::relay::Relay;
use super::class::Classes;
use super::outbound::{self, Ending, Outbound};
use super::{Attempt, Item, MAX_STREAMS, Span};
use crate::{ClassConfig, ClassStats, StreamId};

/// What a path would rather carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taste {
    /// The best path: lone messages and resends.
    Urgent,
    /// Any other.
    Bulk,
}

/// What the next datagram will begin with.
#[derive(Clone, Copy)]
pub struct Pick {
    class: usize,
    pub duplicate: bool,
    /// What its stream has yet to send.
    pub backlog_bytes: usize,
}

#[derive(Clone, Copy)]
enum List {
    Fresh,
    Resends,
    Busy,
}

pub struct Outbox {
    streams: FxHashMap<StreamId, Outbound>,
    next_serial: u64,
    classes: Classes,
    /// By DSCP.
    relays: FxHashMap<u8, Relay>,
    unannounced_ends: Vec<StreamId>,
    out_of_credit: Vec<StreamId>,
    credit_bytes: u64,
    unreleased_bytes: u64,
    held_messages: usize,
    /// Between the copies of a resend, so that one burst of loss does not take them all.
    pub copy_spacing_bytes: u64,
    pub delivered_bytes: u64,
}

impl Outbox {
    pub fn new(classes: &[ClassConfig]) -> Self {
        Self {
            streams: FxHashMap::default(),
            next_serial: 0,
            classes: Classes::new(classes),
            relays: FxHashMap::default(),
            unannounced_ends: Vec::new(),
            out_of_credit: Vec::new(),
            credit_bytes: 0,
            unreleased_bytes: 0,
            held_messages: 0,
            copy_spacing_bytes: 0,
            delivered_bytes: 0,
        }
    }

    /// Drops every stream. Their numbers stay used, so a stale one names nothing.
    pub fn reset(&mut self, classes: &[ClassConfig]) {
        *self = Self {
            next_serial: self.next_serial,
            delivered_bytes: self.delivered_bytes,
            ..Self::new(classes)
        };
    }

    pub fn set_classes(&mut self, classes: &[ClassConfig]) {
        let mut old = std::mem::replace(&mut self.classes, Classes::new(classes));
        self.streams
            .values()
            .for_each(|stream| self.classes.of(stream.dscp).unsent_bytes += stream.unsent_bytes);
        for class in old.iter_mut() {
            for id in class.fresh.drain(..).chain(class.busy.drain(..)) {
                if let Some(stream) = self.streams.get(&id) {
                    self.classes.of(stream.dscp).busy.push_back(id);
                }
            }
            for span in class.resends.drain(..).chain(class.spaced.drain(..).map(|(_, span)| span)) {
                if let Some(stream) = self.streams.get(&span.stream) {
                    self.classes.of(stream.dscp).resends.push_back(span);
                }
            }
        }
    }

    pub fn open(&mut self, dscp: u8, relayed: bool) -> Option<StreamId> {
        if self.streams.len() >= MAX_STREAMS {
            return None;
        }
        let id = StreamId::new(self.next_serial, relayed);
        self.next_serial += 1;
        self.streams.insert(id, Outbound::new(dscp));
        Some(id)
    }

    pub fn send(&mut self, now: Instant, id: StreamId, message: Buffer) {
        let open = self.streams.get_mut(&id).filter(|stream| stream.ending == Ending::Open);
        let Some(stream) = open.filter(|_| !message.is_empty()) else { return };
        let class = self.classes.of(stream.dscp);
        class.unsent_bytes += message.len();
        self.held_messages += 1;
        stream.push(now, message);
        class.enlist(id, &mut stream.turn);
    }

    pub fn close(&mut self, id: StreamId) {
        if let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.ending == Ending::Open) {
            stream.ending = Ending::Announced(stream.message_count());
            self.unannounced_ends.push(id);
        }
    }

    /// Returns how many messages that dropped.
    pub fn abort(&mut self, id: StreamId) -> usize {
        let Some(stream) = self.streams.get_mut(&id) else { return 0 };
        let dropped = stream.held_count();
        self.classes.of(stream.dscp).unsent_bytes -= stream.unsent_bytes;
        self.held_messages -= dropped;
        stream.discard();
        stream.ending = Ending::Announced(0);
        self.unannounced_ends.push(id);
        dropped
    }

    pub fn queued_bytes(&self, id: StreamId) -> usize {
        self.streams.get(&id).map_or(0, |stream| stream.held_footprint)
    }

    /// What waits for a path, taking a resend as one full datagram.
    pub fn backlog_bytes(&self, datagram_bytes: usize) -> usize {
        self.classes.iter().map(|class| class.unsent_bytes + class.resends.len() * datagram_bytes).sum()
    }

    pub fn has_work(&self) -> bool {
        self.classes.has_work()
    }

    /// Whether a stream that was idle has something to send.
    pub fn has_fresh(&self) -> bool {
        self.classes.iter().any(|class| !class.fresh.is_empty())
    }

    pub fn pick(&mut self, now: Instant, taste: Taste) -> Option<Pick> {
        loop {
            let class = self.classes.next(now)?;
            self.classes[class].release_copies();
            if let Some((_, id)) = self.head(class, taste) {
                let duplicate = self.classes[class].config.duplicate;
                return Some(Pick { class, duplicate, backlog_bytes: self.streams[&id].unsent_bytes });
            }
        }
    }

    /// The list that is served next and the stream at its front, having cleared away what can't be sent.
    fn head(&mut self, class: usize, taste: Taste) -> Option<(List, StreamId)> {
        let mut lists = [List::Fresh, List::Resends, List::Busy];
        if taste == Taste::Bulk {
            lists.reverse();
        }
        let free_bytes = self.credit_bytes.saturating_sub(self.unreleased_bytes);
        let class = &mut self.classes[class];
        lists.into_iter().find_map(|list| {
            let ids = match list {
                List::Resends => {
                    return Self::first_missing(&self.streams, &mut class.resends).map(|id| (list, id));
                }
                List::Fresh => &mut class.fresh,
                List::Busy => &mut class.busy,
            };
            loop {
                let id = *ids.front()?;
                match self.streams.get_mut(&id) {
                    Some(stream) if stream.unsent_bytes == 0 => stream.turn.listed = false,
                    Some(stream) if stream.has_credit(free_bytes) => return Some((list, id)),
                    Some(_) => self.out_of_credit.push(id),
                    None => {}
                }
                ids.pop_front();
            }
        })
    }

    fn first_missing(
        streams: &FxHashMap<StreamId, Outbound>,
        spans: &mut VecDeque<Span>,
    ) -> Option<StreamId> {
        let missing = |span: &Span| streams.get(&span.stream).and_then(|stream| stream.still_missing(span));
        while spans.pop_front_if(|span| missing(span).is_none()).is_some() {}
        spans.front().map(|span| span.stream)
    }

    /// Writes the front of `spans`, which is known to be missing, leaving what doesn't fit.
    fn write_again(stream: &Outbound, spans: &mut VecDeque<Span>, out: &mut FrameWriter) -> Option<Span> {
        let span = spans.front_mut()?;
        let sent = outbound::write(stream.still_missing(span)?, *span, out)?;
        (span.offset, span.len) = (span.offset + sent.len, span.len - sent.len);
        spans.pop_front_if(|span| span.len == 0);
        Some(sent)
    }

    /// Fills a datagram from the picked class, until it meets a stream with more than `most_backlog` to send.
    pub fn fill(
        &mut self,
        pick: Pick,
        taste: Taste,
        most_backlog: usize,
        out: &mut FrameWriter,
        items: &mut Vec<Item>,
    ) {
        let (mut bytes, mut new_bytes) = (0, 0);
        while out.room() > 0
            && let Some((list, id)) = self.head(pick.class, taste)
        {
            let (class, stream) =
                (&mut self.classes[pick.class], self.streams.get_mut(&id).expect("a head exists"));
            if stream.unsent_bytes > most_backlog {
                break;
            }
            let unreleased = stream.unreleased();
            let Some(span) = (match list {
                List::Resends => Self::write_again(stream, &mut class.resends, out),
                List::Fresh | List::Busy => stream.write_new(id, out),
            }) else {
                break;
            };
            items.push(Item::Data(span));
            bytes += span.len as usize;
            if let Attempt::Resend { losses, copies: copies @ 1.. } = span.attempt {
                let copy = Span { attempt: Attempt::Resend { losses, copies: copies - 1 }, ..span };
                class.spaced.push_back((class.sent_bytes + self.copy_spacing_bytes, copy));
            } else if span.attempt == Attempt::First {
                new_bytes += span.len as usize;
                class.unsent_bytes -= span.len as usize;
                self.unreleased_bytes += stream.unreleased() - unreleased;
                stream.turn.left_bytes -= i64::from(span.len);
                if stream.turn.left_bytes <= 0 || stream.unsent_bytes == 0 {
                    if matches!(list, List::Fresh) { &mut class.fresh } else { &mut class.busy }.pop_front();
                    stream.turn.listed = stream.unsent_bytes > 0;
                    if stream.turn.listed {
                        class.requeue(id, &mut stream.turn);
                    }
                }
            }
        }
        self.classes.charge(pick.class, bytes, new_bytes);
    }

    /// Fills a datagram with copies of what went over another path.
    pub fn fill_copies(&self, copies: &mut VecDeque<Span>, out: &mut FrameWriter, items: &mut Vec<Item>) {
        while let Some(id) = Self::first_missing(&self.streams, copies)
            && let Some(span) = Self::write_again(&self.streams[&id], copies, out)
        {
            items.push(Item::Data(span));
        }
    }

    pub fn write_ends(&mut self, out: &mut FrameWriter, items: &mut Vec<Item>) {
        while let Some(&id) = self.unannounced_ends.last() {
            if let Some(Ending::Announced(messages)) = self.streams.get(&id).map(|stream| stream.ending) {
                if !out.push(Frame::End { stream: id.0, messages }) {
                    return;
                }
                items.push(Item::End { stream: id, aborts: messages == 0 });
            }
            self.unannounced_ends.pop();
        }
    }

    pub fn handle_arrived_span(&mut self, span: &Span) {
        let Some(stream) = self.streams.get_mut(&span.stream) else { return };
        let held = stream.held_count();
        if let Some(message) = stream.handle_arrival(span) {
            self.delivered_bytes += message.len() as u64;
            self.held_messages -= held - stream.held_count();
            if stream.is_finished() {
                self.forget(span.stream);
            }
        }
    }

    pub fn handle_lost_span(&mut self, span: Span, copies_early: bool) {
        let (Some(stream), Some(attempt)) = (self.streams.get(&span.stream), span.attempt.next(copies_early))
        else {
            return;
        };
        let (resends, again) = (&mut self.classes.of(stream.dscp).resends, Span { attempt, ..span });
        if span.attempt == Attempt::First { resends.push_back(again) } else { resends.push_front(again) }
    }

    pub fn handle_arrived_end(&mut self, id: StreamId, aborts: bool) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        // News of a close doesn't stand for an abort that followed it.
        if aborts || stream.ending != Ending::Announced(0) {
            stream.ending = Ending::Heard;
        }
        if stream.is_finished() {
            self.forget(id);
        }
    }

    pub fn handle_lost_end(&mut self, id: StreamId) {
        self.unannounced_ends.push(id);
    }

    fn forget(&mut self, id: StreamId) {
        self.unreleased_bytes -= self.streams.remove(&id).map_or(0, |stream| stream.unreleased());
    }

    pub fn handle_credit(&mut self, id: StreamId, released: u64) {
        self.unreleased_bytes -= self.streams.get_mut(&id).map_or(0, |stream| stream.handle_credit(released));
    }

    pub fn set_credit(&mut self, credit_bytes: u64) {
        self.credit_bytes = credit_bytes;
    }

    /// Lets streams that ran out of credit try again.
    pub fn retry_starved(&mut self) {
        for id in self.out_of_credit.drain(..) {
            if let Some(stream) = self.streams.get(&id) {
                self.classes.of(stream.dscp).busy.push_back(id);
            }
        }
    }

    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// Without the messages, which their sender shares and counts.
    pub fn memory_bytes(&self) -> usize {
        self.streams.capacity() * size_of::<(StreamId, Outbound)>()
            + self.held_messages * Outbound::SLOT_BYTES
    }

    pub fn class_stats(&self) -> Vec<ClassStats> {
        let stats = self.classes.iter().map(|class| ClassStats {
            name: class.config.name.clone(),
            sent_bytes: class.sent_bytes,
            queued_bytes: class.unsent_bytes as u64,
        });
        stats.collect()
    }
}
