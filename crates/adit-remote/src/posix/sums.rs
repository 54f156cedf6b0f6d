//! The SHA-256 sums of many files, as `compare` and `verify` in `copy.sh` take and print them.
//!
//! Files are hashed in groups. adit sends one sum of a group's expected sums, so a group that is as
//! expected costs the session a few bytes in each direction.

use std::collections::HashMap;
use std::io::{self, BufRead};

use super::Text;
use super::steps::MAX_ARGUMENTS;
use crate::files::{Digest, Expected, digest};

/// Adds a call of `function` for each group.
pub(super) fn render(text: &mut Text, function: &str, files: &[Expected<'_>]) {
    for group in groups(files) {
        let lines: Option<Vec<Vec<u8>>> = group
            .iter()
            .map(|(path, sum)| {
                let sum = hex::encode((*sum)?);
                Some([sum.as_bytes(), b"  ", printed_name(path), b"\n"].concat())
            })
            .collect();
        let expected = lines.map_or("-".to_owned(), |lines| hex::encode(digest(&lines.concat())));
        let how = if is_plain(group[0].0) { "named" } else { "odd" };
        let paths: Vec<&[u8]> = group.iter().map(|(path, _)| *path).collect();
        text.call(&format!("{function} {expected} {how}"), &paths);
    }
}

/// Reads what `compare` has printed, and returns each file's sum unless it could not be read.
pub(crate) fn read(
    printed: &mut impl BufRead,
    files: &[Expected<'_>],
) -> io::Result<Vec<Option<Digest>>> {
    let mut sums = Vec::new();
    for group in groups(files) {
        let mut found = HashMap::new();
        loop {
            let mut line = Vec::new();
            printed.read_until(b'\n', &mut line)?;
            match line.strip_suffix(b"\n") {
                None => return Err(io::ErrorKind::UnexpectedEof.into()),
                Some(b"=") => break sums.extend(group.iter().map(|(_, sum)| *sum)),
                Some(b".") => {
                    let names = group.iter().map(|(path, _)| printed_name(path));
                    break sums.extend(names.map(|name| found.get(name).copied()));
                }
                Some(line) => found.extend(line.get(66..).map(<[u8]>::to_vec).zip(parse(line))),
            }
        }
    }
    Ok(sums)
}

/// Returns the sum with which a line starts.
pub(crate) fn parse(line: &[u8]) -> Option<Digest> {
    hex::decode(line.get(..64)?).ok()?.try_into().ok()
}

fn groups<'a, 'b>(files: &'a [Expected<'b>]) -> impl Iterator<Item = &'a [Expected<'b>]> {
    files
        .chunk_by(|one, next| is_plain(one.0) && is_plain(next.0))
        .flat_map(|run| run.chunks(MAX_ARGUMENTS))
}

/// Returns whether every sha256sum prints this name as it is. Any other file is hashed alone, from stdin.
fn is_plain(path: &[u8]) -> bool {
    let is_escaped = |byte: &u8| byte.is_ascii_control() || *byte == b'\\';
    !path.iter().any(is_escaped) && str::from_utf8(path).is_ok()
}

fn printed_name(path: &[u8]) -> &[u8] {
    if is_plain(path) { path } else { b"-" }
}
