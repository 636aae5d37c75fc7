//! What every flow may use while it handles one input.

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::Envelope;

use crate::barrier::{Barrier, Waiter};
use crate::connections::Connections;
use crate::key::Hosts;
use crate::record::Record;
use crate::sizing::SteadyEstimate;
use crate::{Config, DropReason, Estimate, Event, Stats, StreamId, Wan, packet};

/// Relayed packets and CNPs that the LAN port has not taken. More are dropped as `LanQueueFull`.
const MAX_LAN_QUEUE_BYTES: usize = 16 << 20;
/// Events that the driver has not polled. Then the oldest go; the counters still have them.
const MAX_EVENTS: usize = 4096;
/// A REQ and a REP for 10,000 QPs at once. Past it CM is dropped, and resends keep no flow alive.
const MAX_CONTROL_QUEUE_BYTES: usize = 16 << 20;
/// What DCQCN allows between two CNPs for one QP.
const CNP_INTERVAL: Duration = Duration::from_micros(50);

/// The state that belongs to no one flow.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub config: Config,
    pub stats: Stats,
    pub estimate: SteadyEstimate,
    pub events: VecDeque<Event>,
    pub connections: Connections,
    pub barrier: Barrier,
    /// Carries what must overtake a flow's backlog. `None` before the first session.
    pub control: Option<StreamId>,
    /// Near flows that hold unconfirmed requests.
    pub busy_flows: usize,
    /// The footprint of messages that are held against the tunnel's credit.
    pub unreleased_bytes: usize,
    lan_queue: VecDeque<Buffer>,
    lan_queue_bytes: usize,
}

impl Shared {
    pub fn count(&mut self, reason: DropReason) {
        self.stats.drops[reason] += 1;
    }

    pub fn report(&mut self, event: Event) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }

    pub fn push_lan(&mut self, packet: Buffer) {
        if self.lan_queue_bytes >= MAX_LAN_QUEUE_BYTES {
            return self.count(DropReason::LanQueueFull);
        }
        self.lan_queue_bytes += packet.footprint();
        self.lan_queue.push_back(packet);
    }

    pub fn pop_lan(&mut self) -> Option<Buffer> {
        self.lan_queue.pop_front().inspect(|packet| self.lan_queue_bytes -= packet.footprint())
    }

    /// Puts a relayed packet on the LAN, once the early WRITEs that it could speak of are placed.
    pub fn deliver_after(&mut self, hosts: Hosts, after: u64, packet: Buffer) {
        if self.barrier.is_open(hosts, after) {
            self.push_lan(packet);
        } else if let Err(reason) = self.barrier.wait(hosts, after, Waiter::Packet(packet)) {
            self.count(reason);
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.stats.held_memory_bytes
            + self.unreleased_bytes
            + self.lan_queue_bytes
            + self.barrier.memory_bytes()
            + self.connections.memory_bytes()
    }
}

pub(crate) struct Context<'a> {
    pub now: Instant,
    pub estimate: Estimate,
    pub wan: &'a mut dyn Wan,
    pub shared: &'a mut Shared,
}

impl<'a> Context<'a> {
    pub fn new(now: Instant, wan: &'a mut dyn Wan, shared: &'a mut Shared) -> Self {
        Self { now, estimate: shared.estimate.update(now, wan.estimate()), wan, shared }
    }

    pub fn since(&self, earlier: Instant) -> Duration {
        self.now - earlier
    }

    pub fn send(&mut self, stream: StreamId, record: Record) {
        self.wan.send(self.now, stream, record.encode());
    }

    pub fn send_control(&mut self, record: Record) {
        if let Some(control) = self.shared.control {
            self.send(control, record);
        }
    }

    /// Asked before sending what a host will repeat anyway.
    pub fn control_has_room(&self) -> bool {
        self.shared.control.is_some_and(|control| self.wan.queued_bytes(control) < MAX_CONTROL_QUEUE_BYTES)
    }

    /// Returns credit for a message that was counted in `unreleased_bytes`.
    pub fn release(&mut self, stream: StreamId, footprint: usize) {
        self.shared.unreleased_bytes -= footprint;
        self.wan.release(stream, footprint);
    }

    /// What a flow that is counted with `own` bytes may hold in all.
    pub fn flow_limit(&self, own: usize) -> usize {
        self.estimate.flow_limit(self.shared.config.memory_limit, self.shared.stats.held_memory_bytes - own)
    }

    pub fn is_memory_full(&self) -> bool {
        self.shared.stats.held_memory_bytes >= self.shared.config.memory_limit
    }

    /// Asks a local QP to slow down, unless `next_allowed` says that it just was.
    pub fn send_cnp(&mut self, to: &Envelope, next_allowed: &mut Instant) {
        if self.now >= *next_allowed {
            *next_allowed = self.now + CNP_INTERVAL;
            self.shared.stats.cnps_sent += 1;
            self.shared.push_lan(packet::cnp(to));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_that_stops_polling_costs_bounded_memory() {
        let (mut shared, packet) = (Shared::default(), Buffer::copy_from(&[0; 9000]));
        for flows in 0..=MAX_EVENTS as u64 {
            shared.push_lan(packet.clone());
            shared.report(Event::EarlyDataMayBeLost { flows });
        }
        assert!(shared.memory_bytes() < MAX_LAN_QUEUE_BYTES + packet.footprint());
        assert!(shared.stats.drops[DropReason::LanQueueFull] > 0);
        assert_eq!(shared.events.front(), Some(&Event::EarlyDataMayBeLost { flows: 1 }));
    }
}
