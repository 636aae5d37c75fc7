//! The long-haul paths. Every tunnel uses each of them, so tunnels compete.

use farqp_base::Buffer;
use farqp_wire::Ecn;

use super::addresses::{Site, locate, socket_address};
use super::{Sim, promises};
use crate::link::{Datagram, Link, Nat, Packet, Pipe};
use farqp_engine::tunnel::Transmit;

/// Forward is from a lower site to a higher one, the way the first QP's requests go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Forward,
    Back,
}

impl Way {
    pub const BOTH: [Self; 2] = [Self::Forward, Self::Back];

    fn between(from: Site, to: Site) -> Self {
        if from < to { Self::Forward } else { Self::Back }
    }
}

/// Tunnel datagrams or, under plain routing, the hosts' own packets.
#[derive(Clone, Debug)]
pub(super) enum Cargo {
    Tunnel(Datagram),
    Plain(Buffer),
}

impl Packet for Cargo {
    fn ip_len(&self) -> usize {
        match self {
            Self::Tunnel(datagram) => datagram.ip_len(),
            Self::Plain(packet) => packet.ip_len(),
        }
    }

    fn flow_hash(&self) -> u64 {
        match self {
            Self::Tunnel(datagram) => datagram.flow_hash(),
            Self::Plain(packet) => packet.flow_hash(),
        }
    }

    fn is_ecn_capable(&self) -> bool {
        match self {
            Self::Tunnel(datagram) => datagram.is_ecn_capable(),
            Self::Plain(packet) => packet.is_ecn_capable(),
        }
    }

    fn marked_congested(self) -> Self {
        match self {
            Self::Tunnel(datagram) => Self::Tunnel(datagram.marked_congested()),
            Self::Plain(packet) => Self::Plain(packet.marked_congested()),
        }
    }

    fn corrupted(self, random: &mut fastrand::Rng) -> Self {
        match self {
            Self::Tunnel(datagram) => Self::Tunnel(datagram.corrupted(random)),
            Self::Plain(packet) => Self::Plain(packet.corrupted(random)),
        }
    }
}

pub(super) struct Path {
    pub pipes: [Pipe<Cargo>; 2],
    /// In front of site A.
    pub nat: Option<Nat>,
    /// The cuts that have not ended yet, which may overlap.
    pub cuts: u32,
}

impl Path {
    pub fn new(link: Link, nat: Option<Nat>, random: &mut fastrand::Rng) -> Self {
        Self {
            cuts: link.is_cut.into(),
            pipes: Way::BOTH.map(|_| Pipe::new(link.clone(), random.u64(..))),
            nat,
        }
    }
}

impl Sim {
    /// Cuts a gateway's batch into datagrams, as the kernel would.
    pub(super) fn transmit(&mut self, transmit: Transmit, batch: &[u8]) {
        let source = socket_address(transmit.source);
        let ecn = if transmit.ecn_capable { Ecn::Ect0 } else { Ecn::NotCapable };
        let (Some((path, from)), Some((_, to))) = (locate(source), locate(transmit.remote)) else { return };
        let path = &mut self.paths[path];
        for payload in batch[..transmit.len].chunks(transmit.segment_size) {
            promises::closed_by_default(payload);
            let datagram =
                Datagram { source, destination: transmit.remote, ecn, payload: Buffer::copy_from(payload) };
            let datagram = match &mut path.nat {
                Some(nat) if from == Site::A => nat.outbound(self.now, datagram),
                _ => Some(datagram),
            };
            if let Some(datagram) = datagram {
                path.pipes[Way::between(from, to) as usize].send(self.now, Cargo::Tunnel(datagram));
            }
        }
    }

    /// Plain routing takes the first path.
    pub(super) fn route_plainly(&mut self, from: Site, packet: Buffer) {
        if let Some(to) = self.host_for(&packet) {
            let way = Way::between(from, self.hosts[to.0].site);
            self.paths[0].pipes[way as usize].send(self.now, Cargo::Plain(packet));
        }
    }

    pub(super) fn deliver_from_paths(&mut self) {
        for path in 0..self.paths.len() {
            for way in Way::BOTH {
                while let Some(cargo) = self.paths[path].pipes[way as usize].receive(self.now) {
                    match cargo {
                        Cargo::Tunnel(datagram) => self.inject_wan(datagram),
                        Cargo::Plain(packet) => self.send_to_host(packet),
                    }
                }
            }
        }
    }

    /// Hands a datagram to the gateway at its destination, through the NAT if there is one.
    pub fn inject_wan(&mut self, datagram: Datagram) {
        let Some((path, site)) = locate(datagram.destination) else { return };
        let datagram = match &mut self.paths[path].nat {
            Some(nat) if site == Site::A => nat.inbound(self.now, datagram),
            _ => Some(datagram),
        };
        if let (Some(gateway), Some(datagram)) = (&mut self.sites[site.index()].gateway, datagram) {
            gateway.handle_wan(self.now, datagram);
        }
    }
}
