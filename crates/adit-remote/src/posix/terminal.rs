//! Commands as lines for `terminal.sh`.

use super::bootstrap::escape;
use super::{Text, quote, text};
use crate::{Command, Mode};

/// Returns the line that hands job `number` to a terminal. Nothing runs until its [`go`] follows.
pub(crate) fn job(
    number: u64,
    command: &Command,
    modes: &[Mode],
    mark: &str,
) -> adit_core::Result<Vec<u8>> {
    let modes: Vec<String> = modes.iter().map(|mode| setting(*mode)).collect();
    let mut variables = Text::default();
    for (name, value) in [
        ("mark", mark.as_bytes()),
        ("modes", modes.join(" ").as_bytes()),
        ("summary", command.summary().as_bytes()),
        ("text", &text(command)?),
    ] {
        variables.code([name.as_bytes(), b"=", &quote(value)].concat());
    }
    let escaped = escape(&variables.0);
    Ok(format!("\nadit1 {number} {} {escaped}\n", escaped.len()).into_bytes())
}

/// Returns the line that starts job `number`.
pub(crate) fn go(number: u64) -> Vec<u8> {
    format!("\nadit1 {number}-go\n").into_bytes()
}

/// Returns what a terminal prints when the job with this `mark` has exited, before the exit code and a BEL.
pub(crate) fn exit_mark(mark: &str) -> String {
    format!("\x1b]adit;{mark}=")
}

/// Returns a mode as words for `stty`.
fn setting(mode: Mode) -> String {
    match mode {
        Mode::Flag(name, true) => name.to_owned(),
        Mode::Flag(name, false) => format!("-{name}"),
        Mode::Key(name, key @ (1..=31 | 127)) => format!("{name} ^{}", char::from(key ^ 0x40)),
        Mode::Key(name, key @ b'!'..=b'~') => format!("{name} {}", char::from(key)),
        Mode::Key(name, _) => format!("{name} undef"),
    }
}
