//! Where an instance is in the account's network, and what it cannot reach.

use std::collections::BTreeSet;

use super::Instance;

/// The VPC that holds every database and cluster, and each instance until it is moved.
pub const VPC: &str = "vpc-00000000000000001";

#[derive(Default)]
pub(super) struct Network {
    other_vpc: Option<String>,
    blocked_ports: BTreeSet<u16>,
}

impl Instance {
    /// Has EC2 say that it is in another VPC. What it reaches does not change.
    pub fn move_to_vpc(&self, id: &str) {
        self.network.lock().other_vpc = Some(id.to_owned());
    }

    /// Drops its connections to this port in silence, as a security group does.
    pub fn block_port(&self, port: u16) {
        self.network.lock().blocked_ports.insert(port);
    }

    pub(crate) fn vpc(&self) -> String {
        let network = self.network.lock();
        network.other_vpc.as_deref().unwrap_or(VPC).to_owned()
    }

    pub(crate) fn blocks(&self, port: u16) -> bool {
        self.network.lock().blocked_ports.contains(&port)
    }
}
