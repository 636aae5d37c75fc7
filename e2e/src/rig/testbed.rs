//! Two Soft-RoCE hosts, joined by two gateways across netem.

use std::path::PathBuf;

use anyhow::Result;
use farqp_sim::link::Link;

use super::gateway::{Gateway, Mode};
use super::guests::{self, LANS};
use super::host::Host;
use super::netem::Netem;
use super::site::{Site, ip};
use crate::node::{Job, Node};
use crate::paths::{self, quote_path};

#[derive(Clone, Debug)]
pub struct Setup {
    pub mode: Mode,
    pub links: Vec<Link>,
    pub lan_mtu: usize,
    /// Site a's LAN is this VLAN. Its gateway then runs in the guest, whose kernel is sure to have VLANs.
    pub vlan: Option<u16>,
    /// Ends both gateways' configs.
    pub config: &'static str,
}

impl Setup {
    /// Plain routing gets jumbo frames on the WAN, without which it could not carry a RoCE MTU of 4096.
    pub fn new(mode: Mode, link: Link) -> Self {
        let mtu = if mode == Mode::Plain { Link::JUMBO_MTU } else { link.mtu };
        Self { mode, links: vec![Link { mtu, ..link }], lan_mtu: Link::JUMBO_MTU, vlan: None, config: "" }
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
        let guests = guests::get()?;
        let logs = paths::fresh_logs(name)?;
        let sites =
            Site::new_pair_on([setup.vlan.map_or(&Node::Harness, |_| &guests.hosts[0]), &Node::Harness])?;
        if let Some(id) = setup.vlan {
            sites[0].plug("trunk0", LANS[0])?;
            ip(sites[0].node(), &format!("link add link trunk0 name lan0 type vlan id {id}"))?;
        } else {
            sites[0].plug("lan0", LANS[0])?;
        }
        sites[1].plug("lan0", LANS[1])?;
        sites.iter().try_for_each(|site| site.configure_lan(setup.lan_mtu))?;
        let wan = Netem::new(&sites, &setup.links)?;
        let a = Host::new(sites[0].place, 2, setup.lan_mtu, setup.vlan)?;
        let b = Host::new(sites[1].place, 2, setup.lan_mtu, None)?;
        let gateways = Gateway::join(&sites, setup.mode, setup.links.len(), setup.config, &logs)?;
        Ok(Self { setup: setup.clone(), logs, gateways, a, b, wan, sites })
    }

    /// Records both LANs until the jobs are dropped.
    pub fn capture_lans(&self) -> Result<Vec<Job>> {
        let capture = |site: &Site| {
            let file = quote_path(&self.logs.join(format!("lan-{}.pcap", site.place.letter())));
            let job = site
                .node()
                .spawn(&format!("exec tcpdump -i lan0 -Z root -B 65536 -U --immediate-mode -w {file}"))?;
            job.expect("listening").map(|()| job)
        };
        self.sites.iter().map(capture).collect()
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
