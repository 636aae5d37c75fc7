//! The API's description, with what all of its operations have in common.

use axum::Router;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, Response};
use utoipa_axum::router::OpenApiRouter;

use super::ApiError;
use super::error::PROBLEM_JSON;
use crate::supervisor::{ChangeReport, Gateway};

#[derive(OpenApi)]
#[openapi(
    info(title = "farqp", description = "Watches and configures one WAN RDMA gateway."),
    components(schemas(ApiError, ChangeReport)),
    security((), ("token" = [])),
)]
struct Base;

pub fn described(
    parts: impl IntoIterator<Item = OpenApiRouter<Gateway>>,
) -> (Router<Gateway>, utoipa::openapi::OpenApi) {
    let whole = parts.into_iter().fold(OpenApiRouter::with_openapi(Base::openapi()), OpenApiRouter::merge);
    let (router, mut description) = whole.split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);

    let problem = Response::builder()
        .description("The request was refused, and nothing has changed.")
        .content(PROBLEM_JSON, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for item in description.paths.paths.values_mut() {
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    (router, description)
}
