//! The simulated network's address plan.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use farqp_engine::tunnel::Source;
use ipnet::IpNet;

const TUNNEL_PORT: u16 = 4792;
/// Lane n is this port plus n.
const LANE_PORTS: u16 = 40_000;
/// Added to the last byte of a gateway's address to make that of its NAT.
const NAT_OFFSET: u8 = 100;

/// One LAN with its gateway. Site 0 is 10.1.0.0/16 and fd00:1::/64, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site(pub u8);

impl Site {
    /// Where the first QP's requester is, and so its near gateway.
    pub const A: Self = Self(0);
    pub const B: Self = Self(1);

    pub(super) fn index(self) -> usize {
        self.0.into()
    }

    pub fn prefixes(self) -> Vec<IpNet> {
        let prefix = |ipv6, len| IpNet::new_assert(self.lan_address(0, ipv6), len);
        vec![prefix(false, 16), prefix(true, 64)]
    }

    pub(super) fn lan_address(self, number: u16, ipv6: bool) -> IpAddr {
        let [high, low] = number.to_be_bytes();
        let v6 = Ipv6Addr::new(0xfd00, u16::from(self.0) + 1, 0, 0, 0, 0, 0, number);
        if ipv6 { v6.into() } else { [10, self.0 + 1, high, low].into() }
    }

    /// The gateway's configured address on a path.
    pub fn wan_address(self, path: usize) -> SocketAddr {
        ([172, 16, path as u8, self.0 + 1], TUNNEL_PORT).into()
    }

    pub(super) fn nat_address(self, path: usize) -> IpAddr {
        [172, 16, path as u8, self.0 + 1 + NAT_OFFSET].into()
    }
}

/// The path of a gateway's or a NAT's address, and the site behind it.
pub(super) fn locate(address: SocketAddr) -> Option<(usize, Site)> {
    let IpAddr::V4(ip) = address.ip() else { return None };
    let [172, 16, path, last] = ip.octets() else { return None };
    Some((path.into(), Site((last % NAT_OFFSET).checked_sub(1)?)))
}

pub(super) fn socket_address(source: Source) -> SocketAddr {
    let port = if source.lane == 0 { source.local.port() } else { LANE_PORTS + u16::from(source.lane) };
    SocketAddr::new(source.local.ip(), port)
}

pub(super) fn socket_at(address: SocketAddr) -> Option<Source> {
    let lane = if address.port() == TUNNEL_PORT { 0 } else { address.port().checked_sub(LANE_PORTS)? };
    Some(Source { local: SocketAddr::new(address.ip(), TUNNEL_PORT), lane: lane.try_into().ok()? })
}
