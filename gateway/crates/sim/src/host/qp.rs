//! A queue pair: a requester and a responder that share a port, and fail together.

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::Ecn;
use farqp_wire::roce::RocePacket;

use super::pacing::Dcqcn;
use super::port::Port;
use super::requester::Requester;
use super::responder::Responder;
use super::{Endpoint, HostEvent, Memory, Outcome, Profile, QpConfig, Receives, Status, WorkRequest};

/// A NIC answers ECN marks with at most one CNP in this time.
const CNP_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Debug)]
pub(super) struct Qp {
    pub port: Port,
    requester: Requester,
    responder: Responder,
    /// A failed QP still sends the responses that were due, its fatal NAK last.
    pub has_failed: bool,
    dcqcn: Option<Dcqcn>,
    next_cnp: Instant,
    owes_cnp: bool,
    /// Requests and responses take turns.
    sent_request_last: bool,
}

impl Qp {
    pub fn new(profile: Profile, config: QpConfig, local: Endpoint, remote: Endpoint) -> Self {
        Self {
            port: Port::new(profile, config, local, remote),
            requester: Requester::new(local.first_psn),
            responder: Responder::new(remote.first_psn),
            has_failed: false,
            dcqcn: None,
            next_cnp: Instant::ZERO,
            owes_cnp: false,
            sent_request_last: false,
        }
    }

    pub fn post(&mut self, request: WorkRequest, events: &mut VecDeque<HostEvent>) {
        self.requester.post(&self.port, request);
        if self.has_failed {
            self.fail(Status::Flushed, events);
        }
    }

    pub fn post_receives(&mut self, receives: Receives) {
        self.responder.post_receives(receives);
    }

    pub fn fail(&mut self, status: Status, events: &mut VecDeque<HostEvent>) {
        self.has_failed = true;
        self.requester.fail(&self.port, status, events);
    }

    pub fn accepts(&self, packet: &RocePacket) -> bool {
        let (ip, envelope) = (packet.ip(), &self.port.envelope);
        !self.has_failed
            && (ip.source(), ip.destination()) == (envelope.ip.destination, envelope.ip.source)
            && packet.partition_key() == envelope.partition_key
    }

    pub fn handle_packet(
        &mut self,
        now: Instant,
        line_rate_bps: u64,
        packet: &RocePacket,
        memory: &mut impl Memory,
        events: &mut VecDeque<HostEvent>,
    ) -> Outcome {
        let heeds_congestion = !self.port.profile.is_soft_roce();
        if packet.is_cnp() {
            self.port.stats.cnps_received += 1;
            if heeds_congestion {
                self.dcqcn.get_or_insert_with(|| Dcqcn::new(now, line_rate_bps)).cut(now, line_rate_bps);
            }
            return Outcome::Noted;
        }
        let Some(packet) = packet.rc() else { return Outcome::Ignored };
        if heeds_congestion && packet.ip().ecn() == Ecn::Congested && now >= self.next_cnp {
            (self.owes_cnp, self.next_cnp) = (true, now + CNP_INTERVAL);
        }

        if packet.opcode().is_request() {
            let outcome = self.responder.handle_request(&mut self.port, &packet, memory, events);
            if matches!(outcome, Outcome::Refused(_)) {
                self.fail(Status::Flushed, events);
            }
            return outcome;
        }
        self.requester.handle_response(now, &mut self.port, &packet, memory, events).unwrap_or_else(
            |status| {
                self.fail(status, events);
                Outcome::Noted
            },
        )
    }

    pub fn handle_timeout(&mut self, now: Instant, events: &mut VecDeque<HostEvent>) {
        if let Err(status) = self.requester.handle_timeout(now, &mut self.port) {
            self.fail(status, events);
        }
    }

    /// When a slowed requester may go on.
    fn slowed_until(&self, now: Instant) -> Option<Instant> {
        self.dcqcn.as_ref().map(|dcqcn| dcqcn.pacer.free_at).filter(|&free_at| free_at > now)
    }

    fn can_request(&self, now: Instant) -> bool {
        self.requester.can_send(&self.port) && self.slowed_until(now).is_none()
    }

    pub fn can_send(&self, now: Instant) -> bool {
        self.owes_cnp || self.responder.can_send() || self.can_request(now)
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.requester.deadline().into_iter().chain(self.slowed_until(now)).min()
    }

    /// Congestion slows only requests, so a gateway can't count on slowing a READ response.
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        line_rate_bps: u64,
        memory: &mut impl Memory,
    ) -> Option<Buffer> {
        if std::mem::take(&mut self.owes_cnp) {
            return Some(self.port.cnp());
        }
        let can_respond = self.responder.can_send();
        self.sent_request_last = self.can_request(now) && !(can_respond && self.sent_request_last);
        if !self.sent_request_last {
            return can_respond.then(|| self.responder.send(&mut self.port, memory));
        }
        let packet = self.requester.send(now, &mut self.port, memory);
        if let Some(dcqcn) = &mut self.dcqcn {
            let rate_bps = dcqcn.rate_bps(now, line_rate_bps);
            dcqcn.pacer.sent(now, packet.len(), rate_bps);
            if rate_bps == line_rate_bps {
                self.dcqcn = None;
            }
        }
        Some(packet)
    }
}
