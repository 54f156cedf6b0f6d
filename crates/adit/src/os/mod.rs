//! The calls that differ between systems. `unix` and `windows` offer the same names.

pub mod process;
pub mod signals;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

pub use self::system::{allow_many_connections, children, files, streams, terminal};
