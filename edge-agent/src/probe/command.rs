//! `farqp-agent probe`: one full probe, with its progress and its result.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use farqp_client::agent::{Leg, ProbeFailure};
use indicatif::ProgressBar;
use serde_json::json;

use super::blame::{no_tunnel, on};
use super::measure::Load;
use super::{Measured, Plan, Prober, Progress, on_this_host};
use crate::config::{Config, Remote};
use crate::gateway::{Gateway, is_unreachable};
use crate::host::{Choice, Host};

const SPIN: Duration = Duration::from_millis(120);

#[derive(clap::Args)]
pub struct Args {
    /// A host on which `farqp-agent run` trusts this one, such as 10.2.0.5 or 10.2.0.5:4793
    remote: Remote,
    /// Names the secret, and the gateway that helps to find a failed leg [default: /etc/farqp-agent/agent.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The secret that both agents hold [default: the config's]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    /// Print the result as JSON, and the steps to standard error
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Goodput")]
    load: Load,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let config = Config::load_or_default(args.config.as_deref())?;
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(SPIN);
    let outcome = probe(args, config, &|progress| match progress {
        Progress::Doing(message) => spinner.set_message(message),
        Progress::Done(step, result) => spinner.suspend(|| {
            let out: &mut dyn Write = if args.json { &mut io::stderr() } else { &mut io::stdout() };
            // A reader that has left doesn't change how the probe ends.
            let _ = writeln!(out, "{step:9}{result}");
        }),
    });
    spinner.finish_and_clear();
    if args.json {
        let (measured, failure) = (outcome.as_ref().ok(), outcome.as_ref().err());
        let result = json!({"remote": args.remote.ip(), "measured": measured, "failure": failure});
        writeln!(io::stdout(), "{result:#}")?;
    }
    match outcome {
        Ok(_) => Ok(ExitCode::SUCCESS),
        Err(failure) => bail!("the probe of {} {failure}", args.remote.ip()),
    }
}

/// What is wrong with the setup comes first, the nearest cause before the others.
fn probe(args: &Args, config: Config, listener: &dyn Fn(Progress)) -> Result<Measured, ProbeFailure> {
    let remote = args.remote.ip();
    let choice = Choice { device: args.choice.device.clone().or(config.device), ..args.choice };
    let way = Host::survey(&choice).and_then(|host| host.way_to(remote)).map_err(on_this_host)?;
    let secret_file = args.secret_file.clone().or(config.secret_file);
    let secret_file = secret_file
        .context("it needs the other agent's secret; give --secret-file or --config")
        .map_err(on_this_host)?;
    let gateway = config.gateway.map(Gateway::new).transpose().map_err(on_this_host)?;
    if let Some(gateway) = gateway.as_ref().filter(|_| way.next_hop.is_some()) {
        listener(Progress::Doing("asking the gateway".into()));
        let briefing = gateway.briefing().map_err(|error| {
            on(if is_unreachable(&error) { Leg::NearLan } else { Leg::NearHost }, format!("{error:#}"))
        })?;
        briefing.tunnel_to(remote).ok_or_else(|| no_tunnel(&briefing, remote))?;
    }
    Prober { secret_file, choice, gateway }.probe(args.remote, &Plan::full(args.load), listener)
}
