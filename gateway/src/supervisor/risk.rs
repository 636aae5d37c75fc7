//! Makes sure that data lost in `early` is reported, even when the loss is this process's death.
//!
//! A marker file is on disk before anything is completed early, and goes only at a clean stop. A
//! marker found at the start means that the last process took what it held with it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::config::{Config, Field, Problem};
use crate::files;
use crate::telemetry::{Event, Journal, Severity};

pub struct RiskMarker {
    path: PathBuf,
    /// Tunnels that have been allowed to complete early since the start.
    marked: BTreeSet<String>,
    /// Tunnels that the last process left marked.
    crashed: BTreeSet<String>,
}

impl RiskMarker {
    pub fn find(state_dir: &Path) -> Self {
        let path = state_dir.join("early.json");
        let crashed = match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).unwrap_or_else(|_| BTreeSet::from([String::new()])),
            Err(_) => BTreeSet::new(),
        };
        Self { path, marked: BTreeSet::new(), crashed }
    }

    /// Whether the last process died while it may have held data that was completed early.
    pub fn found_crash(&self) -> bool {
        !self.crashed.is_empty()
    }

    pub fn report_crash(&self, journal: &Journal) {
        for tunnel in &self.crashed {
            let message = "the gateway did not stop cleanly, so WRITEs and SENDs that it had completed early \
                           may never have been placed; have the applications check what they sent last";
            journal.record(Event::new(Severity::Error, "early_data_may_be_lost", message).of(tunnel));
        }
        if self.marked.is_empty() {
            self.clear(journal);
        }
    }

    /// Call before `config` takes effect.
    pub fn mark(&mut self, config: &Config) -> Result<(), Problem> {
        let early = config.tunnels.iter().filter(|tunnel| tunnel.may_complete_early());
        let marked = &self.marked | &early.map(|tunnel| tunnel.name.to_string()).collect();
        if marked != self.marked {
            self.write(&(&marked | &self.crashed)).map_err(|error| {
                Field::top("state_dir").problem(format!(
                    "`early` must be able to report a crash, but {:?} can't be written: {}; \
                     write a folder that the gateway may write to",
                    self.path,
                    error.kind()
                ))
            })?;
            self.marked = marked;
        }
        Ok(())
    }

    /// Call when nothing is at risk. The marker stays if the journal couldn't keep what was reported.
    pub fn clear(&self, journal: &Journal) {
        if journal.flush().is_ok() {
            let _ = fs::remove_file(&self.path);
        }
    }

    fn write(&self, tunnels: &BTreeSet<String>) -> io::Result<()> {
        files::write_state(&self.path, serde_json::to_vec(tunnels)?)
    }
}

pub fn report_loss(journal: &Journal, tunnel: &str, bytes: u64, cause: &str) {
    if bytes > 0 {
        let message = format!("{cause} with {bytes} bytes completed early and not confirmed as placed");
        let event = Event::new(Severity::Error, "early_data_lost", message).of(tunnel);
        journal.record(Event { lost_bytes: Some(bytes), ..event });
    }
}
