//! The far side: the table of flows whose responder is on this LAN.

mod flow;
mod pairing;
mod responses;
mod transmit;
mod window;

use std::collections::VecDeque;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::RcPacket;
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use self::flow::{Flow, Phase};
use self::pairing::{Owner, Pairing, Vote};
use self::transmit::LINGER;
use crate::agenda::{Agenda, earliest};
use crate::barrier::Barrier;
use crate::context::Context;
use crate::key::{FarId, Hosts, Qp};
use crate::record::{Open, Record};
use crate::sizing::RECENT;
use crate::table::{take, unlink};
use crate::{DropReason, Estimate, Failure, FlowSnapshot, StreamId, packet};

#[derive(Debug, Default)]
pub(crate) struct FarSide {
    flows: SlotMap<FarId, Box<Flow>>,
    /// These two list only flows that have not ended.
    by_stream: FxHashMap<StreamId, FarId>,
    by_responder: FxHashMap<Qp, FarId>,
    by_requester: FxHashMap<Qp, FarId>,
    pairings: FxHashMap<Hosts, Pairing>,
    /// Host pairs whose pairing has only doubts left, and when to look at them again.
    doubted: VecDeque<(Instant, Hosts)>,
    agenda: Agenda<FarId>,
}

impl FarSide {
    pub fn handle_open(&mut self, cx: &mut Context, stream: StreamId, open: Open) {
        if let Some(&earlier) = self.by_responder.get(&open.responder) {
            // Streams overtake each other.
            if self.flows[earlier].request_stream > stream {
                return;
            }
            self.update(cx, earlier, Flow::abandon);
        }
        // Ended flows linger, so the table has room for as many again.
        let max_flows = cx.shared.config.max_flows;
        if self.by_stream.len() >= max_flows || self.flows.len() / 2 >= max_flows {
            return cx.shared.count(DropReason::FlowTableFull);
        }
        let id = self.flows.insert(Box::new(Flow::new(cx, stream, open)));
        self.by_stream.insert(stream, id);
        self.by_responder.insert(open.responder, id);
    }

    /// Lets `change` work on a flow, then brings the tables and its timer in line.
    fn update<T>(
        &mut self,
        cx: &mut Context,
        id: FarId,
        change: impl FnOnce(&mut Flow, &mut Context) -> T,
    ) -> T {
        let flow = &mut self.flows[id];
        let before = flow.phase;
        let value = change(flow, cx);
        let deadline = flow.deadline(cx);
        self.agenda.wake_by(id, &mut flow.agenda, deadline);
        if flow.has_ended() && !matches!(before, Phase::Ended { .. }) {
            let hosts = flow.hosts();
            take(&mut self.by_stream, &flow.request_stream);
            unlink(&mut self.by_responder, &flow.responder, id);
            if matches!(before, Phase::Probing { .. }) {
                self.end_probe(cx, hosts, id);
            }
        }
        value
    }

    /// As [`Self::update`], for a change that may give the flow something to send.
    fn handle(&mut self, cx: &mut Context, id: FarId, change: impl FnOnce(&mut Flow, &mut Context)) {
        self.update(cx, id, change);
        self.wake(id);
    }

    pub fn wake(&mut self, id: FarId) {
        if let Some(flow) = self.flows.get_mut(id) {
            self.agenda.make_ready(id, &mut flow.agenda);
        }
    }

    pub fn requested_by(&self, stream: StreamId) -> Option<FarId> {
        self.by_stream.get(&stream).copied()
    }

    pub fn handle_record(&mut self, cx: &mut Context, id: FarId, record: Record, message: &Buffer) {
        self.handle(cx, id, |flow, cx| flow.handle_record(cx, record, message));
    }

    pub fn handle_waiting(&mut self, cx: &mut Context, stream: StreamId, stamp: Instant, is_retry: bool) {
        if let Some(id) = self.requested_by(stream) {
            self.handle(cx, id, |flow, _| flow.hear(stamp, is_retry));
        }
    }

    pub fn handle_stream_end(&mut self, cx: &mut Context, id: FarId) {
        self.update(cx, id, Flow::abandon);
    }

    /// Returns false for a response that is to be relayed, because no flow is known to have asked for it.
    pub fn handle_response(&mut self, cx: &mut Context, packet: &RcPacket, after: u64) -> bool {
        let requester = Hosts::outbound(&packet.ip()).qp(packet.dest_qpn());
        let owner = self.by_requester.get(&requester).map(|&id| (id, &self.flows[id]));
        let live = owner.filter(|(_, flow)| !flow.has_ended());
        if let Some((id, _)) = live.filter(|(_, flow)| flow.is_recent(cx.now) || flow.awaits(packet.psn())) {
            self.deliver(cx, id, packet, after);
            return true;
        }
        let live = live.map(|(id, _)| id);
        let owner = owner.map(|(_, flow)| Owner {
            responder: flow.responder.qpn,
            is_recent: flow.is_recent(cx.now),
            active_at: flow.active_at,
        });
        let pairing = self.pairings.get_mut(&requester.hosts);
        let is_pairing = pairing.is_some();
        match (pairing.and_then(|pairing| pairing.vote(cx.now, packet, owner)), live) {
            (Some(Vote::Paired(id)), _) => {
                self.pair(cx, id, requester);
                self.deliver(cx, id, packet, after);
                self.start_probes(cx, requester.hosts);
            }
            (Some(Vote::Again(id)), _) => self.send_probe(cx, id),
            (Some(Vote::Busy(id)), _) => self.flows[id].phase = Phase::Probing { until: cx.now + RECENT },
            (None, Some(id)) if !is_pairing => self.deliver(cx, id, packet, after),
            (None, _) => {
                // A probe is sent again and answered again, but these NAKs come only once.
                let is_nak = packet.verdict().is_some_and(|verdict| !verdict.is_ack());
                if is_pairing && is_nak || !is_pairing && owner.is_none() {
                    return false;
                }
                cx.shared.count(DropReason::UnexpectedResponse);
            }
        }
        true
    }

    fn deliver(&mut self, cx: &mut Context, id: FarId, packet: &RcPacket, after: u64) {
        self.handle(cx, id, |flow, cx| flow.handle_response(cx, packet, after));
        if cx.shared.barrier.has_marks() {
            self.advance_barrier(&mut cx.shared.barrier, self.flows[id].hosts());
        }
    }

    pub fn advance_barrier(&self, barrier: &mut Barrier, hosts: Hosts) {
        barrier.advance(hosts, |mark| {
            self.requested_by(mark.stream).is_some_and(|id| self.flows[id].has_met(mark))
        });
    }

    fn pair(&mut self, cx: &mut Context, id: FarId, requester: Qp) {
        let flow = &mut self.flows[id];
        (flow.requester_qpn, flow.phase) = (Some(requester.qpn), Phase::Running);
        if let Some(replaced) =
            self.by_requester.insert(requester, id).filter(|&id| !self.flows[id].has_ended())
        {
            self.update(cx, replaced, |flow, cx| flow.give_up(cx, Failure::QpReplaced));
        }
    }

    fn enlist(&mut self, cx: &mut Context, id: FarId) {
        let flow = &mut self.flows[id];
        flow.phase = Phase::Enlisted;
        let hosts = flow.hosts();
        self.pairings.entry(hosts).or_default().waiting.push_back(id);
        self.start_probes(cx, hosts);
    }

    fn start_probes(&mut self, cx: &mut Context, hosts: Hosts) {
        while let Some(pairing) = self.pairings.get_mut(&hosts) {
            let Some(&id) = pairing.waiting.front() else { return self.retire_pairing(cx.now, hosts) };
            let Some(flow) = self.flows.get_mut(id).filter(|flow| flow.phase == Phase::Enlisted) else {
                pairing.waiting.pop_front();
                continue;
            };
            let (psn, port) =
                (packet::psn_of(flow.confirmed), packet::view(&flow.queue[0].packet).source_port());
            if !pairing.may_probe(cx.now, psn, port) {
                return;
            }
            pairing.waiting.pop_front();
            if flow.is_fresh(cx.now, &cx.estimate, 0) {
                pairing.start(id, flow.responder.qpn, psn, port);
                self.send_probe(cx, id);
            } else {
                flow.phase = Phase::Unpaired;
            }
        }
    }

    fn send_probe(&mut self, cx: &mut Context, id: FarId) {
        if self.flows[id].is_fresh(cx.now, &cx.estimate, 0) {
            let probe = self.update(cx, id, Flow::probe);
            cx.shared.push_lan(probe);
        }
    }

    fn end_probe(&mut self, cx: &mut Context, hosts: Hosts, id: FarId) {
        if let Some(pairing) = self.pairings.get_mut(&hosts) {
            pairing.give_up(cx.now, id);
        }
        self.start_probes(cx, hosts);
    }

    /// Forgets a host pair's pairing if it has nothing left to do or to remember.
    fn retire_pairing(&mut self, now: Instant, hosts: Hosts) {
        let Some(pairing) = self.pairings.get_mut(&hosts) else { return };
        match pairing.idle_at() {
            Some(at) if at <= now => drop(take(&mut self.pairings, &hosts)),
            Some(_) if !std::mem::replace(&mut pairing.is_listed, true) => {
                self.doubted.push_back((now + LINGER, hosts));
            }
            _ => {}
        }
    }

    /// Sends a CM disconnect behind the responses to `requester`. Returns false if it has none.
    pub fn send_farewell(&mut self, cx: &mut Context, requester: Qp, signal: Record) -> bool {
        let id = self.by_requester.get(&requester).copied();
        let is_usable = |&id: &FarId| !self.flows[id].has_ended() && !self.flows[id].has_said_farewell;
        let Some(id) = id.filter(is_usable) else { return false };
        self.update(cx, id, |flow, cx| {
            flow.has_said_farewell = true;
            flow.report(cx);
            flow.send(cx, signal.encode());
        });
        true
    }

    /// A responder finds requests congested. Returns whether `requester` has a flow here.
    pub fn handle_cnp(&mut self, requester: Qp) -> bool {
        self.by_requester.get(&requester).map(|&id| self.flows[id].slow_down()).is_some()
    }

    /// The peer has lost its flows. Returns how many of them were in `early`.
    pub fn handle_reset(&mut self, cx: &mut Context) -> u64 {
        let live: Vec<FarId> =
            self.flows.iter().filter(|(_, flow)| !flow.has_ended()).map(|(id, _)| id).collect();
        let early_flows = live.iter().filter(|&&id| self.flows[id].is_early()).count();
        self.pairings.values_mut().for_each(|pairing| pairing.waiting.clear());
        for id in live {
            // A restarted peer numbers its streams anew, so this credit belongs to none of them.
            cx.shared.unreleased_bytes -= std::mem::take(&mut self.flows[id].queue_bytes);
            self.update(cx, id, Flow::abandon);
        }
        early_flows as u64
    }

    pub fn handle_timeout(&mut self, cx: &mut Context) {
        while let Some(id) = self.agenda.due(cx.now) {
            let flow = &mut self.flows[id];
            self.agenda.cancel(id, &mut flow.agenda);
            match flow.phase {
                Phase::Ended { at } if at + LINGER <= cx.now => {
                    if let Some(qpn) = flow.requester_qpn {
                        unlink(&mut self.by_requester, &flow.hosts().qp(qpn), id);
                    }
                    self.flows.remove(id);
                    continue;
                }
                Phase::Probing { until } if until <= cx.now => {
                    flow.phase = Phase::Unpaired;
                    flow.go_back(cx.now);
                    let hosts = flow.hosts();
                    self.end_probe(cx, hosts, id);
                }
                _ => {}
            }
            self.handle(cx, id, Flow::handle_timeout);
        }
        while let Some((_, hosts)) = self.doubted.pop_front_if(|(at, _)| *at <= cx.now) {
            if let Some(pairing) = self.pairings.get_mut(&hosts) {
                pairing.is_listed = false;
            }
            self.retire_pairing(cx.now, hosts);
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        earliest([self.agenda.next_wake(), self.doubted.front().map(|&(at, _)| at)])
    }

    pub fn is_pairing(&self) -> bool {
        !self.pairings.is_empty()
    }

    pub fn has_ready(&self) -> bool {
        self.agenda.has_ready()
    }

    pub fn poll(&mut self, cx: &mut Context) -> Option<Buffer> {
        while let Some(id) = self.agenda.pop_ready() {
            let Some(flow) = self.flows.get_mut(id) else { continue };
            flow.agenda.take_turn();
            if flow.phase == Phase::Unpaired {
                if !self.update(cx, id, |flow, cx| flow.is_held_back(cx, id)) {
                    self.enlist(cx, id);
                }
            } else if let Some(packet) = self.update(cx, id, |flow, cx| flow.poll(cx, id)) {
                self.wake(id);
                return Some(packet);
            }
        }
        None
    }

    pub fn len(&self) -> usize {
        self.by_stream.len()
    }

    /// The flows and their places in the tables, without what they hold.
    pub fn table_bytes(&self) -> usize {
        self.flows.len()
            * (size_of::<Flow>() + 2 * size_of::<(Qp, FarId)>() + 2 * size_of::<(StreamId, FarId)>())
    }

    pub fn snapshots(&self, now: Instant, estimate: Estimate) -> impl Iterator<Item = FlowSnapshot> {
        self.flows.values().filter_map(move |flow| flow.snapshot(now, &estimate))
    }
}
