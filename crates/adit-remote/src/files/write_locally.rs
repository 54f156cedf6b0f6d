//! Changing this computer's files, as `copy.sh` does on an instance.

use std::collections::HashSet;
use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use super::item::{Delta, File, Partial};
use super::local::{Stop, cannot, unless_absent};
use super::run::MAX_FLUSHED_SINGLY;
use super::{Action, Placement, name};
use crate::os;

/// How much of an old file is copied between two looks at whether to stop.
const COPY_STRIDE: u64 = 64 << 20;

/// Does one action.
pub(super) fn apply(action: &Action, path: &[u8]) -> io::Result<()> {
    let path = name::local(path);
    let set_mode = |mode| os::files::set_mode(path, mode);
    let is_directory = || path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let (verb, outcome) = match action {
        Action::MakeDirectory(mode) => ("create", os::files::make_directory(path, *mode)),
        Action::Link(target) => {
            let link = |()| os::files::make_link(target, path);
            ("create", remove_file(path).and_then(link))
        }
        Action::KeepOwner(user, group) => {
            os::files::try_set_owner(path, *user, *group);
            return Ok(());
        }
        Action::SetOwner(_) => ("set the owner of", Err(ErrorKind::Unsupported.into())),
        Action::SetTime(time) => ("set the time of", os::files::set_modified(path, *time)),
        Action::RestoreMode(_) | Action::RemoveIfEmpty if !is_directory() => return Ok(()),
        Action::SetMode(mode) | Action::RestoreMode(mode) => ("set the mode of", set_mode(*mode)),
        Action::RemoveIfEmpty => match fs::remove_dir(path) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => return Ok(()),
            outcome => ("remove", outcome),
        },
        Action::RemovePartial if is_directory() => ("remove", fs::remove_dir_all(path)),
        Action::Remove | Action::RemovePartial => ("remove", remove_file(path)),
    };
    outcome.map_err(cannot(verb, path))
}

/// Writes whole files, and puts them in place once all are on the disk.
pub(super) fn small_files(files: &[(File, Vec<u8>)]) -> io::Result<()> {
    let paths: Vec<Vec<u8>> = files.iter().map(|(file, _)| file.written_path()).collect();
    let write_all = || {
        let mut devices = HashSet::new();
        let mut to_flush = Vec::new();
        for ((file, content), path) in files.iter().zip(&paths) {
            let mut write = || {
                let mut handle = match file.placement {
                    Placement::InPlace => fs::File::create(name::local(path))?,
                    _ => create(name::local(path))?,
                };
                handle.write_all(content)?;
                let is_one_of_many = files.len() > MAX_FLUSHED_SINGLY;
                let Some(device) = os::files::device(&handle).filter(|_| is_one_of_many) else {
                    return handle.sync_all();
                };
                if devices.insert(device) {
                    to_flush.push(handle);
                }
                Ok(())
            };
            write().map_err(cannot("write", name::local(&file.destination)))?;
        }
        for handle in &to_flush {
            let first = name::local(&files[0].0.destination);
            os::files::flush_file_system(handle).map_err(cannot("write", first))?;
        }
        let mut written = files.iter().zip(&paths);
        written.try_for_each(|((file, _), path)| put_in_place(file, path))
    };
    write_all().inspect_err(|_| {
        for path in paths.iter().filter(|path| name::is_partial(path)) {
            let _ = remove_file(name::local(path));
        }
    })
}

/// Opens the file at `path` that a large file's pieces go into, with all in it that need not travel.
pub(super) fn begin(file: &File, path: &[u8], stop: &Stop) -> io::Result<fs::File> {
    let destination = name::local(&file.destination);
    let path = name::local(path);
    let open = || {
        let is_left = matches!(file.partial, Partial::Left(_));
        if is_left && file.placement != Placement::InPlace {
            os::files::set_mode(path, 0o600)?;
        }
        let is_new = !is_left && file.placement != Placement::InPlace;
        let mut handle = if is_new {
            create(path)?
        } else {
            OpenOptions::new().read(true).write(true).open(path)?
        };
        // Not every file system has locks, and the sum is checked in any case.
        if let Err(TryLockError::WouldBlock) = handle.try_lock() {
            return Err(io::Error::other("another copy is writing it"));
        }
        if is_new && file.delta != Delta::Whole {
            let mut basis = fs::File::open(destination)?.take(file.size);
            while io::copy(&mut basis.by_ref().take(COPY_STRIDE), &mut handle)? > 0 {
                stop.check()?;
            }
        }
        if handle.metadata()?.len() > file.size {
            handle.set_len(file.size)?;
        }
        Ok(handle)
    };
    open().map_err(cannot("write", destination))
}

/// Puts a large file in place, which has been checked.
pub(super) fn finish(file: &File, path: &[u8], handle: &fs::File) -> io::Result<()> {
    let flush = || {
        // A copy that began at the same moment may have taken the name.
        if !os::files::is_same_file(name::local(path), handle)? {
            return Err(io::Error::other("another copy is writing it"));
        }
        // There a lock keeps even this process from reading the file by its name.
        if cfg!(windows) {
            let _ = handle.unlock();
        }
        handle.sync_all()
    };
    flush().map_err(cannot("write", name::local(&file.destination)))?;
    put_in_place(file, path)
}

/// Gives a written file its attributes and its name. A rename replaces a link, and never writes through it.
fn put_in_place(file: &File, written: &[u8]) -> io::Result<()> {
    for action in file.actions() {
        apply(&action, written)?;
    }
    let from = name::local(written);
    let to = name::local(&file.destination);
    let outcome = match file.placement {
        Placement::InPlace => Ok(()),
        Placement::Overwrite => overwrite(from, to),
        Placement::Rename => fs::rename(from, to).or_else(|error| {
            // It may be a mount point.
            match to.symlink_metadata() {
                Ok(found) if found.is_file() => overwrite(from, to),
                _ => Err(error),
            }
        }),
    };
    outcome.map_err(cannot("write", to))
}

/// Moves a file's content, mode and time into an existing file.
fn overwrite(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = fs::File::open(from)?;
    let wanted = source.metadata()?;
    let mut handle = OpenOptions::new().write(true).truncate(true).open(to)?;
    io::copy(&mut source, &mut handle)?;
    handle.sync_all()?;
    if handle.metadata()?.permissions() != wanted.permissions() {
        handle.set_permissions(wanted.permissions())?;
    }
    // Only its owner may.
    let _ = handle.set_modified(wanted.modified()?);
    fs::remove_file(from)
}

/// Makes an empty file that nobody else can read, in place of any that is there.
fn create(path: &Path) -> io::Result<fs::File> {
    let mut options = os::files::private_file();
    options.read(true).write(true).create_new(true);
    match options.open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            remove_file(path)?;
            options.open(path)
        }
        outcome => outcome,
    }
}

fn remove_file(path: &Path) -> io::Result<()> {
    unless_absent(fs::remove_file(path)).map(drop)
}
