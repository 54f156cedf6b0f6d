//! Why a Terraform plugin will not start, or a run hangs.
//!
//! Start at [`examine`], [`read_log`] and [`find_hang`], which each give a [`Report`]. This crate
//! reads files, logs and `/proc`. It must never run what it inspects, and has no network. It is
//! internal to adit and offers no stable interface.

mod arguments;
mod blob;
mod cause;
mod confirm;
mod cures;
mod elf;
mod format;
mod hang;
mod host;
mod image;
mod loader;
mod lock;
mod log;
mod nested;
mod os;
mod places;
mod proc;
mod program;
mod report;
mod scripts;
mod survey;
mod system;
mod user_folder;
mod walk;

pub use cause::Cause;
pub use confirm::confirm;
pub use hang::{find_hang, is_terraform};
pub use log::read_log;
pub use report::{Certainty, Finding, Report, Role};
pub use survey::examine;
pub use system::System;
pub use user_folder::UserFolder;

/// Returns this platform as Terraform names it, such as `linux_amd64`.
pub fn platform() -> String {
    format::Platform::host().to_string()
}

/// Decodes `bytes` as an executable, with all that is nested in it. For fuzzing.
pub fn examine_bytes(bytes: &[u8]) -> Report {
    let mut report = Report::default();
    program::check(
        &program::Program::new("input".to_owned(), blob::Blob::from(bytes.to_vec())),
        &System::host(),
        &mut report,
    );
    report
}
