//! One tunnel: its session, its streams and its paths.

mod receive;
mod report;
mod transmit;

use std::collections::VecDeque;
use std::time::Duration;

use enum_map::EnumMap;
use farqp_base::{Buffer, Instant};
use smallvec::SmallVec;

use crate::clock::PeerClock;
use crate::control::Control;
use crate::fec::Decoder;
use crate::keys::Keys;
use crate::path::{Counters, Liveness, Path};
use crate::received::Received;
use crate::stream::{Inbox, Item, Outbox, RELAY_PATIENCE, Span};
use crate::{
    Config, DatagramCounts, DropReason, Estimate, Event, MAX_PATHS, Pairing, Session, Side, StreamId,
    TestLoad, WireBytes,
};

/// Then a new handshake replaces it, so that a stolen session key is of use for no longer.
const SESSION_LIFETIME: Duration = Duration::from_secs(3600);

/// The peer's direction of one path.
struct PeerPath {
    id: u8,
    received: Received,
    decoder: Decoder,
    /// How many more reports should say which blocks are whole.
    repair_reports: u8,
}

pub struct Tunnel {
    config: Config,
    control: Control,
    keys: Keys,
    lineage: Option<u64>,
    sessions: u64,
    session_at: Option<Instant>,
    paths: Vec<Path>,
    /// By path number.
    retired: [Counters; MAX_PATHS],
    /// What removed paths add to the totals.
    retired_bytes: WireBytes,
    retired_datagrams: DatagramCounts,
    /// By configured path, as last announced.
    announced_up: Vec<bool>,
    peer_paths: Vec<PeerPath>,
    outbox: Outbox,
    inbox: Inbox,
    /// When credits may next be sent. Batching them keeps their cost apart from the packet rate.
    credits_at: Instant,
    clock: PeerClock,
    /// When the last full datagram came.
    bulk_heard_at: Option<Instant>,
    /// Kept, since it is asked for with every packet and changes only with a report or a timer.
    estimate: Estimate,
    events: VecDeque<Event>,
    drops: EnumMap<DropReason, u64>,
    repaired_datagrams: u64,
    rng: fastrand::Rng,
    items: Vec<Item>,
    to_copy: Vec<Span>,
    repaired: Vec<u8>,
}

impl Tunnel {
    pub fn new(now: Instant, config: Config, seed: u64) -> Self {
        let mut tunnel = Self {
            control: Control::default(),
            outbox: Outbox::new(&config.classes),
            config: config.clone(),
            keys: Keys::default(),
            lineage: None,
            sessions: 0,
            session_at: None,
            paths: Vec::new(),
            retired: [Counters::default(); MAX_PATHS],
            retired_bytes: WireBytes::default(),
            retired_datagrams: DatagramCounts::default(),
            announced_up: Vec::new(),
            peer_paths: Vec::new(),
            inbox: Inbox::default(),
            credits_at: now,
            clock: PeerClock::default(),
            bulk_heard_at: None,
            estimate: Estimate::default(),
            events: VecDeque::new(),
            drops: EnumMap::default(),
            repaired_datagrams: 0,
            rng: fastrand::Rng::with_seed(seed),
            items: Vec::new(),
            to_copy: Vec::new(),
            repaired: Vec::new(),
        };
        tunnel.reconfigure(now, config);
        tunnel
    }

    /// Streams and the session go on. So does a path whose two addresses stay the same.
    pub fn reconfigure(&mut self, now: Instant, mut config: Config) {
        config.paths.truncate(MAX_PATHS);
        self.control.set_pairings(&config.pairings);
        if self.config.pairings.iter().any(|old| !config.pairings.contains(old)) {
            // A replaced session may have come from the key that is being removed.
            self.keys.retire_all_old();
        }
        if config.classes != self.config.classes {
            self.outbox.set_classes(&config.classes);
        }
        self.inbox.limit_bytes = config.memory_limit;

        let mut old = std::mem::take(&mut self.paths);
        let kept: Vec<Option<Path>> = (config.paths.iter())
            .map(|new| {
                old.iter()
                    .position(|path| (path.config.local, path.config.remote) == (new.local, new.remote))
                    .map(|at| old.remove(at))
            })
            .collect();
        for mut path in old {
            path.abandon(now, &mut self.outbox, &mut self.inbox);
            self.retired[usize::from(path.id)] = path.counters();
            self.retired_bytes += path.sent_bytes;
            self.retired_datagrams += path.datagrams;
        }
        let taken: Vec<u8> = kept.iter().flatten().map(|path| path.id).collect();
        let mut free_ids = (0..MAX_PATHS as u8).filter(|id| !taken.contains(id));
        for (path, wanted) in kept.into_iter().zip(&config.paths) {
            let mut path = path.unwrap_or_else(|| {
                let id = free_ids.next().expect("there are as many numbers as paths");
                Path::new(now, id, wanted.clone(), config.fec, self.retired[usize::from(id)])
            });
            path.reconfigure(wanted.clone(), config.fec);
            self.paths.push(path);
        }
        self.announced_up = self.paths.iter().map(|path| path.liveness() != Liveness::Down).collect();
        self.config = config;
        self.review_paths();
    }

    /// The server installs first. Each session needs a secret that was never used before.
    pub fn install_session(&mut self, now: Instant, session: Session) {
        if self.keys.knows_secret(&session.secret, session.side) {
            return;
        }
        if self.lineage.replace(session.lineage) != Some(session.lineage) {
            self.reset(now);
        }
        self.keys.install(now, &session.secret, session.side);
        self.control.postpone_call(now);
        self.sessions += 1;
        self.session_at = Some(now);
    }

    fn reset(&mut self, now: Instant) {
        (self.keys, self.clock) = Default::default();
        self.retired = [Counters::default(); MAX_PATHS];
        self.paths.iter_mut().for_each(|path| path.restart(now));
        self.peer_paths.clear();
        self.outbox.reset(&self.config.classes);
        self.inbox.reset();
        self.events.push_back(Event::Reset);
        self.review_paths();
    }

    /// Opens a stream, without a round trip. `None` before the first session and at the limit.
    pub fn open(&mut self, dscp: u8) -> Option<StreamId> {
        self.lineage?;
        self.outbox.open(dscp, false)
    }

    /// Never refuses, so the caller bounds what it queues. A stream that has ended ignores it.
    pub fn send(&mut self, now: Instant, stream: StreamId, message: Buffer) {
        self.outbox.send(now, stream, message);
    }

    /// Ends the stream after what was sent.
    pub fn close(&mut self, stream: StreamId) {
        self.outbox.close(stream);
    }

    /// Ends the stream now. What is already on its way may still be delivered.
    pub fn abort(&mut self, stream: StreamId) {
        self.outbox.abort(stream);
    }

    /// The footprint of the messages that the peer gateway doesn't have yet.
    pub fn queued_bytes(&self, stream: StreamId) -> usize {
        self.outbox.queued_bytes(stream)
    }

    /// Gives the peer back the credit of delivered messages. An ended stream's returns by itself.
    pub fn release(&mut self, stream: StreamId, footprint: usize) {
        self.inbox.release(stream, footprint);
    }

    /// Carries a packet in order and repairs its loss, but drops it rather than let it wait long.
    pub fn send_datagram(&mut self, now: Instant, dscp: u8, packet: Buffer) {
        let estimate = self.estimate();
        let queued = match self.lineage {
            Some(_) => self.outbox.relay(now, dscp, packet, &estimate),
            None => Err(DropReason::RelayExpired),
        };
        self.count_drop(queued);
    }

    /// Sends a packet of the control connection, of at most 1200 bytes, every way that may work.
    pub fn send_control(&mut self, pairing: Pairing, packet: &[u8]) {
        let is_healthy = self.paths.iter().any(|path| path.liveness() == Liveness::Up);
        let mut routes = SmallVec::<[_; 8]>::new();
        let candidates = self.paths.iter().flat_map(|path| path.route.candidates());
        for route in candidates.chain(self.control.caller.filter(|_| !is_healthy)) {
            if !routes.contains(&route) {
                routes.push(route);
            }
        }
        let queued = self.control.send(pairing, packet, &routes);
        self.count_drop(queued);
    }

    /// Puts the load on the configured paths with these indexes, and takes it off the others.
    pub fn set_test_load(&mut self, now: Instant, paths: &[usize], load: TestLoad) {
        for (index, path) in self.paths.iter_mut().enumerate() {
            path.set_test_load(now, paths.contains(&index).then_some(load));
        }
    }

    fn count_drop(&mut self, result: Result<(), DropReason>) {
        if let Err(reason) = result {
            self.drops[reason] += 1;
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn is_up(&self) -> bool {
        self.paths.iter().any(|path| path.liveness() != Liveness::Down)
    }

    fn review_paths(&mut self) {
        self.estimate = self.estimate_afresh();
        self.outbox.copy_spacing_bytes =
            self.working_paths().map(|(_, path)| path.burst_reach_bytes()).max().unwrap_or(0);
        for (index, (path, announced)) in self.paths.iter().zip(&mut self.announced_up).enumerate() {
            let up = path.liveness() != Liveness::Down;
            if std::mem::replace(announced, up) != up {
                self.events.push_back(Event::Path { index, up });
            }
        }
    }

    fn relay_max_age(&self) -> Duration {
        self.estimate().rtt + RELAY_PATIENCE
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.keys.retire_old(now);
        self.paths.iter_mut().for_each(|path| path.handle_timeout(now, &mut self.outbox, &mut self.inbox));
        self.review_paths();
        if self.outbox.oldest_relayed_at().is_some() {
            self.drops[DropReason::RelayExpired] +=
                self.outbox.expire_relayed(now, self.relay_max_age()) as u64;
        }
        if now >= self.session_due_at() && self.control.take_call(now) {
            for pairing in self.config.pairings.clone() {
                match pairing.side {
                    Side::Client => self.events.push_back(Event::HandshakeWanted),
                    Side::Server => self.send_control(pairing, &[]),
                }
            }
        }
    }

    fn session_due_at(&self) -> Instant {
        self.session_at.filter(|_| self.is_up()).map_or(Instant::ZERO, |at| at + SESSION_LIFETIME)
    }

    /// Valid once `poll_transmit` has returned `None`.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let call_at = self.session_due_at().max(self.control.next_call());
        let expiry_at = self.outbox.oldest_relayed_at().map(|at| at + self.relay_max_age());
        [call_at].into_iter().chain(expiry_at).chain(self.transmit_at()).min()
    }
}
