//! Changes the config of a running gateway: wholly, in the file too, or not at all.

use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Serialize;
use serde_json::Value as Json;
use utoipa::ToSchema;

use super::Gateway;
use super::running::Running;
use crate::config::{Config, ConfigFile, Field, Problem};
use crate::telemetry::{Event, Severity};

/// A change on probation that could not be undone is tried again after this.
const ROLLBACK_RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Change {
    /// Refuse unless the config still has one of these tags.
    pub if_match: Option<Vec<String>>,
    /// Check everything and change nothing.
    pub dry_run: bool,
    /// Apply without saving, and undo after this long unless confirmed.
    pub probation: Option<Duration>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ChangeReport {
    /// False for a dry run, and when nothing differed.
    pub applied: bool,
    /// The tag of the config that is now running.
    pub etag: String,
    pub disturbances: Vec<Disturbance>,
}

/// Running flows that a change ends.
#[derive(Debug, PartialEq, Serialize, ToSchema)]
pub struct Disturbance {
    pub tunnel: String,
    pub reason: String,
    pub flow_count: usize,
    /// The first few of them.
    pub flows: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Problem),
    #[error("the config has changed since that ETag; read it again")]
    Stale,
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

/// A change that is running but not saved, so that a restart undoes it too.
pub struct Probation {
    saved: ConfigFile,
    pub deadline: Instant,
}

const LISTED_FLOWS: usize = 20;

fn etag(config: &Config) -> String {
    let hash = digest(&SHA256, config.to_json().to_string().as_bytes());
    format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&hash.as_ref()[..12]))
}

impl Gateway {
    /// The running config and its tag.
    pub async fn config(&self) -> (Config, String) {
        let config = self.0.running.lock().await.file.config.clone();
        let etag = etag(&config);
        (config, etag)
    }

    /// Lets `edit` rewrite the config's JSON, then checks, applies and saves the result.
    pub async fn change(
        &self,
        change: Change,
        edit: impl FnOnce(&mut Json) -> Result<(), Refusal>,
    ) -> Result<ChangeReport, Refusal> {
        let mut running = self.0.running.lock().await;
        let old = running.file.clone();
        if change.if_match.is_some_and(|tags| !tags.contains(&etag(&old.config))) {
            return Err(Refusal::Stale);
        }
        let mut json = old.config.to_json();
        edit(&mut json)?;
        let config = Config::from_json(&json)?;
        if config.key_file != old.config.key_file {
            let message = "this can't be changed through the API; edit the file and send SIGHUP";
            return Err(Field::top("key_file").problem(message).into());
        }
        check_fixed(
            &old.config,
            &config,
            "this can't be changed through the API; edit the file and restart",
        )?;
        if running.stopping {
            return Err(Refusal::Conflict("the gateway is stopping".into()));
        }
        if running.probation.is_some() {
            return Err(Refusal::Conflict(
                "a change is on probation; confirm it or roll it back first".into(),
            ));
        }
        let saved = unchanged_on_disk(&old)?;
        let new = saved.edited(&config)?;
        let sockets = running.prepare(&config).await?;
        let disturbances = disturbances(&mut running, &config).await?;

        let applied = !change.dry_run && config != old.config;
        if applied {
            running.risk.mark(&config)?;
            if change.probation.is_none() {
                save(&new)?;
            }
            if let Err(error) = running.commit(new, sockets).await {
                save(&saved)?;
                return Err(error.into());
            }
            running.probation =
                change.probation.map(|span| Probation { saved, deadline: Instant::now() + span });
            let how = change.probation.map(|span| format!(", on probation for {} s", span.as_secs()));
            self.note(
                "config_changed",
                format!("the config was changed through the API{}", how.unwrap_or_default()),
            );
        }
        let report = ChangeReport { applied, etag: etag(&running.file.config), disturbances };
        drop(running);
        let _ = self.refresh().await;
        Ok(report)
    }

    /// Saves the change that is on probation.
    pub async fn confirm(&self) -> Result<(), Refusal> {
        let mut running = self.0.running.lock().await;
        let probation = running.probation.as_ref().ok_or_else(no_probation)?;
        let confirmed = unchanged_on_disk(&probation.saved)?.edited(&running.file.config)?;
        save(&confirmed)?;
        (running.file, running.probation) = (confirmed, None);
        self.note("config_confirmed", "the change on probation was confirmed and saved");
        drop(running);
        let _ = self.refresh().await;
        Ok(())
    }

    /// Undoes the change that is on probation.
    pub async fn roll_back(&self) -> Result<(), Refusal> {
        let mut running = self.0.running.lock().await;
        let saved = running.probation.take().ok_or_else(no_probation)?.saved;
        let outcome = switch_to(&mut running, saved.clone()).await;
        if outcome.is_err() {
            running.probation = Some(Probation { saved, deadline: Instant::now() + ROLLBACK_RETRY });
        }
        drop(running);
        match &outcome {
            Ok(()) => self.note("config_rolled_back", "the change on probation was undone"),
            Err(error) => self.note_refusal("the change on probation could not be undone", error),
        }
        let _ = self.refresh().await;
        Ok(outcome?)
    }

    pub(super) async fn end_overdue_probation(&self) {
        let deadline = self.0.running.lock().await.probation.as_ref().map(|probation| probation.deadline);
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            let _recorded_as_an_event = self.roll_back().await;
        }
    }

    /// Takes the config and the key from their files again, which also ends a probation. The outcome is an event.
    pub async fn reload(&self) {
        let mut running = self.0.running.lock().await;
        let reload = async {
            let file = ConfigFile::load(&running.file.path)?;
            check_fixed(
                &running.file.config,
                &file.config,
                "this can't change while running; restart the gateway",
            )
            .map_err(|problem| file.locate(&problem))?;
            let old_key = std::mem::replace(&mut running.key, file.load_key()?);
            let (outcome, key) = (switch_to(&mut running, file).await, running.key.public());
            match outcome {
                Ok(()) if key != old_key.public() => {
                    self.note("key_changed", format!("the key is now {key}"))
                }
                Ok(()) => {}
                Err(_) => running.key = old_key,
            }
            outcome
        };
        match reload.await {
            Ok(()) => {
                running.probation = None;
                self.note("config_changed", "the config was read again from its file");
            }
            Err(error) => {
                self.note_refusal("the config file was refused, and the old config still runs", &error)
            }
        }
    }

    fn note(&self, kind: &str, message: impl Into<String>) {
        self.journal().record(Event::new(Severity::Info, kind, message));
    }

    fn note_refusal(&self, what: &str, error: &anyhow::Error) {
        self.journal().record(Event::new(Severity::Error, "config_refused", format!("{what}: {error:#}")));
    }
}

async fn switch_to(running: &mut Running, file: ConfigFile) -> anyhow::Result<()> {
    let sockets = running.prepare(&file.config).await.map_err(|problem| file.locate(&problem))?;
    running.risk.mark(&file.config).map_err(|problem| file.locate(&problem))?;
    running.commit(file, sockets).await
}

fn no_probation() -> Refusal {
    Refusal::Conflict("no change is on probation".into())
}

/// A token would otherwise be a way to read or overwrite any file.
fn check_fixed(old: &Config, new: &Config, message: &str) -> Result<(), Problem> {
    let changes = [
        ("state_dir", old.state_dir != new.state_dir),
        ("api", old.api != new.api),
        ("workers", old.workers() != new.workers()),
    ];
    changes
        .iter()
        .find(|(_, changed)| *changed)
        .map_or(Ok(()), |(key, _)| Err(Field::top(key).problem(message)))
}

/// The file as it is now, if only its comments or layout differ. Saving over more would lose an edit.
fn unchanged_on_disk(known: &ConfigFile) -> Result<ConfigFile, Refusal> {
    ConfigFile::load(&known.path).ok().filter(|file| file.config == known.config).ok_or_else(|| {
        Refusal::Conflict(
            "the config file was edited since it was loaded; send the gateway SIGHUP to load it".into(),
        )
    })
}

fn save(file: &ConfigFile) -> anyhow::Result<()> {
    file.save().map_err(|error| anyhow::anyhow!("can't save {:?}: {}", file.path, error.kind()))
}

async fn disturbances(running: &mut Running, new: &Config) -> anyhow::Result<Vec<Disturbance>> {
    let flows = running.flows().await?;
    let (mut found, stands_by) =
        (Vec::new(), super::machine::is_standby(new, &running.lan) && !running.standby);
    for tunnel in &running.tunnels {
        let (old, kept) =
            (&tunnel.config, new.tunnels.iter().find(|new| !stands_by && tunnel.continues_as(new)));
        let remains = |host| kept.is_some_and(|kept| kept.reaches(host));
        let ended: Vec<_> = flows
            .iter()
            .filter(|flow| flow.tunnel == old.name.as_str() && !remains(flow.remote_host()))
            .collect();
        if kept.is_none() || !ended.is_empty() {
            let reason = match kept {
                Some(_) => "their hosts leave `remote_prefixes`",
                None if stands_by => "this machine doesn't hold `lan.floating_address`",
                None => "the tunnel is removed, or no longer accepts the key that its peer uses",
            };
            found.push(Disturbance {
                tunnel: old.name.to_string(),
                reason: reason.into(),
                flow_count: ended.len(),
                flows: ended.iter().take(LISTED_FLOWS).map(|flow| flow.flow.name.to_string()).collect(),
            });
        }
    }
    Ok(found)
}
