//! One connection to the destination, and the copying between it and a local peer.

use std::time::{Duration, Instant};

use adit_core::{Error, ErrorKind, Result, duration};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::mux;
use crate::session::{Output, Receiver, Sender, Session};

/// Small, so that connections on one session take turns often. With its header it fills 4 messages.
const READ_SIZE: usize = 4 * adit_session::MAX_PAYLOAD - adit_session::smux::HEADER_LENGTH;
/// The agent has no half-close: a close would lose the reply. So after a local half-close the
/// destination hears nothing, until it has been silent for this long.
const HALF_CLOSE_PATIENCE: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_mins(5);
/// While a tunnel closes, a peer that sends nothing for this long has nothing left to send.
const LAST_WORDS: Duration = Duration::from_millis(50);

pub struct Connection {
    up: Up,
    down: Down,
}

enum Up {
    Shared(mux::Stream),
    Whole(Sender),
}

enum Down {
    Shared(mux::Incoming),
    /// With the destination, until the first data shows that it was reached.
    Whole(Receiver, Option<String>),
}

impl Connection {
    /// A session that is one connection.
    pub fn whole(session: Session, destination: String) -> Self {
        Self {
            up: Up::Whole(session.sender),
            down: Down::Whole(session.receiver, Some(destination)),
        }
    }

    pub(super) fn shared(stream: mux::Stream, incoming: mux::Incoming) -> Self {
        Self {
            up: Up::Shared(stream),
            down: Down::Shared(incoming),
        }
    }

    /// Copies both ways until the connection ends. An error means that data may have been lost.
    ///
    /// `is_gone` says whether a peer that has stopped sending has also stopped listening. After
    /// `closing`, what the peer has already sent is delivered, and nothing more is waited for.
    pub async fn carry(
        self,
        reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
        is_gone: impl Fn() -> bool,
        closing: &CancellationToken,
    ) -> Result<()> {
        let Self { up, mut down } = self;
        let awaiting_since = Mutex::new(Some(Instant::now()));
        let cut_short = Mutex::new(None);
        let download = async {
            while let Some(data) = down.next().await? {
                *awaiting_since.lock() = None;
                if writer
                    .write_all(&data)
                    .await
                    .and(writer.flush().await)
                    .is_err()
                {
                    break;
                }
                *awaiting_since.lock() = Some(Instant::now());
            }
            Ok(())
        };
        let upload = async {
            if !up.send_all(reader, closing).await {
                return;
            }
            let half_closed = Instant::now();
            while !is_gone() && !closing.is_cancelled() {
                let since = *awaiting_since.lock();
                if since.is_some_and(|since| since.max(half_closed).elapsed() > HALF_CLOSE_PATIENCE)
                {
                    *cut_short.lock() = Some(half_close_error());
                    break;
                }
                closing
                    .run_until_cancelled(sleep(
                        half_closed
                            .elapsed()
                            .clamp(Duration::from_millis(5), Duration::from_secs(1)),
                    ))
                    .await;
            }
            up.close().await;
        };
        tokio::select! {
            outcome = download => outcome?,
            () = upload => {}
        }
        cut_short.lock().take().map_or(Ok(()), Err)
    }
}

impl Up {
    /// Returns whether the input ended, rather than being given up on.
    async fn send_all(
        &self,
        mut reader: impl AsyncRead + Unpin,
        closing: &CancellationToken,
    ) -> bool {
        let mut buffer = [0; READ_SIZE];
        loop {
            let given_up = async {
                closing.cancelled().await;
                sleep(LAST_WORDS).await;
            };
            let data = tokio::select! {
                biased;
                read = reader.read(&mut buffer) => match read {
                    Ok(count @ 1..) => Bytes::copy_from_slice(&buffer[..count]),
                    _ => return true,
                },
                () = given_up => return false,
            };
            match self {
                Self::Shared(stream) => stream.send(data).await,
                Self::Whole(sender) => sender.send(data).await,
            }
        }
    }

    /// Where the agent answers, the download's end comes before this returns.
    async fn close(&self) {
        match self {
            Self::Shared(stream) => stream.close().await,
            Self::Whole(sender) if sender.flush().await => return,
            Self::Whole(_) => {}
        }
        sleep(CLOSE_TIMEOUT).await;
    }
}

impl Down {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let (receiver, unreached) = match self {
            Self::Shared(incoming) => return incoming.next().await,
            Self::Whole(receiver, unreached) => (receiver, unreached),
        };
        loop {
            match (receiver.next().await?, &unreached) {
                (Output::Data(data), _) => {
                    *unreached = None;
                    return Ok(Some(data));
                }
                (Output::Closed(reason), _) if !reason.is_empty() => {
                    return Err(receiver.ended(&reason));
                }
                // After a failed dial the agent ends this kind of session, and gives no reason.
                (Output::Closed(_), Some(destination)) => {
                    return Err(mux::refusal(destination)
                        .detail("Or it was reached, and closed without a word."));
                }
                (Output::Closed(_), None) => return Ok(None),
                _ => {}
            }
        }
    }
}

fn half_close_error() -> Error {
    let patience = duration::format(HALF_CLOSE_PATIENCE);
    Error::new(
        ErrorKind::Failed,
        format!("closed a connection that had been silent for {patience} since its input ended"),
    )
    .detail("Session Manager cannot pass on the end of input alone, so any later reply is lost.")
}
