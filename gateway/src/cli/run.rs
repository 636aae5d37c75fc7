//! `farqp run`: the gateway as a process, with its logs and signals.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;

use anyhow::bail;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use crate::api::Server;
use crate::config::ConfigFile;
use crate::{Gateway, LanAccess, demo};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Write each log line as JSON; RUST_LOG sets the level
    #[arg(long)]
    log_json: bool,
}

pub async fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut stop = pin!(stop_signal()?);
    let mut hangup = signal(SignalKind::hangup())?;
    start_logging(LevelFilter::INFO, args.log_json);

    // Whatever can fail comes before the first route is touched.
    let file = ConfigFile::load(&args.config)?;
    let lan = LanAccess::kernel().await?;
    let server = Server::bind(&file).await?;
    let gateway = Gateway::start_with(file, lan).await?;
    tracing::info!("the API is at {}", server.url());
    tokio::spawn(server.serve(gateway.clone(), axum::Router::new()));
    notify_systemd(NotifyState::Ready);

    loop {
        tokio::select! {
            () = &mut stop => break,
            _ = hangup.recv() => gateway.reload().await,
            () = gateway.ended() => bail!("the data path has stopped"),
        }
    }
    notify_systemd(NotifyState::Stopping);
    gateway.stop().await?;
    Ok(ExitCode::SUCCESS)
}

/// Does nothing without systemd.
fn notify_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("can't tell systemd how the gateway stands: {error}");
    }
}

pub async fn demo(args: demo::Args) -> anyhow::Result<ExitCode> {
    // Log lines would break up the live view, and the dashboard has the events.
    start_logging(LevelFilter::ERROR, false);
    demo::run(args, stop_signal()?).await?;
    Ok(ExitCode::SUCCESS)
}

/// Catches SIGTERM and SIGINT from this call on.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn start_logging(level: LevelFilter, json: bool) {
    // Libraries log errors only: netlink-packet-route warns of every attribute that is newer than it is.
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(format!("error,farqp={level}")));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(io::stderr);
    if json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(io::stderr().is_terminal()).init();
    }
}
