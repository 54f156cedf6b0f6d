//! `adit selftest`.

use std::fmt::Write as _;
use std::sync::Arc;

use adit_core::{ErrorKind, Result};
use adit_remote::Login;
use adit_selftest::{Report, Selftest, Status};
use adit_ssm::Account;

use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs};
use crate::console::{Console, table};

/// Test commands, copies, a tunnel and reconnection on one instance, and print a report that is safe to share
#[derive(clap::Args)]
pub struct Args {
    /// An instance id, a Name tag, tag:KEY=VALUE, a private address, asg:NAME or ecs:CLUSTER/SERVICE, with an optional USER@
    #[arg(value_parser = super::parse::<Login>)]
    target: Login,

    /// Also measure start times, throughput, and the largest message size that AWS accepts for uploads
    #[arg(long)]
    measure: bool,

    /// Test the tunnel on this port, whose server must send a greeting as sshd does. Without it, adit tries port 22 and also accepts a refused connection
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,

    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let account = match self.session.account(console).await {
            Ok(account) => account,
            Err(error) if error.kind() == ErrorKind::Usage => return Err(error),
            Err(error) => return self.show(&Report::without_credentials(error), console),
        };
        let selftest = Selftest {
            login: self.target.clone(),
            port: self.port,
            measure: self.measure,
            wait: self.session.wait,
        };
        let work = async |account: &Account| {
            let report = selftest.run(account, console.clone()).await;
            self.show(&report, console)
        };
        super::session_args::supervise(account, console, OnSignal::Interrupt, work).await
    }

    fn show(&self, report: &Report, console: &Console) -> Result<Exit> {
        if self.json {
            console.json(report)?;
        } else {
            console.data(render(report))?;
        }
        Ok(if report.passed {
            Exit::Success
        } else {
            Exit::Failure
        })
    }
}

/// Returns the table of checks, then the figures, and last whatever went wrong and what to do.
fn render(report: &Report) -> String {
    let mut rows = vec![["CHECK", "RESULT", "TIME", ""].map(str::to_owned)];
    for check in &report.checks {
        let (result, time) = match check.status {
            Status::Ok => ("ok", format!("{:.1} s", check.seconds)),
            Status::Warning => ("WARNING", format!("{:.1} s", check.seconds)),
            Status::Failed => ("FAILED", format!("{:.1} s", check.seconds)),
            Status::Skipped => ("skipped", "-".to_owned()),
        };
        rows.push([
            check.name.to_owned(),
            result.to_owned(),
            time,
            check.detail.clone(),
        ]);
    }
    let mut text = format!("adit {}\n\n{}\n", report.version, table(&rows));

    if !report.measurements.is_empty() {
        let mut rows = vec![["FIGURE", "VALUE", ""].map(str::to_owned)];
        for figure in &report.measurements {
            let value = format!("{} {}", figure.value, figure.unit);
            rows.push([figure.name.replace('_', " "), value, figure.detail.clone()]);
        }
        let _ = writeln!(text, "\n{}", table(&rows));
    }
    for check in &report.checks {
        if check.evidence.is_empty() && check.hints.is_empty() {
            continue;
        }
        let _ = writeln!(text, "\n{}: {}", check.name, check.detail);
        for line in check.evidence.iter().flat_map(|evidence| evidence.lines()) {
            let _ = writeln!(text, "  {line}");
        }
        for hint in &check.hints {
            let _ = writeln!(text, "  hint: {hint}");
        }
    }
    for warning in &report.warnings {
        let _ = writeln!(text, "\nwarning: {warning}");
    }
    text + if report.passed {
        "\nAll checks passed."
    } else {
        "\nNot all checks passed."
    }
}
