//! What the tests share. Start from [`home::Home`]: every process is started through one.
//!
//! ```ignore
//! let home = Home::new();
//! home.adit(["--version"]).run().succeeds().says("adit");
//!
//! let workspace = Workspace::new(&home, Core::OpenTofu, r#"output "n" { value = 1 }"#);
//! workspace.apply().succeeds();
//! assert_eq!(workspace.output("n"), 1);
//! home.assert_no_adit_left();
//! ```

#![allow(dead_code, reason = "a toolbox, of which each test uses a part")]

pub mod aws;
pub mod command;
pub mod databases;
pub mod home;
pub mod leaks;
pub mod moto;
pub mod output;
pub mod ports;
pub mod postgres;
pub mod processes;
pub mod servers;
pub mod soak;
pub mod sql;
pub mod sshd;
pub mod terminal;
pub mod terraform;
pub mod tools;

use std::thread;
use std::time::{Duration, Instant};

/// Far longer than anything takes, even on a busy machine: only a hang reaches it.
pub const DEADLINE: Duration = Duration::from_mins(3);

/// Fails a test in an `as_root` module, which is ignored by default, when another user runs it.
#[track_caller]
pub fn assert_root() {
    assert!(
        rustix::process::geteuid().is_root(),
        "this test has to run as root"
    );
}

/// Waits until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let held = poll(DEADLINE, || condition().then_some(()));
    assert!(held.is_some(), "gave up waiting until {what}");
}

/// Calls `check` until it has an answer, or `limit` has passed.
pub fn poll<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let answer = check();
        if answer.is_some() || start.elapsed() > limit {
            return answer;
        }
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)),
        );
    }
}
