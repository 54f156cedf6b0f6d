//! Work on other machines: tunnels, commands, files, shells, fleets and the SSH front.
//!
//! Start at [`Remote`], then [`Host`] and [`Tunnel`]. This crate must never know AWS, nor whether
//! Terraform or the command line is calling: it reaches machines through a [`Transport`]. It is
//! internal to adit and offers no stable interface.

mod capture;
mod command;
mod context;
pub mod destinations;
mod exit_mark;
pub mod files;
mod filesystem;
pub mod fleet;
mod forward;
mod host;
mod os;
pub mod posix;
pub mod proxy;
mod reboot;
pub mod relay;
mod remote;
mod runner;
pub mod shell;
pub mod ssh;
mod target;
pub mod transport;
pub mod tunnel;
mod wait;

pub use crate::capture::{Capture, Captured};
pub use crate::command::{Command, Streams, never_started};
pub use crate::context::Context;
pub use crate::destinations::Destinations;
pub use crate::forward::Forward;
pub use crate::host::Host;
pub use crate::proxy::Proxy;
pub use crate::reboot::reboot;
pub use crate::remote::Remote;
pub use crate::runner::terminal::{Mode, TerminalSettings};
pub use crate::target::{ContainerName, InstanceId, Login, Target};
pub use crate::transport::{Route, Transport};
pub use crate::tunnel::Tunnel;
pub use crate::wait::{Retries, Wait};

/// Returns `bytes` random bytes in hexadecimal, fit for a password or a name that nobody can guess.
pub fn random_hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut random).expect("the system has randomness");
    hex::encode(random)
}
