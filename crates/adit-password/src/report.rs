//! What a rotation did.

use std::fmt;
use std::time::SystemTime;

use serde::Serialize;

/// The result of a rotation that succeeded.
#[derive(Debug, Serialize)]
pub struct Report {
    /// What was done.
    pub outcome: Outcome,
    /// The secret's current version.
    pub version_id: Option<String>,
    /// The user that the current version names, after a rotation by SQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// What showed that the server has the password.
    pub evidence: Evidence,
    /// Each step that was taken, in order.
    pub steps: Vec<Step>,
}

/// What a rotation did to the secret and the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Neither was changed.
    Unchanged,
    /// Both have a new password.
    Rotated,
    /// The stored password was sent again.
    Resent,
    /// An abandoned rotation was finished, and nothing else was needed.
    Finished,
}

/// What showed that the server has the password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// Nothing was checked.
    None,
    /// The change was accepted and is no longer pending. This can miss a late rejection.
    Status,
    /// RDS logged the reset.
    Event,
    /// A login with the password worked.
    Login,
}

/// One step of a rotation, for the user to read.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// When it was done, in RFC 3339.
    pub time: String,
    /// What was done.
    pub step: String,
}

impl Outcome {
    /// Returns the word that JSON and Terraform's state use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unchanged => "unchanged",
            Self::Rotated => "rotated",
            Self::Resent => "resent",
            Self::Finished => "finished",
        }
    }
}

impl Evidence {
    /// Returns the word that JSON and Terraform's state use.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Status => "status",
            Self::Event => "event",
            Self::Login => "login",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.time, self.step)
    }
}

impl Step {
    pub(crate) fn now(step: String) -> Self {
        Self {
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            step,
        }
    }
}
