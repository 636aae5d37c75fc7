//! `farqp status`: one line for each tunnel and each path.

use std::process::ExitCode;

use serde_json::Value;

use super::EXIT_UNHEALTHY;
use super::client::{Client, ClientArgs};
use super::table::{Format, age, items, milliseconds, percent, rate, table, text};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let tunnels = Client::new(&args.client)?.get("/api/v1/tunnels", &[])?;
    args.format.print(&tunnels, |tunnels| describe(items(tunnels)))?;
    let all_up = items(&tunnels).iter().all(|tunnel| tunnel["state"] == "up");
    Ok(if all_up { ExitCode::SUCCESS } else { EXIT_UNHEALTHY.into() })
}

fn describe(tunnels: &[Value]) -> String {
    let mut table = table(&[
        "TUNNEL",
        "STATE",
        "RTT",
        "LOSS",
        "AFTER FEC",
        "SENT",
        "RECEIVED",
        "MTU",
        "HANDSHAKE",
        "PEER",
    ]);
    let mut findings = String::new();
    for tunnel in tunnels {
        let [name, peer] = [&tunnel["name"], &tunnel["peer"]["site"]["version"]].map(text);
        let [sent, received] = [&tunnel["goodput_tx_bps"], &tunnel["goodput_rx_bps"]].map(rate);
        let rest = [sent, received, String::new(), age(&tunnel["session_age_secs"]), peer];
        table.add_row([name.clone()].into_iter().chain(health(tunnel)).chain(rest));
        for (path, bps) in items(&tunnel["paths"]).iter().zip(items(&tunnel["path_bps"])) {
            let ends = format!("  {} -> {}", text(&path["local"]), text(&path["remote"]));
            table.add_row([ends].into_iter().chain(health(path)).chain([
                rate(bps),
                String::new(),
                text(&path["mtu"]),
            ]));
        }
        for finding in items(&tunnel["findings"]) {
            findings +=
                &format!("\n{}: tunnel {name}: {}", text(&finding["severity"]), text(&finding["message"]));
        }
    }
    table.trim_fmt() + &findings
}

/// The columns that a tunnel and a path have in common.
fn health(of: &Value) -> [String; 4] {
    let measured = |key| if of["state"] == "down" { &Value::Null } else { &of[key] };
    [
        text(&of["state"]),
        milliseconds(measured("rtt_ms")),
        percent(measured("loss_before_fec")),
        percent(measured("loss_after_fec")),
    ]
}
