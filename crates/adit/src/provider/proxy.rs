//! `adit_proxy`.

use std::sync::Arc;

use adit_core::ErrorKind;
use adit_remote::proxy::{Pattern, USERNAME};
use adit_remote::tunnel::{Listen, Port, reachable};
use adit_remote::{Wait, random_hex};
use adit_tfplugin::{Attr, Diagnostic, Ephemeral, List, block};
use parking_lot::Mutex;

use super::Adit;
use super::support::{
    Call, Checked, Diagnose, LiveReporter, account, diagnostic, listen, listening_on, parse,
    reporter, required, wait,
};

const PASSWORD_BYTES: usize = 24;

block! {
    /// A SOCKS5 and HTTP proxy on one local port, which leads to any host that an instance reaches.
    ///
    /// The instance resolves the names, so a client checks each server's certificate under its real name. Clients
    /// need the password, which is made for this run. No session starts until one of them names a destination.
    pub struct Proxy {
        /// The instance, as [any target](../cli.md#targets). If several match, adit uses one that is online.
        target: String [required],
        /// The destinations that clients may reach, each as `HOST` or `HOST:PORT`. A host is a name, which may hold
        /// `*`, an address, or a network such as `10.0.0.0/16`. Default: all.
        allow: List<String> [optional],
        /// The address to listen on. Default `127.0.0.1`.
        local_host: String [optional, computed],
        /// The port to listen on. Default: any that is free.
        local_port: u16 [optional, computed],
        /// How long a connection waits for a booting instance. Default `"10m"`, or 10 seconds where EC2 says that a
        /// name or tag matches no instance at all.
        wait: String [optional],
        /// `socks5://USERNAME:PASSWORD@HOST:PORT`, for the `proxy_url` of the kubernetes and helm providers.
        url: String [computed, sensitive],
        /// The same URL with `http://`, for clients that need an HTTP proxy.
        http_url: String [computed, sensitive],
        /// The proxy's user name, for a client that does not accept it in the URL.
        username: String [computed],
        /// The proxy's password, which is generated for each run.
        password: String [computed, sensitive],
    }
}

impl Proxy {
    fn read(&self) -> Checked<Option<adit_remote::Proxy>> {
        if self
            .allow
            .known()
            .is_some_and(|patterns| patterns.iter().all(|each| !each.is_set()))
        {
            let detail = "It would allow nothing. Leave it out to allow every destination.";
            return Err(Diagnostic::error("allow is empty", detail).at("allow"));
        }
        let allow: adit_core::Result<Vec<Pattern>> =
            self.allow.items().map(|text| text.parse()).collect();
        let allow = allow.at("allow")?;
        let wait = wait(&self.wait)?;
        let target = parse(&self.target, "target", str::parse)?;
        Ok(target.map(|target| adit_remote::Proxy {
            target,
            allow,
            wait,
            needs_existing_instance: !self.wait.is_set(),
        }))
    }
}

impl Ephemeral<Adit> for Proxy {
    const NAME: &str = "adit_proxy";
    type Open = Port;

    fn validate(&self) -> Checked {
        listen(&self.local_host, &self.local_port)?;
        self.read().map(drop)
    }

    async fn open(&mut self, call: &Call) -> Checked<Option<Port>> {
        if !call.provider.is_configured() {
            return Ok(None);
        }
        let proxy = required(self.read()?, "target")?;
        let live = Arc::new(LiveReporter(reporter(call), Mutex::default()));
        let account = account(call).await?.reporting_to(live);
        // The password keeps other users out, and lets in a provider that runs as one.
        let listen = Listen {
            any_user: true,
            ..listen(&self.local_host, &self.local_port)?
        };
        let password = random_hex(PASSWORD_BYTES);
        let port = proxy
            .open(account.remote(), &listen, Some(password.clone().into()))
            .await
            .diagnose()?;
        // Terraform takes no more diagnostics once a client has failed, so the cause is given now.
        match Box::pin(account.await_connected(&proxy.target, Wait::none())).await {
            Ok(()) => {}
            Err(error) if matches!(error.kind(), ErrorKind::Usage | ErrorKind::Credentials) => {
                return Err(diagnostic(&error).at("target"));
            }
            Err(error) => {
                let warning = error.context(format!("cannot reach {} now", proxy.target));
                account.context().warn(&warning);
            }
        }

        listening_on(port.address(), &mut self.local_host, &mut self.local_port);
        let address = reachable(port.address());
        self.url = Attr::Known(format!("socks5://{USERNAME}:{password}@{address}"));
        self.http_url = Attr::Known(format!("http://{USERNAME}:{password}@{address}"));
        self.username = Attr::Known(USERNAME.to_owned());
        self.password = Attr::Known(password);
        Ok(Some(port))
    }

    async fn close(port: Port) -> Checked {
        port.close().await.diagnose()
    }
}
