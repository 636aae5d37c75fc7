//! What a tunnel reports about itself.

use std::net::SocketAddr;

use enum_map::{Enum, EnumMap};
use serde::Serialize;
use strum::IntoStaticStr;
use utoipa::ToSchema;

/// Why a datagram from the WAN, or a relayed packet for it, was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, IntoStaticStr, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DropReason {
    Malformed,
    UnknownSession,
    BadTag,
    Replayed,
    TooOld,
    /// The peer sent more than its credit, or opened too many streams.
    OverCredit,
    ControlQueueFull,
    RelayQueueFull,
    /// A relayed packet found the tunnel down, or waited too long.
    RelayExpired,
}

/// Bytes sent, IP headers included, by what they were for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct WireBytes {
    /// Messages, the first time they were sent.
    pub payload: u64,
    /// All framing, reports and probes.
    pub headers: u64,
    pub parity: u64,
    /// Messages sent again, or duplicated over a second path.
    pub resends: u64,
}

impl WireBytes {
    pub fn total(&self) -> u64 {
        self.payload + self.headers + self.parity + self.resends
    }
}

impl std::ops::AddAssign for WireBytes {
    fn add_assign(&mut self, other: Self) {
        self.payload += other.payload;
        self.headers += other.headers;
        self.parity += other.parity;
        self.resends += other.resends;
    }
}

/// Datagrams sent whose fate is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct DatagramCounts {
    pub arrived: u64,
    /// IP headers included.
    pub arrived_bytes: u64,
    pub lost: u64,
    /// Lost with data that parity did not restore.
    pub unrepaired: u64,
    pub congestion_marked: u64,
}

impl std::ops::AddAssign for DatagramCounts {
    fn add_assign(&mut self, other: Self) {
        self.arrived += other.arrived;
        self.arrived_bytes += other.arrived_bytes;
        self.lost += other.lost;
        self.unrepaired += other.unrepaired;
        self.congestion_marked += other.congestion_marked;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PathState {
    Up,
    /// Up, and kept in reserve.
    Standby,
    /// Reports are overdue. Data takes another path if there is one.
    Silent,
    Down,
}

/// What sets a path's window now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CongestionState {
    /// No bottleneck has been met yet.
    Starting,
    /// Keeping a short queue at the bottleneck.
    Cruising,
    /// Held under a rate above which the path drops without queueing: a policer or a shallow buffer.
    Policed,
    /// Sharing the bottleneck with traffic that fills its buffer.
    Competing,
    /// Sending less for a moment, to learn the cause of a queue or of loss.
    Testing,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct PathStats {
    #[schema(value_type = String)]
    pub local: SocketAddr,
    /// Where the peer is now.
    #[schema(value_type = Option<String>)]
    pub remote: Option<SocketAddr>,
    pub state: PathState,
    pub congestion: CongestionState,
    pub rtt_ms: f64,
    /// The round trip without queues.
    pub base_rtt_ms: f64,
    /// The largest IP packet known to pass.
    pub mtu: usize,
    /// Fractions of the datagrams sent in the last few seconds.
    pub loss_before_fec: f64,
    pub loss_after_fec: f64,
    /// The part of the loss that sending less does not cure. Parity is sized from it.
    pub random_loss: f64,
    pub mean_burst_datagrams: f64,
    pub window_bytes: u64,
    pub in_flight_bytes: u64,
    /// What the window and any cap allow.
    pub rate_bps: u64,
    /// The configured cap, and not the window, sets `rate_bps`.
    pub rate_capped: bool,
    pub sent_bytes: WireBytes,
    pub datagrams: DatagramCounts,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct ClassStats {
    pub name: String,
    pub sent_bytes: u64,
    pub queued_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
#[schema(as = TunnelStats)]
pub struct Stats {
    pub up: bool,
    /// Of the best path.
    pub rtt_ms: f64,
    /// Fractions of the datagrams sent in the last few seconds.
    pub loss_before_fec: f64,
    pub loss_after_fec: f64,
    /// Totals of message bytes that the peer confirmed, and that were delivered here.
    pub delivered_tx_bytes: u64,
    pub delivered_rx_bytes: u64,
    pub sent_bytes: WireBytes,
    pub datagrams: DatagramCounts,
    /// Datagrams from the peer that parity restored.
    pub repaired_datagrams: u64,
    pub sessions: u64,
    pub session_age_secs: Option<f64>,
    pub outbound_streams: usize,
    pub inbound_streams: usize,
    #[schema(value_type = HashMap<String, u64>)]
    pub drops: EnumMap<DropReason, u64>,
    pub paths: Vec<PathStats>,
    pub classes: Vec<ClassStats>,
}
