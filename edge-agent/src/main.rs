//! The command line of `farqp-agent`.

mod config;
mod doctor;
mod gateway;
mod handshake;
mod host;
mod probe;
mod service;
mod verbs;

use std::process::ExitCode;

use clap::Parser;
use farqp_client::text::printable;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Check this host and its way to another site, and say what mends each fault; exits with 3 on an error
    Doctor(doctor::Args),
    /// Verify and measure RDMA to another agent; if that fails, say on which leg
    Probe(probe::command::Args),
    /// Answer probes, probe other agents now and then, and report to the gateway
    Run(service::Args),
    /// Run mixed RDMA operations against another agent, and check every byte and completion
    ///
    /// Start `verify --listen ADDRESS:PORT` on one host, then `verify ADDRESS:PORT` on the other.
    Verify(farqp_verify::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Doctor(args) => doctor::main(&args),
        Command::Probe(args) => probe::command::main(&args),
        Command::Run(args) => service::main(&args),
        Command::Verify(args) => farqp_verify::run::<verbs::Nic>(&args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("farqp-agent: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
