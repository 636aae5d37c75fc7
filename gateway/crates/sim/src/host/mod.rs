//! A software RC host: a state machine that behaves like Soft-RoCE or like a NIC.
//!
//! Its driver passes in packets and the time, then takes out packets, events and the next deadline.

mod config;
mod memory;
mod pacing;
mod port;
mod qp;
mod requester;
mod responder;
#[cfg(test)]
mod tests;
mod work;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::{Qpn, RocePacket};
use rustc_hash::FxHashMap;

pub use config::{Endpoint, Kind, Profile, QpConfig};
pub use memory::{GeneratedMemory, Memory};
use pacing::Pacer;
use qp::Qp;
pub use work::{HostEvent, Op, Outcome, QpStats, Receives, Status, WorkRequest};

/// Methods that name a QP panic if it is not open.
#[derive(Debug)]
pub struct Host<M> {
    pub memory: M,
    /// The rate of the host's port, which it never exceeds.
    pub line_rate_bps: u64,
    profile: Profile,
    pacer: Pacer,
    qps: FxHashMap<Qpn, Slot>,
    agenda: Agenda,
    events: VecDeque<HostEvent>,
}

#[derive(Debug)]
struct Slot {
    qp: Qp,
    is_ready: bool,
    wakes_at: Option<Instant>,
}

/// Which QPs need attention. Either list may name one that no longer does.
#[derive(Debug, Default)]
struct Agenda {
    /// They take turns, a packet each.
    ready: VecDeque<Qpn>,
    wakeups: BinaryHeap<Reverse<(Instant, Qpn)>>,
}

impl Agenda {
    fn update(&mut self, now: Instant, slot: &mut Slot) {
        let qpn = slot.qp.port.qpn;
        if !slot.is_ready && slot.qp.can_send(now) {
            slot.is_ready = true;
            self.ready.push_back(qpn);
        }
        // A deadline that moved later keeps its early wakeup, which saves a heap operation per ACK.
        if let Some(deadline) = slot.qp.deadline(now)
            && slot.wakes_at.is_none_or(|wakes_at| deadline < wakes_at)
        {
            slot.wakes_at = Some(deadline);
            self.wakeups.push(Reverse((deadline, qpn)));
        }
    }
}

impl<M: Memory> Host<M> {
    pub fn new(profile: Profile, line_rate_bps: u64, memory: M) -> Self {
        Self {
            memory,
            line_rate_bps,
            profile,
            pacer: Pacer::default(),
            qps: FxHashMap::default(),
            agenda: Agenda::default(),
            events: VecDeque::new(),
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Opens `local.qpn`, ready to send and receive.
    ///
    /// # Panics
    /// If that QP is open already.
    pub fn open(&mut self, config: QpConfig, local: Endpoint, remote: Endpoint) {
        let slot = Slot { qp: Qp::new(self.profile, config, local, remote), is_ready: false, wakes_at: None };
        assert!(self.qps.insert(local.qpn, slot).is_none(), "QP {} is open already", local.qpn);
    }

    /// Flushes the QP's work requests and frees its number. Nothing is sent.
    pub fn close(&mut self, qpn: Qpn) -> QpStats {
        let mut slot = self.qps.remove(&qpn).expect("an open QP");
        slot.qp.fail(Status::Flushed, &mut self.events);
        slot.qp.port.stats
    }

    pub fn post(&mut self, now: Instant, qpn: Qpn, request: WorkRequest) {
        let slot = self.qps.get_mut(&qpn).expect("an open QP");
        slot.qp.post(request, &mut self.events);
        self.agenda.update(now, slot);
    }

    pub fn post_receives(&mut self, qpn: Qpn, receives: Receives) {
        self.qps.get_mut(&qpn).expect("an open QP").qp.post_receives(receives);
    }

    pub fn stats(&self, qpn: Qpn) -> QpStats {
        self.qps[&qpn].qp.port.stats
    }

    pub fn has_failed(&self, qpn: Qpn) -> bool {
        self.qps[&qpn].qp.has_failed
    }

    pub fn handle_packet(&mut self, now: Instant, packet: &RocePacket) -> Outcome {
        if !packet.has_valid_icrc() {
            return Outcome::BadIcrc;
        }
        let Some(slot) = self.qps.get_mut(&packet.dest_qpn()).filter(|slot| slot.qp.accepts(packet)) else {
            return Outcome::Ignored;
        };
        let outcome =
            slot.qp.handle_packet(now, self.line_rate_bps, packet, &mut self.memory, &mut self.events);
        self.agenda.update(now, slot);
        outcome
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&Reverse((time, qpn))) = self.agenda.wakeups.peek().filter(|next| next.0.0 <= now) {
            self.agenda.wakeups.pop();
            if let Some(slot) = self.qps.get_mut(&qpn).filter(|slot| slot.wakes_at == Some(time)) {
                slot.wakes_at = None;
                slot.qp.handle_timeout(now, &mut self.events);
                self.agenda.update(now, slot);
            }
        }
    }

    /// The next IP packet, if the port is free.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Buffer> {
        while self.pacer.free_at <= now {
            let Some(slot) = self.qps.get_mut(&self.agenda.ready.pop_front()?) else { continue };
            slot.is_ready = false;
            let packet = slot.qp.poll_transmit(now, self.line_rate_bps, &mut self.memory);
            self.agenda.update(now, slot);
            if let Some(packet) = packet {
                self.pacer.sent(now, packet.len(), self.line_rate_bps);
                return Some(packet);
            }
        }
        None
    }

    /// When to call [`Self::handle_timeout`] and then [`Self::poll_transmit`].
    pub fn poll_timeout(&self) -> Option<Instant> {
        let port = (!self.agenda.ready.is_empty()).then_some(self.pacer.free_at);
        self.agenda.wakeups.peek().map(|next| next.0.0).into_iter().chain(port).min()
    }

    pub fn poll_event(&mut self) -> Option<HostEvent> {
        self.events.pop_front()
    }
}
