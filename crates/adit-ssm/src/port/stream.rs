//! One of the connections of a [`Mux`].

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use adit_core::Error;
use adit_remote::transport::Pipe;
use adit_session::MAX_PAYLOAD;
use adit_session::smux::{Frame, HEADER_LENGTH};
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use super::mux::{Mux, Piece};
use super::whole::poll_send;
use crate::session::Input;

/// The most that one write takes. It is small, so that the connections of a session take turns
/// often, and with its header it fills four messages.
const MAX_WRITE: usize = 4 * MAX_PAYLOAD - HEADER_LENGTH;

/// A connection that shares its session. Dropping it closes the connection.
pub(super) struct Stream {
    mux: Arc<Mux>,
    id: u32,
    inputs: PollSender<Input>,
    /// What has arrived. The channel closes at the orderly end.
    pieces: mpsc::UnboundedReceiver<Result<Piece, Error>>,
    /// The piece that is being read, or the error that every further read gives.
    current: Option<Result<Piece, Error>>,
}

impl Stream {
    pub fn new(
        mux: Arc<Mux>,
        id: u32,
        pieces: mpsc::UnboundedReceiver<Result<Piece, Error>>,
    ) -> Self {
        Self {
            inputs: mux.sender.polled(),
            mux,
            id,
            pieces,
            current: None,
        }
    }

    /// Waits for data, an orderly end or an error, and leaves it to be read.
    pub async fn peek(&mut self) -> Result<(), Error> {
        if self.current.is_none() {
            self.current = self.pieces.recv().await;
        }
        self.failure().map_or(Ok(()), Err)
    }

    /// Returns the error that the next read would give, if it has arrived.
    pub fn failure(&mut self) -> Option<Error> {
        if self.current.is_none() {
            self.current = self.pieces.try_recv().ok();
        }
        self.current.as_ref()?.as_ref().err().cloned()
    }
}

impl Pipe for Stream {
    fn can_half_close(&self) -> bool {
        false
    }
}

impl AsyncRead for Stream {
    /// Fills the buffer from as many pieces as have arrived.
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.current.is_none() {
            self.current = ready!(self.pieces.poll_recv(cx));
        }
        if let Some(Err(error)) = &self.current {
            return Poll::Ready(Err(io::Error::other(error.clone())));
        }
        while let Some(Ok(piece)) = &mut self.current {
            let count = piece.data.len().min(buffer.remaining());
            buffer.put_slice(&piece.data.split_to(count));
            if !piece.data.is_empty() {
                break;
            }
            self.current = self.pieces.try_recv().ok();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let data = &data[..data.len().min(MAX_WRITE)];
        let id = self.id;
        let frame = || Input::Data(Frame::Data(id, Bytes::copy_from_slice(data)).encode());
        ready!(poll_send(&mut self.inputs, cx, frame))?;
        self.mux.count_traffic(data.len());
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The agent delivers what it holds, and then answers with a close of its own.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let id = self.id;
        poll_send(&mut self.inputs, cx, || {
            Input::Data(Frame::Close(id).encode())
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.mux.close(self.id);
    }
}
