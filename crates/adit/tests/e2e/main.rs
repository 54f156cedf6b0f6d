//! Tests of the real binary, with real Terraform, OpenSSH and databases, against the sandbox.
//!
//! They are one program because each would otherwise link the AWS SDK again. Run them with `scripts/test`.

// This computer plays the instance, so it has to be Linux.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod api_log;
mod copy;
mod credentials;
mod day_two;
mod doctor;
mod exec;
mod fleet;
mod habits;
mod harness;
mod identities;
mod install;
mod lambda;
mod like_sshd;
mod long_apply;
mod messages;
mod official_tools;
mod password;
mod password_plans;
mod password_secrets;
mod policies;
mod provider_resources;
mod provider_ssh;
mod provider_tunnel;
mod reach;
mod release;
mod renewal;
mod sandbox;
mod scripts;
mod second_opinion;
mod selftest;
mod session_log;
mod shell;
mod stored;
mod streams;
mod support;
mod tunnel;
mod user_password;
mod web_proxies;
