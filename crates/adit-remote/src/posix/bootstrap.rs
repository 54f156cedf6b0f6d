//! The text that turns a new terminal into a runner.

use std::fmt::Write as _;
use std::sync::LazyLock;

use super::{Text, quote, without_comments};

/// The line that every runner's terminal is started with.
pub(crate) static BOOTSTRAP: LazyLock<String> =
    LazyLock::new(|| without_comments(include_str!("bootstrap.sh")));
/// What the terminal prints when it is ready for the next of the [`stages`].
pub(crate) const GREETING: &[u8] = b"adit1";
/// What it prints when the switch to another user has failed or ended.
pub(crate) const FAREWELL: &[u8] = b"adit0";

/// Returns the lines to send, one for each [`GREETING`]: any switch of user, and then the runner.
pub(crate) fn stages(user: Option<&str>) -> Vec<Vec<u8>> {
    let mut stages = Vec::new();
    if let Some(user) = user {
        let mut text = Text::default();
        text.code([b"user=", &quote(user)[..]].concat());
        text.include(include_str!("switch_user.sh"));
        stages.push(one_line(&text.0));
    }
    stages.push(one_line(
        without_comments(include_str!("runner.sh")).as_bytes(),
    ));
    stages
}

/// Packs a script into the one line that the bootstrap reads.
///
/// The script stands between two quotes with none inside, and its length follows. A line of which
/// a part arrives twice then has an odd quote or the wrong length, and none of it runs.
fn one_line(script: &[u8]) -> Vec<u8> {
    let mut escaped = String::new();
    for &byte in script {
        match byte {
            b'\n' => escaped.push_str(r"\n"),
            b'\\' => escaped.push_str(r"\\"),
            b' '..=b'~' if byte != b'\'' => escaped.push(byte.into()),
            _ => drop(write!(escaped, r"\0{byte:03o}")),
        }
    }
    let unpack = without_comments(include_str!("unpack.sh"));
    format!("p='{escaped}' n={}; {unpack}\n", escaped.len()).into_bytes()
}
