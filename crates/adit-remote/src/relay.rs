//! The copying between a [`Pipe`] and a local peer.

use std::future::pending;
use std::io;
use std::time::Duration;

use adit_core::{Backoff, Error, Result, duration};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::transport::{Pipe, pipe_error};

/// Small, since each connection holds one for each direction.
const BUFFER_SIZE: usize = 4 << 10;
/// Where a pipe has no half-close, a close would lose the reply. So after a local half-close the
/// destination hears nothing, until it has been silent for this long.
const HALF_CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_mins(5);
/// While a tunnel closes, a peer that sends nothing for this long has nothing left to send.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

/// Who ended a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedBy {
    /// The destination, all of whose data has been passed on.
    Destination,
    /// The peer or adit. A peer that still listens must not take this for the destination's end.
    ThisSide,
}

/// Copies both ways until the connection ends. An error means that data may have been lost.
///
/// `is_gone` says whether a peer that has stopped sending has also stopped listening. After
/// `closing`, what the peer has already sent is delivered, and nothing more is waited for.
pub async fn relay(
    pipe: Box<dyn Pipe>,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
    is_gone: impl Fn() -> bool,
    closing: &CancellationToken,
) -> Result<EndedBy> {
    let can_half_close = pipe.can_half_close();
    let (from_far, mut to_far) = tokio::io::split(pipe);
    let silent_since = Mutex::new(Some(Instant::now()));
    let mut ending = Ok(EndedBy::Destination);
    let upload = async {
        let uploaded = upload(reader, &mut to_far, closing).await;
        if uploaded != Ok(Upload::Ended) {
            ending = uploaded.map(|_| EndedBy::ThisSide);
            return;
        }
        if can_half_close {
            let _ = to_far.shutdown().await;
            closing.cancelled().await;
            ending = Ok(EndedBy::ThisSide);
            return;
        }
        ending = await_reply(is_gone, &silent_since, closing).await;
        // Where the far side answers, the download ends first.
        let _ = to_far.shutdown().await;
        sleep(CLOSE_TIMEOUT).await;
    };
    let ended_by = tokio::select! {
        ended_by = download(from_far, writer, &silent_since) => ended_by?,
        () = upload => EndedBy::ThisSide,
    };
    match ending? {
        EndedBy::Destination => Ok(ended_by),
        EndedBy::ThisSide => Ok(EndedBy::ThisSide),
    }
}

/// Returns whether an error on the peer's side only says that it has left. Any other loses data.
pub(crate) fn has_peer_left(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(
        error.kind(),
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
    )
}

/// `silent_since` is `None` while the peer is being written to, since a slow peer is no silence.
async fn download(
    mut from_far: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    silent_since: &Mutex<Option<Instant>>,
) -> Result<EndedBy> {
    let mut buffer = vec![0; BUFFER_SIZE];
    loop {
        let count = from_far.read(&mut buffer).await.map_err(pipe_error)?;
        if count == 0 {
            return Ok(EndedBy::Destination);
        }
        *silent_since.lock() = None;
        let written = async {
            writer.write_all(&buffer[..count]).await?;
            writer.flush().await
        };
        match written.await {
            Ok(()) => {}
            Err(error) if has_peer_left(&error) => return Ok(EndedBy::ThisSide),
            Err(error) => {
                return Err(Error::caused(
                    "cannot write what the connection brought",
                    &error,
                ));
            }
        }
        *silent_since.lock() = Some(Instant::now());
    }
}

#[derive(PartialEq, Eq)]
enum Upload {
    Ended,
    /// The tunnel is closing, and the peer has nothing more to send.
    Abandoned,
}

async fn upload(
    mut reader: impl AsyncRead + Unpin,
    mut to_far: impl AsyncWrite + Unpin,
    closing: &CancellationToken,
) -> Result<Upload> {
    // A little under the buffer, so that a transport's header does not spill into another message.
    let mut buffer = vec![0; BUFFER_SIZE - 8];
    loop {
        let drained = async {
            closing.cancelled().await;
            sleep(DRAIN_TIMEOUT).await;
        };
        let read = tokio::select! {
            biased;
            read = reader.read(&mut buffer) => read,
            () = drained => return Ok(Upload::Abandoned),
        };
        let count = match read {
            Ok(count @ 1..) => count,
            Err(error) if !has_peer_left(&error) => {
                return Err(Error::caused("cannot read the connection's input", &error));
            }
            _ => return Ok(Upload::Ended),
        };
        if to_far.write_all(&buffer[..count]).await.is_err() {
            // The download has the reason.
            return pending().await;
        }
    }
}

/// Returns when nobody wants the rest of the reply, or fails when it does not come.
async fn await_reply(
    is_gone: impl Fn() -> bool,
    silent_since: &Mutex<Option<Instant>>,
    closing: &CancellationToken,
) -> Result<EndedBy> {
    let half_closed = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
    while !is_gone() && !closing.is_cancelled() {
        let since = *silent_since.lock();
        if since.is_some_and(|since| since.max(half_closed).elapsed() > HALF_CLOSE_TIMEOUT) {
            let timeout = duration::format(HALF_CLOSE_TIMEOUT);
            return Err(Error::failed(format!(
                "closed a connection that had been silent for {timeout} since its input ended"
            ))
            .detail("Session Manager cannot pass on the end of input alone, so any later reply is lost."));
        }
        closing
            .run_until_cancelled(sleep(backoff.next_delay()))
            .await;
    }
    Ok(EndedBy::ThisSide)
}
