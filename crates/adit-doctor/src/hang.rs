//! Why a running Terraform is not getting anywhere.
//!
//! `local-exec` reads its command's output until every copy of the pipe is closed. The process that
//! keeps one has been adopted by init, so no walk down from Terraform finds it.

use std::path::Path;

use adit_core::{Error, Result};

use crate::{Cause, Finding, Report, proc};

/// Reports what each running Terraform and OpenTofu is stuck on, or only those that work under
/// `folder`.
pub fn find_hang(folder: Option<&Path>) -> Result<Report> {
    let mut report = Report::default();
    if !cfg!(target_os = "linux") || !Path::new("/proc/self/fd").exists() {
        report
            .unchecked
            .push("Finding a hang needs Linux's /proc.".to_owned());
        return Ok(report);
    }
    let folder = folder
        .map(fs_err::canonicalize)
        .transpose()
        .map_err(|error| Error::caused("cannot examine it", &error))?;
    for core in proc::all()
        .filter(|process| proc::status(*process).is_some_and(|(name, _)| is_terraform(&name)))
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
    Ok(report)
}

/// Returns whether a process of this name is Terraform or OpenTofu. Linux keeps 15 bytes of a name.
pub fn is_terraform(name: &str) -> bool {
    name.starts_with("tofu")
        || name.starts_with("terraform")
            && !name.starts_with("terraform-provi")
            && !name.starts_with("terraform-ls")
}

fn examine(core: u32, working_in: &Path, report: &mut Report) {
    let is_pipe =
        |descriptor: &proc::Descriptor| descriptor.target.to_string_lossy().starts_with("pipe:");
    let inherited: Vec<_> = proc::descriptors(core)
        .filter(|descriptor| descriptor.number <= 2)
        .map(|descriptor| descriptor.target)
        .collect();
    // As the first process of a container it adopts leftovers itself, so only the children that it waits for count.
    let commands = if proc::is_init(core) {
        proc::awaited(core)
    } else {
        Some(vec![core])
    };
    let Some(commands) = commands else {
        return report.unchecked.push(format!("Process {core} is the first of its container, and seeing what it waits for needs CAP_SYS_PTRACE."));
    };
    // A pipe that a parent of Terraform's writes to was handed down, and is not a provisioner's.
    let is_expected = |writer: u32| {
        proc::lineage(core).any(|above| above == writer)
            || proc::lineage(writer).any(|above| commands.contains(&above))
            || proc::has_variable(writer, "TF_PLUGIN_MAGIC_COOKIE")
    };
    for pipe in proc::descriptors(core).filter(|pipe| {
        is_pipe(pipe) && !inherited.contains(&pipe.target) && !proc::is_for_writing(core, pipe)
    }) {
        let writes = |process: &u32| {
            proc::descriptors(*process)
                .any(|held| held.target == pipe.target && proc::is_for_writing(*process, &held))
        };
        let writers: Vec<u32> = proc::all().filter(writes).collect();
        if !writers.is_empty() && !writers.iter().copied().any(is_expected) {
            report.add(pipe_held(core, &writers).at(working_in.display()));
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

fn pipe_held(core: u32, holders: &[u32]) -> Finding {
    let evidence: Vec<String> = holders
        .iter()
        .map(|holder| {
            format!(
                "Process {holder} ({}) holds the output pipe of a local-exec of process {core}.",
                proc::command_line(*holder)
            )
        })
        .collect();
    let finding = Finding::new(
        Cause::PipeHeld,
        format!("{} The command itself has ended.", evidence.join(" ")),
    );
    let ids: Vec<String> = holders.iter().map(u32::to_string).collect();
    let fix = format!(
        "`kill {}` lets this run finish, but takes away what was left running. For next time: {}",
        ids.join(" "),
        finding.fix
    );
    finding.fix(fix)
}
