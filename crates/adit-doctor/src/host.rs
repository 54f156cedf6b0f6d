//! What only this computer can show: modes, mounts, busy files and the temporary directory.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Cause, Finding, Report, os, proc};

/// The longest path of a folder for sockets. A socket's path holds 107 bytes, or 103 on macOS, of
/// which the plugin's own name takes up to 17.
const MAX_SOCKET_FOLDER_LENGTH: usize = if cfg!(target_os = "macos") { 86 } else { 90 };

/// Reports a file whose mode keeps this user from running it.
pub(crate) fn check_mode(path: &Path, report: &mut Report) {
    let Some(mode) = os::mode(path) else {
        return;
    };
    if mode & 0o111 == 0 || noexec_mount(path).is_none() && !os::may_execute(path) {
        let finding = Finding::new(Cause::ExecBitMissing, format!("Its mode is {mode:03o}."))
            .at(path.display());
        let finding = finding.fix(format!(
            "Run `adit doctor --fix`, or: chmod +x '{}'",
            path.display()
        ));
        report.add(Finding {
            repairable: Some(path.to_owned()),
            ..finding
        });
    }
}

/// Reports a file that is on a noexec mount, or is open for writing.
pub(crate) fn check_place(path: &Path, report: &mut Report) {
    if let Some(mount) = noexec_mount(path) {
        report.add(
            Finding::new(
                Cause::NoexecMount,
                format!("It is under {}, which is mounted noexec.", mount.display()),
            )
            .at(path.display()),
        );
    }
    if let Some(writer) = proc::writer_of(path) {
        let evidence = format!(
            "Process {writer} ({}) has it open for writing.",
            proc::command_line(writer)
        );
        report.add(Finding::new(Cause::TextFileBusy, evidence).at(path.display()));
    }
}

/// Reports a temporary directory in which a provider cannot put its socket.
pub(crate) fn check_temporary_directory(report: &mut Report) {
    let folder = env::var_os("PLUGIN_UNIX_SOCKET_DIR")
        .filter(|folder| !folder.is_empty())
        .map_or_else(temporary_directory, PathBuf::from);
    let length = folder.as_os_str().len();
    if !os::may_write_in(&folder) {
        let why = if folder.exists() {
            "cannot be written"
        } else {
            "does not exist"
        };
        report.add(
            Finding::new(
                Cause::TmpdirUnusable,
                format!("The directory for the plugins' sockets {why}."),
            )
            .at(folder.display()),
        );
    } else if length > MAX_SOCKET_FOLDER_LENGTH {
        let evidence = format!(
            "The directory for the plugins' sockets has a path of {length} bytes, and {MAX_SOCKET_FOLDER_LENGTH} is the most."
        );
        report.add(Finding::new(Cause::SocketPathTooLong, evidence).at(folder.display()));
    }
}

/// Reports a noexec temporary directory, for a provider that unpacks plugins into it.
pub(crate) fn check_unpacking(name: &str, report: &mut Report) {
    if let Some(mount) =
        noexec_mount(&temporary_directory()).filter(|_| name.contains("terraform-provider-"))
    {
        let evidence = format!(
            "It unpacks a plugin into the temporary directory, and {} is mounted noexec.",
            mount.display()
        );
        report.add(
            Finding::new(Cause::NoexecMount, evidence)
                .at(name)
                .fix("Set TMPDIR to a directory that allows execution."),
        );
    }
}

/// Returns whether binfmt_misc has a handler for a file that starts like this.
pub(crate) fn has_emulator(head: &[u8]) -> bool {
    let handles = |text: String| {
        let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name));
        let magic = hex::decode(field("magic ")?).ok()?;
        let mask =
            field("mask ").map_or(Some(vec![0xff; magic.len()]), |mask| hex::decode(mask).ok())?;
        let bytes = head
            .get(field("offset ")?.parse::<usize>().ok()?..)?
            .get(..magic.len())?;
        Some(
            text.starts_with("enabled")
                && bytes
                    .iter()
                    .zip(magic)
                    .zip(mask)
                    .all(|((byte, magic), mask)| (byte ^ magic) & mask == 0),
        )
    };
    let handlers = fs::read_dir("/proc/sys/fs/binfmt_misc")
        .into_iter()
        .flatten()
        .flatten();
    handlers
        .filter_map(|entry| handles(fs::read_to_string(entry.path()).ok()?))
        .any(|does| does)
}

fn temporary_directory() -> PathBuf {
    env::var_os("TMPDIR")
        .filter(|folder| !folder.is_empty())
        .map_or("/tmp".into(), PathBuf::from)
}

/// Returns the mount point of `path` if it is mounted noexec. The mount that hides all others there
/// is the last of the longest.
fn noexec_mount(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(4);
        Some((
            PathBuf::from(fields.next()?.replace(r"\040", " ")),
            fields.next()?,
        ))
    });
    let (mount, options) = mounts
        .filter(|(mount, _)| path.starts_with(mount))
        .max_by_key(|(mount, _)| mount.as_os_str().len())?;
    options
        .split(',')
        .any(|option| option == "noexec")
        .then_some(mount)
}
