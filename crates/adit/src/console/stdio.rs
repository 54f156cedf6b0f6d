//! One connection on stdin and stdout, as ssh's ProxyCommand needs.

use adit_core::Result;
use adit_remote::transport::Pipe;
use tokio_util::sync::CancellationToken;

use super::streams;
use crate::os::streams::has_no_reader;

/// Copies between the pipe and this process's stdin and stdout, until the connection ends.
pub async fn relay(pipe: Box<dyn Pipe>) -> Result<()> {
    let never = CancellationToken::new();
    let relay = adit_remote::relay::relay(
        pipe,
        streams::stdin(),
        streams::stdout(),
        has_no_reader,
        &never,
    );
    relay.await.map(drop)
}
