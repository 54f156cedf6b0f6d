//! A real sshd on loopback.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::command::{Child, Command};
use super::home::{Home, server_folder};
use super::{ports, tools};

pub struct Sshd {
    pub port: u16,
    _server: Child,
    folder: TempDir,
}

impl Sshd {
    /// The only account. When the tests run as root it is not root, and can write only under [`Self::home`].
    pub const USER: &str = "ubuntu";

    pub fn start(home: &Home) -> Self {
        tools::folder("openssh");
        let (folder, port) = (server_folder(), ports::free_port());
        let mut server = home
            .command(tools::in_repository("scripts/lib/serve-sshd"))
            .arg(folder.path())
            .arg(port.to_string())
            .spawn();
        server.wait_for("Server listening on");
        let sshd = Self {
            port,
            _server: server,
            folder,
        };
        let known_hosts = sshd.folder.path().join("known_hosts");
        fs::write(known_hosts, format!("* {}\n", sshd.host_key())).unwrap();
        sshd
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    pub fn private_key_file(&self) -> PathBuf {
        self.folder.path().join("id_ed25519")
    }

    pub fn host_key(&self) -> String {
        let line = fs::read_to_string(self.folder.path().join("host_key.pub")).unwrap();
        line.trim().to_owned()
    }

    /// `ssh`, `scp` or `sftp`, with the options to log in here. Add the way there and the destination.
    pub fn client(&self, home: &Home, program: &str) -> Command {
        let known_hosts = self.folder.path().join("known_hosts");
        home.command(tools::program("openssh", program))
            .args(["-F", "none", "-oBatchMode=yes", "-oIdentitiesOnly=yes"])
            .arg(format!("-oUser={}", Self::USER))
            .arg(format!("-oPort={}", self.port))
            .arg(format!("-oUserKnownHostsFile={}", known_hosts.display()))
            .arg("-i")
            .arg(self.private_key_file())
    }
}
