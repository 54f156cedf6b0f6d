//! adit's front ends. They parse, call the crates below and render; no feature lives here.

mod cli;
mod detach;
mod logging;
#[cfg(test)]
mod manual;
mod platform;
mod plugin;
mod provider;
mod verify;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use adit_core::{Error, Result};

/// One binary with four faces, told apart by how it was started.
fn main() -> ExitCode {
    platform::guard_name_lookup();
    let arguments: Vec<OsString> = env::args_os().collect();
    let name = arguments
        .first()
        .and_then(|path| Path::new(path).file_name());
    match arguments.get(1) {
        _ if name.is_some_and(|name| name == plugin::NAME) => plugin::main(&arguments[1..]),
        Some(first) if first == detach::ARGUMENT => detach::child::main(),
        None if adit_tfplugin::is_plugin_launch() => provider::main(),
        _ => cli::main(&arguments),
    }
}

/// One thread is enough: a session moves under a megabyte a second.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.map_err(|error| Error::caused("cannot start", &error))?;
    let outcome = runtime.block_on(Box::pin(work));
    // A thread may be blocked on stdin for ever.
    runtime.shutdown_background();
    outcome
}
