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
mod report;
mod rules;
#[cfg(test)]
mod simulation;
mod status;
mod target;

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use adit_aws::Aws;
use adit_core::{Effect, Error, ErrorKind, Masker, Reporter, Result, SecretString, duration};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::aws::AwsBackend;
pub use crate::login::Dial;
use crate::machine::Machine;
pub use crate::report::{Evidence, Outcome, Report, Step};
pub use crate::status::{Status, current_login, status};
pub use crate::target::Target;

/// The default of [`Rotation::placeholder`].
pub const DEFAULT_PLACEHOLDER: &str = "ChangeMeViaScriptOrConsole";
/// The default of [`Rotation::timeout`].
pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(20);
/// The default of [`Rotation::grace`].
pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);
const RUN_AGAIN: &str = "Run it again: that finishes whatever was begun.";
/// How long a rotation goes on after an interrupt, once RDS has been sent the password.
const MAX_TIME_AFTER_INTERRUPT: Duration = Duration::from_mins(1);

/// A request to give a secret and its server one password.
#[derive(Clone)]
pub struct Rotation {
    /// The secret's name or ARN.
    pub secret_id: String,
    /// The database or cache, or `None` to take it from the secret.
    pub target: Option<Target>,
    /// The password that both should have.
    pub wanted: Wanted,
    /// Whether to send the password again although the secret already holds it.
    pub force: bool,
    /// A value that stands for "no password yet", and is never sent.
    pub placeholder: String,
    /// How long a cache accepts both passwords after the secret has changed.
    pub grace: Duration,
    /// How long the whole rotation may wait, for the server, for other runs and for AWS to recover.
    pub timeout: Duration,
}

/// The password that a [`Rotation`] should end with.
#[derive(Clone)]
pub enum Wanted {
    /// This password, unless it is the placeholder.
    Password(SecretString),
    /// No new password. A rotation that was abandoned is still finished.
    Nothing,
    /// A random password.
    Generated {
        /// Keeps a real stored password that is younger than this.
        unless_younger_than: Duration,
    },
}

/// The means to confirm a change by a real TLS login.
pub struct Verification {
    /// The way to reach the server.
    pub dial: Box<dyn Dial>,
    /// A PEM file to trust in place of the system's roots, which lack RDS's authorities.
    pub ca_bundle: Option<PathBuf>,
}

impl Rotation {
    /// Runs the rotation. It is safe to interrupt or kill at any point, because the next run
    /// finishes the work.
    ///
    /// An error has [`Effect::Unknown`] if the rotation may be unfinished, and [`Effect::Started`]
    /// if a change was sent and its result is known.
    pub async fn run(
        &self,
        aws: &Aws,
        verification: Option<Verification>,
        reporter: &dyn Reporter,
        interrupted: &CancellationToken,
    ) -> Result<Report> {
        let mut backend = AwsBackend::new(aws, &self.secret_id, verification)?;
        backend.interrupted = interrupted.clone();
        let mut steps = Vec::new();
        let mut masker = Masker::default();
        let given_up = async {
            interrupted.cancelled().await;
            if backend.has_sent_to_rds.load(Ordering::Relaxed) {
                reporter.warn(&Error::failed(format!(
                    "the password has been sent, and logins would fail if the rotation stopped now, so it goes on for up to {}",
                    duration::format(MAX_TIME_AFTER_INTERRUPT)
                )));
                tokio::time::sleep(MAX_TIME_AFTER_INTERRUPT).await;
            }
        };
        let span = tracing::info_span!("rotation", secret = %self.secret_id);
        let machine = Box::pin(Machine::run(
            &backend,
            self,
            reporter,
            &mut steps,
            &mut masker,
        ));
        let outcome = tokio::select! {
            biased;
            () = given_up => Err(interruption().with_effect(Effect::Unknown).hint(RUN_AGAIN)),
            outcome = machine.instrument(span.clone()) => outcome,
        };
        reporter.progress_done();
        match outcome {
            Ok(report) => {
                let outcome = report.outcome.name();
                tracing::info!(parent: &span, outcome, evidence = report.evidence.name(), "done");
                Ok(report)
            }
            Err(error) => {
                let done: Vec<String> = steps.iter().map(Step::to_string).collect();
                let error = masker.mask_error(error.detail(done.join("\n")));
                tracing::info!(parent: &span, %error, effect = ?error.effect(), "failed");
                Err(error)
            }
        }
    }
}

fn interruption() -> Error {
    Error::new(ErrorKind::Interrupted, "the rotation was interrupted")
}
