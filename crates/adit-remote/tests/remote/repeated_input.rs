//! When its own socket is reset, the agent can hand on a frame of input twice.

use std::fs;
use std::sync::Arc;

use adit_core::{Effect, Result};
use adit_remote::transport::{Dialer, Launcher, Local, Process, ProcessInput, Terminal};
use adit_remote::{Command, Context, InstanceId, Route, Target, Transport, Wait};
use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all, ready};
use parking_lot::Mutex;

use crate::support::{Machine, Userland, noise, on_userlands, wait_until};

const CASES: u64 = 16;
const MAX_FRAME: usize = 1024;
const COMMAND: &str = "cat >received && : >saw-the-end";

/// The local transport, on which one frame of the terminal's input arrives twice.
#[derive(Clone)]
struct Repeating {
    local: Local,
    state: Arc<Mutex<Repeat>>,
}

#[derive(Clone, Copy, Debug)]
struct Repeat {
    /// How many more bytes of the job's input pass before the frame begins.
    offset: usize,
    length: usize,
    is_counting: bool,
    has_happened: bool,
}

impl Repeat {
    /// Returns what the terminal is given for `data`. A frame ends where a message does, at the latest.
    fn apply(&mut self, data: Bytes) -> Bytes {
        // The lines of a running job start with their number, and nothing before them does.
        self.is_counting |= data.first().is_some_and(u8::is_ascii_digit);
        if self.has_happened || !self.is_counting {
            return data;
        }
        if self.offset >= data.len() {
            self.offset -= data.len();
            return data;
        }
        self.has_happened = true;
        let end = data.len().min(self.offset + self.length);
        [&data[..end], &data[self.offset..]].concat().into()
    }
}

impl Transport for Repeating {
    fn resolve<'a>(
        &'a self,
        target: &'a Target,
        wait: Wait,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<InstanceId>> {
        self.local.resolve(target, wait, context)
    }

    fn is_windows<'a>(&'a self, instance: &'a InstanceId) -> BoxFuture<'a, bool> {
        self.local.is_windows(instance)
    }

    fn dialer(&self, route: Route, context: Context) -> Arc<dyn Dialer> {
        self.local.dialer(route, context)
    }

    fn launcher<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, Box<dyn Launcher>> {
        Box::pin(ready(Box::new(self.clone()) as Box<dyn Launcher>))
    }
}

impl Launcher for Repeating {
    fn spawn<'a>(
        self: Box<Self>,
        program: Terminal<'a>,
        wait: Wait,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Process>> {
        Box::pin(async move {
            let process = Box::new(self.local).spawn(program, wait, context).await?;
            Ok(Process {
                input: Box::new(RepeatingInput(process.input, self.state)),
                ..process
            })
        })
    }
}

struct RepeatingInput(Box<dyn ProcessInput>, Arc<Mutex<Repeat>>);

impl ProcessInput for RepeatingInput {
    fn send(&self, data: Bytes) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            // A send that is cancelled sends nothing, so it must not count.
            let mut repeat = *self.1.lock();
            self.0.send(repeat.apply(data)).await;
            *self.1.lock() = repeat;
        })
    }

    fn resize(&self, columns: u16, rows: u16) -> BoxFuture<'_, ()> {
        self.0.resize(columns, rows)
    }
}

/// Returns input of a kind that could hide a repeat: NULs, which `read` does not see, newlines, or
/// text like adit's own lines.
fn input(random: &mut fastrand::Rng) -> Vec<u8> {
    let longest = [300, 3000, 140_000][random.usize(..3)];
    let length = random.usize(1..longest);
    let alphabet: &[u8] = match random.u8(..4) {
        0 => b"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0a",
        1 => b"\n\n\0a",
        2 => b"0123456789,,,,itz:\n",
        _ => return noise(length),
    };
    (0..length)
        .map(|_| alphabet[random.usize(..alphabet.len())])
        .collect()
}

/// Runs one case, and returns whether adit reported a failure.
async fn check(userland: Userland, seed: u64) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let input = input(&mut random);
    let max_offset = input.len().min(MAX_FRAME << random.u8(..8));
    let max_length = MAX_FRAME >> random.u8(..6);
    let repeat = Repeat {
        offset: random.usize(..max_offset),
        length: random.usize(1..=max_length),
        is_counting: false,
        has_happened: false,
    };
    let case = format!("seed {seed}, {} bytes, {repeat:?}", input.len());
    let state = Arc::new(Mutex::new(repeat));
    let machine = Machine::behind(userland, |local| {
        let state = state.clone();
        Arc::new(Repeating { local, state })
    });
    let ran = machine.run(&Command::shell(COMMAND), &input[..]).await;
    assert!(state.lock().has_happened, "nothing was repeated: {case}");

    // What is left of the runner must not pass anything on later either.
    machine.host.disconnect();
    wait_until(|| !has_processes(&machine)).await;
    let received = fs::read(machine.home("received")).unwrap_or_default();
    assert!(input.starts_with(&received), "wrong bytes: {case}");
    if ran.outcome.is_ok() || machine.home("saw-the-end").exists() {
        assert!(received == input, "the input was cut short: {case}");
    }
    match &ran.outcome {
        Ok(status) => assert_eq!(*status, 0, "{case}"),
        Err(error) => assert_ne!(error.effect(), Effect::None, "{case}: {error:#}"),
    }
    ran.outcome.is_err()
}

/// Returns whether any process still works in the machine's home.
fn has_processes(machine: &Machine) -> bool {
    let home = machine.home("").canonicalize().unwrap();
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    processes.any(|entry| {
        entry
            .path()
            .join("cwd")
            .read_link()
            .is_ok_and(|cwd| cwd == home)
    })
}

on_userlands!(
    #[ignore = "slow, so .ci/run asks for it"]
    no_wrong_byte_reaches_the_command
);
async fn no_wrong_byte_reaches_the_command(userland: Userland) {
    let first = userland as u64 * CASES;
    // Side by side, since the runner takes two seconds to end a command.
    let failures = join_all((first..first + CASES).map(|seed| check(userland, seed))).await;
    assert!(failures.contains(&true), "no repeat was ever noticed");
}
