//! `adit tunnel`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result, duration};
use adit_remote::tunnel::{Listen, reachable};
use adit_remote::{Forward, Remote, Route, Target, Tunnel, Wait};
use adit_ssm::Account;
use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;

use super::exit::Exit;
use super::forward_spec::ForwardSpec;
use super::session_args::SessionArgs;
use crate::console::Console;
use crate::detach::{self, Life, Order};
use crate::os;
use crate::os::signals::{Stop, StopSignals};

/// Forward local ports to an instance, or to hosts that it reaches
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = super::parse::<Target>)]
    target: Target,

    /// [[BIND:]PORT:][HOST:]REMOTE_PORT. Without PORT, or with 0, a free one is taken. Repeatable
    #[arg(short = 'L', value_name = "FORWARD", required = true, value_parser = super::parse::<ForwardSpec>)]
    forwards: Vec<ForwardSpec>,

    /// Let other users of this computer connect to a loopback port
    #[arg(long)]
    any_user: bool,

    /// Sessions to start with for each forward. More are added under load, up to 16
    #[arg(long, value_name = "N", default_value_t = 1)]
    sessions: usize,

    /// Use this document instead of AWS's port forwarding documents
    #[arg(long, value_name = "NAME")]
    document: Option<String>,

    /// Return once the tunnel works, and leave it running until the Terraform or OpenTofu above it ends
    #[arg(long, conflicts_with = "command")]
    detach: bool,

    /// With --detach outside Terraform: end after this long without a connection
    #[arg(long, value_name = "DURATION", value_parser = super::duration, default_value = "30m", requires = "detach")]
    idle: Duration,

    /// Print one line of JSON for each forward once it is ready
    #[arg(long)]
    json: bool,

    /// Run this, then close the tunnel. ADIT_HOST and ADIT_PORT hold the first forward
    #[arg(last = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let forwards: Vec<_> = self
            .forwards
            .iter()
            .map(|spec| self.forward(spec))
            .collect();
        forwards
            .iter()
            .try_for_each(|(_, route)| route.validate())?;
        let account = self.session.account(console).await?;
        if self.detach {
            return self.run_detached(&account, forwards, console).await;
        }
        let mut signals = StopSignals::listen()?;
        let outcome = self
            .serve(account.remote(), &forwards, &mut signals, console)
            .await;
        account.shutdown().await;
        outcome
    }

    fn forward(&self, spec: &ForwardSpec) -> (Listen, Route) {
        let listen = Listen {
            host: spec.bind.clone().unwrap_or(Listen::default().host),
            port: spec.local_port,
            any_user: self.any_user,
        };
        let route = Route::new(
            self.target.clone(),
            spec.host.clone(),
            spec.remote_port,
            self.session.wait,
        );
        (
            listen,
            Route {
                document: self.document.clone(),
                sessions: self.sessions,
                ..route
            },
        )
    }

    async fn run_detached(
        &self,
        account: &Account,
        forwards: Vec<(Listen, Route)>,
        console: &Console,
    ) -> Result<Exit> {
        let life = detach::terraform_above().map_or(Life::UntilIdle(self.idle), Life::With);
        let running = detach::start(
            account,
            Order {
                forwards: forwards.clone(),
                life,
                must_connect: true,
            },
            console,
        )
        .await?;
        for (address, (_, route)) in running.addresses.iter().zip(&forwards) {
            self.announce(*address, route, Some(running.pid), console)?;
        }
        if let Life::UntilIdle(limit) = life {
            console.note(format!(
                "It ends after {} without a connection, or with: kill {}",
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
        remote: &Remote,
        forwards: &[(Listen, Route)],
        signals: &mut StopSignals,
        console: &Console,
    ) -> Result<Exit> {
        let mut tunnels = Vec::new();
        for (listen, route) in forwards {
            tunnels.push(Tunnel::open(listen, Forward::new(remote, route.clone())?).await?);
        }
        tokio::select! {
            ready = try_join_all(tunnels.iter().map(|tunnel| tunnel.forward().prepare(Wait::new(self.session.wait)))) => ready?,
            stop = signals.next() => return Ok(stop.into()),
        };
        for tunnel in &tunnels {
            self.announce(tunnel.address(), tunnel.forward().route(), None, console)?;
        }
        let Some((program, arguments)) = self.command.split_first() else {
            os::allow_many_connections();
            signals.next().await;
            return Ok(Exit::Success);
        };

        let first = reachable(tunnels[0].address());
        let mut command = tokio::process::Command::new(program);
        command
            .args(arguments)
            .env("ADIT_HOST", first.ip().to_string())
            .env("ADIT_PORT", first.port().to_string());
        let exit = run_child(command, signals)
            .await
            .map_err(|error| Error::caused(format!("cannot run {}", program.display()), &error))?;
        tokio::select! {
            closed = try_join_all(tunnels.into_iter().map(Tunnel::close)) => closed.map(|_| exit),
            stop = signals.next() => Ok(stop.into()),
        }
    }

    fn announce(
        &self,
        address: SocketAddr,
        route: &Route,
        pid: Option<u32>,
        console: &Console,
    ) -> Result<()> {
        console.clear_progress();
        if self.json {
            let address = reachable(address);
            let mut line = json!({"local_host": address.ip(), "local_port": address.port(), "target": route.target.to_string(), "remote_host": route.host, "remote_port": route.port});
            if let Some(pid) = pid {
                line["pid"] = pid.into();
            }
            return console.json(&line);
        }
        if self.command.is_empty() || io::stderr().is_terminal() {
            console.note(format!("{address} leads to {}", route.destination()));
        }
        Ok(())
    }
}

/// Runs the user's command, and passes signals on to it.
///
/// The command gets each signal exactly once, since Terraform takes a second Ctrl-C as an order to
/// drop its work. A terminal signals it directly. Without one it has its own group, and adit does.
async fn run_child(
    mut command: tokio::process::Command,
    signals: &mut StopSignals,
) -> io::Result<Exit> {
    let has_terminal = std::fs::File::open("/dev/tty").is_ok();
    if !has_terminal {
        command.process_group(0);
    }
    os::end_with_this_process(&mut command);
    let mut child = command.spawn()?;
    os::allow_many_connections();
    let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    loop {
        let signal = tokio::select! {
            status = child.wait() => {
                let code = status.map(|status| status.code().or(status.signal().map(|signal| 128 + signal)))?;
                return Ok(Exit::Code(code.and_then(|code| code.try_into().ok()).unwrap_or(255)));
            }
            stop = signals.next() => match stop {
                Stop::Interrupt if has_terminal => continue,
                Stop::Interrupt => Signal::INT,
                Stop::Terminate => Signal::TERM,
                Stop::Hangup => Signal::HUP,
            },
        };
        let _ = id.map(|id| {
            if has_terminal {
                kill_process(id, signal)
            } else {
                kill_process_group(id, signal)
            }
        });
    }
}
