//! Measures a tunnel's paths with a test load, from this site towards the peer.

pub mod bench;
pub mod netcheck;

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use farqp_client::named_path;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};

use super::client::{Client, ClientArgs};
use super::table::{items, text};

/// Also renews the load, which lasts two seconds.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Target {
    /// The tunnel's name; not needed when there is only one
    tunnel: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

/// One tunnel of a running gateway.
struct Subject {
    client: Client,
    name: String,
    /// As it was before any load.
    status: Value,
}

/// What one path did in the second half of a load, once its window had settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
struct Outcome {
    /// What reached the peer, with IP headers and real traffic.
    capacity_bps: f64,
    loaded_rtt_ms: f64,
    loaded_loss: f64,
    /// The path drops above `capacity_bps` without queueing first.
    policed: bool,
    /// The configured `rate` held it back.
    rate_capped: bool,
    /// Other traffic filled the bottleneck's buffer.
    shared: bool,
}

impl Subject {
    fn find(target: &Target) -> anyhow::Result<Self> {
        let client = Client::for_writing(&target.client)?;
        let tunnels = client.get("/api/v1/tunnels", &[])?;
        let names: Vec<_> = items(&tunnels).iter().filter_map(|tunnel| tunnel["name"].as_str()).collect();
        let index = match &target.tunnel {
            Some(name) => names.iter().position(|known| known == name),
            None => (names.len() == 1).then_some(0),
        };
        let index = match index {
            Some(index) => index,
            None if names.is_empty() => bail!("the gateway has no tunnel; add one to its config"),
            None => bail!("name one of the gateway's tunnels: {names:?}"),
        };
        Ok(Self { name: names[index].into(), status: tunnels[index].clone(), client })
    }

    fn paths(&self) -> &[Value] {
        items(&self.status["paths"])
    }

    /// Why nothing can be measured, if that is so.
    fn outage(&self) -> Option<String> {
        let Self { status, .. } = self;
        (status["state"] != "up")
            .then(|| format!("tunnel {} is down: {}", text(&status["name"]), text(&status["verdict"])))
    }

    /// Returns an outcome for each of `paths`, and how all of the tunnel's paths stood at the end.
    fn load(
        &self,
        paths: &[usize],
        source_ports: Option<u8>,
        span: Duration,
        progress: &ProgressBar,
    ) -> anyhow::Result<(Vec<Outcome>, Value)> {
        let url = named_path("/api/v1/tunnels", &self.name) + "/load";
        let load = json!({ "paths": paths, "source_ports": source_ports });
        let (start, bar_start, mut settled) = (Instant::now(), progress.position(), Vec::new());
        while start.elapsed() < span || settled.len() < 2 {
            let is_settled = start.elapsed() >= span / 2;
            settled.extend(Some(self.client.put(&url, &load)?).filter(|_| is_settled));
            progress.set_position(bar_start + start.elapsed().min(span).as_millis() as u64);
            std::thread::sleep(SAMPLE_INTERVAL);
        }
        let mut last = self.client.put(&url, &json!({ "paths": [] }))?;
        let outcomes = paths.iter().map(|&path| Outcome::of(path, &settled)).collect::<Option<_>>();
        Ok((outcomes.context("the tunnel's paths changed meanwhile; try again")?, last["paths"].take()))
    }
}

impl Outcome {
    fn of(path: usize, readings: &[Value]) -> Option<Self> {
        let (first, last) = (readings.first()?, readings.last()?);
        let growth =
            |pointer: &str| Some(last.pointer(pointer)?.as_f64()? - first.pointer(pointer)?.as_f64()?);
        let datagrams = |key| growth(&format!("/paths/{path}/datagrams/{key}"));
        let stats = || readings.iter().map(|reading| &reading["paths"][path]);
        // The controller keeps probing past a limit, so it is in any one state for only part of the time.
        let often = |key: &str, value: Value| {
            3 * stats().filter(|stats| stats[key] == value).count() >= readings.len()
        };
        let (arrived, lost) = (datagrams("arrived")?, datagrams("lost")?);
        Some(Self {
            capacity_bps: (8.0 * datagrams("arrived_bytes")? / growth("/clock_secs")?).round(),
            loaded_rtt_ms: stats().map(|stats| stats["rtt_ms"].as_f64()).sum::<Option<f64>>()?
                / readings.len() as f64,
            loaded_loss: lost / (arrived + lost).max(1.0),
            policed: often("congestion", "policed".into()),
            rate_capped: often("rate_capped", true.into()),
            shared: often("congestion", "competing".into()),
        })
    }

    /// What set the capacity, unless it was simply the link's rate.
    fn bottleneck(&self) -> Option<String> {
        let rate = super::table::rate(&self.capacity_bps.into());
        if self.rate_capped {
            Some(format!("its configured `rate` holds it at {rate}"))
        } else if self.policed {
            Some(format!(
                "a policer or a shallow buffer drops what exceeds {rate}; a `rate` just below avoids that loss"
            ))
        } else {
            self.shared
                .then(|| format!("other traffic fills its bottleneck, so {rate} is this tunnel's share"))
        }
    }
}

/// On standard error, and only if that is a terminal.
fn progress_bar(span: Duration) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:32} [{bar:30}] {percent:>3}%").expect("a valid template");
    ProgressBar::new(span.as_millis() as u64).with_style(style.progress_chars("=> "))
}

fn ends(path: &Value) -> String {
    format!("{} -> {}", text(&path["local"]), text(&path["remote"]))
}

/// Each note on a path, on a new line.
fn note_lines(path: &Value) -> String {
    items(&path["notes"]).iter().map(|note| format!("\npath {}: {}", path["index"], text(note))).collect()
}
