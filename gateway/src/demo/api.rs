//! Lets the dashboard read the demo's figures and change its WAN.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use tokio::sync::watch;

use super::{Conditions, Readings};
use crate::api::ApiError;

#[derive(Clone)]
pub struct Controls {
    pub conditions: watch::Sender<Conditions>,
    pub readings: watch::Receiver<Readings>,
}

#[derive(Serialize)]
pub struct Demo {
    pub conditions: Conditions,
    #[serde(flatten)]
    pub readings: Readings,
}

impl Controls {
    pub fn now(&self) -> Demo {
        Demo { conditions: *self.conditions.borrow(), readings: *self.readings.borrow() }
    }
}

pub fn routes(controls: Controls) -> Router {
    Router::new().route("/api/v1/demo", get(read).put(change)).with_state(controls)
}

async fn read(State(controls): State<Controls>) -> Json<Demo> {
    Json(controls.now())
}

async fn change(
    State(controls): State<Controls>,
    Json(conditions): Json<Conditions>,
) -> Result<Json<Demo>, ApiError> {
    conditions.check().map_err(|advice| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, advice))?;
    controls.conditions.send_replace(conditions);
    Ok(Json(controls.now()))
}
