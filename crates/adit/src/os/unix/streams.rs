//! This process's three streams, whatever state it was given them in.
//!
//! Another program that shares a pipe or terminal may have made it non-blocking. The standard
//! library takes "not now" for an error, where these wait.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};

use crate::console::streams::Output;

const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Reads from stdin.
pub fn read(buffer: &mut [u8]) -> io::Result<usize> {
    patiently(stdin(), PollFlags::IN, || {
        rustix::io::read(stdin(), &mut *buffer)
    })
}

/// Writes all of `data`.
pub fn write_all(output: Output, mut data: &[u8]) -> io::Result<()> {
    let stream = match output {
        Output::Stdout => stdout(),
        Output::Stderr => stderr(),
    };
    while !data.is_empty() {
        data = &data[patiently(stream, PollFlags::OUT, || rustix::io::write(stream, data))?..];
    }
    Ok(())
}

/// Waits for stdin to have input or to end, and returns `false` if it does neither within `limit`.
pub fn is_stdin_ready_within(limit: Duration) -> bool {
    !events(stdin(), PollFlags::IN, Some(limit)).is_empty()
}

/// Returns whether nobody reads stdout any more.
pub fn has_no_reader() -> bool {
    events(stdout(), PollFlags::OUT, Some(Duration::ZERO))
        .intersects(PollFlags::ERR | PollFlags::HUP)
}

fn events(stream: BorrowedFd<'_>, wanted: PollFlags, limit: Option<Duration>) -> PollFlags {
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    let mut watched = [PollFd::new(&stream, wanted)];
    while poll(&mut watched, limit.as_ref()) == Err(Errno::INTR) {}
    watched[0].revents()
}

fn patiently(
    stream: BorrowedFd<'_>,
    ready: PollFlags,
    mut attempt: impl FnMut() -> Result<usize, Errno>,
) -> io::Result<usize> {
    loop {
        match attempt() {
            // macOS cannot poll a terminal.
            Err(Errno::AGAIN) if events(stream, ready, None).contains(PollFlags::NVAL) => {
                std::thread::sleep(RETRY_INTERVAL);
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            outcome => return Ok(outcome?),
        }
    }
}
