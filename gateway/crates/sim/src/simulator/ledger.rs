//! Follows what hosts execute and complete, and holds each step against the promises.

use farqp_wire::roce::{RcPacket, RocePacket};

use super::flow::{Barrier, Qp};
use super::{HostId, Sim, promises, trace};
use crate::host::{HostEvent, Op, Outcome, Status};

impl Sim {
    pub(super) fn receive_rc(&mut self, host: HostId, packet: &RocePacket) {
        let machine = &mut self.hosts[host.0].host;
        let counter = machine.memory.counter;
        let outcome = machine.handle_packet(self.now, packet);
        if outcome == Outcome::BadIcrc {
            promises::relayed_untouched(packet.bytes(), self.links_altered_packets());
        }
        let (Some(packet), Outcome::Executed | Outcome::Refused(_) | Outcome::Answered) =
            (packet.rc(), outcome)
        else {
            return;
        };
        let qp = self.qp_at[&(host, packet.dest_qpn())];
        match outcome {
            Outcome::Refused(fatal) => {
                let flow = &mut self.flows[qp.peer().0];
                promises::executed_as_sent(flow, &packet);
                flow.records[flow.executed].refused = Some(fatal);
                self.flows[qp.0].ended_at.get_or_insert(self.now);
            }
            Outcome::Answered => {
                let flow = &mut self.flows[qp.0];
                // The response may have completed earlier WRITEs and SENDs as well.
                let open = flow.records[flow.completed..].iter_mut();
                let record = open.take_while(|record| !record.psn.is_after(packet.psn())).last();
                record.expect("a requester takes answers only to its requests").packets_taken += 1;
                flow.note_delivery(self.now, packet.payload().len());
                self.last_progress = self.now;
            }
            _ => self.note_execution(qp.peer(), &packet, counter),
        }
        promises::no_wrong_byte(&self.hosts[host.0].host.memory, &packet);
    }

    /// `counter` is what the responder's atomic counter held before.
    fn note_execution(&mut self, qp: Qp, packet: &RcPacket, counter: u64) {
        let (now, max_age) = (self.now, self.max_age);
        let barrier = self.barriers.entry((self.flows[qp.0].host, self.flows[qp.peer().0].host)).or_default();
        let flow = &mut self.flows[qp.0];
        promises::executed_as_sent(flow, packet);
        let record = &mut flow.records[flow.executed];
        let request = record.request;
        promises::placed_before_announced(record, *barrier);
        barrier.announced = barrier.announced.max(record.knows_of);
        record.original = request.op.is_atomic().then_some(counter);
        if !matches!(request.op, Op::Read | Op::Flush) {
            promises::nothing_arrives_late(flow, now, max_age);
            flow.note_delivery(now, packet.payload().len());
        }
        flow.executed_packets += 1;
        if flow.executed_packets == flow.packets_in(&request) {
            (flow.executed, flow.executed_packets) = (flow.executed + 1, 0);
        }
        self.last_progress = now;
        // A request may stand in for the last message of connection management.
        self.open(qp.peer());
    }

    pub(super) fn take_completions(&mut self, host: HostId) {
        while let Some(event) = self.hosts[host.0].host.poll_event() {
            if let HostEvent::Completed { qpn, status, original, .. } = event {
                self.note_completion(self.qp_at[&(host, qpn)], status, original);
            }
        }
    }

    pub(super) fn note_completion(&mut self, qp: Qp, status: Status, original: Option<u64>) {
        let hosts = (self.flows[qp.0].host, self.flows[qp.peer().0].host);
        let flow = &mut self.flows[qp.0];
        if self.is_tracing {
            let (qpn, number) = (flow.endpoint.qpn, flow.completed);
            trace::line(self.now, format_args!("host {} qp {qpn} request {number}: {status:?}", flow.host.0));
        }
        promises::completion_is_true(flow, status, original);
        let record = &mut flow.records[flow.completed];
        record.status = Some(status);
        if status == Status::Success {
            flow.meter.latencies.push(self.now - record.posted_at);
            if record.request.op.is_write() && flow.executed <= flow.completed {
                let Barrier { completed, .. } = self.barriers.entry(hosts).or_default();
                record.early_number = Some(*completed);
                *completed += 1;
            }
        } else {
            flow.ended_at.get_or_insert(self.now);
            let was_running = flow.workload.take().is_some();
            assert!(
                !was_running || self.allows_failures,
                "a workload on {:?} failed: {status:?}",
                flow.endpoint
            );
        }
        flow.completed += 1;
        self.last_progress = self.now;
        self.refill(qp);
    }
}
