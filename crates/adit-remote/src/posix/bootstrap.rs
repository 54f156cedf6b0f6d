//! The text that turns a new terminal into a runner.

use std::fmt::Write as _;

use super::{Text, quote, without_comments};
use crate::runner::Kind;

/// What the terminal prints when it is ready for the next of the [`stages`].
pub(crate) const GREETING: &[u8] = b"adit1";
/// What it prints when the switch to another user has failed or ended.
pub(crate) const FAREWELL: &[u8] = b"adit0";

/// Returns the line that every runner of this kind is started with.
pub(crate) fn bootstrap(kind: Kind) -> String {
    without_comments(match kind {
        Kind::Pipes => include_str!("bootstrap.sh"),
        Kind::Terminal => include_str!("bootstrap_terminal.sh"),
    })
}

/// Returns the lines to send, one for each [`GREETING`]: any switch of user, and then the runner.
pub(crate) fn stages(kind: Kind, user: Option<&str>) -> Vec<Vec<u8>> {
    let mut stages = Vec::new();
    if let Some(user) = user {
        let mut text = Text::default();
        text.code([b"user=", &quote(user)[..]].concat());
        text.include(include_str!("switch_user.sh"));
        stages.push(one_line(&text.0));
    }
    let mut text = Text::default();
    text.include(include_str!("account.sh"));
    text.include(include_str!("processes.sh"));
    text.include(match kind {
        Kind::Pipes => include_str!("runner.sh"),
        Kind::Terminal => include_str!("terminal.sh"),
    });
    stages.push(one_line(&text.0));
    stages
}

/// Packs a script into the one line that the bootstrap reads.
///
/// The script stands between two quotes with none inside, and its length follows. A line of which
/// a part arrives twice then has an odd quote or the wrong length, and none of it runs.
fn one_line(script: &[u8]) -> Vec<u8> {
    let escaped = escape(script);
    let unpack = without_comments(include_str!("unpack.sh"));
    format!("p='{escaped}' n={}; {unpack}\n", escaped.len()).into_bytes()
}

/// Returns printable ASCII without quotes, of which `printf %b` makes `script` again.
pub(super) fn escape(script: &[u8]) -> String {
    let mut escaped = String::new();
    for &byte in script {
        match byte {
            b'\n' => escaped.push_str(r"\n"),
            b'\\' => escaped.push_str(r"\\"),
            b' '..=b'~' if byte != b'\'' => escaped.push(byte.into()),
            _ => drop(write!(escaped, r"\0{byte:03o}")),
        }
    }
    escaped
}
