//! `adit exec` on many instances.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use adit_core::{Effect, Error, ErrorKind, Result};
use adit_remote::fleet::{Outcome, Rollout, Screen};
use adit_remote::{Command, InstanceId, Login, Wait};
use adit_ssm::Account;
use adit_ssm::run_command::Job;

use crate::cli::exit::Exit;
use crate::console::{Console, streams, table};

const SCREEN: Screen = Screen {
    stdout: || Box::new(streams::stdout()),
    stderr: || Box::new(streams::stderr()),
};

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
pub struct FleetArgs {
    /// Run on every instance that matches, and end with a table of exit codes
    #[arg(long)]
    all: bool,

    /// How to send the command. AWS starts about 3 sessions a second, so use run-command for a large fleet. It runs the command as root
    #[arg(long, value_name = "WAY", default_value = "session")]
    via: Via,

    /// How many instances to run on at once [default: 10, or 50 with run-command]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: Option<u16>,

    /// Skip the remaining instances once more than this many have failed
    #[arg(long, value_name = "N")]
    max_errors: Option<usize>,

    /// Print one line of JSON for each instance, with its output
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Via {
    Session,
    /// Runs as root, takes no secrets and no stdin, and truncates long output
    RunCommand,
}

/// What each instance is to do.
pub struct Work {
    pub login: Login,
    pub command: Command,
    pub input: Vec<u8>,
    pub timeout: Option<Duration>,
    pub wait: Duration,
}

impl FleetArgs {
    /// Returns whether the flags ask for a fleet's way of running and reporting.
    pub fn is_wanted(&self) -> bool {
        self.all || self.json || self.via == Via::RunCommand
    }

    /// Refuses work that the chosen way cannot do safely.
    pub fn check(&self, work: &Work, has_secrets: bool) -> Result<()> {
        if self.via == Via::RunCommand && (has_secrets || !work.input.is_empty()) {
            return Err(Error::usage(
                "Run Command takes no stdin and no secrets: AWS keeps all that it is sent",
            )
            .hint("Leave --via out."));
        }
        Ok(())
    }

    /// Runs the work and reports it. The exit code is the highest of the instances', and 255 stands
    /// for any failure of adit's own.
    pub async fn run(&self, work: &Work, account: &Account, console: &Console) -> Result<Exit> {
        let wait = Wait::new(work.wait);
        let instances = if self.all {
            account.resolve_all(&work.login.target, wait).await?
        } else {
            vec![account.remote().resolve(&work.login.target, wait).await?]
        };
        let outcomes = match self.via {
            Via::Session => self.by_sessions(work, instances, account, console).await?,
            Via::RunCommand => {
                self.by_run_command(work, instances, account, console)
                    .await?
            }
        };
        if !self.json {
            let names = if self.all && !work.login.target.is_container() {
                account.names().await
            } else {
                BTreeMap::new()
            };
            console.note(summary(&outcomes, &names));
        }
        let highest = outcomes.iter().map(|outcome| state(outcome).1).max();
        Ok(Exit::Code(highest.unwrap_or(0)))
    }

    async fn by_sessions(
        &self,
        work: &Work,
        instances: Vec<InstanceId>,
        account: &Account,
        console: &Console,
    ) -> Result<Vec<Outcome>> {
        let rollout = Rollout {
            command: &work.command,
            user: work.login.user.as_deref(),
            input: &work.input,
            concurrency: self.concurrency.unwrap_or(10).into(),
            max_errors: self.max_errors,
            wait: work.wait,
            screen: (!self.json).then_some(SCREEN),
        };
        let mut outcomes = rollout.run(account.remote(), instances).await;
        outcomes.sort_by(|a, b| a.instance.cmp(&b.instance));
        for outcome in &outcomes {
            self.show(outcome, console).await?;
        }
        Ok(outcomes)
    }

    async fn by_run_command(
        &self,
        work: &Work,
        instances: Vec<InstanceId>,
        account: &Account,
        console: &Console,
    ) -> Result<Vec<Outcome>> {
        let job = Job {
            login: &work.login,
            command: &work.command,
            timeout: work.timeout,
            instances: instances.len(),
            concurrency: self.concurrency.unwrap_or(50).into(),
            max_errors: self.max_errors,
        };
        let mut unreported = BTreeSet::from_iter(instances);
        let mut outcomes = Vec::new();
        let report = async |outcome: Outcome| {
            self.show(&outcome, console).await?;
            unreported.remove(&outcome.instance);
            outcomes.push(outcome);
            Ok(())
        };
        job.run(account, report).await?;
        for instance in unreported {
            let outcome = Outcome::not_started(instance, "Run Command has no record of it");
            self.show(&outcome, console).await?;
            outcomes.push(outcome);
        }
        outcomes.sort_by(|a, b| a.instance.cmp(&b.instance));
        Ok(outcomes)
    }

    /// Prints an instance's line of JSON, or the output that has not been shown yet.
    async fn show(&self, outcome: &Outcome, console: &Console) -> Result<()> {
        if !self.json {
            console.clear_progress();
            return SCREEN.show(outcome).await;
        }
        console.json(&serde_json::json!({
            "instance_id": outcome.instance,
            "state": state(outcome).0,
            "exit_code": outcome.status.as_ref().ok(),
            "error": outcome.status.as_ref().err().map(Error::summary),
            "stdout": outcome.stdout,
            "stderr": outcome.stderr,
            "output_cut": outcome.is_cut,
        }))
    }
}

/// Returns the name of an outcome's state, and the exit code that stands for it.
fn state(outcome: &Outcome) -> (&'static str, u8) {
    let error = match &outcome.status {
        Ok(code) => return ("exited", *code),
        Err(error) => error,
    };
    match (error.effect(), error.kind()) {
        (Effect::Unknown, _) => ("unknown", 255),
        (Effect::None, _) => ("not-started", 255),
        (Effect::Started, ErrorKind::TimedOut) => ("timed-out", 124),
        (Effect::Started, ErrorKind::Interrupted) => ("ended-early", 255),
        (Effect::Started, _) => ("failed", 255),
    }
}

/// Returns the closing table of exit codes. `names` has the instances' names by id.
fn summary(outcomes: &[Outcome], names: &BTreeMap<String, String>) -> String {
    let mut rows = vec![["INSTANCE", "EXIT", "NAME", ""].map(str::to_owned)];
    for outcome in outcomes {
        let (exit, remark) = match &outcome.status {
            Ok(code) if outcome.is_cut => (code.to_string(), "AWS cut the output short"),
            Ok(code) => (code.to_string(), ""),
            Err(error) => (state(outcome).0.to_owned(), error.summary()),
        };
        let name = names
            .get(outcome.instance.as_str())
            .map_or("-", String::as_str);
        rows.push([
            outcome.instance.to_string(),
            exit,
            name.to_owned(),
            remark.to_owned(),
        ]);
    }
    table(&rows)
}
