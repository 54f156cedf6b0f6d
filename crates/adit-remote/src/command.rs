//! What to run, as data. [`crate::posix`] turns it into text for a shell.

use std::time::Duration;

use adit_core::{Effect, Error, ExposeSecret, Masker, Result, SecretString, secret, text};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::files::{FileOp, RemotePath};

const MAX_SUMMARY: usize = 200;

/// A program with its environment and its time limit.
#[derive(Clone)]
pub struct Command {
    pub(crate) program: Program,
    pub(crate) environment: Vec<(String, Vec<u8>)>,
    pub(crate) merges_output: bool,
    /// Whether it starts with the variables that sshd would give it.
    pub(crate) is_login: bool,
    pub(crate) timeout: Option<Duration>,
    summary: String,
    masker: Masker,
}

impl Command {
    /// Creates a command from a program and its arguments, which arrive as they are.
    pub fn argv(words: &[impl AsRef<[u8]>]) -> Self {
        let words: Vec<Vec<u8>> = words.iter().map(|word| word.as_ref().to_vec()).collect();
        let summary = String::from_utf8_lossy(&words.join(&b' ')).into_owned();
        Self::new(Program::Argv(words), summary)
    }

    /// Creates a command from a line for `sh`.
    pub fn shell(line: impl AsRef<[u8]>) -> Self {
        let line = line.as_ref();
        Self::new(Program::Line(line.to_vec()), String::from_utf8_lossy(line))
    }

    /// Creates a command from a script, however its editor saved it. One that is not text is
    /// left as it is.
    pub fn script(script: &[u8]) -> Self {
        let decoded = text::decode(script, "the script").map(|text| text::unix_script(&text));
        let script = decoded.as_ref().map_or(script, String::as_bytes);
        Self::new(
            Program::Script(script.to_vec()),
            String::from_utf8_lossy(script),
        )
    }

    /// Creates what sshd would run: a line through the user's login shell, or else that shell itself.
    pub(crate) fn login(line: Option<&[u8]>) -> Self {
        let summary = String::from_utf8_lossy(line.unwrap_or(b"a login shell"));
        Self::new(Program::Login(line.map(Vec::from)), summary).like_sshd()
    }

    /// Creates a command that prints the words of a simple command, each after a NUL, as the login
    /// shell expands them.
    pub(crate) fn print_words(line: &[u8]) -> Self {
        let summary = format!("adit: expand {}", String::from_utf8_lossy(line));
        Self::new(Program::Words(line.to_vec()), summary).like_sshd()
    }

    /// Creates a command that runs the file at `path`, which holds `script`, and then removes it.
    pub(crate) fn uploaded_script(path: RemotePath, script: &[u8]) -> Self {
        let summary = path.to_string();
        let first_line = script
            .split(|&byte| byte == b'\n')
            .next()
            .unwrap_or_default();
        Self::new(Program::Upload(path, first_line.to_vec()), summary).like_sshd()
    }

    /// Creates a command that answers requests about files, which start with `mark`.
    pub(crate) fn file_server(mark: &str) -> Self {
        Self::new(Program::FileServer(mark.to_owned()), "adit: serve files")
    }

    /// Creates a command for one of adit's own tasks.
    pub(crate) fn task(task: Task) -> Self {
        let summary = match task {
            Task::ReadBootId => "adit: read the boot id",
            Task::Reboot => "adit: reboot",
        };
        Self::new(Program::Task(task), summary)
    }

    pub(crate) fn file(operation: FileOp) -> Self {
        let summary = format!("adit: {operation}");
        Self::new(Program::File(operation), summary)
    }

    fn new(program: Program, summary: impl Into<String>) -> Self {
        Self {
            program,
            environment: Vec::new(),
            merges_output: false,
            is_login: false,
            timeout: None,
            summary: summary.into(),
            masker: Masker::default(),
        }
    }

    /// Sets a variable, unless its name is not valid.
    pub fn env(mut self, name: &str, value: impl AsRef<[u8]>) -> Result<Self> {
        secret::check_variable_name(name)?;
        self.environment
            .push((name.to_owned(), value.as_ref().to_vec()));
        Ok(self)
    }

    /// Sets a variable, and hides its value wherever adit shows or keeps the command or its output.
    pub fn secret_env(mut self, name: &str, value: &SecretString) -> Result<Self> {
        self.masker.add(value.expose_secret());
        self.env(name, value.expose_secret())
    }

    /// Sets a time limit, which is counted from the command's start.
    pub fn timeout(mut self, timeout: Option<Duration>) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sends stderr to stdout at the source, which keeps their order.
    pub fn merge_output(mut self) -> Self {
        self.merges_output = true;
        self
    }

    /// Gives it the variables that sshd would.
    pub(crate) fn like_sshd(mut self) -> Self {
        self.is_login = true;
        self
    }

    /// Sets what the session's output says was run, in place of the text itself.
    pub fn described_as(mut self, summary: impl Into<String>) -> Self {
        self.summary = summary.into();
        self
    }

    /// Returns the masker that hides this command's secrets.
    pub fn masker(&self) -> &Masker {
        &self.masker
    }

    /// Returns one masked line that tells auditors what was run.
    pub(crate) fn summary(&self) -> String {
        let masked = self.masker.mask(self.summary.trim());
        let mut shown: String = masked.chars().take(MAX_SUMMARY).collect();
        if shown.len() < masked.len() {
            shown.push('…');
        }
        let line = text::printable(&shown)
            .replace('\n', "; ")
            .replace('\t', " ");
        format!("`{line}`")
    }
}

/// What a [`Command`] runs.
#[derive(Clone)]
pub(crate) enum Program {
    Argv(Vec<Vec<u8>>),
    Line(Vec<u8>),
    /// Run by the interpreter on its `#!` line, or else by the shell.
    Script(Vec<u8>),
    /// A line for the login shell, or else that shell itself.
    Login(Option<Vec<u8>>),
    Words(Vec<u8>),
    /// A script in a file, with its first line.
    Upload(RemotePath, Vec<u8>),
    FileServer(String),
    File(FileOp),
    Task(Task),
}

/// A job of adit's own that takes no arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    /// Prints a value that changes at each boot.
    ReadBootId,
    /// Asks the system to reboot.
    Reboot,
}

/// A command's three streams.
pub struct Streams<'a> {
    pub stdin: &'a mut (dyn AsyncRead + Send + Unpin),
    pub stdout: &'a mut (dyn AsyncWrite + Send + Unpin),
    pub stderr: &'a mut (dyn AsyncWrite + Send + Unpin),
}

/// Tells the user that `error` came before any of the command was sent.
pub fn never_started(error: Error) -> Error {
    error
        .with_effect(Effect::None)
        .detail("The command was never started.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::posix;

    #[test]
    fn a_script_reads_alike_however_it_was_saved() {
        let clean = "#!/bin/sh -e\necho é\n";
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows.as_bytes(), &utf16] {
            assert_eq!(
                posix::text(&Command::script(saved)),
                posix::text(&Command::script(clean.as_bytes()))
            );
        }
    }

    #[test]
    fn the_summary_is_one_masked_line() {
        let command = Command::script(b"login hunter22\n\x1b[2Jexit\n")
            .secret_env("P", &"hunter22".into())
            .unwrap();
        assert_eq!(command.summary(), "`login ***; \u{fffd}[2Jexit`");
    }

    #[test]
    fn what_no_shell_can_take_is_refused() {
        assert!(posix::text(&Command::shell("a\0b")).is_err());
        assert!(Command::shell("true").env("A;B", "").is_err());
        assert!(posix::text(&Command::shell(vec![b'a'; 16 << 20])).is_err());
    }
}
