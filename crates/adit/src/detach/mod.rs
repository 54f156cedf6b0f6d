//! Tunnels in a process of their own, for Terraform before 1.10: it shuts a provider down just
//! before the provisioner that needs its tunnel starts.

pub mod child;
mod ports;

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use adit_aws::Handover;
use adit_core::{Error, Reporter, Result};
use adit_doctor::is_terraform;
use adit_ssm::{Account, Settings};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

pub use self::ports::{Listening, Ports};
use crate::os;
use crate::os::process::Process;

/// The argument that makes this program the detached process.
pub const ARGUMENT: &str = "--serve-detached-tunnel";

/// The tunnels that the detached process is to open.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub ports: Ports,
    pub life: Life,
    /// Whether an instance that cannot be reached now is an error, or only a warning.
    pub must_connect: bool,
}

/// How long the detached process lives.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Life {
    /// As long as this process.
    With(u32),
    UntilIdle(Duration),
}

/// A detached process whose tunnels are open.
#[derive(Serialize, Deserialize)]
pub struct Running {
    pub pid: u32,
    pub listening: Vec<Listening>,
}

/// All that the child is told. It goes through a pipe, so that the credentials are in no argument or variable.
#[derive(Serialize, Deserialize)]
struct Briefing {
    aws: Handover,
    settings: Settings,
    order: Order,
    claim: Option<PathBuf>,
}

/// What the detached process tells its parent, a line at a time.
#[derive(Serialize, Deserialize)]
enum News {
    Progress(String),
    Note(String),
    Warning(Error),
    Ready(Running),
    Failed(Error),
}

/// Returns the nearest Terraform or OpenTofu above this process.
pub fn terraform_above() -> Option<Process> {
    os::process::ancestors().find(|process| process.names.iter().any(|name| is_terraform(name)))
}

/// Starts the detached process, and returns once its tunnels work.
///
/// The child holds none of this process's descriptors.
pub async fn start(account: &Account, order: Order, reporter: &dyn Reporter) -> Result<Running> {
    let claim = claim_path(account, &order);
    if let Some(running) = claim.as_ref().and_then(already_running) {
        return Ok(running);
    }
    let failed =
        |error: &dyn std::error::Error| Error::caused("cannot start the tunnel's process", error);
    let briefing = Briefing {
        aws: account.aws().hand_over().await?,
        settings: account.sessions().settings().clone(),
        order,
        claim,
    };
    let briefing = serde_json::to_vec(&briefing).map_err(|error| failed(&error))?;

    let program = std::env::current_exe().map_err(|error| failed(&error))?;
    let mut command = tokio::process::Command::new(program);
    os::children::detach(&mut command);
    command
        .arg(ARGUMENT)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().map_err(|error| failed(&error))?;
    // The pipe stays open until the tunnel is ready: its end tells the child that nobody is waiting.
    if let Some((stdin, stdout)) = child.stdin.as_mut().zip(child.stdout.take()) {
        stdin
            .write_all(&[&briefing[..], b"\n"].concat())
            .await
            .map_err(|error| failed(&error))?;
        let mut lines = BufReader::new(stdout).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            match serde_json::from_str(&line).map_err(|error| failed(&error))? {
                News::Progress(message) => reporter.progress(&message),
                News::Note(message) => reporter.note(&message),
                News::Warning(warning) => reporter.warn(&warning),
                News::Ready(running) => return Ok(running),
                News::Failed(error) => return Err(error),
            }
        }
    }
    Err(Error::failed("the tunnel's process ended without a word"))
}

/// Returns the file by which the child claims its fixed ports for this run.
///
/// One run may read a data source twice, and the second time its fixed port is taken. So the child
/// keeps a locked file whose name stands for the run and the tunnel.
fn claim_path(account: &Account, order: &Order) -> Option<PathBuf> {
    let Life::With(owner) = order.life else {
        return None;
    };
    if !order.ports.has_fixed_port() {
        return None;
    }
    let key = serde_json::to_vec(&(account.aws().region(), &order.ports)).ok()?;
    let digest = adit_remote::files::sha256(&key[..]).ok()?;
    Some(std::env::temp_dir().join(format!("adit-tunnel-{owner}-{}", &digest[..16])))
}

fn already_running(claim: &PathBuf) -> Option<Running> {
    let is_own = claim
        .symlink_metadata()
        .is_ok_and(|found| found.is_file() && os::files::is_own(&found));
    let file = File::open(claim)
        .ok()
        .filter(|file| is_own && file.try_lock().is_err())?;
    serde_json::from_reader(file).ok()
}
