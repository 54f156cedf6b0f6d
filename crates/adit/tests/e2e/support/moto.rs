//! moto, which has the services that the sandbox lacks.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use adit_sandbox::{Config, Sandbox};

use super::command::{Child, Command};
use super::home::Home;
use super::ports::free_port;
use super::{aws, tools, wait_until};

/// A running moto server.
pub struct Moto {
    pub address: SocketAddr,
    _server: Child,
    _home: Home,
}

impl Moto {
    pub fn start() -> Self {
        let home = Home::new();
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let server = home
            .command(tools::program("moto", "moto_server"))
            .args(["-H", "127.0.0.1", "-p", &address.port().to_string()])
            .spawn();
        wait_until("moto listens", || TcpStream::connect(address).is_ok());
        Self {
            address,
            _server: server,
            _home: home,
        }
    }

    /// Starts a sandbox that forwards here, and has no instances or tags of its own.
    pub fn behind_sandbox(&self) -> (Home, Sandbox) {
        aws::start_with(Config {
            forward_to: Some(self.address),
            instances: 0,
            tags: [].into(),
            ..Config::default()
        })
    }
}

/// Returns a command that runs Python with boto3's `client` imported.
pub fn boto(home: &Home, script: &str) -> Command {
    let script = format!("from boto3 import client\n{script}");
    home.command(tools::program("moto", "python"))
        .args(["-c", &script])
}
