//! Paths as bytes, in one form for both sides of a copy.

use std::path::Path;

use adit_core::text;

use super::digest;
use crate::os;

const PARTIAL_PREFIX: &str = ".adit-";
const PARTIAL_SUFFIX: &str = ".part";

/// Returns `path` as `/`, `.`, or one of those followed by parts that are neither empty nor `.`.
pub(super) fn normal(path: &[u8]) -> Vec<u8> {
    let start: &[u8] = if path.starts_with(b"/") { b"/" } else { b"." };
    path.split(|&byte| byte == b'/')
        .filter(|part| *part != b".")
        .fold(start.to_vec(), |path, part| join(&path, part))
}

/// Returns the path of `name` in `folder`. Either may be empty.
pub(super) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() || folder == b"/" || name.is_empty() {
        [folder, name].concat()
    } else {
        [folder, name].join(&b'/')
    }
}

/// Returns the directory that holds `path`, which is empty if the path has only one part.
pub(super) fn parent(path: &[u8]) -> &[u8] {
    match memchr::memrchr(b'/', path) {
        _ if path == b"/" => b"",
        Some(slash) => &path[..slash.max(1)],
        None => b"",
    }
}

/// Returns the directories that hold `path`, from the nearest on.
pub(super) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(parent(path)), |path| Some(parent(path)))
        .take_while(|path| !path.is_empty())
}

/// Returns the last part of `path`.
pub(super) fn last(path: &[u8]) -> &[u8] {
    &path[memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)..]
}

/// Returns the name under which a source goes into a directory. It is empty for a path that ends in
/// `.` or `..`, whose content goes there instead.
pub(super) fn of_source(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/')
        .find(|part| !part.is_empty())
        .filter(|name| !matches!(*name, b"." | b".."))
        .unwrap_or_default()
}

/// Returns where `path` is written until it is whole. It is always the same, so that the next copy
/// finds what this one leaves.
pub(super) fn partial(path: &[u8]) -> Vec<u8> {
    let tag = hex::encode(&digest(last(path))[..8]);
    tagged_partial(parent(path), &tag)
}

/// Returns the path of a partial file or directory in `folder`.
pub(super) fn tagged_partial(folder: &[u8], tag: &str) -> Vec<u8> {
    let name = format!("{PARTIAL_PREFIX}{tag}{PARTIAL_SUFFIX}");
    join(folder, name.as_bytes())
}

/// Returns whether this is a name that adit gives to its partial files.
pub(super) fn is_partial(path: &[u8]) -> bool {
    last(path)
        .strip_prefix(PARTIAL_PREFIX.as_bytes())
        .and_then(|rest| rest.strip_suffix(PARTIAL_SUFFIX.as_bytes()))
        .is_some_and(|tag| tag.len() == 16 && tag.iter().all(u8::is_ascii_hexdigit))
}

/// Returns `path` as this computer's calls take it.
pub(super) fn local(path: &[u8]) -> &Path {
    os::files::from_bytes(short(path))
}

/// Returns `path` as messages show it.
pub(super) fn shown(path: &[u8]) -> String {
    text::printable(&String::from_utf8_lossy(short(path)))
}

/// Returns `path` without a leading `./`.
pub(super) fn short(path: &[u8]) -> &[u8] {
    path.strip_prefix(b"./").unwrap_or(path)
}

/// Describes several files by the first, for errors and auditors.
pub(super) fn several(first: &[u8], count: usize) -> String {
    match count {
        1 => shown(first),
        _ => format!("{count} files, from {}", shown(first)),
    }
}
