//! Lets the API put a test load on a tunnel's paths.

use std::time::Duration;

use farqp_engine::tunnel::{PathStats, TestLoad};
use serde::Serialize;
use utoipa::ToSchema;

use super::Gateway;
use crate::worker::{Stopped, merged};

/// A load ends by itself unless it is asked for again, so a caller that dies leaves none behind.
const LEASE: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, ToSchema)]
pub struct LoadReading {
    /// When the paths were read, on a clock that never steps.
    pub clock_secs: f64,
    /// All of the tunnel's paths, in the config's order.
    pub paths: Vec<PathStats>,
}

impl Gateway {
    /// `None` if there is no such tunnel.
    pub async fn set_test_load(
        &self,
        tunnel: &str,
        paths: Vec<usize>,
        source_ports: Option<u8>,
    ) -> Result<Option<LoadReading>, Stopped> {
        let running = self.0.running.lock().await;
        let Some(id) =
            running.tunnels.iter().find(|known| known.config.name.as_str() == tunnel).map(|known| known.id)
        else {
            return Ok(None);
        };
        let readings = self.0.workers.call(move |data_path, now| {
            data_path.engine.set_test_load(now, id, &paths, TestLoad { until: now + LEASE, source_ports })
        });
        let paths = merged(readings.await?);
        Ok(Some(LoadReading { clock_secs: running.started.elapsed().as_secs_f64(), paths }))
    }
}
