//! Reads and changes the config: all of it, one tunnel, or one path.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, header};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, IntoResponses};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ApiError;
use crate::config::{self, Config, Tunnel};
use crate::supervisor::{Change, ChangeReport, Gateway, Refusal};

const MAX_PROBATION_SECS: u32 = 3600;

pub fn routes() -> OpenApiRouter<Gateway> {
    OpenApiRouter::new()
        .routes(routes!(read_config, replace_config))
        .routes(routes!(confirm))
        .routes(routes!(roll_back))
        .routes(routes!(add_tunnel))
        .routes(routes!(read_tunnel, replace_tunnel, remove_tunnel))
        .routes(routes!(add_path))
        .routes(routes!(read_path, replace_path, remove_path))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ChangeOptions {
    /// Check the change and list what it would disturb, but don't make it.
    #[serde(default)]
    dry_run: bool,
    /// Undo the change after this many seconds, or at a restart, unless it is confirmed.
    #[param(minimum = 1, maximum = 3600)]
    confirm_within_secs: Option<u32>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header, names("If-Match"))]
struct IfMatch(
    /// The config's `ETag` when it was read. Without it the change is made whatever came between.
    Option<String>,
);

impl<S: Send + Sync> FromRequestParts<S> for Change {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let bad = |detail| ApiError::new(StatusCode::BAD_REQUEST, detail);
        let Query(options) =
            Query::<ChangeOptions>::try_from_uri(&parts.uri).map_err(|error| bad(error.body_text()))?;
        if options.confirm_within_secs.is_some_and(|secs| !(1..=MAX_PROBATION_SECS).contains(&secs)) {
            return Err(bad(format!("confirm_within_secs: write 1 to {MAX_PROBATION_SECS}")));
        }
        let IfMatch(tags) =
            IfMatch(parts.headers.get(header::IF_MATCH).map(|tags| tags.to_str().unwrap_or_default().into()));
        Ok(Self {
            if_match: tags
                .filter(|tags| tags != "*")
                .map(|tags| tags.split(',').map(|tag| tag.trim().into()).collect()),
            dry_run: options.dry_run,
            probation: options.confirm_within_secs.map(|secs| Duration::from_secs(secs.into())),
        })
    }
}

/// Every answer about the config carries the whole config's tag.
type Tagged<T> = ([(HeaderName, String); 1], Json<T>);
type Changed = Result<Tagged<ChangeReport>, ApiError>;

#[derive(IntoResponses)]
#[expect(dead_code, reason = "describes the answers to a change in OpenAPI")]
enum ChangeAnswers {
    /// The change was made, or in a dry run could be.
    #[response(status = 200, headers(("ETag" = String)))]
    Done(ChangeReport),
    /// Another change is on probation, or the file was edited and not yet loaded.
    #[response(status = 409, content_type = "application/problem+json")]
    Conflict(ApiError),
    /// `If-Match` is stale.
    #[response(status = 412, content_type = "application/problem+json")]
    Stale(ApiError),
    /// The config would be wrong. `field` says where.
    #[response(status = 422, content_type = "application/problem+json")]
    Invalid(ApiError),
}

async fn change(
    gateway: Gateway,
    how: Change,
    edit: impl FnOnce(&mut Value) -> Result<(), Refusal> + Send + 'static,
) -> Changed {
    // In a task of its own, so that a caller who hangs up can't leave the change half made.
    let report = tokio::spawn(async move { gateway.change(how, edit).await })
        .await
        .expect("a change doesn't panic")?;
    Ok(([(header::ETAG, report.etag.clone())], Json(report)))
}

async fn read(
    gateway: Gateway,
    pick: impl FnOnce(&mut Value) -> Result<Value, Refusal>,
) -> Result<Tagged<Value>, ApiError> {
    let (config, etag) = gateway.config().await;
    Ok(([(header::ETAG, etag)], Json(pick(&mut config.to_json())?)))
}

fn list<'a>(table: &'a mut Value, key: &str) -> &'a mut Vec<Value> {
    table[key].as_array_mut().expect("the running config has this list")
}

fn tunnel_index(config: &mut Value, name: &str) -> Result<usize, Refusal> {
    let index = list(config, "tunnel").iter().position(|tunnel| tunnel["name"] == name);
    index.ok_or_else(|| Refusal::NotFound(format!("there is no tunnel {name:?}")))
}

fn tunnel<'a>(config: &'a mut Value, name: &str) -> Result<&'a mut Value, Refusal> {
    let index = tunnel_index(config, name)?;
    Ok(&mut config["tunnel"][index])
}

/// The paths of a tunnel that has one at `index`.
fn paths<'a>(config: &'a mut Value, name: &str, index: usize) -> Result<&'a mut Vec<Value>, Refusal> {
    Some(list(tunnel(config, name)?, "path"))
        .filter(|paths| index < paths.len())
        .ok_or_else(|| Refusal::NotFound(format!("tunnel {name:?} has no path {index}; they count from 0")))
}

/// The running config, in the file's structure.
#[utoipa::path(get, path = "/api/v1/config", tag = "config",
    responses((status = 200, description = "The config.", body = Config, headers(("ETag" = String)))))]
async fn read_config(State(gateway): State<Gateway>) -> Result<Tagged<Value>, ApiError> {
    read(gateway, |config| Ok(config.take())).await
}

/// Replaces the config. File paths and `api` must stay as they are.
#[utoipa::path(put, path = "/api/v1/config", tag = "config",
    params(ChangeOptions, IfMatch), request_body = Config, responses(ChangeAnswers))]
async fn replace_config(State(gateway): State<Gateway>, how: Change, Json(new): Json<Value>) -> Changed {
    change(gateway, how, |config| {
        *config = new;
        Ok(())
    })
    .await
}

/// Keeps and saves the change that is on probation.
#[utoipa::path(post, path = "/api/v1/config/confirm", tag = "config", responses((status = 204, description = "Saved.")))]
async fn confirm(State(gateway): State<Gateway>) -> Result<StatusCode, ApiError> {
    gateway.confirm().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Undoes the change that is on probation.
#[utoipa::path(post, path = "/api/v1/config/rollback", tag = "config", responses((status = 204, description = "Undone.")))]
async fn roll_back(State(gateway): State<Gateway>) -> Result<StatusCode, ApiError> {
    tokio::spawn(async move { gateway.roll_back().await }).await.expect("a change doesn't panic")?;
    Ok(StatusCode::NO_CONTENT)
}

/// Adds a tunnel.
#[utoipa::path(post, path = "/api/v1/config/tunnels", tag = "config",
    params(ChangeOptions, IfMatch), request_body = Tunnel, responses(ChangeAnswers))]
async fn add_tunnel(State(gateway): State<Gateway>, how: Change, Json(new): Json<Value>) -> Changed {
    change(gateway, how, |config| {
        list(config, "tunnel").push(new);
        Ok(())
    })
    .await
}

/// One tunnel's config.
#[utoipa::path(get, path = "/api/v1/config/tunnels/{name}", tag = "config", params(("name" = String, Path, example = "b")),
    responses((status = 200, description = "The tunnel's config.", body = Tunnel, headers(("ETag" = String)))))]
async fn read_tunnel(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
) -> Result<Tagged<Value>, ApiError> {
    read(gateway, |config| Ok(tunnel(config, &name)?.take())).await
}

/// Replaces one tunnel's config. Its flows go on unless `peer_key` changes.
#[utoipa::path(put, path = "/api/v1/config/tunnels/{name}", tag = "config",
    params(("name" = String, Path, example = "b"), ChangeOptions, IfMatch), request_body = Tunnel, responses(ChangeAnswers))]
async fn replace_tunnel(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
    how: Change,
    Json(new): Json<Value>,
) -> Changed {
    change(gateway, how, move |config| tunnel(config, &name).map(|old| *old = new)).await
}

/// Removes a tunnel, and with it the routes to its prefixes.
#[utoipa::path(delete, path = "/api/v1/config/tunnels/{name}", tag = "config",
    params(("name" = String, Path, example = "b"), ChangeOptions, IfMatch), responses(ChangeAnswers))]
async fn remove_tunnel(State(gateway): State<Gateway>, Path(name): Path<String>, how: Change) -> Changed {
    change(gateway, how, move |config| {
        tunnel_index(config, &name).map(|index| drop(list(config, "tunnel").remove(index)))
    })
    .await
}

/// Adds a path to a tunnel.
#[utoipa::path(post, path = "/api/v1/config/tunnels/{name}/paths", tag = "config",
    params(("name" = String, Path, example = "b"), ChangeOptions, IfMatch), request_body = config::Path, responses(ChangeAnswers))]
async fn add_path(
    State(gateway): State<Gateway>,
    Path(name): Path<String>,
    how: Change,
    Json(new): Json<Value>,
) -> Changed {
    change(gateway, how, move |config| tunnel(config, &name).map(|tunnel| list(tunnel, "path").push(new)))
        .await
}

/// One path's config. Paths count from 0, in the config's order.
#[utoipa::path(get, path = "/api/v1/config/tunnels/{name}/paths/{index}", tag = "config",
    params(("name" = String, Path, example = "b"), ("index" = usize, Path, maximum = 63)),
    responses((status = 200, description = "The path's config.", body = config::Path, headers(("ETag" = String)))))]
async fn read_path(
    State(gateway): State<Gateway>,
    Path((name, index)): Path<(String, usize)>,
) -> Result<Tagged<Value>, ApiError> {
    read(gateway, |config| Ok(paths(config, &name, index)?[index].take())).await
}

/// Replaces one path's config.
#[utoipa::path(put, path = "/api/v1/config/tunnels/{name}/paths/{index}", tag = "config",
    params(("name" = String, Path, example = "b"), ("index" = usize, Path, maximum = 63), ChangeOptions, IfMatch),
    request_body = config::Path, responses(ChangeAnswers))]
async fn replace_path(
    State(gateway): State<Gateway>,
    Path((name, index)): Path<(String, usize)>,
    how: Change,
    Json(new): Json<Value>,
) -> Changed {
    change(gateway, how, move |config| paths(config, &name, index).map(|paths| paths[index] = new)).await
}

/// Removes a path. What was in flight on it is sent again on the others.
#[utoipa::path(delete, path = "/api/v1/config/tunnels/{name}/paths/{index}", tag = "config",
    params(("name" = String, Path, example = "b"), ("index" = usize, Path, maximum = 63), ChangeOptions, IfMatch), responses(ChangeAnswers))]
async fn remove_path(
    State(gateway): State<Gateway>,
    Path((name, index)): Path<(String, usize)>,
    how: Change,
) -> Changed {
    change(gateway, how, move |config| paths(config, &name, index).map(|paths| drop(paths.remove(index))))
        .await
}
