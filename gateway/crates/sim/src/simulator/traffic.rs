//! What the simulated programs post, and how a test waits for it.

use std::time::Duration;

use super::flow::{Phase, Qp, Record, Work};
use super::{Sim, Site, promises};
use crate::host::{Op, Status, WorkRequest};
use crate::workload::Workload;

/// How long early data may stay undelivered before it counts as lost.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

impl Sim {
    /// A WRITE on [`Qp::FIRST`].
    pub fn post_write(&mut self, len: u32) -> Work {
        self.post(Qp::FIRST, Op::Write, len)
    }

    pub fn post(&mut self, qp: Qp, op: Op, len: u32) -> Work {
        let request = self.flows[qp.0].requests.next(op, len);
        self.post_request(qp, request)
    }

    /// The responder refuses it with an access error, unless it is an empty one or a SEND.
    pub fn post_with_bad_rkey(&mut self, qp: Qp, op: Op, len: u32) -> Work {
        let request = self.flows[qp.0].requests.next(op, len);
        self.post_request(qp, WorkRequest { rkey: !request.rkey, ..request })
    }

    fn post_request(&mut self, qp: Qp, request: WorkRequest) -> Work {
        let knows_of = self.early_completions(self.flows[qp.0].host, self.flows[qp.peer().0].host);
        let psn = self.flows[qp.0].next_psn();
        let records = &mut self.flows[qp.0].records;
        let number = records.len();
        records.push(Record {
            request,
            psn,
            posted_at: self.now,
            knows_of,
            early_number: None,
            refused: None,
            original: None,
            packets_taken: 0,
            status: None,
        });
        self.issue(qp);
        Work { qp, number }
    }

    /// Hands the host what has been posted, once the QP is open.
    pub(super) fn issue(&mut self, qp: Qp) {
        while let flow = &mut self.flows[qp.0]
            && flow.phase != Phase::Connecting
            && let Some(record) = flow.records.get(flow.issued)
        {
            flow.issued += 1;
            if flow.phase == Phase::Open && flow.ended_at.is_none() {
                self.hosts[flow.host.0].host.post(self.now, flow.endpoint.qpn, record.request);
            } else {
                // Earlier requests may have been flushed a moment ago, and come first.
                let host = flow.host;
                self.take_completions(host);
                self.note_completion(qp, Status::Flushed, None);
            }
        }
    }

    /// Gives the responder of `qp` more receive buffers.
    pub fn post_receives(&mut self, qp: Qp, count: u64) {
        let receives = self.flows[qp.0].requests.receives(count);
        let responder = &self.flows[qp.peer().0];
        if matches!(responder.phase, Phase::Connecting | Phase::Open) {
            self.hosts[responder.host.0].host.post_receives(responder.endpoint.qpn, receives);
        }
    }

    /// Replaces what runs on `qp`. A failed request panics, unless [`Self::allow_failures`] was called.
    pub fn start(&mut self, qp: Qp, workload: Workload) {
        self.flows[qp.0].workload = Some(workload);
        match workload.interval {
            Some(interval) => self.post_each(qp, interval),
            None => self.refill(qp),
        }
    }

    /// What is posted goes on.
    pub fn stop(&mut self, qp: Qp) {
        self.flows[qp.0].workload = None;
    }

    pub fn allow_failures(&mut self) {
        self.allows_failures = true;
    }

    pub(super) fn refill(&mut self, qp: Qp) {
        let is_unpaced = self.flows[qp.0].workload.is_some_and(|workload| workload.interval.is_none());
        while is_unpaced && self.post_from_workload(qp) {}
    }

    fn post_each(&mut self, qp: Qp, interval: Duration) {
        if self.flows[qp.0]
            .workload
            .is_some_and(|workload| workload.interval == Some(interval) && workload.count > 0)
        {
            self.post_from_workload(qp);
            self.after(interval, move |sim| sim.post_each(qp, interval));
        }
    }

    fn post_from_workload(&mut self, qp: Qp) -> bool {
        let flow = &mut self.flows[qp.0];
        let outstanding = flow.outstanding();
        let Some(workload) =
            flow.workload.as_mut().filter(|workload| workload.count > 0 && outstanding < workload.depth)
        else {
            return false;
        };
        workload.count -= 1;
        let Workload { op, len, .. } = *workload;
        self.post(qp, op, len);
        true
    }

    pub fn status(&self, work: Work) -> Option<Status> {
        self.flows[work.qp.0].records[work.number].status
    }

    /// Whether the responder has executed all of it.
    pub fn is_executed(&self, work: Work) -> bool {
        self.flows[work.qp.0].executed > work.number
    }

    pub fn wait_for(&mut self, work: Work) -> Status {
        self.run_until(|sim| sim.status(work).is_some());
        self.status(work).expect("it has just completed")
    }

    /// Runs until `qp` has nothing left to post or to complete.
    pub fn finish(&mut self, qp: Qp) {
        self.run_until(|sim| {
            let flow = &sim.flows[qp.0];
            flow.outstanding() == 0 && flow.workload.is_none_or(|workload| workload.count == 0)
        });
    }

    /// Ends a story: stops endless workloads, lets all else finish, and checks what only the end shows.
    /// Nothing may hang, and early data must be placed or else reported as lost.
    pub fn settle(&mut self) {
        for flow in &mut self.flows {
            flow.workload.take_if(|workload| workload.count > u64::MAX / 2);
        }
        self.qps().for_each(|qp| self.finish(qp));
        while self.flows.iter().any(|flow| flow.at_risk().next().is_some())
            && self.now - self.last_progress < GIVE_UP_AFTER
        {
            self.run_for(Duration::from_millis(100));
        }

        for qp in self.qps() {
            if self.flows[qp.0].at_risk().next().is_some() {
                let next = self.post(qp, Op::Write, 1);
                let status = self.wait_for(next);
                promises::next_request_fails(&self.flows[qp.0], status);
            }
        }
        for site in (0..self.sites.len() as u8).map(Site) {
            let is_here = |host: super::HostId| self.hosts[host.0].site == site;
            let lost =
                self.flows.iter().filter(|flow| is_here(flow.host)).map(|flow| flow.bytes_at_risk()).sum();
            if lost > 0 && !self.sites[site.index()].has_crashed {
                promises::losses_are_reported(site, lost, self.reported_lost_bytes(site));
            }
        }
    }

    /// Both ends of every connection, also destroyed ones.
    pub fn qps(&self) -> impl Iterator<Item = Qp> + use<> {
        (0..self.flows.len()).map(Qp)
    }
}
