//! Changing the password of an RDS database, an ElastiCache cache or a database user, and of the
//! secret that holds it, so that a crash at any point can be recovered from. [`machine`] explains how.
//!
//! Start at [`Rotation`]. This crate must never know of Session Manager: it is handed a way to
//! [`Dial`]. It is internal to adit and offers no stable interface.

mod aws;
mod check;
mod document;
mod interrupt;
mod lock;
mod login;
pub mod machine;
mod report;
mod rules;
mod server;
#[cfg(test)]
mod simulation;
mod status;
mod store;
mod target;
mod users;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use adit_aws::Aws;
use adit_core::{Effect, Error, Masker, Reporter, Result, SecretString};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::aws::{ManagedServer, Secrets};
pub use crate::check::{Agreement, Check};
use crate::interrupt::{Interrupt, interruption};
pub use crate::login::Dial;
use crate::login::Prober;
use crate::machine::Machine;
pub use crate::report::{Evidence, Outcome, Report, Step};
use crate::server::Server;
pub use crate::status::{Status, Unfinished, current_login, status};
pub use crate::target::{Strategy, Subject, Target};
use crate::users::{RealDatabases, UserServer};

/// The default of [`Rotation::placeholder`].
pub const DEFAULT_PLACEHOLDER: &str = "ChangeMeViaScriptOrConsole";
/// The default of [`Rotation::timeout`].
pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(20);
/// The default of [`Rotation::grace`].
pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);
const RUN_AGAIN: &str = "Run it again: that finishes whatever was begun.";

/// A request to give a secret and its server one password.
#[derive(Clone)]
pub struct Rotation {
    /// The secret's name or ARN.
    pub secret_id: String,
    /// Whose password it is.
    pub subject: Subject,
    /// The password that both should have.
    pub wanted: Wanted,
    /// Whether to send the password again although the secret already holds it.
    pub force: bool,
    /// A value that stands for "no password yet", and is never sent.
    pub placeholder: String,
    /// How long the old login keeps working after the secret has changed, on a server that allows it.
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

/// The means to log in over TLS, to confirm a change or to make it by SQL.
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
        let secrets = Secrets::new(aws, &self.secret_id)?;
        let prober = verification.map(Prober::new).transpose()?;
        match &self.subject {
            Subject::Managed(target) => {
                let server = ManagedServer {
                    aws,
                    target: target.as_ref(),
                    prober: prober.as_ref(),
                };
                self.run_on(&secrets, &server, reporter, interrupted).await
            }
            Subject::User {
                strategy,
                admin_secret_id,
            } => {
                let prober =
                    prober.ok_or_else(|| Error::usage("there is no way to the database"))?;
                let databases = RealDatabases {
                    aws,
                    admin_secret_id: admin_secret_id.as_deref(),
                    prober: &prober,
                };
                let server = UserServer {
                    databases: &databases,
                    strategy: *strategy,
                    wants_overlap: !self.grace.is_zero(),
                };
                self.run_on(&secrets, &server, reporter, interrupted).await
            }
        }
    }

    async fn run_on(
        &self,
        secrets: &Secrets,
        server: &impl Server,
        reporter: &dyn Reporter,
        interrupted: &CancellationToken,
    ) -> Result<Report> {
        let interrupt = Interrupt::new(interrupted.clone());
        let mut steps = Vec::new();
        let mut masker = Masker::default();
        let span = tracing::info_span!("rotation", secret = %self.secret_id);
        let machine = Box::pin(Machine::run(
            secrets,
            server,
            self,
            reporter,
            &interrupt,
            &mut steps,
            &mut masker,
        ));
        let outcome = tokio::select! {
            biased;
            () = interrupt.given_up(reporter) => Err(interruption().with_effect(Effect::Unknown).hint(RUN_AGAIN)),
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

/// Returns the error for a server that refuses the secret's current password.
fn drift(target: &dyn Display, is_database_user: bool) -> Error {
    let hint = if is_database_user {
        "Send it again through an administrator: give --admin-secret and --force, or in Terraform set admin_secret_id and change force_version."
    } else {
        "Send it again: give it with --force, or in Terraform change force_version."
    };
    Error::failed(format!(
        "{target} refuses the password that the secret holds"
    ))
    .detail("It was changed on the server alone, or the server has no such user.")
    .hint(hint)
}
