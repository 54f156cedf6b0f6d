//! A command on one instance, and how much of its output AWS keeps.

use std::process::Stdio;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::Instance;

/// In bytes: what GetCommandInvocation gives of each stream, and a listing of both together.
const MAX_STDOUT: usize = 24_000;
const MAX_STDERR: usize = 8_000;
const MAX_LISTED_OUTPUT: usize = 2500;

/// A command on one instance. It has no output until it has finished.
#[derive(Clone)]
pub(super) struct Invocation {
    pub state: State,
    code: i32,
    stdout: String,
    stderr: String,
}

impl Invocation {
    /// An invocation with no exit code and no output.
    pub fn new(state: State) -> Self {
        Self {
            state,
            code: -1,
            stdout: String::new(),
            stderr: String::new(),
        }
    }

    /// Runs the script to its end.
    pub async fn run(instance: &Arc<Instance>, script: &str) -> Self {
        let command = instance
            .connection()
            .and_then(|_| instance.command(&["sh", "-c", script]).ok());
        let Some(mut command) = command else {
            return Self::new(State::Undeliverable);
        };
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let Ok(child) = command.spawn() else {
            return Self::new(State::Failed);
        };
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let Ok(output) = child.wait_with_output().await else {
            return Self::new(State::Failed);
        };
        group.0 = None;
        let code = output.status.code().unwrap_or(-1);
        let mut stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        if code != 0 {
            stderr = format!("{stderr}failed to run commands: exit status {code}");
        }
        Self {
            state: if code == 0 {
                State::Success
            } else {
                State::Failed
            },
            code,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr,
        }
    }

    /// Whether a listing's `Status` filter takes it. That may name its status or its details.
    pub fn has_status(&self, name: &str) -> bool {
        name == self.state.status() || name == self.state.details()
    }

    /// GetCommandInvocation's reply.
    pub fn description(&self) -> Value {
        json!({
            "Status": self.state.status(),
            "StatusDetails": self.state.details(),
            "ResponseCode": self.code,
            "StandardOutputContent": truncate(&self.stdout, MAX_STDOUT),
            "StandardErrorContent": truncate(&self.stderr, MAX_STDERR),
        })
    }

    /// Its row in ListCommandInvocations.
    pub fn row(&self, instance: &str) -> Value {
        let output = match self.stderr.as_str() {
            "" => self.stdout.clone(),
            stderr => format!("{}\n----------ERROR-------\n{stderr}", self.stdout),
        };
        json!({
            "InstanceId": instance,
            "Status": self.state.status(),
            "StatusDetails": self.state.details(),
            "CommandPlugins": [{
                "Name": "aws:runShellScript",
                "ResponseCode": self.code,
                "Output": truncate(&output, MAX_LISTED_OUTPUT),
            }],
        })
    }
}

/// A script's process group, which dropping this kills, as the agent does at a timeout or a cancellation.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Where an invocation stands. Each variant is spelt as in `StatusDetails`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Pending,
    InProgress,
    Success,
    Failed,
    ExecutionTimedOut,
    DeliveryTimedOut,
    Undeliverable,
    Cancelled,
    /// Never started, because too many others had failed.
    Terminated,
}

impl State {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::InProgress)
    }

    /// Whether it counts against `MaxErrors`.
    pub fn is_error(self) -> bool {
        matches!(self, Self::Failed | Self::ExecutionTimedOut)
    }

    fn status(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::InProgress => "InProgress",
            Self::Success => "Success",
            Self::Failed | Self::Undeliverable => "Failed",
            Self::ExecutionTimedOut | Self::DeliveryTimedOut => "TimedOut",
            Self::Cancelled | Self::Terminated => "Cancelled",
        }
    }

    fn details(self) -> String {
        format!("{self:?}")
    }
}

/// Cuts by bytes, as the agent does, even through a character.
fn truncate(text: &str, max_length: usize) -> String {
    const NOTICE: &[u8] = b"--output truncated--";
    if text.len() < max_length {
        return text.to_owned();
    }
    let kept = &text.as_bytes()[..max_length - NOTICE.len()];
    String::from_utf8_lossy(&[kept, NOTICE].concat()).into_owned()
}
