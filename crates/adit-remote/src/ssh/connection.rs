//! One SSH connection: its login, and the requests that open channels.

use std::collections::HashMap;
use std::sync::Arc;

use adit_core::{Error, ExposeSecret, Result};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use russh::server::{Auth, ChannelOpenHandle, Handler, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, Pty};
use tokio_util::sync::CancellationToken;

use super::channel::{self, Action, Setup};
use super::client::Client;
use super::provisioner::Scripts;
use super::server::{Access, Server};
use super::{end_of_write, forward, terminal};
use crate::Login;

/// How Go's SSH library, which Terraform and OpenTofu use, introduces itself.
const PROVISIONER_LIBRARY: &[u8] = b"SSH-2.0-Go";

/// The state of one SSH connection.
pub(super) struct Connection {
    server: Arc<Server>,
    hung_up: CancellationToken,
    login_name: String,
    /// Known once it has started something.
    client: Option<Client>,
    /// Opened, and not yet told what to run.
    waiting: HashMap<ChannelId, (Channel<Msg>, Setup)>,
    outputs: end_of_write::Watch,
}

impl Connection {
    pub fn new(server: Arc<Server>, hung_up: CancellationToken) -> Self {
        Self {
            server,
            hung_up,
            login_name: String::new(),
            client: None,
            waiting: HashMap::new(),
            outputs: end_of_write::Watch::default(),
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
            Access::Only(login, _) if login.user.is_some() => Ok(login.clone()),
            Access::Only(login, _) => login.clone().with_user(Some(&self.login_name)),
        }
    }

    fn new_client(&self, session: &Session) -> Client {
        let is_for_provisioners = matches!(self.server.access, Access::Password(_));
        let scripts = || Arc::new(Scripts::new(self.server.remote.context().clone()));
        Client {
            server: Arc::clone(&self.server),
            login: self.login(),
            scripts: is_for_provisioners.then(scripts),
            is_provisioner_library: is_for_provisioners
                && session.remote_sshid().starts_with(PROVISIONER_LIBRARY),
            handle: session.handle(),
            hung_up: self.server.closed.clone(),
        }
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
        let known = self
            .client
            .take()
            .unwrap_or_else(|| self.new_client(session));
        let client = Client {
            hung_up: self.hung_up.child_token(),
            ..self.client.insert(known).clone()
        };
        self.server
            .channels
            .spawn(channel::run(channel, action, setup, client));
        session.channel_success(id)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(client) = self.client.take().filter(Client::owes_chmod) else {
            return;
        };
        self.server.channels.spawn(async move {
            if let Ok(host) = client.host().await {
                Box::pin(client.settle_script_on(&host)).await;
            }
        });
    }
}

impl Handler for Connection {
    type Error = russh::Error;

    async fn auth_none(&mut self, name: &str) -> Result<Auth, Self::Error> {
        Ok(self.admit(name, matches!(self.server.access, Access::Only(..))))
    }

    async fn auth_password(&mut self, name: &str, given: &str) -> Result<Auth, Self::Error> {
        let is_right = match &self.server.access {
            Access::Password(password) => {
                verify_slices_are_equal(password.expose_secret().as_bytes(), given.as_bytes())
                    .is_ok()
            }
            Access::Only(..) => true,
        };
        Ok(self.admit(name, is_right))
    }

    async fn auth_publickey(
        &mut self,
        name: &str,
        _: VerifiedPublicKey<'_>,
    ) -> Result<Auth, Self::Error> {
        self.auth_none(name).await
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        let setup = Setup {
            unread: self.outputs.add(channel.id(), session),
            ..Setup::default()
        };
        self.waiting.insert(channel.id(), (channel, setup));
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
        let server = Arc::clone(&self.server);
        let host = host.to_owned();
        let hung_up = self.hung_up.child_token();
        self.server.channels.spawn(async move {
            Box::pin(forward::serve(
                &server,
                (&host, port),
                channel,
                reply,
                hung_up,
            ))
            .await;
        });
        Ok(())
    }

    /// Refuses `-R`. ssh says so only at its usual log level, and never why.
    async fn tcpip_forward(
        &mut self,
        _: &str,
        port: &mut u32,
        _: &mut Session,
    ) -> Result<bool, Self::Error> {
        let warning = Error::failed(format!(
            "cannot listen on port {port} of the instance for -R"
        ))
        .detail("Session Manager carries connections only towards an instance.")
        .hint("Use the instance's real sshd: leave out --no-sshd.");
        self.server.remote.context().warn(&warning);
        Ok(false)
    }

    async fn agent_request(&mut self, id: ChannelId, _: &mut Session) -> Result<bool, Self::Error> {
        if let Some((_, setup)) = self.waiting.get_mut(&id) {
            setup.wants_agent = true;
        }
        Ok(false)
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_failure(id)
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Self::Error> {
        self.waiting.remove(&id);
        self.outputs.remove(id);
        Ok(())
    }

    /// Says yes even where there will be no terminal, since Terraform insists.
    async fn pty_request(
        &mut self,
        id: ChannelId,
        name: &str,
        columns: u32,
        rows: u32,
        _: u32,
        _: u32,
        modes: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        if let Some((_, setup)) = self.waiting.get_mut(&id) {
            setup.terminal = Some(terminal::Request::new(name, (columns, rows), modes));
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
        self.start(id, Action::exec(command), session)
    }

    async fn shell_request(
        &mut self,
        id: ChannelId,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        self.start(id, Action::Run(None), session)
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
