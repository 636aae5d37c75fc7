//! What a tunnel is told about its peer, its paths and its classes.

use std::net::SocketAddr;

use farqp_base::Instant;

/// A path's number travels in six bits.
pub const MAX_PATHS: usize = 64;
/// The scheduler looks at every class for each datagram.
pub const MAX_CLASSES: usize = 16;
/// Each source port is a socket that the worker must poll.
pub const MAX_SOURCE_PORTS: u8 = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// One for each key that the peer may use: two while it rotates its key.
    pub pairings: Vec<Pairing>,
    /// At most [`MAX_PATHS`].
    pub paths: Vec<PathConfig>,
    /// At most [`MAX_CLASSES`]. A DSCP that none names goes to a default class of weight 1.
    pub classes: Vec<ClassConfig>,
    pub fec: Fec,
    /// The credit given to the peer: bytes of received messages that may be held here.
    pub memory_limit: usize,
}

/// What follows from this site's key and one of the peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pairing {
    pub side: Side,
    /// Known only to those who know both public keys. It keeps strangers away from the handshake.
    pub control_key: [u8; 32],
}

/// Which end starts handshakes. The two ends of a tunnel must differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathConfig {
    pub local: SocketAddr,
    /// `None` waits for the peer to call from wherever it is.
    pub remote: Option<SocketAddr>,
    /// A cap on what is sent, IP headers included.
    pub rate_bps: Option<u64>,
    /// More than one sprays datagrams over that many ports, up to [`MAX_SOURCE_PORTS`].
    pub source_ports: u8,
    /// Carries data only while no other path can.
    pub backup: bool,
}

impl PathConfig {
    pub fn new(local: SocketAddr, remote: Option<SocketAddr>) -> Self {
        Self { local, remote, rate_bps: None, source_ports: 1, backup: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassConfig {
    pub name: String,
    pub dscps: Vec<u8>,
    /// The class's share of what priorities and reserved rates leave.
    pub weight: u32,
    /// Served before every class without it.
    pub priority: bool,
    /// Up to this rate, counted in the hosts' IP packets, the class is served first of all.
    pub reserved_bps: Option<u64>,
    /// Sends everything on two paths at once.
    pub duplicate: bool,
}

impl ClassConfig {
    pub fn new(name: &str, dscps: &[u8]) -> Self {
        Self {
            name: name.to_owned(),
            dscps: dscps.to_vec(),
            weight: 1,
            priority: false,
            reserved_bps: None,
            duplicate: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fec {
    #[default]
    Auto,
    Off,
}

/// Padding that fills what real traffic leaves of a path's window, to measure the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TestLoad {
    pub until: Instant,
    /// Stands in for the path's own number meanwhile, for real traffic too.
    pub source_ports: Option<u8>,
}

/// The outcome of one handshake.
#[derive(Clone, PartialEq, Eq)]
pub struct Session {
    /// The part that this end played.
    pub side: Side,
    /// From the TLS exporter. Every data key is derived from it.
    pub secret: [u8; 32],
    /// Names the stream state that both ends hold. A new value starts the streams afresh.
    pub lineage: u64,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("lineage", &self.lineage).finish_non_exhaustive()
    }
}
