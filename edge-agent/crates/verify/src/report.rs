//! The requester's verdict on a run.

use std::fmt;

use serde::{Deserialize, Serialize};

/// From best to worst. A run gets the worst that it saw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Every work request succeeded and every byte is right.
    #[default]
    Intact,
    /// A work request failed, and all that succeeded is in place.
    Failed,
    /// The responder stopped answering over TCP, so its memory is unknown.
    Unchecked,
    /// A work request failed, and some that succeeded are not in place. Only `early` may do this.
    Lost,
    /// Work requests neither succeeded nor failed.
    Hung,
    /// A wrong byte, result or completion.
    Wrong,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Report {
    pub outcome: Outcome,
    /// The first finding of that outcome.
    pub finding: Option<String>,
    /// Work requests that succeeded.
    pub operations: u64,
    pub bytes: u64,
    pub seconds: f64,
}

impl Report {
    pub(crate) fn note(&mut self, outcome: Outcome, finding: String) {
        if outcome > self.outcome {
            self.outcome = outcome;
            self.finding = Some(finding);
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { outcome, finding, operations, bytes, seconds } = self;
        write!(f, "{outcome:?}: {operations} work requests and {bytes} bytes succeeded in {seconds:.1} s")?;
        finding.iter().try_for_each(|finding| write!(f, "; {finding}"))
    }
}
