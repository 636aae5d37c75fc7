//! Shakes hands with one peer whenever its tunnel needs keys.
//!
//! Each handshake is a short quinn connection of its own, because a QUIC key update would not change
//! the TLS exporter. The site with the lower public key is the client.

mod exchange;
mod shaker;
mod socket;
#[cfg(test)]
mod tests;
mod tls;

use std::sync::{Arc, Mutex};

use farqp_engine::TunnelId;
use farqp_engine::tunnel::{Pairing, Side};
use quinn::Endpoint;
use serde::Serialize;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use utoipa::ToSchema;

use crate::keys::{self, PrivateKey, PublicKey};
use crate::worker::Workers;
pub use exchange::{PROTOCOL_VERSION, Site};
use shaker::{MAX_HANDSHAKES, Shaker};

/// A flight of every handshake at once. The rest is dropped, and quinn sends it again.
const QUEUED_PACKETS: usize = 4 * MAX_HANDSHAKES;

/// The public keys of a tunnel's two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct KeyPair {
    pub own: PublicKey,
    pub peer: PublicKey,
}

impl KeyPair {
    pub fn pairing(self) -> Pairing {
        let side = if self.own < self.peer { Side::Client } else { Side::Server };
        Pairing { side, control_key: self.own.control_key(self.peer) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct PeerState {
    /// As of the last handshake in which it proved its key.
    pub site: Option<Site>,
    /// Those that the newest session was made with.
    pub keys: Option<KeyPair>,
    pub completed_handshakes: u64,
    pub failed_handshakes: u64,
    /// Not begun, because too many were in progress.
    pub refused_handshakes: u64,
    /// What the peer heard of this site in the last handshake.
    #[serde(skip)]
    told: Option<Site>,
    #[serde(skip)]
    lineage: u64,
}

impl PeerState {
    fn lacks_news(&self, site: &Site, own_key: PublicKey) -> bool {
        self.told.as_ref().is_some_and(|told| told != site)
            || self.keys.is_some_and(|keys| keys.own != own_key)
    }
}

/// The control side of one tunnel. It stops when dropped.
pub struct Peer {
    tunnel: TunnelId,
    workers: Workers,
    site: watch::Receiver<Site>,
    state: watch::Sender<PeerState>,
    wanted: Arc<Notify>,
    /// One for each key that the peer may use.
    lines: Vec<Line>,
}

/// A running [`Shaker`].
struct Line {
    keys: KeyPair,
    pairing: Pairing,
    arrivals: mpsc::Sender<Vec<u8>>,
    _task: JoinSet<()>,
}

impl Peer {
    /// Does nothing until it has keys.
    pub fn new(tunnel: TunnelId, site: watch::Receiver<Site>, workers: Workers) -> Self {
        let state = PeerState { lineage: u64::from_be_bytes(keys::random()), ..PeerState::default() };
        Self {
            tunnel,
            workers,
            site,
            state: watch::Sender::new(state),
            wanted: Arc::default(),
            lines: Vec::new(),
        }
    }

    /// Later handshakes use only these. The session goes on, and a new key of our own replaces it soon.
    pub fn set_keys(&mut self, key: &PrivateKey, peer_keys: impl Iterator<Item = PublicKey>) {
        let mut old = std::mem::take(&mut self.lines);
        for peer in peer_keys {
            let keys = KeyPair { own: key.public(), peer };
            let kept = old.extract_if(.., |line| line.keys == keys).next();
            let line = kept.unwrap_or_else(|| self.open_line(key, keys).expect("TLS takes any Ed25519 key"));
            self.lines.push(line);
        }
    }

    fn open_line(&self, key: &PrivateKey, keys: KeyPair) -> anyhow::Result<Line> {
        let (tunnel, pairing, workers) = (self.tunnel, keys.pairing(), self.workers.clone());
        let (arrivals, receiver) = mpsc::channel(QUEUED_PACKETS);
        let socket = socket::TunnelSocket {
            tunnel,
            pairing,
            workers: workers.clone(),
            arrivals: Mutex::new(receiver),
        };
        let runtime = Arc::new(quinn::TokioRuntime);
        let mut endpoint =
            Endpoint::new_with_abstract_socket(Default::default(), None, Arc::new(socket), runtime)?;

        let shaker = Shaker { tunnel, keys, workers, site: self.site.clone(), state: self.state.clone() };
        let mut task = JoinSet::new();
        match pairing.side {
            Side::Client => {
                endpoint.set_default_client_config(tls::client_config(key, keys.peer)?);
                task.spawn(shaker.call(endpoint, self.wanted.clone()));
            }
            Side::Server => {
                endpoint.set_server_config(Some(tls::server_config(key, keys.peer)?));
                task.spawn(shaker.answer(endpoint));
            }
        }
        Ok(Line { keys, pairing, arrivals, _task: task })
    }

    pub fn handle_packet(&self, pairing: Pairing, packet: Vec<u8>) {
        if let Some(line) = self.lines.iter().find(|line| line.pairing == pairing) {
            let _ = line.arrivals.try_send(packet);
        }
    }

    /// Starts a handshake beside any that are under way: those may be deep in quinn's back-off.
    pub fn want_handshake(&self) {
        self.wanted.notify_waiters();
    }

    pub fn state(&self) -> PeerState {
        self.state.borrow().clone()
    }
}
