//! The service's end of a client's websocket.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use http::Response;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::sync::CancellationToken;

use super::{Client, RELAY_BUFFER, Session, ToAgent, until, wire};
use crate::Request;
use crate::api::Refusal;
use crate::cloud::Cloud;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

const PARTING_TIME: Duration = Duration::from_secs(2);
/// The frames that the service sends on every new socket, whether or not the agent is there.
const GREETINGS: [&str; 2] = ["pause_publication", "start_publication"];

/// Answers a websocket upgrade, and serves the socket in a task of its own.
pub(crate) fn accept(
    cloud: &Cloud,
    request: &Request,
    upgrade: OnUpgrade,
) -> Result<Response<Bytes>, Refusal> {
    let id = request.path.rsplit('/').next().unwrap_or_default();
    let session = cloud.sessions.lock().get(id).cloned();
    let session = session.ok_or_else(|| {
        Refusal::new("DoesNotExistException", "There is no such session").status(404)
    })?;
    let key = request
        .header("sec-websocket-key")
        .ok_or_else(|| Refusal::invalid("This is not a websocket upgrade"))?;
    tokio::spawn(async move {
        let stream = TokioIo::new(upgrade.await.ok()?);
        let config = WebSocketConfig::default().read_buffer_size(8 << 10);
        serve(
            Socket::from_raw_socket(stream, Role::Server, Some(config)).await,
            session,
        )
        .await
    });
    Response::builder()
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", derive_accept_key(key.as_bytes()))
        .body(Bytes::new())
        .map_err(|error| Refusal::invalid(error.to_string()))
}

async fn serve(mut socket: Socket, session: Arc<Session>) -> Option<()> {
    let opening = loop {
        match socket.next().await?.ok()? {
            Message::Text(text) => break serde_json::from_str::<Value>(&text).ok()?,
            Message::Ping(_) => {}
            _ => return None,
        }
    };
    session
        .token
        .lock()
        .take_if(|token| opening["TokenValue"] == **token && !session.ended.is_cancelled())?;

    if let Some(close) = session.cloud.habits.next_flap() {
        return timeout(PARTING_TIME, drop_at_once(socket, close))
            .await
            .ok()?;
    }

    let (outgoing, mut queue) = mpsc::channel(RELAY_BUFFER);
    let (cut, silenced) = (CancellationToken::new(), CancellationToken::new());
    for name in GREETINGS {
        outgoing
            .try_send((Instant::now(), wire::publication(name)))
            .ok()?;
    }
    let client = Client {
        outgoing,
        cut: cut.clone(),
        silenced: silenced.clone(),
    };
    if let Some(before) = session.client.lock().replace(client) {
        before.cut.cancel();
    }
    session.has_had_client.cancel();
    let _ = session
        .to_agent
        .send((session.arrival(), ToAgent::Resume))
        .await;

    let (mut sink, mut stream) = socket.split();
    let lifetime = sleep(
        session
            .cloud
            .config
            .cut_every
            .unwrap_or(Duration::from_hours(1)),
    );
    // What the service has received from a client that leaves still goes on. A cut loses it.
    let says_goodbye = tokio::select! {
        () = read(&mut stream, &session, &cut) => false,
        Ok(()) = write(&mut sink, &mut queue) => true,
        () = lifetime => {
            cut.cancel();
            fastrand::bool()
        }
        () = cut.cancelled() => false,
        () = silenced.cancelled() => {
            cut.run_until_cancelled(async { while queue.recv().await.is_some() {} }).await;
            false
        }
    };
    drop(queue);
    if session
        .client
        .lock()
        .take_if(|client| client.outgoing.is_closed())
        .is_some()
    {
        let _ = session
            .to_agent
            .send((session.arrival(), ToAgent::Pause))
            .await;
    }
    if says_goodbye {
        // A normal close, although the session may well go on.
        let goodbye = Message::Close(Some(CloseFrame {
            code: CloseCode::Normal,
            reason: "Bye".into(),
        }));
        let parting_time = if session.ended.is_cancelled() {
            Duration::from_hours(1)
        } else {
            PARTING_TIME
        };
        let parting = async {
            sink.send(goodbye).await.ok()?;
            // Closing with unread input would reset the connection, and take unread output with it.
            while stream.next().await?.is_ok() {}
            None
        };
        return timeout(parting_time, parting).await.ok()?;
    }
    Some(())
}

/// Greets the client as on a healthy socket, and closes before anything has reached the agent.
async fn drop_at_once(mut socket: Socket, close: CloseFrame) -> Option<()> {
    for name in GREETINGS {
        socket
            .send(Message::Binary(wire::publication(name)))
            .await
            .ok()?;
    }
    socket.send(Message::Close(Some(close))).await.ok()?;
    while socket.next().await?.is_ok() {}
    None
}

async fn read(stream: &mut SplitStream<Socket>, session: &Session, cut: &CancellationToken) {
    while let Some(Ok(message)) = stream.next().await {
        if let Message::Binary(frame) = message
            && session.admits(&frame)
        {
            let _ = session
                .to_agent
                .send((session.arrival(), ToAgent::Frame(frame, cut.clone())))
                .await;
        }
    }
}

async fn write(
    sink: &mut SplitSink<Socket, Message>,
    queue: &mut mpsc::Receiver<(Instant, Bytes)>,
) -> tungstenite::Result<()> {
    while let Some((due, frame)) = queue.recv().await {
        until(due).await;
        sink.send(Message::Binary(frame))
            .await
            .inspect_err(|_| queue.close())?;
    }
    Ok(())
}
