//! `farqp close-routes` and `farqp remove-routes`: the closed routing while no gateway runs.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use farqp_io::Routing;

use crate::config::ConfigFile;
use crate::supervisor::{check_remote_prefixes, claim_machine};

/// Needs no key and no interface, so that it can run before the network is up.
pub async fn close(config: &Path) -> anyhow::Result<ExitCode> {
    let file = ConfigFile::load(config)?;
    let routing = Routing::connect()?;
    check_remote_prefixes(&file.config, &routing.view("").await?).map_err(|problem| file.locate(&problem))?;
    routing
        .close(&file.config.remote_prefixes())
        .await
        .context("can't add routes, which needs CAP_NET_ADMIN")?;
    Ok(ExitCode::SUCCESS)
}

pub async fn remove() -> anyhow::Result<ExitCode> {
    // Holding the device shows that no gateway is running, which would only put them back.
    let (_device, routing) = claim_machine().await?;
    routing.remove().await.context("can't remove the routes")?;
    Ok(ExitCode::SUCCESS)
}
