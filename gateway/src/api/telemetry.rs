//! Serves health, status, history, flows and events.

use std::cmp::Ordering;
use std::convert::Infallible;
use std::net::IpAddr;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::openapi::schema::{AnyOfBuilder, Object, SchemaFormat, Type};
use utoipa::openapi::{KnownFormat, RefOr, Schema};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use crate::supervisor::Gateway;
use crate::telemetry::{Event, FlowStatus, GatewayStatus, HISTORY_SECS, Point, TunnelStatus, unix_time_ms};

/// Keeps an answer near half a megabyte.
const MAX_PAGE: usize = 1000;
const DEFAULT_PAGE: usize = 100;

pub fn routes() -> OpenApiRouter<Gateway> {
    OpenApiRouter::new()
        .routes(routes!(healthz))
        .routes(routes!(readyz))
        .routes(routes!(status))
        .routes(routes!(tunnels))
        .routes(routes!(tunnel))
        .routes(routes!(history))
        .routes(routes!(flows))
        .routes(routes!(events))
        .routes(routes!(event_stream))
}

/// A whole number that JavaScript can hold too.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u64")]
struct Whole(u64);

impl Whole {
    const MAX: u64 = (1 << 53) - 1;
}

impl TryFrom<u64> for Whole {
    type Error = String;

    fn try_from(number: u64) -> Result<Self, String> {
        (number <= Self::MAX).then_some(Self(number)).ok_or_else(|| format!("write at most {}", Self::MAX))
    }
}

impl utoipa::PartialSchema for Whole {
    fn schema() -> RefOr<Schema> {
        Object::builder().schema_type(Type::Integer).minimum(Some(0)).maximum(Some(Self::MAX)).into()
    }
}

impl ToSchema for Whole {}

pub fn no_tunnel(name: &str) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, format!("there is no tunnel {name:?}"))
}

fn at_most(name: &str, value: Option<usize>, default: usize, limit: usize) -> Result<usize, ApiError> {
    Some(value.unwrap_or(default))
        .filter(|&value| value <= limit)
        .ok_or_else(|| ApiError::new(StatusCode::BAD_REQUEST, format!("{name}: write at most {limit}")))
}

/// Whether the gateway runs.
#[utoipa::path(get, path = "/healthz", tag = "health", responses(
    (status = 200, description = "It runs.", body = String),
    (status = 503, description = "Its data path hangs.", body = ApiError, content_type = "application/problem+json"),
))]
async fn healthz(State(gateway): State<Gateway>) -> Result<&'static str, ApiError> {
    let stalled = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the data path doesn't answer");
    (!gateway.is_stalled()).then_some("ok\n").ok_or(stalled)
}

/// Whether every tunnel is up.
#[utoipa::path(get, path = "/readyz", tag = "health", responses(
    (status = 200, description = "Every tunnel is up.", body = String),
    (status = 503, description = "A tunnel is down, or the gateway is draining.", body = ApiError,
        content_type = "application/problem+json"),
))]
async fn readyz(State(gateway): State<Gateway>) -> Result<&'static str, ApiError> {
    let status = gateway.status();
    let down = status.tunnels.iter().find(|tunnel| !tunnel.wan.up);
    let why = down
        .map_or("the gateway is draining".into(), |down| format!("tunnel {:?}: {}", down.name, down.verdict));
    status.is_ready().then_some("ready\n").ok_or(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why))
}

/// The gateway itself: its name, key, LAN, load and drops.
#[utoipa::path(get, path = "/api/v1/status", tag = "status",
    responses((status = 200, description = "The gateway.", body = GatewayStatus)))]
async fn status(State(gateway): State<Gateway>) -> Json<GatewayStatus> {
    Json(gateway.status().gateway.clone())
}

/// Every tunnel's state. Rates are over the last two seconds.
#[utoipa::path(get, path = "/api/v1/tunnels", tag = "status",
    responses((status = 200, description = "The tunnels, in the config's order.", body = [TunnelStatus])))]
async fn tunnels(State(gateway): State<Gateway>) -> Json<Vec<TunnelStatus>> {
    Json(gateway.status().tunnels.clone())
}

/// One tunnel's state.
#[utoipa::path(get, path = "/api/v1/tunnels/{name}", tag = "status", params(("name" = String, Path, example = "b")),
    responses((status = 200, description = "The tunnel.", body = TunnelStatus)))]
async fn tunnel(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
) -> Result<Json<TunnelStatus>, ApiError> {
    gateway.status().tunnel(&name).cloned().map(Json).ok_or_else(|| no_tunnel(&name))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct HistoryQuery {
    /// How far back to go. By default 60.
    #[param(maximum = 3600)]
    seconds: Option<usize>,
}

/// A tunnel's recent past, one point a second. It starts afresh with the gateway.
#[utoipa::path(get, path = "/api/v1/tunnels/{name}/history", tag = "status",
    params(("name" = String, Path, example = "b"), HistoryQuery),
    responses((status = 200, description = "The points, oldest first.", body = [Point])))]
async fn history(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
    Query(query): Query<HistoryQuery>,
) -> Result<Json<Vec<Point>>, ApiError> {
    let seconds = at_most("seconds", query.seconds, 60, HISTORY_SECS)?;
    gateway.history(&name, seconds).await.map(Json).ok_or_else(|| no_tunnel(&name))
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FlowOrder {
    #[default]
    Goodput,
    Delivered,
    BytesAtRisk,
    Memory,
    Duplicates,
    Hosts,
}

impl FlowOrder {
    /// The largest first. Ties go by hosts and QP, so that pages don't overlap.
    fn compare(self, a: &FlowStatus, b: &FlowStatus) -> Ordering {
        let size = |FlowStatus { flow, .. }: &FlowStatus| match self {
            Self::Goodput => flow.goodput_bps,
            Self::Delivered => flow.delivered_bytes,
            Self::BytesAtRisk => flow.bytes_at_risk,
            Self::Memory => flow.held_memory_bytes as u64,
            Self::Duplicates => flow.duplicates,
            Self::Hosts => 0,
        };
        let name = |FlowStatus { flow, .. }: &FlowStatus| {
            (flow.name.requester, flow.name.responder, flow.name.responder_qpn)
        };
        size(b).cmp(&size(a)).then_with(|| name(a).cmp(&name(b)))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct FlowQuery {
    tunnel: Option<String>,
    /// The requester's or the responder's address.
    #[param(schema_with = ip_address, required = false)]
    host: Option<IpAddr>,
    /// Text in the flow's name, which reads `10.1.0.5 QP 17 -> 10.2.0.5 QP 18`, or in that of its host or process.
    search: Option<String>,
    /// The largest come first. By default `goodput`.
    #[param(inline)]
    sort: Option<FlowOrder>,
    #[param(inline)]
    offset: Option<Whole>,
    /// By default 100.
    #[param(maximum = 1000)]
    limit: Option<usize>,
}

pub fn ip_address() -> Schema {
    let of_family =
        |format| Object::builder().schema_type(Type::String).format(Some(SchemaFormat::KnownFormat(format)));
    Schema::AnyOf(
        AnyOfBuilder::new().item(of_family(KnownFormat::Ipv4)).item(of_family(KnownFormat::Ipv6)).build(),
    )
}

#[derive(Serialize, ToSchema)]
struct FlowPage {
    /// How many flows match, on all pages.
    total: usize,
    flows: Vec<FlowStatus>,
}

/// The flows, as they were at most a second ago.
#[utoipa::path(get, path = "/api/v1/flows", tag = "status", params(FlowQuery),
    responses((status = 200, description = "One page of flows.", body = FlowPage)))]
async fn flows(
    State(gateway): State<Gateway>,
    Query(query): Query<FlowQuery>,
) -> Result<Json<FlowPage>, ApiError> {
    let limit = at_most("limit", query.limit, DEFAULT_PAGE, MAX_PAGE)?;
    let all = gateway.flows().await?;
    let search = query.search.as_deref().map(str::trim);
    let mentions = |flow: &_, text: &str| {
        let process = gateway.hosts().process_of(flow);
        process.is_some_and(|process| process.host.contains(text) || process.owner.name.contains(text))
    };
    let matches = |FlowStatus { tunnel, flow, .. }: &&FlowStatus| {
        query.tunnel.as_ref().is_none_or(|name| name == tunnel)
            && query.host.is_none_or(|host| [flow.name.requester, flow.name.responder].contains(&host))
            && search.is_none_or(|text| flow.name.to_string().contains(text) || mentions(flow, text))
    };
    let mut found: Vec<_> = all.iter().filter(matches).collect();
    found.sort_unstable_by(|a, b| query.sort.unwrap_or_default().compare(a, b));
    let page = found.iter().skip(query.offset.map_or(0, |offset| offset.0 as usize)).take(limit);
    let named = |&status: &&FlowStatus| FlowStatus {
        process: gateway.hosts().process_of(&status.flow),
        ..status.clone()
    };
    Ok(Json(FlowPage { total: found.len(), flows: page.map(named).collect() }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct EventQuery {
    tunnel: Option<String>,
    /// Only events of the last so many seconds.
    #[param(inline)]
    since_secs: Option<Whole>,
    /// Only events with a lower `id`, for the page before.
    #[param(inline)]
    before: Option<Whole>,
    /// The newest so many. By default 100.
    #[param(maximum = 1000)]
    limit: Option<usize>,
}

/// What has happened, also before a restart.
#[utoipa::path(get, path = "/api/v1/events", tag = "status", params(EventQuery),
    responses((status = 200, description = "The events, oldest first.", body = [Event])))]
async fn events(
    State(gateway): State<Gateway>,
    Query(query): Query<EventQuery>,
) -> Result<Json<Vec<Event>>, ApiError> {
    let limit = at_most("limit", query.limit, DEFAULT_PAGE, MAX_PAGE)?;
    let from_ms = query.since_secs.map_or(0, |secs| unix_time_ms().saturating_sub(secs.0 * 1000));
    Ok(Json(gateway.journal().newest(limit, |event| {
        event.time_ms >= from_ms
            && query.before.is_none_or(|id| event.id < id.0)
            && (query.tunnel.is_none() || query.tunnel == event.tunnel)
    })))
}

/// New events as they happen, as server-sent events. Each one's data is an `Event`.
#[utoipa::path(get, path = "/api/v1/events/stream", tag = "status",
    params(("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "Start after this event, not from now.")),
    responses((status = 200, description = "An endless stream.", body = String, content_type = "text/event-stream")))]
async fn event_stream(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<sse::Event, Infallible>>>, ApiError> {
    let newest = gateway.journal().subscribe();
    let seen = match headers.get("last-event-id") {
        Some(id) => id.to_str().ok().and_then(|id| id.parse().ok()),
        None => Some(u64::MAX),
    };
    let seen: u64 =
        seen.ok_or(ApiError::new(StatusCode::BAD_REQUEST, "Last-Event-ID: write an event's id"))?;
    let seen = seen.min(*newest.borrow());
    // A slow reader has no queue of its own: it only falls behind in the journal.
    let batches = stream::unfold((gateway, newest, seen), |(gateway, mut newest, seen)| async move {
        newest.wait_for(|&id| id > seen).await.ok()?;
        let batch = gateway.journal().after(seen, DEFAULT_PAGE);
        let seen = batch.last()?.id;
        Some((stream::iter(batch), (gateway, newest, seen)))
    });
    let frame = |event: Event| sse::Event::default().id(event.id.to_string()).json_data(event);
    Ok(Sse::new(batches.flatten().map(move |event| Ok(frame(event).expect("an event is plain data"))))
        .keep_alive(KeepAlive::new()))
}
