//! A file that is being written. Its content goes into a temporary file, and lands when it is whole.

use std::collections::VecDeque;

use adit_core::{Error, Result};
use bytes::BytesMut;
use futures_util::future::ready;

use super::{Filesystem, Landing, PIECE, Pending, Place, Request};
use crate::files::RemotePath;

/// A writer does not know how much will come. Past this, it expects twice as much again.
const LARGE: u64 = 1 << 20;

/// Content in one run, on its way to one place in a file.
pub(crate) struct Writer {
    landing: Landing,
    /// What has not been sent, which is at most a piece.
    buffer: BytesMut,
    pieces_sent: u64,
    in_flight: VecDeque<Pending>,
    failure: Option<Error>,
}

impl Writer {
    /// Begins content for `path`, which gets `mode` less the umask if it is new.
    pub fn new(path: RemotePath, mode: u32, place: Place) -> Self {
        let name = format!(".adit-{}", crate::random_hex(8));
        Self {
            landing: Landing {
                temporary: path.parent().join(name.as_bytes()),
                path,
                mode,
                place,
            },
            buffer: BytesMut::new(),
            pieces_sent: 0,
            in_flight: VecDeque::new(),
            failure: None,
        }
    }

    /// Returns the offset in the file at which the next bytes would land, unless they go to its end.
    pub fn position(&self) -> Option<u64> {
        match self.landing.place {
            Place::Whole => Some(self.length()),
            Place::At(start) => Some(start.saturating_add(self.length())),
            Place::End => None,
        }
    }

    /// Makes this content all of the file, if that is what cutting the file to `size` comes to.
    pub fn cut_to(&mut self, size: u64) -> bool {
        let is_all =
            matches!(self.landing.place, Place::Whole | Place::At(0)) && self.length() == size;
        if is_all {
            self.landing.place = Place::Whole;
        }
        is_all
    }

    /// Adds bytes. It returns before they have arrived, so an error may be that of earlier ones.
    /// After an error, nothing lands.
    pub async fn write(&mut self, files: &Filesystem, data: &[u8]) -> Result<()> {
        if self.failure.is_none() {
            self.buffer.extend_from_slice(data);
        }
        while self.buffer.len() > PIECE && self.failure.is_none() {
            self.failure = self.send_piece(files).await.err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Waits until all pieces have arrived, and sends the request that puts the content in place.
    pub async fn land(mut self, files: &Filesystem) -> Pending {
        if self.pieces_sent == 0 && self.failure.is_none() {
            return files.send(Request::Put(self.landing, self.buffer.freeze()));
        }
        match self.send_rest(files).await {
            Ok(()) => files.send(Request::Land(self.landing)),
            Err(error) => {
                self.discard(files);
                Box::pin(ready(Err(error)))
            }
        }
    }

    /// Gives the content up.
    pub fn discard(self, files: &Filesystem) {
        drop(files.send(Request::Discard(self.landing.temporary)));
    }

    fn length(&self) -> u64 {
        self.pieces_sent * PIECE as u64 + self.buffer.len() as u64
    }

    async fn send_piece(&mut self, files: &Filesystem) -> Result<()> {
        let temporary = self.landing.temporary.clone();
        if self.pieces_sent == 0 {
            let stage = Request::Stage {
                temporary: temporary.clone(),
                path: self.landing.path.clone(),
            };
            files.send(stage).await?;
        }
        if self.length() > LARGE {
            files.expect(3 * self.length());
        }
        self.await_pieces(files.window()).await?;
        let data = self.buffer.split_to(self.buffer.len().min(PIECE));
        self.in_flight.push_back(files.send(Request::Write {
            temporary,
            index: self.pieces_sent,
            data: data.freeze(),
        }));
        self.pieces_sent += 1;
        Ok(())
    }

    async fn send_rest(&mut self, files: &Filesystem) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.send_piece(files).await?;
        self.await_pieces(0).await
    }

    /// Waits until no more than `most` pieces are on their way.
    async fn await_pieces(&mut self, most: usize) -> Result<()> {
        while self.in_flight.len() > most {
            if let Some(piece) = self.in_flight.pop_front() {
                piece.await?;
            }
        }
        Ok(())
    }
}
