//! The near side: the table of flows whose requester is on this LAN.

mod answers;
mod flow;
mod ledger;
mod likeness;
mod marks;
mod mtu;
mod output;
mod pacer;
mod requests;
mod responses;
mod snapshot;
mod unanswered;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::{Qpn, RcPacket};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use self::flow::{Ended, Flow, Usage};
use self::marks::Marks;
use self::unanswered::Unanswered;
use crate::agenda::Agenda;
use crate::context::{Context, Shared};
use crate::key::{Hosts, NearId, Qp};
use crate::packet::psn_of;
use crate::record::Record;
use crate::table::{take, unlink};
use crate::{Config, DropReason, Estimate, Failure, FlowSnapshot, StreamId};

type Flows = SlotMap<NearId, Box<Flow>>;

/// What a flow is listed under, besides its responder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Links {
    requester_qpn: Option<Qpn>,
    request_stream: Option<StreamId>,
    response_stream: Option<StreamId>,
}

#[derive(Debug, Default)]
pub(crate) struct NearSide {
    flows: Flows,
    by_responder: FxHashMap<Qp, NearId>,
    by_requester: FxHashMap<Qp, NearId>,
    by_request_stream: FxHashMap<StreamId, NearId>,
    by_response_stream: FxHashMap<StreamId, NearId>,
    agenda: Agenda<NearId>,
    marks: Marks,
    unanswered: Unanswered,
}

impl NearSide {
    pub fn handle_request(&mut self, cx: &mut Context, packet: &RcPacket) {
        let responder = Hosts::outbound(&packet.ip()).qp(packet.dest_qpn());
        let mut pacer = None;
        // The second round is for a packet that ended the flow before it.
        for _ in 0..2 {
            let known = self.by_responder.get(&responder).copied();
            let id = match known.map_or_else(|| self.insert(cx, responder, packet), Ok) {
                Ok(id) => id,
                Err(reason) => return cx.shared.count(reason),
            };
            let after = self.marks.latest(cx, &mut self.flows, responder.hosts, Some(id));
            let result = self.update(cx, id, |flow, cx| {
                // The requester's port is as slow as before, whichever QP this is.
                if let Some(pacer) = pacer.take() {
                    flow.pacer = pacer;
                }
                flow.handle_request(cx, packet, after).inspect_err(|_| pacer = Some(flow.pacer.clone()))
            });
            if result.is_some() {
                return self.wake(id);
            }
        }
    }

    fn insert(&mut self, cx: &mut Context, responder: Qp, packet: &RcPacket) -> Result<NearId, DropReason> {
        if self.flows.len() >= cx.shared.config.max_flows {
            return Err(DropReason::FlowTableFull);
        } else if cx.shared.stats.unpaired_flows >= cx.shared.config.max_unpaired_flows {
            return Err(DropReason::TooManyUnpaired);
        } else if cx.is_memory_full() {
            return Err(DropReason::MemoryFull);
        }
        let id = self.flows.insert(Box::new(Flow::new(cx, responder, packet)));
        self.by_responder.insert(responder, id);
        self.unanswered.forget(cx.now, responder);
        cx.shared.stats.flows_opened += 1;
        Ok(id)
    }

    /// Lets `change` work on a flow, then brings the tables, totals and timer in line. `None` if the flow
    /// has ended.
    fn update<T>(
        &mut self,
        cx: &mut Context,
        id: NearId,
        change: impl FnOnce(&mut Flow, &mut Context) -> Result<T, Ended>,
    ) -> Option<T> {
        let flow = self.flows.get_mut(id)?;
        let (hosts, before) = (flow.responder.hosts, flow.links());
        let result = change(flow, cx);
        let Ok(value) = result else {
            self.remove(cx, id, before, result.err()?.0);
            return None;
        };
        let (links, usage, deadline) = (flow.links(), flow.usage(), flow.deadline(cx));
        self.agenda.wake_by(id, &mut flow.agenda, deadline);
        let counted = std::mem::replace(&mut flow.counted, usage);
        self.recount(cx.shared, hosts, counted, usage);
        if usage.has_completed_early {
            self.marks.list_if_unmarked(id, &mut self.flows[id]);
        }
        if links != before {
            self.unlink(id, hosts, before);
            self.link(cx, id, hosts, links);
        }
        Some(value)
    }

    fn recount(&mut self, shared: &mut Shared, hosts: Hosts, old: Usage, new: Usage) {
        let stats = &mut shared.stats;
        stats.held_memory_bytes = stats.held_memory_bytes + new.memory - old.memory;
        stats.bytes_at_risk = stats.bytes_at_risk + new.bytes_at_risk - old.bytes_at_risk;
        stats.unpaired_flows =
            stats.unpaired_flows + usize::from(new.is_unpaired) - usize::from(old.is_unpaired);
        stats.flows_ahead = stats.flows_ahead + usize::from(new.is_ahead) - usize::from(old.is_ahead);
        shared.busy_flows = shared.busy_flows + usize::from(new.is_busy) - usize::from(old.is_busy);
        if new.has_completed_early != old.has_completed_early {
            self.marks.count(&mut self.flows, hosts, new.has_completed_early);
        }
    }

    fn link(&mut self, cx: &mut Context, id: NearId, hosts: Hosts, links: Links) {
        self.by_request_stream.extend(links.request_stream.map(|stream| (stream, id)));
        self.by_response_stream.extend(links.response_stream.map(|stream| (stream, id)));
        // A QP has one partner, so the flow that had this requester is a dead QP's.
        if let Some(replaced) =
            links.requester_qpn.and_then(|qpn| self.by_requester.insert(hosts.qp(qpn), id))
        {
            self.update(cx, replaced, |_, _| Err::<(), _>(Ended(Failure::QpReplaced)));
        }
    }

    fn unlink(&mut self, id: NearId, hosts: Hosts, links: Links) {
        if let Some(qpn) = links.requester_qpn {
            unlink(&mut self.by_requester, &hosts.qp(qpn), id);
        }
        if let Some(stream) = links.request_stream {
            take(&mut self.by_request_stream, &stream);
        }
        if let Some(stream) = links.response_stream {
            take(&mut self.by_response_stream, &stream);
        }
    }

    fn remove(&mut self, cx: &mut Context, id: NearId, links: Links, cause: Failure) {
        let Some(mut flow) = self.flows.remove(id) else { return };
        if flow.has_completed_early() {
            flow.report_failure(cx.shared, cause);
        }
        if !flow.ledger.is_drained() && !flow.ledger.is_established() {
            self.unanswered.keep(cx.now, flow.responder, flow.snapshot(cx.now, &cx.shared.estimate.latest));
        }
        if let Some(hint) = flow.hint {
            cx.shared.connections.note_position(flow.responder, hint, psn_of(flow.ledger.confirmed()));
        }
        flow.close_streams(cx);
        flow.say_farewell(cx);
        take(&mut self.by_responder, &flow.responder);
        self.unlink(id, flow.responder.hosts, links);
        self.agenda.cancel(id, &mut flow.agenda);
        self.recount(cx.shared, flow.responder.hosts, flow.counted, Usage::default());
    }

    /// As [`Self::update`], for a change that may give the flow something to send.
    fn handle(
        &mut self,
        cx: &mut Context,
        id: NearId,
        change: impl FnOnce(&mut Flow, &mut Context) -> Result<(), Ended>,
    ) {
        self.update(cx, id, change);
        self.wake(id);
    }

    pub fn wake(&mut self, id: NearId) {
        if let Some(flow) = self.flows.get_mut(id) {
            self.agenda.make_ready(id, &mut flow.agenda);
        }
    }

    /// The barrier mark that anything now sent between these hosts must wait for, or 0.
    pub fn latest_mark(&mut self, cx: &mut Context, hosts: Hosts) -> u64 {
        self.marks.latest(cx, &mut self.flows, hosts, None)
    }

    pub fn bind_responses(&mut self, cx: &mut Context, request_stream: StreamId, response_stream: StreamId) {
        let is_free = !self.by_response_stream.contains_key(&response_stream);
        if let Some(&id) = self.by_request_stream.get(&request_stream).filter(|_| is_free) {
            self.update(cx, id, |flow, _| {
                flow.response_stream.get_or_insert(response_stream);
                Ok(())
            });
        }
    }

    pub fn answered_by(&self, stream: StreamId) -> Option<NearId> {
        self.by_response_stream.get(&stream).copied()
    }

    pub fn handle_record(&mut self, cx: &mut Context, id: NearId, record: Record, message: &Buffer) {
        self.handle(cx, id, |flow, cx| flow.handle_record(cx, record, message));
    }

    /// A disconnect reaches the requester after the responses that came before it.
    pub fn handle_farewell(&mut self, cx: &mut Context, id: NearId, after: u64, packet: Buffer) {
        self.handle(cx, id, |flow, _| {
            flow.farewell = Some((after, packet));
            Ok(())
        });
    }

    pub fn handle_stream_end(&mut self, cx: &mut Context, id: NearId) {
        self.handle(cx, id, |flow, cx| flow.give_up(cx, Failure::QpReplaced));
    }

    /// CM says that the connection of `qp` is over. Its flow ends as soon as nothing is lost by that.
    pub fn handle_disconnect(&mut self, cx: &mut Context, qp: Qp, is_local: bool) {
        let table = if is_local { &self.by_requester } else { &self.by_responder };
        if let Some(&id) = table.get(&qp) {
            self.update(cx, id, |flow, _| {
                flow.is_disconnected = true;
                Ok(())
            });
        }
    }

    /// A requester finds READ data congested. Returns whether `responder` has a flow here.
    pub fn handle_cnp(&mut self, cx: &Context, responder: Qp) -> bool {
        let flow = self.by_responder.get(&responder).map(|&id| &mut self.flows[id]);
        flow.map(|flow| flow.pacer.handle_cnp(cx.now)).is_some()
    }

    pub fn handle_reset(&mut self, cx: &mut Context) {
        for id in self.flows.keys().collect::<Vec<_>>() {
            self.handle(cx, id, |flow, cx| {
                flow.handle_reset(cx);
                Ok(())
            });
        }
        self.marks.send_again(cx, &mut self.flows);
    }

    pub fn reconfigure(&mut self, config: &Config) {
        for flow in self.flows.values_mut() {
            let (completion, rule) = flow.completion_by(config);
            flow.is_outdated = completion != flow.completion;
            if !flow.is_outdated {
                flow.rule = rule;
            }
        }
    }

    pub fn handle_timeout(&mut self, cx: &mut Context) {
        while let Some(id) = self.agenda.due(cx.now) {
            self.agenda.cancel(id, &mut self.flows[id].agenda);
            self.handle(cx, id, Flow::handle_timeout);
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.agenda.next_wake()
    }

    pub fn has_ready(&self) -> bool {
        self.agenda.has_ready()
    }

    pub fn poll(&mut self, cx: &mut Context) -> Option<Buffer> {
        while let Some(id) = self.agenda.pop_ready() {
            let packet = self.update(cx, id, |flow, cx| {
                flow.agenda.take_turn();
                Ok(flow.poll(cx, id))
            });
            if let Some(packet) = packet.flatten() {
                self.wake(id);
                return Some(packet);
            }
        }
        None
    }

    pub fn len(&self) -> usize {
        self.flows.len()
    }

    /// The flows and their places in the tables, without what they hold.
    pub fn table_bytes(&self) -> usize {
        self.flows.len()
            * (size_of::<Flow>() + 2 * size_of::<(Qp, NearId)>() + 3 * size_of::<(StreamId, NearId)>())
    }

    pub fn snapshots(&self, now: Instant, estimate: Estimate) -> impl Iterator<Item = FlowSnapshot> {
        self.flows
            .values()
            .map(move |flow| flow.snapshot(now, &estimate))
            .chain(self.unanswered.snapshots(now))
    }
}

impl Flow {
    fn links(&self) -> Links {
        let Self { request_stream, response_stream, .. } = *self;
        Links { requester_qpn: self.requester_qpn(), request_stream, response_stream }
    }
}
