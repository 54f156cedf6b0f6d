//! The flags of every command that starts sessions, and the tidy end of them all.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Effect, ErrorKind, Result};
use adit_ssm::{Account, Settings};

use super::aws_args::AwsArgs;
use super::exit::Exit;
use crate::console::Console;
use crate::os::signals::StopSignals;

#[derive(clap::Args)]
#[command(next_help_heading = "Session")]
pub struct SessionArgs {
    /// How long to wait for an instance that is booting
    #[arg(long, value_name = "DURATION", value_parser = super::duration, default_value = "0s")]
    pub wait: Duration,

    /// A reason to record in CloudTrail for each session [default: ADIT_REASON]
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Run commands through this document instead of AWS-StartInteractiveCommand [default: ADIT_COMMAND_DOCUMENT]
    #[arg(long, value_name = "NAME")]
    command_document: Option<String>,

    /// Upload in messages of this size. Sizes above 1024 are untested on AWS, so check with `adit selftest --measure` first [default: ADIT_FRAME_SIZE, or 1024]
    #[arg(long, value_name = "BYTES")]
    frame_size: Option<usize>,

    #[command(flatten)]
    pub aws: AwsArgs,
}

/// What a signal does to the work.
#[derive(Clone, Copy)]
pub enum OnSignal {
    /// It is asked to end, which takes a moment. A second signal does not wait.
    Interrupt,
    /// It is dropped at once.
    Drop,
}

impl SessionArgs {
    /// Returns the settings, from the flags or else the environment.
    pub fn settings(&self) -> Settings {
        let flags = Settings {
            reason: self.reason.clone(),
            command_document: self.command_document.clone(),
            frame_size: self.frame_size,
        };
        flags.or_from_env()
    }

    /// Loads the credentials, after the checks that need none.
    pub async fn account(&self, console: &Arc<Console>) -> Result<Account> {
        self.settings().validate()?;
        Account::new(self.aws.load().await?, self.settings(), console.clone())
    }

    /// Loads the account, and has [`supervise`] run `work` on it.
    pub async fn supervise(
        &self,
        console: &Arc<Console>,
        on_signal: OnSignal,
        work: impl AsyncFnOnce(&Account) -> Result<Exit>,
    ) -> Result<Exit> {
        supervise(self.account(console).await?, console, on_signal, work).await
    }
}

/// Runs `work` until it ends or a signal comes. However it ends, every session is ended after it.
pub async fn supervise(
    account: Account,
    console: &Console,
    on_signal: OnSignal,
    work: impl AsyncFnOnce(&Account) -> Result<Exit>,
) -> Result<Exit> {
    let mut signals = StopSignals::listen()?;
    let mut work = Box::pin(work(&account));
    let outcome = tokio::select! {
        outcome = &mut work => outcome,
        stop = signals.next() => {
            account.context().interrupt();
            if matches!(on_signal, OnSignal::Interrupt) {
                tokio::select! {
                    outcome = &mut work => show_unless_expected(outcome, console),
                    _ = signals.next() => {}
                }
            }
            Ok(stop.into())
        }
    };
    drop(work);
    account.shutdown().await;
    outcome
}

/// Shows how interrupted work ended, if that is more than the user asked for.
fn show_unless_expected(outcome: Result<Exit>, console: &Console) {
    if let Err(error) = outcome
        && (error.kind() != ErrorKind::Interrupted || error.effect() == Effect::Unknown)
    {
        console.error(&error);
    }
}
