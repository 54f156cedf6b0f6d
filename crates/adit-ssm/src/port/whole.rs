//! A session that is one connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use adit_core::Result;
use adit_remote::transport::Pipe;
use bytes::Bytes;
use futures_util::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::StreamReader;
use tokio_util::sync::PollSender;

use super::refusal;
use crate::session::{Input, Output, Receiver, Session};

/// The most that one write takes, so that the session's queue stays short.
const MAX_WRITE: usize = 4 << 10;

/// Returns the connection that a session without smux carries. `destination` is for messages.
pub fn whole(session: Session, destination: String) -> Box<dyn Pipe> {
    let incoming = Incoming {
        receiver: session.receiver,
        unreached: Some(destination),
        has_ended: false,
    };
    Box::new(Whole {
        reader: StreamReader::new(incoming),
        inputs: session.sender.polled(),
    })
}

struct Whole {
    reader: StreamReader<Incoming, Bytes>,
    inputs: PollSender<Input>,
}

impl Pipe for Whole {
    fn can_half_close(&self) -> bool {
        false
    }
}

impl AsyncRead for Whole {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Whole {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let data = &data[..data.len().min(MAX_WRITE)];
        ready!(poll_send(&mut self.inputs, cx, || Input::Data(
            Bytes::copy_from_slice(data)
        )))?;
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The agent does not answer a close, so reading ends once it has acknowledged everything.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        poll_send(&mut self.inputs, cx, || Input::Flush)
    }
}

/// Hands the session an input once it has room. If it has ended, a read gives the reason.
pub(super) fn poll_send(
    inputs: &mut PollSender<Input>,
    cx: &mut Context<'_>,
    input: impl FnOnce() -> Input,
) -> Poll<io::Result<()>> {
    let sent = ready!(inputs.poll_reserve(cx)).and_then(|()| inputs.send_item(input()));
    Poll::Ready(sent.map_err(|_| io::ErrorKind::BrokenPipe.into()))
}

struct Incoming {
    receiver: Receiver,
    /// The destination, until the first data shows that it was reached.
    unreached: Option<String>,
    has_ended: bool,
}

impl Incoming {
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        while !self.has_ended {
            match ready!(self.receiver.poll_next(cx))? {
                Output::Data(data) => {
                    self.unreached = None;
                    return Poll::Ready(Ok(Some(data)));
                }
                Output::Closed(reason) if !reason.is_empty() => {
                    return Poll::Ready(Err(self.receiver.ended(&reason)));
                }
                // After a failed dial the agent ends this kind of session, and gives no reason.
                Output::Closed(_) => match &self.unreached {
                    Some(destination) => {
                        let error = refusal(destination)
                            .detail("Or it was reached, and closed without a word.");
                        return Poll::Ready(Err(error));
                    }
                    None => self.has_ended = true,
                },
                Output::Flushed => self.has_ended = true,
                _ => {}
            }
        }
        Poll::Ready(Ok(None))
    }
}

impl Stream for Incoming {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_data(cx)
            .map(|data| data.map_err(io::Error::other).transpose())
    }
}
