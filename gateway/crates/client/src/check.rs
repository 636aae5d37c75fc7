//! One line of a `doctor`'s report.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text::printable;

/// The command worked, and found something down or wrong.
pub const EXIT_UNHEALTHY: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Ok,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct Check {
    pub topic: String,
    pub verdict: Verdict,
    pub message: String,
    /// A shell command.
    pub fix: Option<String>,
}

impl Check {
    pub fn ok(topic: &str, message: impl Into<String>) -> Self {
        Self { topic: topic.into(), verdict: Verdict::Ok, message: message.into(), fix: None }
    }

    pub fn warning(topic: &str, message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warning, ..Self::ok(topic, message) }
    }

    pub fn error(topic: &str, message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Error, ..Self::ok(topic, message) }
    }

    /// Each word is quoted for a shell, since an interface's name may hold nearly anything.
    pub fn fixed_by(self, words: &[&str]) -> Self {
        Self { fix: Some(shell_words::join(words)), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.verdict == Verdict::Error
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:9}{:16}{}", self.verdict, printable(&self.topic), printable(&self.message))?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n{:25}$ {}", "", printable(fix)))
    }
}
