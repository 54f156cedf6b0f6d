//! A child process on a pseudo-terminal.

use std::fs::File;
use std::io;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
pub(crate) use tokio::net::unix::pipe::{Receiver as Screen, Sender as Keyboard};
use tokio::process::Command;

/// Starts `command` in a session of its own, as the agent does. It is hung up on when both halves are dropped.
pub(crate) fn spawn(mut command: Command) -> io::Result<(Screen, Keyboard)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
    #[cfg(target_os = "linux")]
    let flags = flags | OpenptFlags::CLOEXEC;
    let outer = openpt(flags)?;
    fcntl_setfd(&outer, FdFlags::CLOEXEC)?;
    grantpt(&outer)?;
    unlockpt(&outer)?;
    let name = ptsname(&outer, Vec::new())?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let inner = File::from(rustix::fs::open(name, flags, Mode::empty())?);
    #[expect(unsafe_code, reason = "std has no safe way to start a session")]
    // SAFETY: the closure makes two system calls, and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        });
    }
    command
        .stdin(inner.try_clone()?)
        .stdout(inner.try_clone()?)
        .stderr(inner)
        .spawn()?;
    rustix::io::ioctl_fionbio(&outer, true)?;
    let screen = Screen::from_owned_fd_unchecked(outer.try_clone()?)?;
    Ok((screen, Keyboard::from_owned_fd_unchecked(outer)?))
}

/// Sets the terminal's size.
pub(crate) fn resize(keyboard: &Keyboard, columns: u16, rows: u16) -> io::Result<()> {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(keyboard, size)?)
}
