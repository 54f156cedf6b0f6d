//! The SHA-256 sums of many files, as `compare` and `verify` in `copy.sh` take and print them.
//!
//! Files are hashed in groups. adit sends one sum of a group's expected sums, so a group that is as
//! expected costs the session a few bytes in each direction.

use std::collections::HashMap;
use std::io::{self, BufRead};

use super::Text;
use super::steps::MAX_ARGUMENTS;
use crate::files::{Digest, Expected, digest};

/// How many bytes of a sum `compare` prints where adit expects one.
const HALF: usize = 16;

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

/// Reads what `compare` has printed, and returns each file's sum. That is `None` for a file that could
/// not be read, and it may be for one that is not as expected.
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
                    break sums.extend(group.iter().map(|(path, expected)| {
                        let printed: &Vec<u8> = found.get(printed_name(path))?;
                        let is_expected = |sum: &Digest| sum[..HALF] == printed[..];
                        Digest::try_from(&printed[..])
                            .ok()
                            .or(expected.filter(is_expected))
                    }));
                }
                Some(line) => found.extend(name_and_sum(line)),
            }
        }
    }
    Ok(sums)
}

/// Returns the sum with which a line starts.
pub(crate) fn parse(line: &[u8]) -> Option<Digest> {
    hex::decode(line.get(..64)?).ok()?.try_into().ok()
}

fn name_and_sum(line: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let end = memchr::memchr(b' ', line)?;
    Some((
        line.get(end + 2..)?.to_vec(),
        hex::decode(&line[..end]).ok()?,
    ))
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
