//! `adit tunnel`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result, duration};
use adit_remote::proxy::Pattern;
use adit_remote::tunnel::{Port, reachable};
use adit_remote::{Proxy, Route, Target, Wait};
use adit_ssm::Account;
use futures_util::future::try_join_all;
use serde_json::json;

use super::exit::Exit;
use super::forward_spec::{FarEnd, ForwardSpec, NearEnd};
use super::session_args::SessionArgs;
use crate::console::Console;
use crate::detach::{self, Life, Listening, Order, Ports};
use crate::os;
use crate::os::children::{Child, KILL_COMMAND};
use crate::os::signals::StopSignals;

const OUTSIDE_THE_PROXY: &str = "The command gets it as ALL_PROXY. AWS's SDKs, the aws CLI and adit take a proxy \
                                 from HTTPS_PROXY instead, so calls to AWS stay outside it.";

/// Forward local ports to an instance, to hosts that it reaches, or to its whole VPC
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("ports").required(true).multiple(true))]
#[expect(clippy::struct_excessive_bools, reason = "the flags are independent")]
pub struct Args {
    /// The instance to go through: an instance id, a Name tag, tag:KEY=VALUE, a private address, asg:NAME or ecs:CLUSTER/SERVICE. If every -L names a DESTINATION, adit can choose one in its VPC
    #[arg(value_parser = super::parse::<Target>)]
    target: Option<Target>,

    /// [[BIND:]PORT:][HOST:]REMOTE_PORT, or [[BIND:]PORT:]DESTINATION with rds:NAME, elasticache:NAME or eks:NAME.
    /// Without PORT, or with 0, adit picks a free port. Repeatable
    #[arg(short = 'L', value_name = "FORWARD", group = "ports", value_parser = super::parse::<ForwardSpec>)]
    forwards: Vec<ForwardSpec>,

    /// Serve SOCKS5 and HTTP on this port, as a proxy to any host that the instance reaches
    #[arg(short = 'D', value_name = "[BIND:]PORT", group = "ports", num_args = 0..=1, default_missing_value = "0", value_parser = super::parse::<NearEnd>)]
    proxy: Option<NearEnd>,

    /// Limit the proxy to HOST[:PORT], such as *.internal:5432 or 10.0.0.0/16. Repeatable
    #[arg(long, value_name = "PATTERN", value_parser = super::parse::<Pattern>)]
    allow: Vec<Pattern>,

    /// Start a stopped instance if no running one can be used. It is left running
    #[arg(long)]
    start: bool,

    /// Let other users of this computer connect to a loopback port
    #[arg(long)]
    any_user: bool,

    /// How many sessions to open at first for each -L. More are added under load, up to 16
    #[arg(long, value_name = "N", default_value_t = 1)]
    sessions: usize,

    /// Use this document instead of AWS's port forwarding documents
    #[arg(long, value_name = "NAME", conflicts_with = "proxy")]
    document: Option<String>,

    /// Return once the tunnel works, and leave it running until the Terraform or OpenTofu process that started it exits
    #[arg(long, conflicts_with = "command")]
    detach: bool,

    /// With --detach outside Terraform: end after this long without a connection
    #[arg(long, value_name = "DURATION", value_parser = super::duration, default_value = "30m", requires = "detach")]
    idle: Duration,

    /// Print one line of JSON for each port once it is ready
    #[arg(long)]
    json: bool,

    /// Run this command, then close the tunnel. It gets the first local address in ADIT_HOST and ADIT_PORT, and the proxy's URL in ALL_PROXY
    #[arg(last = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        self.check()?;
        let account = self.session.account(console).await?;
        if self.detach {
            return Box::pin(self.run_detached(&account, console)).await;
        }
        let mut signals = StopSignals::listen()?;
        let outcome = Box::pin(self.serve(&account, &mut signals, console)).await;
        account.shutdown().await;
        outcome
    }

    /// Makes the checks that need no credentials.
    fn check(&self) -> Result<()> {
        if self.proxy.is_some() {
            self.required_target()?;
        } else if !self.allow.is_empty() {
            return Err(Error::usage("--allow limits a proxy, and there is none").hint("Add -D."));
        }
        for spec in &self.forwards {
            if let FarEnd::Port(host, port) = &spec.far {
                self.route_to_port(host.as_ref(), *port)?.validate()?;
            }
        }
        Ok(())
    }

    fn required_target(&self) -> Result<Target> {
        self.target.clone().ok_or_else(|| {
            Error::usage("no target was given").hint(
                "Name an instance. adit chooses one itself only for rds:NAME, elasticache:NAME and eks:NAME.",
            )
        })
    }

    fn route_to_port(&self, host: Option<&String>, port: u16) -> Result<Route> {
        let target = self.required_target()?;
        Ok(self.with_options(Route::new(target, host.cloned(), port, self.session.wait)))
    }

    fn with_options(&self, route: Route) -> Route {
        Route {
            document: self.document.clone(),
            sessions: self.sessions,
            start_instance: self.start,
            ..route
        }
    }

    /// Looks up the named destinations, and sees that the proxy's instance is there.
    async fn ports(&self, account: &Account) -> Result<Ports> {
        let wait = self.session.wait;
        let forward = async |spec: &ForwardSpec| {
            let route = match &spec.far {
                FarEnd::Port(host, port) => self.route_to_port(host.as_ref(), *port)?,
                FarEnd::Named(destination) => {
                    let server = destination.find(account.aws()).await?;
                    let route = destination.route(account, &server, self.target.clone(), wait);
                    self.with_options(route.await?)
                }
            };
            Ok::<_, Error>((spec.near.listen(self.any_user), route))
        };
        let mut ports = Ports {
            forwards: try_join_all(self.forwards.iter().map(forward)).await?,
            proxy: None,
        };
        if let Some(near) = &self.proxy {
            let target = self.required_target()?;
            if self.start {
                account.start_if_stopped(&target, Wait::new(wait)).await?;
            }
            account.await_connected(&target, Wait::new(wait)).await?;
            let proxy = Proxy {
                target,
                allow: self.allow.clone(),
                wait,
                needs_existing_instance: false,
            };
            ports.proxy = Some((near.listen(self.any_user), proxy));
        }
        Ok(ports)
    }

    async fn run_detached(&self, account: &Account, console: &Console) -> Result<Exit> {
        let life = detach::terraform_above()
            .map_or(Life::UntilIdle(self.idle), |core| Life::With(core.id));
        let ports = self.ports(account).await?;
        let order = Order {
            ports: ports.clone(),
            life,
            must_connect: true,
        };
        let running = detach::start(account, order, console).await?;
        self.announce(&ports, &running.listening, Some(running.pid), console)?;
        if let Life::UntilIdle(limit) = life {
            console.note(format!(
                "It ends after {} without a connection, or with: {KILL_COMMAND} {}",
                duration::format(limit),
                running.pid
            ));
            if !self.json {
                console.data(running.pid)?;
            }
        }
        Ok(Exit::Success)
    }

    async fn serve(
        &self,
        account: &Account,
        signals: &mut StopSignals,
        console: &Console,
    ) -> Result<Exit> {
        let opening = async {
            let ports = self.ports(account).await?;
            let (open, listening) = ports.open(account.remote(), true).await?;
            self.announce(&ports, &listening, None, console)?;
            Ok::<_, Error>((open, listening))
        };
        let (open, listening) = tokio::select! {
            opened = opening => opened?,
            stop = signals.next() => return Ok(stop.into()),
        };
        let Some((program, arguments)) = self.command.split_first() else {
            os::allow_many_connections();
            signals.next().await;
            return Ok(Exit::Success);
        };

        let first = reachable(listening[0].address);
        let mut command = tokio::process::Command::new(program);
        command
            .args(arguments)
            .env("ADIT_HOST", first.ip().to_string())
            .env("ADIT_PORT", first.port().to_string());
        if let Some(proxy) = listening.get(self.forwards.len()) {
            // With the h, curl leaves names to the instance. Go's clients always do.
            let url = format!("socks5h://{}", reachable(proxy.address));
            command.env("ALL_PROXY", &url).env("all_proxy", &url);
        }
        let exit = run_child(command, signals)
            .await
            .map_err(|error| Error::caused(format!("cannot run {}", program.display()), &error))?;
        tokio::select! {
            closed = try_join_all(open.into_iter().map(Port::close)) => closed.map(|_| exit),
            stop = signals.next() => Ok(stop.into()),
        }
    }

    /// Says where each port leads. `listening` has the forwards, and then the proxy.
    fn announce(
        &self,
        ports: &Ports,
        listening: &[Listening],
        pid: Option<u32>,
        console: &Console,
    ) -> Result<()> {
        console.clear_progress();
        let tell = |address: SocketAddr, fields: serde_json::Value, sentence: String| {
            if !self.json {
                if self.command.is_empty() || io::stderr().is_terminal() {
                    console.note(format!("{address} {sentence}"));
                }
                return Ok(());
            }
            let address = reachable(address);
            let mut line = json!({"local_host": address.ip(), "local_port": address.port()});
            for (name, value) in fields.as_object().into_iter().flatten() {
                line[name] = value.clone();
            }
            if let Some(pid) = pid {
                line["pid"] = pid.into();
            }
            console.json(&line)
        };
        for ((_, route), listening) in ports.forwards.iter().zip(listening) {
            let mut route = route.clone();
            if let (Target::Vpc(_), Some(chosen)) = (&route.target, &listening.instance) {
                route.target = Target::Id(chosen.clone());
            }
            let mut fields = json!({"target": route.target.to_string(), "remote_host": route.host, "remote_port": route.port});
            if let Some(name) = &route.name {
                fields["destination"] = name.as_str().into();
            }
            tell(
                listening.address,
                fields,
                format!("leads to {}", route.destination()),
            )?;
        }
        let Some(((_, proxy), listening)) = ports.proxy.as_ref().zip(listening.last()) else {
            return Ok(());
        };
        let address = reachable(listening.address);
        let fields = json!({"target": proxy.target.to_string(), "url": format!("socks5://{address}"), "http_url": format!("http://{address}")});
        let mut sentence = format!("is a SOCKS5 and HTTP proxy to {}", proxy.destination());
        if !self.command.is_empty() {
            sentence = format!("{sentence}\n{OUTSIDE_THE_PROXY}");
        }
        tell(listening.address, fields, sentence)
    }
}

/// Runs the user's command, and passes signals on to it.
pub(super) async fn run_child(
    command: tokio::process::Command,
    signals: &mut StopSignals,
) -> io::Result<Exit> {
    let mut child = Child::spawn(command)?;
    os::allow_many_connections();
    loop {
        tokio::select! {
            code = child.wait() => {
                return Ok(Exit::Code(code?.and_then(|code| code.try_into().ok()).unwrap_or(255)));
            }
            stop = signals.next() => child.pass_on(stop),
        }
    }
}
