//! Says what limits a flow.

use std::time::Duration;

use farqp_base::Instant;
use farqp_wire::roce::Mtu;

use super::flow::Flow;
use crate::{Completion, Estimate, FlowSnapshot, FlowState, Limit, Role};

/// Soft-RoCE stops at 129 unacknowledged packets, and cannot be told from a program by anything else.
const SMALL_WINDOW: std::ops::RangeInclusive<u64> = 128..=130;
/// A flow that moved this lately is only between two requests.
const PAUSE: Duration = Duration::from_millis(10);

impl Flow {
    pub fn snapshot(&self, now: Instant, estimate: &Estimate) -> FlowSnapshot {
        let state = self.state(now, estimate);
        FlowSnapshot {
            name: self.name(),
            role: Role::Near,
            state,
            completion: if self.is_outdated { Completion::Exact } else { self.completion },
            rule: self.rule,
            port: self.hint.map(|hint| hint.port),
            request_dscp: self.dscp,
            response_dscp: self.reply.map(|reply| reply.ip.dscp),
            mtu: self.ledger.mtu().map(Mtu::bytes),
            limit: self.limit(state, estimate),
            goodput_bps: self.goodput.bps(now),
            delivered_bytes: self.goodput.total_bytes,
            held_memory_bytes: self.memory(),
            bytes_at_risk: self.usage().bytes_at_risk,
            duplicates: self.duplicates,
        }
    }

    fn state(&self, now: Instant, estimate: &Estimate) -> FlowState {
        let still_for = now - self.progress_at;
        if self.failed.is_some() {
            FlowState::Failed
        } else if self.reply.is_none() {
            FlowState::Pairing
        } else if self.ledger.is_drained() && still_for > PAUSE {
            FlowState::Idle
        } else if still_for > estimate.max_age() && self.not_ready.is_none() {
            FlowState::Stalled
        } else {
            FlowState::Active
        }
    }

    fn limit(&self, state: FlowState, estimate: &Estimate) -> Option<Limit> {
        let unanswered = self.ledger.expected() - self.ledger.answered();
        let is_queueing = self.ledger.sojourn > estimate.rtt + estimate.rtt / 2 + PAUSE / 2;
        Some(match state {
            FlowState::Idle => Limit::Application,
            FlowState::Failed | FlowState::Stalled => return None,
            _ if self.is_gated || self.gate.is_waiting() => Limit::Barrier,
            FlowState::Pairing => return None,
            _ if self.not_ready.is_some() => Limit::Receiver,
            _ if self.is_lan_limited => Limit::FarLan,
            _ if is_queueing => Limit::Wan,
            _ if SMALL_WINDOW.contains(&unanswered) => Limit::HostWindow,
            _ if self.ledger.open_fetches > 0 => Limit::ReadDepth,
            // Nothing but its window stops a requester in the middle of a message.
            _ if self.ledger.is_inside_message() && unanswered > 1 => Limit::HostWindow,
            _ => Limit::Application,
        })
    }
}
