//! Shows the API's JSON values to a person.

use std::io::{self, Write};

use comfy_table::Table;
use farqp_client::text::printable;
use serde_json::Value;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn print(&self, value: &Value, describe: impl FnOnce(&Value) -> String) -> io::Result<()> {
        writeln!(io::stdout(), "{}", if self.json { format!("{value:#}") } else { describe(value) })
    }
}

/// Without borders, so that each row is a line that `grep` can find.
pub fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Null => "-".into(),
        other => other.to_string(),
    }
}

fn number(value: &Value, show: impl Fn(f64) -> String) -> String {
    value.as_f64().map_or("-".into(), show)
}

pub fn rate(bps: &Value) -> String {
    number(bps, farqp_client::text::rate)
}

pub fn bytes(count: &Value) -> String {
    count.as_u64().map_or("-".into(), |count| indicatif::BinaryBytes(count).to_string())
}

pub fn milliseconds(ms: &Value) -> String {
    number(ms, |ms| format!("{ms:.1} ms"))
}

pub fn percent(fraction: &Value) -> String {
    number(fraction, |fraction| format!("{:.2}%", 100.0 * fraction))
}

pub fn age(secs: &Value) -> String {
    number(secs, |secs| {
        if secs < 120.0 { format!("{secs:.0} s ago") } else { format!("{:.0} min ago", secs / 60.0) }
    })
}
