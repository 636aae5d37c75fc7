//! The worker's loop: packets from the ports into the engine, and from the engine to the ports.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use farqp_base::Instant;
use farqp_engine::tunnel::{Arrival, Transmit};
use farqp_engine::{Engine, EngineConfig, Event, Merge, TunnelId};
use farqp_io::{Poller, ReceiveBatch, WanSocket, worker_of};
use farqp_wire::IpPacket;
use serde::Serialize;
use tokio::sync::mpsc::{self, error::TryRecvError};

use super::lan::Lan;
use super::moderation::{Moderation, Rest, Side};
use super::sockets::Sockets;
use super::{Command, Workers};
use crate::keys;

/// More than one receive batch unpacks to, so that a turn normally leaves nothing behind.
const LAN_WRITES_PER_TURN: usize = 256;
/// GSO batches sent in one turn, before arrivals are looked at again.
const WAN_SENDS_PER_TURN: usize = 16;
/// A turn that sends no more packets or batches than this has passed on a lone request or answer.
const LONE_SENDS: usize = 2;
const MAX_IP_PACKET_BYTES: usize = 1 << 16;

/// Totals since the start, of all workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, utoipa::ToSchema)]
pub struct WorkerStats {
    /// Time spent running, or waiting for a CPU to run on.
    pub busy_secs: f64,
    /// Arrivals that found a WAN socket's buffer full. The peer sees them as loss.
    pub wan_receive_drops: u64,
    /// Batches that the kernel refused, for want of a route or of buffer space.
    pub wan_send_errors: u64,
    /// Packets that found a worker's queue full. Their hosts send them again.
    pub lan_receive_drops: u64,
    pub lan_send_errors: u64,
    /// Packets that one worker read for another, which RoCE normally isn't.
    pub handed_over_packets: u64,
}

impl Merge for WorkerStats {
    fn merge(self, other: Self) -> Self {
        Self {
            busy_secs: self.busy_secs + other.busy_secs,
            wan_receive_drops: self.wan_receive_drops + other.wan_receive_drops,
            wan_send_errors: self.wan_send_errors + other.wan_send_errors,
            lan_receive_drops: self.lan_receive_drops + other.lan_receive_drops,
            lan_send_errors: self.lan_send_errors + other.lan_send_errors,
            handed_over_packets: self.handed_over_packets + other.handed_over_packets,
        }
    }
}

pub struct DataPath {
    pub engine: Engine,
    pub(super) lan: Lan,
    index: usize,
    workers: Workers,
    sockets: Sockets,
    started: std::time::Instant,
    stats: WorkerStats,
}

impl DataPath {
    pub(super) fn new(index: usize, workers: Workers, lan: Lan) -> Self {
        Self {
            engine: Engine::new(u64::from_be_bytes(keys::random())),
            lan,
            index,
            workers,
            sockets: Sockets::default(),
            started: std::time::Instant::now(),
            stats: WorkerStats::default(),
        }
    }

    pub(super) fn configure(
        &mut self,
        now: Instant,
        config: EngineConfig,
        added: Vec<(SocketAddr, WanSocket)>,
    ) {
        self.sockets.configure(&config.locals().collect::<Vec<_>>(), added);
        self.engine.configure(now, config);
    }

    pub fn stats(&mut self) -> WorkerStats {
        WorkerStats {
            busy_secs: farqp_io::busy_time().unwrap_or_default().as_secs_f64(),
            wan_receive_drops: self.sockets.receive_drops(),
            lan_receive_drops: self.stats.lan_receive_drops + self.lan.receive_drops(),
            lan_send_errors: self.lan.send_errors,
            ..self.stats
        }
    }

    pub(super) fn run(
        mut self,
        mut commands: mpsc::Receiver<Command>,
        events: mpsc::Sender<(TunnelId, Event)>,
    ) -> io::Result<()> {
        let mut poller = Poller::new(self.workers.0[self.index].waker.clone())?;
        let mut batch = ReceiveBatch::default();
        let mut buffer = vec![0; MAX_IP_PACKET_BYTES.max(Transmit::MAX_LEN)];
        let (mut more_to_send, mut moderation, mut awake_until) =
            (false, Moderation::default(), Instant::ZERO);
        loop {
            let before = self.now();
            let is_watching = before < awake_until;
            if is_watching {
                // Whoever is to answer may be waiting for this core.
                std::thread::yield_now();
            }
            let deadline =
                if more_to_send || is_watching { Some(before) } else { self.engine.poll_timeout() };
            let sockets = self.sockets.lanes().iter().map(|lane| lane.socket.as_fd());
            let woken = poller.wait(sockets.chain(self.lan.sources()), deadline.map(|at| at - before))?;

            // Arrivals come before timers: after a stall, the answer that is overdue may be among them.
            let began_at = self.now();
            let mut more_to_read = self.read_wan(&poller, &mut batch)?;
            let now = self.now();
            more_to_read |= self.read_lan(now, &poller, &mut buffer)?;
            if woken && !self.obey(now, &mut commands) {
                // The ports close before `commands` does, which is what tells others that we have ended.
                drop(self);
                return Ok(());
            }
            if self.engine.poll_timeout().is_some_and(|at| at <= now) {
                self.engine.handle_timeout(now);
            }
            let (lan_writes, wan_sends) = (self.write_lan(), self.write_wan(&mut buffer));
            more_to_send = lan_writes == LAN_WRITES_PER_TURN || wan_sends == WAN_SENDS_PER_TURN;
            while let Ok(slot) = events.try_reserve()
                && let Some(event) = self.engine.poll_event()
            {
                // The first worker speaks for all, or the journal would say each thing several times.
                if self.index == 0 || !matches!(event.1, Event::Reset | Event::Path { .. }) {
                    slot.send(event);
                }
            }
            if poller.has_any_ready() {
                let (now, side) = (self.now(), if lan_writes > 0 { Side::Lan } else { Side::Wan });
                let lone = (1..=LONE_SENDS).contains(&(lan_writes + wan_sends)).then_some((side, now));
                awake_until = now;
                match moderation.after_turn(began_at, lone, self.engine.shortest_rtt()) {
                    Rest::Nap(until) if !(more_to_read || more_to_send) => std::thread::sleep(until - now),
                    Rest::Watch(until) => awake_until = until,
                    Rest::Nap(_) | Rest::Sleep => {}
                }
            }
        }
    }

    fn now(&self) -> Instant {
        Instant::ZERO + self.started.elapsed()
    }

    /// Returns whether there may be more.
    fn read_wan(&mut self, poller: &Poller, batch: &mut ReceiveBatch) -> io::Result<bool> {
        let mut has_more = false;
        for (_, lane) in self.sockets.lanes().iter().enumerate().filter(|(index, _)| poller.is_ready(*index))
        {
            lane.socket.receive(batch)?;
            has_more |= batch.is_full();
            // An earlier time would make round trips look shorter than they can be.
            let now = self.now();
            for datagram in batch.datagrams() {
                let arrival =
                    Arrival { source: lane.source, remote: datagram.remote, congested: datagram.congested };
                self.engine.handle_wan(now, arrival, datagram.bytes);
            }
        }
        Ok(has_more)
    }

    /// Returns whether there may be more.
    fn read_lan(&mut self, now: Instant, poller: &Poller, buffer: &mut [u8]) -> io::Result<bool> {
        let (workers, first_source) = (&self.workers.0, self.sockets.lanes().len());
        let owner = |packet: &[u8]| {
            IpPacket::parse(packet).map(|ip| worker_of([ip.source(), ip.destination()], workers.len()))
        };
        // The kernel sorts RoCE by worker. What it routes, the first worker sorts.
        let handle = |packet: &[u8]| match (workers.len() > 1).then_some(packet).and_then(owner) {
            Some(other) if other != self.index => {
                let is_taken = workers[other].offer(Command::FromLan(packet.to_vec()));
                *if is_taken {
                    &mut self.stats.handed_over_packets
                } else {
                    &mut self.stats.lan_receive_drops
                } += 1;
            }
            _ => self.engine.handle_lan(now, packet),
        };
        self.lan.receive(|source| poller.is_ready(first_source + source), buffer, handle)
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
                Ok(Command::FromLan(packet)) => self.engine.handle_lan(now, &packet),
                Ok(Command::Call(work)) => work(self, now),
                Ok(Command::Stop) | Err(TryRecvError::Disconnected) => return false,
                Err(TryRecvError::Empty) => return true,
            }
        }
    }

    /// Returns how many packets went.
    fn write_lan(&mut self) -> usize {
        let now = self.now();
        let packets = std::iter::from_fn(|| self.engine.poll_lan(now)).take(LAN_WRITES_PER_TURN);
        let count = packets.map(|packet| self.lan.send(now, packet)).count();
        self.lan.flush();
        count
    }

    /// Returns how many batches went.
    fn write_wan(&mut self, buffer: &mut [u8]) -> usize {
        for sent in 0..WAN_SENDS_PER_TURN {
            // A fresh time for each batch, since round trips are measured from it.
            let now = self.now();
            let Some(transmit) = self.engine.poll_wan(now, buffer) else { return sent };
            if let Err(error) = self.sockets.send(now, &transmit, buffer) {
                // An MTU probe that is too large for the interface is expected to fail.
                self.stats.wan_send_errors += u64::from(!farqp_io::is_too_large(&error));
            }
        }
        WAN_SENDS_PER_TURN
    }
}
