//! The config's structure, which is the same in the TOML file and in the API's JSON.

mod check;
mod edit;
mod engine;
mod file;
mod problem;
mod values;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::keys::PublicKey;
pub use file::ConfigFile;
pub use problem::{Field, Problem};
pub use values::{Address, Completion, DEFAULT_PORT, Fec, Name, Prefix, Rate, Size, networks};

pub const DEFAULT_API_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8470);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// This site's name.
    pub name: Name,
    /// The private key from `farqp keygen`. Relative paths start at the config file's folder.
    #[schema(value_type = String)]
    pub key_file: PathBuf,
    /// Holds what outlives a restart. By default the config file's name, ending in `.state`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, nullable = false)]
    pub state_dir: Option<PathBuf>,
    /// Threads that move packets: 1 unless written. Every peer must have as many.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 64, nullable = false)]
    pub workers: Option<u8>,
    pub lan: Lan,
    #[serde(default)]
    pub api: Api,
    #[serde(default, rename = "tunnel")]
    pub tunnels: Vec<Tunnel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Lan {
    /// Where the RDMA hosts are.
    #[serde(deserialize_with = "values::trimmed")]
    pub interface: String,
    /// What peers may reach. By default all that is routed through the interface, except a default route.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(min_items = 1)]
    pub prefixes: Vec<Prefix>,
    /// The hosts' next hop, when it moves between two gateways. The one that doesn't hold it stands by.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub floating_address: Option<Prefix>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Api {
    /// On any address but loopback, the API uses TLS and every request needs a token.
    pub listen: Address,
    /// The token that may change the config. Created when missing.
    #[schema(value_type = String)]
    pub token_file: PathBuf,
    /// The token that may only read. Created when missing, unless the API is on loopback.
    #[schema(value_type = String)]
    pub read_token_file: PathBuf,
    /// A PEM certificate chain. Without one the gateway makes its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, nullable = false)]
    pub tls_cert_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, nullable = false)]
    pub tls_key_file: Option<PathBuf>,
}

impl Default for Api {
    fn default() -> Self {
        Self {
            listen: Address(DEFAULT_API_ADDRESS),
            token_file: "api.token".into(),
            read_token_file: "api-read.token".into(),
            tls_cert_file: None,
            tls_key_file: None,
        }
    }
}

impl Api {
    pub fn is_on_loopback(&self) -> bool {
        self.listen.0.ip().is_loopback()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tunnel {
    pub name: Name,
    /// What `farqp keygen` printed at the other site.
    pub peer_key: PublicKey,
    /// Also accepted, while the other site changes its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub next_peer_key: Option<PublicKey>,
    /// The other site's networks.
    #[schema(min_items = 1)]
    pub remote_prefixes: Vec<Prefix>,
    /// For flows from this site that no rule matches.
    #[serde(default)]
    pub completion: Completion,
    #[serde(default)]
    pub fec: Fec,
    #[serde(rename = "path")]
    #[schema(min_items = 1)]
    pub paths: Vec<Path>,
    #[serde(default, rename = "class", skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<Class>,
    /// The first rule that matches a flow decides its completion mode.
    #[serde(default, rename = "rule", skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Path {
    /// Paths and tunnels may share one.
    pub local: Address,
    /// Leave it out when the peer has no fixed address: it then calls this site.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub remote: Option<Address>,
    /// A cap on what this site sends, IP headers included.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub rate: Option<Rate>,
    /// Sprays datagrams over this many source ports, for ECMP and bonds. By default 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 1, maximum = 64)]
    pub source_ports: Option<u8>,
    /// Carries data only while no other path can.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Class {
    pub name: Name,
    /// The marks that belong to the class, each from 0 to 63.
    #[schema(value_type = Vec<u32>, min_items = 1)]
    pub dscp: Vec<u8>,
    /// Its share of what priorities and reserved rates leave. By default 1, as for unclassed traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 1, maximum = 1000)]
    pub weight: Option<u32>,
    /// Served before every class without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: bool,
    /// Up to this rate it is served first of all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reserved_rate: Option<Rate>,
    /// Sends everything on two paths at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub duplicate: bool,
}

/// Matches a flow when each list that is given holds a match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub completion: Completion,
    /// The requester or the responder is one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(min_items = 1)]
    pub hosts: Vec<Prefix>,
    /// The listener's RDMA CM port. A QP that was set up without CM has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(min_items = 1)]
    pub ports: Vec<u16>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<u32>, min_items = 1)]
    pub dscp: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// For the packets held in each direction. At the limit, senders slow down.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub memory: Option<Size>,
    /// In each direction. At the limit, new flows are refused and established ones go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 1, maximum = 16_777_216)]
    pub flows: Option<u32>,
    /// Flows that no responder has answered yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 1, maximum = 16_777_216)]
    pub unpaired_flows: Option<u32>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Config {
    /// The one way in, for the file and the API alike.
    pub fn from_json(json: &serde_json::Value) -> Result<Self, Problem> {
        check::shape(json, &Field::default())?;
        let config = serde_path_to_error::deserialize(json)?;
        check::by_itself(&config)?;
        Ok(config)
    }

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("file paths came from text")
    }

    pub fn remote_prefixes(&self) -> Vec<ipnet::IpNet> {
        self.tunnels.iter().flat_map(|tunnel| networks(&tunnel.remote_prefixes)).collect()
    }

    pub fn tunnels_with_fields(&self) -> impl Iterator<Item = (Field, &Tunnel)> {
        with_fields(&Field::default(), "tunnel", &self.tunnels)
    }
}

impl Tunnel {
    pub fn peer_keys(&self) -> impl Iterator<Item = PublicKey> + use<> {
        [self.peer_key].into_iter().chain(self.next_peer_key)
    }

    pub fn accepts(&self, key: PublicKey) -> bool {
        self.peer_keys().any(|accepted| accepted == key)
    }

    pub fn reaches(&self, host: IpAddr) -> bool {
        self.remote_prefixes.iter().any(|net| net.0.contains(&host))
    }

    pub fn may_complete_early(&self) -> bool {
        self.completion == Completion::Early
            || self.rules.iter().any(|rule| rule.completion == Completion::Early)
    }
}

/// Pairs the items of the list at `key` in `parent` with their places.
pub fn with_fields<'a, T>(
    parent: &Field,
    key: &str,
    items: &'a [T],
) -> impl Iterator<Item = (Field, &'a T)> + use<'a, T> {
    let list = parent.key(key);
    items.iter().enumerate().map(move |(index, item)| (list.index(index), item))
}
