//! The command line: one module per command, each with its `Args` and its `run`.

mod aws_args;
mod console;
mod exit;
mod signals;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use adit_core::{Error, Result};
use clap::{Parser, Subcommand};

use self::console::Console;
use self::exit::{Codes, Exit};

/// Tunnels, commands and files over AWS Session Manager, at-most-once Lambda calls, safe password
/// changes, and a doctor for Terraform plugins.
#[derive(Parser)]
#[command(name = "adit", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

impl Command {
    async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        match self {}
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().collect();
    let codes = Codes::of(&arguments);
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) => {
            // If stderr is closed there is nowhere to say so.
            let _ = error.print();
            return if error.use_stderr() {
                codes.usage()
            } else {
                Exit::Success
            }
            .into();
        }
    };
    crate::logging::start("ADIT_LOG");
    let console = Arc::new(Console::new());
    let outcome = block_on(cli.command.run(&console));
    console.clear_progress();
    outcome
        .unwrap_or_else(|error| {
            console.error(&error);
            codes.failure(&error)
        })
        .into()
}

fn block_on(work: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Error::caused("cannot start", &error))?;
    let outcome = runtime.block_on(work);
    // A thread may be blocked on stdin for ever.
    runtime.shutdown_background();
    outcome
}
