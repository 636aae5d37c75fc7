//! What an agent and its gateway tell each other.
//!
//! Unknown fields are ignored, so that either can be upgraded first.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Check;

pub const HOSTS_PATH: &str = "/api/v1/hosts";
/// Each is a few metric series.
pub const MAX_PROBES: usize = 16;

/// All that an agent knows about its host. Each report replaces the last.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct HostReport {
    /// The agent's version.
    pub version: String,
    /// The checks of `farqp-agent doctor` that found something.
    pub findings: Vec<Check>,
    pub ports: Vec<HostPort>,
    pub processes: Vec<Process>,
    /// The latest periodic probe of each remote host.
    #[schema(max_items = 16)]
    pub probes: Vec<Probe>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct HostPort {
    /// The device and the port's number, like `mlx5_0/1`.
    pub name: String,
    pub interface: Option<String>,
    pub is_active: bool,
    pub roce_mtu: u32,
    /// Those of its RoCEv2 GIDs that can be routed.
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ToSchema)]
pub struct Owner {
    /// A program, or a kernel module.
    pub name: String,
    /// Absent for a kernel module.
    pub pid: Option<u32>,
}

/// The RC QPs that one process has on one port.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct Process {
    pub owner: Owner,
    /// One of the report's ports.
    pub port: String,
    pub qps: Vec<QpPair>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct QpPair {
    pub qpn: u32,
    pub peer_qpn: u32,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct Probe {
    #[schema(value_type = String, example = "10.2.0.5")]
    pub remote: IpAddr,
    /// The median round trip of a READ. Absent if the probe failed.
    pub latency_ms: Option<f64>,
    pub failure: Option<ProbeFailure>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema, thiserror::Error)]
#[error("failed {leg}: {message}")]
pub struct ProbeFailure {
    pub leg: Leg,
    /// What was seen, and what to check.
    pub message: String,
}

/// A part of the way, as the probing host sees it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    ToSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Leg {
    NearHost,
    NearLan,
    Tunnel,
    FarLan,
    FarHost,
    /// Somewhere between the hosts.
    Unknown,
}

impl std::fmt::Display for Leg {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::NearHost => "on the probing host",
            Self::NearLan => "on the near LAN",
            Self::Tunnel => "in the tunnel",
            Self::FarLan => "on the far LAN",
            Self::FarHost => "on the far host",
            Self::Unknown => "between the hosts",
        })
    }
}

/// What a host needs to know about its gateway.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct Briefing {
    pub gateway: String,
    /// The gateway's addresses that hosts may use as their next hop.
    #[schema(value_type = Vec<String>)]
    pub next_hops: Vec<IpAddr>,
    pub lan_mtu: u32,
    /// The addresses for which the host's token speaks.
    #[schema(value_type = Vec<String>)]
    pub host_addresses: Vec<IpAddr>,
    pub tunnels: Vec<TunnelBriefing>,
}

impl Briefing {
    pub fn tunnel_to(&self, remote: IpAddr) -> Option<&TunnelBriefing> {
        self.tunnels.iter().find(|tunnel| tunnel.remote_prefixes.iter().any(|net| net.contains(&remote)))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct TunnelBriefing {
    pub name: String,
    pub is_up: bool,
    pub rtt_ms: f64,
    #[schema(value_type = Vec<String>)]
    pub remote_prefixes: Vec<IpNet>,
    /// Absent until the other site has said.
    pub far_lan_mtu: Option<u32>,
}

/// What has become of one QP's requests at the near gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trace {
    /// None has arrived.
    Unseen,
    /// Some have arrived that the other site has not answered.
    Unanswered,
    /// All that have arrived were answered.
    Answered,
}
