//! The worker's loop: packets from the ports into the engine, and from the engine to the ports.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use farqp_base::Instant;
use farqp_engine::tunnel::{Arrival, Transmit};
use farqp_engine::{Engine, EngineConfig, Event, TunnelId};
use farqp_io::{LanPort, Poller, ReceiveBatch, Waker, WanSocket};
use serde::Serialize;
use tokio::sync::mpsc::{self, error::TryRecvError};

use super::Command;
use super::sockets::Sockets;
use crate::keys;

/// Packets read from the LAN in one turn: 256 KiB at RoCE MTU 4096, which is sealed while still in cache.
const LAN_READS_PER_TURN: usize = 64;
/// More than one receive batch unpacks to, so that a turn normally leaves nothing behind.
const LAN_WRITES_PER_TURN: usize = 256;
/// GSO batches sent in one turn, before arrivals are looked at again.
const WAN_SENDS_PER_TURN: usize = 16;
const MAX_IP_PACKET_BYTES: usize = 1 << 16;

/// Totals since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, utoipa::ToSchema)]
pub struct WorkerStats {
    /// Time not spent waiting for something to do.
    pub busy_secs: f64,
    /// Arrivals that found a WAN socket's buffer full. The peer sees them as loss.
    pub wan_receive_drops: u64,
    /// Batches that the kernel refused, for want of a route or of buffer space.
    pub wan_send_errors: u64,
    pub lan_send_errors: u64,
}

pub struct DataPath {
    pub engine: Engine,
    lan: LanPort,
    sockets: Sockets,
    started: std::time::Instant,
    waited: Duration,
    stats: WorkerStats,
}

impl DataPath {
    pub(super) fn new(lan: LanPort) -> Self {
        Self {
            engine: Engine::new(u64::from_be_bytes(keys::random())),
            lan,
            sockets: Sockets::default(),
            started: std::time::Instant::now(),
            waited: Duration::ZERO,
            stats: WorkerStats::default(),
        }
    }

    /// `added` holds a socket for each local address that the last config lacked.
    pub fn configure(&mut self, now: Instant, config: EngineConfig, added: Vec<(SocketAddr, WanSocket)>) {
        let paths = config.tunnels.iter().flat_map(|tunnel| &tunnel.tunnel.paths);
        self.sockets.configure(&paths.map(|path| path.local).collect::<Vec<_>>(), added);
        self.engine.configure(now, config);
    }

    pub fn stats(&self) -> WorkerStats {
        let busy_secs = self.started.elapsed().saturating_sub(self.waited).as_secs_f64();
        WorkerStats { busy_secs, wan_receive_drops: self.sockets.receive_drops(), ..self.stats }
    }

    pub(super) fn run(
        mut self,
        waker: Waker,
        mut commands: mpsc::Receiver<Command>,
        events: mpsc::Sender<(TunnelId, Event)>,
    ) -> io::Result<()> {
        let mut poller = Poller::new(waker)?;
        let mut batch = ReceiveBatch::default();
        let mut buffer = vec![0; MAX_IP_PACKET_BYTES.max(Transmit::MAX_LEN)];
        let mut more_to_send = false;
        loop {
            let before = self.now();
            let deadline = if more_to_send { Some(before) } else { self.engine.poll_timeout() };
            let sockets = self.sockets.lanes().iter().map(|lane| lane.socket.as_fd());
            let woken = poller.wait(sockets.chain([self.lan.as_fd()]), deadline.map(|at| at - before))?;
            let now = self.now();
            if deadline.is_none_or(|at| at > before) {
                self.waited += now - before;
            }

            // Arrivals come before timers: after a stall, the answer that is overdue may be among them.
            self.read_wan(now, &poller, &mut batch)?;
            if poller.is_ready(self.sockets.lanes().len()) {
                self.read_lan(now, &mut buffer)?;
            }
            if woken && !self.obey(now, &mut commands) {
                // The ports close before `commands` does, which is what tells others that we have ended.
                drop(self);
                return Ok(());
            }
            if self.engine.poll_timeout().is_some_and(|at| at <= now) {
                self.engine.handle_timeout(now);
            }
            more_to_send = self.write_lan();
            more_to_send |= self.write_wan(&mut buffer);
            while let Ok(slot) = events.try_reserve()
                && let Some(event) = self.engine.poll_event()
            {
                slot.send(event);
            }
        }
    }

    fn now(&self) -> Instant {
        Instant::ZERO + self.started.elapsed()
    }

    fn read_wan(&mut self, now: Instant, poller: &Poller, batch: &mut ReceiveBatch) -> io::Result<()> {
        for (_, lane) in self.sockets.lanes().iter().enumerate().filter(|(index, _)| poller.is_ready(*index))
        {
            lane.socket.receive(batch)?;
            for datagram in batch.datagrams() {
                let arrival =
                    Arrival { source: lane.source, remote: datagram.remote, congested: datagram.congested };
                self.engine.handle_wan(now, arrival, datagram.bytes);
            }
        }
        Ok(())
    }

    fn read_lan(&mut self, now: Instant, buffer: &mut [u8]) -> io::Result<()> {
        for _ in 0..LAN_READS_PER_TURN {
            let Some(packet) = self.lan.receive(buffer)? else { break };
            self.engine.handle_lan(now, packet);
        }
        Ok(())
    }

    /// Returns whether to go on.
    fn obey(&mut self, now: Instant, commands: &mut mpsc::Receiver<Command>) -> bool {
        loop {
            match commands.try_recv() {
                Ok(Command::SendControl(tunnel, pairing, packet)) => {
                    self.engine.send_control(tunnel, pairing, &packet)
                }
                Ok(Command::InstallSession(tunnel, session)) => {
                    self.engine.install_session(now, tunnel, session)
                }
                Ok(Command::Call(work)) => work(self, now),
                Ok(Command::Stop) | Err(TryRecvError::Disconnected) => return false,
                Err(TryRecvError::Empty) => return true,
            }
        }
    }

    /// Returns whether there may be more.
    fn write_lan(&mut self) -> bool {
        let now = self.now();
        for _ in 0..LAN_WRITES_PER_TURN {
            let Some(packet) = self.engine.poll_lan(now) else { return false };
            self.stats.lan_send_errors += u64::from(self.lan.send(&packet).is_err());
        }
        true
    }

    /// Returns whether there may be more.
    fn write_wan(&mut self, buffer: &mut [u8]) -> bool {
        for _ in 0..WAN_SENDS_PER_TURN {
            // A fresh time for each batch, since round trips are measured from it.
            let now = self.now();
            let Some(transmit) = self.engine.poll_wan(now, buffer) else { return false };
            if let Err(error) = self.sockets.send(now, &transmit, buffer) {
                // An MTU probe that is too large for the interface is expected to fail.
                self.stats.wan_send_errors += u64::from(!farqp_io::is_too_large(&error));
            }
        }
        true
    }
}
