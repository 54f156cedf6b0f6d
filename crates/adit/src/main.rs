//! adit's front ends. They parse, call the crates below and render; no feature lives here.

#![allow(
    unused,
    unreachable_code,
    clippy::unused_async,
    reason = "no command exists yet"
)]

mod cli;
mod logging;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main()
}
