//! `adit cp`.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result};
use adit_remote::files::{self, DEFAULT_SESSIONS, RemotePath, Transfer};
use adit_remote::{Login, Wait};
use adit_ssm::Account;

use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs};
use crate::console::Console;

/// Copy a file or directory to or from an instance
#[derive(clap::Args)]
pub struct Args {
    /// A local path, or TARGET:PATH. A relative PATH starts in the user's home
    source: OsString,

    /// The other of the two
    destination: OsString,

    /// Copy a directory and all that is in it
    #[arg(short, long)]
    recursive: bool,

    /// The most sessions that a large copy uses
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SESSIONS, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=16))]
    sessions: usize,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let (is_upload, (login, path)) =
            match (remote_side(&self.source)?, remote_side(&self.destination)?) {
                (None, Some(destination)) => (true, destination),
                (Some(source), None) => (false, source),
                _ => {
                    return Err(Error::usage("exactly one side must be TARGET:PATH")
                        .hint("Write a local name that holds a colon as ./NAME."));
                }
            };
        let transfer = Transfer::new(self.sessions);
        let copy = async |account: &Account| {
            let host = account
                .remote()
                .host(&login, Wait::new(self.session.wait))
                .await?;
            if is_upload {
                files::copy_to(
                    &host,
                    Path::new(&self.source),
                    &path,
                    self.recursive,
                    &transfer,
                )
                .await
            } else {
                files::copy_from(
                    &host,
                    &path,
                    Path::new(&self.destination),
                    self.recursive,
                    &transfer,
                )
                .await
            }
        };
        let work = async |account: &Account| {
            tokio::select! {
                copied = copy(account) => copied.map(|()| Exit::Success),
                never = show_progress(&transfer, console) => match never {},
            }
        };
        self.session
            .supervise(console, OnSignal::Interrupt, work)
            .await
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
/// As for scp, a colon before any slash makes it remote. Two kinds of target hold a colon themselves.
pub fn remote_side(argument: &OsStr) -> Result<Option<(Login, RemotePath)>> {
    let bytes = argument.as_bytes();
    let colon_from =
        |start: usize| Some(start + bytes[start..].iter().position(|&byte| byte == b':')?);
    let Some(first) = colon_from(0).filter(|colon| *colon > 0 && !bytes[..*colon].contains(&b'/'))
    else {
        return Ok(None);
    };
    let end = match bytes[..first].rsplit(|&byte| byte == b'@').next() {
        Some(b"ecs") => colon_from(first + 1),
        Some(b"tag") => bytes
            .iter()
            .position(|&byte| byte == b'=')
            .and_then(colon_from),
        _ => None,
    };
    let end = end.unwrap_or(first);
    Ok(Some((
        String::from_utf8_lossy(&bytes[..end]).parse()?,
        RemotePath::new(&bytes[end + 1..])?,
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_ends_at_the_right_colon() {
        for (argument, expected) in [
            ("a.txt", None),
            ("./a:b", None),
            ("web-1:", Some(("web-1", "."))),
            ("root@web-1:/a:b", Some(("web-1", "/a:b"))),
            ("root@tag:aws:stack=x:/a", Some(("tag:aws:stack=x", "/a"))),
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
