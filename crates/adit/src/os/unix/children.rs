//! Starting other programs: a user's command, and a detached tunnel.

use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use tokio::process::Command;

use crate::os::signals::Stop;

/// What a user types to end a process, before its id.
pub const KILL_COMMAND: &str = "kill";

/// A user's command. Its life ends with this process, even if that is killed outright.
pub struct Child {
    process: tokio::process::Child,
    has_terminal: bool,
    #[cfg(not(target_os = "linux"))]
    _watchdog: Option<Watchdog>,
}

impl Child {
    /// Starts it.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let has_terminal = super::terminal::open().is_ok();
        if !has_terminal {
            command.process_group(0);
        }
        #[cfg(target_os = "linux")]
        #[expect(unsafe_code, reason = "std has no safe way to do this")]
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                Ok(rustix::process::set_parent_process_death_signal(Some(
                    Signal::TERM,
                ))?)
            });
        }
        let process = command.spawn()?;
        Ok(Self {
            #[cfg(not(target_os = "linux"))]
            _watchdog: process.id().and_then(|id| Watchdog::start(id).ok()),
            process,
            has_terminal,
        })
    }

    /// Waits for its end, and returns the status that a shell would report.
    pub async fn wait(&mut self) -> io::Result<Option<i32>> {
        let status = self.process.wait().await?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)))
    }

    /// Sees that it gets a signal exactly once, since Terraform takes a second Ctrl-C as an order to
    /// drop its work. A terminal signals it directly. Without one it has its own group, and adit does.
    pub fn pass_on(&mut self, stop: Stop) {
        let signal = match stop {
            Stop::Interrupt if self.has_terminal => return,
            Stop::Interrupt => Signal::INT,
            Stop::Terminate => Signal::TERM,
            Stop::Hangup => Signal::HUP,
        };
        let send = if self.has_terminal {
            kill_process
        } else {
            kill_process_group
        };
        let _ = self.process.id().and_then(pid).map(|id| send(id, signal));
    }
}

fn pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}

/// A shell that ends a process once its stdin closes, as that does when this process dies. It is for
/// systems without a death signal. Dropping it calls it off.
#[cfg(any(not(target_os = "linux"), test))]
struct Watchdog(std::process::Child);

#[cfg(any(not(target_os = "linux"), test))]
impl Watchdog {
    fn start(id: u32) -> io::Result<Self> {
        use std::os::unix::process::CommandExt;
        use std::process::{Command, Stdio};
        Command::new("/bin/sh")
            .args(["-c", r#"read -r line; kill "$0""#, &id.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }
}

#[cfg(any(not(target_os = "linux"), test))]
impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Prepares a command that is to outlive this process, and to hold none of its descriptors.
///
/// A child that kept a copy of Terraform's pipe, which a shell may have put on any descriptor, would
/// hang the apply.
pub fn detach(command: &mut Command) {
    command.arg0("adit");
    let listed = fs::read_dir("/proc/self/fd").or_else(|_| fs::read_dir("/dev/fd"));
    let numbers = listed
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for number in numbers.filter(|number| *number > 2) {
        #[expect(
            unsafe_code,
            reason = "an inherited descriptor has no owner to borrow from"
        )]
        // SAFETY: it was open when it was listed, and only a flag is set.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        let _ = rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC);
    }
}

/// Takes a detached process out of the terminal's reach. After a Ctrl-C, Terraform still needs its tunnel to finish up.
pub fn leave_terminal() {
    let _ = rustix::process::setsid();
}

/// Returns the id of this process's parent.
pub fn parent_id() -> Option<u32> {
    Some(
        rustix::process::getppid()?
            .as_raw_nonzero()
            .get()
            .cast_unsigned(),
    )
}

/// Returns whether a process exists though it is not listed, as where there is no /proc.
pub(in crate::os) fn is_hidden(id: u32) -> bool {
    pid(id).is_some_and(|id| test_kill_process(id) != Err(Errno::SRCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watchdog_ends_the_command_only_if_it_was_not_called_off() {
        let mut command = std::process::Command::new("sleep")
            .arg("60")
            .spawn()
            .unwrap();
        drop(Watchdog::start(command.id()).unwrap());
        assert_eq!(command.try_wait().unwrap(), None);
        let mut watchdog = Watchdog::start(command.id()).unwrap();
        drop(watchdog.0.stdin.take());
        assert_eq!(command.wait().unwrap().signal(), Some(15));
    }
}
