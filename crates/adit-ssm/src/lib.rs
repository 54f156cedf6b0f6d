//! adit's transport over AWS Systems Manager: sessions, their pools, look-up and Run Command.
//!
//! Start at [`Account`], then [`Sessions`], which implements [`adit_remote::Transport`]. This crate
//! must never know how a command or a file travels inside a session, nor whether Terraform or the
//! command line is calling. It is internal to adit and offers no stable interface.

mod account;
mod api;
mod aws;
pub mod destination;
pub mod diagnose;
mod instance;
mod lookup;
pub mod port;
pub mod run_command;
pub mod session;
mod sessions;
mod settings;
mod similar;
pub mod terminal;

pub use crate::account::Account;
pub use crate::instance::{Container, Instance, Presence};
pub use crate::sessions::Sessions;
pub use crate::settings::Settings;

#[cfg(test)]
mod tests;
