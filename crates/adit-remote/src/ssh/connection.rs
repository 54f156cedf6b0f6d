//! One SSH connection: its login, and the requests that open channels.

use std::collections::HashMap;
use std::sync::Arc;

use adit_core::{Error, ExposeSecret, Result, SecretString};
use russh::server::{Auth, ChannelOpenHandle, Handler, Msg, Session};
use russh::{Channel, ChannelId, ChannelOpenFailure, Pty};
use tokio_util::sync::CancellationToken;

use super::Server;
use super::channel::{self, Context, Request};
use super::provisioner::Scripts;
use crate::Login;
use crate::forward::{Forward, Route, SSH_DOCUMENT};

/// Where the instance has one, scp and sftp can use it without an sshd.
const SFTP_SERVER: &str = r#"for server in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec; do
[ -x "$server/sftp-server" ] && exec "$server/sftp-server"; done
echo 'adit: the instance has no sftp-server: use scp -O, rsync or adit cp' >&2; exit 127"#;
const NO_TERMINAL: &str =
    "echo 'adit: there is no terminal here: use adit shell, or give ssh a command' >&2; exit 255";

pub(super) enum Access {
    Password(SecretString),
    /// No password, and one instance. The login name is the user, unless this names one.
    Only(Login),
}

pub(super) struct Connection {
    server: Arc<Server>,
    hung_up: CancellationToken,
    login_name: String,
    scripts: Arc<Scripts>,
    /// Opened, and not yet told what to run.
    waiting: HashMap<ChannelId, (Channel<Msg>, Request)>,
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

    /// As a jump host the server is asked for an instance. For one instance, it is asked for a host beyond it.
    fn route(&self, host: &str, port: u32) -> Result<Route> {
        let port = port
            .try_into()
            .map_err(|_| Error::usage(format!("{port} is not a port")))?;
        Ok(match &self.server.access {
            Access::Password(_) => Route {
                document: Some(SSH_DOCUMENT.to_owned()),
                ..Route::new(host.parse()?, None, port, self.server.wait)
            },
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
        command: &[u8],
        session: &mut Session,
    ) -> Result<(), russh::Error> {
        let Some((channel, mut request)) = self.waiting.remove(&id) else {
            return session.channel_failure(id);
        };
        request.command = command.to_vec();
        let context = Context {
            remote: self.server.remote.clone(),
            wait: self.server.wait,
            login: self.login(),
            scripts: Arc::clone(&self.scripts),
            handle: session.handle(),
            hung_up: self.hung_up.child_token(),
        };
        self.server
            .channels
            .spawn(channel::run(channel, request, context));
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
            .insert(channel.id(), (channel, Request::default()));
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
                Ok::<_, Error>((Box::pin(forward.open()).await?, forward))
            });
            match opened.await {
                Some(Ok((connection, forward))) => {
                    reply.accept().await;
                    if let Err(error) = Box::pin(channel::relay(channel, connection, hung_up)).await
                    {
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

    /// Granted, since Terraform insists, although there will be none.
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
        if let Some((_, request)) = self.waiting.get_mut(&id) {
            request.wants_terminal = true;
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
            Some((_, request)) => request
                .environment
                .push((name.to_owned(), value.to_owned())),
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
        self.start(id, command, session)
    }

    async fn shell_request(
        &mut self,
        id: ChannelId,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        let wants_terminal = self
            .waiting
            .get(&id)
            .is_some_and(|(_, request)| request.wants_terminal);
        self.start(
            id,
            if wants_terminal {
                NO_TERMINAL
            } else {
                "exec sh"
            }
            .as_bytes(),
            session,
        )
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        if name == "sftp" {
            self.start(id, SFTP_SERVER.as_bytes(), session)
        } else {
            session.channel_failure(id)
        }
    }
}
