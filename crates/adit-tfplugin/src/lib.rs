//! The provider's side of Terraform's and OpenTofu's plugin protocol, version 6.
//!
//! Declare a type's arguments with [`block!`], implement [`Resource`], [`DataSource`],
//! [`Ephemeral`] or [`Action`] for it, and hand it to a [`Server`]. This crate must never know of
//! AWS or of what adit does.
//! It is internal to adit and offers no stable interface.

mod action;
mod diagnostic;
mod grpc;
mod kinds;
mod listener;
mod messages;
#[cfg_attr(unix, path = "os/unix.rs")]
#[cfg_attr(windows, path = "os/windows.rs")]
mod os;
mod resource;
mod schema;
mod server;
mod tls;
mod typed;
pub mod value;

pub use action::{Action, Progress};
pub use diagnostic::{Diagnostic, Warnings};
pub use kinds::{Call, CreateError, DataSource, Ephemeral, Found, Outlook, Provider, Resource};
pub use listener::is_plugin_launch;
pub use schema::{Attribute, Block, Schema};
pub use server::{Kind, Server};
pub use typed::{Attr, List, Map, Typed, take_field};
