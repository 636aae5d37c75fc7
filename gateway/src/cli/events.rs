//! `farqp events`: what has happened, also before a restart.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::client::{Client, ClientArgs};
use super::table::{items, text};

/// The most that the API gives in one answer.
const PAGE: usize = 1000;
const DEFAULT_COUNT: usize = 50;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Go back this far, like 30m, 12h or 2days
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    since: Option<Duration>,
    /// Only events of this tunnel
    #[arg(long, value_name = "NAME")]
    tunnel: Option<String>,
    /// Show the newest so many [default: 50, or all with --since]
    #[arg(long)]
    limit: Option<usize>,
    /// Go on printing events as they happen
    #[arg(long, short)]
    follow: bool,
    /// Print each event as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientArgs,
}

fn parse_age(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim())
        .map_err(|_| "write a time with its unit, like 30m, 12h or 2days".into())
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let client = Client::new(&args.client)?;
    // A tunnel that has been removed still has events, so any name passes.
    let mut filter: Vec<_> = args.tunnel.iter().map(|name| ("tunnel", name.clone())).collect();
    filter.extend(args.since.map(|age| ("since_secs", age.as_secs().min(u32::MAX.into()).to_string())));
    let mut seen = id(&client.get("/api/v1/events", &[("limit", "1".into())])?[0]);
    let mut count = args.limit.unwrap_or(if args.since.is_some() { usize::MAX } else { DEFAULT_COUNT });
    let mut after = 0;
    loop {
        for event in newest(&client, &filter, after, count)? {
            seen = seen.max(id(&event));
            writeln!(io::stdout(), "{}", if args.json { event.to_string() } else { describe(&event) })?;
        }
        if !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        (after, count) = (seen, usize::MAX);
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

fn id(event: &Value) -> u64 {
    event["id"].as_u64().unwrap_or_default()
}

/// The last `count` events after the one with the id `after`, oldest first.
fn newest(
    client: &Client,
    filter: &[(&str, String)],
    after: u64,
    count: usize,
) -> anyhow::Result<Vec<Value>> {
    let mut events: Vec<Value> = Vec::new();
    // Small at first, since most looks while following find nothing.
    let mut page_len = DEFAULT_COUNT;
    while events.len() < count {
        let (known, wanted) = (events.len(), page_len.min(count - events.len()));
        let mut query = [filter, &[("limit", wanted.to_string())]].concat();
        query.extend(events.last().map(|oldest| ("before", id(oldest).to_string())));
        let page = client.get("/api/v1/events", &query)?;
        events.extend(items(&page).iter().rev().take_while(|event| id(event) > after).cloned());
        if events.len() - known < wanted {
            break;
        }
        page_len = PAGE;
    }
    events.reverse();
    Ok(events)
}

fn describe(event: &Value) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(event["time_ms"].as_u64().unwrap_or_default());
    let tunnel = event["tunnel"].is_string().then(|| format!("tunnel {}: ", text(&event["tunnel"])));
    format!(
        "{}  {:7}  {}{}",
        humantime::format_rfc3339_millis(time),
        text(&event["severity"]),
        tunnel.unwrap_or_default(),
        text(&event["message"])
    )
}
