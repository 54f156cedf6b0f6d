//! A process on a real pseudo-terminal, which is also its controlling one.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::command::Command;
use super::{DEADLINE, poll, wait_until};

pub struct Terminal {
    outside: File,
    inside: File,
    settings: String,
    child: std::process::Child,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    pub fn start(command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let outside = File::from(openpt(flags).unwrap());
        unlockpt(&outside).unwrap();
        let inside = File::from(ioctl_tiocgptpeer(&outside, flags).unwrap());
        tcsetwinsize(&outside, size(80, 24)).unwrap();
        let settings = format!("{:?}", tcgetattr(&inside).unwrap());
        let mut command = command.env("TERM", "xterm").into_std();
        command
            .stdin(inside.try_clone().unwrap())
            .stdout(inside.try_clone().unwrap())
            .stderr(inside.try_clone().unwrap());
        #[expect(unsafe_code, reason = "std has no safe way to start a session")]
        // SAFETY: the closure makes two system calls, and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                Ok(rustix::process::setsid()
                    .and(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?)
            });
        }
        let (screen, mut reader) = (
            Arc::<Mutex<Vec<u8>>>::default(),
            outside.try_clone().unwrap(),
        );
        let shown = Arc::clone(&screen);
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self {
            outside,
            inside,
            settings,
            child: command.spawn().unwrap(),
            screen,
        }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        let screen = || String::from_utf8_lossy(&self.screen.lock().unwrap()).replace("# ", "$ ");
        assert!(
            poll(DEADLINE / 3, || screen().contains(text).then_some(())).is_some(),
            "no {text:?} in {:?}",
            screen()
        );
    }

    #[track_caller]
    pub fn ask(&mut self, keys: &str, answer: &str) {
        self.outside.write_all(keys.as_bytes()).unwrap();
        self.wait_for(answer);
    }

    pub fn wait_until_raw(&self) {
        wait_until("the terminal is raw", || {
            !tcgetattr(&self.inside)
                .unwrap()
                .local_modes
                .contains(LocalModes::ICANON)
        });
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        tcsetwinsize(&self.outside, size(columns, rows)).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns the exit code, and checks that the settings are as they were.
    #[track_caller]
    pub fn finish(mut self) -> Option<i32> {
        let status = poll(DEADLINE, || self.child.try_wait().unwrap()).expect("it exits");
        assert_eq!(
            format!("{:?}", tcgetattr(&self.inside).unwrap()),
            self.settings
        );
        status.code()
    }
}

fn size(columns: u16, rows: u16) -> Winsize {
    Winsize {
        ws_col: columns,
        ws_row: rows,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}
