//! What a terminator needs from the tunnel that joins it to its peer.

use std::time::Duration;

use farqp_base::{Buffer, Instant};

/// The sender's number for a stream, at both of its ends. Later streams have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

/// The tunnel as one pipe, for sizing what is held for it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub rtt: Duration,
    /// Without queues and stalls.
    pub base_rtt: Duration,
    pub rate_bytes_per_sec: u64,
    /// The peer's clock minus ours.
    pub peer_clock_ahead_ns: Option<i64>,
}

/// Reliable ordered one-way streams of messages, and unreliable datagrams.
///
/// A call that names a stream which has ended does nothing.
pub trait Wan {
    /// `None` while there is no session, or at the stream limit.
    fn open(&mut self, dscp: u8) -> Option<StreamId>;
    /// Never refuses: the terminator bounds what it queues.
    fn send(&mut self, now: Instant, stream: StreamId, message: Buffer);
    /// Ends the stream after what was sent.
    fn close(&mut self, stream: StreamId);
    /// Ends the stream and drops what is unsent.
    fn abort(&mut self, stream: StreamId);
    /// The footprint of the messages that the peer's tunnel has not acknowledged.
    fn queued_bytes(&self, stream: StreamId) -> usize;
    /// Gives the peer credit for messages of its `stream` that are no longer held.
    fn release(&mut self, stream: StreamId, footprint: usize);
    fn send_datagram(&mut self, now: Instant, dscp: u8, datagram: Buffer);
    fn estimate(&self) -> Estimate;
}
