//! A plugin's socket, signals and parent, on Windows.

use std::io;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::net::TcpStream;
use tokio::signal::windows::{
    CtrlBreak, CtrlC, CtrlClose, CtrlShutdown, ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown,
};

/// A socket that only this user can connect to. There is none, since Terraform dials only ports here.
pub enum PrivateSocket {}

impl PrivateSocket {
    /// Fails, with the message for when a port cannot be used either.
    pub fn bind() -> io::Result<(Self, String)> {
        Err(io::Error::other(
            "on Windows only TLS guards a provider's port, so unset TF_DISABLE_PLUGIN_TLS",
        ))
    }

    /// Cannot be called.
    pub fn accept(&self) -> std::future::Pending<io::Result<TcpStream>> {
        match *self {}
    }
}

/// The console's events that would end the process, which are caught from its creation on.
pub struct Signals {
    _interrupts: (CtrlC, CtrlBreak),
    close: CtrlClose,
    shutdown: CtrlShutdown,
}

impl Signals {
    /// Starts to catch them.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            _interrupts: (ctrl_c()?, ctrl_break()?),
            close: ctrl_close()?,
            shutdown: ctrl_shutdown()?,
        })
    }

    /// Waits for one that is not Ctrl-C or Ctrl-Break.
    pub async fn stop(&mut self) {
        tokio::select! {
            _ = self.close.recv() => {}
            _ = self.shutdown.recv() => {}
        }
    }
}

/// Returns a function that tells whether the process that started this one has ended.
pub fn orphan_detector() -> impl Fn() -> bool {
    let parent = look_up(Pid::from_u32(std::process::id()), Process::parent).flatten();
    move || parent.is_some_and(|parent| look_up(parent, |_| ()).is_none())
}

fn look_up<T>(id: Pid, read: impl FnOnce(&Process) -> T) -> Option<T> {
    let mut system = System::new().ok()?;
    let ids = [id];
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&ids),
        false,
        ProcessRefreshKind::nothing(),
    );
    system.process(id).map(read)
}
