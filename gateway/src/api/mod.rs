//! The HTTP API.

mod access;
mod certificate;
mod config;
mod dashboard;
mod drain;
mod error;
mod hosts;
mod load;
mod metrics;
mod openapi;
mod server;
mod telemetry;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderName, HeaderValue, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};

use crate::supervisor::Gateway;
use access::Access;
pub use certificate::certificate_path;
pub use error::ApiError;
pub use farqp_client::read_token;
pub use server::Server;

const MAX_BODY_BYTES: usize = 1 << 20;

/// Pages load nothing from elsewhere, can't be framed, and run no script that isn't a file of ours.
const SAFETY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// `extra` holds the demo's routes, if any, and gets the same access rules as the rest.
fn router(gateway: Gateway, access: Arc<Access>, extra: Router) -> Router {
    let (api, description) = openapi::described([
        telemetry::routes(),
        config::routes(),
        hosts::routes(),
        load::routes(),
        drain::routes(),
        metrics::routes(),
    ]);
    let about = dashboard::About { is_demo: extra.has_routes(), reads_need_token: !access.on_loopback };
    api.with_state(gateway.clone())
        .route("/api/v1/openapi.json", get(Json(description)))
        .merge(extra)
        .layer(from_fn_with_state((access.clone(), gateway), access::require_token))
        // Pages that hold no data go here, so that a browser can load the one that asks for the token.
        .merge(dashboard::routes(about))
        .layer(from_fn_with_state(access, access::require_own_origin))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(error::as_problem))
        .layer(map_response(add_safety_headers))
}

async fn add_safety_headers(mut response: Response) -> Response {
    response
        .headers_mut()
        .extend(SAFETY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
