//! Shakes hands with one peer whenever its tunnel needs keys.
//!
//! Each handshake is a short quinn connection of its own, because a QUIC key update would not change
//! the TLS exporter. The site with the lower public key is the client.

mod exchange;
mod socket;
#[cfg(test)]
mod tests;
mod tls;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use farqp_engine::TunnelId;
use farqp_engine::tunnel::Side;
use quinn::{Connection, Endpoint};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::keys::{self, PrivateKey, PublicKey};
use crate::worker::{Command, Worker};
use exchange::Hello;
pub use exchange::{PROTOCOL_VERSION, Site};

/// For TLS, and again for the greetings. It covers several losses on a 600 ms path.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Handshakes in progress with one peer, about 100 KB each. More are ignored and counted.
const MAX_HANDSHAKES: usize = 32;
/// From here on a caller must first echo a token. That costs a round trip, and stops replayed packets.
const UNPROVEN_HANDSHAKES: usize = 8;
/// A flight of every handshake at once. The rest is dropped, and quinn sends it again.
const QUEUED_PACKETS: usize = 4 * MAX_HANDSHAKES;
/// Longer than a round trip, so that one piece of news takes one handshake.
const NEWS_DELAY: Duration = Duration::from_secs(1);

pub fn side(own: PublicKey, peer: PublicKey) -> Side {
    if own < peer { Side::Client } else { Side::Server }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct PeerState {
    /// As of the last handshake in which it proved its key.
    pub site: Option<Site>,
    pub completed_handshakes: u64,
    pub failed_handshakes: u64,
    /// Not begun, because too many were in progress.
    pub refused_handshakes: u64,
}

/// The control side of one tunnel. It stops when dropped.
pub struct Peer {
    arrivals: mpsc::Sender<Vec<u8>>,
    wanted: Arc<Notify>,
    state: watch::Receiver<PeerState>,
    _task: JoinSet<()>,
}

impl Peer {
    pub fn start(
        tunnel: TunnelId,
        key: &PrivateKey,
        peer_key: PublicKey,
        site: watch::Receiver<Site>,
        worker: Worker,
    ) -> anyhow::Result<Self> {
        let (arrivals, receiver) = mpsc::channel(QUEUED_PACKETS);
        let socket = socket::TunnelSocket { tunnel, worker: worker.clone(), arrivals: Mutex::new(receiver) };
        let runtime = Arc::new(quinn::TokioRuntime);
        let mut endpoint =
            Endpoint::new_with_abstract_socket(Default::default(), None, Arc::new(socket), runtime)?;

        let (report, state) = watch::channel(PeerState::default());
        let lineage = u64::from_be_bytes(keys::random());
        let shaker = Shaker { tunnel, worker, site, told: None, lineage, report };
        let wanted = Arc::new(Notify::new());
        let mut task = JoinSet::new();
        match side(key.public(), peer_key) {
            Side::Client => {
                endpoint.set_default_client_config(tls::client_config(key, peer_key)?);
                task.spawn(shaker.call(endpoint, wanted.clone()));
            }
            Side::Server => {
                endpoint.set_server_config(Some(tls::server_config(key, peer_key)?));
                task.spawn(shaker.answer(endpoint));
            }
        }
        Ok(Self { arrivals, wanted, state, _task: task })
    }

    pub fn handle_packet(&self, packet: Vec<u8>) {
        let _ = self.arrivals.try_send(packet);
    }

    /// Starts a handshake beside any that are under way: those may be deep in quinn's back-off.
    pub fn want_handshake(&self) {
        self.wanted.notify_waiters();
    }

    pub fn state(&self) -> PeerState {
        self.state.borrow().clone()
    }
}

struct Shaker {
    tunnel: TunnelId,
    worker: Worker,
    site: watch::Receiver<Site>,
    /// What the peer heard of this site in the last handshake.
    told: Option<Site>,
    lineage: u64,
    report: watch::Sender<PeerState>,
}

impl Shaker {
    /// Greets on the first attempt to get through TLS, and drops the others.
    async fn call(mut self, endpoint: Endpoint, wanted: Arc<Notify>) {
        let mut attempts = JoinSet::new();
        let mut start_one = true;
        loop {
            if start_one && attempts.len() < MAX_HANDSHAKES {
                let connecting = endpoint.connect(socket::ADDRESS, tls::PROTOCOL_NAME);
                attempts.spawn(async { anyhow::Ok(connecting?.await?) });
            }
            start_one = tokio::select! {
                () = wanted.notified() => true,
                () = self.has_news() => true,
                Some(Ok(attempt)) = attempts.join_next() => {
                    let outcome = match attempt {
                        Ok(connection) => {
                            attempts = JoinSet::new();
                            self.greet(connection).await
                        }
                        Err(error) => Err(error),
                    };
                    self.note(outcome);
                    false
                }
            };
        }
    }

    async fn greet(&mut self, connection: Connection) -> anyhow::Result<()> {
        let ours = self.hello();
        let greetings = async {
            let (mut send, mut receive) = connection.open_bi().await?;
            ours.write(&mut send).await?;
            Hello::read(&mut receive).await
        };
        let theirs = timeout(HANDSHAKE_TIMEOUT, greetings).await??;
        self.install(&ours, theirs, &connection).await
    }

    async fn answer(mut self, endpoint: Endpoint) {
        let (mut opening, mut closing) = (JoinSet::new(), JoinSet::new());
        loop {
            tokio::select! {
                Some(incoming) = endpoint.accept() => {
                    let in_progress = opening.len() + closing.len();
                    if in_progress >= MAX_HANDSHAKES {
                        self.report.send_modify(|state| state.refused_handshakes += 1);
                        incoming.ignore();
                    } else if in_progress >= UNPROVEN_HANDSHAKES && !incoming.remote_address_validated() {
                        let _ = incoming.retry();
                    } else {
                        opening.spawn(timeout(HANDSHAKE_TIMEOUT, async {
                            let connection = incoming.await?;
                            let (send, mut receive) = connection.accept_bi().await?;
                            anyhow::Ok((Hello::read(&mut receive).await?, connection, send))
                        }));
                    }
                }
                Some(Ok(opened)) = opening.join_next() => match opened.unwrap_or_else(|late| Err(late.into())) {
                    Ok((theirs, connection, mut send)) => {
                        // The keys go in first, since the client may use them as soon as it has our greeting.
                        let ours = self.hello();
                        let outcome = self.install(&ours, theirs, &connection).await;
                        self.note(outcome);
                        closing.spawn(timeout(HANDSHAKE_TIMEOUT, async move {
                            ours.write(&mut send).await?;
                            anyhow::Ok(connection.closed().await)
                        }));
                    }
                    Err(error) => self.note(Err(error)),
                },
                Some(_) = closing.join_next() => {}
                // An empty packet is a knock, which asks the client for a handshake.
                () = self.has_news() => self.worker.offer(Command::SendControl(self.tunnel, Vec::new())),
            }
        }
    }

    /// Returns a moment after this site's name or LAN MTU has changed, and again until the peer knows.
    async fn has_news(&mut self) {
        let is_news = |site: &Site| self.told.as_ref().is_some_and(|told| told != site);
        if self.site.wait_for(is_news).await.is_err() {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(NEWS_DELAY).await;
    }

    fn hello(&self) -> Hello {
        Hello { site: self.site.borrow().clone(), lineage: self.lineage }
    }

    async fn install(&mut self, ours: &Hello, theirs: Hello, connection: &Connection) -> anyhow::Result<()> {
        self.told = Some(ours.site.clone());
        let session = ours.agree(&theirs, connection);
        self.report.send_modify(|state| state.site = Some(theirs.site));
        let session = session.context("the peer speaks another protocol version")?;
        self.lineage = session.lineage;
        Ok(self.worker.send(Command::InstallSession(self.tunnel, session)).await?)
    }

    fn note(&self, outcome: anyhow::Result<()>) {
        self.report.send_modify(|state| match outcome {
            Ok(()) => state.completed_handshakes += 1,
            Err(error) => {
                tracing::debug!(tunnel = self.tunnel.0, "a handshake failed: {:?}", error.to_string());
                state.failed_handshakes += 1;
            }
        });
    }
}
