//! Hints for those who type `adit exec` as they would type `ssh`.

use std::ffi::OsString;

use clap::error::ErrorKind;

/// What a shell reports for a program that it cannot find.
const NOT_FOUND: u8 = 127;

/// Returns a hint for arguments that could not be parsed because the command has no `--` before it.
pub fn for_usage(arguments: &[OsString], error: &clap::Error) -> Option<&'static str> {
    let is_exec = arguments.get(1).is_some_and(|name| name == "exec");
    let has_dashes = arguments.iter().any(|argument| argument == "--");
    (is_exec && !has_dashes && error.kind() == ErrorKind::UnknownArgument)
        .then_some("Put -- before the command, as in: adit exec web-1 -- uptime")
}

/// Returns a hint for a line of shell that was taken for the name of a program.
pub(super) fn for_status(command: &[OsString], status: u8) -> Option<String> {
    let [line] = command else { return None };
    let line = line.to_str()?;
    let is_shell = line.contains(|c: char| c.is_whitespace() || "|&;<>$".contains(c));
    let quoted = shlex::try_quote(line)
        .ok()
        .filter(|_| status == NOT_FOUND && is_shell)?;
    Some(format!(
        "No shell reads the command. For shell syntax, write: -- sh -c {quoted}"
    ))
}
