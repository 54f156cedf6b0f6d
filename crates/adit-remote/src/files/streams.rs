//! The ends of a copy that are no regular files: stdin, stdout, devices and pipes.

use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use adit_core::Result;
use tempfile::SpooledData;

use super::local::{cannot, local_error, locally};
use super::perform::{Failure, attempt};
use super::run::Run;
use super::survey::links_from;
use super::sync::Source;
use super::{Change, Content, Entry, FileOp, Options, RemotePath, Report, Verb, name};
use crate::os;

/// The name that stands for stdin or stdout.
pub const STANDARD_STREAM: &str = "-";
/// More input than this waits in a file without a name.
const MAX_IN_MEMORY: usize = 8 << 20;

/// Returns whether a local path stands for this process's stdout, as `-` and /dev/stdout do.
pub fn is_stdout(path: &Path) -> bool {
    let is_same_file = || {
        let found = path.metadata().ok()?;
        let stdout = os::files::stdout().ok()?.metadata().ok()?;
        Some((found.dev(), found.ino()) == (stdout.dev(), stdout.ino()))
    };
    path == STANDARD_STREAM || is_descriptor(path) && is_same_file() == Some(true)
}

/// Returns whether a local path can only be read or written from start to end.
pub(super) fn is_stream(path: &Path) -> bool {
    let is_special = |found: std::fs::Metadata| !found.is_file() && !found.is_dir();
    path == STANDARD_STREAM || is_descriptor(path) || path.metadata().is_ok_and(is_special)
}

/// Returns whether a path leads to an open descriptor, as /dev/stderr does. The file behind that must not be replaced.
fn is_descriptor(path: &Path) -> bool {
    let is_listed = |link: Vec<u8>| {
        let folder = name::local(name::parent(&link)).canonicalize();
        folder.is_ok_and(|folder| {
            folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd")
        })
    };
    let path = name::normal(path.as_os_str().as_encoded_bytes());
    links_from(&path).any(is_listed)
}

/// Reads stdin or a pipe to its end, so that it can be compared, cut up and sent again like a file.
pub(super) async fn spool(path: &Path) -> Result<Source> {
    let owned = path.to_owned();
    let content = locally(move |_| {
        let mut input: Box<dyn Read> = if owned == Path::new(STANDARD_STREAM) {
            Box::new(os::files::Blocking(io::stdin()))
        } else {
            Box::new(fs_err::File::open(&owned)?)
        };
        let mut spool = tempfile::spooled_tempfile(MAX_IN_MEMORY);
        let size =
            io::copy(&mut input, &mut spool).map_err(cannot("keep the input from", &owned))?;
        Ok(match spool.into_inner() {
            SpooledData::InMemory(bytes) => Content::bytes(bytes.into_inner()),
            SpooledData::OnDisk(file) => Content::file(file, size),
        })
    });
    let content = content.await?;
    let mut entry = Entry::file(content.size, 0o666);
    // As a shell's redirection would make it, also when modes and times are to be kept.
    entry.mode &= !os::files::user().umask;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    entry.modified = now.as_secs().cast_signed();
    let path = path.as_os_str().as_encoded_bytes();
    let is_stdin = path == STANDARD_STREAM.as_bytes();
    Ok(Source {
        path: path.to_vec(),
        name: if is_stdin { b"" } else { name::last(path) }.to_vec(),
        entries: vec![entry],
        content: Some(content),
    })
}

/// Writes a file to a device or pipe on the instance. That cannot be taken back, so it is never tried twice.
pub(super) async fn pour(
    run: &Run<'_>,
    source: &Source,
    destination: &[u8],
    options: &Options,
) -> Result<Report> {
    let size = source.entries[0].size;
    if !options.dry_run {
        let listed = || Content::listed(name::local(&source.path), size);
        let content = source.content.clone().unwrap_or_else(listed);
        let mut input = content.stream().map_err(|error| local_error(&error))?;
        let operation = FileOp::Pour(RemotePath::derived(destination));
        let mut worker = run.workers.take().await?;
        let poured = attempt(worker.lease(), operation, &mut input, 0).await;
        poured.map_err(Failure::into_error)?;
    }
    Ok(Report {
        changes: vec![Change {
            verb: Verb::Send,
            path: name::short(destination).to_vec(),
        }],
        skipped: 0,
        bytes: size,
    })
}

/// Writes a file that has arrived to stdout, a device or a pipe. A reader that has gone is no error.
pub(super) async fn drain(file: &Path, stream: &Path) -> Result<()> {
    let file = file.to_owned();
    let stream = stream.to_owned();
    locally(move |_| {
        let write = || {
            let mut output = if is_stdout(&stream) {
                os::files::stdout()?
            } else {
                let mut options = std::fs::File::options();
                options.write(true).append(stream.is_file()).open(&stream)?
            };
            let mut input = std::fs::File::open(&file)?;
            io::copy(&mut input, &mut os::files::Blocking(&mut output))?;
            output.flush()
        };
        match write() {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.map_err(cannot("write", &stream)),
        }
    })
    .await
}
