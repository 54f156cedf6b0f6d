//! adit's front ends. They parse, call the crates below and render; no feature lives here.

mod cli;
mod console;
mod detach;
mod logging;
#[cfg(test)]
mod manual;
mod os;
mod plugin;
mod provider;
mod runtime;
mod verify;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

/// One binary with four faces, told apart by how it was started.
fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().collect();
    let name = arguments
        .first()
        .and_then(|path| Path::new(path).file_stem());
    let code = match arguments.get(1) {
        _ if name.is_some_and(|name| name.eq_ignore_ascii_case(plugin::NAME)) => {
            plugin::main(&arguments[1..])
        }
        Some(first) if first == detach::ARGUMENT => detach::child::main(),
        None if adit_tfplugin::is_plugin_launch() => provider::main(),
        _ => cli::main(&arguments),
    };
    console::messages::finish();
    code
}
