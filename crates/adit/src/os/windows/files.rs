//! Programs, and files that belong to this user. A file takes its rights from its folder.

use std::fs::Metadata;
use std::io;
use std::path::Path;

/// Returns `true`, since each user has a temporary directory of their own.
pub fn is_own(_: &Metadata) -> bool {
    true
}

/// Returns whether there is a file at `path` that can be run.
pub fn is_program(path: &Path) -> bool {
    path.is_file()
}

/// Does nothing, since the name decides that.
#[expect(clippy::unnecessary_wraps, reason = "the signature is that for Unix")]
pub fn make_executable(_: &Path) -> io::Result<()> {
    Ok(())
}

/// Gives a program a second name. It is a copy, since a link takes a privilege.
pub fn link_program(program: &Path, link: &Path) -> io::Result<()> {
    fs_err::copy(program, link).map(drop)
}

/// Returns whether [`link_program`] made this, for this or another build of adit.
pub fn is_link_to_adit(link: &Path, _: &Path) -> bool {
    let mark = crate::detach::ARGUMENT.as_bytes();
    fs_err::read(link).is_ok_and(|bytes| memchr::memmem::find(&bytes, mark).is_some())
}

/// Opens a file to add to its end.
pub fn open_private_log(path: &Path) -> io::Result<fs_err::File> {
    fs_err::OpenOptions::new()
        .append(true)
        .create(true)
        .open(path)
}
