//! Where a path's datagrams leave from and go to, as NATs and addresses change.

use std::net::SocketAddr;

use farqp_wire::tunnel::Frame;

use crate::{Arrival, MAX_SOURCE_PORTS, PathConfig, Source};

/// Lanes above the sprayed ones, which a dead path tries in turn.
const FRESH_LANES: u8 = 16;

/// A frame for an address that is not yet the path's.
pub struct Errand {
    pub source: Source,
    pub remote: SocketAddr,
    /// `None` for a ping.
    pub frame: Option<Frame<'static>>,
}

pub struct Route {
    /// The socket at which the peer is asked to reply.
    pub home: Source,
    /// The configured address, or the last one that was proved.
    pub remote: Option<SocketAddr>,
    configured: Option<SocketAddr>,
    challenged: Option<(SocketAddr, u64)>,
    /// At most one of each kind.
    errands: [Option<Errand>; 3],
    fresh_tries: u8,
}

impl Route {
    pub fn new(config: &PathConfig) -> Self {
        Self {
            home: Source { local: config.local, lane: 0 },
            remote: config.remote,
            configured: config.remote,
            challenged: None,
            errands: [None, None, None],
            fresh_tries: 0,
        }
    }

    /// How surely a ping that arrived this way belongs to the path, from 0 for not at all.
    pub fn affinity(&self, arrival: &Arrival) -> u8 {
        let known = [self.remote, self.configured];
        if arrival.source.local != self.home.local {
            0
        } else if known.contains(&Some(arrival.remote)) {
            4
        } else if known.iter().flatten().any(|known| known.ip() == arrival.remote.ip()) {
            3
        } else {
            1 + u8::from(self.configured.is_none())
        }
    }

    /// Everywhere the peer may be reached.
    pub fn candidates(&self) -> impl Iterator<Item = (Source, SocketAddr)> + use<> {
        let configured = self.configured.map(|remote| (Source { lane: 0, ..self.home }, remote));
        self.remote.map(|remote| (self.home, remote)).into_iter().chain(configured)
    }

    /// A ping can be copied and sent from elsewhere, so a new address must first echo a token.
    pub fn handle_ping(&mut self, arrival: &Arrival, new_token: u64) {
        if self.remote == Some(arrival.remote) {
            return;
        }
        let known = self.challenged.filter(|&(remote, _)| remote == arrival.remote);
        let (remote, token) = *self.challenged.insert(known.unwrap_or((arrival.remote, new_token)));
        self.errands[0] =
            Some(Errand { source: arrival.source, remote, frame: Some(Frame::Challenge(token)) });
    }

    /// Answering from a fresh lane makes it home, which only a path in trouble wants.
    pub fn handle_challenge(&mut self, arrival: &Arrival, token: u64, is_healthy: bool) {
        if arrival.source == self.home || !is_healthy {
            self.home = arrival.source;
            self.errands[1] = Some(Errand {
                source: self.home,
                remote: arrival.remote,
                frame: Some(Frame::Response(token)),
            });
        }
    }

    pub fn handle_response(&mut self, token: u64) {
        if let Some((remote, _)) = self.challenged.take_if(|&mut (_, expected)| expected == token) {
            self.remote = Some(remote);
        }
    }

    /// Tries another way to a silent peer: in turn a new source port, and the configured pair.
    pub fn try_another_port(&mut self) {
        let Some(remote) = self.configured else { return };
        self.fresh_tries = (self.fresh_tries + 1) % (2 * FRESH_LANES);
        let is_as_configured = self.home.lane == 0 && self.remote == self.configured;
        let lane = if self.fresh_tries % 2 == 1 || is_as_configured {
            MAX_SOURCE_PORTS + self.fresh_tries / 2
        } else {
            0
        };
        self.errands[2] = Some(Errand { source: Source { lane, ..self.home }, remote, frame: None });
    }

    pub fn next_errand(&mut self) -> Option<Errand> {
        self.errands.iter_mut().find_map(Option::take)
    }
}
