//! The command line: one module per command, each with its `Args` and its `run`.

mod aws_args;
mod connect;
mod cp;
mod doctor;
mod exec;
mod exit;
mod forward_spec;
mod generate;
mod install;
mod invoke;
mod ls;
mod proxy;
mod rotate;
mod selftest;
mod session_args;
mod shell;
mod ssh_config;
mod tunnel;

use std::ffi::OsString;
use std::process::ExitCode;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result};
use clap::{Parser, Subcommand};

pub use self::cp::remote_side;
use self::exit::{Codes, Exit};
use crate::console::Console;

const TARGETS: &str = "A TARGET is an id (i-…, mi-…), a Name tag, tag:Key=Value[,tag:Key=Value], a private address, asg:NAME or ecs:CLUSTER/SERVICE[/CONTAINER]. To run commands or copy files as another user, write USER@TARGET.";

/// Tunnels, commands and files over AWS Session Manager, at-most-once Lambda calls, safe password
/// changes, and a doctor for Terraform plugins.
#[derive(Parser)]
#[command(name = "adit", version, max_term_width = 100, after_help = TARGETS)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Install(install::Args),
    Ls(ls::Args),
    Tunnel(tunnel::Args),
    Connect(connect::Args),
    Proxy(proxy::Args),
    SshConfig(ssh_config::Args),
    Shell(shell::Args),
    Exec(exec::Args),
    Cp(cp::Args),
    Invoke(invoke::Args),
    Rotate(rotate::Args),
    Doctor(doctor::Args),
    Selftest(selftest::Args),
    Generate(generate::Args),
}

impl Command {
    async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        match self {
            Self::Install(args) => args.run(console),
            Self::Ls(args) => Box::pin(args.run(console)).await,
            Self::Tunnel(args) => Box::pin(args.run(console)).await,
            Self::Connect(args) => Box::pin(args.run(console)).await,
            Self::Proxy(args) => Box::pin(args.run(console)).await,
            Self::SshConfig(args) => args.run(console),
            Self::Shell(args) => Box::pin(args.run(console)).await,
            Self::Exec(args) => Box::pin(args.run(console)).await,
            Self::Cp(args) => Box::pin(args.run(console)).await,
            Self::Invoke(args) => Box::pin(args.run(console)).await,
            Self::Rotate(args) => Box::pin(args.run(console)).await,
            Self::Doctor(args) => Box::pin(args.run(console)).await,
            Self::Selftest(args) => Box::pin(args.run(console)).await,
            Self::Generate(args) => args.run(console),
        }
    }
}

/// Runs the command line.
pub fn main(arguments: &[OsString]) -> ExitCode {
    let codes = Codes::of(arguments);
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            // If stderr is closed there is nowhere to say so.
            let _ = error.print();
            if let Some(hint) = exec::hints::for_usage(arguments, &error) {
                Console::new().hint(hint);
            }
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
    let outcome = crate::runtime::block_on(cli.command.run(&console));
    console.clear_progress();
    outcome
        .unwrap_or_else(|error| {
            console.error(&error);
            codes.failure(&error)
        })
        .into()
}

/// Parses an argument. The error is whole text, since clap would show one without its hint.
fn parse<T: FromStr<Err = Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error| format!("{error:#}"))
}

fn duration(text: &str) -> Result<Duration, String> {
    adit_core::duration::parse(text).map_err(|error| format!("{error:#}"))
}

fn key_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
