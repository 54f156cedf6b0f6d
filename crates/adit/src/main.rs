//! adit's front ends. They parse, call the crates below and render; no feature lives here.

mod cli;
mod logging;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main()
}
