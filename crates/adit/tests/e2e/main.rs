//! Tests of the real binary, with real Terraform, OpenSSH and databases, against the sandbox.
//!
//! They are one program because each would otherwise link the AWS SDK again. Run them with `scripts/test`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod harness;
mod support;
