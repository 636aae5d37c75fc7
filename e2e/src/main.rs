//! The command line of the end-to-end tests and benchmarks.

mod bench;
mod cpu;
mod node;
mod paths;
mod programs;
mod rig;
mod sandbox;
mod scenarios;
mod soak;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Needs root. `scripts/e2e` builds what it runs, and starts it.
#[derive(Parser)]
enum Command {
    /// Run the end-to-end tests, with the options of any Rust test binary
    Test(scenarios::Args),
    /// Run benchmarks, one at a time
    Bench(bench::Args),
    /// Measure farqp beside its peers, and write the results into the docs
    Compare(bench::compare::Args),
    /// Run faults and QP churn through the same gateways for a long time, then check their memory
    Soak(soak::Args),
}

fn main() -> Result<ExitCode> {
    let command = Command::parse();
    if !sandbox::is_inside() {
        rig::image::fetch_kernel()?;
        return sandbox::enter();
    }
    sandbox::furnish()?;
    match command {
        Command::Test(arguments) => Ok(scenarios::run(arguments)),
        Command::Soak(args) => soak::run(&args).map(|()| ExitCode::SUCCESS),
        Command::Bench(args) => bench::run(&args).map(|()| ExitCode::SUCCESS),
        Command::Compare(args) => bench::compare::run(&args).map(|()| ExitCode::SUCCESS),
    }
}
