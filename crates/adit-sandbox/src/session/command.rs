//! AWS-StartNonInteractiveCommand: no shell, no terminal and no stdin.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::link::{Input, Link, Outcome, READ_SIZE};
use super::terminal::{Utf8Filter, log};
use super::wire;

pub(super) async fn run(
    link: &Link,
    line: &str,
    separate_output: bool,
    mut input: Input,
) -> Outcome {
    let words = shlex::split(line).unwrap_or_default();
    let run_as = link.session.document.run_as.as_deref();
    let command = link.session.instance.session_command(&words, run_as).await;
    let child = command.and_then(|mut command| {
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    });
    let mut child = match child {
        Ok(child) => child,
        Err(error) => {
            // The code comes first, and the reason a second later.
            link.send(wire::EXIT_CODE, b"EXIT_CODE: 1").await;
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            link.send(
                wire::STDERR,
                format!("Unable to start command: {error}\n").as_bytes(),
            )
            .await;
            return Ok(());
        }
    };
    let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let signals = async {
        while let Some((kind, data)) = input.recv().await {
            for (byte, signal) in [(0x03, Signal::INT), (0x1c, Signal::QUIT)] {
                if let (wire::DATA, true, Some(id)) = (kind, data.contains(&byte), id) {
                    let _ = kill_process(id, signal);
                }
            }
        }
    };
    let output = async {
        if !separate_output {
            let output = child.wait_with_output().await?;
            let text = Utf8Filter::default().pass(&[output.stdout, output.stderr].concat());
            log(link, &text);
            for piece in text.chunks(READ_SIZE) {
                link.send_paced(piece).await;
            }
            return Ok(());
        }
        tokio::join!(
            relay(link, wire::DATA, child.stdout.take()),
            relay(link, wire::STDERR, child.stderr.take())
        );
        let code = child.wait().await?.code().unwrap_or(-1);
        link.send(wire::EXIT_CODE, format!("EXIT_CODE: {code}").as_bytes())
            .await;
        Ok(())
    };
    tokio::select! {
        () = signals => Ok(()),
        outcome = output => outcome.map_err(|error: std::io::Error| error.to_string()),
    }
}

/// A pause stops this output for good, with no gap in the sequence to show it.
async fn relay(link: &Link, kind: u32, pipe: Option<impl AsyncRead + Unpin>) -> Option<()> {
    let (mut pipe, mut buffer, mut filter) = (pipe?, [0; READ_SIZE], Utf8Filter::default());
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        if link.pauses() == 0 {
            let text = filter.pass(&buffer[..count]);
            log(link, &text);
            link.send(kind, &text).await;
        }
    }
    Some(())
}
