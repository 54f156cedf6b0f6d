use adit_core::ExposeSecret;
use adit_remote::ssh::SshFront;
use adit_tfplugin::{Attr, Ephemeral, block};

use super::Adit;
use super::support::{Call, Checked, Diagnose, remote_or_refusal, wait};

block! {
    /// An SSH server on loopback through which stock `remote-exec` and `file` provisioners reach
    /// instances that have no sshd. The connection's `user` picks the instance: `self.id`, or
    /// `"ubuntu@${self.id}"` to run as that user.
    ///
    /// It also serves as `bastion_host`, for an instance's real sshd. No session starts until someone logs in.
    pub struct Ssh {
        /// How long to wait for an instance that is booting. Default `"10m"`.
        wait: String [optional],
        /// Give commands the terminal that they ask for, as sshd does. A provisioner that meets a
        /// prompt then hangs, where without one it fails. Default `false`.
        terminal: bool [optional],
        /// For the connection's `host`.
        host: String [computed],
        /// For the connection's `port`.
        port: u16 [computed],
        /// For the connection's `host_key`. It is generated for each run.
        host_key: String [computed],
        /// For the connection's `password`. It is generated for each run.
        password: String [computed, sensitive],
    }
}

impl Ephemeral<Adit> for Ssh {
    const NAME: &str = "adit_ssh";
    type Open = SshFront;

    fn validate(&self) -> Checked {
        wait(&self.wait).map(drop)
    }

    async fn open(&mut self, call: &Call) -> Checked<Option<SshFront>> {
        let has_terminals = self.terminal == Attr::Known(true);
        let remote = remote_or_refusal(call).await?;
        let front = SshFront::open(&remote, wait(&self.wait)?, has_terminals)
            .await
            .diagnose()?;
        self.host = Attr::Known(front.address.ip().to_string());
        self.port = Attr::Known(front.address.port());
        self.host_key = Attr::Known(front.host_key.clone());
        self.password = Attr::Known(front.password.expose_secret().to_owned());
        Ok(Some(front))
    }
}
