//! Serves the dashboard's files, which are built into the binary and hold no data.

use axum::http::header;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;

/// Pairs each file's address with its media type and its text.
macro_rules! files {
    ($($kind:literal: $($path:literal),+;)+) => {
        &[$($((concat!("/ui/", $path), $kind, include_str!(concat!("../../../ui/", $path))),)+)+]
    };
}

const INDEX: (&str, &str, &str) = ("/", "text/html; charset=utf-8", include_str!("../../../ui/index.html"));
const FILES: &[(&str, &str, &str)] = files! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "styles/base.css", "styles/charts.css", "styles/views.css";
    "text/javascript; charset=utf-8":
        "src/api.js", "src/chart.js", "src/dom.js", "src/format.js", "src/history.js", "src/main.js",
        "src/notices.js", "src/parts.js", "src/poll.js", "src/schema.js", "src/sign-in.js", "src/theme.js",
        "src/views/config.js", "src/views/config-form.js", "src/views/demo.js", "src/views/events.js",
        "src/views/filter.js", "src/views/flows.js", "src/views/hosts.js", "src/views/overview.js",
        "src/views/reference.js", "src/views/tunnel.js";
};

/// What the page must know before its first call.
#[derive(Clone, Copy, Serialize)]
pub struct About {
    pub is_demo: bool,
    pub reads_need_token: bool,
}

pub fn routes(about: About) -> Router {
    let router = Router::new().route("/ui/about.json", get(Json(about)));
    FILES.iter().chain([&INDEX]).fold(router, |router, &(address, kind, text)| {
        router.route(address, get(([(header::CONTENT_TYPE, kind)], text)))
    })
}
