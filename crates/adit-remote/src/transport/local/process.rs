//! A child process on a terminal of this computer.

use adit_core::{Error, Result};
use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Local;
use crate::os::pty;
use crate::transport::{Process, ProcessEvent, ProcessInput, ProcessOutput, Terminal};

const READ_SIZE: usize = 16 << 10;

impl Local {
    pub(super) fn start(&self, program: Terminal<'_>) -> Result<Process> {
        let mut command = tokio::process::Command::new(self.shell.clone().unwrap_or("sh".into()));
        command.env_clear().envs(self.environment.clone());
        match program {
            Terminal::Line(line) => drop(command.args(["-c", line])),
            Terminal::DefaultShell => {}
            Terminal::Document(_) => {
                return Err(Error::usage("this computer has no session documents"));
            }
        }
        let (screen, keyboard) =
            pty::spawn(command).map_err(|error| Error::caused("cannot start a shell", &error))?;
        let (keys, queue) = mpsc::channel(1);
        let typist = tokio::spawn(type_keys(queue, keyboard));
        Ok(Process {
            input: Box::new(Keyboard(keys)),
            output: Box::new(Screen {
                reader: screen,
                is_over: false,
                _typist: AbortOnDropHandle::new(typist),
            }),
            notice: String::new(),
        })
    }
}

enum Key {
    Data(Bytes),
    Resize(u16, u16),
}

/// Writes to the terminal in a task of its own, so that a send is whole or not at all.
async fn type_keys(mut queue: mpsc::Receiver<Key>, mut keyboard: pty::Keyboard) {
    while let Some(key) = queue.recv().await {
        // A process that has gone shows on the screen.
        let _ = match key {
            Key::Data(data) => keyboard.write_all(&data).await,
            Key::Resize(columns, rows) => pty::resize(&keyboard, columns, rows),
        };
    }
}

struct Keyboard(mpsc::Sender<Key>);

impl ProcessInput for Keyboard {
    fn send(&self, data: Bytes) -> BoxFuture<'_, ()> {
        Box::pin(async move { drop(self.0.send(Key::Data(data)).await) })
    }

    fn resize(&self, columns: u16, rows: u16) -> BoxFuture<'_, ()> {
        Box::pin(async move { drop(self.0.send(Key::Resize(columns, rows)).await) })
    }
}

struct Screen {
    reader: pty::Screen,
    is_over: bool,
    _typist: AbortOnDropHandle<()>,
}

impl ProcessOutput for Screen {
    fn next(&mut self) -> BoxFuture<'_, Result<ProcessEvent>> {
        Box::pin(async move {
            let mut data = BytesMut::with_capacity(READ_SIZE);
            // A terminal whose last process has gone gives an error in place of EOF.
            self.is_over = !matches!(self.reader.read_buf(&mut data).await, Ok(1..));
            Ok(if self.is_over {
                ProcessEvent::Closed(String::new())
            } else {
                ProcessEvent::Stdout(data.freeze())
            })
        })
    }

    fn is_over(&self) -> bool {
        self.is_over
    }
}
