//! Two software hosts and their gateways, all in namespaces: no guest limits the rate.

use std::path::{Path, PathBuf};

use anyhow::Result;
use farqp_sim::link::Link;

use super::gateway::{Gateway, Mode};
use super::model_wan::ModelWan;
use super::site::{Site, ip};
use crate::node::{Namespace, Node};
use crate::paths;

pub struct Lab {
    pub gateways: Vec<Gateway>,
    pub hosts: [Namespace; 2],
    pub sites: [Site; 2],
    pub logs: PathBuf,
}

impl Lab {
    /// Gateways on their defaults but for `classes`, which ends both configs, across these paths.
    pub fn across(name: &str, links: &[Link], classes: &str) -> Result<(Self, ModelWan)> {
        Self::across_in(Mode::Exact, name, links, classes)
    }

    pub fn across_in(mode: Mode, name: &str, links: &[Link], classes: &str) -> Result<(Self, ModelWan)> {
        let logs = paths::fresh_logs(name)?;
        let wan = ModelWan::new(links, &logs)?;
        let sites = Site::new_pair()?;
        wan.attach(&sites)?;
        if mode == Mode::Plain {
            wan.route_lans(&sites)?;
        }
        Ok((Self::new(sites, mode, links.len(), classes, &logs)?, wan))
    }

    /// The WAN is one cable, so only the CPU limits it.
    pub fn back_to_back(name: &str, mode: Mode) -> Result<Self> {
        Self::on_cable(name, mode, if mode == Mode::Plain { Link::JUMBO_MTU } else { 1500 })
    }

    pub fn on_cable(name: &str, mode: Mode, mtu: usize) -> Result<Self> {
        let sites = Site::new_pair()?;
        sites[0].cable("wan0", &sites[1].namespace, "wan0")?;
        for site in &sites {
            let (own, peer) = (site.place.wan(0, 2), site.place.opposite().wan(0, 2));
            let commands = format!(
                "link set dev wan0 mtu {mtu} up\naddress add {own} peer {peer} dev wan0\nroute add default via {peer}"
            );
            ip(site.node(), &commands)?;
        }
        Self::new(sites, mode, 1, "", &paths::fresh_logs(name)?)
    }

    /// On sites that have their WAN already.
    pub fn new(sites: [Site; 2], mode: Mode, paths: usize, classes: &str, logs: &Path) -> Result<Self> {
        let host = |site: &Site| -> Result<_> {
            let host = Namespace::new(&Node::Harness, site.place.name("host"))?;
            site.cable("lan0", &host, "eth0")?;
            site.configure_lan(Link::JUMBO_MTU)?;
            ip(&host.node, &site.place.host_commands(2, "eth0", Link::JUMBO_MTU))?;
            Ok(host)
        };
        let hosts = [host(&sites[0])?, host(&sites[1])?];
        Ok(Self {
            gateways: Gateway::join(&sites, mode, paths, classes, logs)?,
            hosts,
            sites,
            logs: logs.into(),
        })
    }
}
