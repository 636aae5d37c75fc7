//! Serves the hosts to operators, and takes their agents' reports.

use std::net::IpAddr;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use farqp_client::agent::{Briefing, HostReport, MAX_PROBES, Trace, TunnelBriefing};
use farqp_engine::rc::{FlowState, Role};
use serde::{Deserialize, Serialize};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use super::access::new_token;
use super::telemetry::ip_address;
use crate::config::{Name, networks};
use crate::hosts::HostStatus;
use crate::supervisor::Gateway;
use crate::telemetry::TunnelStatus;

/// All that a host's token may call, and only with that host's name.
pub const AGENT_ROUTES: [&str; 3] =
    ["/api/v1/hosts/{name}/report", "/api/v1/hosts/{name}/briefing", "/api/v1/hosts/{name}/trace"];
const MAX_ADDRESSES: usize = 64;

pub fn routes() -> OpenApiRouter<Gateway> {
    OpenApiRouter::new()
        .routes(routes!(hosts, add_host))
        .routes(routes!(host, remove_host))
        .routes(routes!(report))
        .routes(routes!(briefing))
        .routes(routes!(trace))
}

fn unfit(detail: String) -> ApiError {
    ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
}

/// Every host that may report, with what its agent last said.
#[utoipa::path(get, path = "/api/v1/hosts", tag = "hosts",
    responses((status = 200, description = "The hosts, by name.", body = [HostStatus])))]
async fn hosts(State(gateway): State<Gateway>) -> Json<Vec<HostStatus>> {
    Json(gateway.hosts().statuses())
}

/// One host.
#[utoipa::path(get, path = "/api/v1/hosts/{name}", tag = "hosts", params(("name" = String, Path, example = "gpu-7")),
    responses((status = 200, description = "The host.", body = HostStatus)))]
async fn host(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
) -> Result<Json<HostStatus>, ApiError> {
    Ok(Json(gateway.hosts().status(&name)?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "gpu-7", "addresses": ["10.1.0.5"]})))]
struct NewHost {
    name: Name,
    /// The IP addresses of its RDMA ports. Its agent can name the processes of their flows, and of no others.
    #[schema(value_type = Vec<String>, min_items = 1, max_items = 64)]
    addresses: Vec<IpAddr>,
}

#[derive(Serialize, ToSchema)]
struct HostToken {
    name: Name,
    /// Shown this once.
    token: String,
}

/// Adds a host, and makes the token for its agent.
#[utoipa::path(post, path = "/api/v1/hosts", tag = "hosts", request_body = NewHost,
    responses((status = 201, description = "The host was added and saved.", body = HostToken)))]
async fn add_host(
    State(gateway): State<Gateway>,
    Json(NewHost { name, addresses }): Json<NewHost>,
) -> Result<(StatusCode, Json<HostToken>), ApiError> {
    if !(1..=MAX_ADDRESSES).contains(&addresses.len()) {
        return Err(unfit(format!("addresses: write 1 to {MAX_ADDRESSES}")));
    }
    // A URL can't name these, since browsers and curl take them for steps in its path.
    if matches!(name.as_str(), "." | "..") {
        return Err(unfit("name: write more than dots".into()));
    }
    let token = new_token();
    gateway.hosts().add(name.clone(), addresses.iter().map(IpAddr::to_canonical).collect(), &token)?;
    Ok((StatusCode::CREATED, Json(HostToken { name, token })))
}

/// Removes a host. Its token stops working at once, and its traffic goes on.
#[utoipa::path(delete, path = "/api/v1/hosts/{name}", tag = "hosts", params(("name" = String, Path)),
    responses((status = 200, description = "The host as it was.", body = HostStatus)))]
async fn remove_host(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
) -> Result<Json<HostStatus>, ApiError> {
    let status = gateway.hosts().status(&name)?;
    gateway.hosts().remove(&name)?;
    Ok(Json(status))
}

/// Takes an agent's report. The host's own token may call this.
#[utoipa::path(put, path = "/api/v1/hosts/{name}/report", tag = "hosts",
    params(("name" = String, Path, example = "gpu-7")), request_body = HostReport,
    responses((status = 200, description = "The report was taken.", body = Briefing)))]
async fn report(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
    Json(report): Json<HostReport>,
) -> Result<Json<Briefing>, ApiError> {
    if report.probes.len() > MAX_PROBES {
        return Err(unfit(format!("probes: write at most {MAX_PROBES}")));
    }
    gateway.hosts().hear(&name, report)?;
    briefing(State(gateway), Path(name)).await
}

/// What an agent needs to know about this gateway. The host's own token may call this.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/briefing", tag = "hosts",
    params(("name" = String, Path, example = "gpu-7")),
    responses((status = 200, description = "The gateway's LAN and tunnels.", body = Briefing)))]
async fn briefing(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
) -> Result<Json<Briefing>, ApiError> {
    let status = gateway.status();
    let brief = |tunnel: &TunnelStatus| TunnelBriefing {
        name: tunnel.name.clone(),
        is_up: tunnel.wan.up,
        rtt_ms: tunnel.wan.rtt_ms,
        remote_prefixes: networks(&tunnel.remote_prefixes),
        far_lan_mtu: tunnel.peer.site.as_ref().map(|site| site.lan_mtu).filter(|&mtu| mtu > 0),
    };
    Ok(Json(Briefing {
        gateway: status.gateway.name.clone(),
        next_hops: status.gateway.lan.addresses.clone(),
        lan_mtu: status.gateway.lan.mtu,
        host_addresses: gateway.hosts().addresses(&name)?,
        tunnels: status.tunnels.iter().map(brief).collect(),
    }))
}

/// A type of its own, since utoipa describes every `schema_with` parameter as optional.
#[derive(Deserialize)]
#[serde(transparent)]
struct Address(IpAddr);

impl utoipa::PartialSchema for Address {
    fn schema() -> RefOr<Schema> {
        ip_address().into()
    }
}

impl ToSchema for Address {}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct TraceQuery {
    #[param(inline)]
    responder: Address,
    responder_qpn: u32,
}

/// How far the host's requests to one QP have got. The host's own token may call this.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/trace", tag = "hosts",
    params(("name" = String, Path, example = "gpu-7"), TraceQuery),
    responses((status = 200, description = "As it was at most a second ago.", body = Trace)))]
async fn trace(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
    Query(query): Query<TraceQuery>,
) -> Result<Json<Trace>, ApiError> {
    let addresses = gateway.hosts().addresses(&name)?;
    let flows = gateway.flows().await?;
    let flow = flows.iter().map(|status| &status.flow).find(|flow| {
        flow.role == Role::Near
            && addresses.contains(&flow.name.requester)
            && (flow.name.responder, flow.name.responder_qpn) == (query.responder.0, query.responder_qpn)
    });
    Ok(Json(match flow.map(|flow| flow.state) {
        None => Trace::Unseen,
        Some(FlowState::Pairing | FlowState::Stalled | FlowState::Failed) => Trace::Unanswered,
        Some(FlowState::Active | FlowState::Idle) => Trace::Answered,
    }))
}
