//! Child processes that cannot hang a test or outlive it.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ChildStdin, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

use super::output::Output;
use super::{DEADLINE, poll};

/// Made by [`super::home::Home::command`].
#[must_use]
pub struct Command {
    inner: std::process::Command,
    input: Input,
    deadline: Duration,
}

enum Input {
    Nothing,
    Bytes(Vec<u8>),
    Open,
}

impl Command {
    pub(super) fn new(inner: std::process::Command) -> Self {
        Self {
            inner,
            input: Input::Nothing,
            deadline: DEADLINE,
        }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.inner.arg(argument);
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.inner.args(arguments);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.inner.env_remove(name);
        self
    }

    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.inner.current_dir(folder);
        self
    }

    /// These bytes, then the end of input.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Input::Bytes(bytes.into());
        self
    }

    /// Keeps stdin open for [`Child::take_stdin`].
    pub fn open_stdin(mut self) -> Self {
        self.input = Input::Open;
        self
    }

    /// Needed for [`Child::signal_group`].
    pub fn own_process_group(mut self) -> Self {
        self.inner.process_group(0);
        self
    }

    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// For a test that has to wire the streams itself, to a terminal for example.
    pub fn into_std(self) -> std::process::Command {
        self.inner
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn spawn(mut self) -> Child {
        let words = std::iter::once(self.inner.get_program()).chain(self.inner.get_args());
        let name = words.collect::<Vec<_>>().join(OsStr::new(" "));
        let name = name.to_string_lossy().into_owned();
        let stdin = match self.input {
            Input::Nothing => Stdio::null(),
            Input::Bytes(_) | Input::Open => Stdio::piped(),
        };
        self.inner
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut inner = match self.inner.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {name}: {error}"),
        };
        if let Input::Bytes(bytes) = self.input {
            let mut stdin = inner.stdin.take().unwrap();
            // A child is free to exit without reading it all.
            thread::spawn(move || stdin.write_all(&bytes));
        }
        Child {
            name,
            deadline: self.deadline,
            stdout: Capture::start(inner.stdout.take().unwrap()),
            stderr: Capture::start(inner.stderr.take().unwrap()),
            inner,
            parting_signal: Signal::TERM,
        }
    }
}

/// A running process, which is ended when this is dropped.
pub struct Child {
    inner: std::process::Child,
    name: String,
    deadline: Duration,
    stdout: Capture,
    stderr: Capture,
    parting_signal: Signal,
}

impl Child {
    pub fn id(&self) -> Pid {
        Pid::from_child(&self.inner)
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.inner.id()))
            .unwrap()
            .count()
    }

    /// A field of its status in /proc, in KiB.
    pub fn memory(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.inner.id())).unwrap();
        status
            .split_once(field)
            .unwrap()
            .1
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn take_stdin(&mut self) -> ChildStdin {
        self.inner.stdin.take().expect("made with open_stdin")
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
    }

    /// Reaches its children too, as Ctrl-C on a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(self.id(), signal).expect("made with own_process_group");
    }

    /// What to try on drop before SIGKILL, in place of SIGTERM.
    pub fn ending_with(mut self, signal: Signal) -> Self {
        self.parting_signal = signal;
        self
    }

    /// Waits until `text` has appeared on either stream.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> Output {
        self.wait_for_output(&format!("{text:?}"), |output| {
            output.contains(text).then(|| output.clone())
        })
    }

    /// Waits for the first `count` whole lines of stdout.
    #[track_caller]
    pub fn wait_for_lines(&mut self, count: usize) -> Vec<String> {
        self.wait_for_output(&format!("{count} lines"), |output| {
            let text = output.stdout_text();
            (text.matches('\n').count() >= count)
                .then(|| text.lines().take(count).map(str::to_owned).collect())
        })
    }

    #[track_caller]
    fn wait_for_output<T>(&mut self, what: &str, find: impl Fn(&Output) -> Option<T>) -> T {
        let found = poll(self.deadline, || {
            let no_more = self.streams_closed();
            let found = find(&self.so_far());
            (found.is_some() || no_more).then_some(found)
        });
        let Some(found) = found.flatten() else {
            panic!("waited in vain for {what}\n{}", self.so_far());
        };
        found
    }

    /// Waits for the exit, and for the end of both streams, as a shell's `$(…)` or Terraform would.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        drop(self.inner.stdin.take());
        let deadline = self.deadline;
        let exited = poll(deadline, || self.status()).is_some();
        assert!(
            exited,
            "still running after {deadline:?}\n{}",
            self.so_far()
        );
        let closed = poll(deadline, || self.streams_closed().then_some(())).is_some();
        assert!(
            closed,
            "it exited, but left a process that holds its output open\n{}",
            self.so_far()
        );
        self.so_far()
    }

    pub fn so_far(&mut self) -> Output {
        Output {
            command: self.name.clone(),
            status: self.status(),
            stdout: self.stdout.bytes.lock().unwrap().clone(),
            stderr: self.stderr.bytes.lock().unwrap().clone(),
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.inner.try_wait().unwrap()
    }

    fn streams_closed(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = kill_process(self.id(), self.parting_signal);
            if poll(Duration::from_secs(5), || self.status()).is_none() {
                let _ = self.inner.kill();
                let _ = self.inner.wait();
            }
        }
    }
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                sink.lock().unwrap().extend_from_slice(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }
}
