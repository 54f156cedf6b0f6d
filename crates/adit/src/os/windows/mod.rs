//! Windows.

pub mod children;
pub mod files;
pub(super) mod signals;
pub mod streams;
pub mod terminal;

/// Does nothing, since Windows has no limit on open sockets to raise.
pub fn allow_many_connections() {}
