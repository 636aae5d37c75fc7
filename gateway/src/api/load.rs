//! Serves the test load behind `farqp netcheck` and `farqp bench`.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use farqp_engine::tunnel::MAX_SOURCE_PORTS;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use super::telemetry::no_tunnel;
use crate::supervisor::{Gateway, LoadReading};

pub fn routes() -> OpenApiRouter<Gateway> {
    OpenApiRouter::new().routes(routes!(set_load))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Load {
    /// Indexes in the config's order, from 0. The load is taken off every other path.
    #[schema(value_type = Vec<u8>)]
    paths: Vec<u8>,
    /// Sprays over this many source ports meanwhile, real traffic included.
    #[schema(minimum = 1, maximum = 64)]
    source_ports: Option<u8>,
}

/// Fills with padding what real traffic leaves of these paths, for the next two seconds.
#[utoipa::path(put, path = "/api/v1/tunnels/{name}/load", tag = "measure", params(("name" = String, Path)),
    request_body = Load, responses((status = 200, description = "The paths at this moment.", body = LoadReading)))]
async fn set_load(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
    Json(load): Json<Load>,
) -> Result<Json<LoadReading>, ApiError> {
    if load.source_ports.is_some_and(|ports| !(1..=MAX_SOURCE_PORTS).contains(&ports)) {
        let advice = format!("source_ports: write 1 to {MAX_SOURCE_PORTS}");
        return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, advice));
    }
    let count = gateway.status().tunnel(&name).ok_or_else(|| no_tunnel(&name))?.wan.paths.len();
    let paths: Vec<usize> = load.paths.into_iter().map(usize::from).collect();
    if let Some(index) = paths.iter().find(|&&index| index >= count) {
        let advice = format!("tunnel {name:?} has no path {index}; they count from 0");
        return Err(ApiError::new(StatusCode::NOT_FOUND, advice));
    }
    gateway.set_test_load(&name, paths, load.source_ports).await?.map(Json).ok_or_else(|| no_tunnel(&name))
}
