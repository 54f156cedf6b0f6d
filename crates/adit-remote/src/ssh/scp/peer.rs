//! The scp client at the other end of a channel: its records and replies.

use std::io;

use adit_core::{Error, ErrorKind, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use crate::ssh::channel::Pipes;

const MAX_RECORD: u64 = 8192;
/// OpenSSH reads no more than 2,048 bytes of a reply, and would take the rest for the next.
const MAX_REPLY: usize = 2000;
const OK: u8 = 0;
/// Starts a message after which the copy goes on.
pub(super) const WARNING: u8 = 1;
const FATAL: u8 = 2;

/// The client, and the first failure that it has been told of.
pub(super) struct Peer<'a> {
    pipes: Pipes<'a>,
    failure: Option<Error>,
}

impl<'a> Peer<'a> {
    pub fn new(pipes: Pipes<'a>) -> Self {
        Self {
            pipes,
            failure: None,
        }
    }

    pub fn into_failure(self) -> Option<Error> {
        self.failure
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.pipes.stdout.write_all(bytes).await.map_err(cut_short)
    }

    /// Replies to the last record. A failure is one after which the copy goes on.
    pub async fn reply(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Ok(()) => self.write(&[OK]).await,
            Err(error) => {
                let line = self.message(error);
                self.write(&[&[WARNING], line.as_bytes()].concat()).await
            }
        }
    }

    /// Reports a failure whose record has been answered already.
    pub async fn complain(&mut self, error: Error) {
        let line = self.message(error);
        drop(self.pipes.stderr.write_all(line.as_bytes()).await);
    }

    /// Ends the copy with `error`.
    pub async fn give_up(&mut self, error: Error) {
        let line = self.message(error);
        drop(self.write(&[&[FATAL], line.as_bytes()].concat()).await);
    }

    /// Records a failure of the client's own, which it has shown already.
    pub fn note_complaint(&mut self) {
        self.failure
            .get_or_insert_with(|| Error::failed("the client could not copy everything"));
    }

    fn message(&mut self, error: Error) -> String {
        let error = match error.kind() {
            ErrorKind::Denied if error.hints().is_empty() => {
                error.hint("To act as another user, log in as root.")
            }
            _ => error,
        };
        let text = error.one_line();
        self.failure.get_or_insert(error);
        format!("scp: {}\n", &text[..text.floor_char_boundary(MAX_REPLY)])
    }

    /// Returns the next line, which is never empty, or `None` at the end of input.
    pub async fn record(&mut self) -> Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        let mut input = (&mut self.pipes.stdin).take(MAX_RECORD);
        input
            .read_until(b'\n', &mut line)
            .await
            .map_err(cut_short)?;
        match line.pop() {
            None => Ok(None),
            Some(b'\n') if !line.is_empty() => Ok(Some(line)),
            Some(_) => Err(Error::failed("the client sent a malformed line")),
        }
    }

    /// Waits until the client sends more, and returns `false` if its input has ended. It is safe to cancel.
    pub async fn has_more(&mut self) -> Result<bool> {
        let waiting = self.pipes.stdin.fill_buf().await.map_err(cut_short)?;
        Ok(!waiting.is_empty())
    }

    /// Fills `buffer` with content.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<()> {
        let read = self.pipes.stdin.read_exact(buffer).await;
        read.map(drop).map_err(cut_short)
    }

    /// Reads the client's reply, and returns whether it is content.
    pub async fn is_content(&mut self) -> Result<bool> {
        match self.pipes.stdin.read_u8().await.map_err(cut_short)? {
            OK => Ok(true),
            WARNING => {
                self.note_complaint();
                self.record().await.map(|_| false)
            }
            _ => Err(Error::failed("the client gave up")),
        }
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is for map_err")]
fn cut_short(error: io::Error) -> Error {
    Error::caused("the copy was cut short", &error)
}
