//! Keeps flows that were never answered in sight after they have ended.
//!
//! Each lasts only `max_age`, and its requester's next resend starts another. A look between the two would
//! show nothing, as if the requests had never reached this gateway.

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::Instant;

use crate::key::Qp;
use crate::{FlowSnapshot, FlowState};

/// Outlasts NCCL's 4.3 s between resends, and leaves time to ask after the last.
const SHOWN_FOR: Duration = Duration::from_secs(10);
/// Searched for each new flow. One more pushes out the oldest.
const MAX_KEPT: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Unanswered(VecDeque<(Instant, Qp, FlowSnapshot)>);

impl Unanswered {
    pub fn keep(&mut self, now: Instant, responder: Qp, last: FlowSnapshot) {
        self.0.drain(..self.0.len().saturating_sub(MAX_KEPT - 1));
        let shown = FlowSnapshot { state: FlowState::Stalled, limit: None, held_memory_bytes: 0, ..last };
        self.0.push_back((now + SHOWN_FOR, responder, shown));
    }

    /// `responder` has a flow again.
    pub fn forget(&mut self, now: Instant, responder: Qp) {
        self.0.retain(|(until, kept, _)| *kept != responder && now < *until);
    }

    pub fn snapshots(&self, now: Instant) -> impl Iterator<Item = FlowSnapshot> {
        self.0.iter().filter(move |(until, ..)| now < *until).map(|(.., shown)| shown.clone())
    }
}
