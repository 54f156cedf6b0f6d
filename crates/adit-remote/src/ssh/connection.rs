//! One SSH connection: its login, and the requests that open channels.

use std::collections::HashMap;
use std::sync::Arc;

use adit_core::{Error, ExposeSecret, Result};
use russh::server::{Auth, ChannelOpenHandle, Handler, Msg, Session};
use russh::{Channel, ChannelId, ChannelOpenFailure, Pty};
use tokio_util::sync::CancellationToken;

use super::channel::{self, Action, Setup};
use super::client::Client;
use super::provisioner::Scripts;
use super::server::{Access, Server};
use crate::{Forward, Login, Route};

/// The state of one SSH connection.
pub(super) struct Connection {
    server: Arc<Server>,
    hung_up: CancellationToken,
    login_name: String,
    scripts: Arc<Scripts>,
    /// Opened, and not yet told what to run.
    waiting: HashMap<ChannelId, (Channel<Msg>, Setup)>,
}

impl Connection {
    pub fn new(server: Arc<Server>, hung_up: CancellationToken) -> Self {
        Self {
            server,
            hung_up,
            login_name: String::new(),
            scripts: Arc::default(),
            waiting: HashMap::new(),
        }
    }

    fn admit(&mut self, name: &str, is_allowed: bool) -> Auth {
        name.clone_into(&mut self.login_name);
        if is_allowed {
            Auth::Accept
        } else {
            Auth::reject()
        }
    }

    fn login(&self) -> Result<Login> {
        match &self.server.access {
            Access::Password(_) => self.login_name.parse(),
            Access::Only(login) if login.user.is_some() => Ok(login.clone()),
            Access::Only(login) => login.clone().with_user(Some(&self.login_name)),
        }
    }

    /// Returns where a forwarding channel leads. As a jump host the server is asked for an instance. For one instance, it is asked for a host beyond it.
    fn route(&self, host: &str, port: u32) -> Result<Route> {
        let port = port
            .try_into()
            .map_err(|_| Error::usage(format!("{port} is not a port")))?;
        Ok(match &self.server.access {
            Access::Password(_) => Route::single(host.parse()?, port, self.server.wait),
            Access::Only(login) => Route::new(
                login.target.clone(),
                Some(host.to_owned()),
                port,
                self.server.wait,
            ),
        })
    }

    fn start(
        &mut self,
        id: ChannelId,
        action: Action,
        session: &mut Session,
    ) -> Result<(), russh::Error> {
        let Some((channel, setup)) = self.waiting.remove(&id) else {
            return session.channel_failure(id);
        };
        let client = Client {
            remote: self.server.remote.clone(),
            wait: self.server.wait,
            login: self.login(),
            scripts: Arc::clone(&self.scripts),
            handle: session.handle(),
            hung_up: self.hung_up.child_token(),
        };
        self.server
            .channels
            .spawn(channel::run(channel, action, setup, client));
        session.channel_success(id)
    }
}

impl Handler for Connection {
    type Error = russh::Error;

    async fn auth_none(&mut self, name: &str) -> Result<Auth, Self::Error> {
        Ok(self.admit(name, matches!(self.server.access, Access::Only(_))))
    }

    async fn auth_password(&mut self, name: &str, given: &str) -> Result<Auth, Self::Error> {
        let is_right = matches!(&self.server.access, Access::Password(password)
            if aws_lc_rs::constant_time::verify_slices_are_equal(password.expose_secret().as_bytes(), given.as_bytes()).is_ok());
        Ok(self.admit(name, is_right))
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        self.waiting
            .insert(channel.id(), (channel, Setup::default()));
        reply.accept().await;
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        let forward = self
            .route(host, port)
            .and_then(|route| Forward::new(&self.server.remote, route));
        let hung_up = self.hung_up.child_token();
        self.server.channels.spawn(async move {
            let opened = hung_up.run_until_cancelled(async {
                let forward = forward?;
                Ok::<_, Error>((forward.open().await?, forward))
            });
            match opened.await {
                Some(Ok((pipe, forward))) => {
                    reply.accept().await;
                    if let Err(error) = Box::pin(channel::relay(channel, pipe, hung_up)).await {
                        forward.warn(&error);
                    }
                }
                Some(Err(error)) => {
                    let code = ChannelOpenFailure::ConnectFailed.code();
                    reply
                        .reject(ChannelOpenFailure::Other {
                            code,
                            reason: error.one_line(),
                        })
                        .await;
                }
                None => {}
            }
        });
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Self::Error> {
        self.waiting.remove(&id);
        Ok(())
    }

    /// Grants a terminal, since Terraform insists, although there will be none.
    async fn pty_request(
        &mut self,
        id: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        if let Some((_, setup)) = self.waiting.get_mut(&id) {
            setup.wants_terminal = true;
        }
        session.channel_success(id)
    }

    async fn env_request(
        &mut self,
        id: ChannelId,
        name: &str,
        value: &str,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        match self
            .waiting
            .get_mut(&id)
            .filter(|_| adit_core::secret::check_variable_name(name).is_ok())
        {
            Some((_, setup)) => setup.environment.push((name.to_owned(), value.to_owned())),
            None => return session.channel_failure(id),
        }
        session.channel_success(id)
    }

    async fn exec_request(
        &mut self,
        id: ChannelId,
        command: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        self.start(id, Action::Exec(command.to_vec()), session)
    }

    async fn shell_request(
        &mut self,
        id: ChannelId,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        self.start(id, Action::Shell, session)
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        if name == "sftp" {
            self.start(id, Action::Sftp, session)
        } else {
            session.channel_failure(id)
        }
    }
}
