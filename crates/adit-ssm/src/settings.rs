//! What users can choose about their sessions.

use std::env;

use adit_core::{Error, Result};
use adit_session::MAX_PAYLOAD;
use serde::{Deserialize, Serialize};

const DEFAULT_COMMAND_DOCUMENT: &str = "AWS-StartInteractiveCommand";
const MAX_FRAME_SIZE: usize = 64 << 10;

/// The choices that apply to every session of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Text that is sent with StartSession, for auditors.
    pub reason: Option<String>,
    /// The document that runs commands. It must take a `command` parameter.
    pub command_document: Option<String>,
    /// The most bytes in one message to the agent, in place of the 1 KiB that is proven on AWS.
    pub frame_size: Option<usize>,
}

impl Settings {
    /// Fills in what is not set from `ADIT_REASON`, `ADIT_COMMAND_DOCUMENT` and `ADIT_FRAME_SIZE`. An empty
    /// variable counts as unset, since CI systems define the ones that have no value.
    pub fn or_from_env(self) -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            reason: self.reason.or_else(|| variable("ADIT_REASON")),
            command_document: self
                .command_document
                .or_else(|| variable("ADIT_COMMAND_DOCUMENT")),
            // What is no number fails the check of the range.
            frame_size: (self.frame_size).or_else(|| {
                variable("ADIT_FRAME_SIZE").map(|text| text.trim().parse().unwrap_or(0))
            }),
        }
    }

    /// Refuses settings that cannot work.
    pub fn validate(&self) -> Result<()> {
        self.validate_reason()?;
        self.validate_frame_size()
    }

    /// Refuses a frame size below the proven one, or above the largest that `adit selftest` tries.
    pub fn validate_frame_size(&self) -> Result<()> {
        let allowed = MAX_PAYLOAD..=MAX_FRAME_SIZE;
        if self.frame_size.is_none_or(|size| allowed.contains(&size)) {
            return Ok(());
        }
        let error = Error::usage(format!(
            "the frame size must be a number of bytes from {MAX_PAYLOAD} to {MAX_FRAME_SIZE}"
        ));
        if Self::default().or_from_env().frame_size == self.frame_size {
            return Err(error.detail("It comes from ADIT_FRAME_SIZE."));
        }
        Err(error)
    }

    /// Refuses a reason that AWS would refuse.
    pub fn validate_reason(&self) -> Result<()> {
        let Some(reason) = &self.reason else {
            return Ok(());
        };
        if (1..=256).contains(&reason.chars().count()) && !reason.contains('\n') {
            return Ok(());
        }
        let error = Error::usage("the reason must be one line of 1 to 256 characters");
        if env::var("ADIT_REASON").as_ref() == Ok(reason) {
            return Err(error.detail("It comes from ADIT_REASON."));
        }
        Err(error)
    }

    /// Returns the name of the document that runs commands.
    pub fn command_document(&self) -> &str {
        self.command_document
            .as_deref()
            .unwrap_or(DEFAULT_COMMAND_DOCUMENT)
    }
}
