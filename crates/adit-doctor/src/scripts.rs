//! The scripts that a configuration runs.

use std::path::{Path, PathBuf};

use memchr::memmem;

use crate::blob::Blob;
use crate::elf::{Elf, Symbols};
use crate::format::{Format, HEAD_LENGTH};
use crate::loader::{self, Place};
use crate::walk::files_under;
use crate::{Cause, Finding, Report, System, os};

const MAX_READ_LENGTH: usize = 1 << 20;

/// Checks the scripts that a module names for line endings, and for a missing
/// session-manager-plugin.
pub(crate) fn check(module: &Path, system: &System, report: &mut Report) {
    let has_extension =
        |path: &Path, wanted: &str| path.extension().is_some_and(|own| own == wanted);
    let configuration = read_all(module, 0, |path| has_extension(path, "tf"));
    if configuration.is_empty() {
        return;
    }
    let is_named = |script: &Path| {
        let name = script.file_name().unwrap_or_default().as_encoded_bytes();
        configuration
            .iter()
            .any(|(_, text)| memmem::find(text, name).is_some())
    };
    let scripts = read_all(module, 1, |path| {
        has_extension(path, "sh") && is_named(path)
    });

    for (path, text) in &scripts {
        if let Format::Script(line) = Format::of(&text[..text.len().min(HEAD_LENGTH)])
            && let Some(finding) = carriage_return(&line)
        {
            report.add(finding.at(path.display()));
        }
    }
    let mut all = configuration.iter().chain(&scripts);
    if let Some((path, _)) =
        all.find(|(_, text)| memmem::find(text, b"ssm start-session").is_some())
        && !system.has_command("session-manager-plugin")
    {
        let evidence = "It runs `aws ssm start-session`, and the plugin is not on PATH.";
        report.add(
            Finding::new(Cause::SsmPluginMissing, evidence)
                .possible()
                .at(path.display()),
        );
    }
}

/// Reads the wanted files. One that cannot be read is left out, since Terraform itself reports
/// that.
fn read_all(
    module: &Path,
    depth: usize,
    is_wanted: impl Fn(&Path) -> bool,
) -> Vec<(PathBuf, Vec<u8>)> {
    files_under(module, depth, is_wanted, &mut Vec::new())
        .into_iter()
        .filter_map(|path| {
            Some((
                path.clone(),
                Blob::open(&path).ok()?.head(MAX_READ_LENGTH).ok()?,
            ))
        })
        .collect()
}

/// Returns why the kernel would not start the interpreter in `line`, which is what follows `#!`.
pub(crate) fn check_first_line(line: &[u8], system: &System) -> Option<Finding> {
    if let Some(finding) = carriage_return(line) {
        return Some(finding);
    }
    let line = String::from_utf8_lossy(line);
    let mut words = line.split_whitespace();
    let Some(interpreter) = words.next() else {
        return Some(Finding::new(
            Cause::NotABinary,
            "Its #! line names no interpreter.",
        ));
    };
    if system.resolve(interpreter.as_ref()).is_none() {
        return Some(
            Finding::new(
                Cause::LoaderMissing,
                format!("Its interpreter {interpreter} is not there."),
            )
            .fix(format!("Install {interpreter}, or change the #! line.")),
        );
    }
    if let Some(mut finding) = check_interpreter(interpreter.as_ref(), system) {
        finding.evidence = format!(
            "Its interpreter {interpreter} cannot start. {}",
            finding.evidence
        );
        return Some(finding);
    }
    let command = words
        .find(|word| !word.starts_with('-') && !word.contains('='))
        .filter(|_| interpreter.ends_with("/env"))?;
    (!system.has_command(command)).then(|| {
        Finding::new(
            Cause::CommandMissing,
            format!("Its #! line needs {command}, which is not on PATH."),
        )
    })
}

fn check_interpreter(path: &Path, system: &System) -> Option<Finding> {
    if system.is_host && !os::may_execute(path) {
        return Some(
            Finding::new(Cause::ExecBitMissing, "It may not be executed.")
                .fix(format!("chmod +x '{}'", path.display())),
        );
    }
    let blob = system.open(path)?;
    let Format::Elf(platform) = Format::of(&blob.head(HEAD_LENGTH).ok()?) else {
        return None;
    };
    let origin = Place::InSystem(system.resolve(path)?.parent()?.to_owned());
    loader::check(
        &blob,
        Elf::read(&blob, Symbols::Skip)?,
        platform,
        Some(origin),
        system,
    )
}

fn carriage_return(line: &[u8]) -> Option<Finding> {
    let line = String::from_utf8_lossy(line.strip_suffix(b"\r")?);
    Some(Finding::new(
        Cause::CrlfShebang,
        format!("Its first line, #!{line}, ends in a carriage return."),
    ))
}
