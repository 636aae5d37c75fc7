//! `farqp bench`: what a tunnel's working paths carry together.

use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Subject, Target, ends, progress_bar};
use crate::cli::EXIT_UNHEALTHY;
use crate::cli::table::{Format, items, milliseconds, percent, rate, table, text};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// How long to send; the first half is left out of the figures
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3600))]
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
    let working: Vec<_> =
        (0..subject.paths().len()).filter(|&path| subject.paths()[path]["state"] == "up").collect();
    let span = Duration::from_secs(args.seconds);
    let progress = progress_bar(span).with_message("filling the working paths");
    let (outcomes, after) = subject.load(&working, None, span, &progress)?;
    progress.finish_and_clear();

    let paths = working.iter().zip(&outcomes).map(|(&index, outcome)| {
        let mut path = json!(outcome);
        path["index"] = index.into();
        path["notes"] = Vec::from_iter(outcome.bottleneck()).into();
        for key in ["local", "remote"] {
            path[key] = after[index][key].clone();
        }
        path
    });
    let report = json!({
        "tunnel": subject.name,
        "capacity_bps": outcomes.iter().map(|outcome| outcome.capacity_bps).sum::<f64>(),
        "paths": paths.collect::<Vec<_>>(),
    });
    args.format.print(&report, describe)?;
    Ok(ExitCode::SUCCESS)
}

fn describe(report: &Value) -> String {
    let (mut table, mut notes) = (table(&["PATH", "ADDRESSES", "DELIVERED", "RTT", "LOSS"]), String::new());
    for path in items(&report["paths"]) {
        table.add_row([
            text(&path["index"]),
            ends(path),
            rate(&path["capacity_bps"]),
            milliseconds(&path["loaded_rtt_ms"]),
            percent(&path["loaded_loss"]),
        ]);
        notes += &super::note_lines(path);
    }
    format!(
        "{}\n\ntunnel {} delivers {} to its peer, headers included{notes}",
        table.trim_fmt(),
        text(&report["tunnel"]),
        rate(&report["capacity_bps"])
    )
}
