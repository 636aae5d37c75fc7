//! Joins one tunnel to its terminator.

use farqp_base::{Buffer, Instant};
use farqp_rc::{self as rc, Terminator};
use farqp_tunnel::{self as tunnel, Arrival, PathConfig, Tunnel};

use crate::{Event, TunnelConfig, TunnelId, TunnelSnapshot};

pub struct Link {
    pub id: TunnelId,
    pub tunnel: Tunnel,
    pub rc: Terminator,
    paths: Vec<PathConfig>,
    foreign_handshakes: u64,
}

impl Link {
    pub fn new(now: Instant, config: TunnelConfig, seed: u64) -> Self {
        Self {
            id: config.id,
            paths: config.tunnel.paths.clone(),
            tunnel: Tunnel::new(now, config.tunnel, seed.wrapping_add(config.id.0.into())),
            rc: Terminator::new(config.rc),
            foreign_handshakes: 0,
        }
    }

    pub fn reconfigured(mut self, now: Instant, config: TunnelConfig) -> Self {
        self.paths.clone_from(&config.tunnel.paths);
        self.tunnel.reconfigure(now, config.tunnel);
        self.rc.reconfigure(config.rc);
        self
    }

    #[inline]
    pub fn handle_lan(&mut self, now: Instant, packet: &[u8]) {
        self.rc.handle_lan(now, packet, &mut Wan(&mut self.tunnel));
    }

    #[inline]
    pub fn poll_lan(&mut self, now: Instant) -> Option<Buffer> {
        self.rc.poll_lan(now, &mut Wan(&mut self.tunnel))
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        if is_due(self.tunnel.poll_timeout()) {
            self.tunnel.handle_timeout(now);
        }
        if is_due(self.rc.poll_timeout()) {
            self.rc.handle_timeout(now, &mut Wan(&mut self.tunnel));
        }
    }

    /// Hands the terminator what the tunnel has received, up to the next event that is for the driver.
    #[inline]
    pub fn deliver(&mut self, now: Instant) -> Option<Event> {
        loop {
            let event = self.tunnel.poll_event()?;
            let wan = &mut Wan(&mut self.tunnel);
            match event {
                tunnel::Event::Message { stream, message } => {
                    self.rc.handle_message(now, rc::StreamId(stream.0), message, wan);
                }
                tunnel::Event::Ended { stream } => {
                    self.rc.handle_stream_end(now, rc::StreamId(stream.0), wan)
                }
                tunnel::Event::Datagram(packet) => self.rc.handle_datagram(now, packet, wan),
                tunnel::Event::Reset => {
                    self.rc.handle_reset(now, wan);
                    return Some(Event::Reset);
                }
                tunnel::Event::Control(pairing, packet) => {
                    return Some(Event::Control(pairing, packet.to_vec()));
                }
                tunnel::Event::HandshakeWanted => return Some(Event::HandshakeWanted),
                tunnel::Event::Path { index, up } => return Some(Event::Path { index, up }),
            }
        }
    }

    /// The port is left out of the comparison, since a NAT may have changed it.
    pub fn note_foreign_handshake(&mut self, arrival: &Arrival) {
        let leads_there = |path: &PathConfig| {
            path.local == arrival.source.local
                && path.remote.is_none_or(|remote| remote.ip() == arrival.remote.ip())
        };
        self.foreign_handshakes += u64::from(self.paths.iter().any(leads_there));
    }

    pub fn memory_bytes(&self) -> usize {
        self.tunnel.memory_bytes() + self.rc.memory_bytes()
    }

    pub fn snapshot(&self, now: Instant) -> TunnelSnapshot {
        TunnelSnapshot {
            id: self.id,
            tunnel: self.tunnel.stats(now),
            rc: self.rc.stats(),
            foreign_handshakes: self.foreign_handshakes,
            memory_bytes: self.memory_bytes(),
        }
    }
}

/// The tunnel as the terminator knows it. The two crates share no types of their own.
struct Wan<'a>(&'a mut Tunnel);

impl rc::Wan for Wan<'_> {
    fn open(&mut self, dscp: u8) -> Option<rc::StreamId> {
        self.0.open(dscp).map(|stream| rc::StreamId(stream.0))
    }

    #[inline]
    fn send(&mut self, now: Instant, stream: rc::StreamId, message: Buffer) {
        self.0.send(now, tunnel::StreamId(stream.0), message);
    }

    fn close(&mut self, stream: rc::StreamId) {
        self.0.close(tunnel::StreamId(stream.0));
    }

    fn abort(&mut self, stream: rc::StreamId) {
        self.0.abort(tunnel::StreamId(stream.0));
    }

    #[inline]
    fn queued_bytes(&self, stream: rc::StreamId) -> usize {
        self.0.queued_bytes(tunnel::StreamId(stream.0))
    }

    #[inline]
    fn release(&mut self, stream: rc::StreamId, footprint: usize) {
        self.0.release(tunnel::StreamId(stream.0), footprint);
    }

    #[inline]
    fn send_datagram(&mut self, now: Instant, dscp: u8, datagram: Buffer) {
        self.0.send_datagram(now, dscp, datagram);
    }

    #[inline]
    fn estimate(&self) -> rc::Estimate {
        let tunnel::Estimate { rtt, base_rtt, rate_bytes_per_sec, peer_clock_ahead_ns, .. } =
            self.0.estimate();
        rc::Estimate { rtt, base_rtt, rate_bytes_per_sec, peer_clock_ahead_ns }
    }
}
