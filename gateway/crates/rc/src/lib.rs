//! RC termination: near side, far side and pairing.
#![expect(dead_code, unused_variables)]

mod config;
mod report;
mod wan;

use std::collections::VecDeque;

pub use config::{Completion, Config, Rule};
use farqp_base::{Buffer, Instant};
pub use report::{DropReason, Event, Failure, FlowName, FlowSnapshot, FlowState, Limit, Role, Stats};
pub use wan::{Estimate, StreamId, Wan};

/// Relays every packet. Termination is not written yet.
#[derive(Default)]
pub struct Terminator {
    to_lan: VecDeque<Buffer>,
}

impl Terminator {
    pub fn new(config: Config) -> Self {
        Self::default()
    }
    pub fn reconfigure(&mut self, config: Config) {}
    pub fn handle_lan(&mut self, now: Instant, packet: &[u8], wan: &mut impl Wan) {
        wan.send_datagram(now, 0, Buffer::copy_from(packet));
    }
    pub fn handle_message(&mut self, now: Instant, stream: StreamId, message: Buffer, wan: &mut impl Wan) {}
    pub fn handle_stream_end(&mut self, now: Instant, stream: StreamId, wan: &mut impl Wan) {}
    pub fn handle_datagram(&mut self, now: Instant, datagram: Buffer, wan: &mut impl Wan) {
        self.to_lan.push_back(datagram);
    }
    pub fn handle_reset(&mut self, now: Instant, wan: &mut impl Wan) {}
    pub fn handle_timeout(&mut self, now: Instant, wan: &mut impl Wan) {}
    pub fn poll_timeout(&self) -> Option<Instant> {
        None
    }
    pub fn poll_lan(&mut self, now: Instant, wan: &mut impl Wan) -> Option<Buffer> {
        self.to_lan.pop_front()
    }
    pub fn poll_event(&mut self) -> Option<Event> {
        None
    }
    pub fn stats(&self) -> Stats {
        Stats::default()
    }
    pub fn memory_bytes(&self) -> usize {
        0
    }
    pub fn flows(&self, now: Instant) -> impl Iterator<Item = FlowSnapshot> {
        std::iter::empty()
    }
}
