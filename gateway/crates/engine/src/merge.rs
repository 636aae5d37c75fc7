//! Adds up the reports of engines that each carry a share of the same tunnels.

use enum_map::{EnumArray, EnumMap};
use farqp_rc as rc;
use farqp_tunnel::{ClassStats, DatagramCounts, PathStats, Stats, WireBytes};

use crate::{Snapshot, TunnelSnapshot};

pub trait Merge {
    fn merge(self, other: Self) -> Self;
}

/// Merges the fields that are only named. Every field must appear, so a new one can't be forgotten.
macro_rules! merge_fields {
    ($type:ty, |$a:ident, $b:ident| $($field:ident),* ; $($own:ident: $value:expr),*) => {
        impl Merge for $type {
            fn merge(self, $b: Self) -> Self {
                let $a = self;
                Self { $($own: $value,)* $($field: $a.$field.merge($b.$field),)* }
            }
        }
    };
}

impl Merge for u64 {
    fn merge(self, other: Self) -> Self {
        self + other
    }
}

impl Merge for usize {
    fn merge(self, other: Self) -> Self {
        self + other
    }
}

impl<T: Merge> Merge for Vec<T> {
    fn merge(self, other: Self) -> Self {
        self.into_iter().zip(other).map(|(a, b)| a.merge(b)).collect()
    }
}

impl<K: EnumArray<u64> + Copy> Merge for EnumMap<K, u64> {
    fn merge(self, other: Self) -> Self {
        self.map(|key, count| count + other[key])
    }
}

merge_fields!(Snapshot, |a, b| drops, tunnels;);
merge_fields!(TunnelSnapshot, |a, b| tunnel, rc, foreign_handshakes, memory_bytes; id: a.id);
merge_fields!(WireBytes, |a, b| payload, headers, parity, resends;);
merge_fields!(DatagramCounts, |a, b| arrived, arrived_bytes, lost, unrepaired, congestion_marked;);
merge_fields!(ClassStats, |a, b| sent_bytes, queued_bytes; name: a.name);
merge_fields!(rc::Stats, |a, b|
    goodput_tx_bytes, goodput_rx_bytes, relayed_tx_packets, relayed_rx_packets, duplicate_requests, local_acks,
    sequence_naks_sent, rnr_naks_received, cnps_sent, cnps_received, lan_resends, expiries, flows_opened,
    flows_failed, early_lost_bytes, early_flows_interrupted, drops, near_flows, far_flows, unpaired_flows,
    flows_ahead, bytes_at_risk, held_memory_bytes;
);

// What can't be summed is the worst share's state, and the busiest share's measurements.
merge_fields!(Stats, |a, b|
    delivered_tx_bytes, delivered_rx_bytes, sent_bytes, datagrams, repaired_datagrams, outbound_streams,
    inbound_streams, drops, paths, classes;
    up: a.up && b.up,
    sessions: a.sessions,
    session_age_secs: a.session_age_secs,
    rtt_ms: busier(&a, &b, flight).rtt_ms,
    loss_before_fec: busier(&a, &b, flight).loss_before_fec,
    loss_after_fec: busier(&a, &b, flight).loss_after_fec
);

impl Merge for PathStats {
    fn merge(self, other: Self) -> Self {
        Self {
            local: self.local,
            remote: self.remote,
            state: self.state.max(other.state),
            mtu: self.mtu.min(other.mtu),
            window_bytes: self.window_bytes + other.window_bytes,
            in_flight_bytes: self.in_flight_bytes + other.in_flight_bytes,
            rate_bps: self.rate_bps + other.rate_bps,
            sent_bytes: self.sent_bytes.merge(other.sent_bytes),
            datagrams: self.datagrams.merge(other.datagrams),
            ..*busier(&self, &other, |path| path.in_flight_bytes)
        }
    }
}

fn flight(stats: &Stats) -> u64 {
    stats.paths.iter().map(|path| path.in_flight_bytes).sum()
}

fn busier<'a, T>(a: &'a T, b: &'a T, load: impl Fn(&T) -> u64) -> &'a T {
    if load(b) > load(a) { b } else { a }
}
