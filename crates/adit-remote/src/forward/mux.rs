//! Many connections on one port session.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use adit_core::{Error, ErrorKind, Result};
use adit_session::smux::{Decoder, Frame};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::Connection;
use crate::session::{Output, Receiver, Sender, Session};

/// What slow readers may leave unread before the whole session waits for them. The agent has no
/// window for a single stream.
const BUFFER: usize = 4 << 20;
/// What holding a piece costs besides its bytes.
const PIECE_OVERHEAD: usize = 64;
/// A session that moved this much in about half a second is moving bulk data.
const BULK: f64 = 48.0 * 1024.0;
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);

/// `None` is the stream's orderly end.
type Piece = Result<Option<(Bytes, OwnedSemaphorePermit)>>;

/// The session ends when this and its connections have been dropped.
pub struct Mux {
    sender: Sender,
    shared: Arc<Shared>,
    _reader: AbortOnDropHandle<()>,
}

struct Shared {
    destination: String,
    room: Arc<Semaphore>,
    state: Mutex<State>,
    end: tokio::sync::SetOnce<Error>,
}

struct State {
    streams: HashMap<u32, Slot>,
    last_id: u32,
    traffic: f64,
    last_traffic: Instant,
}

struct Slot {
    pieces: mpsc::UnboundedSender<Piece>,
    has_received: bool,
}

impl Mux {
    pub fn new(session: Session, needs_keepalive: bool, destination: String) -> Arc<Self> {
        let Session { sender, receiver } = session;
        let state = State {
            streams: HashMap::new(),
            last_id: 1,
            traffic: 0.0,
            last_traffic: Instant::now(),
        };
        let shared = Arc::new(Shared {
            destination,
            room: Arc::new(Semaphore::new(BUFFER)),
            state: Mutex::new(state),
            end: tokio::sync::SetOnce::new(),
        });
        let reader = tokio::spawn(
            Arc::clone(&shared).serve(receiver, needs_keepalive.then(|| sender.clone())),
        );
        Arc::new(Self {
            sender,
            shared,
            _reader: AbortOnDropHandle::new(reader),
        })
    }

    pub async fn open(self: Arc<Self>) -> Result<Connection> {
        let (pieces, incoming) = mpsc::unbounded_channel();
        let id = {
            let mut state = self.shared.state.lock();
            if let Some(error) = self.shared.end.get() {
                return Err(error.clone());
            }
            state.last_id = state.last_id.wrapping_add(2);
            let id = state.last_id;
            state.streams.insert(
                id,
                Slot {
                    pieces,
                    has_received: false,
                },
            );
            id
        };
        let stream = Stream { mux: self, id };
        stream.mux.sender.send(Frame::Open(id).encode()).await;
        Ok(Connection::shared(stream, Incoming(incoming)))
    }

    /// Returns why the session ended, once it has.
    pub async fn ended(&self) -> Error {
        self.shared.end.wait().await.clone()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.shared.end.initialized()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.load().1
    }

    /// Less is better: whether a reader is holding it up, whether it is busy, and its streams.
    pub(super) fn load(&self) -> (bool, bool, usize) {
        let state = self.shared.state.lock();
        let is_held_up = self.shared.room.available_permits() < BUFFER / 2;
        let is_bulk = state.recent_traffic() > BULK && !state.streams.is_empty();
        (is_held_up, is_held_up || is_bulk, state.streams.len())
    }

    pub(super) fn idle_time(&self) -> Duration {
        let state = self.shared.state.lock();
        if state.streams.is_empty() {
            state.last_traffic.elapsed()
        } else {
            Duration::ZERO
        }
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, mut receiver: Receiver, keepalive: Option<Sender>) {
        // Only where the agent insists, since it defeats the account's idle timeout.
        let keep_alive = async {
            while let Some(sender) = &keepalive {
                tokio::time::sleep(KEEPALIVE_INTERVAL).await;
                sender.send(Frame::Keepalive.encode()).await;
            }
            std::future::pending().await
        };
        let Err(error) = tokio::select! {
            end = self.receive(&mut receiver) => end,
            end = keep_alive => end,
        };
        let mut state = self.state.lock();
        let _ = self.end.set(error.clone());
        for (_, slot) in state.streams.drain() {
            let _ = slot.pieces.send(Err(error
                .clone()
                .context(format!("a connection to {} broke", self.destination))));
        }
    }

    async fn receive(&self, receiver: &mut Receiver) -> Result<Infallible> {
        let (mut decoder, mut failed_dials) = (Decoder::default(), 0_u32);
        loop {
            let mut bytes = match receiver.next().await? {
                Output::Data(bytes) => bytes,
                Output::ConnectFailed => {
                    failed_dials += 1;
                    continue;
                }
                Output::Closed(reason) => return Err(receiver.ended(&reason)),
                _ => continue,
            };
            while let Some(frame) = decoder
                .decode(&mut bytes)
                .map_err(|error| Error::caused("the agent's data is damaged", &error))?
            {
                match frame {
                    Frame::Data(id, data) => self.hand_over(id, &data).await,
                    Frame::Close(id) => {
                        let slot = self.state.lock().streams.remove(&id);
                        // The report of a failed dial names no stream. Its close follows.
                        let refused =
                            failed_dials > 0 && slot.as_ref().is_none_or(|slot| !slot.has_received);
                        failed_dials -= u32::from(refused);
                        if let Some(slot) = slot {
                            let _ = slot.pieces.send(if refused {
                                Err(refusal(&self.destination))
                            } else {
                                Ok(None)
                            });
                        }
                    }
                    Frame::Open(_) | Frame::Keepalive => {}
                }
            }
        }
    }

    async fn hand_over(&self, id: u32, data: &[u8]) {
        let cost = u32::try_from(data.len() + PIECE_OVERHEAD).unwrap_or(u32::MAX);
        let Ok(room) = Arc::clone(&self.room).acquire_many_owned(cost).await else {
            return;
        };
        let mut state = self.state.lock();
        state.count(data.len());
        if let Some(slot) = state.streams.get_mut(&id) {
            slot.has_received = true;
            // A copy, because a slice would keep the socket's whole read buffer alive.
            let _ = slot
                .pieces
                .send(Ok(Some((Bytes::copy_from_slice(data), room))));
        }
    }
}

impl State {
    fn recent_traffic(&self) -> f64 {
        self.traffic * (-2.0 * self.last_traffic.elapsed().as_secs_f64()).exp()
    }

    #[expect(clippy::cast_precision_loss, reason = "a piece is a few kilobytes")]
    fn count(&mut self, bytes: usize) {
        (self.traffic, self.last_traffic) = (self.recent_traffic() + bytes as f64, Instant::now());
    }
}

pub(super) fn refusal(destination: &str) -> Error {
    Error::new(
        ErrorKind::Unreachable,
        format!("the instance could not connect to {destination}"),
    )
    .hint("Check that something listens there, and that security groups let the instance reach it.")
}

/// The sending half of a connection. Dropping it closes the connection.
pub(super) struct Stream {
    mux: Arc<Mux>,
    id: u32,
}

impl Stream {
    pub async fn send(&self, data: Bytes) {
        self.mux.shared.state.lock().count(data.len());
        self.mux
            .sender
            .send(Frame::Data(self.id, data).encode())
            .await;
    }

    /// The agent delivers what it holds, and then answers with a close of its own.
    pub async fn close(&self) {
        self.mux.sender.send(Frame::Close(self.id).encode()).await;
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self
            .mux
            .shared
            .state
            .lock()
            .streams
            .remove(&self.id)
            .is_some()
        {
            let (sender, close) = (self.mux.sender.clone(), Frame::Close(self.id).encode());
            tokio::spawn(async move { sender.send(close).await });
        }
    }
}

pub(super) struct Incoming(mpsc::UnboundedReceiver<Piece>);

impl Incoming {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        Ok(self
            .0
            .recv()
            .await
            .unwrap_or(Ok(None))?
            .map(|(data, _room)| data))
    }
}
