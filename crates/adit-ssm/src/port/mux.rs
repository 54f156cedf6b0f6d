//! Many connections on one port session.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result};
use adit_remote::transport::Pipe;
use adit_session::PortMode;
use adit_session::smux::{Decoder, Frame};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::stream::Stream;
use super::{refusal, silence};
use crate::session::{Output, Receiver, Sender, Session};

/// What slow readers may leave unread before the whole session waits for them. The agent has no
/// window for a single stream.
const BUFFER_SIZE: usize = 4 << 20;
/// What holding a piece costs besides its bytes.
const PIECE_OVERHEAD: usize = 64;
/// A session that moved this much in about half a second is moving bulk data.
const BULK_TRAFFIC: f64 = 48.0 * 1024.0;
/// An agent that has acknowledged nothing for this long is stuck, most often on a destination that
/// does not read.
const STALL_TIME: Duration = Duration::from_secs(1);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a destination has to take a connection. The agent's own dial waits two minutes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// How long after its last answer a destination is trusted to take another connection.
const TRUST_TIME: Duration = Duration::from_secs(10);

/// A port session in smux mode. The session ends when this and its connections have been dropped.
pub struct Mux {
    pub(super) sender: Sender,
    shared: Arc<Shared>,
    /// Held during a probe, so that a crowd of connections sends one.
    probing: tokio::sync::Mutex<()>,
    _reader: AbortOnDropHandle<()>,
}

struct Shared {
    destination: String,
    room: Arc<Semaphore>,
    state: Mutex<State>,
    end: SetOnce<Error>,
}

struct State {
    streams: HashMap<u32, OpenStream>,
    last_id: u32,
    traffic: f64,
    last_traffic: Instant,
    /// When the destination last answered, unless it has refused a connection since.
    last_answer: Option<Instant>,
    /// Whether the agent hangs in a dial, behind which all later ones would wait.
    is_stuck: bool,
}

struct OpenStream {
    pieces: mpsc::UnboundedSender<Result<Piece>>,
    has_received: bool,
}

/// Bytes for one connection, which take room in the session's buffer until they are dropped.
pub(super) struct Piece {
    pub data: Bytes,
    _room: OwnedSemaphorePermit,
}

/// How well a session would serve another connection, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Load {
    Calm,
    /// It moves bulk data, so another connection would be slow.
    Busy,
    /// A peer at either end does not read, so another connection would hang.
    HeldUp,
}

impl Mux {
    /// Takes over a session whose agent has answered. `destination` is for messages.
    pub fn new(session: Session, destination: String) -> Arc<Self> {
        let state = State {
            streams: HashMap::new(),
            last_id: 1,
            traffic: 0.0,
            last_traffic: Instant::now(),
            last_answer: None,
            is_stuck: false,
        };
        let shared = Arc::new(Shared {
            destination,
            room: Arc::new(Semaphore::new(BUFFER_SIZE)),
            state: Mutex::new(state),
            end: SetOnce::new(),
        });
        let needs_keepalive = session.established.port_mode()
            == Some(PortMode::Mux {
                needs_keepalive: true,
            });
        let keepalive = needs_keepalive.then(|| session.sender.clone());
        let reader = tokio::spawn(Arc::clone(&shared).serve(session.receiver, keepalive));
        Arc::new(Self {
            sender: session.sender,
            shared,
            probing: tokio::sync::Mutex::default(),
            _reader: AbortOnDropHandle::new(reader),
        })
    }

    /// Opens a connection. A destination that refuses shows at the first read.
    pub async fn open(self: Arc<Self>) -> Result<Box<dyn Pipe>> {
        Ok(Box::new(self.open_stream().await?))
    }

    /// Opens a connection, and waits until the destination is known to take connections.
    pub(super) async fn open_confirmed(self: Arc<Self>) -> Result<Box<dyn Pipe>> {
        let mut stream = self.open_stream().await?;
        let outcome = async {
            tokio::select! {
                biased;
                _ = stream.peek() => {}
                _ = self.probe() => {}
            }
        };
        if timeout(CONNECT_TIMEOUT, outcome).await.is_err() {
            return Err(self.give_up());
        }
        match stream.failure() {
            Some(error) => Err(error),
            None => Ok(Box::new(stream)),
        }
    }

    /// Finds out whether the destination takes connections, unless that has shown lately.
    pub(super) async fn check(self: &Arc<Self>) -> Result<()> {
        let outcome = timeout(CONNECT_TIMEOUT, self.probe()).await;
        outcome.unwrap_or_else(|_| Err(self.give_up()))
    }

    fn give_up(&self) -> Error {
        self.shared.state.lock().is_stuck = true;
        silence(&self.shared.destination, CONNECT_TIMEOUT)
    }

    /// Returns once the agent has dialled for every connection that was opened before.
    ///
    /// The agent reports only a dial that fails. But it dials one at a time, and answers a close, so
    /// the answer to a connection that is closed at once shows that those before it are settled.
    async fn probe(self: &Arc<Self>) -> Result<()> {
        let _probing = self.probing.lock().await;
        let last_answer = self.shared.state.lock().last_answer;
        if last_answer.is_some_and(|time| time.elapsed() < TRUST_TIME) {
            return Ok(());
        }
        let mut probe = self.open_stream().await?;
        let _ = probe.shutdown().await;
        probe.peek().await?;
        self.shared.state.lock().last_answer = Some(Instant::now());
        Ok(())
    }

    async fn open_stream(self: &Arc<Self>) -> Result<Stream> {
        let (pieces, incoming) = mpsc::unbounded_channel();
        let id = {
            let mut state = self.shared.state.lock();
            if let Some(error) = self.shared.end.get() {
                return Err(error.clone());
            }
            let id = state.last_id.wrapping_add(2);
            state.last_id = id;
            state.streams.insert(
                id,
                OpenStream {
                    pieces,
                    has_received: false,
                },
            );
            id
        };
        let stream = Stream::new(Arc::clone(self), id, incoming);
        self.sender.send(Frame::Open(id).encode()).await;
        Ok(stream)
    }

    /// Waits for the session's end, and returns why it ended.
    pub async fn ended(&self) -> Error {
        self.shared.end.wait().await.clone()
    }

    /// Returns whether it is of no use to further connections.
    pub(super) fn has_ended(&self) -> bool {
        self.shared.end.initialized() || self.shared.state.lock().is_stuck
    }

    /// Returns its load and its number of connections. Less is better.
    pub(super) fn load(&self) -> (Load, usize) {
        let is_stalled = self
            .sender
            .health()
            .waiting_since
            .is_some_and(|since| since.elapsed() > STALL_TIME);
        let state = self.shared.state.lock();
        let load = if is_stalled || self.shared.room.available_permits() < BUFFER_SIZE / 2 {
            Load::HeldUp
        } else if state.recent_traffic() > BULK_TRAFFIC && !state.streams.is_empty() {
            Load::Busy
        } else {
            Load::Calm
        };
        (load, state.streams.len())
    }

    /// Returns how long it has had neither connections nor traffic.
    pub(super) fn idle_time(&self) -> Duration {
        let state = self.shared.state.lock();
        if state.streams.is_empty() {
            state.last_traffic.elapsed()
        } else {
            Duration::ZERO
        }
    }

    pub(super) fn count_traffic(&self, bytes: usize) {
        self.shared.state.lock().count(bytes);
    }

    /// Forgets a connection, and tells the agent unless the agent has closed it.
    pub(super) fn close(&self, id: u32) {
        if self.shared.state.lock().streams.remove(&id).is_some() {
            let sender = self.sender.clone();
            tokio::spawn(async move { sender.send(Frame::Close(id).encode()).await });
        }
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, mut receiver: Receiver, keepalive: Option<Sender>) {
        // Only where the agent insists, since it defeats the account's idle timeout.
        let keep_alive = async {
            while let Some(sender) = &keepalive {
                sleep(KEEPALIVE_INTERVAL).await;
                sender.send(Frame::Keepalive.encode()).await;
            }
            std::future::pending().await
        };
        let Err(error) = tokio::select! {
            end = self.receive(&mut receiver) => end,
            end = keep_alive => end,
        };
        let broken = error
            .clone()
            .context(format!("a connection to {} broke", self.destination));
        let mut state = self.state.lock();
        let _ = self.end.set(error);
        for (_, stream) in state.streams.drain() {
            let _ = stream.pieces.send(Err(broken.clone()));
        }
    }

    async fn receive(&self, receiver: &mut Receiver) -> Result<Infallible> {
        let mut decoder = Decoder::default();
        let mut failed_dials = 0_u32;
        let damaged = |error| Error::caused("the agent's data is damaged", &error);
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
            while let Some(frame) = decoder.decode(&mut bytes).map_err(damaged)? {
                match frame {
                    Frame::Data(id, data) => self.hand_over(id, &data).await,
                    Frame::Close(id) => self.handle_close(id, &mut failed_dials),
                    Frame::Open(_) | Frame::Keepalive => {}
                }
            }
        }
    }

    /// Ends a connection. The report of a failed dial names no stream, but its close follows.
    fn handle_close(&self, id: u32, failed_dials: &mut u32) {
        let stream = self.state.lock().streams.remove(&id);
        if *failed_dials == 0 || stream.as_ref().is_some_and(|stream| stream.has_received) {
            return;
        }
        *failed_dials -= 1;
        self.state.lock().last_answer = None;
        if let Some(stream) = stream {
            let _ = stream.pieces.send(Err(refusal(&self.destination)));
        }
    }

    async fn hand_over(&self, id: u32, data: &[u8]) {
        let cost = u32::try_from(data.len() + PIECE_OVERHEAD).unwrap_or(u32::MAX);
        let Ok(room) = Arc::clone(&self.room).acquire_many_owned(cost).await else {
            return;
        };
        let mut state = self.state.lock();
        state.count(data.len());
        state.last_answer = Some(state.last_traffic);
        if let Some(stream) = state.streams.get_mut(&id) {
            stream.has_received = true;
            // A copy, because a slice would keep the socket's whole read buffer alive.
            let data = Bytes::copy_from_slice(data);
            let _ = stream.pieces.send(Ok(Piece { data, _room: room }));
        }
    }
}

impl State {
    /// Returns the bytes moved lately, as a sum that fades with time.
    fn recent_traffic(&self) -> f64 {
        self.traffic * (-2.0 * self.last_traffic.elapsed().as_secs_f64()).exp()
    }

    #[expect(clippy::cast_precision_loss, reason = "a piece is a few kilobytes")]
    fn count(&mut self, bytes: usize) {
        self.traffic = self.recent_traffic() + bytes as f64;
        self.last_traffic = Instant::now();
    }
}
