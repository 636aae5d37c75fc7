//! Every sample of each row's latest run, kept as JSON.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::carrier::Carrier;
use super::series::{Series, rounded};
use crate::cpu;
use crate::node::Node;
use crate::programs::vpn::boringtun_program;

pub const FILE: &str = "results.json";

/// The figures of one measurement. Their names end in their units.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Sample(pub BTreeMap<String, f64>);

impl Sample {
    /// Not a number, if it has no such figure.
    pub fn get(&self, key: &str) -> f64 {
        self.0.get(key).copied().unwrap_or(f64::NAN)
    }

    /// Keeps six decimals, which is finer than any of the clocks.
    pub fn with(mut self, key: &str, value: f64) -> Self {
        self.0.insert(key.into(), (value * 1e6).round() / 1e6);
        self
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let shown = [
            ("goodput_bps", 1e-6, "Mb/s"),
            ("messages_per_sec", 1.0, "messages/s"),
            ("latency_p50_ms", 1.0, "ms p50"),
            ("latency_p99_ms", 1.0, "ms p99"),
            ("packets_resent", 1.0, "resent"),
            ("system_cores", 1.0, "cores"),
            ("near_cores", 1.0, "near"),
            ("far_cores", 1.0, "far"),
            ("link_cores", 1.0, "link"),
            ("other_cores", 1.0, "outside the lab"),
        ];
        let parts = shown.iter().filter(|(key, ..)| self.get(key) > 0.0);
        let parts: Vec<_> =
            parts.map(|(key, scale, unit)| format!("{} {unit}", rounded(self.get(key) * scale))).collect();
        out.write_str(&parts.join(", "))
    }
}

/// One start of the command.
#[derive(Clone, Deserialize, Serialize)]
pub struct Run {
    pub started: String,
    pub machine: String,
    pub software: String,
}

impl Run {
    pub fn now() -> Result<Self> {
        let ask = |script: &str| anyhow::Ok(Node::Harness.run(script)?.trim().to_owned());
        let machine = format!(
            "{} cores of {}, {} GiB, Linux {}",
            cpu::cores()?,
            ask("sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo")?,
            ask("awk '/MemTotal/ { printf \"%.0f\", $2 / 2^20 }' /proc/meminfo")?,
            ask("uname -r | cut -d- -f1")?,
        );
        let peers = ask(&format!(
            "dpkg-query --show --showformat '${{Package}} ${{Version}}, ' wireguard-go kcptun; {} --version",
            boringtun_program()
        ))
        .context("the peers are missing; `scripts/e2e compare` installs them")?;
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        let software = format!("farqp {} ({profile} build), {peers}", env!("CARGO_PKG_VERSION"));
        Ok(Self {
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            machine,
            software,
        })
    }
}

#[derive(Default, Deserialize, Serialize)]
pub struct Results {
    pub runs: Vec<Run>,
    pub rows: BTreeMap<String, Repeats>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Repeats {
    /// When their run started.
    pub run: String,
    /// `None` is a repeat that failed.
    pub samples: Vec<Option<Sample>>,
}

impl Results {
    pub fn load(folder: &Path) -> Result<Self> {
        let file = folder.join(FILE);
        if !file.exists() {
            return Ok(Self::default());
        }
        serde_json::from_slice(&fs::read(&file)?).with_context(|| format!("cannot read {}", file.display()))
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        Ok(fs::write(folder.join(FILE), serde_json::to_string_pretty(self)? + "\n")?)
    }

    /// A row's first sample of a run replaces those of the run before.
    pub fn add(&mut self, run: &Run, row: &str, sample: Option<Sample>) {
        let repeats = self.rows.entry(row.into()).or_default();
        if repeats.run != run.started {
            *repeats = Repeats { run: run.started.clone(), samples: Vec::new() };
        }
        repeats.samples.push(sample);
        self.runs
            .retain(|old| old.started != run.started && self.rows.values().any(|row| row.run == old.started));
        self.runs.push(run.clone());
    }

    /// Empty, if the row has never run.
    pub fn series(&self, case: &str, carrier: Carrier, figure: impl Fn(&Sample) -> f64) -> Series {
        self.rows.get(&format!("{case}::{carrier}")).map_or_else(Series::default, |repeats| Series {
            run: repeats.run.clone(),
            values: repeats.samples.iter().map(|sample| sample.as_ref().map_or(f64::NAN, &figure)).collect(),
        })
    }

    /// One stored figure, times `scale`.
    pub fn figure(&self, case: &str, carrier: Carrier, key: &str, scale: f64) -> Series {
        self.series(case, carrier, |sample| sample.get(key) * scale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_replaces_its_own_rows_and_ratios_never_span_two_runs() {
        let mut results = Results::default();
        let mut add = |started: &str, row, value: Option<f64>| {
            let run = Run { started: started.into(), machine: String::new(), software: String::new() };
            results.add(&run, row, value.map(|value| Sample::default().with("x", value)));
        };
        add("first", "case::exact", Some(100.0));
        add("second", "case::quinn", Some(1.0));
        for (plain, exact) in [(2.0, Some(6.0)), (4.0, Some(8.0)), (1.0, None)] {
            add("third", "case::plain", Some(plain));
            add("third", "case::exact", exact);
        }
        let x = |carrier| results.figure("case", carrier, "x", 1.0);
        assert_eq!(results.runs.iter().map(|run| &run.started).collect::<Vec<_>>(), ["second", "third"]);
        assert_eq!(x(Carrier::Plain).to_string(), "2 (1 to 4)");
        assert_eq!(x(Carrier::Exact).over(&x(Carrier::Plain)).to_string(), "2.50 (2 to 3), none in 1 of 3");
        assert_eq!(x(Carrier::Exact).over(&x(Carrier::Quinn)).to_string(), "");
    }
}
