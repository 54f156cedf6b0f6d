//! Why a running Terraform is not getting anywhere.
//!
//! `local-exec` reads its command's output until every copy of the pipe is closed. The process that
//! keeps one has been adopted by init, so no walk down from Terraform finds it.

use std::path::Path;

use crate::{Cause, Finding, Report, proc};

/// Looks at every Terraform and OpenTofu that is running, or at those working under `folder`.
pub fn find_hang(folder: Option<&Path>) -> Report {
    let mut report = Report::default();
    if !Path::new("/proc/self/fd").exists() {
        report
            .unchecked
            .push("Finding a hang needs Linux's /proc.".to_owned());
        return report;
    }
    let folder = folder.map(|folder| folder.canonicalize().unwrap_or_else(|_| folder.to_owned()));
    let is_core = |name: &str| {
        name.starts_with("tofu")
            || name.starts_with("terraform")
                && !name.starts_with("terraform-provi")
                && name != "terraform-ls"
    };
    for core in
        proc::all().filter(|process| proc::status(*process).is_some_and(|(name, _)| is_core(&name)))
    {
        let Ok(working_in) = std::fs::read_link(format!("/proc/{core}/cwd")) else {
            report.unchecked.extend(folder.is_none().then(|| {
                format!(
                    "Process {core} belongs to another user: run this as that user, or as root."
                )
            }));
            continue;
        };
        if folder
            .as_ref()
            .is_none_or(|folder| working_in.starts_with(folder))
        {
            report.checked += 1;
            examine(core, &working_in, &mut report);
        }
    }
    report
}

fn examine(core: u32, working_in: &Path, report: &mut Report) {
    let is_pipe =
        |descriptor: &proc::Descriptor| descriptor.target.to_string_lossy().starts_with("pipe:");
    let inherited: Vec<_> = proc::descriptors(core)
        .filter(|descriptor| descriptor.number <= 2)
        .map(|descriptor| descriptor.target)
        .collect();
    let is_under_core = |process| {
        std::iter::successors(Some(process), |process| Some(proc::status(*process)?.1))
            .take(100)
            .any(|above| above == core)
    };
    for pipe in proc::descriptors(core).filter(|pipe| {
        is_pipe(pipe) && !inherited.contains(&pipe.target) && !proc::is_for_writing(core, pipe)
    }) {
        let writes = |process: &u32| {
            proc::descriptors(*process)
                .any(|held| held.target == pipe.target && proc::is_for_writing(*process, &held))
        };
        let writers: Vec<u32> = proc::all().filter(writes).collect();
        // A pipe that a parent of Terraform's writes to was handed down, and is not a provisioner's.
        let is_above_core = |process: u32| {
            std::iter::successors(Some(core), |process| Some(proc::status(*process)?.1))
                .take(100)
                .any(|above| above == process)
        };
        if writers
            .iter()
            .any(|&writer| is_under_core(writer) || is_above_core(writer))
        {
            continue;
        }
        for writer in writers {
            let evidence = format!(
                "Process {writer} ({}) holds the output pipe of a local-exec of process {core}, whose own command has ended.",
                proc::command_line(writer)
            );
            let finding = Finding::new(Cause::PipeHeld, evidence).at(working_in.display());
            let fix = format!(
                "`kill {writer}` lets this run finish, but takes away what that process provides. For next time: {}",
                finding.fix
            );
            report.add(finding.fix(fix));
        }
    }
    if proc::is_reading_stdin(core) {
        let evidence = format!(
            "Process {core} ({}) is reading its stdin.",
            proc::command_line(core)
        );
        report.add(Finding::new(Cause::WaitingForInput, evidence).at(working_in.display()));
    }
}
