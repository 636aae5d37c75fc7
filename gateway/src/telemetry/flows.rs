//! One flow as the API shows it, with what limits it in words.

use std::net::IpAddr;

use farqp_engine::rc::{FlowSnapshot, Limit, Role};
use farqp_engine::tunnel::PathState;
use serde::Serialize;
use utoipa::ToSchema;

use super::{GatewayStatus, TunnelStatus};
use crate::config;
use crate::hosts::FlowProcess;

/// Above this the worker has no time to spare, whatever the paths could carry.
const SATURATED_LOAD: f64 = 0.9;

/// What keeps a flow from going faster now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FlowLimit {
    Application,
    HostWindow,
    ReadDepth,
    Congestion,
    RateCap,
    GatewayCpu,
    FarLan,
    Receiver,
    Barrier,
}

impl FlowLimit {
    fn of(limit: Limit, gateway: &GatewayStatus, tunnel: &TunnelStatus) -> Self {
        let mut carrying = tunnel.wan.paths.iter().filter(|path| path.state == PathState::Up).peekable();
        match limit {
            Limit::Application => Self::Application,
            Limit::HostWindow => Self::HostWindow,
            Limit::ReadDepth => Self::ReadDepth,
            Limit::FarLan => Self::FarLan,
            Limit::Receiver => Self::Receiver,
            Limit::Barrier => Self::Barrier,
            Limit::Wan if gateway.worker_load > SATURATED_LOAD => Self::GatewayCpu,
            Limit::Wan if carrying.peek().is_some() && carrying.all(|path| path.rate_capped) => Self::RateCap,
            Limit::Wan => Self::Congestion,
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Application => "The application posts no more. Keep more work requests outstanding.",
            Self::HostWindow => {
                "The host stops at a fixed number of unacknowledged packets. Use larger messages, more QPs, or `early`."
            }
            Self::ReadDepth => {
                "The QP has all its READs outstanding. Raise max_rd_atomic, or READ more at a time."
            }
            Self::Congestion => {
                "The WAN is full. Add a path, or give this flow's DSCP a class with more weight."
            }
            Self::RateCap => "Every path is at its configured `rate`. Raise it.",
            Self::GatewayCpu => {
                "The gateway's worker is saturated. Use more `workers`, larger MTUs or a faster core."
            }
            Self::FarLan => {
                "The other site's LAN or the responder's port is full or loses packets. Look there."
            }
            Self::Receiver => "The responder has no receive buffer posted. Post more, or post them sooner.",
            Self::Barrier => "It waits for early WRITEs between the same hosts. Use `exact` for those.",
        }
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct FlowStatus {
    pub tunnel: String,
    #[serde(flatten)]
    pub flow: FlowSnapshot,
    /// Known at the requester's site only.
    pub limit: Option<FlowLimit>,
    /// What would lift the limit.
    pub advice: Option<&'static str>,
    /// The class of what this site sends for the flow: requests if it is near, responses if it is far.
    pub class: Option<String>,
    /// Who has this site's end, if that host has an agent.
    pub process: Option<FlowProcess>,
}

impl FlowStatus {
    pub fn new(
        flow: FlowSnapshot,
        gateway: &GatewayStatus,
        tunnel: &TunnelStatus,
        config: &config::Tunnel,
    ) -> Self {
        let limit = flow.limit.map(|limit| FlowLimit::of(limit, gateway, tunnel));
        let dscp = if flow.role == Role::Near { Some(flow.request_dscp) } else { flow.response_dscp };
        let class = dscp.map(|dscp| {
            let class = config.classes.iter().find(|class| class.dscp.contains(&dscp));
            class.map_or("default", |class| class.name.as_str()).to_owned()
        });
        Self {
            tunnel: tunnel.name.clone(),
            flow,
            limit,
            advice: limit.map(FlowLimit::advice),
            class,
            process: None,
        }
    }

    pub fn remote_host(&self) -> IpAddr {
        if self.flow.role == Role::Near { self.flow.name.responder } else { self.flow.name.requester }
    }
}
