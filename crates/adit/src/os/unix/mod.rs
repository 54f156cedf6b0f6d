//! Linux and macOS.

pub mod children;
pub mod files;
pub(super) mod signals;
pub mod streams;
pub mod terminal;

use rustix::process::{Resource, getrlimit, setrlimit};

/// Raises the limit on open files. Each connection is a descriptor, and the usual soft limit is 256 or 1,024.
pub fn allow_many_connections() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit
        .current
        .max(Some(limit.maximum.unwrap_or(u64::MAX).min(10_240)));
    let _ = setrlimit(Resource::Nofile, limit);
}
