//! The console's events that ask a process to stop.

use std::io;

use tokio::signal::windows::{
    CtrlBreak, CtrlC, CtrlClose, CtrlShutdown, ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown,
};

use crate::os::signals::Stop;

pub struct Signals(CtrlC, CtrlBreak, CtrlClose, CtrlShutdown);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(
            ctrl_c()?,
            ctrl_break()?,
            ctrl_close()?,
            ctrl_shutdown()?,
        ))
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.0.recv() => Stop::Interrupt,
            _ = self.1.recv() => Stop::Interrupt,
            _ = self.2.recv() => Stop::Hangup,
            _ = self.3.recv() => Stop::Terminate,
        }
    }
}
