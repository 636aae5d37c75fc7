//! What an engine tells its driver.

use enum_map::{Enum, EnumMap};
use serde::Serialize;
use strum::IntoStaticStr;

use crate::TunnelId;

/// Why the engine itself dropped a packet. Tunnels and terminators count their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DropReason {
    /// From the LAN or from a peer, and no whole IP packet.
    NotIp,
    /// From the LAN, for no remote prefix.
    NoTunnel,
    /// From the LAN, with a source that no answer could reach.
    SourceNotOnLan,
    /// From the WAN, and of no tunnel's session.
    UnknownSession,
    /// From the WAN, and a control datagram that no tunnel's keys made.
    UnknownKey,
    /// From a peer, with a source outside its remote prefixes.
    ForeignSource,
    /// From a peer, for the gateway itself, another tunnel or the world beyond.
    DestinationNotOnLan,
    EventQueueFull,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A packet of the control connection.
    Control(farqp_tunnel::Pairing, Vec<u8>),
    /// Raised on the client's side only.
    HandshakeWanted,
    /// The first session began, or the peer lost its state.
    Reset,
    /// `index` counts the tunnel's configured paths.
    Path {
        index: usize,
        up: bool,
    },
    Flow(farqp_rc::Event),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub drops: EnumMap<DropReason, u64>,
    /// In the config's order.
    pub tunnels: Vec<TunnelSnapshot>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TunnelSnapshot {
    pub id: TunnelId,
    pub tunnel: farqp_tunnel::Stats,
    pub rc: farqp_rc::Stats,
    /// Control datagrams that came from where the peer should be, but were made with other keys.
    pub foreign_handshakes: u64,
    pub memory_bytes: usize,
}
