//! `farqp hosts`: the hosts that have an agent, and their tokens.

use std::io::{self, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use farqp_client::agent::HOSTS_PATH;
use farqp_client::named_path;
use serde_json::{Value, json};

use super::client::{Client, ClientArgs};
use super::table::{Format, age, items, table, text};
use crate::config::Name;
use crate::files;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Let a host's agent report, and write its token
    Add {
        name: Name,
        /// The IP addresses of its RDMA ports
        #[arg(required = true)]
        addresses: Vec<IpAddr>,
        /// The token's file; an existing one is never overwritten
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Forget a host and its token; its traffic goes on
    Remove {
        name: Name,
        #[command(flatten)]
        client: ClientArgs,
    },
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    match &args.change {
        None => args.format.print(&Client::new(&args.client)?.get(HOSTS_PATH, &[])?, describe)?,
        Some(Change::Add { name, addresses, out, client }) => {
            add(&Client::for_writing(client)?, name.as_str(), addresses, out)?;
        }
        Some(Change::Remove { name, client }) => {
            Client::for_writing(client)?.delete(&named_path(HOSTS_PATH, name.as_str()))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn add(client: &Client, name: &str, addresses: &[IpAddr], out: &Path) -> anyhow::Result<()> {
    ensure!(!out.exists(), "{out:?} already exists; choose another name or remove it");
    let added = client.post(HOSTS_PATH, &json!({"name": name, "addresses": addresses}))?;
    let token = added["token"].as_str().context("the gateway sent no token")?;
    if let Err(error) = files::create_secret(out, format!("{token}\n")) {
        // The token is shown only once, so the host would be of no use.
        client.delete(&named_path(HOSTS_PATH, name))?;
        anyhow::bail!("can't write {out:?}: {}", error.kind());
    }
    let advice = "copy it to that host as its `token_file`, with the API's certificate as its `ca_file`";
    Ok(writeln!(io::stdout(), "wrote the token of {name:?} to {out:?}; {advice}")?)
}

fn describe(hosts: &Value) -> String {
    if items(hosts).is_empty() {
        return "no hosts; `farqp hosts add` lets an agent report".into();
    }
    let mut table = table(&["HOST", "ADDRESSES", "STATE", "REPORTED", "QPS", "PROBES PASSING"]);
    let mut troubles = String::new();
    for host in items(hosts) {
        let name = text(&host["name"]);
        let probes = items(&host["probes"]);
        let failed: Vec<_> = probes.iter().filter(|probe| !probe["failure"].is_null()).collect();
        table.add_row([
            name.clone(),
            items(&host["addresses"]).iter().map(text).collect::<Vec<_>>().join(","),
            text(&host["state"]),
            age(&host["report_age_secs"]),
            items(&host["processes"]).iter().filter_map(|one| one["qps"].as_u64()).sum::<u64>().to_string(),
            format!("{} of {}", probes.len() - failed.len(), probes.len()),
        ]);
        for finding in items(&host["findings"]) {
            troubles += &format!("\n{name}: {}", text(&finding["message"]));
        }
        for probe in failed {
            let [leg, message] = ["leg", "message"].map(|key| text(&probe["failure"][key]));
            troubles += &format!("\n{name}: probe of {}: {leg}: {message}", text(&probe["remote"]));
        }
    }
    table.trim_fmt() + &troubles
}
