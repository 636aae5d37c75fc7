//! What a WAN path is like, whichever emulator provides it.

/// The same in both directions.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub rate_mbps: u64,
    pub rtt_ms: u64,
    pub loss_percent: f64,
    pub mtu: u32,
    /// The bottleneck's queue, in bandwidth-delay products.
    pub queue_bdps: f64,
}

impl Link {
    pub const fn new(rate_mbps: u64, rtt_ms: u64) -> Self {
        Self { rate_mbps, rtt_ms, loss_percent: 0.0, mtu: 1500, queue_bdps: 1.0 }
    }

    pub const fn loss(self, loss_percent: f64) -> Self {
        Self { loss_percent, ..self }
    }

    pub fn bdp_bytes(&self) -> u64 {
        self.rate_mbps * self.rtt_ms * 125
    }

    pub fn queue_bytes(&self) -> u64 {
        (self.bdp_bytes() as f64 * self.queue_bdps) as u64
    }
}
