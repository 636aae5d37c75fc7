//! An RDMA port, and which of its GIDs can leave the site.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Result, bail, ensure};

#[derive(Clone, Debug)]
pub struct Port {
    pub device: String,
    pub number: u8,
    pub is_active: bool,
    pub is_ethernet: bool,
    pub roce_mtu: u32,
    /// The index of its network interface. A GID may belong to a VLAN on top of that.
    pub interface: Option<u32>,
    pub gids: Vec<Gid>,
}

#[derive(Clone, Copy, Debug)]
pub struct Gid {
    pub index: u32,
    pub is_v2: bool,
    pub address: IpAddr,
    pub interface: u32,
}

impl Gid {
    /// Why its packets can't reach a gateway.
    pub fn flaw(&self) -> Option<&'static str> {
        if !self.is_v2 {
            Some("is RoCEv1, which has no IP header for a router to read")
        } else {
            is_link_local(self.address).then_some(LINK_LOCAL)
        }
    }
}

pub const LINK_LOCAL: &str = "is link-local, which no router forwards";

pub fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "index {} ({})", self.index, self.address)
    }
}

impl Port {
    pub fn routable_gids(&self) -> impl Iterator<Item = &Gid> {
        self.gids.iter().filter(|gid| self.is_ethernet && gid.flaw().is_none())
    }
}

/// As `rdma link` prints it.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.device, self.number)
    }
}

/// The GIDs that can reach another site now. Never empty.
pub fn usable(ports: &[Port]) -> Result<Vec<(&Port, &Gid)>> {
    let active: Vec<_> = ports.iter().filter(|port| port.is_active).collect();
    ensure!(!active.is_empty(), "no RDMA port is up; `farqp-agent doctor` says what mends that");
    let usable: Vec<_> =
        active.iter().flat_map(|&port| port.routable_gids().map(move |gid| (port, gid))).collect();
    ensure!(
        !usable.is_empty(),
        "every GID of this host's active ports is link-local or not RoCEv2, so none can leave the site; give the \
         port's interface an IP address"
    );
    Ok(usable)
}

pub fn find(ports: &[Port], address: IpAddr) -> Result<(&Port, &Gid)> {
    let usable = usable(ports)?;
    if let Some(&found) = usable.iter().find(|(_, gid)| gid.address == address) {
        return Ok(found);
    }
    let others = usable.iter().map(|(_, gid)| gid.address.to_string()).collect::<Vec<_>>().join(", ");
    ensure!(!is_link_local(address), "{address} {LINK_LOCAL}; use one of {others}");
    bail!("no active RDMA port has the address {address}; use one of {others}")
}

/// The usable GIDs that have this index, or why there is none.
pub fn with_index(ports: &[Port], index: u32) -> Result<Vec<(&Port, &Gid)>> {
    let (chosen, others): (Vec<_>, Vec<_>) =
        usable(ports)?.into_iter().partition(|(_, gid)| gid.index == index);
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let port = others[0].0;
    let advice = port.routable_gids().map(Gid::to_string).collect::<Vec<_>>().join(" or ");
    match port.gids.iter().find(|gid| gid.index == index).and_then(|gid| Some((gid, gid.flaw()?))) {
        Some((gid, flaw)) => bail!("GID {gid} of {port} can't leave the site: it {flaw}; use {advice}"),
        None => bail!("{port} has no GID at index {index}; use {advice}"),
    }
}
