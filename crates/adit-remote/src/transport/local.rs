//! This computer as a transport: a TCP stream, and a child process on a terminal.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result};
use bytes::{Bytes, BytesMut};
use futures_util::future::{BoxFuture, ready};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Dialer, Launcher, Pipe, Process, ProcessEvent, ProcessInput, ProcessOutput, Route, Terminal,
    Transport,
};
use crate::os::pty;
use crate::{Context, InstanceId, Target, Wait};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const READ_SIZE: usize = 16 << 10;

/// The transport on which every target is this computer.
///
/// It serves `direct`, and lets commands, copies and the SSH front be tested with no AWS.
#[derive(Clone, Debug, Default)]
pub struct Local {
    /// The whole environment of its processes.
    pub environment: Vec<(String, OsString)>,
    /// The shell that runs them, if not `sh` from that environment's PATH.
    pub shell: Option<PathBuf>,
}

impl Local {
    /// Returns the target that stands for this computer.
    pub fn target() -> Target {
        Target::Id(Self::instance())
    }

    fn instance() -> InstanceId {
        InstanceId::new("localhost")
    }

    fn start(&self, program: Terminal<'_>) -> Result<Process> {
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

impl Transport for Local {
    fn resolve<'a>(
        &'a self,
        _: &'a Target,
        _: Wait,
        _: &'a Context,
    ) -> BoxFuture<'a, Result<InstanceId>> {
        Box::pin(ready(Ok(Self::instance())))
    }

    fn is_windows<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, bool> {
        Box::pin(ready(cfg!(windows)))
    }

    fn dialer(&self, route: Route, _: Context) -> Arc<dyn Dialer> {
        Arc::new(TcpDialer(route))
    }

    fn launcher<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, Box<dyn Launcher>> {
        Box::pin(ready(Box::new(self.clone()) as Box<dyn Launcher>))
    }
}

impl Launcher for Local {
    fn spawn<'a>(
        self: Box<Self>,
        program: Terminal<'a>,
        _: Wait,
        _: &'a Context,
    ) -> BoxFuture<'a, Result<Process>> {
        Box::pin(async move { self.start(program) })
    }
}

struct TcpDialer(Route);

impl Dialer for TcpDialer {
    fn prepare(&self, _: Wait) -> BoxFuture<'_, Result<()>> {
        Box::pin(ready(Ok(())))
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn dial(&self) -> BoxFuture<'_, Result<Box<dyn Pipe>>> {
        Box::pin(async move {
            let address = (self.0.remote_host().unwrap_or("localhost"), self.0.port);
            let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
                .await
                .unwrap_or_else(|late| Err(late.into()))
                .map_err(|error| Error::caused("cannot connect", &error))?;
            Ok(Box::new(stream) as Box<dyn Pipe>)
        })
    }
}

impl Pipe for TcpStream {
    fn can_half_close(&self) -> bool {
        true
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
