use std::fmt::Write as _;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use adit_core::{Error, Result, text};
use adit_doctor::{Certainty, Finding, Report, Role, System};
use adit_remote::Target;
use anstyle::Style;
use serde_json::json;

use super::exit::Exit;
use super::session_args::SessionArgs;
use crate::console::Console;

/// Say why a provider will not start, a run hangs, or an instance cannot be reached
#[derive(clap::Args)]
pub struct Args {
    /// A working directory, a plugin cache or mirror, an executable, or a provider's zip [default: .]
    path: Option<PathBuf>,

    /// Check against another system: an unpacked root, or a tar from `docker export` or `docker save`
    #[arg(long, value_name = "DIR|TAR")]
    root: Option<PathBuf>,

    /// Explain the errors in this log, or in stdin for -. If you also give a PATH, check the possible causes against the files there
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,

    /// Find what a running Terraform is waiting for. With a PATH, check only a Terraform that is running in that directory
    #[arg(long, conflicts_with_all = ["root", "log", "fix"])]
    hang: bool,

    /// Check each step that is needed to reach this instance or container: an instance id, a Name tag, tag:KEY=VALUE, a private address, asg:NAME or ecs:CLUSTER/SERVICE
    #[arg(long, value_parser = super::parse::<Target>, conflicts_with_all = ["path", "root", "log", "hang", "fix"])]
    target: Option<Target>,

    /// Make the repairs that are safe, and list them
    #[arg(long)]
    fix: bool,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        if let Some(target) = &self.target {
            return self.check_target(target, console).await;
        }
        let mut report = self.investigate()?;
        if self.fix {
            report.repair();
        }
        if self.json {
            console.json(&report)?;
        } else {
            console.data(render(&report, &self.all_clear(&report)))?;
        }
        Ok(match (&report.findings[..], &report.unchecked[..]) {
            ([], []) => Exit::Success,
            ([], _) if report.is_for_other_platform => Exit::Code(3),
            _ => Exit::Failure,
        })
    }

    fn investigate(&self) -> Result<Report> {
        if self.hang {
            return adit_doctor::find_hang(self.path.as_deref());
        }
        let log = self.log.as_deref().map(read_log).transpose()?;
        if self.path.is_none()
            && self.root.is_none()
            && !self.fix
            && let Some(log) = log
        {
            return Ok(log);
        }
        let system = self
            .root
            .as_deref()
            .map_or_else(|| Ok(System::host()), System::at)?;
        let path = self.path.as_deref().unwrap_or(Path::new("."));
        let mut report = adit_doctor::examine(path, &system)?;
        if let Some(mut log) = log {
            adit_doctor::confirm(&mut log, path, &system);
            report.settle(log, &system);
        }
        Ok(report)
    }

    fn all_clear(&self, report: &Report) -> String {
        match report.checked {
            0 if self.hang => "No Terraform or OpenTofu is running.".to_owned(),
            _ if self.hang => "No leftover process or prompt is holding Terraform up.".to_owned(),
            0 if self.log.is_some() => {
                "Nothing in this log is a failure that adit knows.".to_owned()
            }
            0 => "No providers were found. Run `terraform init` first.".to_owned(),
            1 => "No problem found in 1 program.".to_owned(),
            count => format!("No problem found in {count} programs."),
        }
    }

    async fn check_target(&self, target: &Target, console: &Arc<Console>) -> Result<Exit> {
        let diagnosis = adit_ssm::diagnose::diagnose(
            self.session.aws.options(),
            self.session.settings(),
            target,
            console.clone(),
        )
        .await;
        let mut lines: Vec<String> = diagnosis
            .passed
            .iter()
            .map(|step| format!("ok  {}", text::printable(step)))
            .collect();
        let mut findings = Vec::new();
        if let Some(obstacle) = &diagnosis.obstacle {
            let error = &obstacle.error;
            let fix = error.hints().join(" ");
            let evidence = format!("{}. {}", error.summary(), error.details().join(" "))
                .trim_end()
                .to_owned();
            lines.push(paragraph(
                obstacle.cause,
                &[("evidence", &evidence), ("fix", &fix)],
            ));
            findings.push(json!({"cause": obstacle.cause, "certainty": Certainty::Proved, "file": null, "evidence": evidence, "fix": fix}));
        }
        if self.json {
            console.json(&json!({"findings": findings, "passed": diagnosis.passed}))?;
        } else {
            console.data(lines.join("\n"))?;
        }
        Ok(if findings.is_empty() {
            Exit::Success
        } else {
            Exit::Failure
        })
    }
}

fn read_log(path: &Path) -> Result<Report> {
    let source: io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(crate::console::streams::Stdin))
    } else {
        fs_err::File::open(path).map(|file| Box::new(file) as _)
    };
    source
        .and_then(adit_doctor::read_log)
        .map_err(|error| Error::caused("cannot read the log", &error))
}

fn render(report: &Report, all_clear: &str) -> String {
    let mut last_evidence = "";
    let mut findings = Vec::new();
    for Finding {
        cause,
        certainty,
        file,
        program,
        evidence,
        to_tell,
        fix,
        ..
    } in &report.findings
    {
        // Several guesses from one message quote it once.
        let is_quoted =
            std::mem::replace(&mut last_evidence, evidence) == evidence && to_tell.is_some();
        let hedge = if *certainty == Certainty::Possible {
            " (possible)"
        } else {
            ""
        };
        findings.push(
            paragraph(
                &format!("{}{hedge}: {}", cause.id(), cause.meaning()),
                &[
                    ("file", file.as_deref().unwrap_or_default()),
                    ("program", program.map_or("", Role::describe)),
                    ("evidence", if is_quoted { "" } else { evidence }),
                    ("to tell", to_tell.unwrap_or_default()),
                    ("fix", fix),
                ],
            ) + "\n",
        );
    }
    let mut lines = Vec::new();
    if report.findings.is_empty() && report.unchecked.is_empty() {
        lines.push(all_clear.to_owned());
    }
    // A note may say that the guesses which follow are ruled out here.
    lines.extend(
        report
            .notes
            .iter()
            .map(|note| format!("Note: {}", text::printable(note))),
    );
    lines.extend(findings);
    for (label, items) in [("Fixed", &report.fixed), ("Not checked", &report.unchecked)] {
        lines.extend(
            items
                .iter()
                .map(|item| format!("{label}: {}", text::printable(item).replace('\n', "\n  "))),
        );
    }
    lines.join("\n").trim_end().to_owned()
}

fn paragraph(heading: &str, fields: &[(&str, &str)]) -> String {
    let bold = Style::new().bold();
    let mut text = format!("{bold}{heading}{bold:#}");
    for (label, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
        let _ = write!(
            text,
            "\n  {:9} {}",
            format!("{label}:"),
            text::printable(value)
        );
    }
    text
}
