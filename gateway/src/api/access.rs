//! Decides who may ask what.
//!
//! Writes always need the token. On loopback, reads need none, but must name a loopback host, which
//! keeps out a web page that has pointed its own name at 127.0.0.1. Elsewhere everything needs a token.
//! A host's token reaches only that host's agent routes.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::RequestExt;
use axum::extract::{MatchedPath, RawPathParams, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use farqp_client::read_token;

use super::ApiError;
use super::hosts::AGENT_ROUTES;
use crate::config::{ConfigFile, Field};
use crate::supervisor::Gateway;
use crate::{files, keys};

pub struct Access {
    pub on_loopback: bool,
    /// Read for each request, so that a token can be replaced without a restart.
    token_file: PathBuf,
    read_token_file: PathBuf,
}

impl Access {
    /// Creates the token files that are needed and missing.
    pub fn prepare(file: &ConfigFile) -> anyhow::Result<Self> {
        let api = &file.config.api;
        let (token_file, read_token_file) =
            (file.resolve(&api.token_file), file.resolve(&api.read_token_file));
        let ensure = |key, path| {
            ensure_token(path).map_err(|message| file.locate(&Field::top("api").key(key).problem(message)))
        };
        ensure("token_file", &token_file)?;
        if !api.is_on_loopback() {
            ensure("read_token_file", &read_token_file)?;
        }
        Ok(Self { on_loopback: api.is_on_loopback(), token_file, read_token_file })
    }

    fn check_origin(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let host = text(headers, header::HOST).unwrap_or_default();
        if self.on_loopback && !is_loopback(host) {
            return Err(ApiError::new(StatusCode::FORBIDDEN, "call this API as localhost or 127.0.0.1"));
        }
        let is_ours =
            |origin: &str| origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host));
        if text(headers, header::ORIGIN).is_some_and(|origin| !is_ours(origin)) {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "pages of another origin may not call this API",
            ));
        }
        Ok(())
    }

    fn check_token(&self, headers: &HeaderMap, is_read: bool) -> Result<(), ApiError> {
        let bearer = bearer(headers);
        let holds = |path| {
            let equal =
                |given: &str, token: String| verify_slices_are_equal(given.as_bytes(), token.as_bytes());
            bearer.is_some_and(|given| read_token(path).is_ok_and(|token| equal(given, token).is_ok()))
        };
        if (is_read && self.on_loopback) || holds(&self.token_file) {
            Ok(())
        } else if !holds(&self.read_token_file) {
            let advice = "send `Authorization: Bearer` with the contents of the gateway's token file";
            Err(ApiError::new(StatusCode::UNAUTHORIZED, advice))
        } else if is_read {
            Ok(())
        } else {
            Err(ApiError::new(StatusCode::FORBIDDEN, "this token may only read"))
        }
    }
}

/// Around everything, the pages that hold no data included.
pub async fn require_own_origin(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    access.check_origin(request.headers())?;
    Ok(next.run(request).await)
}

pub async fn require_token(
    State((access, gateway)): State<(Arc<Access>, Gateway)>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    match bearer(request.headers()).and_then(|token| gateway.hosts().holder_of(token)) {
        Some(host) => check_agent(&mut request, &host).await?,
        None => access.check_token(request.headers(), request.method().is_safe())?,
    }
    Ok(next.run(request).await)
}

async fn check_agent(request: &mut Request, host: &str) -> Result<(), ApiError> {
    let route = request.extensions().get::<MatchedPath>();
    let is_for_agents = route.is_some_and(|route| AGENT_ROUTES.contains(&route.as_str()));
    let parameters = request.extract_parts::<RawPathParams>().await;
    if is_for_agents && parameters.is_ok_and(|parameters| parameters.iter().eq([("name", host)])) {
        return Ok(());
    }
    Err(ApiError::new(StatusCode::FORBIDDEN, format!("this token may only report about the host {host:?}")))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Any port passes, since an SSH tunnel may change it.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

pub fn new_token() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(keys::random::<32>())
}

fn ensure_token(path: &Path) -> Result<(), String> {
    if !path.exists() {
        match files::create_secret(path, new_token() + "\n") {
            // Another gateway with the same folder was quicker.
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(format!(
                    "can't create {path:?}: {}; write a place that can be written",
                    error.kind()
                ));
            }
            _ => {}
        }
    }
    read_token(path)
        .map(drop)
        .map_err(|error| format!("can't use {path:?}: {error}; remove it to get a new one"))
}
