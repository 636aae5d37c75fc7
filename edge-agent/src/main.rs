//! The command line of `farqp-agent`.

mod port;
mod verbs;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run mixed RDMA operations against another agent, and check every byte and completion
    ///
    /// Start `verify --listen ADDRESS:PORT` on one host, then `verify ADDRESS:PORT` on the other.
    Verify(farqp_verify::Args),
}

fn main() -> ExitCode {
    let Command::Verify(args) = Command::parse();
    farqp_verify::run::<verbs::Nic>(&args).unwrap_or_else(|error| {
        eprintln!("farqp-agent: {error:#}");
        ExitCode::FAILURE
    })
}
