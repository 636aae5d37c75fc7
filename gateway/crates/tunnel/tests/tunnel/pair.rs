//! Two tunnels back to back, over a wire that loses, repeats and reorders but has no bottleneck.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use farqp_base::Instant;
use farqp_tunnel::{
    Arrival, Config, Event, Fec, Pairing, PathConfig, Session, Side, Source, Transmit, Tunnel,
};

pub const ONE_WAY: Duration = Duration::from_millis(10);

pub fn address(end: usize, path: u8) -> SocketAddr {
    SocketAddr::from(([10, 9, path, end as u8 + 1], 4792))
}

pub fn pairing(end: usize) -> Pairing {
    Pairing { side: [Side::Client, Side::Server][end], control_key: [9; 32] }
}

pub fn config(end: usize, paths: impl IntoIterator<Item = u8>) -> Config {
    Config {
        pairings: vec![pairing(end)],
        paths: paths
            .into_iter()
            .map(|path| PathConfig::new(address(end, path), Some(address(1 - end, path))))
            .collect(),
        classes: Vec::new(),
        fec: Fec::Auto,
        memory_limit: 8 << 20,
    }
}

#[derive(Clone)]
pub struct Datagram {
    pub to: usize,
    pub arrival: Arrival,
    pub bytes: Vec<u8>,
}

pub struct Pair {
    pub now: Instant,
    pub ends: [Tunnel; 2],
    pub events: [Vec<Event>; 2],
    pub loss: f64,
    pub jitter: Duration,
    pub mtu: usize,
    /// Everything sent, while this is `Some`.
    pub capture: Option<Vec<Datagram>>,
    pub rng: fastrand::Rng,
    wire: BTreeMap<(Instant, u64), Datagram>,
    sent: u64,
    out: Vec<u8>,
}

impl Pair {
    pub fn new(seed: u64, paths: u8) -> Self {
        let mut pair = Self {
            now: Instant::ZERO,
            ends: [0, 1].map(|end| Tunnel::new(Instant::ZERO, config(end, 0..paths), seed)),
            events: Default::default(),
            loss: 0.0,
            jitter: Duration::ZERO,
            mtu: 1500,
            capture: None,
            rng: fastrand::Rng::with_seed(seed),
            wire: BTreeMap::new(),
            sent: 0,
            out: vec![0; Transmit::MAX_LEN],
        };
        pair.shake_hands(1);
        pair.run(10 * ONE_WAY);
        pair.events = Default::default();
        pair
    }

    pub fn shake_hands(&mut self, lineage: u64) {
        let secret = std::array::from_fn(|_| self.rng.u8(..));
        for end in [1, 0] {
            self.ends[end].install_session(self.now, Session { side: pairing(end).side, secret, lineage });
        }
    }

    pub fn deliver(&mut self, mut datagram: Datagram) {
        self.ends[datagram.to].handle_datagram(self.now, datagram.arrival, &mut datagram.bytes);
    }

    pub fn run(&mut self, span: Duration) {
        let (end, mut spins) = (self.now + span, 0);
        while self.now < end {
            (0..2).for_each(|from| self.flush(from));
            let timers = self.ends.iter().filter_map(Tunnel::poll_timeout);
            let next = timers.chain(self.wire.keys().next().map(|&(at, _)| at)).fold(end, Instant::min);
            spins = if next > self.now { 0 } else { spins + 1 };
            assert!(spins < 3, "a timer is due, yet its tunnel does nothing");
            self.now = self.now.max(next);
            while let Some(entry) = self.wire.first_entry().filter(|entry| entry.key().0 <= next) {
                let datagram = entry.remove();
                self.deliver(datagram);
            }
        }
    }

    fn flush(&mut self, from: usize) {
        self.ends[from].handle_timeout(self.now);
        while let Some(transmit) = self.ends[from].poll_transmit(self.now, &mut self.out) {
            let remote = SocketAddr::new(transmit.source.local.ip(), 4792 + u16::from(transmit.source.lane));
            let source = Source {
                local: SocketAddr::new(transmit.remote.ip(), 4792),
                lane: (transmit.remote.port() - 4792) as u8,
            };
            for bytes in self.out[..transmit.len]
                .chunks(transmit.segment_size)
                .filter(|bytes| bytes.len() + 28 <= self.mtu)
            {
                let datagram = Datagram {
                    to: 1 - from,
                    arrival: Arrival { source, remote, congested: false },
                    bytes: bytes.to_vec(),
                };
                self.capture.iter_mut().for_each(|capture| capture.push(datagram.clone()));
                let copies = usize::from(self.rng.f64() >= self.loss)
                    + usize::from(self.rng.f64() < self.loss / 8.0 && self.loss < 1.0);
                for _ in 0..copies {
                    self.sent += 1;
                    self.wire.insert(
                        (self.now + ONE_WAY + self.jitter.mul_f64(self.rng.f64()), self.sent),
                        datagram.clone(),
                    );
                }
            }
        }
        self.events[from].extend(std::iter::from_fn(|| self.ends[from].poll_event()));
    }
}
