//! The link model that the simulator, the demo and the benchmarks share.
//!
//! A [`Link`] says what a link is like, and a [`Pipe`] is one direction of it at work.

mod nat;
mod packet;
mod pipe;

use std::time::Duration;

pub use nat::Nat;
pub use packet::{Datagram, Packet};
pub use pipe::{Pipe, PipeStats};

/// A link's properties. A packet meets them in this order: MTU, policer, queue, loss, delay.
/// Loss comes after the queue, so a lost packet has used its share of the rate.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    /// Each direction takes half.
    pub rtt: Duration,
    /// Counts each packet's Ethernet header, as netem does. A bond has this rate on each member.
    pub rate_bps: u64,
    /// `None` is one bandwidth-delay product.
    pub buffer_bytes: Option<usize>,
    /// Longer IP packets vanish, with no ICMP.
    pub mtu: usize,
    /// The share of packets lost, in each direction.
    pub loss: f64,
    /// The mean number of packets lost in a row. `None` loses each by its own chance.
    pub burst: Option<f64>,
    /// The share of packets that are held back, each by up to `reorder_by`.
    pub reordering: f64,
    pub reorder_by: Duration,
    pub duplication: f64,
    /// The share of packets with one bit flipped.
    pub corruption: f64,
    pub policer: Option<Policer>,
    /// Packets that queue for longer are marked, if they are ECN-capable.
    pub ecn_above: Option<Duration>,
    /// A hash of addresses and ports picks one of this many members, each with its own queue.
    pub bond: usize,
    /// Drops everything, also what is on its way.
    pub is_cut: bool,
}

/// A token bucket that drops what exceeds it, and delays nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policer {
    pub rate_bps: u64,
    pub bucket_bytes: usize,
}

impl Link {
    /// Holds a full RoCE packet on either IP version.
    pub const JUMBO_MTU: usize = 4200;
    /// What a link too short for a bandwidth-delay product of its own can queue: one GSO batch.
    const MIN_DEFAULT_BUFFER_BYTES: usize = 72_000;

    /// A clean link of 200 Mb/s with MTU 1500.
    pub fn new(rtt: Duration) -> Self {
        Self {
            rtt,
            rate_bps: 200_000_000,
            buffer_bytes: None,
            mtu: 1500,
            loss: 0.0,
            burst: None,
            reordering: 0.0,
            reorder_by: Duration::ZERO,
            duplication: 0.0,
            corruption: 0.0,
            policer: None,
            ecn_above: None,
            bond: 1,
            is_cut: false,
        }
    }

    pub fn rtt_ms(rtt_ms: u64) -> Self {
        Self::new(Duration::from_millis(rtt_ms))
    }

    /// A host's port on a data center switch: 25 Gb/s, jumbo frames, a 4 MiB queue.
    pub fn lan() -> Self {
        Self::new(Duration::from_micros(20)).mbps(25_000).mtu(9000).buffer_bytes(4 << 20)
    }

    pub fn mbps(self, mbps: u64) -> Self {
        Self { rate_bps: mbps * 1_000_000, ..self }
    }

    pub fn buffer_bytes(self, bytes: usize) -> Self {
        Self { buffer_bytes: Some(bytes), ..self }
    }

    /// A queue that takes `time` to drain at the rate set so far.
    pub fn buffer(self, time: Duration) -> Self {
        Self { buffer_bytes: Some(self.bytes_in(time)), ..self }
    }

    pub fn mtu(self, mtu: usize) -> Self {
        Self { mtu, ..self }
    }

    pub fn loss(self, loss: f64) -> Self {
        Self { loss, ..self }
    }

    pub fn in_bursts_of(self, packets: u32) -> Self {
        Self { burst: Some(packets.into()), ..self }
    }

    pub fn reordering(self, share: f64, by: Duration) -> Self {
        Self { reordering: share, reorder_by: by, ..self }
    }

    pub fn duplication(self, duplication: f64) -> Self {
        Self { duplication, ..self }
    }

    pub fn corruption(self, corruption: f64) -> Self {
        Self { corruption, ..self }
    }

    pub fn policer(self, mbps: u64, bucket_bytes: usize) -> Self {
        Self { policer: Some(Policer { rate_bps: mbps * 1_000_000, bucket_bytes }), ..self }
    }

    pub fn ecn_above(self, queue_delay: Duration) -> Self {
        Self { ecn_above: Some(queue_delay), ..self }
    }

    pub fn bond(self, members: usize) -> Self {
        Self { bond: members, ..self }
    }

    pub fn cut(self) -> Self {
        Self { is_cut: true, ..self }
    }

    /// The bandwidth-delay product.
    pub fn bdp_bytes(&self) -> usize {
        self.bytes_in(self.rtt)
    }

    pub fn queue_limit_bytes(&self) -> usize {
        self.buffer_bytes.unwrap_or_else(|| self.bdp_bytes().max(Self::MIN_DEFAULT_BUFFER_BYTES))
    }

    fn bytes_in(&self, time: Duration) -> usize {
        (self.rate_bps as f64 / 8.0 * time.as_secs_f64()) as usize
    }
}

pub(crate) const ETHERNET_HEADER_LEN: usize = 14;

/// How long `bytes` take at `rate_bps`, rounded up so that nothing exceeds the rate.
#[inline]
pub(crate) fn time_to_send(bytes: usize, rate_bps: u64) -> Duration {
    Duration::from_nanos((bytes as u64).saturating_mul(8_000_000_000).div_ceil(rate_bps))
}
