//! Two Soft-RoCE hosts, joined by two gateways across netem.

use std::path::PathBuf;

use anyhow::Result;
use farqp_sim::link::Link;

use super::gateway::{Gateway, Mode};
use super::guests::{self, LANS};
use super::host::Host;
use super::netem::Netem;
use super::site::Site;
use crate::paths;

#[derive(Clone, Debug)]
pub struct Setup {
    pub mode: Mode,
    pub links: Vec<Link>,
    pub lan_mtu: usize,
}

impl Setup {
    /// Plain routing gets jumbo frames on the WAN, without which it could not carry a RoCE MTU of 4096.
    pub fn new(mode: Mode, link: Link) -> Self {
        let mtu = if mode == Mode::Plain { Link::JUMBO_MTU } else { link.mtu };
        Self { mode, links: vec![Link { mtu, ..link }], lan_mtu: Link::JUMBO_MTU }
    }
}

/// Fields drop in order, users before what they use.
pub struct Testbed {
    pub setup: Setup,
    pub logs: PathBuf,
    pub gateways: Vec<Gateway>,
    /// The requester, by convention.
    pub a: Host,
    pub b: Host,
    pub wan: Netem,
    pub sites: [Site; 2],
}

impl Testbed {
    pub fn new(name: &str, setup: &Setup) -> Result<Self> {
        guests::get()?;
        let logs = paths::fresh_logs(name)?;
        let sites = Site::new_pair()?;
        for (site, bridge) in sites.iter().zip(LANS) {
            site.plug("lan0", bridge)?;
            site.configure_lan(setup.lan_mtu)?;
        }
        let wan = Netem::new(&sites, &setup.links)?;
        let (a, b) =
            (Host::new(sites[0].place, 2, setup.lan_mtu)?, Host::new(sites[1].place, 2, setup.lan_mtu)?);
        let gateways = Gateway::join(&sites, setup.mode, setup.links.len(), "", &logs)?;
        Ok(Self { setup: setup.clone(), logs, gateways, a, b, wan, sites })
    }

    /// Runs a server on `b` and its client on `a`. Both must succeed. Returns the client's output.
    pub fn client_server(&self, port: u16, server: &str, client: &str) -> Result<String> {
        let server = self.b.serve(server, port)?;
        let output = self.a.start(client)?.succeed();
        let output =
            output.map_err(|error| error.context(server.error("is the server of a failed client")))?;
        server.succeed()?;
        Ok(output)
    }
}
