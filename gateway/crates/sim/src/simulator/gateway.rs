//! One simulated gateway: the real engine, on a clock of its own, in a process that can die.

use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_engine::rc::FlowSnapshot;
use farqp_engine::tunnel::{Arrival, TestLoad, Transmit};
use farqp_engine::{Engine, EngineConfig, Event, Snapshot, TunnelId};
use farqp_wire::Ecn;

use super::addresses::socket_at;
use super::handshake::{Handshake, Steps};
use crate::link::Datagram;

/// Times are the simulator's, and are shifted on their way to the engine.
pub(super) struct Gateway {
    engine: Engine,
    /// How far this machine's clock is ahead of the simulator's.
    uptime: Duration,
    handshakes: Vec<(TunnelId, Handshake)>,
    /// `Instant::ZERO` after any input, until the outputs are taken.
    pub deadline: Option<Instant>,
}

impl Gateway {
    pub fn start(now: Instant, config: &EngineConfig, random: &mut fastrand::Rng) -> Self {
        let handshakes = config
            .tunnels
            .iter()
            .map(|tunnel| (tunnel.id, Handshake::new(tunnel.tunnel.pairings[0], random.u64(1..))));
        let mut gateway = Self {
            handshakes: handshakes.collect(),
            engine: Engine::new(random.u64(..)),
            uptime: Duration::from_micros(random.u64(..100_000_000_000)),
            deadline: None,
        };
        gateway.configure(now, config);
        gateway
    }

    /// The engine's time, for an input that calls for a look at its outputs.
    pub fn wake(&mut self, now: Instant) -> Instant {
        self.deadline = Some(Instant::ZERO);
        now + self.uptime
    }

    pub fn configure(&mut self, now: Instant, config: &EngineConfig) {
        let now = self.wake(now);
        self.engine.configure(now, config.clone());
    }

    /// On the first tunnel.
    pub fn set_test_load(&mut self, now: Instant, path: usize, source_ports: Option<u8>, time: Duration) {
        let now = self.wake(now);
        self.engine.set_test_load(
            now,
            self.handshakes[0].0,
            &[path],
            TestLoad { until: now + time, source_ports },
        );
    }

    pub fn rekey(&mut self, now: Instant) {
        self.wake(now);
        self.handshakes.iter_mut().for_each(|(_, handshake)| handshake.want(now));
    }

    pub fn handle_lan(&mut self, now: Instant, packet: &[u8]) {
        let now = self.wake(now);
        self.engine.handle_lan(now, packet);
    }

    pub fn handle_wan(&mut self, now: Instant, mut datagram: Datagram) {
        let Some(source) = socket_at(datagram.destination) else { return };
        let arrival = Arrival { source, remote: datagram.source, congested: datagram.ecn == Ecn::Congested };
        let now = self.wake(now);
        self.engine.handle_wan(now, arrival, datagram.payload.make_mut());
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.engine.poll_timeout().is_some_and(|deadline| deadline <= now + self.uptime) {
            self.engine.handle_timeout(now + self.uptime);
        }
        for index in 0..self.handshakes.len() {
            let (id, handshake) = &mut self.handshakes[index];
            let (id, steps) = (*id, handshake.handle_timeout(now));
            self.take_steps(now, id, steps);
        }
    }

    /// Acts on the handshake's events and appends the others. Returns whether there were any at all.
    pub fn take_events(&mut self, now: Instant, events: &mut Vec<(Instant, Event)>) -> bool {
        let mut had_any = false;
        while let Some((id, event)) = self.engine.poll_event() {
            had_any = true;
            let known = self.handshakes.iter_mut().find(|(known, _)| *known == id);
            let (_, handshake) = known.expect("a configured tunnel");
            let steps = match event {
                Event::HandshakeWanted => {
                    handshake.want(now);
                    handshake.handle_timeout(now)
                }
                Event::Control(_, message) => handshake.handle_message(now, &message),
                event => {
                    events.push((now, event));
                    continue;
                }
            };
            self.take_steps(now, id, steps);
        }
        had_any
    }

    fn take_steps(&mut self, now: Instant, id: TunnelId, steps: Steps) {
        if let Some(session) = steps.install {
            self.engine.install_session(now + self.uptime, id, session);
        }
        if let Some((pairing, message)) = steps.send {
            self.engine.send_control(id, pairing, &message);
        }
    }

    pub fn poll_lan(&mut self, now: Instant) -> Option<Buffer> {
        self.engine.poll_lan(now + self.uptime)
    }

    pub fn poll_wan(&mut self, now: Instant, out: &mut [u8]) -> Option<Transmit> {
        self.engine.poll_wan(now + self.uptime, out)
    }

    /// After every output has been taken.
    pub fn sleep(&mut self) {
        let engine = self.engine.poll_timeout().map(|deadline| deadline - self.uptime);
        self.deadline =
            self.handshakes.iter().filter_map(|(_, handshake)| handshake.deadline).chain(engine).min();
    }

    pub fn flows(&self, now: Instant) -> Vec<FlowSnapshot> {
        self.engine.flows(now + self.uptime).map(|(_, flow)| flow).collect()
    }

    pub fn memory_bytes(&self) -> usize {
        self.engine.memory_bytes()
    }

    pub fn snapshot(&self, now: Instant) -> Snapshot {
        self.engine.snapshot(now + self.uptime)
    }
}
