//! Streams of work requests on generated memory, for the simulator, the demo and the benchmarks.

use std::time::Duration;

use crate::host::{GeneratedMemory, Op, Receives, WorkRequest};

/// Keeps equal work requests posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub op: Op,
    pub len: u32,
    /// The most that are posted and not yet complete.
    pub depth: u64,
    /// How many to post in all.
    pub count: u64,
    /// `None` posts whenever there is room.
    pub interval: Option<Duration>,
}

impl Workload {
    pub fn new(op: Op, len: u32, depth: u64) -> Self {
        Self { op, len, depth, count: u64::MAX, interval: None }
    }

    /// With `posted_bytes` outstanding at all times.
    pub fn bulk(op: Op, len: u32, posted_bytes: usize) -> Self {
        Self::new(op, len, (posted_bytes as u64).div_ceil(len.into()))
    }

    pub fn one_at_a_time(op: Op, len: u32) -> Self {
        Self::new(op, len, 1)
    }

    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// Posts one each `interval`, if there is room.
    pub fn every(self, interval: Duration) -> Self {
        Self { interval: Some(interval), ..self }
    }
}

/// Numbers one flow's work requests and gives each an address of its own, the same on both hosts.
/// So [`GeneratedMemory`] notices data that lands in another message or another flow.
#[derive(Clone, Debug)]
pub struct Requests {
    base: u64,
    posted: u64,
    receives_taken: u64,
    receives_posted: u64,
}

impl Requests {
    /// Holds the longest message. The odd word makes neighbours differ from their first byte on.
    const SLOT_LEN: u32 = (1 << 31) + 8;
    /// Receive buffers lie half the address space away from the other messages.
    const RECEIVE_AREA: u64 = 1 << 63;

    /// Two flows with the same `salt` send the same addresses and bytes.
    pub fn new(salt: u64) -> Self {
        Self {
            base: fastrand::Rng::with_seed(salt).u64(..) & !7,
            posted: 0,
            receives_taken: 0,
            receives_posted: 0,
        }
    }

    fn address(&self, area: u64, slot: u64) -> u64 {
        (self.base ^ area).wrapping_add(slot.wrapping_mul(Self::SLOT_LEN.into()))
    }

    /// Ids count from 0. Atomics are eight bytes, whatever `len` says.
    pub fn next(&mut self, op: Op, len: u32) -> WorkRequest {
        let id = self.posted;
        let address = if op.is_send() {
            self.address(Self::RECEIVE_AREA, self.receives_taken)
        } else {
            self.address(0, id)
        };
        let len = if op.is_atomic() || op == Op::AtomicWrite { 8 } else { len };
        self.posted += 1;
        self.receives_taken += u64::from(op.takes_receive_buffer());
        WorkRequest {
            id,
            op,
            len,
            local_address: address,
            remote_address: address,
            rkey: GeneratedMemory::RKEY,
        }
    }

    /// The responder's next `count` buffers. `u64::MAX` never runs out.
    pub fn receives(&mut self, count: u64) -> Receives {
        let id = self.receives_posted;
        self.receives_posted = id.saturating_add(count);
        Receives { id, address: self.address(Self::RECEIVE_AREA, id), len: Self::SLOT_LEN, count }
    }
}

/// The value that the share `quantile` of `times` stays within, by nearest rank.
pub fn percentile(times: &[Duration], quantile: f64) -> Option<Duration> {
    let rank = (times.len() as f64 * quantile).ceil() as usize;
    (!times.is_empty()).then(|| *times.to_vec().select_nth_unstable(rank.saturating_sub(1)).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let times: Vec<_> = (1..=200).rev().map(Duration::from_millis).collect();
        let ms = |quantile| percentile(&times, quantile).unwrap().as_millis();
        assert_eq!([0.0, 0.5, 0.99, 1.0].map(ms), [1, 100, 198, 200]);
        assert_eq!(percentile(&[], 0.5), None);
    }
}
