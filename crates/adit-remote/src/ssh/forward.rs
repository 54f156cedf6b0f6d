//! A channel that carries a TCP connection, for `-L`, `-D`, `-W` and bastions.

use std::time::Duration;

use adit_core::Result;
use russh::server::{ChannelOpenHandle, Msg};
use russh::{Channel, ChannelOpenFailure};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::input::{self, MAX_BACKLOG};
use super::server::Server;
use crate::relay::{self, EndedBy};
use crate::transport::Pipe;

/// The time to deliver what a client sent before it left.
const LINGER: Duration = Duration::from_secs(10);

/// Answers a client's request for a connection, and carries that until it ends.
pub(super) async fn serve(
    server: &Server,
    (host, port): (&str, u32),
    channel: Channel<Msg>,
    reply: ChannelOpenHandle,
    hung_up: CancellationToken,
) {
    match hung_up.run_until_cancelled(server.dial(host, port)).await {
        Some(Ok(pipe)) => {
            reply.accept().await;
            if let Err(error) = Box::pin(carry(channel, pipe, hung_up)).await {
                server.remote.context().warn(&error);
            }
        }
        Some(Err(error)) => {
            let refusal = ChannelOpenFailure::Other {
                code: ChannelOpenFailure::ConnectFailed.code(),
                reason: error.one_line(),
            };
            reply.reject(refusal).await;
        }
        None => {}
    }
}

async fn carry(
    channel: Channel<Msg>,
    pipe: Box<dyn Pipe>,
    hung_up: CancellationToken,
) -> Result<()> {
    let (incoming, outgoing) = channel.split();
    let mut input = input::receive(incoming, MAX_BACKLOG, hung_up.clone());
    let given_up = async {
        hung_up.cancelled().await;
        sleep(LINGER).await;
    };
    let writer = Box::pin(outgoing.make_writer());
    let outcome = tokio::select! {
        outcome = relay::relay(pipe, &mut input.data, writer, || false, &hung_up) => outcome,
        () = given_up => Ok(EndedBy::ThisSide),
    };
    if outcome == Ok(EndedBy::Destination) {
        let _ = outgoing.eof().await;
    }
    let _ = outgoing.close().await;
    outcome.map(drop)
}
