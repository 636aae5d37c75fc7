//! What passes between a tunnel and its driver.

use std::net::SocketAddr;
use std::time::Duration;

use farqp_base::Buffer;

use crate::Pairing;

/// The sender's number for a stream, at both of its ends. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

/// A local socket. Lane 0 is the configured port; any other is an ephemeral port on the same address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub local: SocketAddr,
    pub lane: u8,
}

/// Where and how a datagram arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub source: Source,
    pub remote: SocketAddr,
    /// The datagram carried a CE mark.
    pub congested: bool,
}

/// The first `len` bytes of the caller's buffer, to be sent as datagrams of `segment_size`.
/// The last may be shorter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transmit {
    pub source: Source,
    pub remote: SocketAddr,
    pub len: usize,
    pub segment_size: usize,
    pub ecn_capable: bool,
}

impl Transmit {
    /// What fits one GSO send. A buffer given to `poll_transmit` must hold this much.
    pub const MAX_LEN: usize = 65_000;
    pub const MAX_SEGMENTS: usize = 64;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// The next message of one of the peer's streams. Its credit returns with `release`.
    Message { stream: StreamId, message: Buffer },
    /// The peer closed or aborted the stream. Nothing more comes on it.
    Ended { stream: StreamId },
    /// A packet that the peer gave to `send_datagram`.
    Datagram(Buffer),
    /// A packet of the control connection.
    Control(Pairing, Buffer),
    /// The first session began, or the peer lost its state. Earlier streams are gone, both ways.
    Reset,
    /// Raised by the client only.
    HandshakeWanted,
    /// `index` counts the configured paths.
    Path { index: usize, up: bool },
}

/// The tunnel as one pipe, for sizing what is held for it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub up: bool,
    /// Of the slowest path in use.
    pub rtt: Duration,
    /// The same without queues and stalls.
    pub base_rtt: Duration,
    /// What the paths' windows allow together. It grows while the windows are in use.
    pub rate_bytes_per_sec: u64,
    /// The peer's clock minus ours. A stall can make it too high, but never too low.
    pub peer_clock_ahead_ns: Option<i64>,
}
