//! Serves `farqp drain`.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use crate::supervisor::Gateway;

pub fn routes() -> OpenApiRouter<Gateway> {
    OpenApiRouter::new().routes(routes!(set_draining))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Drain {
    draining: bool,
}

#[derive(Serialize, ToSchema)]
struct DrainState {
    draining: bool,
    /// Flows with packets acknowledged here and not yet confirmed. At 0, while draining, a restart is safe.
    flows_ahead: usize,
}

/// Begins or cancels a drain. Repeat it to follow the progress.
#[utoipa::path(put, path = "/api/v1/drain", tag = "health", request_body = Drain,
    responses((status = 200, description = "How far the drain has come.", body = DrainState)))]
async fn set_draining(
    State(gateway): State<Gateway>,
    Json(drain): Json<Drain>,
) -> Result<Json<DrainState>, ApiError> {
    let status = gateway.set_draining(drain.draining).await?;
    Ok(Json(DrainState { draining: status.gateway.draining, flows_ahead: status.flows_ahead() }))
}
