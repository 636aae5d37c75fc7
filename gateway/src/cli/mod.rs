//! The command line.

mod check;
mod client;
mod doctor;
mod drain;
mod events;
mod flows;
mod hosts;
mod init;
mod measure;
mod routes;
mod run;
mod status;
mod table;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use farqp_client::EXIT_UNHEALTHY;

use crate::demo;
use crate::keys::PrivateKey;

#[derive(Parser)]
#[command(name = "farqp", version, about = "Carries RDMA between data centers")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See two gateways carry RDMA over an emulated lossy WAN; needs no root and no hardware
    Demo(demo::Args),
    /// Write a new site's key and config, and print the block to add to other sites' configs
    Init(init::Args),
    /// Write a private key, and print the public key to give to other sites
    Keygen {
        /// The file to create; an existing one is never overwritten
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Check a config and its key, and print what they amount to
    Check(check::Args),
    /// Run the gateway; SIGHUP reloads its config and key, SIGTERM drains and stops it
    Run(run::Args),
    /// Show each tunnel and path; exits with 3 if a tunnel is down
    Status(status::Args),
    /// Exit with 0 if /healthz says that the gateway runs; for keepalived and containers
    Health(client::ClientArgs),
    /// Settle all that was acknowledged here, and say when it is safe to restart
    Drain(drain::Args),
    /// Drop traffic for a config's remote prefixes until the gateway runs; for use at boot
    CloseRoutes {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Show each flow, and what keeps it from going faster
    Flows(flows::Args),
    /// Show the hosts that have an agent, or add or remove one
    Hosts(hosts::Args),
    /// Show what has happened, also before a restart
    Events(events::Args),
    /// Check the machine and the gateway, and say what mends each fault; exits with 3 on an error
    Doctor(doctor::Args),
    /// Measure each path of a tunnel: RTT, loss, MTU and capacity; exits with 3 if one is down
    Netcheck(measure::netcheck::Args),
    /// Measure a tunnel's rate with test traffic that yields to real traffic
    Bench(measure::bench::Args),
    /// Remove the rules and routes that keep remote prefixes closed after the gateway has stopped
    RemoveRoutes,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages, one for each command
    Man {
        /// The folder, such as /usr/local/share/man/man1; it is created when missing
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
}

/// Exits with 1 after an error, and with 2 after wrong arguments.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Demo(args) => block_on(run::demo(args)),
        Command::Init(args) => block_on(init::main(args)),
        Command::Health(args) => health(&args),
        Command::Drain(args) => drain::main(&args),
        Command::Keygen { out } => keygen(&out),
        Command::Check(args) => check::main(&args),
        Command::Run(args) => block_on(run::main(args)),
        Command::Status(args) => status::main(&args),
        Command::RemoveRoutes => block_on(routes::remove()),
        Command::CloseRoutes { config } => block_on(routes::close(&config)),
        Command::Flows(args) => flows::main(&args),
        Command::Hosts(args) => hosts::main(&args),
        Command::Events(args) => events::main(&args),
        Command::Doctor(args) => doctor::main(&args),
        Command::Netcheck(args) => measure::netcheck::main(&args),
        Command::Bench(args) => measure::bench::main(&args),
        Command::Completions { shell } => completions(shell),
        Command::Man { out } => man_pages(&out),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough is no error of ours.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("{error:#}");
        ExitCode::FAILURE
    })
}

fn keygen(out: &Path) -> anyhow::Result<ExitCode> {
    let key = PrivateKey::generate();
    key.save(out)?;
    writeln!(io::stdout(), "{}", key.public())?;
    Ok(ExitCode::SUCCESS)
}

fn health(args: &client::ClientArgs) -> anyhow::Result<ExitCode> {
    client::Client::new(args)?.probe("/healthz").map(|()| ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // Into memory first, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "farqp", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn man_pages(out: &Path) -> anyhow::Result<ExitCode> {
    std::fs::create_dir_all(out)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), out))
        .with_context(|| format!("can't write to {out:?}"))?;
    Ok(ExitCode::SUCCESS)
}

/// One thread is enough for handshakes and the API. Packets have a thread of their own.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
