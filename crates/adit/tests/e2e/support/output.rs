//! What a process printed, with assertions that show all of it when they fail.

use std::fmt::{self, Write as _};
use std::process::ExitStatus;

#[derive(Clone)]
pub struct Output {
    pub command: String,
    /// `None` while the process runs.
    pub status: Option<ExitStatus>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits_with(0)
    }

    /// An exit of its own with a code other than 0: not death by a signal.
    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(
            matches!(self.code(), Some(1..)),
            "expected a failure\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn exits_with(self, code: i32) -> Self {
        assert!(
            self.code() == Some(code),
            "expected exit code {code}\n{self}"
        );
        self
    }

    /// See [`Self::contains`].
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.contains(text), "expected {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn does_not_say(self, text: &str) -> Self {
        assert!(!self.contains(text), "did not expect {text:?}\n{self}");
        self
    }

    /// Looks in both streams. Any run of white space matches any other, since Terraform wraps its messages.
    pub fn contains(&self, text: &str) -> bool {
        let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let text = unwrapped(text);
        [self.stdout_text(), self.stderr_text()]
            .iter()
            .any(|stream| unwrapped(stream).contains(&text))
    }

    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    pub fn stdout_text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn stderr_text(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    /// Returns the exit code and each stream under its own heading, as text for a snapshot.
    pub fn snapshot(&self) -> String {
        let status = match (self.code(), self.status) {
            (Some(code), _) => format!("exit code: {code}"),
            (None, Some(status)) => status.to_string(),
            (None, None) => "still running".to_owned(),
        };
        let mut text = format!("{status}\n");
        for (name, stream) in [
            ("stdout", self.stdout_text()),
            ("stderr", self.stderr_text()),
        ] {
            writeln!(text, "----- {name} -----").unwrap();
            // insta would drop a carriage return before a line feed.
            text.push_str(&stream.replace('\r', "\\r"));
            if !stream.is_empty() && !stream.ends_with('\n') {
                text.push_str("[no line ending]\n");
            }
        }
        text
    }

    /// Stdout as one JSON value.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_slice(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON: {error}\n{self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12_000;
        writeln!(f, "$ {:.500}", self.command)?;
        for (name, bytes) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let skipped = bytes.len().saturating_sub(SHOWN);
            match skipped {
                0 => writeln!(f, "--- {name}")?,
                _ => writeln!(f, "--- {name}, after {skipped} more bytes")?,
            }
            writeln!(
                f,
                "{}",
                String::from_utf8_lossy(&bytes[skipped..]).trim_end()
            )?;
        }
        match self.status {
            Some(status) => write!(f, "--- {status}"),
            None => write!(f, "--- still running"),
        }
    }
}
