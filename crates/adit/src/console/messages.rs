//! adit's own lines on stderr, written by a thread so that a stderr which nobody reads stops nothing else.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Once;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::streams::Output;

/// More messages than this are counted and dropped.
const MAX_WAITING: usize = 1000;
/// How long a message is waited for, which keeps it in order with stdout unless stderr has stalled.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long a stalled stderr may hold up the exit.
const LAST_PATIENCE: Duration = Duration::from_secs(2);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    waiting: VecDeque::new(),
    dropped: 0,
});
static CHANGED: Condvar = Condvar::new();

struct Queue {
    /// The first is being written.
    waiting: VecDeque<Vec<u8>>,
    dropped: u64,
}

/// A writer for whole messages, which never blocks for long and never fails.
pub struct Messages;

impl Write for Messages {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        static STARTED: Once = Once::new();
        STARTED.call_once(|| drop(std::thread::spawn(write_all)));
        let mut queue = QUEUE.lock();
        if queue.waiting.len() >= MAX_WAITING {
            queue.dropped += 1;
            return Ok(message.len());
        }
        queue.waiting.push_back(message.to_vec());
        CHANGED.notify_all();
        if queue.waiting.len() == 1 {
            wait(&mut queue, PATIENCE);
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives the last messages their time, before the process exits.
pub fn finish() {
    wait(&mut QUEUE.lock(), LAST_PATIENCE);
}

/// Waits until all is written, or nothing has been for `patience`.
fn wait(queue: &mut MutexGuard<'_, Queue>, patience: Duration) {
    while !queue.waiting.is_empty() && !CHANGED.wait_for(queue, patience).timed_out() {}
}

fn write_all() {
    let mut queue = QUEUE.lock();
    loop {
        let Some(message) = queue.waiting.front().cloned() else {
            CHANGED.wait(&mut queue);
            continue;
        };
        // If stderr is closed there is nowhere to say so.
        drop(MutexGuard::unlocked(&mut queue, || {
            Output::Stderr.write_all(&message)
        }));
        queue.waiting.pop_front();
        if queue.waiting.is_empty() && queue.dropped > 0 {
            let count = std::mem::take(&mut queue.dropped);
            let notice =
                format!("adit: {count} more messages were dropped while stderr was not read\n");
            queue.waiting.push_back(notice.into_bytes());
        }
        CHANGED.notify_all();
    }
}
