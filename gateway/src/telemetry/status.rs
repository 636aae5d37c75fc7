//! The gateway at one moment, as the API shows it.

use std::net::IpAddr;

use enum_map::EnumMap;
use farqp_engine::{DropReason, rc, tunnel};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Finding, Rates};
use crate::config::Prefix;
use crate::control::PeerState;
use crate::keys::PublicKey;
use crate::worker::WorkerStats;

#[derive(Clone, Debug)]
pub struct Status {
    pub gateway: GatewayStatus,
    /// In the config's order.
    pub tunnels: Vec<TunnelStatus>,
}

impl Status {
    pub fn tunnel(&self, name: &str) -> Option<&TunnelStatus> {
        self.tunnels.iter().find(|tunnel| tunnel.name == name)
    }

    pub fn is_ready(&self) -> bool {
        !self.gateway.draining && self.tunnels.iter().all(|tunnel| tunnel.state == State::Up)
    }

    pub fn flows_ahead(&self) -> usize {
        self.tunnels.iter().map(|tunnel| tunnel.rdma.flows_ahead).sum()
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct GatewayStatus {
    pub name: String,
    pub version: &'static str,
    /// What other sites write as `peer_key`.
    pub public_key: PublicKey,
    /// When this was read, in milliseconds since 1970.
    pub time_ms: u64,
    pub uptime_secs: f64,
    /// It is getting ready for a restart, and acknowledges only what responders have confirmed.
    pub draining: bool,
    /// It doesn't hold `lan.floating_address`, and so calls no peer.
    pub standby: bool,
    /// The last process died while it was allowed to complete early.
    pub restarted_after_crash_in_early: bool,
    /// Until an unconfirmed change of the config is undone.
    pub probation_secs_left: Option<f64>,
    pub lan: LanStatus,
    pub workers: usize,
    /// The share of the last two seconds in which the busiest worker was busy.
    pub worker_load: f64,
    pub worker: WorkerStats,
    /// Packets that reached no tunnel, or that a peer may not send, by reason.
    #[schema(value_type = HashMap<String, u64>)]
    pub drops: EnumMap<DropReason, u64>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct LanStatus {
    pub interface: String,
    /// 0 while there is no such interface.
    pub mtu: u32,
    /// What peers may reach.
    pub prefixes: Vec<Prefix>,
    /// The gateway's own, among those and on a link.
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Up,
    Down,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct TunnelStatus {
    pub name: String,
    pub state: State,
    /// One line: the gravest finding, or that there is none.
    pub verdict: String,
    /// What is wrong now, the gravest first.
    pub findings: Vec<Finding>,
    pub remote_prefixes: Vec<Prefix>,
    #[serde(flatten)]
    pub rates: Rates,
    #[serde(flatten)]
    pub wan: tunnel::Stats,
    pub rdma: rc::Stats,
    pub peer: PeerState,
    /// All that the tunnel holds, in both directions.
    pub memory_bytes: usize,
    pub limits: LimitValues,
}

impl TunnelStatus {
    pub fn reaches(&self, address: IpAddr) -> bool {
        self.remote_prefixes.iter().any(|prefix| prefix.0.contains(&address))
    }
}

/// Each holds for one direction.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct LimitValues {
    pub memory_bytes: usize,
    pub flows: usize,
    pub unpaired_flows: usize,
}

pub struct LimitUse {
    /// As in `[tunnel.limits]`.
    pub key: &'static str,
    pub used: usize,
    pub limit: usize,
    /// What is counted at the limit.
    pub refusal: rc::DropReason,
}

impl LimitValues {
    pub fn uses(&self, stats: &rc::Stats) -> [LimitUse; 3] {
        use rc::DropReason::{FlowTableFull, MemoryFull, TooManyUnpaired};
        [
            ("memory", stats.held_memory_bytes, self.memory_bytes, MemoryFull),
            ("flows", stats.near_flows.max(stats.far_flows), self.flows, FlowTableFull),
            ("unpaired_flows", stats.unpaired_flows, self.unpaired_flows, TooManyUnpaired),
        ]
        .map(|(key, used, limit, refusal)| LimitUse { key, used, limit, refusal })
    }
}
