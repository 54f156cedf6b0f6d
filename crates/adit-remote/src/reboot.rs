//! Rebooting an instance, and knowing that it is back.

use std::time::Duration;

use adit_core::{Effect, Error, ErrorKind, Masker, Result};

use crate::command::Task;
use crate::{Capture, Command, Host, Streams, Wait};

const STEP_TIMEOUT: Duration = Duration::from_mins(1);
/// An instance that is going down may kill `reboot` itself.
const KILLED_BY_SIGNAL: u8 = 128;

/// Asks the host to reboot, once, and returns when it answers with another boot id.
pub async fn reboot(host: &Host, timeout: Duration) -> Result<()> {
    let instance = host.instance();
    let before = boot_id(host).await?;
    match run(host, Task::Reboot).await {
        Ok((0 | KILLED_BY_SIGNAL.., _)) => {}
        Ok((status, said)) => {
            return Err(
                Error::failed(format!("cannot reboot {instance}: exit code {status}"))
                    .detail(said)
                    .hint("The user needs to be root, or to be allowed sudo without a password."),
            );
        }
        // The session may go down before the answer comes.
        Err(error) if error.effect() != Effect::None && error.kind() == ErrorKind::Failed => {}
        Err(error) => return Err(error),
    }
    let wait = Wait::new(timeout);
    let host = host.with_wait(wait);
    let mut retries = wait.retries(host.context());
    loop {
        let problem = match boot_id(&host).await {
            Ok(now) if now != before => return Ok(()),
            Ok(_) => Error::failed("it is still running with its old boot id"),
            Err(error) => error,
        };
        if matches!(
            problem.kind(),
            ErrorKind::Denied | ErrorKind::Credentials | ErrorKind::Interrupted
        ) {
            return Err(problem);
        }
        let problem = problem.context(format!("{instance} did not come back from its reboot"));
        retries
            .pause(&format!("{instance} to reboot"), problem)
            .await?;
    }
}

async fn boot_id(host: &Host) -> Result<String> {
    match run(host, Task::ReadBootId).await? {
        (0, id) if !id.is_empty() => Ok(id),
        (_, said) => Err(
            Error::failed(format!("cannot read the boot id of {}", host.instance())).detail(said),
        ),
    }
}

/// Returns the task's exit status and the last lines that it printed.
async fn run(host: &Host, task: Task) -> Result<(u8, String)> {
    let command = Command::task(task)
        .merge_output()
        .timeout(Some(STEP_TIMEOUT));
    let mut output = Capture::new(4096, &Masker::default());
    let streams = Streams {
        stdin: &mut tokio::io::empty(),
        stdout: &mut output,
        stderr: &mut tokio::io::sink(),
    };
    let status = host.run(&command, streams).await?;
    Ok((status, output.finish().last_lines(5)))
}
