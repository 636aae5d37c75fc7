//! `farqp drain`: gets the gateway ready for a restart that fails no QP.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::json;

use super::EXIT_UNHEALTHY;
use super::client::{Client, ClientArgs};

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Go back to normal instead
    #[arg(long)]
    cancel: bool,
    /// How long to wait; the default outlasts the flows of QPs that have died
    #[arg(long, default_value = "90s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let (client, started, mut out) = (Client::for_writing(&args.client)?, Instant::now(), io::stdout());
    loop {
        let state = client.put("/api/v1/drain", &json!({ "draining": !args.cancel }))?;
        if args.cancel {
            anyhow::ensure!(state["draining"] == false, "the gateway is stopping");
            writeln!(out, "no longer draining")?;
            return Ok(ExitCode::SUCCESS);
        }
        if state["flows_ahead"] == 0 {
            writeln!(out, "drained, and safe to restart; `farqp drain --cancel` goes back to full speed")?;
            return Ok(ExitCode::SUCCESS);
        }
        if started.elapsed() >= args.timeout {
            let flows = &state["flows_ahead"];
            writeln!(
                out,
                "still draining: a restart now would fail {flows} of the flows; see `farqp flows`"
            )?;
            return Ok(EXIT_UNHEALTHY.into());
        }
        std::thread::sleep(POLL);
    }
}
