//! `farqp flows`: each flow, and what keeps it from going faster.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::process::ExitCode;

use clap::ValueEnum;
use farqp_client::named_path;
use serde_json::Value;

use super::client::{Client, ClientArgs};
use super::table::{Format, bytes, items, rate, table, text};

#[derive(clap::Args)]
pub struct Args {
    /// Only flows from or to this address
    #[arg(long, value_name = "ADDRESS")]
    host: Option<IpAddr>,
    /// Only flows of this tunnel
    #[arg(long, value_name = "NAME")]
    tunnel: Option<String>,
    /// What comes first
    #[arg(long, default_value = "goodput")]
    sort: Order,
    /// Show at most this many
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Leave out this many at the top
    #[arg(long, default_value_t = 0)]
    offset: u32,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Clone, Copy, ValueEnum, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Order {
    Goodput,
    Delivered,
    BytesAtRisk,
    Memory,
    Duplicates,
    Hosts,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let client = Client::new(&args.client)?;
    let mut query = vec![
        ("sort", args.sort.to_string()),
        ("limit", args.limit.to_string()),
        ("offset", args.offset.to_string()),
    ];
    query.extend(args.host.map(|host| ("host", host.to_string())));
    if let Some(name) = &args.tunnel {
        // A misspelled name is an error, not a tunnel without flows.
        client.get(&named_path("/api/v1/tunnels", name), &[])?;
        query.push(("tunnel", name.clone()));
    }
    args.format.print(&client.get("/api/v1/flows", &query)?, describe)?;
    Ok(ExitCode::SUCCESS)
}

fn process(process: &Value) -> String {
    let [name, pid, host] = ["name", "pid", "host"].map(|key| text(&process[key]));
    if process.is_null() { name } else { format!("{name}[{pid}] on {host}") }
}

fn describe(page: &Value) -> String {
    let flows = items(&page["flows"]);
    if page["total"] == 0 {
        return "no flows; one appears when a host sends on an RC QP to a remote prefix".into();
    }
    let mut table = table(&[
        "REQUESTER",
        "RESPONDER",
        "TUNNEL",
        "STATE",
        "MODE",
        "CLASS",
        "GOODPUT",
        "AT RISK",
        "DUPLICATES",
        "PROCESS",
        "LIMIT",
    ]);
    let mut advice = BTreeMap::new();
    for flow in flows {
        let limit = match flow["role"].as_str() {
            Some("far") => "(see the requester's site)".into(),
            _ => text(&flow["limit"]).replace('_', " "),
        };
        advice.extend(flow["advice"].is_string().then(|| (limit.clone(), text(&flow["advice"]))));
        table.add_row([
            format!("{} QP {}", text(&flow["requester"]), text(&flow["requester_qpn"])),
            format!("{} QP {}", text(&flow["responder"]), text(&flow["responder_qpn"])),
            text(&flow["tunnel"]),
            text(&flow["state"]),
            text(&flow["completion"])
                + &flow["rule"].as_u64().map(|rule| format!(" (rule {rule})")).unwrap_or_default(),
            format!(
                "{} (DSCP {}/{})",
                text(&flow["class"]),
                text(&flow["request_dscp"]),
                text(&flow["response_dscp"])
            ),
            rate(&flow["goodput_bps"]),
            bytes(&flow["bytes_at_risk"]),
            text(&flow["duplicates"]),
            process(&flow["process"]),
            limit,
        ]);
    }
    let mut shown = table.trim_fmt();
    if page["total"] != flows.len() {
        shown += &format!("\n{} of {} flows; see --limit and --offset", flows.len(), page["total"]);
    }
    for (index, (limit, advice)) in advice.into_iter().enumerate() {
        shown += &format!("{}\n{limit}: {advice}", if index == 0 { "\n" } else { "" });
    }
    shown
}
