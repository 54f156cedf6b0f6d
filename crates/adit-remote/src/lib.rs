//! Work on instances through Session Manager: tunnels, commands, files and the SSH front.
//!
//! Start at [`Remote`], then [`Tunnel`] and [`Host`]. This crate must never know whether Terraform
//! or the command line is calling. It is internal to adit and offers no stable interface.

pub mod diagnose;
pub mod files;
mod fleet;
pub mod forward;
mod reboot;
pub mod run_command;
pub mod runner;
pub mod session;
pub mod ssh;
mod target;
pub mod tunnel;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use adit_aws::{Aws, Service};
use adit_core::{Error, ErrorKind, Result, SharedReporter};
use aws_sdk_ssm::config::retry::RetryConfig;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use crate::fleet::{Instance, Presence};
pub use crate::runner::Host;
pub use crate::target::{InstanceId, Login, Target};
pub use crate::tunnel::Tunnel;
pub use crate::wait::Wait;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

/// The way to one account's instances. Clones share their sessions and the pace of starting them.
///
/// Call [`shutdown`](Self::shutdown) before the process exits.
#[derive(Clone)]
pub struct Remote {
    shared: Arc<Shared>,
    reporter: SharedReporter,
}

struct Shared {
    aws: Aws,
    settings: Settings,
    ssm: aws_sdk_ssm::Client,
    /// For calls that must not be repeated.
    ssm_once: aws_sdk_ssm::Client,
    start_pace: session::StartPace,
    idle_runners: runner::Pool,
    sessions: TaskTracker,
    interrupted: CancellationToken,
    closing: CancellationToken,
}

impl Remote {
    pub fn new(aws: Aws, settings: Settings, reporter: SharedReporter) -> Result<Self> {
        settings.validate()?;
        // A fleet's worth of calls meets throttling, and the default gives up after three.
        let retries = RetryConfig::standard()
            .with_max_attempts(6)
            .with_initial_backoff(Duration::from_millis(200));
        let shared = Shared {
            ssm: aws_sdk_ssm::Client::new(
                &aws.config(Service::Ssm)
                    .into_builder()
                    .retry_config(retries)
                    .build(),
            ),
            ssm_once: aws_sdk_ssm::Client::new(&aws.config_without_retries(Service::Ssm)),
            aws,
            settings,
            start_pace: session::StartPace::default(),
            idle_runners: runner::Pool::default(),
            sessions: TaskTracker::new(),
            interrupted: CancellationToken::new(),
            closing: CancellationToken::new(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            reporter,
        })
    }

    /// The same sessions, with another listener for progress and warnings.
    pub fn reporting_to(&self, reporter: SharedReporter) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            reporter,
        }
    }

    pub fn aws(&self) -> &Aws {
        &self.shared.aws
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// Makes waits, commands and copies end soon, tidily and with an error. Tunnels go on.
    pub fn interrupt(&self) {
        self.shared.interrupted.cancel();
    }

    /// Ends every session, and returns when AWS has been told.
    pub async fn shutdown(&self) {
        self.interrupt();
        self.shared.closing.cancel();
        self.shared.sessions.close();
        if tokio::time::timeout(SHUTDOWN_TIMEOUT, self.shared.sessions.wait())
            .await
            .is_err()
        {
            let warning = Error::failed("AWS did not confirm the end of every session");
            self.reporter
                .warn(&warning.hint("They will end at the account's idle timeout."));
        }
    }

    async fn interruption(&self) -> Error {
        self.shared.interrupted.cancelled().await;
        Error::new(ErrorKind::Interrupted, "interrupted")
    }

    /// For work that is safe to drop at any point.
    async fn interruptible<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.interruption() => Err(error),
            outcome = Box::pin(work) => outcome,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Sent with StartSession, for auditors.
    pub reason: Option<String>,
    /// In place of `AWS-StartInteractiveCommand`. It must take a `command` parameter.
    pub command_document: Option<String>,
}

impl Settings {
    pub fn validate(&self) -> Result<()> {
        match &self.reason {
            Some(reason)
                if !(1..=256).contains(&reason.chars().count()) || reason.contains('\n') =>
            {
                Err(Error::usage(
                    "the reason must be one line of 1 to 256 characters",
                ))
            }
            _ => Ok(()),
        }
    }
}

fn random_hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut random).expect("the system has randomness");
    hex::encode(random)
}
