//! What all of adit's crates share: [`Error`] with its hints, secrets and the [`Masker`] that hides
//! them, durations, text as people save it, and the [`Reporter`] that says what is being waited for.
//!
//! This crate knows nothing of AWS, Terraform or the terminal. It is internal to adit and offers no
//! stable interface.

mod backoff;
pub mod duration;
mod error;
mod mask;
mod report;
pub mod secret;
pub mod text;

pub use backoff::Backoff;
pub use error::{Cause, Effect, Error, ErrorKind, Result, chain};
pub use mask::{MaskedLines, Masker};
pub use report::{Reporter, SharedReporter, Silent};
pub use secrecy::{ExposeSecret, SecretString};
