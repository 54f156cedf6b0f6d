//! This computer's files, on Linux and macOS.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{Access, AtFlags, CWD, Mode, Timespec, Timestamps, UTIME_OMIT};
use rustix::process::{getegid, geteuid, getgroups, umask};
use tempfile::TempDir;

use crate::files::{Entry, Folder, Kind, User};

const SETGID: u32 = 0o2000;

/// It can only be read by setting it. A file that another thread makes meanwhile is private.
static UMASK: LazyLock<Mode> = LazyLock::new(|| {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    mask
});

/// Returns who this process is.
#[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
pub(crate) fn user() -> User {
    let groups = getgroups().unwrap_or_default().into_iter();
    User {
        id: geteuid().as_raw(),
        groups: groups.chain([getegid()]).map(|id| id.as_raw()).collect(),
        umask: UMASK.bits().into(),
    }
}

/// Returns what keeps this process from making files in a directory.
pub(crate) fn obstruction(folder: &Path) -> Option<Folder> {
    let is_denied = |access| rustix::fs::access(folder, access).is_err();
    if is_denied(Access::EXEC_OK) {
        return Some(Folder::Sealed);
    }
    is_denied(Access::WRITE_OK).then_some(Folder::Closed)
}

/// Sets a modification time, also of a file that cannot be opened.
pub(crate) fn set_modified(path: &Path, seconds: i64) -> io::Result<()> {
    let times = Timestamps {
        last_access: Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_OMIT,
        },
        last_modification: Timespec {
            tv_sec: seconds,
            tv_nsec: 0,
        },
    };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?)
}

/// Waits until all is on the disk that holds this file.
pub(crate) fn flush_file_system(file: &File) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::syncfs(file)?);
    #[cfg(not(target_os = "linux"))]
    {
        rustix::fs::sync();
        file.sync_all()
    }
}

/// Returns which disk holds a file, if all on a disk can be flushed at once.
pub(crate) fn device(file: &File) -> Option<u64> {
    Some(file.metadata().ok()?.dev())
}

/// Returns this process's stdout, with no buffer in between.
pub(crate) fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Returns a path as a copy holds it.
pub(crate) fn to_bytes(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().to_vec()
}

/// Returns the path that a copy holds as these bytes.
pub(crate) fn from_bytes(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// Returns the entry of what is at a path, but for its name.
pub(crate) fn entry(_: &Path, kind: Kind, metadata: &Metadata) -> Entry {
    Entry {
        path: Vec::new(),
        kind,
        mode: metadata.mode() & 0o7777,
        size: metadata.len(),
        owner: metadata.uid(),
        group: metadata.gid(),
        modified: metadata.mtime(),
    }
}

/// Returns whether a path leads to a device, socket or pipe.
pub(crate) fn is_special(path: &Path) -> bool {
    (path.metadata()).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Returns whether a path leads to this open file.
pub(crate) fn is_same_file(path: &Path, file: &File) -> io::Result<bool> {
    let (named, open) = (path.metadata()?, file.metadata()?);
    Ok((named.dev(), named.ino()) == (open.dev(), open.ino()))
}

/// Reads from an offset, whatever other threads do with the file.
pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

/// Writes at an offset, whatever other threads do with the file.
pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    file.write_at(bytes, offset)
}

/// Returns the options for a new file that nobody else can read.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// Makes a temporary directory that nobody else can enter.
pub(crate) fn private_directory(prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
}

/// Sets the permission bits.
pub(crate) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Sets the owner and the group, if this user may.
pub(crate) fn try_set_owner(path: &Path, user: u32, group: u32) {
    let _ = std::os::unix::fs::lchown(path, Some(user), Some(group));
}

/// Makes a directory with exactly this mode, and any setgid bit that its parent passes on.
pub(crate) fn make_directory(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().mode(mode).create(path)?;
    let made = path.metadata()?.mode() & 0o7777;
    let wanted = mode | made & SETGID;
    if made == wanted {
        return Ok(());
    }
    set_mode(path, wanted)
}

/// Makes a symbolic link.
pub(crate) fn make_link(target: &[u8], path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(from_bytes(target), path)
}
