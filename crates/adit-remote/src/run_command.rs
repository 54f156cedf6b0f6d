//! SSM Run Command, for fleets that are too large to give each instance a session.

use std::time::Duration;

use adit_aws::{explain, is_throttling, never_sent};
use adit_core::{Effect, Error, ErrorKind, Result, duration};
use aws_sdk_ssm::types::{CommandInvocation, CommandStatus};
use futures_util::StreamExt;
use tokio::time::{Instant, sleep, timeout};

use crate::runner::{never_started, quote};
use crate::{InstanceId, Login, Remote};

const USUAL_TIMEOUT: Duration = Duration::from_hours(1);
/// How long AWS may try to deliver the command.
const DELIVERY_SECONDS: u16 = 600;
const LONGEST_SCRIPT: usize = 60_000;
/// The agent takes a shorter timeout for a mistake, and uses an hour.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Exit code 194 tells the agent to reboot the instance and run the command again.
const NEVER_REBOOT: &str = r"code=$?
[ $code != 194 ] || { echo 'adit: exit code 194 is reported as 195, or the agent would reboot' >&2; exit 195; }
exit $code";
/// In bytes: how much output is surely whole in a listing, and what AWS keeps of each stream.
const LISTED_OUTPUT: usize = 2000;
const KEPT_STDOUT: usize = 24_000;
const KEPT_STDERR: usize = 8_000;

pub struct Job {
    pub login: Login,
    /// CloudTrail and Run Command's history keep these, so they must hold no secret.
    pub words: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub timeout: Option<Duration>,
    /// A number or a percentage, as AWS takes them.
    pub concurrency: String,
    pub max_errors: String,
}

pub struct Outcome {
    pub instance: InstanceId,
    /// An error of kind [`ErrorKind::Unreachable`] means that it never ran there.
    pub status: Result<u8>,
    pub stdout: String,
    pub stderr: String,
    /// Whether AWS dropped the end of the output.
    pub is_cut: bool,
}

impl Job {
    fn script(&self) -> Result<String> {
        let mut words: Vec<String> = self
            .login
            .user
            .iter()
            .flat_map(|user| ["sudo", "-n", "-H", "-u", user, "--"].map(str::to_owned))
            .collect();
        if !self.environment.is_empty() {
            words.push("env".to_owned());
            words.extend(
                self.environment
                    .iter()
                    .map(|(name, value)| format!("{name}={value}")),
            );
        }
        let quoted: Vec<Vec<u8>> = words.iter().chain(&self.words).map(quote).collect();
        // AWS would replace {{ssm:name}} by a parameter's value. Two quotes in between keep it text.
        let script = format!(
            "(exec {})\n{NEVER_REBOOT}",
            String::from_utf8_lossy(&quoted.join(&b' ')).replace('{', "{''")
        );
        if script.len() > LONGEST_SCRIPT {
            return Err(Error::usage(
                "the command is longer than Run Command's limit of about 60,000 bytes",
            ));
        }
        Ok(script)
    }
}

impl Remote {
    /// Sends the job once, waits for every instance, and returns their outcomes by id.
    pub async fn run_command(&self, job: &Job) -> Result<Vec<Outcome>> {
        let limit = job
            .timeout
            .unwrap_or(USUAL_TIMEOUT)
            .clamp(SHORTEST_TIMEOUT, Duration::from_hours(48));
        let id = self.send_command(job, limit).await?;
        let unknown = |error: Error| {
            error.with_effect(Effect::Unknown).hint(format!(
                "See `aws ssm list-command-invocations --command-id {id}`."
            ))
        };
        match self.interruptible(self.await_command(&id, limit)).await {
            Ok(()) => self.outcomes(&id).await.map_err(unknown),
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                let cancelled = self
                    .shared
                    .ssm
                    .cancel_command()
                    .command_id(&id)
                    .send()
                    .await;
                cancelled.map_err(|failure| unknown(explain("ssm:CancelCommand", &failure)))?;
                Err(unknown(error.detail(
                    "The command was cancelled, and may have run on some instances.",
                )))
            }
            Err(error) => Err(unknown(error)),
        }
    }

    async fn send_command(&self, job: &Job, limit: Duration) -> Result<String> {
        let (key, value) = job.login.target.filter();
        let call = (self
            .shared
            .ssm_once
            .send_command()
            .document_name("AWS-RunShellScript"))
        .targets(
            aws_sdk_ssm::types::Target::builder()
                .key(key)
                .values(value)
                .build(),
        )
        .parameters("commands", vec![job.script()?])
        .parameters("executionTimeout", vec![limit.as_secs().to_string()])
        .timeout_seconds(DELIVERY_SECONDS.into())
        .max_concurrency(&job.concurrency)
        .max_errors(&job.max_errors)
        .set_comment(
            self.settings()
                .reason
                .as_ref()
                .map(|reason| reason.chars().take(100).collect()),
        );
        let unknown = |error: Error| {
            error
                .with_effect(Effect::Unknown)
                .detail("It is unknown whether the command was sent.")
                .hint("Look for it in `aws ssm list-commands`.")
        };
        let mut pause = Duration::ZERO;
        loop {
            let paused = self.interruptible(async {
                sleep(pause).await;
                Ok(())
            });
            paused.await.map_err(never_started)?;
            let sent = timeout(Duration::from_mins(1), Box::pin(call.clone().send())).await;
            let failure = match sent
                .map_err(|_| unknown(Error::failed("AWS did not answer ssm:SendCommand")))?
            {
                Ok(reply) => {
                    return reply
                        .command
                        .and_then(|command| command.command_id)
                        .ok_or_else(|| unknown(Error::failed("AWS gave no command id")));
                }
                Err(failure) => failure,
            };
            let error = explain("ssm:SendCommand", &failure);
            if is_throttling(&failure) && pause < Duration::from_secs(15) {
                pause = (pause * 2).max(Duration::from_millis(500));
            } else if never_sent(&failure)
                || failure
                    .raw_response()
                    .is_some_and(|response| response.status().is_client_error())
            {
                return Err(never_started(error));
            } else {
                return Err(unknown(error));
            }
        }
    }

    /// Gives up only when no instance has finished for longer than one can take.
    async fn await_command(&self, id: &str, limit: Duration) -> Result<()> {
        let patience = limit + Duration::from_secs(2 * u64::from(DELIVERY_SECONDS));
        let (start, mut last_progress) = (Instant::now(), (0, Instant::now()));
        while last_progress.1.elapsed() < patience {
            sleep((start.elapsed() / 10).clamp(Duration::from_millis(400), Duration::from_secs(5)))
                .await;
            let reply = self.shared.ssm.list_commands().command_id(id).send().await;
            let reply = reply.map_err(|failure| explain("ssm:ListCommands", &failure))?;
            // Reads are eventually consistent, so a new command may be missing.
            let Some(command) = reply.commands().first() else {
                continue;
            };
            if !matches!(
                command.status,
                None | Some(
                    CommandStatus::Pending | CommandStatus::InProgress | CommandStatus::Cancelling
                )
            ) {
                self.reporter.progress_done();
                return Ok(());
            }
            if command.completed_count > last_progress.0 {
                last_progress = (command.completed_count, Instant::now());
            }
            self.reporter.progress(&format!(
                "waiting for Run Command: {} of {} done",
                command.completed_count, command.target_count
            ));
        }
        Err(Error::failed(format!(
            "Run Command made no progress in {}",
            duration::format(patience)
        )))
    }

    async fn outcomes(&self, id: &str) -> Result<Vec<Outcome>> {
        let pages = self
            .shared
            .ssm
            .list_command_invocations()
            .command_id(id)
            .details(true)
            .max_results(50)
            .into_paginator();
        let rows = pages
            .items()
            .send()
            .try_collect()
            .await
            .map_err(|failure| explain("ssm:ListCommandInvocations", &failure))?;
        let fetches: Vec<_> = rows
            .into_iter()
            .map(|row| Box::pin(self.outcome(id, row)))
            .collect();
        let mut outcomes: Vec<Outcome> = futures_util::stream::iter(fetches)
            .buffer_unordered(4)
            .collect()
            .await;
        outcomes.sort_by(|a, b| a.instance.cmp(&b.instance));
        Ok(outcomes)
    }

    async fn outcome(&self, id: &str, row: CommandInvocation) -> Outcome {
        let instance = InstanceId(row.instance_id().unwrap_or_default().to_owned());
        let step = row.command_plugins().first();
        let (mut stdout, mut stderr) = (
            step.and_then(|step| step.output())
                .unwrap_or_default()
                .to_owned(),
            String::new(),
        );
        // The listing joins the two streams and cuts them short.
        let mut is_cut = false;
        if stdout.len() >= LISTED_OUTPUT || stdout.contains("---ERROR---") {
            let call = self
                .shared
                .ssm
                .get_command_invocation()
                .command_id(id)
                .instance_id(instance.as_str());
            match call.send().await {
                Ok(whole) => {
                    stdout = whole.standard_output_content.unwrap_or_default();
                    stderr = whole.standard_error_content.unwrap_or_default();
                    is_cut = stdout.len() >= KEPT_STDOUT || stderr.len() >= KEPT_STDERR;
                }
                Err(failure) => {
                    let error = explain("ssm:GetCommandInvocation", &failure);
                    self.reporter.warn(
                        &error.context(format!("only the start of {instance}'s output is shown")),
                    );
                    is_cut = true;
                }
            }
        }
        let details = row.status_details().unwrap_or_default().replace(' ', "");
        let status = match (
            details.as_str(),
            step.and_then(|step| u8::try_from(step.response_code).ok()),
        ) {
            ("Success" | "Failed", Some(code)) => Ok(code),
            ("ExecutionTimedOut", _) => Err(Error::new(
                ErrorKind::TimedOut,
                "the command did not finish in time",
            )
            .with_effect(Effect::Started)),
            ("Undeliverable" | "Terminated" | "InvalidPlatform" | "AccessDenied", _) => {
                Err(Error::new(
                    ErrorKind::Unreachable,
                    format!("Run Command did not start it: {details}"),
                ))
            }
            _ => Err(Error::failed(format!("Run Command reports {details}"))
                .with_effect(Effect::Unknown)),
        };
        Outcome {
            instance,
            status,
            stdout,
            stderr,
            is_cut,
        }
    }
}
