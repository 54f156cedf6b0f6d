use std::net::SocketAddr;
use std::sync::Arc;

use adit_remote::tunnel::{Listen, reachable};
use adit_remote::{Forward, Route, Target};
use adit_tfplugin::{Attr, DataSource, Diagnostic, Ephemeral, block};
use parking_lot::Mutex;

use super::Adit;
use super::support::{
    Call, Checked, Diagnose, LiveReporter, account, parse, reporter, required, wait,
};
use crate::detach::{self, Life, Order};

block! {
    /// A local port that leads to a port of an instance, or to a host that the instance reaches.
    ///
    /// It never stalls a plan: an instance that cannot be reached now is a warning, and connections
    /// then wait for it. Use the ephemeral resource. The data source is for Terraform before 1.10, and
    /// is not read when a saved plan is applied.
    pub struct Tunnel {
        /// An instance id, a Name tag, or `tag:Key=Value`. With `remote_host`, any match that is online serves.
        target: String [required],
        /// The port to reach.
        remote_port: u16 [required],
        /// A host that the instance reaches. Default: the instance itself.
        remote_host: String [optional],
        /// The address to listen on. Default `127.0.0.1`.
        local_host: String [optional, computed],
        /// The port to listen on. Default: any that is free.
        local_port: u16 [optional, computed],
        /// Let other users of this computer connect. On Linux they are otherwise refused, except root.
        any_user: bool [optional],
        /// How many sessions to start with. More are added while all move bulk data, up to 16. Default 1.
        sessions: u8 [optional],
        /// A session document in place of AWS's own for port forwarding.
        document: String [optional],
        /// How long a connection waits for a booting instance. Default `"10m"`.
        wait: String [optional],
    }
}

impl Tunnel {
    fn route(&self) -> Checked<Option<Route>> {
        let target = parse(&self.target, "target", str::parse::<Target>)?;
        let wait = wait(&self.wait)?;
        let Some((target, port)) = target.zip(self.remote_port.cloned()) else {
            return Ok(None);
        };
        let route = Route::new(target, self.remote_host.cloned(), port, wait);
        let route = Route {
            document: self.document.cloned(),
            sessions: self.sessions.cloned().unwrap_or(1).into(),
            ..route
        };
        route.validate().diagnose().map(|()| Some(route))
    }

    fn listen(&self) -> Listen {
        Listen {
            host: self.local_host.cloned().unwrap_or(Listen::default().host),
            port: self.local_port.cloned().unwrap_or(0),
            any_user: self.any_user == Attr::Known(true),
        }
    }

    fn check(&self) -> Checked {
        if self.local_port == Attr::Known(0) {
            // Terraform would not let the result differ from the argument.
            return Err(Diagnostic::error(
                "local_port must not be 0",
                "Leave it out, or set it to null, to get a free port.",
            )
            .at("local_port"));
        }
        self.route().map(drop)
    }

    fn listening_on(&mut self, address: SocketAddr) {
        self.local_host = Attr::Known(
            self.local_host
                .cloned()
                .unwrap_or_else(|| reachable(address).ip().to_string()),
        );
        self.local_port = Attr::Known(address.port());
    }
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
        let forward = Forward::new(
            &account(call).await?.remote().reporting_to(live),
            required(self.route()?, "target")?,
        )
        .diagnose()?;
        let tunnel = adit_remote::Tunnel::open(&self.listen(), forward)
            .await
            .diagnose()?;
        tunnel.forward().try_quickly().await.diagnose()?;
        self.listening_on(tunnel.address());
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
        let terraform = detach::terraform_above()
            .unwrap_or_else(|| std::os::unix::process::parent_id().cast_signed());
        let order = Order {
            forwards: vec![(self.listen(), required(self.route()?, "target")?)],
            life: Life::With(terraform),
            must_connect: false,
        };
        let running = detach::start(&account(call).await?, order, &*reporter(call))
            .await
            .diagnose()?;
        running
            .addresses
            .into_iter()
            .for_each(|address| self.listening_on(address));
        Ok(())
    }
}
