//! Programs, and files that belong to this user.

use std::fs::{Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use fs_err::os::unix::fs::OpenOptionsExt;
use rustix::fs::OFlags;

/// Returns whether a file in the temporary directory is this user's.
pub fn is_own(metadata: &Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw()
}

/// Returns whether there is a file at `path` that can be run.
pub fn is_program(path: &Path) -> bool {
    (path.metadata()).is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}

/// Lets everyone run a file.
pub fn make_executable(path: &Path) -> io::Result<()> {
    fs_err::set_permissions(path, Permissions::from_mode(0o755))
}

/// Gives a program a second name.
pub fn link_program(program: &Path, link: &Path) -> io::Result<()> {
    fs_err::os::unix::fs::symlink(program, link)
}

/// Returns whether [`link_program`] made this, for this or another build of adit.
pub fn is_link_to_adit(link: &Path, program: &Path) -> bool {
    (link.read_link()).is_ok_and(|target| target == program || target.ends_with("adit"))
}

/// Opens a file to add to its end, for this user alone.
pub fn open_private_log(path: &Path) -> io::Result<fs_err::File> {
    // Without NONBLOCK, a named pipe that nobody reads would hang the apply.
    let file = fs_err::OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(file)
}
