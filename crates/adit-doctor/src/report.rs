//! What was found.

use std::path::PathBuf;

use serde::Serialize;

use crate::{Cause, System, proc};

/// The result of an examination.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The faults that were found, with the likeliest first.
    pub findings: Vec<Finding>,
    /// What could not be read or judged. With any, nothing may be called healthy.
    pub unchecked: Vec<String>,
    /// Facts that are worth knowing and are no fault.
    pub notes: Vec<String>,
    /// The repairs that were made.
    pub fixed: Vec<String>,
    /// How many programs were examined.
    pub checked: usize,
    /// Whether the providers at hand are for another platform than the root.
    #[serde(skip)]
    pub is_for_other_platform: bool,
}

/// One fault, with its evidence and its fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// What is wrong.
    pub cause: Cause,
    /// Whether the evidence proves it.
    pub certainty: Certainty,
    /// The file or folder that it concerns.
    pub file: Option<String>,
    /// What that program is to Terraform, where a log shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<Role>,
    /// What was seen, in whole sentences.
    pub evidence: String,
    /// How to confirm a guess that was made from a log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_tell: Option<&'static str>,
    /// What the user should do.
    pub fix: String,
    /// A file that only needs its execute bit.
    #[serde(skip)]
    pub(crate) repairable: Option<PathBuf>,
}

/// How sure a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Certainty {
    /// The evidence allows no other cause.
    Proved,
    /// The evidence fits this cause among others.
    Possible,
}

/// What a program is to Terraform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Provider,
    /// A program that a provider brings along and starts itself.
    NestedPlugin,
    /// The `program` of an `external` data source.
    ExternalProgram,
    /// A command of `local-exec` or `remote-exec`.
    Provisioner,
}

impl Role {
    /// Returns words that say what the program is.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Provider => "a provider",
            Self::NestedPlugin => {
                "a nested plugin, which a provider brings along and starts itself"
            }
            Self::ExternalProgram => "the program of an external data source",
            Self::Provisioner => "a provisioner's command",
        }
    }
}

impl Finding {
    /// Creates a proved finding with the cause's usual fix.
    pub(crate) fn new(cause: Cause, evidence: impl Into<String>) -> Self {
        Self {
            cause,
            certainty: Certainty::Proved,
            file: None,
            program: None,
            evidence: evidence.into(),
            to_tell: None,
            fix: cause.describe()[3].to_owned(),
            repairable: None,
        }
    }

    /// Creates a guess from a log, with the way to confirm it.
    pub(crate) fn guess(cause: Cause, evidence: impl Into<String>) -> Self {
        Self {
            to_tell: Some(cause.describe()[2]),
            ..Self::new(cause, evidence).possible()
        }
    }

    /// Returns whether it concerns a program that the configuration runs, and not a plugin.
    pub(crate) fn is_about_users_program(&self) -> bool {
        matches!(
            self.program,
            Some(Role::ExternalProgram | Role::Provisioner)
        )
    }

    /// Marks it as a guess.
    pub(crate) fn possible(mut self) -> Self {
        self.certainty = Certainty::Possible;
        self
    }

    /// Names the file that it concerns.
    pub(crate) fn at(mut self, file: impl std::fmt::Display) -> Self {
        self.file = Some(file.to_string());
        self
    }

    /// Replaces the usual fix by a more exact one.
    pub(crate) fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = fix.into();
        self
    }
}

impl Report {
    /// Adds a finding unless it is a repeat, and keeps proved ones before guesses.
    pub(crate) fn add(&mut self, finding: Finding) {
        if !self.findings.contains(&finding) {
            let place = self
                .findings
                .partition_point(|other| other.certainty <= finding.certainty);
            self.findings.insert(place, finding);
        }
    }

    /// Adds another report's findings, notes and unchecked items to this one.
    pub fn merge(&mut self, other: Self) {
        for finding in other.findings {
            self.add(finding);
        }
        self.unchecked.extend(other.unchecked);
        self.notes.extend(other.notes);
    }

    /// Adds what a log says to this report on the files. Where the files explain the log, or rule a
    /// guess out, the guess is dropped.
    pub fn settle(&mut self, mut log: Self, system: &System) {
        let kills = proc::memory_kills().filter(|kills| system.is_host && *kills > 0);
        if let Some(kills) = kills
            && let Some(guess) = log
                .findings
                .iter()
                .position(|finding| finding.cause == Cause::OutOfMemory)
        {
            let mut guess = log.findings.remove(guess);
            guess.evidence = format!(
                "{} This job's count of kills for lack of memory is {kills}.",
                guess.evidence
            );
            log.findings.insert(0, guess);
        }
        if !self.findings.is_empty() {
            log.findings
                .retain(|finding| finding.cause != Cause::StartFailed);
        }
        let in_files = |cause| self.findings.iter().any(|finding| finding.cause == cause);
        let is_explained = log.findings.iter().any(|finding| in_files(finding.cause));
        let is_thorough = self.checked > 0 && self.unchecked.is_empty();
        // The files that are examined are providers, and not what a configuration runs.
        let was_examined =
            |finding: &Finding| finding.cause.shows_in_files() && !finding.is_about_users_program();
        let is_ruled_out = |finding: &Finding| {
            finding.certainty == Certainty::Possible
                && (is_explained || is_thorough && was_examined(finding))
        };
        let (dropped, kept): (Vec<_>, Vec<_>) = log
            .findings
            .drain(..)
            .filter(|finding| !in_files(finding.cause))
            .partition(is_ruled_out);
        if !is_explained && !dropped.is_empty() {
            let ids: Vec<&str> = dropped.iter().map(|finding| finding.cause.id()).collect();
            self.notes.push(format!("On this system the files rule out {}. If the log is from another, give that one as --root.", ids.join(", ")));
        }
        // With nothing else to offer, the log's own guesses are better than silence.
        log.findings = if kept.is_empty() && self.findings.is_empty() {
            dropped
        } else {
            kept
        };
        self.merge(log);
    }

    /// Makes the repairs that are safe. A provider's bytes are never changed: the lock file would refuse it.
    pub fn repair(&mut self) {
        for finding in std::mem::take(&mut self.findings) {
            let Some(path) = &finding.repairable else {
                self.findings.push(finding);
                continue;
            };
            match crate::os::make_executable(path) {
                Ok(()) => self
                    .fixed
                    .push(format!("made {} executable", path.display())),
                Err(error) => {
                    self.notes.push(format!("Cannot repair: {error}"));
                    self.findings.push(finding);
                }
            }
        }
    }
}
