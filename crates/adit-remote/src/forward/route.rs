//! Where a tunnel leads.

use std::time::Duration;

use adit_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::MOST_SESSIONS;
use crate::Target;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub target: Target,
    /// A host that the instance reaches, or `None` for the instance itself.
    pub host: Option<String>,
    pub port: u16,
    /// In place of AWS's own port forwarding documents.
    pub document: Option<String>,
    /// How many sessions to start with.
    pub sessions: usize,
    /// How long each connection waits for the instance.
    pub wait: Duration,
}

impl Route {
    pub fn new(target: Target, host: Option<String>, port: u16, wait: Duration) -> Self {
        Self {
            target,
            host,
            port,
            document: None,
            sessions: 1,
            wait,
        }
    }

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
            _ if !(1..=MOST_SESSIONS).contains(&self.sessions) => Err(Error::usage(format!(
                "sessions must be between 1 and {MOST_SESSIONS}"
            ))),
            _ => Ok(()),
        }
    }

    /// For messages.
    pub fn destination(&self) -> String {
        match self.remote_host() {
            Some(host) => format!("{host}:{} through {}", self.port, self.target),
            None => format!("port {} of {}", self.port, self.target),
        }
    }

    pub(super) fn remote_host(&self) -> Option<&str> {
        self.host.as_deref().filter(|host| *host != "localhost")
    }
}
