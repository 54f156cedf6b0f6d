//! Telling an SSH client why its connection failed, in its own protocol. After a failed provisioner
//! Terraform takes no more diagnostics from the tunnel, but it does show this.

use std::time::Duration;

use adit_core::Error;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const DISCONNECT: u8 = 1;
const BY_APPLICATION: u32 = 11;

/// How a connection began.
#[derive(Default)]
pub(crate) struct Opening {
    pub first_bytes: Vec<u8>,
    pub is_answered: bool,
}

impl Opening {
    /// Sends `error` to a peer that is an SSH client and has had no answer. Returns whether it did.
    pub async fn disconnect(&mut self, stream: &mut TcpStream, error: &Error) -> bool {
        if self.first_bytes.is_empty() {
            let _ = timeout(
                Duration::from_millis(50),
                stream.take(8).read_buf(&mut self.first_bytes),
            )
            .await;
        }
        if self.is_answered || !self.first_bytes.starts_with(b"SSH-") {
            return false;
        }
        let say = async {
            stream
                .write_all(&[&b"SSH-2.0-adit\r\n"[..], &packet(&error.one_line())].concat())
                .await?;
            tokio::io::copy(stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(Duration::from_secs(1), say).await;
        true
    }
}

/// Encodes a disconnect message. Before any key exchange a packet is plain: its length, the padding's, the payload and the padding.
fn packet(reason: &str) -> Vec<u8> {
    let length = |count: usize| u32::try_from(count).unwrap_or(0).to_be_bytes();
    let payload = [
        &[DISCONNECT][..],
        &BY_APPLICATION.to_be_bytes(),
        &length(reason.len()),
        reason.as_bytes(),
        &length(0),
    ]
    .concat();
    let padding = 16 - (payload.len() + 5) % 8;
    [
        &length(1 + payload.len() + padding)[..],
        &length(padding)[3..],
        &payload,
        &vec![0; padding],
    ]
    .concat()
}
