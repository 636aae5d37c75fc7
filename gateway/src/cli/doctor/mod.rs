//! `farqp doctor`: checks the machine and the running gateway, and says what mends each fault.

mod bundle;
mod gateway;
mod machine;

use std::path::PathBuf;
use std::process::ExitCode;

use farqp_client::Check;
use serde_json::json;

use super::client::{Client, ClientArgs};
use super::table::{Format, items};
use super::{EXIT_UNHEALTHY, block_on};
use crate::config::ConfigFile;
use machine::Machine;

#[derive(clap::Args)]
pub struct Args {
    /// Also write the checks, status, config, flows and events to one file, without keys, tokens or payload
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let client = Client::new(&args.client);
    let ask = |client: &Client| {
        anyhow::Ok([client.get("/api/v1/status", &[])?, client.get("/api/v1/tunnels", &[])?])
    };
    let running = client.as_ref().map_err(|error| format!("{error:#}"));
    let running = running.and_then(|client| ask(client).map_err(|error| format!("{error:#}")));

    let mut checks = Vec::new();
    match args.client.config.as_deref().map(ConfigFile::load).transpose()? {
        Some(file) => checks.extend(block_on(Machine::inspect(running.is_ok()))?.check(&file.config)),
        None => checks.push(Check::warning("machine", "not checked; run this on the gateway, with --config")),
    }
    match &running {
        Ok([status, tunnels]) => checks.extend(gateway::check(status, items(tunnels))),
        Err(error) => checks.push(Check::error("gateway", error)),
    }

    args.format
        .print(&json!(checks), |_| checks.iter().map(Check::to_string).collect::<Vec<_>>().join("\n"))?;
    if let Some(path) = &args.bundle {
        bundle::write(path, &checks, client.as_ref().ok().filter(|_| running.is_ok()))?;
        eprintln!("wrote {path:?}");
    }
    let has_failed = checks.iter().any(Check::is_error);
    Ok(if has_failed { EXIT_UNHEALTHY.into() } else { ExitCode::SUCCESS })
}
