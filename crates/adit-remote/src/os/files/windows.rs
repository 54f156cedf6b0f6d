//! This computer's files, on Windows. They have no modes or owners, and take their rights from their folder.

#![expect(
    clippy::unnecessary_wraps,
    reason = "the signatures are those for Unix"
)]

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Read};
use std::os::windows::fs::FileExt;
use std::os::windows::io::AsHandle;
use std::path::{self, Component, Path};

use filetime::FileTime;
use same_file::Handle;
use tempfile::TempDir;

use crate::files::{Entry, Folder, Kind, User, windows};

/// Returns the user who owns every [`entry`].
pub(crate) fn user() -> User {
    User {
        umask: 0o022,
        ..User::default()
    }
}

/// Returns nothing, since only trying tells whether files can be made in a directory.
pub(crate) fn obstruction(_: &Path) -> Option<Folder> {
    None
}

/// Sets a modification time.
pub(crate) fn set_modified(path: &Path, seconds: i64) -> io::Result<()> {
    filetime::set_file_mtime(path, FileTime::from_unix_time(seconds, 0))
}

/// Waits until this file is on the disk.
pub(crate) fn flush_file_system(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// Returns nothing, since only an administrator can flush a whole disk.
pub(crate) fn device(_: &File) -> Option<u64> {
    None
}

/// Returns this process's stdout, with no buffer in between.
pub(crate) fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_handle().try_clone_to_owned()?.into())
}

/// Returns a path as a copy holds it.
pub(crate) fn to_bytes(path: &Path) -> Vec<u8> {
    // `C:name` starts in that drive's working directory.
    let has_drive = matches!(path.components().next(), Some(Component::Prefix(_)));
    let absolute = (has_drive && !path.has_root()).then(|| path::absolute(path).ok());
    let absolute = absolute.flatten();
    let path = absolute.as_deref().unwrap_or(path);
    windows::with_slashes(path.as_os_str().as_encoded_bytes())
}

/// Returns the path that a copy holds as these bytes.
pub(crate) fn from_bytes(path: &[u8]) -> &Path {
    Path::new(windows::for_calls(path))
}

/// Returns the entry of what is at a path, but for its name.
pub(crate) fn entry(path: &Path, kind: Kind, metadata: &Metadata) -> Entry {
    let mut head = Vec::new();
    if metadata.is_file() {
        // A file that cannot be read fails when it is copied.
        let _ = File::open(path).and_then(|file| file.take(4).read_to_end(&mut head));
    }
    Entry {
        path: Vec::new(),
        mode: windows::mode(&kind, &head),
        kind,
        size: metadata.len(),
        owner: 0,
        group: 0,
        modified: FileTime::from_last_modification_time(metadata).unix_seconds(),
    }
}

/// Returns whether a path leads to a device or pipe, such as `NUL`.
pub(crate) fn is_special(path: &Path) -> bool {
    path::absolute(path).is_ok_and(|path| path.as_os_str().as_encoded_bytes().starts_with(br"\\.\"))
}

/// Returns whether a path leads to this open file.
pub(crate) fn is_same_file(path: &Path, file: &File) -> io::Result<bool> {
    Ok(Handle::from_path(path)? == Handle::from_file(file.try_clone()?)?)
}

/// Reads from an offset, whatever other threads do with the file.
pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(buffer, offset)
}

/// Writes at an offset, whatever other threads do with the file.
pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    file.seek_write(bytes, offset)
}

/// Returns the options for a new file, which is as private as its folder.
pub(crate) fn private_file() -> OpenOptions {
    OpenOptions::new()
}

/// Makes a temporary directory, in the folder that each user has for those.
pub(crate) fn private_directory(prefix: &str) -> io::Result<TempDir> {
    TempDir::with_prefix(prefix)
}

/// Does nothing, as there are no modes.
pub(crate) fn set_mode(_: &Path, _: u32) -> io::Result<()> {
    Ok(())
}

/// Does nothing, as there are no such owners.
pub(crate) fn try_set_owner(_: &Path, _: u32, _: u32) {}

/// Makes a directory.
pub(crate) fn make_directory(path: &Path, _: u32) -> io::Result<()> {
    fs::create_dir(path)
}

/// Fails. A link needs a privilege, so a download leaves links out before it comes to this.
pub(crate) fn make_link(_: &[u8], _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
