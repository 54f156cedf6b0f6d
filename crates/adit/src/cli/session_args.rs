//! The flags of every command that starts sessions, and the tidy end of them all.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Effect, ErrorKind, Result};
use adit_remote::{Remote, Settings};

use super::aws_args::AwsArgs;
use super::console::Console;
use super::exit::Exit;
use super::signals::StopSignals;

#[derive(clap::Args)]
#[command(next_help_heading = "Session")]
pub struct SessionArgs {
    /// How long a booting instance is given
    #[arg(long, value_name = "DURATION", value_parser = super::duration, default_value = "0s")]
    pub wait: Duration,

    /// Sent with StartSession, for auditors
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Run commands through this document instead of AWS-StartInteractiveCommand
    #[arg(long, value_name = "NAME")]
    command_document: Option<String>,

    #[command(flatten)]
    pub aws: AwsArgs,
}

/// What a signal does to the work.
#[derive(Clone, Copy)]
pub enum OnSignal {
    /// It is asked to end, which takes a moment. A second signal does not wait.
    Interrupt,
    Drop,
}

impl SessionArgs {
    pub fn settings(&self) -> Settings {
        Settings {
            reason: self.reason.clone(),
            command_document: self.command_document.clone(),
        }
    }

    pub async fn remote(&self, console: &Arc<Console>) -> Result<Remote> {
        self.settings().validate()?;
        Remote::new(self.aws.load().await?, self.settings(), console.clone())
    }

    /// However `work` ends, every session is ended after it.
    pub async fn supervise(
        &self,
        console: &Arc<Console>,
        on_signal: OnSignal,
        work: impl AsyncFnOnce(&Remote) -> Result<Exit>,
    ) -> Result<Exit> {
        let remote = self.remote(console).await?;
        let mut signals = StopSignals::listen()?;
        let mut work = Box::pin(work(&remote));
        let outcome = tokio::select! {
            outcome = &mut work => outcome,
            stop = signals.next() => {
                remote.interrupt();
                tokio::select! {
                    outcome = &mut work, if matches!(on_signal, OnSignal::Interrupt) => match outcome {
                        Err(error) if error.kind() != ErrorKind::Interrupted || error.effect() == Effect::Unknown => console.error(&error),
                        _ => {}
                    },
                    _ = signals.next(), if matches!(on_signal, OnSignal::Interrupt) => {}
                    else => {}
                }
                Ok(stop.into())
            }
        };
        drop(work);
        remote.shutdown().await;
        outcome
    }
}
