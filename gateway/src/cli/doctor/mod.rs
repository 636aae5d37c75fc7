//! `farqp doctor`: checks the machine and the running gateway, and says what mends each fault.

mod bundle;
mod gateway;
mod machine;

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;
use serde_json::{Value, json};

use super::client::{Client, ClientArgs};
use super::table::{Format, items, text};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    Warning,
    Error,
}

#[derive(Debug, Serialize)]
struct Check {
    topic: &'static str,
    verdict: Verdict,
    message: String,
    /// A shell command.
    fix: Option<String>,
}

impl Check {
    fn ok(topic: &'static str, message: impl Into<String>) -> Self {
        Self { topic, verdict: Verdict::Ok, message: message.into(), fix: None }
    }

    fn warning(topic: &'static str, message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warning, ..Self::ok(topic, message) }
    }

    fn error(topic: &'static str, message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Error, ..Self::ok(topic, message) }
    }

    /// Each word is quoted for a shell, since an interface's name may hold nearly anything.
    fn fixed_by(self, words: &[&str]) -> Self {
        Self { fix: Some(shell_words::join(words)), ..self }
    }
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

    args.format.print(&json!(checks), describe)?;
    if let Some(path) = &args.bundle {
        bundle::write(path, &checks, client.as_ref().ok().filter(|_| running.is_ok()))?;
        eprintln!("wrote {path:?}");
    }
    let has_failed = checks.iter().any(|check| check.verdict == Verdict::Error);
    Ok(if has_failed { EXIT_UNHEALTHY.into() } else { ExitCode::SUCCESS })
}

fn describe(checks: &Value) -> String {
    let line = |check: &Value| {
        let fix = check["fix"].is_string().then(|| format!("\n{:25}$ {}", "", text(&check["fix"])));
        let [verdict, topic, message] = ["verdict", "topic", "message"].map(|key| text(&check[key]));
        format!("{verdict:9}{topic:16}{message}{}", fix.unwrap_or_default())
    };
    items(checks).iter().map(line).collect::<Vec<_>>().join("\n")
}
