//! The ends of a copy that are no regular files: stdin, stdout, devices and pipes.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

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
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// Returns whether a local path stands for this process's stdout, as `-` and /dev/stdout do.
pub fn is_stdout(path: &Path) -> bool {
    let is_same_file = || os::files::is_same_file(path, &os::files::stdout()?);
    path == STANDARD_STREAM || is_descriptor(path) && is_same_file().unwrap_or(false)
}

/// Returns whether a local path can only be read or written from start to end.
pub(super) fn is_stream(path: &Path) -> bool {
    path == STANDARD_STREAM || is_descriptor(path) || os::files::is_special(path)
}

/// Returns whether a path leads to an open descriptor, as /dev/stderr does. The file behind that must not be replaced.
fn is_descriptor(path: &Path) -> bool {
    let is_listed = |link: Vec<u8>| {
        let folder = name::local(name::parent(&link)).canonicalize();
        folder.is_ok_and(|folder| {
            folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd")
        })
    };
    let path = name::normal(&os::files::to_bytes(path));
    links_from(&path).any(is_listed)
}

/// Reads stdin or a pipe to its end, so that it can be compared, cut up and sent again like a file.
pub(super) async fn spool(path: &Path) -> Result<Source> {
    let owned = path.to_owned();
    let content = locally(move |_| {
        let mut input: Box<dyn Read> = if owned == Path::new(STANDARD_STREAM) {
            Box::new(Blocking(io::stdin()))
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
    let path = &os::files::to_bytes(path)[..];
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
            io::copy(&mut input, &mut Blocking(&mut output))?;
            output.flush()
        };
        match write() {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.map_err(cannot("write", &stream)),
        }
    })
    .await
}

/// A stream that waits until it is ready, even if whoever shares it has made it non-blocking.
struct Blocking<T>(T);

fn when_ready(mut work: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match work() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(RETRY_INTERVAL);
            }
            outcome => return outcome,
        }
    }
}

impl<T: Read> Read for Blocking<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        when_ready(|| self.0.read(buffer))
    }
}

impl<T: Write> Write for Blocking<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        when_ready(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
