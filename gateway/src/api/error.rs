//! Errors as `application/problem+json` (RFC 9457).

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::supervisor::Refusal;
use crate::worker::Stopped;

pub const PROBLEM_JSON: &str = "application/problem+json";
/// axum's own refusals are a line of text.
const MAX_REJECTION_BYTES: usize = 4096;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct ApiError {
    status: u16,
    title: String,
    /// What is wrong, and what to do.
    detail: String,
    /// The place in the config, such as `tunnel[0].path[1].remote`.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { status: status.as_u16(), title, detail: detail.into(), field: None }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("made from a StatusCode");
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match &refusal {
            Refusal::Invalid(problem) => {
                let error = Self::new(StatusCode::UNPROCESSABLE_ENTITY, &problem.message);
                return Self { field: Some(problem.field.to_string()), ..error };
            }
            Refusal::Stale => StatusCode::PRECONDITION_FAILED,
            Refusal::NotFound(_) => StatusCode::NOT_FOUND,
            Refusal::Conflict(_) => StatusCode::CONFLICT,
            Refusal::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, refusal.to_string())
    }
}

impl From<Stopped> for ApiError {
    fn from(stopped: Stopped) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, stopped.to_string())
    }
}

/// Gives the errors that axum makes by itself, such as 404, 405 and 413, the same form as ours.
pub async fn as_problem(response: Response) -> Response {
    let is_ours = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == PROBLEM_JSON);
    if is_ours || !response.status().is_client_error() {
        return response;
    }
    let (parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, MAX_REJECTION_BYTES).await.unwrap_or_default();
    let detail = match String::from_utf8_lossy(&text) {
        text if text.is_empty() => "/api/v1/openapi.json lists what can be asked".into(),
        text => text,
    };
    let mut problem = ApiError::new(parts.status, detail).into_response();
    problem
        .headers_mut()
        .extend(parts.headers.get(header::ALLOW).map(|allow| (header::ALLOW, allow.clone())));
    problem
}
