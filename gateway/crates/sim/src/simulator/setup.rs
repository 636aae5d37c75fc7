//! Describes a network before it runs.

use std::rc::Rc;
use std::time::Duration;

use farqp_engine::tunnel::{self, Fec, Pairing, PathConfig, Side};
use farqp_engine::{EngineConfig, Lan, TunnelConfig, TunnelId, rc};

use super::{QpOptions, Sim, Site};
use crate::host::Profile;
use crate::link::Link;

type Change = Rc<dyn Fn(Site, &mut TunnelConfig)>;

/// Sites A and B with a gateway and a NIC host each, one tunnel in `exact`, and one connection.
#[derive(Clone)]
pub struct Setup {
    pub(super) seed: u64,
    pub(super) paths: Vec<Link>,
    pub(super) lan: Link,
    pub(super) profiles: [Profile; 2],
    pub(super) qp: QpOptions,
    pub(super) is_plain: bool,
    pub(super) ipv6: bool,
    pub(super) nat_idle_limit: Option<Duration>,
    tunnels: Vec<(Site, Site)>,
    changes: Vec<Change>,
}

/// The number in the environment variable `SEED`, if it is set.
pub fn seed_from_environment() -> Option<u64> {
    std::env::var("SEED").ok().map(|seed| seed.parse().expect("SEED is a whole number"))
}

impl Setup {
    /// The seed is 1, or `SEED` from the environment.
    pub fn new(path: Link) -> Self {
        Self {
            seed: seed_from_environment().unwrap_or(1),
            paths: vec![path],
            lan: Link::lan(),
            profiles: [Profile::NIC; 2],
            qp: QpOptions::default(),
            is_plain: false,
            ipv6: false,
            nat_idle_limit: None,
            tunnels: vec![(Site::A, Site::B)],
            changes: Vec::new(),
        }
    }

    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// One more path, for every tunnel.
    pub fn path(mut self, link: Link) -> Self {
        self.paths.push(link);
        self
    }

    /// One more tunnel over the same paths. Each new site gets a host with its own number.
    pub fn tunnel_between(mut self, low: Site, high: Site) -> Self {
        assert!(low < high, "the lower site comes first");
        self.tunnels.push((low, high));
        self
    }

    /// The link of every host.
    pub fn lan(self, lan: Link) -> Self {
        Self { lan, ..self }
    }

    pub fn hosts(self, profile: Profile) -> Self {
        self.requester_and_responder(profile, profile)
    }

    /// For the first hosts of the even and the odd sites.
    pub fn requester_and_responder(self, requester: Profile, responder: Profile) -> Self {
        Self { profiles: [requester, responder], ..self }
    }

    /// For [`Qp::FIRST`](super::Qp::FIRST) and [`Sim::add_qp`].
    pub fn qp(self, qp: QpOptions) -> Self {
        Self { qp, ..self }
    }

    pub fn ipv6(self) -> Self {
        Self { ipv6: true, ..self }
    }

    /// Puts site A behind a NAT on every path, and tells its peers no address for it.
    pub fn nat(self, idle_limit: Duration) -> Self {
        Self { nat_idle_limit: Some(idle_limit), ..self }
    }

    /// The baseline: routers in place of gateways, over the first path with jumbo frames.
    pub fn plain(mut self) -> Self {
        self.paths[0].mtu = Link::JUMBO_MTU;
        Self { is_plain: true, ..self }
    }

    pub fn completion(self, completion: rc::Completion) -> Self {
        self.configure(move |config| config.rc.completion = completion)
    }

    pub fn early(self) -> Self {
        self.completion(rc::Completion::Early)
    }

    /// Changes the config of every tunnel, at both ends.
    pub fn configure(mut self, change: impl Fn(&mut TunnelConfig) + 'static) -> Self {
        self.changes.push(Rc::new(move |_, config| change(config)));
        self
    }

    pub fn configure_at(mut self, site: Site, change: impl Fn(&mut TunnelConfig) + 'static) -> Self {
        self.changes.push(Rc::new(move |at, config| {
            if at == site {
                change(config);
            }
        }));
        self
    }

    /// Runs until every tunnel is up, and resets the meters.
    pub fn start(self) -> Sim {
        let mut sim = self.start_cold();
        sim.wait_until_up();
        sim.reset_meters();
        sim
    }

    /// The gateways have not spoken yet.
    pub fn start_cold(self) -> Sim {
        Sim::build(self)
    }

    pub(super) fn sites(&self) -> impl Iterator<Item = Site> + use<> {
        (0..=self.tunnels.iter().map(|(_, high)| high.0).max().unwrap_or(0)).map(Site)
    }

    pub(super) fn engine_config(&self, site: Site) -> EngineConfig {
        let ours = self.tunnels.iter().zip(0..).filter(|((low, high), _)| site == *low || site == *high);
        let tunnels = ours.map(|(&(low, high), number)| {
            let peer = if site == low { high } else { low };
            let is_reachable = peer != Site::A || self.nat_idle_limit.is_none();
            let path =
                |path| PathConfig::new(site.wan_address(path), is_reachable.then(|| peer.wan_address(path)));
            let rc = rc::Config::default();
            // Which end is the client follows from the keys, so either may be.
            let side = if (site == low) == (self.seed % 2 == 1) { Side::Client } else { Side::Server };
            let tunnel = tunnel::Config {
                pairings: vec![Pairing { side, control_key: [number; 32] }],
                paths: (0..self.paths.len()).map(path).collect(),
                classes: Vec::new(),
                fec: Fec::Auto,
                memory_limit: rc.memory_limit,
            };
            let mut config =
                TunnelConfig { id: TunnelId(number.into()), remote_prefixes: peer.prefixes(), tunnel, rc };
            self.changes.iter().for_each(|change| change(site, &mut config));
            config
        });
        let own_addresses = [false, true].map(|ipv6| site.lan_address(1, ipv6).into()).to_vec();
        EngineConfig { lan: Lan { prefixes: site.prefixes(), own_addresses }, tunnels: tunnels.collect() }
    }
}
