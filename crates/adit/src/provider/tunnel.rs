//! `adit_tunnel`.

use std::sync::Arc;

use adit_core::{Error, ErrorKind};
use adit_remote::tunnel::Listen;
use adit_remote::{Forward, Route, Target};
use adit_ssm::Account;
use adit_ssm::destination::{Destination, Server};
use adit_tfplugin::{Attr, DataSource, Diagnostic, Ephemeral, block};
use parking_lot::Mutex;

use super::Adit;
use super::support::{
    Call, Checked, Diagnose, LiveReporter, account, at_most_one, listen, listening_on, parse,
    reporter, required, wait,
};
use crate::detach::{self, Life, Listening, Order, Ports};

block! {
    /// A local port that leads to a port of an instance, to a host that the instance reaches, or to a
    /// database, cache or cluster by its name.
    ///
    /// When it opens, it tests the destination with one empty connection. If the instance cannot be reached or the port refuses
    /// the connection, adit warns with the cause, and later connections wait for the instance.
    ///
    /// Prefer the ephemeral resource. The data source is for Terraform before 1.10, and is not read when a saved plan is applied.
    pub struct Tunnel {
        /// The instance, as [any target](../cli.md#targets). With `remote_host` or `destination`, it may match several, and
        /// adit uses one that is online. With `destination` it may be left out: adit then chooses an instance in that VPC which can
        /// connect, and prefers one tagged `adit:jump`.
        target: String [optional],
        /// `rds:NAME`, `elasticache:NAME` or `eks:NAME`, in place of `remote_host` and `remote_port`.
        destination: String [optional],
        /// The port to connect to. With `destination`, adit sets it.
        remote_port: u16 [optional, computed],
        /// A host that the instance reaches. Default: the instance itself. With `destination`, adit sets it to the
        /// name on the server's certificate.
        remote_host: String [optional, computed],
        /// Start a stopped instance if no running one can be used. **A plan starts it too**, since a plan opens the
        /// tunnel. It is left running.
        start_instance: bool [optional],
        /// The address to listen on. Default `127.0.0.1`.
        local_host: String [optional, computed],
        /// The port to listen on. Default: any that is free.
        local_port: u16 [optional, computed],
        /// Let other users of this computer connect. On Linux they are otherwise refused, except root.
        any_user: bool [optional],
        /// How many sessions to start with. More are added when all are busy, up to 16. Default 1.
        sessions: u8 [optional],
        /// A session document in place of AWS's own for port forwarding.
        document: String [optional],
        /// How long a connection waits for a booting instance. Default `"10m"`, or 10 seconds where EC2 says that a
        /// name or tag matches no instance at all.
        wait: String [optional],
        /// The instance that the tunnel goes through, or null if none could be reached when it opened.
        instance_id: String [computed],
    }
}

impl Tunnel {
    fn check(&self) -> Checked {
        self.listen()?;
        let has_destination = self.destination()?.is_some();
        for other in [
            ("remote_host", self.remote_host.known().is_some()),
            ("remote_port", self.remote_port.known().is_some()),
        ] {
            at_most_one(&[("destination", has_destination), other])?;
        }
        for (name, is_set) in [
            ("target", self.target.is_set()),
            ("remote_port", self.remote_port.is_set()),
        ] {
            if !is_set && !self.destination.is_set() {
                let detail =
                    "Give target and remote_port, or a destination such as \"rds:orders\".";
                return Err(Diagnostic::error(format!("{name} is missing"), detail).at(name));
            }
        }
        self.route_to_port().map(drop)
    }

    fn destination(&self) -> Checked<Option<Destination>> {
        parse(&self.destination, "destination", str::parse)
    }

    fn target(&self) -> Checked<Option<Target>> {
        parse(&self.target, "target", str::parse)
    }

    fn route_to_port(&self) -> Checked<Option<Route>> {
        let wait = wait(&self.wait)?;
        let Some((target, port)) = self.target()?.zip(self.remote_port.cloned()) else {
            return Ok(None);
        };
        let route = Route::new(target, self.remote_host.cloned(), port, wait);
        self.with_options(route).map(Some)
    }

    async fn route(&self, account: &Account) -> Checked<Route> {
        self.check()?;
        let Some(destination) = self.destination()? else {
            return required(self.route_to_port()?, "target");
        };
        let server = find(&destination, account).await?;
        let route = destination.route(account, &server, self.target()?, wait(&self.wait)?);
        self.with_options(route.await.at("destination")?)
    }

    fn with_options(&self, route: Route) -> Checked<Route> {
        let route = Route {
            document: self.document.cloned(),
            sessions: self.sessions.cloned().unwrap_or(1).into(),
            start_instance: self.start_instance == Attr::Known(true),
            needs_existing_instance: !self.wait.is_set(),
            ..route
        };
        route.validate().diagnose().map(|()| route)
    }

    fn listen(&self) -> Checked<Listen> {
        Ok(Listen {
            any_user: self.any_user == Attr::Known(true),
            ..listen(&self.local_host, &self.local_port)?
        })
    }

    fn set_results(&mut self, route: &Route, listening: &Listening) {
        listening_on(
            listening.address,
            &mut self.local_host,
            &mut self.local_port,
        );
        self.remote_host = route.host.clone().into();
        self.remote_port = Attr::Known(route.port);
        self.instance_id = listening.instance.as_ref().map(ToString::to_string).into();
    }
}

/// Looks a destination up, for an argument named `destination`.
pub(super) async fn find(destination: &Destination, account: &Account) -> Checked<Server> {
    let advise = |error: Error| {
        match error.kind() {
        ErrorKind::NotFound => error.hint(
            "If this configuration creates it, write the destination with a value that is unknown until then: \
             the `id` of a cluster or a cache, or the `arn` of an aws_db_instance.",
        ),
        _ => error,
    }
    };
    let found = Box::pin(destination.find(account.aws())).await;
    found.map_err(advise).at("destination")
}

impl Ephemeral<Adit> for Tunnel {
    const NAME: &str = "adit_tunnel";
    type Open = adit_remote::Tunnel;

    fn validate(&self) -> Checked {
        self.check()
    }

    async fn open(&mut self, call: &Call) -> Checked<Option<Self::Open>> {
        if !call.provider.is_configured() {
            return Ok(None);
        }
        let live = Arc::new(LiveReporter(reporter(call), Mutex::default()));
        let account = account(call).await?.reporting_to(live);
        let route = self.route(&account).await?;
        let forward = Forward::new(account.remote(), route).diagnose()?;
        let tunnel = adit_remote::Tunnel::open(&self.listen()?, forward)
            .await
            .diagnose()?;
        tunnel.forward().try_quickly().await.diagnose()?;
        let listening = Listening {
            address: tunnel.address(),
            instance: tunnel.forward().instance(),
        };
        self.set_results(tunnel.forward().route(), &listening);
        Ok(Some(tunnel))
    }

    async fn close(tunnel: Self::Open) -> Checked {
        tunnel.close().await.diagnose()
    }
}

impl DataSource<Adit> for Tunnel {
    const NAME: &str = "adit_tunnel";

    fn validate(&self) -> Checked {
        self.check()
    }

    async fn read(&mut self, call: &Call) -> Checked {
        let terraform = detach::terraform_above().map(|core| core.id);
        let terraform = terraform
            .or_else(crate::os::children::parent_id)
            .unwrap_or(1);
        let account = account(call).await?;
        let route = self.route(&account).await?;
        let order = Order {
            ports: Ports {
                forwards: vec![(self.listen()?, route.clone())],
                proxy: None,
            },
            life: Life::With(terraform),
            must_connect: false,
        };
        let running = detach::start(&account, order, &*reporter(call))
            .await
            .diagnose()?;
        for listening in &running.listening {
            self.set_results(&route, listening);
        }
        Ok(())
    }
}
