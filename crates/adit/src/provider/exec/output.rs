//! Where a script's output goes while it runs.

use std::io::{self, Write};
use std::path::Path;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::SystemTime;

use adit_core::{Error, MaskedLines, Masker, Result};
use adit_remote::{Capture, Captured, InstanceId};
use tokio::io::AsyncWrite;

/// How many bytes of each stream are kept for the state and for errors.
const MAX_KEPT_OUTPUT: usize = 64 << 10;

/// Takes the name of a stream and one of its lines, which is masked and safe to print.
pub type Listener<'a> = &'a (dyn Fn(&str, &str) + Sync);

/// One of a script's streams. It keeps the end, and hands on each line as it comes.
pub struct Output<'a> {
    name: &'static str,
    capture: Capture,
    lines: MaskedLines,
    listener: Listener<'a>,
}

impl<'a> Output<'a> {
    pub fn new(name: &'static str, masker: &Masker, listener: Listener<'a>) -> Self {
        Self {
            name,
            capture: Capture::new(MAX_KEPT_OUTPUT, masker),
            lines: MaskedLines::new(masker),
            listener,
        }
    }

    /// Hands on a last line that has no ending, and returns what was kept.
    pub fn finish(mut self) -> Captured {
        for line in self.lines.finish() {
            (self.listener)(self.name, &line);
        }
        self.capture.finish()
    }
}

impl AsyncWrite for Output<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = std::task::ready!(Pin::new(&mut self.capture).poll_write(context, bytes))?;
        for line in self.lines.push(&bytes[..count]) {
            (self.listener)(self.name, &line);
        }
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// The file that `log_file` names. Each line is one write to its end, so that it can be followed,
/// and shared by several resources.
pub struct LogFile {
    file: fs_err::File,
    /// The first failure, after which nothing more is written.
    failure: OnceLock<Error>,
}

impl LogFile {
    /// Opens the file for its owner alone, and makes the directories above it.
    pub fn open(path: &str) -> Result<Self> {
        let open = || {
            if let Some(parent) = Path::new(path).parent() {
                fs_err::create_dir_all(parent)?;
            }
            crate::os::files::open_private_log(path.as_ref())
        };
        let file =
            open().map_err(|error: io::Error| Error::caused("cannot open log_file", &error))?;
        Ok(Self {
            file,
            failure: OnceLock::new(),
        })
    }

    /// Adds a line, after the time, the instance and where the line comes from.
    pub fn write(&self, instance: &InstanceId, origin: &str, line: &str) {
        if self.failure.get().is_some() {
            return;
        }
        let time = humantime::format_rfc3339_seconds(SystemTime::now());
        let entry = format!("{time} {instance} {origin}: {line}\n");
        if let Err(error) = (&self.file).write_all(entry.as_bytes()) {
            let _ = self
                .failure
                .set(Error::caused("log_file is not complete", &error));
        }
    }

    /// Closes the file, and returns an error if a line could not be written.
    pub fn close(self) -> Result<()> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }
}
