//! What an engine is told about its LAN and its tunnels.

use std::net::SocketAddr;

use ipnet::IpNet;

/// The driver's number for a tunnel. A new peer needs a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TunnelId(pub u32);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EngineConfig {
    pub lan: Lan,
    pub tunnels: Vec<TunnelConfig>,
}

impl EngineConfig {
    /// Each path's local address.
    pub fn locals(&self) -> impl Iterator<Item = SocketAddr> {
        self.tunnels.iter().flat_map(|tunnel| &tunnel.tunnel.paths).map(|path| path.local)
    }
}

/// The hosts that may use the tunnels, and that peers may reach.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lan {
    /// Remote prefixes inside these don't count as LAN.
    pub prefixes: Vec<IpNet>,
    /// Neither do the gateway's own addresses.
    pub own_addresses: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TunnelConfig {
    pub id: TunnelId,
    /// They overlap no other tunnel's.
    pub remote_prefixes: Vec<IpNet>,
    pub tunnel: farqp_tunnel::Config,
    pub rc: farqp_rc::Config,
}
