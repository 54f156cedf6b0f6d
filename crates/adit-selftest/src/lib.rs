//! `adit selftest`: tries each of adit's paths against one instance, and reports what happened.
//!
//! Start at [`Selftest`] and [`Report`]. This crate must never create an AWS resource, leave
//! anything on the instance, or put in its report what could not be pasted in public. It is
//! internal to adit and offers no stable interface.

mod audit;
mod commands;
mod measure;
mod redact;
mod report;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Reporter, Result, SharedReporter, duration};
use adit_remote::{Host, Login, Target, Wait};
use adit_ssm::Account;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

pub use crate::report::{Check, Measurement, Report, Status};
use crate::sessions::Probe;

/// How long one check may take, besides the time that the instance is given to boot.
const CHECK_TIMEOUT: Duration = Duration::from_mins(5);

/// What to try.
pub struct Selftest {
    pub login: Login,
    /// A port of the instance that greets first. Without it, a refusal by port 22 also passes.
    pub port: Option<u16>,
    /// Whether to measure start times, throughput and the largest payload too.
    pub measure: bool,
    /// How long the instance is given to boot.
    pub wait: Duration,
}

impl Selftest {
    /// Runs the checks. `reporter` gets the progress, and warnings go into the report.
    pub async fn run(&self, account: &Account, reporter: SharedReporter) -> Report {
        let warnings = Arc::new(Warnings {
            progress: reporter,
            kept: Mutex::default(),
        });
        let account = account.reporting_to(warnings.clone());
        let mut run = Run {
            account: &account,
            report: Report::new(),
            wait: self.wait,
        };
        if let Some(host) = self.reach(&mut run).await {
            Box::pin(self.try_all(&host, &mut run)).await;
        }
        // Sessions that cannot be ended give their warnings only now.
        account.shutdown().await;
        let mut report = run.report;
        for warning in warnings.kept.lock().drain(..) {
            report.warn(&warning);
        }
        report
    }

    /// Checks the credentials and finds the instance, without which nothing else can be tried.
    async fn reach(&self, run: &mut Run<'_>) -> Option<Host> {
        let account = run.account;
        let credentials = async {
            account.aws().identity().await?;
            Ok(format!("accepted in {}", account.aws().region()))
        };
        if !run.check("credentials", credentials).await {
            return None;
        }
        let mut host = None;
        let instance = async {
            let found = account
                .remote()
                .host(&self.login, Wait::new(self.wait))
                .await?;
            let detail = describe(account, &found).await;
            host = Some(found);
            Ok(detail)
        };
        run.check("instance", instance).await;
        host
    }

    async fn try_all(&self, host: &Host, run: &mut Run<'_>) {
        let account = run.account;
        let instance = host.instance();
        let has_commands = run.check("command", commands::exit_code(host)).await;
        if has_commands {
            run.check("streams", commands::streams(host)).await;
            run.check("timeout", commands::time_limit(host)).await;
            let copy = commands::RoundTrip::new(host);
            if run.check("upload", copy.upload()).await {
                run.check("download", copy.download()).await;
            } else {
                run.report.skip("download", "it needs the upload");
            }
            copy.remove().await;
        } else {
            for name in ["streams", "timeout", "upload", "download"] {
                run.report.skip(name, "it needs commands");
            }
        }

        let has_ports = run
            .check("port", sessions::port(account, instance, self.port))
            .await;
        if has_commands || has_ports {
            let mut probe = if has_commands {
                Probe::terminal(account, instance)
            } else {
                Probe::port(account, instance)
            };
            run.check("resume", probe.resume()).await;
            run.check("termination", probe.terminate()).await;
        } else {
            for name in ["resume", "termination"] {
                run.report.skip(name, "it needs a session");
            }
        }

        let began = Instant::now();
        match account.context().interruptible(audit::check(account)).await {
            Ok(detail) => run.report.record("logging", Ok(detail), began.elapsed()),
            Err(warning) => run.report.caution("logging", &warning, began.elapsed()),
        }
        if self.measure && has_commands {
            let mut measurements = Vec::new();
            run.check(
                "measurements",
                measure::all(account, host, &mut measurements),
            )
            .await;
            run.report.measurements = measurements;
        }
    }
}

/// Describes the instance's system and agent. Sessions do not need the right to ask for those.
async fn describe(account: &Account, host: &Host) -> String {
    let target = Target::Id(host.instance().clone());
    let known = match account.instances(Some(&target)).await {
        Ok(known) => known,
        Err(error) => return format!("its agent is not known: {error}"),
    };
    let Some(instance) = known.first() else {
        return "Systems Manager does not list it".to_owned();
    };
    format!(
        "{}, agent {}, {}",
        instance.platform.as_deref().unwrap_or("unknown platform"),
        instance.agent_version.as_deref().unwrap_or("unknown"),
        instance.agent_status
    )
}

/// The checks so far.
struct Run<'a> {
    account: &'a Account,
    report: Report,
    wait: Duration,
}

impl Run<'_> {
    /// Runs and records one check, which gives a line on what it saw. Returns whether it passed.
    async fn check(
        &mut self,
        name: &'static str,
        check: impl Future<Output = Result<String>>,
    ) -> bool {
        let context = self.account.context();
        if context.is_interrupted() {
            self.report.skip(name, "interrupted");
            self.report.passed = false;
            return false;
        }
        context.progress(&format!("checking: {name}"));
        let began = Instant::now();
        let limit = CHECK_TIMEOUT + self.wait;
        let outcome = timeout(limit, Box::pin(check)).await.unwrap_or_else(|_| {
            Err(Error::new(
                ErrorKind::TimedOut,
                format!("it did not finish in {}", duration::format(limit)),
            ))
        });
        let has_passed = outcome.is_ok();
        self.report.record(name, outcome, began.elapsed());
        has_passed
    }
}

/// Keeps warnings for the report, where they are redacted.
struct Warnings {
    progress: SharedReporter,
    kept: Mutex<Vec<Error>>,
}

impl Reporter for Warnings {
    fn progress(&self, message: &str) {
        self.progress.progress(&redact::redact(message));
    }

    fn warn(&self, warning: &Error) {
        self.kept.lock().push(warning.clone());
    }
}

/// Returns bytes that no compression shrinks.
fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    bytes
}
