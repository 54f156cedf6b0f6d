//! TCP connections through port sessions.
//!
//! A session carries one connection as it is ([`whole`]) or many in smux frames ([`Mux`]). A
//! route's sessions are kept in a pool, which grows under load.

mod hops;
mod mux;
mod pool;
mod stream;
mod whole;

use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, duration};

pub use self::mux::Mux;
pub(crate) use self::pool::Pool;
pub use self::whole::whole;

/// The document that forwards many connections to a port of the instance.
pub const PORT_DOCUMENT: &str = "AWS-StartPortForwardingSession";
const REMOTE_HOST_DOCUMENT: &str = "AWS-StartPortForwardingSessionToRemoteHost";
const SSH_DOCUMENT: &str = "AWS-StartSSHSession";

fn refusal(destination: &str) -> Error {
    Error::new(
        ErrorKind::Unreachable,
        format!("the instance could not connect to {destination}"),
    )
    .with_cause(Cause::Refused)
    .hint("Check that something listens there, and that security groups let the instance reach it.")
}

fn silence(destination: &str, waited: Duration) -> Error {
    let summary = format!(
        "the instance got no answer from {destination} in {}",
        duration::format(waited)
    );
    Error::new(ErrorKind::Unreachable, summary)
        .with_cause(Cause::Filtered)
        .detail("A security group or network ACL that forbids a connection drops it in silence.")
        .hint("Let the destination's security group admit the instance on that port, and check the route between their subnets.")
}
