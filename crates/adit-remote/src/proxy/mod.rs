//! A local port that leads to any host that an instance reaches: SOCKS5 and HTTP on one port.

mod allow;
#[cfg(test)]
mod exercise;
mod handshake;
#[cfg(test)]
mod tests;

use std::time::Duration;

use adit_core::{Error, ErrorKind, ExposeSecret, Result, SecretString};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

pub use self::allow::Pattern;
use self::handshake::{Gateway, Opened};
use crate::transport::Pipe;
use crate::tunnel::{Listen, Opening, Port, Service, finish, given_up, relay_noting};
use crate::{Context, Destinations, Remote, Target};

/// The user name that goes with a proxy's password.
pub const USERNAME: &str = "adit";

/// Where a proxy leads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proxy {
    pub target: Target,
    /// The destinations that it may connect to. An empty list allows all.
    pub allow: Vec<Pattern>,
    /// How long each connection waits for the instance.
    pub wait: Duration,
    /// Whether that wait is cut short when the target provably matches nothing.
    pub needs_existing_instance: bool,
}

impl Proxy {
    /// Binds the port. No session is started until a client names a destination.
    ///
    /// With a password, clients must log in as [`USERNAME`].
    pub async fn open(
        &self,
        remote: &Remote,
        listen: &Listen,
        password: Option<SecretString>,
    ) -> Result<Port> {
        let context = remote.context().uninterrupted();
        Port::open(listen, Server::new(self, remote, password), context).await
    }

    /// Describes where it leads, for messages.
    pub fn destination(&self) -> String {
        if self.allow.is_empty() {
            return format!("any host through {}", self.target);
        }
        format!("{} through {}", self.patterns(), self.target)
    }

    fn patterns(&self) -> String {
        let patterns: Vec<String> = self.allow.iter().map(Pattern::to_string).collect();
        patterns.join(", ")
    }
}

struct Server {
    proxy: Proxy,
    destinations: Destinations,
    password: Option<SecretString>,
    context: Context,
}

impl Server {
    fn new(proxy: &Proxy, remote: &Remote, password: Option<SecretString>) -> Self {
        let destinations = Destinations::new(remote, proxy.target.clone(), proxy.wait);
        Self {
            destinations: destinations.needing_existing_instance(proxy.needs_existing_instance),
            proxy: proxy.clone(),
            password,
            context: remote.context().uninterrupted(),
        }
    }

    async fn carry(&self, stream: &mut TcpStream, closing: &CancellationToken) -> Result<()> {
        let _ = stream.set_nodelay(true);
        let outcome = tokio::select! {
            outcome = Box::pin(handshake::negotiate(self, stream)) => outcome,
            () = given_up(closing) => return Ok(()),
        };
        let Some(Opened { mut pipe, early }) = outcome? else {
            finish(stream, closing).await;
            return Ok(());
        };
        // If this fails, the first read has the reason.
        let _ = pipe.write_all(&early).await;
        relay_noting(pipe, stream, closing, &mut Opening::default()).await
    }
}

impl Service for Server {
    fn destination(&self) -> String {
        let destination = self.proxy.destination();
        match self.password {
            Some(_) => format!("{destination}, given the password"),
            None => destination,
        }
    }

    fn serve<'a>(
        &'a self,
        mut stream: TcpStream,
        closing: &'a CancellationToken,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if let Err(error) = self.carry(&mut stream, closing).await {
                self.context.warn(&error);
            }
        })
    }
}

impl Gateway for Server {
    type Pipe = Box<dyn Pipe>;

    fn needs_login(&self) -> bool {
        self.password.is_some()
    }

    fn accepts(&self, username: &str, password: &str) -> bool {
        self.password.as_ref().is_none_or(|own| {
            let own = own.expose_secret().as_bytes();
            username == USERNAME && verify_slices_are_equal(own, password.as_bytes()).is_ok()
        })
    }

    async fn open(&self, host: &str, port: u16) -> Result<Self::Pipe> {
        let allow = &self.proxy.allow;
        if !allow.is_empty() && !allow.iter().any(|pattern| pattern.matches(host, port)) {
            let summary = format!("the proxy does not allow port {port} of {host:?}");
            return Err(Error::new(ErrorKind::Denied, summary)
                .detail(format!("It allows {}.", self.proxy.patterns()))
                .hint("Add it with --allow (in Terraform, `allow`)."));
        }
        self.destinations.open(host, port).await
    }

    fn warn(&self, warning: &Error) {
        self.context.warn(warning);
    }
}
