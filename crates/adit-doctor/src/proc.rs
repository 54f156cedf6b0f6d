//! Processes and their descriptors, from `/proc`. Elsewhere there simply are none.

use std::fs;
use std::path::{Path, PathBuf};

const READ: u32 = if cfg!(target_arch = "x86_64") { 0 } else { 63 };
const WAITID: u32 = if cfg!(target_arch = "x86_64") {
    247
} else {
    95
};
/// How `waitid` is told of the child.
const BY_ID: u32 = 1;
const BY_DESCRIPTOR: u32 = 3;

/// One of a process's open files.
pub(crate) struct Descriptor {
    pub number: u32,
    /// A path, or `pipe:[INODE]`.
    pub target: PathBuf,
}

/// Returns the id of every process.
pub(crate) fn all() -> impl Iterator<Item = u32> {
    numbers("/proc".into())
}

/// Returns a process's open files. Another user's are hidden without privilege.
pub(crate) fn descriptors(process: u32) -> impl Iterator<Item = Descriptor> {
    let folder = PathBuf::from(format!("/proc/{process}/fd"));
    numbers(folder.clone()).filter_map(move |number| {
        Some(Descriptor {
            number,
            target: fs::read_link(folder.join(number.to_string())).ok()?,
        })
    })
}

/// Returns whether the process may write to the descriptor.
pub(crate) fn is_for_writing(process: u32, descriptor: &Descriptor) -> bool {
    let info = fs::read_to_string(format!("/proc/{process}/fdinfo/{}", descriptor.number))
        .unwrap_or_default();
    let flags = info
        .lines()
        .find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & 3 != 0)
}

/// Returns a process that has the file open for writing.
pub(crate) fn writer_of(path: &Path) -> Option<u32> {
    let path = path.canonicalize().ok()?;
    all().find(|&process| {
        descriptors(process)
            .any(|descriptor| descriptor.target == path && is_for_writing(process, &descriptor))
    })
}

/// Returns a process's name and its parent.
pub(crate) fn status(process: u32) -> Option<(String, u32)> {
    let status = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let (name, rest) = status.split_once('(')?.1.rsplit_once(") ")?;
    Some((name.to_owned(), rest.split(' ').nth(1)?.parse().ok()?))
}

/// Returns a process's command line for a message, without anything that could be a secret.
pub(crate) fn command_line(process: u32) -> String {
    let bytes = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    let folder = PathBuf::from(format!("/proc/{process}/cwd"));
    crate::arguments::masked(&String::from_utf8_lossy(&bytes), &folder)
}

/// Returns the process, its parent, and so on.
pub(crate) fn lineage(process: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(process), |process| Some(status(*process)?.1)).take(100)
}

/// Returns whether the process was started with this environment variable.
pub(crate) fn has_variable(process: u32, name: &str) -> bool {
    let all = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
    all.split(|byte| *byte == 0)
        .any(|pair| pair.starts_with(format!("{name}=").as_bytes()))
}

/// Returns whether the process is the first of its container.
pub(crate) fn is_init(process: u32) -> bool {
    own_id(process) == Some(1)
}

/// Returns the children that the process's threads are waiting for, or `None` if that is hidden.
pub(crate) fn awaited(process: u32) -> Option<Vec<u32>> {
    let awaited = |&[call, kind, id]: &[u32; 3]| match (call, kind) {
        (WAITID, BY_ID) => all().find(|child| {
            status(*child).is_some_and(|(_, parent)| parent == process)
                && own_id(*child) == Some(id)
        }),
        (WAITID, BY_DESCRIPTOR) => last_number(&format!("/proc/{process}/fdinfo/{id}"), "Pid:"),
        _ => None,
    };
    Some(system_calls(process)?.iter().filter_map(awaited).collect())
}

/// Returns whether one of the process's threads is blocked in a read of stdin.
pub(crate) fn is_reading_stdin(process: u32) -> bool {
    system_calls(process).is_some_and(|calls| calls.iter().any(|call| matches!(call, [READ, 0, _])))
}

/// The system call that each blocked thread is in, with the low halves of its first two arguments.
fn system_calls(process: u32) -> Option<Vec<[u32; 3]>> {
    let read =
        |thread: u32| fs::read_to_string(format!("/proc/{process}/task/{thread}/syscall")).ok();
    read(process)?;
    let call = |thread| {
        let text = read(thread)?;
        let mut words = text.split(' ');
        let number = words.next()?.parse().ok()?;
        let mut argument = || {
            u32::try_from(
                u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()? & 0xffff_ffff,
            )
            .ok()
        };
        Some([number, argument()?, argument()?])
    };
    Some(
        numbers(format!("/proc/{process}/task").into())
            .filter_map(call)
            .collect(),
    )
}

/// Returns the id that the process has in its own container.
fn own_id(process: u32) -> Option<u32> {
    last_number(&format!("/proc/{process}/status"), "NSpid:")
}

/// Returns how many processes of this container or job the kernel has killed for lack of memory.
pub(crate) fn memory_kills() -> Option<u32> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let group = groups.lines().find_map(|line| line.strip_prefix("0::"))?;
    last_number(&format!("/sys/fs/cgroup{group}/memory.events"), "oom_kill ")
}

/// Returns the last number on the line that starts with `label`.
fn last_number(file: &str, label: &str) -> Option<u32> {
    let text = fs::read_to_string(file).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(label))?
        .split_whitespace()
        .last()?
        .parse()
        .ok()
}

fn numbers(folder: PathBuf) -> impl Iterator<Item = u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
