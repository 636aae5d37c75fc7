//! This host: its RDMA ports, and which of them leads to a remote host.

mod netlink;
pub mod network;
pub mod port;
pub mod resources;

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};

use crate::verbs;
use network::Interface;
use port::{Gid, LINK_LOCAL, Port, is_link_local};

/// Narrows what the agent looks at and uses.
#[derive(Clone, Default, clap::Args)]
pub struct Choice {
    /// Use only this RDMA device [default: the config's, or whichever has the route]
    #[arg(long, short, value_name = "NAME")]
    pub device: Option<String>,
    /// Use the GID at this index, as a program that was given it would
    #[arg(long, short = 'x', value_name = "INDEX")]
    pub gid_index: Option<u32>,
}

pub struct Host {
    pub ports: Vec<Port>,
    pub interfaces: Vec<Interface>,
    pub gid_index: Option<u32>,
}

/// How RoCE leaves this host for a remote one.
#[derive(Clone)]
pub struct Way {
    pub port: Port,
    pub gid: Gid,
    /// `None` if the remote host is on the same link.
    pub next_hop: Option<IpAddr>,
}

impl Host {
    pub fn survey(choice: &Choice) -> Result<Self> {
        let mut ports = verbs::ports(choice.device.as_deref())?;
        let port_interfaces = resources::port_interfaces().context("cannot ask RDMA netlink")?;
        for port in &mut ports {
            port.interface = port_interfaces.get(&port.to_string()).copied();
        }
        let interfaces = network::interfaces().context("cannot list the network interfaces")?;
        Ok(Self { ports, interfaces, gid_index: choice.gid_index })
    }

    pub fn interface(&self, index: u32) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.index == index)
    }

    /// For messages and commands, with a placeholder if there is none.
    pub fn interface_name(&self, index: impl Into<Option<u32>>) -> &str {
        index.into().and_then(|index| self.interface(index)).map_or("INTERFACE", |interface| &interface.name)
    }

    /// The GIDs that may be used. Never empty.
    pub fn gids(&self) -> Result<Vec<(&Port, &Gid)>> {
        self.gid_index.map_or_else(|| port::usable(&self.ports), |index| port::with_index(&self.ports, index))
    }

    /// Those of `remote`'s family. Never empty.
    pub fn gids_for(&self, remote: IpAddr) -> Result<Vec<(&Port, &Gid)>> {
        ensure!(!is_link_local(remote), "{remote} {LINK_LOCAL}; name that host by a routable address");
        let mut gids = self.gids()?;
        ensure!(
            gids.iter().all(|(_, gid)| gid.address != remote),
            "{remote} is this host; name one at another site"
        );
        gids.retain(|(_, gid)| gid.address.is_ipv4() == remote.is_ipv4());
        let family = if remote.is_ipv4() { "IPv4" } else { "IPv6" };
        ensure!(
            !gids.is_empty(),
            "no usable GID has an {family} address, as {remote} needs; add or choose one"
        );
        Ok(gids)
    }

    pub fn way_to(&self, remote: IpAddr) -> Result<Way> {
        let mut gids = self.gids_for(remote)?;
        let usual = network::route_to(remote, None);
        gids.sort_by_key(|(_, gid)| usual.is_none_or(|route| route.source != Some(gid.address)));
        let way = |&(port, gid): &(&Port, &Gid)| {
            // A QP is bound to its GID's interface, so it can use a route that other traffic doesn't. Bound
            // like that, IPv4 takes any address without a route to be on the link.
            let bound = || network::route_to(remote, Some((gid.address, gid.interface)));
            let route = (usual.filter(|route| route.interface == gid.interface)).or_else(|| {
                bound().filter(|route| route.next_hop.is_some() && route.interface == gid.interface)
            })?;
            Some(Way { port: port.clone(), gid: *gid, next_hop: route.next_hop })
        };
        match (gids.iter().find_map(way), usual) {
            (Some(way), _) => Ok(way),
            (None, Some(route)) => bail!(
                "the route to {remote} leaves by {}, which has no usable RDMA port; add one through the gateway",
                self.interface_name(route.interface)
            ),
            (None, None) => bail!("there is no route to {remote}; add one through the gateway"),
        }
    }
}
