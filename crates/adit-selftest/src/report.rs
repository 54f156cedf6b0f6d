//! What a selftest found. All its text is redacted on the way in.

use std::time::Duration;

use adit_core::{Error, Result, text};
use serde::Serialize;

use crate::redact::redact;

/// The result of a selftest, which is safe to paste in public.
#[derive(Debug, Serialize)]
pub struct Report {
    /// adit's own version.
    pub version: &'static str,
    /// Whether no check has failed.
    pub passed: bool,
    pub checks: Vec<Check>,
    /// What adit warned of on the way.
    pub warnings: Vec<String>,
    pub measurements: Vec<Measurement>,
}

impl Report {
    pub(crate) fn new() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            passed: true,
            checks: Vec::new(),
            warnings: Vec::new(),
            measurements: Vec::new(),
        }
    }

    /// Creates the report of a run that found no credentials or no region.
    pub fn without_credentials(error: Error) -> Self {
        let mut report = Self::new();
        report.record("credentials", Err(error), Duration::ZERO);
        report
    }

    /// Adds a check that passed with a line on what it saw, or failed.
    pub(crate) fn record(&mut self, name: &'static str, outcome: Result<String>, time: Duration) {
        match outcome {
            Ok(detail) => self
                .checks
                .push(Check::new(name, Status::Ok, &detail, time)),
            Err(error) => {
                self.passed = false;
                self.checks
                    .push(Check::from_error(name, Status::Failed, &error, time));
            }
        }
    }

    /// Adds a check that found something which the user should know, although adit works.
    pub(crate) fn caution(&mut self, name: &'static str, warning: &Error, time: Duration) {
        self.checks
            .push(Check::from_error(name, Status::Warning, warning, time));
    }

    /// Adds a check that could not be tried.
    pub(crate) fn skip(&mut self, name: &'static str, why: &str) {
        self.checks
            .push(Check::new(name, Status::Skipped, why, Duration::ZERO));
    }

    pub(crate) fn warn(&mut self, warning: &Error) {
        let line = public(&warning.one_line());
        if !self.warnings.contains(&line) {
            self.warnings.push(line);
        }
    }
}

/// One thing that was tried.
#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub seconds: f64,
    /// What was seen, or what failed.
    pub detail: String,
    /// The evidence for a failure or a warning.
    pub evidence: Vec<String>,
    /// The next steps.
    pub hints: Vec<String>,
}

impl Check {
    fn new(name: &'static str, status: Status, detail: &str, time: Duration) -> Self {
        Self {
            name,
            status,
            seconds: rounded(time.as_secs_f64()),
            detail: public(detail),
            evidence: Vec::new(),
            hints: Vec::new(),
        }
    }

    fn from_error(name: &'static str, status: Status, error: &Error, time: Duration) -> Self {
        Self {
            evidence: error.details().iter().map(|text| public(text)).collect(),
            hints: error.hints().iter().map(|text| public(text)).collect(),
            ..Self::new(name, status, error.summary(), time)
        }
    }
}

/// How a [`Check`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warning,
    Failed,
    Skipped,
}

/// One figure of `--measure`.
#[derive(Debug, Serialize)]
pub struct Measurement {
    pub name: &'static str,
    pub value: f64,
    pub unit: &'static str,
    /// How it was taken.
    pub detail: String,
}

impl Measurement {
    pub(crate) fn new(name: &'static str, value: f64, unit: &'static str, detail: &str) -> Self {
        Self {
            name,
            value: rounded(value),
            unit,
            detail: public(detail),
        }
    }
}

fn public(text: &str) -> String {
    redact(&text::printable(text))
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
