//! The worker's WAN sockets: one for each configured address, and more for a path's other source ports.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use farqp_base::Instant;
use farqp_engine::tunnel::{Source, Transmit};
use farqp_io::WanSocket;

/// A source port that has been unused for this long is closed when the next one opens.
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
        // What was queued for a path that has just been removed must not bring a socket back.
        if self.lanes.iter().all(|lane| lane.source.local != source.local) {
            return Err(io::ErrorKind::AddrNotAvailable.into());
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_source_ports_open_on_use_and_go_with_their_address() {
        let socket = WanSocket::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (local, mut sockets) = (socket.local_address().unwrap(), Sockets::default());
        sockets.configure(&[local], vec![(local, socket)]);
        let send = |sockets: &mut Sockets, secs, lane| {
            let source = Source { local, lane };
            let transmit = Transmit { source, remote: local, len: 1, segment_size: 1, ecn_capable: false };
            let outcome = sockets.send(Instant::ZERO + Duration::from_secs(secs), &transmit, &[0]);
            (outcome.is_ok(), sockets.lanes().iter().map(|lane| lane.source.lane).collect::<Vec<_>>())
        };
        assert_eq!(send(&mut sockets, 0, 1), (true, vec![0, 1]));
        assert_eq!(send(&mut sockets, 30, 2), (true, vec![0, 1, 2]));
        assert_eq!(send(&mut sockets, 61, 3), (true, vec![0, 2, 3]));
        sockets.configure(&[], Vec::new());
        assert_eq!(send(&mut sockets, 62, 0), (false, vec![]));
    }
}
