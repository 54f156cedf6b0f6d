//! A profile's `credential_process`.

use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, duration, text};
use aws_credential_types::Credentials;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;

use super::date;
use crate::profiles::Setting;
use crate::{Dialect, files, windows};

/// Long enough for a helper that sends its user to a browser.
const TIMEOUT: Duration = Duration::from_mins(3);
/// How long stderr is read after a failure. A browser that the helper started may hold it open.
const STDERR_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_OUTPUT: u64 = 1 << 20;
/// How much of its stderr an error quotes.
const MAX_MESSAGE: usize = 2000;
/// What a shell acts on, and the aws CLI passes on as it is.
const SHELL_SYNTAX: [char; 11] = ['$', '~', '|', '&', ';', '<', '>', '`', '*', '(', '#'];

/// A program that prints credentials.
pub(crate) struct Process {
    /// It is never shown, since its arguments may hold a secret.
    line: String,
    place: String,
    dialect: Dialect,
}

impl Process {
    pub(super) fn new(setting: Setting<'_>, dialect: Dialect) -> Self {
        Self {
            line: setting.whole().to_owned(),
            place: setting.place(),
            dialect,
        }
    }

    /// Runs the program, and returns what it printed.
    pub async fn credentials(&self) -> Result<Credentials> {
        let printed = self.output().await;
        printed
            .and_then(|printed| parse(&printed))
            .map_err(|error| {
                error
                    .context(format!("the credential_process at {}", self.place))
                    .with_kind(ErrorKind::Credentials)
                    .hint("Run it by itself, and check that it prints credentials as JSON.")
            })
    }

    /// hashicorp/aws gives the line to a shell. The aws CLI only splits it into words, so an `&` in
    /// a URL is safe there. Where that fails, a line such as `~/bin/helper` still gets its shell.
    async fn output(&self) -> Result<Vec<u8>> {
        if self.dialect == Dialect::Cli {
            let split = if cfg!(windows) {
                windows::split_words
            } else {
                files::split_words
            };
            let words = split(&self.line).unwrap_or_default();
            match run(&words).await {
                Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error),
                Err(error) if self.has_shell_syntax() => {
                    tracing::debug!("trying the credential_process with a shell: {error}");
                }
                outcome => return outcome,
            }
        }
        let [shell, flag] = if cfg!(windows) {
            ["cmd.exe", "/C"]
        } else {
            ["sh", "-c"]
        };
        run(&[shell, flag, &self.line]).await
    }

    fn has_shell_syntax(&self) -> bool {
        let first_word = self.line.split(' ').next().unwrap_or_default();
        first_word.contains('=') || self.line.contains(SHELL_SYNTAX)
    }
}

/// Runs a program, and returns its stdout.
///
/// On a terminal it can ask for a code or show a link. Elsewhere its stderr goes into the error, and
/// it gets no stdin, which may be data for an instance.
async fn run(words: &[impl AsRef<str>]) -> Result<Vec<u8>> {
    let Some((program, arguments)) = words.split_first() else {
        return Err(Error::failed(
            "it is empty, or has a quote that is not closed",
        ));
    };
    let mut command = Command::new(program.as_ref());
    command.args(arguments.iter().map(AsRef::as_ref));
    command.stdout(Stdio::piped()).kill_on_drop(true);
    if !io::stdin().is_terminal() {
        command.stdin(Stdio::null());
    }
    if !io::stderr().is_terminal() {
        command.stderr(Stdio::piped());
    }
    let mut child = command
        .spawn()
        .map_err(|error| Error::caused("cannot start it", &error))?;
    let stdout = child.stdout.take().expect("it is piped");
    let mut stderr = child.stderr.take();
    let mut message = Vec::new();
    let finish = async {
        let mut printed = Vec::new();
        stdout.take(MAX_OUTPUT).read_to_end(&mut printed).await?;
        if printed.len() as u64 == MAX_OUTPUT {
            return Err(io::Error::other("it has printed 1 MiB, which is the limit"));
        }
        Ok((child.wait().await?, printed))
    };
    let listen = async {
        keep_end(stderr.as_mut(), &mut message).await;
        std::future::pending().await
    };
    let finished = tokio::select! {
        finished = timeout(TIMEOUT, finish) => finished,
        never = listen => never,
    };
    let error = match finished {
        Ok(Ok((status, printed))) if status.success() => return Ok(printed),
        Ok(Ok((status, _))) => Error::failed(format!("it failed with {status}")),
        Ok(Err(error)) => Error::caused("cannot read its output", &error),
        Err(_) => {
            let summary = format!(
                "it gave no credentials within {}",
                duration::format(TIMEOUT)
            );
            Error::new(ErrorKind::TimedOut, summary).hint("Check that it is not waiting for input.")
        }
    };
    let _ = timeout(STDERR_TIMEOUT, keep_end(stderr.as_mut(), &mut message)).await;
    Err(error.detail(text::printable(&String::from_utf8_lossy(&message))))
}

/// Reads a stream to its end, and keeps the last of it in `message`.
async fn keep_end(stream: Option<impl AsyncRead + Unpin>, message: &mut Vec<u8>) {
    let Some(mut stream) = stream else {
        return;
    };
    while let Ok(1..) = stream.read_buf(message).await {
        message.drain(..message.len().saturating_sub(MAX_MESSAGE));
    }
}

/// Reads the JSON. No error quotes it, since it holds the keys.
fn parse(printed: &[u8]) -> Result<Credentials> {
    let printed = text::decode(printed, "its output")?;
    let reply: Value = serde_json::from_str(&printed)
        .map_err(|error| Error::caused("its output is not JSON", &error))?;
    // The SDKs take these names in any case.
    let field = |wanted: &str| {
        let mut fields = reply.as_object()?.iter();
        let (_, value) = fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(value).filter(|value| !value.is_null() && *value != "")
    };
    let required = |name| {
        let value = field(name).and_then(Value::as_str);
        value.ok_or_else(|| Error::failed(format!("its output has no {name}")))
    };
    if field("Version").is_none_or(|version| *version != 1) {
        return Err(Error::failed("its output does not have \"Version\": 1"));
    }
    let expiry = field("Expiration").map(|value| {
        let expiry = value.as_str().and_then(date::parse);
        expiry.ok_or_else(|| Error::failed("its Expiration is not like 2030-01-02T03:04:05Z"))
    });
    Ok(Credentials::new(
        required("AccessKeyId")?,
        required("SecretAccessKey")?,
        required("SessionToken").ok().map(str::to_owned),
        expiry.transpose()?,
        "process",
    ))
}
