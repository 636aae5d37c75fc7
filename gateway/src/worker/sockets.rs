//! The worker's WAN sockets: one for each configured address, and more for a path's other source ports.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use farqp_base::Instant;
use farqp_engine::tunnel::{Source, Transmit};
use farqp_io::WanSocket;

/// A source port that a tunnel has left is closed after this long.
const LANE_IDLE: Duration = Duration::from_secs(60);

pub struct Lane {
    pub source: Source,
    pub socket: WanSocket,
    last_sent: Instant,
}

/// Few enough to search in order, which happens once a batch.
#[derive(Default)]
pub struct Sockets {
    lanes: Vec<Lane>,
    drops_of_closed: u64,
}

impl Sockets {
    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// Takes over `added`, and closes every socket that is not for one of `locals`.
    pub fn configure(&mut self, locals: &[SocketAddr], added: Vec<(SocketAddr, WanSocket)>) {
        self.close(|lane| !locals.contains(&lane.source.local));
        let lane =
            |(local, socket)| Lane { source: Source { local, lane: 0 }, socket, last_sent: Instant::ZERO };
        self.lanes.extend(added.into_iter().map(lane));
    }

    pub fn send(&mut self, now: Instant, transmit: &Transmit, buffer: &[u8]) -> io::Result<()> {
        let index = match self.lanes.iter().position(|lane| lane.source == transmit.source) {
            Some(index) => index,
            None => self.open(now, transmit.source)?,
        };
        let lane = &mut self.lanes[index];
        lane.last_sent = now;
        lane.socket.send(
            transmit.remote,
            &buffer[..transmit.len],
            transmit.segment_size,
            transmit.ecn_capable,
        )
    }

    pub fn receive_drops(&self) -> u64 {
        self.drops_of_closed + self.lanes.iter().map(drops).sum::<u64>()
    }

    fn open(&mut self, now: Instant, source: Source) -> io::Result<usize> {
        self.close(|lane| lane.source.lane != 0 && now - lane.last_sent > LANE_IDLE);
        let mut any_port = source.local;
        any_port.set_port(0);
        self.lanes.push(Lane { source, socket: WanSocket::bind(any_port)?, last_sent: now });
        Ok(self.lanes.len() - 1)
    }

    fn close(&mut self, unwanted: impl FnMut(&mut Lane) -> bool) {
        self.drops_of_closed += self.lanes.extract_if(.., unwanted).map(|lane| drops(&lane)).sum::<u64>();
    }
}

fn drops(lane: &Lane) -> u64 {
    lane.socket.drops().unwrap_or_default().into()
}
