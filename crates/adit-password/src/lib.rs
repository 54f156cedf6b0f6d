//! Changing the password of an RDS database or an ElastiCache cache, and of the secret that holds
//! it, so that a crash at any point can be recovered from. [`machine`] explains how.
//!
//! Start at [`Rotation`]. This crate must never know of Session Manager: it is handed a way to
//! [`Dial`]. It is internal to adit and offers no stable interface.

mod aws;
mod backend;
mod document;
mod lock;
mod login;
pub mod machine;
mod rules;
#[cfg(test)]
mod simulation;
mod target;

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use adit_aws::Aws;
use adit_core::{Effect, Error, ErrorKind, Masker, Reporter, Result, SecretString, duration};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::aws::AwsBackend;
use crate::backend::Backend;
use crate::document::Document;
pub use crate::login::{Dial, Direct};
use crate::machine::Machine;
pub use crate::target::Target;

pub const USUAL_PLACEHOLDER: &str = "ChangeMeViaScriptOrConsole";
pub const USUAL_TIMEOUT: Duration = Duration::from_mins(20);
pub const USUAL_GRACE: Duration = Duration::from_secs(30);
const RUN_AGAIN: &str = "Run it again: that finishes whatever was begun.";
const TIME_TO_FINISH: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct Rotation {
    pub secret_id: String,
    /// `None` to take it from the secret.
    pub target: Option<Target>,
    pub wanted: Wanted,
    /// Sends the password again although the secret already holds it.
    pub force: bool,
    /// A value that stands for "no password yet", and is never sent.
    pub placeholder: String,
    /// How long a cache accepts both passwords after the secret has changed.
    pub grace: Duration,
    pub timeout: Duration,
}

#[derive(Clone)]
pub enum Wanted {
    Password(SecretString),
    /// Only finishes a rotation that was abandoned.
    Nothing,
    /// A random password, unless a real one is stored that is younger than this.
    Generated {
        unless_younger_than: Duration,
    },
}

/// Confirms the change by a real TLS login.
pub struct Verification {
    pub dial: Box<dyn Dial>,
    /// In place of the system's roots, among which RDS's authorities are not.
    pub ca_bundle: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub outcome: Outcome,
    /// The secret's current version.
    pub version_id: Option<String>,
    pub evidence: Evidence,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Unchanged,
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
    None,
    /// The change was accepted and is no longer pending. This can miss a late rejection.
    Status,
    /// RDS logged the reset.
    Event,
    Login,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub time: String,
    pub step: String,
}

impl Rotation {
    /// Safe to interrupt or kill at any point: the next run finishes the work.
    pub async fn run(
        &self,
        aws: &Aws,
        verification: Option<Verification>,
        reporter: &dyn Reporter,
        interrupted: &CancellationToken,
    ) -> Result<Report> {
        let mut backend = AwsBackend::new(aws, &self.secret_id, verification)?;
        backend.interrupted = interrupted.clone();
        let (mut steps, mut masker) = (Vec::new(), Masker::default());
        let given_up = async {
            interrupted.cancelled().await;
            if backend.has_sent_to_rds.load(Ordering::Relaxed) {
                reporter.warn(&Error::failed(format!(
                    "the password has been sent, and logins would fail if the rotation stopped now, so it goes on for up to {}",
                    duration::format(TIME_TO_FINISH)
                )));
                tokio::time::sleep(TIME_TO_FINISH).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            () = given_up => None,
            outcome = Box::pin(Machine::run(&backend, self, reporter, &mut steps, &mut masker)) => Some(outcome),
        };
        reporter.progress_done();
        let interruption = || {
            Error::new(ErrorKind::Interrupted, "the rotation was interrupted")
                .with_effect(Effect::Unknown)
                .hint(RUN_AGAIN)
        };
        outcome
            .unwrap_or_else(|| Err(interruption()))
            .map_err(|error| {
                let done: Vec<String> = steps.iter().map(Step::to_string).collect();
                masker.mask_error(error.detail(done.join("\n")))
            })
    }
}

/// What a secret's metadata says. Reading it needs no right to the value.
#[derive(Debug)]
pub struct Status {
    pub version_id: Option<String>,
    pub is_unfinished: bool,
    /// Of the current version.
    pub age: Option<Duration>,
}

/// `None` if the secret is gone or is being deleted. The age costs another call and permission.
pub async fn status(aws: &Aws, secret_id: &str, with_age: bool) -> Result<Option<Status>> {
    let backend = AwsBackend::new(aws, secret_id, None)?;
    let secret = match backend.describe_secret().await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let created = if with_age {
        backend.current_created().await?
    } else {
        None
    };
    Ok(Some(Status {
        is_unfinished: secret
            .pending
            .as_deref()
            .and_then(lock::LockId::parse)
            .is_some(),
        age: created.map(|created| secret.now.duration_since(created).unwrap_or_default()),
        version_id: secret.current,
    }))
}

/// The `username` and password of the secret's current version. A caller that has just made a
/// version current names it, since a read by label may still give the one before.
pub async fn current_login(
    aws: &Aws,
    secret_id: &str,
    version: Option<&str>,
) -> Result<(Option<String>, Option<SecretString>)> {
    let document = Document::parse(
        &AwsBackend::new(aws, secret_id, None)?
            .read_current(version)
            .await?,
    )?;
    Ok((
        document.text("username").map(str::to_owned),
        document.password().map(SecretString::from),
    ))
}

impl Outcome {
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
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Status => "status",
            Self::Event => "event",
            Self::Login => "login",
        }
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.time, self.step)
    }
}

impl Step {
    fn now(step: String) -> Self {
        Self {
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            step,
        }
    }
}
