//! SSM Run Command, for fleets that are too large to give each instance a session.

mod outcome;

use std::collections::HashSet;
use std::time::Duration;

use adit_aws::{explain, is_throttling, never_sent};
use adit_core::{Backoff, Effect, Error, ErrorKind, Result, duration};
use adit_remote::fleet::Outcome;
use adit_remote::{Command, Login, never_started, posix};
use aws_sdk_ssm::types::{CommandInvocationStatus, CommandStatus};
use futures_util::StreamExt;
use tokio::time::{Instant, sleep, timeout};

use crate::Account;

const DEFAULT_TIMEOUT: Duration = Duration::from_hours(1);
/// The agent takes a shorter timeout for a mistake, and uses an hour.
const MIN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TIMEOUT: Duration = Duration::from_hours(48);
/// How long AWS may try to deliver the command to one wave of instances.
const DELIVERY_TIME: Duration = Duration::from_mins(10);
/// The most that SendCommand takes for `TimeoutSeconds`.
const MAX_EXPIRY: Duration = Duration::from_hours(30 * 24);
const MAX_SCRIPT: usize = 60_000;
const SEND_TIMEOUT: Duration = Duration::from_mins(1);
const THROTTLING_TIMEOUT: Duration = Duration::from_secs(30);

/// A command for Run Command, and how it is rolled out.
pub struct Job<'a> {
    pub login: &'a Login,
    /// CloudTrail and Run Command's history keep it, so it must hold no secret.
    pub command: &'a Command,
    /// How long it may run on each instance.
    pub timeout: Option<Duration>,
    /// How many instances the target is known to match.
    pub instances: usize,
    /// How many instances run it at once.
    pub concurrency: usize,
    /// It is started on no more instances once more than this many have failed.
    pub max_errors: Option<usize>,
}

impl Job<'_> {
    /// Sends the job once, and calls `report` with each instance's outcome as it comes.
    pub async fn run(
        &self,
        account: &Account,
        report: impl AsyncFnMut(Outcome) -> Result<()>,
    ) -> Result<()> {
        let id = self.send(account).await?;
        tracing::debug!(command = id, "Run Command has taken it");
        let mut rollout = Rollout {
            account,
            id: &id,
            reported: HashSet::new(),
        };
        // An instance may wait for its delivery, run to its limit, and then be slow to report.
        let followed = rollout.follow(self.time_limit() + 2 * DELIVERY_TIME, report);
        let error = match account.context().interruptible(followed).await {
            Ok(Ended::Finished) => return Ok(()),
            Ok(Ended::Stalled(time)) => {
                let summary = format!("Run Command made no progress in {}", duration::format(time));
                rollout.cancel(Error::failed(summary)).await
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => rollout.cancel(error).await,
            Err(error) => error,
        };
        Err(error.with_effect(Effect::Unknown).hint(format!(
            "See `aws ssm list-command-invocations --command-id {id}`."
        )))
    }

    fn time_limit(&self) -> Duration {
        self.timeout
            .unwrap_or(DEFAULT_TIMEOUT)
            .clamp(MIN_TIMEOUT, MAX_TIMEOUT)
    }

    /// Returns how long the last instance may wait to start. AWS counts that from the sending, for
    /// the whole fleet, so it has to cover every wave before the last.
    fn expiry(&self) -> Duration {
        let waves = self.instances.div_ceil(self.concurrency);
        let earlier_waves = u32::try_from(waves.saturating_sub(1)).unwrap_or(u32::MAX);
        let wave = DELIVERY_TIME + self.time_limit();
        (DELIVERY_TIME + wave * earlier_waves).min(MAX_EXPIRY)
    }

    /// Calls SendCommand, again only if it was throttled, and returns the command's id.
    async fn send(&self, account: &Account) -> Result<String> {
        let script = posix::run_command_script(self.command, self.login.user.as_deref())?;
        if script.len() > MAX_SCRIPT {
            return Err(Error::usage(
                "the command is longer than Run Command's limit of about 60,000 bytes",
            ));
        }
        let filters = account
            .client
            .run_command_filters(&self.login.target)
            .await?;
        let targets = filters.into_iter().map(|(key, value)| {
            aws_sdk_ssm::types::Target::builder()
                .key(key)
                .values(value)
                .build()
        });
        let reason = account.sessions().settings().reason.as_ref();
        let client = &account.client;
        let call = client
            .ssm_once
            .send_command()
            .document_name("AWS-RunShellScript")
            .set_targets(Some(targets.collect()))
            .parameters("commands", vec![script])
            .parameters(
                "executionTimeout",
                vec![self.time_limit().as_secs().to_string()],
            )
            .set_timeout_seconds(self.expiry().as_secs().try_into().ok())
            .max_concurrency(self.concurrency.to_string())
            .max_errors(
                self.max_errors
                    .map_or("100%".to_owned(), |max| max.to_string()),
            )
            .set_comment(reason.map(|reason| reason.chars().take(100).collect()));
        let unknown = |error: Error| {
            error
                .with_effect(Effect::Unknown)
                .detail("It is unknown whether the command was sent.")
                .hint("Look for it in `aws ssm list-commands`.")
        };
        let began = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
        let mut delay = Duration::ZERO;
        loop {
            let pause = async {
                sleep(delay).await;
                Ok(())
            };
            account
                .context()
                .interruptible(pause)
                .await
                .map_err(never_started)?;
            let Ok(reply) = timeout(SEND_TIMEOUT, client.send(|| call.clone().send())).await else {
                return Err(unknown(Error::failed("AWS did not answer ssm:SendCommand")));
            };
            let failure = match reply {
                Ok(reply) => {
                    let id = reply.command.and_then(|command| command.command_id);
                    return id.ok_or_else(|| unknown(Error::failed("AWS gave no command id")));
                }
                Err(failure) => failure,
            };
            if is_throttling(&failure) && began.elapsed() < THROTTLING_TIMEOUT {
                delay = backoff.next_delay();
                continue;
            }
            let error = explain("ssm:SendCommand", &failure);
            let was_refused = failure
                .raw_response()
                .is_some_and(|response| response.status().is_client_error());
            if was_refused || never_sent(&failure) {
                return Err(never_started(error));
            }
            return Err(unknown(error));
        }
    }
}

/// A command that AWS has taken.
struct Rollout<'a> {
    account: &'a Account,
    id: &'a str,
    /// The instances whose outcome has been reported.
    reported: HashSet<String>,
}

enum Ended {
    Finished,
    /// No instance has finished for this long.
    Stalled(Duration),
}

impl Rollout<'_> {
    /// Reports outcomes until the command is over, or no instance has finished for `stall_timeout`.
    async fn follow(
        &mut self,
        stall_timeout: Duration,
        mut report: impl AsyncFnMut(Outcome) -> Result<()>,
    ) -> Result<Ended> {
        let mut backoff = Backoff::new(Duration::from_millis(300), Duration::from_secs(5));
        let mut last_progress = Instant::now();
        while last_progress.elapsed() < stall_timeout {
            sleep(backoff.next_delay()).await;
            let reported_before = self.reported.len();
            match self.poll(&mut report).await {
                Ok(true) => return Ok(Ended::Finished),
                Ok(false) => {}
                // The rollout goes on whether or not AWS can be asked about it.
                Err(error) if error.kind() == ErrorKind::Unreachable => {
                    self.account
                        .context()
                        .progress(&format!("waiting for Run Command: {error}"));
                }
                Err(error) => return Err(error),
            }
            if self.reported.len() > reported_before {
                last_progress = Instant::now();
            }
        }
        Ok(Ended::Stalled(stall_timeout))
    }

    /// Reports the outcomes that are new, and returns whether the command is over.
    async fn poll(&mut self, report: &mut impl AsyncFnMut(Outcome) -> Result<()>) -> Result<bool> {
        let client = &self.account.client;
        let context = self.account.context();
        let call = client.ssm.list_commands().command_id(self.id);
        let reply = client.send(|| call.clone().send()).await;
        let reply = reply.map_err(|failure| explain("ssm:ListCommands", &failure))?;
        // Reads are eventually consistent, so a new command may be missing.
        let Some(command) = reply.commands().first() else {
            return Ok(false);
        };
        let is_over = !matches!(
            command.status,
            None | Some(
                CommandStatus::Pending | CommandStatus::InProgress | CommandStatus::Cancelling
            )
        );
        if is_over
            || usize::try_from(command.completed_count)
                .is_ok_and(|count| count > self.reported.len())
        {
            context.progress_done();
            self.report_new(is_over, report).await?;
        }
        if !is_over {
            context.progress(&format!(
                "waiting for Run Command: {} of {} done",
                command.completed_count, command.target_count
            ));
        }
        Ok(is_over)
    }

    async fn report_new(
        &mut self,
        is_over: bool,
        report: &mut impl AsyncFnMut(Outcome) -> Result<()>,
    ) -> Result<()> {
        use CommandInvocationStatus::{Cancelled, Failed, Success, TimedOut};

        let client = &self.account.client;
        let call = client
            .ssm
            .list_command_invocations()
            .command_id(self.id)
            .details(true)
            .max_results(50);
        let rows = client
            .send(|| call.clone().into_paginator().items().send().try_collect())
            .await;
        let mut rows = rows.map_err(|failure| explain("ssm:ListCommandInvocations", &failure))?;
        rows.retain(|row| {
            is_over || matches!(row.status, Some(Success | Failed | TimedOut | Cancelled))
        });
        rows.retain(|row| {
            self.reported
                .insert(row.instance_id().unwrap_or_default().to_owned())
        });
        rows.sort_by(|a, b| a.instance_id.cmp(&b.instance_id));
        let fetches: Vec<_> = rows
            .into_iter()
            .map(|row| Box::pin(outcome::fetch(self.account, self.id, row)))
            .collect();
        let mut outcomes = futures_util::stream::iter(fetches).buffered(4);
        while let Some(outcome) = outcomes.next().await {
            report(outcome).await?;
        }
        Ok(())
    }

    /// Cancels the command, so that it does not start somewhere after adit has gone. Returns the
    /// error to show.
    async fn cancel(&self, cause: Error) -> Error {
        let client = &self.account.client;
        let call = client.ssm.cancel_command().command_id(self.id);
        match client.send(|| call.clone().send()).await {
            Ok(_) => cause.detail("The command was cancelled, and may have run on some instances."),
            Err(failure) => explain("ssm:CancelCommand", &failure).context(cause),
        }
    }
}
