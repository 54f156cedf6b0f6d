//! adit-remote through its public interface, on the `Local` transport: no SDK, sandbox or pacing.

// This computer plays the instance, so it has to be Linux.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod commands;
mod copies;
mod repeated_input;
mod ssh;
mod stopping;
mod support;
mod sync;
mod tunnels;
