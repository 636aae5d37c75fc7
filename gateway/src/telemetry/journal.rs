//! The events that an operator may ask about later, kept across restarts.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use utoipa::ToSchema;

use crate::files;

/// About 3 MB. Older events are forgotten, the errors last.
const KEPT_EVENTS: usize = 10_000;
/// After a failed write, the whole file is tried again this often.
const EVENTS_BETWEEN_RETRIES: usize = 100;
/// Ten thousand QPs can fail in the same second. The journal takes them all, and the log says so.
const LOG_LINES_PER_SECOND: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Rises with each event, also across restarts.
    pub id: u64,
    /// Milliseconds since 1970, by the wall clock.
    pub time_ms: u64,
    pub severity: Severity,
    /// A fixed word for programs, such as `tunnel_down`.
    pub kind: String,
    pub tunnel: Option<String>,
    /// A sentence for people.
    pub message: String,
    /// Bytes that were completed early and never placed.
    pub lost_bytes: Option<u64>,
}

impl Event {
    /// [`Journal::record`] fills in the id and the time.
    pub fn new(severity: Severity, kind: &str, message: impl Into<String>) -> Self {
        let (kind, message) = (kind.into(), message.into());
        Self { id: 0, time_ms: 0, severity, kind, tunnel: None, message, lost_bytes: None }
    }

    pub fn of(self, tunnel: &str) -> Self {
        Self { tunnel: Some(tunnel.into()), ..self }
    }
}

pub fn unix_time_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

pub struct Journal {
    pages: Mutex<Pages>,
    last_id: watch::Sender<u64>,
}

struct Pages {
    events: VecDeque<Event>,
    path: PathBuf,
    /// `None` after a write has failed. The gateway carries traffic with a full disk too.
    file: Option<File>,
    lines_in_file: usize,
    log_second: Instant,
    log_lines: u32,
}

impl Journal {
    /// A line that a crash cut short is skipped.
    pub fn open(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap_or_default();
        let lines = bytes.split(|&byte| byte == b'\n');
        let events: VecDeque<Event> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        let last_id = watch::Sender::new(events.back().map_or(0, |event| event.id));
        let (path, log_second) = (path.into(), Instant::now());
        let mut pages = Pages { events, path, file: None, lines_in_file: 0, log_second, log_lines: 0 };
        pages.forget_oldest();
        if let Err(error) = pages.rewrite() {
            pages.warn(&error);
        }
        Self { pages: Mutex::new(pages), last_id }
    }

    /// Also writes it to the log.
    pub fn record(&self, event: Event) {
        let mut pages = self.pages();
        let event = Event { id: *self.last_id.borrow() + 1, time_ms: unix_time_ms(), ..event };
        pages.log(&event);
        self.last_id.send_replace(event.id);
        pages.events.push_back(event);
        pages.forget_oldest();
        if let Err(error) = pages.append_newest()
            && pages.file.take().is_some()
        {
            pages.warn(&error);
        }
    }

    /// The last `limit` events that `wanted` accepts, oldest first.
    pub fn newest(&self, limit: usize, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let pages = self.pages();
        let mut events: Vec<_> =
            pages.events.iter().rev().filter(|event| wanted(event)).take(limit).cloned().collect();
        events.reverse();
        events
    }

    /// The first `limit` events after the one with this id.
    pub fn after(&self, id: u64, limit: usize) -> Vec<Event> {
        let events = &self.pages().events;
        events.range(events.partition_point(|event| event.id <= id)..).take(limit).cloned().collect()
    }

    /// Follows the newest event's id.
    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.last_id.subscribe()
    }

    /// Waits until the disk has what was recorded.
    pub fn flush(&self) -> io::Result<()> {
        let pages = self.pages();
        pages.file.as_ref().ok_or_else(|| io::Error::other("the journal is not being written"))?.sync_data()
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().expect("nothing panics under this lock")
    }
}

impl Pages {
    fn forget_oldest(&mut self) {
        while self.events.len() > KEPT_EVENTS {
            let older_half = self.events.range(..KEPT_EVENTS / 2);
            let mild = older_half.map(|event| event.severity).position(|severity| severity < Severity::Error);
            self.events.remove(mild.unwrap_or(0));
        }
    }

    fn append_newest(&mut self) -> io::Result<()> {
        self.lines_in_file += 1;
        match (&mut self.file, self.events.back()) {
            (Some(file), Some(event)) if self.lines_in_file <= 2 * KEPT_EVENTS => {
                file.write_all(&line(event))
            }
            (None, _) if !self.lines_in_file.is_multiple_of(EVENTS_BETWEEN_RETRIES) => Ok(()),
            _ => self.rewrite(),
        }
    }

    fn rewrite(&mut self) -> io::Result<()> {
        files::write_state(&self.path, self.events.iter().flat_map(line).collect::<Vec<_>>())?;
        self.file = Some(OpenOptions::new().append(true).open(&self.path)?);
        self.lines_in_file = self.events.len();
        Ok(())
    }

    fn warn(&self, error: &io::Error) {
        tracing::warn!(
            "events won't outlive a restart: can't write {:?}: {error}; see `state_dir`",
            self.path
        );
    }

    fn log(&mut self, event: &Event) {
        if self.log_second.elapsed() > Duration::from_secs(1) {
            (self.log_second, self.log_lines) = (Instant::now(), 0);
        }
        self.log_lines += 1;
        let (tunnel, kind, message) = (event.tunnel.as_deref(), &event.kind, &event.message);
        match (self.log_lines.cmp(&LOG_LINES_PER_SECOND), event.severity) {
            (std::cmp::Ordering::Greater, _) => {}
            (std::cmp::Ordering::Equal, _) => tracing::warn!("too many events to log; the API has them all"),
            (_, Severity::Info) => tracing::info!(tunnel, kind, "{message}"),
            (_, Severity::Warning) => tracing::warn!(tunnel, kind, "{message}"),
            (_, Severity::Error) => tracing::error!(tunnel, kind, "{message}"),
        }
    }
}

fn line(event: &Event) -> Vec<u8> {
    let mut line = serde_json::to_vec(event).expect("an event is plain data");
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(journal: &Journal) -> Vec<(u64, String)> {
        journal.after(0, usize::MAX).into_iter().map(|event| (event.id, event.message)).collect()
    }

    #[test]
    fn events_outlive_a_crash_in_mid_write() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state/events.jsonl");
        Journal::open(&path).record(Event::new(Severity::Info, "test", "two\nlines"));
        OpenOptions::new().append(true).open(&path).unwrap().write_all(b"{\"id\":2,\"ti").unwrap();
        Journal::open(&path).record(Event::new(Severity::Info, "test", "after"));
        assert_eq!(summary(&Journal::open(&path)), [(1, "two\nlines".into()), (2, "after".into())]);
    }

    #[test]
    fn a_flood_is_bounded_and_pushes_no_error_out() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events.jsonl");
        let journal = Journal::open(&path);
        journal.record(Event::new(Severity::Error, "test", "data was lost"));
        (0..3 * KEPT_EVENTS).for_each(|_| journal.record(Event::new(Severity::Warning, "test", "flap")));

        assert!(fs::read_to_string(&path).unwrap().lines().count() <= 2 * KEPT_EVENTS);
        let kept = summary(&Journal::open(&path));
        assert_eq!((kept.len(), &*kept[0].1), (KEPT_EVENTS, "data was lost"));
        assert_eq!(kept.last().unwrap().0, 3 * KEPT_EVENTS as u64 + 1);
    }

    #[test]
    fn events_are_still_served_without_a_disk() {
        let journal = Journal::open(Path::new("/dev/null/events.jsonl"));
        journal.record(Event::new(Severity::Info, "test", "kept"));
        assert_eq!(summary(&journal), [(1, "kept".into())]);
        assert!(journal.flush().is_err());
    }
}
