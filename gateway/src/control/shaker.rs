//! Shakes hands under one pair of keys, as the client or as the server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use farqp_engine::TunnelId;
use quinn::{Connection, Endpoint};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::exchange::Hello;
use super::{KeyPair, PeerState, Site, socket, tls};
use crate::worker::Workers;

/// For TLS, and again for the greetings. It covers several losses on a 600 ms path.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Handshakes in progress with one peer, about 100 KB each. More are ignored and counted.
pub const MAX_HANDSHAKES: usize = 32;
/// From here on a caller must first echo a token. That costs a round trip, and stops replayed packets.
const UNPROVEN_HANDSHAKES: usize = 8;
/// Longer than a round trip, so that one piece of news takes one handshake.
const NEWS_DELAY: Duration = Duration::from_secs(1);

pub struct Shaker {
    pub tunnel: TunnelId,
    pub keys: KeyPair,
    pub workers: Workers,
    pub site: watch::Receiver<Site>,
    /// Shared with the shaker for the peer's other key.
    pub state: watch::Sender<PeerState>,
}

impl Shaker {
    /// Greets on the first attempt to get through TLS, and drops the others.
    pub async fn call(mut self, endpoint: Endpoint, wanted: Arc<Notify>) {
        let mut attempts = JoinSet::new();
        let mut start_one = self.state.borrow().keys.is_none();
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

    pub async fn answer(mut self, endpoint: Endpoint) {
        let (mut opening, mut closing) = (JoinSet::new(), JoinSet::new());
        loop {
            tokio::select! {
                Some(incoming) = endpoint.accept() => {
                    let in_progress = opening.len() + closing.len();
                    if in_progress >= MAX_HANDSHAKES {
                        self.state.send_modify(|state| state.refused_handshakes += 1);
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
                () = self.has_news() => self.workers.send_control(self.tunnel, self.keys.pairing(), Vec::new()),
            }
        }
    }

    /// Returns a moment after this site's name, LAN MTU or key has changed, and again until the peer knows.
    async fn has_news(&mut self) {
        let is_news = |site: &Site| self.state.borrow().lacks_news(site, self.keys.own);
        if self.site.wait_for(is_news).await.is_err() {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(NEWS_DELAY).await;
    }

    fn hello(&self) -> Hello {
        Hello { site: self.site.borrow().clone(), lineage: self.state.borrow().lineage }
    }

    async fn install(&mut self, ours: &Hello, theirs: Hello, connection: &Connection) -> anyhow::Result<()> {
        let session = ours.agree(&theirs, connection);
        self.state
            .send_modify(|state| (state.site, state.told) = (Some(theirs.site), Some(ours.site.clone())));
        let session = session.context("the peer has another protocol version or number of workers")?;
        self.state.send_modify(|state| (state.keys, state.lineage) = (Some(self.keys), session.lineage));
        Ok(self.workers.install_session(self.tunnel, &session).await?)
    }

    fn note(&self, outcome: anyhow::Result<()>) {
        self.state.send_modify(|state| match outcome {
            Ok(()) => state.completed_handshakes += 1,
            Err(error) => {
                tracing::debug!(tunnel = self.tunnel.0, "a handshake failed: {:?}", error.to_string());
                state.failed_handshakes += 1;
            }
        });
    }
}
