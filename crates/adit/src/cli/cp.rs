//! `adit cp`.

use std::borrow::Cow;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::{MAIN_SEPARATOR, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result, text};
use adit_remote::files::{
    self, Change, DEFAULT_SESSIONS, Exclude, Modes, Options, Placement, RemotePath, Report,
    Transfer, Verb,
};
use adit_remote::{Login, Wait};
use adit_ssm::Account;
use indicatif::HumanBytes;
use serde::Serialize;

use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs};
use crate::console::Console;

/// Copy files and directories to or from an instance, sending only what differs
#[derive(clap::Args)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "the switches are independent"
)]
pub struct Args {
    /// Local paths, - for stdin, or [USER@]TARGET:PATH, where TARGET is an instance id, a Name tag, tag:KEY=VALUE, a private address, asg:NAME or ecs:CLUSTER/SERVICE. A relative PATH starts in the user's home. Write DIRECTORY/. to copy only a directory's contents
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<OsString>,

    /// [USER@]TARGET:PATH for an upload; a local path, or - for stdout, for a download. If it is a directory, the sources are copied into it
    destination: OsString,

    /// Copy directories recursively
    #[arg(short, long)]
    recursive: bool,

    /// Give the copies their sources' modes and modification times
    #[arg(short, long)]
    preserve: bool,

    /// Leave out what matches, and never delete it. A leading / anchors it at the source, and a trailing / means directories only. Repeatable
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,

    /// After copying, remove files from each destination directory that are not in its source
    #[arg(long, requires = "recursive")]
    delete: bool,

    /// List what would change, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Write into existing files, instead of renaming new ones over them
    #[arg(long)]
    inplace: bool,

    /// Print what was changed as one JSON object
    #[arg(long)]
    json: bool,

    /// The maximum number of sessions for a large copy
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SESSIONS, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=16))]
    sessions: usize,

    #[command(flatten)]
    session: SessionArgs,
}

/// A copy's sources and its destination.
enum Direction {
    Up(Vec<PathBuf>, RemotePath),
    Down(Vec<RemotePath>, PathBuf),
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let (login, direction) = self.direction()?;
        let options = self.options()?;
        if self.json && matches!(&direction, Direction::Down(_, path) if files::is_stdout(path)) {
            return Err(Error::usage("--json cannot share stdout with a file"));
        }
        let transfer = Transfer::new(self.sessions);
        let copy = async |account: &Account| {
            let wait = Wait::new(self.session.wait);
            let host = account.remote().host(&login, wait).await?;
            match &direction {
                Direction::Up(sources, path) => {
                    Box::pin(files::send(&host, sources, path, &options, &transfer)).await
                }
                Direction::Down(sources, path) => {
                    Box::pin(files::receive(&host, sources, path, &options, &transfer)).await
                }
            }
        };
        // A bar would run through a file that is written to the same terminal.
        let is_shown = io::stdout().is_terminal()
            && matches!(&direction, Direction::Down(_, path) if files::is_stdout(path));
        let work = async |account: &Account| {
            let report = tokio::select! {
                report = copy(account) => report?,
                never = show_progress(&transfer, console), if !is_shown => match never {},
            };
            self.show(&report, console).map(|()| Exit::Success)
        };
        self.session
            .supervise(console, OnSignal::Interrupt, work)
            .await
    }

    fn direction(&self) -> Result<(Login, Direction)> {
        let sources = self.sources.iter().map(|source| remote_side(source));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let (logins, paths): (Vec<Login>, Vec<RemotePath>) = sources.into_iter().flatten().unzip();
        match remote_side(&self.destination)? {
            Some((login, path)) if paths.is_empty() => {
                let has_wildcard = |source: &OsString| source.as_encoded_bytes().contains(&b'*');
                if cfg!(windows) && self.sources.iter().any(has_wildcard) {
                    return Err(Error::usage("adit does not expand wildcards, and nor does this shell")
                        .hint("In PowerShell, write (Get-Item *.txt). Or copy the directory with -r and --exclude."));
                }
                let sources = self.sources.iter().map(PathBuf::from).collect();
                Ok((login, Direction::Up(sources, path)))
            }
            None if paths.len() == self.sources.len() => {
                if logins.iter().any(|login| *login != logins[0]) {
                    return Err(Error::usage(
                        "all sources must have the same target and user",
                    ));
                }
                let destination = PathBuf::from(&self.destination);
                Ok((logins[0].clone(), Direction::Down(paths, destination)))
            }
            _ => Err(Error::usage("exactly one side must be TARGET:PATH")
                .hint("Write a local name that holds a colon as ./NAME.")),
        }
    }

    fn options(&self) -> Result<Options> {
        // On Windows a backslash stands between directories, and escapes nothing.
        let patterns = self
            .exclude
            .iter()
            .map(|pattern| pattern.replace(MAIN_SEPARATOR, "/"));
        let mut options = Options {
            recursive: self.recursive,
            exclude: Exclude::new(patterns)?,
            delete: self.delete,
            dry_run: self.dry_run,
            ..Options::default()
        };
        if self.preserve {
            options.modes = Modes::Preserve;
        }
        if self.inplace {
            options.placement = Placement::InPlace;
        }
        Ok(options)
    }

    /// Prints the JSON or a dry run's changes, and on a terminal the closing line.
    fn show(&self, report: &Report, console: &Console) -> Result<()> {
        console.clear_progress();
        let sent = report.count(Verb::Send);
        let deleted = report.count(Verb::Delete);
        if self.json {
            return console.json(&Summary {
                dry_run: self.dry_run,
                sent,
                skipped: report.skipped,
                deleted,
                bytes_sent: report.bytes,
                changes: report.changes.iter().map(Line::new).collect(),
            });
        }
        if self.dry_run {
            for Line { action, path } in report.changes.iter().map(Line::new) {
                let path = text::printable(&path).replace('\n', "\\n");
                console.data(format!("{action} {path}"))?;
            }
        }
        if io::stderr().is_terminal() {
            console.note(format!(
                "{}{sent} {} sent ({}), {} skipped, {deleted} deleted",
                if self.dry_run { "dry run: " } else { "" },
                if sent == 1 { "file" } else { "files" },
                HumanBytes(report.bytes),
                report.skipped
            ));
        }
        Ok(())
    }
}

/// What `--json` prints.
#[derive(Serialize)]
struct Summary<'a> {
    dry_run: bool,
    sent: usize,
    skipped: usize,
    deleted: usize,
    bytes_sent: u64,
    changes: Vec<Line<'a>>,
}

/// One change, as it is shown.
#[derive(Serialize)]
struct Line<'a> {
    action: &'static str,
    path: Cow<'a, str>,
}

impl<'a> Line<'a> {
    fn new(change: &'a Change) -> Self {
        Self {
            action: change.verb.name(),
            path: String::from_utf8_lossy(&change.path),
        }
    }
}

async fn show_progress(transfer: &Transfer, console: &Console) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        if let (done, total @ 1..) = transfer.progress() {
            console.bytes_done(done, total);
        }
    }
}

/// Returns the target and path in an argument, or `None` if it is local.
///
/// As for scp, a colon before any slash makes it remote. Three kinds of target hold a colon themselves.
pub fn remote_side(argument: &OsStr) -> Result<Option<(Login, RemotePath)>> {
    let bytes = argument.as_encoded_bytes();
    if cfg!(windows) && is_windows_path(bytes) {
        return Ok(None);
    }
    let colon_from =
        |start: usize| Some(start + bytes[start..].iter().position(|&byte| byte == b':')?);
    let Some(first) = colon_from(0).filter(|colon| *colon > 0 && !bytes[..*colon].contains(&b'/'))
    else {
        return Ok(None);
    };
    let end = match bytes[..first].rsplit(|&byte| byte == b'@').next() {
        Some(b"ecs") => colon_from(first + 1),
        // An instance may be named asg, and a path on it may hold a colon.
        Some(b"asg") => colon_from(first + 1).filter(|end| !bytes[first..*end].contains(&b'/')),
        Some(b"tag") => {
            let end_of_value = |colon: usize| {
                colon_from(colon + bytes[colon..].iter().position(|&byte| byte == b'=')?)
            };
            let next_tag = |colon: &usize| {
                let has_another = bytes[..*colon].ends_with(b",tag");
                end_of_value(*colon).filter(|_| has_another)
            };
            std::iter::successors(end_of_value(first), next_tag).last()
        }
        _ => None,
    };
    let end = end.unwrap_or(first);
    Ok(Some((
        String::from_utf8_lossy(&bytes[..end]).parse()?,
        RemotePath::new(&bytes[end + 1..])?,
    )))
}

/// Returns whether an argument's first colon follows a drive's letter or a backslash.
fn is_windows_path(argument: &[u8]) -> bool {
    let start = argument
        .split(|byte| *byte == b':')
        .next()
        .unwrap_or_default();
    matches!(start, [letter] if letter.is_ascii_alphabetic()) || start.contains(&b'\\')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_windows_a_drive_is_no_target() {
        for local in [r"C:\file", "c:/file", "D:file", r"\\?\C:\file", r".\web:a"] {
            assert!(is_windows_path(local.as_bytes()), "{local}");
        }
        for remote in [r"web:a\b", "root@c:/file", "db:/file", "1:a"] {
            assert!(!is_windows_path(remote.as_bytes()), "{remote}");
        }
    }

    #[test]
    fn the_target_ends_at_the_right_colon() {
        for (argument, expected) in [
            ("a.txt", None),
            ("./a:b", None),
            ("web-1:", Some(("web-1", "."))),
            ("root@web-1:/a:b", Some(("web-1", "/a:b"))),
            ("root@tag:aws:stack=x:/a", Some(("tag:aws:stack=x", "/a"))),
            ("tag:a=1,tag:b=2:c=d:e", Some(("tag:a=1,tag:b=2", "c=d:e"))),
            ("tag:a=1,tag:/b", Some(("tag:a=1,tag", "/b"))),
            ("asg:web:/a", Some(("asg:web", "/a"))),
            ("asg:/a:b", Some(("asg", "/a:b"))),
            ("ecs:c_t_r:~/a", Some(("ecs:c_t_r", "a"))),
        ] {
            let found = remote_side(argument.as_ref())
                .unwrap()
                .map(|(login, path)| (login.target.to_string(), path.to_string()));
            assert_eq!(
                found,
                expected.map(|(target, path)| (target.to_owned(), path.to_owned()))
            );
        }
    }
}
