//! What this process may do with files, and waiting for the disk.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::LazyLock;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Access, AtFlags, CWD, Mode, Timespec, Timestamps, UTIME_OMIT};
use rustix::process::{getegid, geteuid, getgroups, umask};

use crate::files::{Folder, User};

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

/// Returns this process's stdout, with no buffer in between.
pub(crate) fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// A stream that waits until it is ready, even if whoever shares it has made it non-blocking.
pub(crate) struct Blocking<T>(pub T);

impl<T: AsFd> Blocking<T> {
    fn when_ready(
        &mut self,
        event: PollFlags,
        mut work: impl FnMut(&mut T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match work(&mut self.0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&self.0, event)], None)?;
                }
                outcome => return outcome,
            }
        }
    }
}

impl<T: AsFd + Read> Read for Blocking<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, |stream| stream.read(buffer))
    }
}

impl<T: AsFd + Write> Write for Blocking<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::OUT, |stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
