//! Tells the peer's barrier what was completed early, when something could be the news of it.
//!
//! Marks are made only on demand, so a QP that has its host pair to itself never causes one.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Flows;
use super::flow::Flow;
use crate::context::Context;
use crate::key::{Hosts, NearId};
use crate::packet::psn_of;
use crate::record::{Mark, Record};
use crate::table::take;

#[derive(Debug, Default)]
struct Pair {
    /// Flows with completed data that is unconfirmed.
    flows_at_risk: usize,
    /// Flows that have completed more since their last mark.
    unmarked: SmallVec<[NearId; 2]>,
    last_number: u64,
}

#[derive(Debug, Default)]
pub(super) struct Marks {
    /// Only host pairs with a flow at risk.
    pairs: FxHashMap<Hosts, Pair>,
    last_number: u64,
}

impl Marks {
    /// Follows a change in whether one of the pair's flows has completed data that is unconfirmed.
    pub fn count(&mut self, flows: &mut Flows, hosts: Hosts, is_at_risk: bool) {
        let pair = self.pairs.entry(hosts).or_default();
        pair.flows_at_risk = if is_at_risk { pair.flows_at_risk + 1 } else { pair.flows_at_risk - 1 };
        if pair.flows_at_risk == 0 {
            for id in take(&mut self.pairs, &hosts).into_iter().flat_map(|pair| pair.unmarked) {
                if let Some(flow) = flows.get_mut(id) {
                    flow.marked.is_listed = false;
                }
            }
        }
    }

    pub fn list_if_unmarked(&mut self, id: NearId, flow: &mut Flow) {
        if !flow.marked.is_listed
            && flow.ledger.completed_through > flow.marked.through
            && let Some(pair) = self.pairs.get_mut(&flow.responder.hosts)
        {
            flow.marked.is_listed = true;
            pair.unmarked.push(id);
        }
    }

    /// The mark that a packet now sent between these hosts must wait for, or 0. A request on flow
    /// `own` is already in order with that flow's data.
    pub fn latest(&mut self, cx: &mut Context, flows: &mut Flows, hosts: Hosts, own: Option<NearId>) -> u64 {
        if self.pairs.is_empty() {
            return 0;
        }
        let Some(pair) = self.pairs.get_mut(&hosts) else { return 0 };
        if pair.flows_at_risk == 1 && own.is_some_and(|id| flows[id].counted.has_completed_early) {
            return 0;
        }
        pair.unmarked.retain(|&mut id| {
            let Some(flow) = flows.get_mut(id).filter(|_| own != Some(id)) else { return own == Some(id) };
            flow.marked.is_listed = false;
            if let Some(mark) = flow.mark(self.last_number + 1) {
                cx.send_control(Record::Mark(hosts, mark));
                (self.last_number, pair.last_number) = (mark.number, mark.number);
            }
            false
        });
        pair.last_number
    }

    /// After a reset, once the flows are on their new streams.
    pub fn send_again(&self, cx: &mut Context, flows: &mut Flows) {
        let mut marks = Vec::new();
        for flow in flows.values_mut() {
            let Some(stream) = flow.request_stream else { continue };
            flow.marked.was_named = !flow.marked.marks.is_empty();
            marks.extend(
                flow.marked.marks.iter().map(|&mark| (flow.responder.hosts, Mark { stream, ..mark })),
            );
        }
        marks.sort_unstable_by_key(|(_, mark)| mark.number);
        for (hosts, mark) in marks {
            cx.send_control(Record::Mark(hosts, mark));
        }
        if self.last_number > 0 {
            cx.send_control(Record::MarksThrough(self.last_number));
        }
    }
}

impl Flow {
    fn mark(&mut self, number: u64) -> Option<Mark> {
        let mark = Mark {
            number,
            stream: self.request_stream.filter(|_| self.has_completed_early())?,
            through: psn_of(self.ledger.completed_through),
            writes_through: psn_of(self.ledger.writes_through.max(self.ledger.confirmed())),
        };
        (self.marked.through, self.marked.was_named) = (self.ledger.completed_through, true);
        self.marked.marks.push_back(mark);
        Some(mark)
    }
}
