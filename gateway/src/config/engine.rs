//! Turns the config into what the engines are told.

use std::net::SocketAddr;

use farqp_engine::tunnel::{self, ClassConfig, PathConfig};
use farqp_engine::{TunnelConfig, TunnelId, address_of_share, rc};

use super::{Class, Completion, Config, Fec, Path, Rule, Tunnel, networks};
use crate::control::KeyPair;
use crate::keys::PublicKey;

impl Config {
    pub fn workers(&self) -> usize {
        self.workers.map_or(1, usize::from)
    }

    /// A path's address, and those on the next ports that the other workers use.
    pub fn addresses_of_workers(&self, first: SocketAddr) -> impl Iterator<Item = SocketAddr> + use<> {
        (0..self.workers()).map(move |index| address_of_share(first, index))
    }
}

impl Tunnel {
    pub fn for_engine(&self, id: TunnelId, own: PublicKey) -> TunnelConfig {
        let rc = self.for_terminator();
        let tunnel = tunnel::Config {
            pairings: self.peer_keys().map(|peer| KeyPair { own, peer }.pairing()).collect(),
            paths: self.paths.iter().map(Into::into).collect(),
            classes: self.classes.iter().map(Into::into).collect(),
            fec: match self.fec {
                Fec::Auto => tunnel::Fec::Auto,
                Fec::Off => tunnel::Fec::Off,
            },
            memory_limit: rc.memory_limit,
        };
        TunnelConfig { id, remote_prefixes: networks(&self.remote_prefixes), tunnel, rc }
    }

    /// With the default of each limit that is not written.
    pub fn for_terminator(&self) -> rc::Config {
        let (limits, defaults) = (&self.limits, rc::Config::default());
        rc::Config {
            completion: self.completion.into(),
            rules: self.rules.iter().map(Into::into).collect(),
            memory_limit: limits.memory.map_or(defaults.memory_limit, |size| size.0 as usize),
            max_flows: limits.flows.map_or(defaults.max_flows, |count| count as usize),
            max_unpaired_flows: limits
                .unpaired_flows
                .map_or(defaults.max_unpaired_flows, |count| count as usize),
            ..defaults
        }
    }
}

impl From<&Path> for PathConfig {
    fn from(path: &Path) -> Self {
        let defaults = Self::new(path.local.0, path.remote.map(|remote| remote.0));
        Self {
            rate_bps: path.rate.map(|rate| rate.0),
            source_ports: path.source_ports.unwrap_or(defaults.source_ports),
            backup: path.backup,
            ..defaults
        }
    }
}

impl From<&Class> for ClassConfig {
    fn from(class: &Class) -> Self {
        let defaults = Self::new(class.name.as_str(), &class.dscp);
        Self {
            weight: class.weight.unwrap_or(defaults.weight),
            priority: class.priority,
            reserved_bps: class.reserved_rate.map(|rate| rate.0),
            duplicate: class.duplicate,
            ..defaults
        }
    }
}

impl From<&Rule> for rc::Rule {
    fn from(rule: &Rule) -> Self {
        Self {
            completion: rule.completion.into(),
            hosts: networks(&rule.hosts),
            ports: rule.ports.iter().map(|&port| port..=port).collect(),
            dscps: rule.dscp.clone(),
        }
    }
}

impl From<Completion> for rc::Completion {
    fn from(completion: Completion) -> Self {
        match completion {
            Completion::Exact => Self::Exact,
            Completion::Early => Self::Early,
        }
    }
}
