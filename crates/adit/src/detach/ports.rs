//! The ports of one command or data source, in this process or a detached one.

use std::net::SocketAddr;

use adit_core::Result;
use adit_remote::tunnel::{Listen, Port};
use adit_remote::{Forward, InstanceId, Proxy, Remote, Route, Tunnel, Wait};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

/// The ports to open, and where each leads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ports {
    pub forwards: Vec<(Listen, Route)>,
    pub proxy: Option<(Listen, Proxy)>,
}

/// What is known of a port once it is open.
#[derive(Serialize, Deserialize)]
pub struct Listening {
    pub address: SocketAddr,
    /// The instance that it goes through, if it has a session.
    pub instance: Option<InstanceId>,
}

impl Ports {
    /// Opens the forwards and then the proxy, and returns them in that order.
    ///
    /// With `must_connect`, an instance that cannot be reached is an error, and otherwise a warning.
    pub async fn open(
        &self,
        remote: &Remote,
        must_connect: bool,
    ) -> Result<(Vec<Port>, Vec<Listening>)> {
        let mut tunnels = Vec::new();
        for (listen, route) in &self.forwards {
            tunnels.push(Tunnel::open(listen, Forward::new(remote, route.clone())?).await?);
        }
        let proxy = match &self.proxy {
            Some((listen, proxy)) => Some(proxy.open(remote, listen, None).await?),
            None => None,
        };
        let forwards = tunnels.iter().map(Tunnel::forward);
        try_join_all(forwards.map(|forward| prepare(forward, must_connect))).await?;
        let tunnels = tunnels
            .into_iter()
            .map(|tunnel| (tunnel.forward().instance(), tunnel.into_port()));
        let all = tunnels.chain(proxy.map(|port| (None, port)));
        let described = all.map(|(instance, port)| {
            let address = port.address();
            (port, Listening { address, instance })
        });
        Ok(described.unzip())
    }

    /// Returns whether any of them has a number that the user chose.
    pub(super) fn has_fixed_port(&self) -> bool {
        let forwards = self.forwards.iter().map(|(listen, _)| listen);
        let proxy = self.proxy.iter().map(|(listen, _)| listen);
        forwards.chain(proxy).any(|listen| listen.port != 0)
    }
}

async fn prepare(forward: &Forward, must_connect: bool) -> Result<()> {
    if must_connect {
        forward.prepare(Wait::new(forward.route().wait)).await
    } else {
        forward.try_quickly().await
    }
}
