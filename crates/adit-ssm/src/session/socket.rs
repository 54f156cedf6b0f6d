//! A session's present websocket.

use adit_core::{Error, ErrorKind, chain, text};
use bytes::Bytes;
use futures_util::stream::SplitStream;
use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::task::AbortOnDropHandle;

use crate::api::WebSocket;

const WRITE_QUEUE: usize = 64;

/// A websocket that is written by a task of its own, so that a full socket does not stop the reading.
pub(super) struct Socket {
    pub incoming: Incoming,
    pub outgoing: mpsc::Sender<Message>,
    _writer: AbortOnDropHandle<tungstenite::Result<()>>,
}

impl Socket {
    pub fn new(socket: WebSocket) -> Self {
        let (mut sink, incoming) = socket.split();
        let (outgoing, mut queue) = mpsc::channel(WRITE_QUEUE);
        let writer = tokio::spawn(async move {
            while let Some(message) = queue.recv().await {
                sink.feed(message).await?;
                if queue.is_empty() {
                    sink.flush().await?;
                }
            }
            Ok(())
        });
        Self {
            incoming: Incoming(incoming),
            outgoing,
            _writer: AbortOnDropHandle::new(writer),
        }
    }
}

/// The reading half of a [`Socket`].
pub(super) struct Incoming(SplitStream<WebSocket>);

impl Incoming {
    /// Waits for a frame, or `None` for any other sign of life. An error says how the socket ended.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let summary = match self.0.next().await {
            Some(Ok(Message::Binary(frame))) => return Ok(Some(frame)),
            Some(Ok(Message::Close(Some(close)))) => {
                format!(
                    "the service closed the websocket with code {} {:?}",
                    close.code,
                    text::printable(&close.reason)
                )
            }
            Some(Ok(Message::Close(None))) | None => {
                "the service closed the websocket with no code".to_owned()
            }
            Some(Ok(_)) => return Ok(None),
            Some(Err(error)) => format!("the websocket broke: {}", chain(&error)),
        };
        Err(Error::new(ErrorKind::Unreachable, summary))
    }
}
