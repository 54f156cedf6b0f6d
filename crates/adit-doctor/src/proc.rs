//! Processes and their descriptors, from `/proc`. Elsewhere there simply are none.

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) struct Descriptor {
    pub number: u32,
    /// A path, or `pipe:[INODE]`.
    pub target: PathBuf,
}

pub(crate) fn all() -> impl Iterator<Item = u32> {
    numbers("/proc".into())
}

/// Another user's are hidden without privilege.
pub(crate) fn descriptors(process: u32) -> impl Iterator<Item = Descriptor> {
    let folder = PathBuf::from(format!("/proc/{process}/fd"));
    numbers(folder.clone()).filter_map(move |number| {
        Some(Descriptor {
            number,
            target: fs::read_link(folder.join(number.to_string())).ok()?,
        })
    })
}

pub(crate) fn is_for_writing(process: u32, descriptor: &Descriptor) -> bool {
    let info = fs::read_to_string(format!("/proc/{process}/fdinfo/{}", descriptor.number))
        .unwrap_or_default();
    let flags = info
        .lines()
        .find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & 3 != 0)
}

pub(crate) fn writer_of(path: &Path) -> Option<u32> {
    let path = path.canonicalize().ok()?;
    all().find(|&process| {
        descriptors(process)
            .any(|descriptor| descriptor.target == path && is_for_writing(process, &descriptor))
    })
}

/// Its name and its parent.
pub(crate) fn status(process: u32) -> Option<(String, u32)> {
    let status = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let (name, rest) = status.split_once('(')?.1.rsplit_once(") ")?;
    Some((name.to_owned(), rest.split(' ').nth(1)?.parse().ok()?))
}

pub(crate) fn command_line(process: u32) -> String {
    let bytes = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes)
        .replace('\0', " ")
        .trim_end()
        .chars()
        .take(200)
        .collect()
}

/// Whether one of its threads is in the system call `read`, on descriptor 0.
pub(crate) fn is_reading_stdin(process: u32) -> bool {
    let call = if cfg!(target_arch = "x86_64") {
        "0 0x0 "
    } else {
        "63 0x0 "
    };
    let mut threads = numbers(format!("/proc/{process}/task").into());
    threads.any(|thread| {
        fs::read_to_string(format!("/proc/{process}/task/{thread}/syscall"))
            .is_ok_and(|now| now.starts_with(call))
    })
}

fn numbers(folder: PathBuf) -> impl Iterator<Item = u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
