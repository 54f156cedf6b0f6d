//! Where a tunnel leads.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::Target;

/// The most sessions that one route may use, since each spends the account's quota.
pub const MAX_SESSIONS: usize = 16;

/// A destination, and how connections are to reach it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub target: Target,
    /// A host that the instance reaches, or `None` for the instance itself.
    pub host: Option<String>,
    pub port: u16,
    pub connections: Connections,
    /// A session document in place of the one that the transport would choose.
    pub document: Option<String>,
    /// How many sessions to start with.
    pub sessions: usize,
    /// A limit that it shares with other routes: each session beyond its first takes a permit.
    #[serde(skip)]
    pub spare_sessions: Option<Arc<Semaphore>>,
    /// How long each connection waits for the instance.
    pub wait: Duration,
    /// What the user calls the destination, such as `rds:orders`. With one, an instance serves only
    /// once it has shown that it can connect.
    pub name: Option<String>,
    /// Whether a stopped instance is started when no other serves.
    pub start_instance: bool,
    /// Whether the wait is cut short when the target provably matches nothing, booting or not.
    pub needs_existing_instance: bool,
}

impl Route {
    /// Creates a route for many connections, which starts with one session.
    pub fn new(target: Target, host: Option<String>, port: u16, wait: Duration) -> Self {
        Self {
            target,
            host,
            port,
            connections: Connections::Many,
            document: None,
            sessions: 1,
            spare_sessions: None,
            wait,
            name: None,
            start_instance: false,
            needs_existing_instance: false,
        }
    }

    /// Creates a route for one connection to a port of the instance itself, as ssh needs.
    pub fn single(target: Target, port: u16, wait: Duration) -> Self {
        Self {
            connections: Connections::One,
            ..Self::new(target, None, port, wait)
        }
    }

    /// Refuses a host, port or number of sessions that cannot work.
    pub fn validate(&self) -> Result<()> {
        let is_host = |host: &str| {
            (1..=253).contains(&host.len())
                && host
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c))
        };
        match self.host.as_deref() {
            Some(host) if !is_host(host) || host.matches(':').count() == 1 => Err(Error::usage(
                format!("{host:?} is not a host name or an address"),
            )
            .hint("Give the host alone, without a scheme or a port.")),
            _ if self.port == 0 => Err(Error::usage("the remote port must be between 1 and 65535")),
            _ if !(1..=MAX_SESSIONS).contains(&self.sessions) => Err(Error::usage(format!(
                "sessions must be between 1 and {MAX_SESSIONS}"
            ))),
            _ => Ok(()),
        }
    }

    /// Describes where the route leads, for messages.
    pub fn destination(&self) -> String {
        if let Some(name) = &self.name {
            return format!("{name} through {}", self.target);
        }
        match self.remote_host() {
            Some(host) => format!("{host}:{} through {}", self.port, self.target),
            None => format!("port {} of {}", self.port, self.target),
        }
    }

    /// Returns the host beyond the instance, if there is one.
    pub fn remote_host(&self) -> Option<&str> {
        self.host.as_deref().filter(|host| *host != "localhost")
    }
}

/// How many connections a [`Route`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Connections {
    /// One, which needs no sharing of a session.
    One,
    /// Any number, which share sessions.
    Many,
}
