//! All shell text. This is the only place where commands and file operations become `sh`.
//!
//! The code is in the `.sh` files beside this one, where shellcheck sees it. The Rust only adds
//! calls to it, and users' bytes appear in those only as quoted words.

mod bootstrap;
mod files;
pub(crate) mod filesystem;
pub(crate) mod listing;
pub(crate) mod steps;
pub(crate) mod sums;
pub(crate) mod terminal;

use adit_core::{Error, Result};

pub(crate) use self::bootstrap::{FAREWELL, GREETING, bootstrap, stages};
pub(crate) use self::files::MISSING_STATUS;
use crate::Command;
use crate::command::{Program, Task};

/// What [`login_shell`] prints when its shell has exited, before the exit code and a BEL.
pub(crate) const EXIT_MARK: &str = "\x1b]adit;exit=";
/// Past what Linux allows for arguments and environment together.
const MAX_TEXT: usize = 16 << 20;
/// The longest line that can be handed to a login shell, which is a little under Linux's limit for
/// one argument. `sh` runs a longer one itself.
const MAX_LOGIN_LINE: usize = 127 << 10;

/// Returns the text that a runner evaluates for `command`.
///
/// It stands in braces, so that a text that is cut short is a syntax error and none of it runs.
pub(crate) fn text(command: &Command) -> Result<Vec<u8>> {
    let mut text = Text::default();
    text.code("{ set --");
    if command.merges_output {
        text.code("exec 2>&1");
    }
    if command.is_login {
        text.include(include_str!("sshd.sh"));
        text.code("set_up_login");
    }
    // Before the exports, since one of them may be PATH.
    if let Program::Script(script) = &command.program {
        text.include(include_str!("script.sh"));
        text.call("keep_script", &[script]);
        text.code(r#"set -- "$(command -v sh)""#);
    }
    for (name, value) in &command.environment {
        text.code([b"export ", name.as_bytes(), b"=", &quote(value)].concat());
    }
    match &command.program {
        Program::Argv(words) => exec(&mut text, words),
        Program::Login(Some(line)) if line.len() <= MAX_LOGIN_LINE => {
            text.call("run_line", &[line])
        }
        Program::Line(line) | Program::Login(Some(line)) => text.call("eval", &[line]),
        Program::Login(None) => text.code("run_login_shell"),
        Program::Words(line) => text.call("run_line", &[&[br"printf '\0%s' ", &line[..]].concat()]),
        Program::Upload(path, first_line) => {
            let mut line = Text::default();
            let interpreter = interpreter(first_line).unwrap_or(vec![b"sh"]);
            line.call("exec", &[&interpreter[..], &[path.as_bytes()]].concat());
            text.call("run_and_remove", &[path.as_bytes(), &line.0]);
        }
        Program::FileServer(mark) => {
            text.include(include_str!("filesystem.sh"));
            text.call("serve_files", &[mark.as_bytes()]);
        }
        Program::Script(script) => run_script(&mut text, script),
        Program::File(operation) => files::render(&mut text, operation),
        Program::Task(task) => {
            text.include(include_str!("tasks.sh"));
            text.code(match task {
                Task::ReadBootId => "read_boot_id",
                Task::Reboot => "request_reboot",
            });
        }
    }
    text.code("}");
    if text.0.len() > MAX_TEXT {
        return Err(
            Error::usage("the command and its environment are larger than 16 MiB")
                .hint("Send large data as a file or on stdin."),
        );
    }
    if text.0.contains(&0) {
        return Err(Error::usage(
            "the command or its environment holds a NUL byte, which no shell can take",
        ));
    }
    Ok(text.0)
}

fn exec(text: &mut Text, words: &[Vec<u8>]) {
    let words: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
    if words.first().is_some_and(|name| name.starts_with(b"-")) {
        text.include(include_str!("tasks.sh"));
        text.call("exec_dashed", &words);
    } else {
        text.call("exec", &words);
    }
}

fn run_script(text: &mut Text, script: &[u8]) {
    match interpreter(script) {
        Some(words) => text.call("run_script", &words),
        None => text.code(r#"run_script "$1""#),
    }
}

/// Reads a `#!` line as the kernel does: a program, and all the rest as one argument.
fn interpreter(script: &[u8]) -> Option<Vec<&[u8]>> {
    let first_line = script.split(|&byte| byte == b'\n').next()?;
    let line = first_line.strip_prefix(b"#!")?.trim_ascii();
    let words = line.splitn(2, u8::is_ascii_whitespace);
    (!line.is_empty()).then(|| words.map(<[u8]>::trim_ascii).collect())
}

/// Returns the line that runs a login shell, as `user` if one is given, and then prints its exit code.
pub(crate) fn login_shell(user: Option<&str>) -> String {
    let sudo = match user {
        Some(user) => format!("sudo -n -H -u {} -- ", quote_text(user)),
        None => String::new(),
    };
    // Policies and CloudTrail queries may match this line, so it stays one line, and as it is.
    without_comments(include_str!("login.sh")).replacen("sh -c", &format!("{sudo}sh -c"), 1)
}

/// Returns a line that answers and then waits, to find out whether a terminal can be started.
pub fn probe() -> String {
    without_comments(include_str!("probe.sh"))
}

/// Returns `line` as a program with arguments, for an agent that splits it into words and uses no shell.
pub fn through_shell(line: &str) -> String {
    format!("sh -c {}", quote_text(line))
}

/// Returns a script for Run Command that runs `command`, which must be a program with arguments.
pub fn run_command_script(command: &Command, user: Option<&str>) -> Result<String> {
    let Program::Argv(arguments) = &command.program else {
        return Err(Error::usage(
            "Run Command takes only a program with arguments",
        ));
    };
    let mut words: Vec<Vec<u8>> = Vec::new();
    if let Some(user) = user {
        words.extend(["sudo", "-n", "-H", "-u", user, "--"].map(Vec::from));
    }
    if !command.environment.is_empty() {
        words.push("env".into());
    }
    for (name, value) in &command.environment {
        words.push([name.as_bytes(), b"=", value].concat());
    }
    words.extend_from_slice(arguments);
    let quoted: Vec<Vec<u8>> = words.iter().map(quote).collect();
    let line = String::from_utf8(quoted.join(&b' '))
        .map_err(|_| Error::usage("Run Command takes only UTF-8 arguments"))?;
    // AWS would replace {{ssm:name}} by a parameter's value. Two quotes in between keep it text.
    let line = line.replace('{', "{''");
    let rest = without_comments(include_str!("run_command.sh"));
    Ok(format!("(exec {line})\n{rest}"))
}

/// Shell text that is being put together, a line at a time.
#[derive(Default)]
struct Text(Vec<u8>);

impl Text {
    /// Adds a line of adit's own code.
    fn code(&mut self, line: impl AsRef<[u8]>) {
        self.0.extend(line.as_ref());
        self.0.push(b'\n');
    }

    /// Adds one of the `.sh` files.
    fn include(&mut self, script: &str) {
        self.code(without_comments(script));
    }

    /// Adds a line of adit's own `code`, followed by `arguments` as quoted words.
    fn call(&mut self, code: &str, arguments: &[&[u8]]) {
        self.0.extend(code.as_bytes());
        for argument in arguments {
            self.0.push(b' ');
            self.0.extend(quote(argument));
        }
        self.0.push(b'\n');
    }
}

/// Returns `word` as one word for any POSIX shell.
fn quote(word: impl AsRef<[u8]>) -> Vec<u8> {
    let parts: Vec<&[u8]> = word.as_ref().split(|&byte| byte == b'\'').collect();
    [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
}

fn quote_text(word: &str) -> String {
    String::from_utf8_lossy(&quote(word)).into_owned()
}

/// Returns one of adit's own scripts as it is sent.
fn without_comments(script: &str) -> String {
    let lines = script.lines().map(str::trim);
    let code: Vec<&str> = lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    code.join("\n")
}
