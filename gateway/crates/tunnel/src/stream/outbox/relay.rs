//! Decides what may wait in the streams of relayed packets, and for how long.

use std::time::Duration;

use farqp_base::{Buffer, Instant};

use super::Outbox;
use crate::{DropReason, Estimate, StreamId};

/// A relayed packet is given up after a round trip and this long, before its sender could have.
pub const RELAY_PATIENCE: Duration = Duration::from_millis(400);
/// A queue holds a quarter of a round trip, and at least this.
const MIN_QUEUE: (Duration, usize) = (Duration::from_millis(5), 64 << 10);
/// A burst may be this many times as much, or TCP would leave slow start in its first round trip.
const BURST: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Relay {
    stream: StreamId,
    /// It may burst soon after being empty, unless other streams would keep it from draining.
    bursts_until: Instant,
}

fn queue_limit(estimate: &Estimate, may_burst: bool) -> usize {
    let bytes_in = |time: Duration| (estimate.rate_bytes_per_sec as f64 * time.as_secs_f64()) as usize;
    let steady = bytes_in((estimate.rtt / 4).max(MIN_QUEUE.0)).max(MIN_QUEUE.1);
    let burst = (BURST * steady).min(bytes_in(RELAY_PATIENCE * 3 / 4));
    if may_burst { steady.max(burst) } else { steady }
}

impl Outbox {
    pub fn relay(
        &mut self,
        now: Instant,
        dscp: u8,
        packet: Buffer,
        estimate: &Estimate,
    ) -> Result<(), DropReason> {
        let mut relay = match self.relays.get(&dscp) {
            Some(&relay) => relay,
            None => {
                Relay { stream: self.open(dscp, true).ok_or(DropReason::RelayQueueFull)?, bursts_until: now }
            }
        };
        let queued = self.streams[&relay.stream].unsent_bytes;
        if queued == 0 {
            relay.bursts_until = now + 2 * estimate.rtt;
        }
        self.relays.insert(dscp, relay);
        let may_burst = now <= relay.bursts_until && self.classes.of(dscp).busy.len() <= 1;
        if queued >= queue_limit(estimate, may_burst) {
            return Err(DropReason::RelayQueueFull);
        }
        self.send(now, relay.stream, packet);
        Ok(())
    }

    pub fn oldest_relayed_at(&self) -> Option<Instant> {
        self.relays.values().filter_map(|relay| self.streams[&relay.stream].oldest_queued_at()).min()
    }

    /// Gives up relayed streams that a packet has held up for `max_age`. Returns the packets dropped.
    pub fn expire_relayed(&mut self, now: Instant, max_age: Duration) -> usize {
        let is_stuck =
            |id: &StreamId| self.streams[id].oldest_queued_at().is_some_and(|at| now >= at + max_age);
        let stuck: Vec<_> = self.relays.extract_if(|_, relay| is_stuck(&relay.stream)).collect();
        stuck.into_iter().map(|(_, relay)| self.abort(relay.stream)).sum()
    }
}
