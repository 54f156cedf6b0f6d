//! The detached process.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use adit_aws::Aws;
use adit_core::{Error, Reporter, Result};
use adit_remote::tunnel::Port;
use adit_ssm::Account;
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Briefing, Life, News, Running};
use crate::os;
use crate::os::signals::StopSignals;

/// Windows can only list all processes at once, which takes far longer than asking for one.
const CHECK_INTERVAL: Duration = Duration::from_millis(if cfg!(windows) { 500 } else { 50 });

/// Runs the detached process.
pub fn main() -> ExitCode {
    os::children::leave_terminal();
    os::allow_many_connections();
    match crate::runtime::block_on(run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell(&News::Failed(error));
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let mut from_parent = BufReader::new(tokio::io::stdin()).lines();
    let line = from_parent
        .next_line()
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    let Briefing {
        aws,
        settings,
        order,
        claim,
    } = serde_json::from_str(&line)
        .map_err(|_| Error::usage("this argument is for adit's own use"))?;
    let account = Account::new(Aws::take_over(aws).await?, settings, Arc::new(Parent))?;
    let serve = async {
        let (ports, listening) = tokio::select! {
            opened = order.ports.open(account.remote(), order.must_connect) => opened?,
            _ = from_parent.next_line() => return Ok(()),
        };
        let running = Running {
            pid: std::process::id(),
            listening,
        };
        let claim = claim.and_then(|path| hold(&path, &running));
        tell(&News::Ready(running));
        while match order.life {
            Life::With(owner) => os::process::is_running(owner),
            Life::UntilIdle(limit) => ports.iter().any(|port| port.idle_time() < limit),
        } {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
        drop(claim);
        futures_util::future::try_join_all(ports.into_iter().map(Port::close))
            .await
            .map(drop)
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        _ = signals.next() => Ok(()),
    };
    account.shutdown().await;
    outcome
}

/// Writes and locks the claim. Dropping the file removes it.
fn hold(path: &Path, running: &Running) -> Option<NamedTempFile> {
    let file = tempfile::Builder::new()
        .prefix(path.file_name()?)
        .rand_bytes(0)
        .tempfile_in(path.parent()?)
        .ok()?;
    serde_json::to_writer(&file, running).ok()?;
    // On Windows an exclusive lock would keep others from reading it.
    file.as_file().lock_shared().ok().map(|()| file)
}

struct Parent;

impl Reporter for Parent {
    fn progress(&self, message: &str) {
        tell(&News::Progress(message.to_owned()));
    }

    fn note(&self, message: &str) {
        tell(&News::Note(message.to_owned()));
    }

    fn warn(&self, warning: &Error) {
        tell(&News::Warning(warning.clone()));
    }
}

/// Writes a line to the parent. Once the tunnel is ready nobody listens, and the write fails.
fn tell(news: &News) {
    let _ = serde_json::to_writer(io::stdout(), news).map(|()| writeln!(io::stdout()));
}
