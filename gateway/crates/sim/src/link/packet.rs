//! What a link needs to know of the things it carries.

use std::hash::BuildHasher;
use std::net::SocketAddr;

use farqp_base::Buffer;
use farqp_wire::{Ecn, IpPacket, set_ecn};
use rustc_hash::FxBuildHasher;

pub trait Packet: Clone {
    fn ip_len(&self) -> usize;
    /// The same for all packets with the same addresses and ports.
    fn flow_hash(&self) -> u64;
    fn is_ecn_capable(&self) -> bool;
    fn marked_congested(self) -> Self;
    /// With one bit flipped where no router would notice.
    fn corrupted(self, random: &mut fastrand::Rng) -> Self;
}

fn flip_bit_from(start: usize, mut bytes: Buffer, random: &mut fastrand::Rng) -> Buffer {
    if let Some(byte) = random.choice(&mut bytes.make_mut()[start..]) {
        *byte ^= 1 << random.u8(..8);
    }
    bytes
}

/// A whole IP packet.
impl Packet for Buffer {
    fn ip_len(&self) -> usize {
        self.len()
    }

    fn flow_hash(&self) -> u64 {
        FxBuildHasher.hash_one(IpPacket::parse(self).map(|ip| (ip.source(), ip.destination(), ip.ports())))
    }

    fn is_ecn_capable(&self) -> bool {
        IpPacket::parse(self).is_some_and(|ip| ip.ecn() != Ecn::NotCapable)
    }

    fn marked_congested(mut self) -> Self {
        set_ecn(self.make_mut(), Ecn::Congested);
        self
    }

    fn corrupted(self, random: &mut fastrand::Rng) -> Self {
        flip_bit_from(IpPacket::parse(&self).map_or(0, |ip| ip.header_len()), self, random)
    }
}

/// A UDP datagram as a socket sees it.
#[derive(Clone, Debug)]
pub struct Datagram {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub ecn: Ecn,
    pub payload: Buffer,
}

impl Packet for Datagram {
    fn ip_len(&self) -> usize {
        self.payload.len() + if self.source.is_ipv6() { 48 } else { 28 }
    }

    fn flow_hash(&self) -> u64 {
        FxBuildHasher.hash_one((self.source, self.destination))
    }

    fn is_ecn_capable(&self) -> bool {
        self.ecn != Ecn::NotCapable
    }

    fn marked_congested(self) -> Self {
        Self { ecn: Ecn::Congested, ..self }
    }

    fn corrupted(self, random: &mut fastrand::Rng) -> Self {
        Self { payload: flip_bit_from(0, self.payload, random), ..self }
    }
}
