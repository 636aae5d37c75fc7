//! One whole gateway as a state machine: a tunnel and a terminator for each peer.
//!
//! An [`Engine`] reads no clock and no socket, so a worker and the simulator drive the same code:
//!
//! ```text
//! handle_lan, handle_wan, handle_timeout      tell it what happened
//! poll_lan until None                         first, since it also queues ACKs for the WAN
//! poll_wan until None
//! poll_event until None
//! poll_timeout                                sleep
//! ```

mod config;
mod link;
mod merge;
mod report;
mod share;
#[cfg(test)]
mod tests;
mod zones;

use std::collections::VecDeque;
use std::time::Duration;

use enum_map::EnumMap;
use farqp_base::{Buffer, Instant};
pub use farqp_rc as rc;
pub use farqp_tunnel as tunnel;
use farqp_tunnel::{Arrival, Pairing, PathStats, Session, TestLoad, Transmit};
use farqp_wire::IpPacket;

pub use config::{EngineConfig, Lan, TunnelConfig, TunnelId};
use link::Link;
pub use merge::Merge;
pub use report::{DropReason, Event, Snapshot, TunnelSnapshot};
pub use share::address_of_share;
use zones::{Zone, Zones};

/// Packets that one tunnel may put on the LAN before the next has its turn.
const LAN_TURN_PACKETS: usize = 64;
/// Events that the driver has not taken. Past this they drop as [`DropReason::EventQueueFull`].
const MAX_QUEUED_EVENTS: usize = 1024;

pub struct Engine {
    seed: u64,
    zones: Zones,
    links: Vec<Link>,
    events: VecDeque<(TunnelId, Event)>,
    drops: EnumMap<DropReason, u64>,
    lan_turn: usize,
    lan_turn_packets: usize,
    wan_turn: usize,
}

impl Engine {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            zones: Zones::default(),
            links: Vec::new(),
            events: VecDeque::new(),
            drops: EnumMap::default(),
            lan_turn: 0,
            lan_turn_packets: 0,
            wan_turn: 0,
        }
    }

    /// A tunnel whose id stays keeps its session and its flows. One whose id goes is dropped with all it holds.
    pub fn configure(&mut self, now: Instant, config: EngineConfig) {
        self.zones = Zones::new(&config);
        let mut old = std::mem::take(&mut self.links);
        for tunnel in config.tunnels {
            let link = match old.iter().position(|link| link.id == tunnel.id) {
                Some(index) => old.swap_remove(index).reconfigured(now, tunnel),
                None => Link::new(now, tunnel, self.seed),
            };
            self.links.push(link);
            self.deliver(now, self.links.len() - 1);
        }
        (self.lan_turn, self.wan_turn) = (0, 0);
    }

    /// Takes an IP packet that a local host routed to the gateway.
    pub fn handle_lan(&mut self, now: Instant, packet: &[u8]) {
        match self.route_from_lan(packet) {
            Ok((index, packet)) => self.links[index].handle_lan(now, packet),
            Err(reason) => self.drops[reason] += 1,
        }
    }

    /// Takes one UDP payload, and decrypts it in place.
    pub fn handle_wan(&mut self, now: Instant, arrival: Arrival, datagram: &mut [u8]) {
        if let Some(index) = self.links.iter().position(|link| link.tunnel.claims(datagram)) {
            self.links[index].tunnel.handle_datagram(now, arrival, datagram);
            self.deliver(now, index);
        } else if tunnel::is_control(datagram) {
            self.drops[DropReason::UnknownKey] += 1;
            self.links.iter_mut().for_each(|link| link.note_foreign_handshake(&arrival));
        } else {
            self.drops[DropReason::UnknownSession] += 1;
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        for index in 0..self.links.len() {
            self.links[index].handle_timeout(now);
            self.deliver(now, index);
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.links
            .iter()
            .flat_map(|link| [link.tunnel.poll_timeout(), link.rc.poll_timeout()])
            .flatten()
            .min()
    }

    /// The next IP packet for the LAN.
    pub fn poll_lan(&mut self, now: Instant) -> Option<Buffer> {
        // One more than there are tunnels, for when the only busy one has just used up its turn.
        for _ in 0..=self.links.len() {
            while self.lan_turn_packets < LAN_TURN_PACKETS
                && let Some(packet) = self.links.get_mut(self.lan_turn)?.poll_lan(now)
            {
                match self.check_for_lan(self.lan_turn, &packet) {
                    Ok(()) => {
                        self.lan_turn_packets += 1;
                        return Some(packet);
                    }
                    Err(reason) => self.drops[reason] += 1,
                }
            }
            (self.lan_turn, self.lan_turn_packets) = ((self.lan_turn + 1) % self.links.len(), 0);
        }
        None
    }

    /// Writes the next batch of datagrams into `out`, which holds at least [`Transmit::MAX_LEN`] bytes.
    pub fn poll_wan(&mut self, now: Instant, out: &mut [u8]) -> Option<Transmit> {
        (0..self.links.len()).find_map(|_| {
            self.wan_turn = (self.wan_turn + 1) % self.links.len();
            self.links[self.wan_turn].tunnel.poll_transmit(now, out)
        })
    }

    pub fn poll_event(&mut self) -> Option<(TunnelId, Event)> {
        let of_flows = |link: &mut Link| Some((link.id, Event::Flow(link.rc.poll_event()?)));
        self.events.pop_front().or_else(|| self.links.iter_mut().find_map(of_flows))
    }

    /// Sends a packet of the control connection. Like the next, it does nothing for a removed tunnel.
    pub fn send_control(&mut self, id: TunnelId, pairing: Pairing, packet: &[u8]) {
        if let Some(index) = self.index_of(id) {
            self.links[index].tunnel.send_control(pairing, packet);
        }
    }

    pub fn install_session(&mut self, now: Instant, id: TunnelId, session: Session) {
        if let Some(index) = self.index_of(id) {
            self.links[index].tunnel.install_session(now, session);
            self.deliver(now, index);
        }
    }

    /// Puts the load on some of a tunnel's paths and takes it off the others. Returns how they all stand.
    pub fn set_test_load(
        &mut self,
        now: Instant,
        id: TunnelId,
        paths: &[usize],
        load: TestLoad,
    ) -> Vec<PathStats> {
        let Some(index) = self.index_of(id) else { return Vec::new() };
        let tunnel = &mut self.links[index].tunnel;
        tunnel.set_test_load(now, paths, load);
        tunnel.stats(now).paths
    }

    /// Takes time in proportion to the paths, not the flows.
    pub fn snapshot(&self, now: Instant) -> Snapshot {
        Snapshot { drops: self.drops, tunnels: self.links.iter().map(|link| link.snapshot(now)).collect() }
    }

    pub fn flows(&self, now: Instant) -> impl Iterator<Item = (TunnelId, rc::FlowSnapshot)> {
        self.links.iter().flat_map(move |link| link.rc.flows(now).map(|flow| (link.id, flow)))
    }

    /// Of the tunnels that are up. Pairing waits on the LAN's, which counts as zero.
    pub fn shortest_rtt(&self) -> Duration {
        let rtt =
            |link: &Link| if link.rc.is_pairing() { Duration::ZERO } else { link.tunnel.estimate().rtt };
        self.links.iter().filter(|link| link.tunnel.estimate().up).map(rtt).min().unwrap_or_default()
    }

    pub fn memory_bytes(&self) -> usize {
        self.links.iter().map(Link::memory_bytes).sum()
    }

    fn index_of(&self, id: TunnelId) -> Option<usize> {
        self.links.iter().position(|link| link.id == id)
    }

    #[inline]
    fn route_from_lan<'a>(&self, packet: &'a [u8]) -> Result<(usize, &'a [u8]), DropReason> {
        let packet = IpPacket::parse(packet).ok_or(DropReason::NotIp)?;
        match (self.zones.of(packet.source()), self.zones.of(packet.destination())) {
            (Zone::Lan, Zone::Remote(index)) => Ok((index, packet.bytes())),
            (_, Zone::Remote(_)) => Err(DropReason::SourceNotOnLan),
            _ => Err(DropReason::NoTunnel),
        }
    }

    /// Every packet for the LAN passes here, whatever a peer made the terminator believe.
    #[inline]
    fn check_for_lan(&self, index: usize, packet: &[u8]) -> Result<(), DropReason> {
        let packet = IpPacket::parse(packet).ok_or(DropReason::NotIp)?;
        if self.zones.of(packet.source()) != Zone::Remote(index) {
            Err(DropReason::ForeignSource)
        } else if self.zones.of(packet.destination()) != Zone::Lan {
            Err(DropReason::DestinationNotOnLan)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn deliver(&mut self, now: Instant, index: usize) {
        let link = &mut self.links[index];
        while let Some(event) = link.deliver(now) {
            if self.events.len() < MAX_QUEUED_EVENTS {
                self.events.push_back((link.id, event));
            } else {
                self.drops[DropReason::EventQueueFull] += 1;
            }
        }
    }
}
