//! `farqp netcheck`: what each path is like, one path at a time.

use std::process::ExitCode;
use std::time::Duration;

use farqp_client::named_path;
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::{Outcome, Subject, Target, ends, progress_bar};
use crate::cli::EXIT_UNHEALTHY;
use crate::cli::table::{Format, items, milliseconds, percent, rate, table, text};

/// Enough to meet every member of a bond of four, 24 times in 25.
const TRIAL_PORTS: u8 = 16;
/// The part of a path's time that goes to the trial of spraying.
const TRIAL_SHARE: f64 = 0.35;
/// Less than this could be chance.
const WORTHWHILE_GAIN: f64 = 1.25;
/// Random loss from here on is worth a call to the carrier.
const NOTABLE_LOSS: f64 = 0.005;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// How long to spend on each path; give a path with an RTT above 200 ms longer
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    #[command(flatten)]
    format: Format,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let subject = Subject::find(&args.target)?;
    if let Some(outage) = subject.outage() {
        eprintln!("{outage}");
        return Ok(EXIT_UNHEALTHY.into());
    }
    let config = subject.client.get(&named_path("/api/v1/config/tunnels", &subject.name), &[])?;
    let span = Duration::from_secs(args.seconds);
    let alive = subject.paths().iter().filter(|path| path["state"] != "down").count();
    let progress = progress_bar(span * alive as u32);
    let check = |index: usize| check_path(&subject, index, &config["path"][index], span, &progress);
    let paths = (0..subject.paths().len()).map(check).collect::<anyhow::Result<Vec<_>>>()?;
    progress.finish_and_clear();

    let all_up = paths.iter().all(|path| path["state"] != "down");
    args.format.print(&json!({ "tunnel": subject.name, "paths": paths }), describe)?;
    Ok(if all_up { ExitCode::SUCCESS } else { EXIT_UNHEALTHY.into() })
}

fn check_path(
    subject: &Subject,
    index: usize,
    config: &Value,
    span: Duration,
    progress: &ProgressBar,
) -> anyhow::Result<Value> {
    let before = &subject.paths()[index];
    if before["state"] == "down" {
        let note = "no answer; check the peer's side of it, and that firewalls pass UDP both ways";
        return Ok(json!({
            "index": index, "local": before["local"], "remote": before["remote"], "state": "down", "notes": [note],
        }));
    }
    // Real traffic would be sprayed too, and a firewall may drop what comes from other ports.
    let is_idle = ["goodput_tx_bps", "goodput_rx_bps"].iter().all(|&key| subject.status[key] == 0);
    let could_spray = config["source_ports"].as_u64().unwrap_or(1) == 1;
    let trial_span = span.mul_f64(if could_spray && is_idle { TRIAL_SHARE } else { 0.0 });

    progress.set_message(format!("path {index}: filling it"));
    let (outcomes, after) = subject.load(&[index], None, span - trial_span, progress)?;
    let (outcome, after) = (outcomes[0], &after[index]);
    let sprayed_bps = if trial_span.is_zero() {
        None
    } else {
        progress.set_message(format!("path {index}: trying {TRIAL_PORTS} source ports"));
        Some(subject.load(&[index], Some(TRIAL_PORTS), trial_span, progress)?.0[0].capacity_bps)
    };

    let mut notes = notes(&outcome, after, config, sprayed_bps);
    if could_spray && !is_idle {
        notes.push("spraying over source ports was not tried, because the tunnel is in use".into());
    }
    let mut path = json!(outcome);
    let more = [
        ("index", index.into()),
        ("local", after["local"].clone()),
        ("remote", after["remote"].clone()),
        ("state", after["state"].clone()),
        ("rtt_ms", after["base_rtt_ms"].clone()),
        ("random_loss", after["random_loss"].clone()),
        ("mtu", after["mtu"].clone()),
        // Without a configured address there is nothing to compare with.
        ("peer_behind_nat", config.get("remote").map(|remote| *remote != after["remote"]).into()),
        ("sprayed_capacity_bps", sprayed_bps.into()),
        ("notes", notes.into()),
    ];
    more.into_iter().for_each(|(key, value)| path[key] = value);
    Ok(path)
}

fn notes(outcome: &Outcome, stats: &Value, config: &Value, sprayed_bps: Option<f64>) -> Vec<String> {
    let mut notes = Vec::from_iter(outcome.bottleneck());
    if let Some(bps) = sprayed_bps.filter(|&bps| bps > WORTHWHILE_GAIN * outcome.capacity_bps) {
        notes.push(format!(
            "it is a bond or ECMP: `source_ports = {TRIAL_PORTS}` would raise it to {}, {:.1} times as much",
            rate(&bps.into()),
            bps / outcome.capacity_bps.max(1.0)
        ));
    }
    if stats["random_loss"].as_f64().is_some_and(|loss| loss >= NOTABLE_LOSS) {
        notes.push(format!(
            "it loses {} however little is sent; the tunnel repairs that, but the carrier should hear of it",
            percent(&stats["random_loss"])
        ));
    }
    if let Some(remote) = config.get("remote").filter(|remote| **remote != stats["remote"]) {
        notes.push(format!("the peer answers from {} and not from {}", text(&stats["remote"]), text(remote)));
    }
    notes
}

fn describe(report: &Value) -> String {
    let header = ["PATH", "ADDRESSES", "STATE", "RTT", "LOADED RTT", "LOSS", "MTU", "PEER NAT", "CAPACITY"];
    let (mut table, mut notes) = (table(&header), String::new());
    for path in items(&report["paths"]) {
        table.add_row([
            text(&path["index"]),
            ends(path),
            text(&path["state"]),
            milliseconds(&path["rtt_ms"]),
            milliseconds(&path["loaded_rtt_ms"]),
            percent(&path["loaded_loss"]),
            text(&path["mtu"]),
            path["peer_behind_nat"].as_bool().map_or("-", |nat| if nat { "yes" } else { "no" }).into(),
            rate(&path["capacity_bps"]),
        ]);
        notes += &super::note_lines(path);
    }
    table.trim_fmt() + if notes.is_empty() { "" } else { "\n" } + &notes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten readings a second apart, of a path that delivers 40 Mb/s.
    fn outcome(congestion: impl Fn(u64) -> &'static str) -> Outcome {
        let reading = |second: u64| {
            let datagrams =
                json!({ "arrived": 990 * second, "lost": 10 * second, "arrived_bytes": 5_000_000 * second });
            let path = json!({ "datagrams": datagrams, "rtt_ms": 50, "congestion": congestion(second) });
            json!({ "clock_secs": second, "paths": [path] })
        };
        Outcome::of(0, &(5..15).map(reading).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn notes_name_a_policer_and_a_bond_but_not_chance() {
        let notes =
            |outcome, sprayed_bps| notes(&outcome, &json!({}), &json!({}), Some(sprayed_bps)).join("\n");
        let policed = outcome(|second| if second % 2 == 0 { "policed" } else { "testing" });
        assert_eq!((policed.loaded_loss, policed.loaded_rtt_ms), (0.01, 50.0));
        assert!(
            notes(policed, 41e6).starts_with("a policer or a shallow buffer drops what exceeds 40.0 Mb/s")
        );

        let plain = outcome(|second| if second == 7 { "policed" } else { "cruising" });
        assert_eq!(notes(plain, 44e6), "");
        assert!(
            notes(plain, 140e6)
                .ends_with("`source_ports = 16` would raise it to 140.0 Mb/s, 3.5 times as much")
        );
    }
}
