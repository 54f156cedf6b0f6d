//! One connection on stdin and stdout, as ssh's ProxyCommand needs.

use std::io;

use adit_core::Result;
use adit_remote::transport::Pipe;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio_util::sync::CancellationToken;

use super::streams;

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

fn has_no_reader() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
