//! What Systems Manager knows of an instance.

use adit_remote::InstanceId;
use serde::Serialize;

/// A registered instance, as `adit ls` shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Instance {
    pub id: InstanceId,
    pub name: Option<String>,
    pub address: Option<String>,
    pub platform: Option<String>,
    pub agent_version: Option<String>,
    /// `Online`, `ConnectionLost` or `Inactive`.
    pub agent_status: String,
    #[serde(skip)]
    pub is_windows: bool,
}

impl Instance {
    /// Returns whether its agent has called in lately. That stays so for minutes after it has gone.
    pub fn is_online(&self) -> bool {
        self.agent_status == "Online"
    }
}

/// Whether an instance still exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Running,
    Stopped,
    /// Terminated, or not known to Systems Manager.
    Gone,
}
