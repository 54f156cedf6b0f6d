#![no_main]

// By their paths, because the modules are private to their crate.
#[path = "../crates/adit-remote/src/proxy/exercise.rs"]
mod exercise;
#[path = "../crates/adit-remote/src/proxy/handshake/mod.rs"]
mod handshake;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| exercise::exercise(bytes));
