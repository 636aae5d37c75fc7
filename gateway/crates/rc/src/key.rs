//! What tables are keyed by.

use std::net::IpAddr;

use farqp_wire::IpPacket;
use farqp_wire::roce::Qpn;

slotmap::new_key_type! {
    pub(crate) struct NearId;
    pub(crate) struct FarId;
}

/// A host on this LAN and one behind the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hosts {
    pub local: IpAddr,
    pub remote: IpAddr,
}

impl Hosts {
    /// Of a packet from this LAN.
    pub fn outbound(ip: &IpPacket) -> Self {
        Self { local: ip.source(), remote: ip.destination() }
    }

    /// Of a packet for this LAN.
    pub fn inbound(ip: &IpPacket) -> Self {
        Self { local: ip.destination(), remote: ip.source() }
    }

    pub fn qp(self, qpn: Qpn) -> Qp {
        Qp { hosts: self, qpn }
    }
}

/// A QP on one of two hosts, as the packets addressed to it name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Qp {
    pub hosts: Hosts,
    pub qpn: Qpn,
}
