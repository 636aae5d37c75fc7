//! `farqp-agent run`: answers probes, probes other agents, and reports to the gateway.

mod door;
mod reporter;
mod rounds;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use farqp_client::text::printable;
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::gateway::Gateway;
use crate::handshake::Secret;
use crate::host::{Choice, Host};
use crate::probe::Prober;
use crate::verbs::Nic;
use door::Door;
use reporter::Reporter;
use rounds::Results;

/// What one trusted caller can make this host register.
const MAX_SESSION_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let config = Config::load(&args.config)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(run(config));
    // Probes in progress end with the process, and the kernel frees their QPs.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Any fault ends the start. Later ones are logged, and outlasted.
async fn run(config: Config) -> Result<()> {
    let choice = Choice { device: config.device.clone(), gid_index: None };
    config.secret_file.as_deref().map(Secret::load).transpose()?;
    let gateway = config.gateway.clone().map(Gateway::new).transpose()?;
    Host::survey(&choice)?.gids()?;
    let results = Results::default();
    let reporter = gateway.clone().map(|gateway| Reporter::start(gateway, choice.clone(), results.clone()));
    let reporter = reporter.transpose()?;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    if let Some((address, secret_file)) = config.listen().zip(config.secret_file.clone()) {
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("can't listen on {address}"))?;
        log(format!("answering probes on {}", listener.local_addr()?));
        let serve = |stream| farqp_verify::serve::<Nic>(stream, None, MAX_SESSION_BYTES);
        tokio::spawn(Door { trust: config.trust, secret_file, serve }.keep(listener));
    }
    if let Some(secret_file) = config.secret_file {
        let prober = Prober { secret_file, choice, gateway };
        let interval = Duration::from_secs(config.probe_interval_secs.into());
        for remote in config.probe {
            let (prober, results) = (prober.clone(), results.clone());
            thread::spawn(move || rounds::keep_probing(&prober, remote, interval, &results));
        }
    }
    if let Some(reporter) = reporter {
        thread::spawn(move || reporter.keep_reporting());
    }
    sd_notify::notify(&[NotifyState::Ready]).context("can't notify systemd")?;
    log("running");
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// One line, whatever a peer has put into it. A full or closed log must not end a thread.
fn log(message: impl AsRef<str>) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{}", printable(message.as_ref()));
}
