//! This process's three streams. A console takes and gives text, where a pipe or a file has bytes.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use encoding_rs::{Decoder, UTF_8};
use parking_lot::Mutex;

use crate::console::streams::Output;

const CTRL_Z: u8 = 0x1a;

/// For each output, the start of a character whose end has yet to come.
static DECODERS: LazyLock<[Mutex<Decoder>; 2]> =
    LazyLock::new(|| [(); 2].map(|()| Mutex::new(UTF_8.new_decoder_without_bom_handling())));

/// Reads from stdin.
pub fn read(buffer: &mut [u8]) -> io::Result<usize> {
    match (io::stdin().read(buffer)?, buffer) {
        // The standard library takes this key for the end of input.
        (0, [first, ..]) if super::terminal::is_raw() => {
            *first = CTRL_Z;
            Ok(1)
        }
        (count, _) => Ok(count),
    }
}

/// Writes all of `data`. A console shows U+FFFD for what is not UTF-8.
pub fn write_all(output: Output, data: &[u8]) -> io::Result<()> {
    let (mut stream, is_console): (Box<dyn Write>, bool) = match output {
        Output::Stdout => (Box::new(io::stdout()), io::stdout().is_terminal()),
        Output::Stderr => (Box::new(io::stderr()), io::stderr().is_terminal()),
    };
    if is_console {
        let mut decoder = DECODERS[output as usize].lock();
        let mut text =
            String::with_capacity(decoder.max_utf8_buffer_length(data.len()).unwrap_or(0));
        let _ = decoder.decode_to_string(data, &mut text, false);
        stream.write_all(text.as_bytes())?;
    } else {
        stream.write_all(data)?;
    }
    stream.flush()
}

/// Waits for stdin to have input or to end, and returns `false` if it does neither within `limit`.
pub fn is_stdin_ready_within(limit: Duration) -> bool {
    static IS_READY: LazyLock<Mutex<mpsc::Receiver<()>>> = LazyLock::new(|| {
        let (sender, receiver) = mpsc::channel();
        // What it reads stays in stdin's buffer.
        std::thread::spawn(move || {
            let _ = io::stdin().lock().fill_buf();
            drop(sender);
        });
        Mutex::new(receiver)
    });
    IS_READY.lock().recv_timeout(limit) != Err(mpsc::RecvTimeoutError::Timeout)
}

/// Returns `false`, since only a write would tell whether stdout still has a reader.
pub fn has_no_reader() -> bool {
    false
}
