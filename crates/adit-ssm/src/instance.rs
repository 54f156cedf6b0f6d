//! What Systems Manager knows of an instance.

use std::time::Duration;

use adit_core::text;
use adit_remote::InstanceId;
use serde::Serialize;

/// The least time that an instance is given to boot, once adit has started it.
pub(crate) const BOOT_TIME: Duration = Duration::from_mins(10);
/// How long a target may match nothing before that proves that nothing is on its way. A new
/// instance takes a few seconds to show in EC2.
pub(crate) const ABSENCE_TIME: Duration = Duration::from_secs(10);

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

/// Returns `NAME (ID)`, or the id alone if there is no name.
pub(crate) fn label(id: &InstanceId, name: Option<&str>) -> String {
    match name {
        Some(name) => format!("{} ({id})", text::printable(name)),
        None => id.to_string(),
    }
}

/// A container of an ECS task, as `adit ls --ecs` shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Container {
    /// `ecs:CLUSTER/TASK/CONTAINER`, which is a target.
    pub id: InstanceId,
    pub cluster: String,
    pub service: Option<String>,
    pub task: String,
    pub name: String,
    pub address: Option<String>,
    /// ECS's status of the task, such as `RUNNING`.
    pub task_status: String,
    /// The status of the agent that ECS Exec needs, such as `RUNNING`, or `OFF` if the task has none.
    pub exec_status: String,
    /// Why that agent stopped, if ECS says.
    #[serde(skip)]
    pub exec_reason: Option<String>,
    /// Session Manager's name for it, once it runs.
    #[serde(skip)]
    pub agent_name: Option<String>,
    #[serde(skip)]
    pub task_definition: String,
    /// The version of Fargate's platform.
    #[serde(skip)]
    pub platform_version: Option<String>,
}

impl Container {
    /// The [`exec_status`](Self::exec_status) of a task that was started without ECS Exec.
    pub const EXEC_OFF: &str = "OFF";

    /// Returns whether a session can be started in it.
    pub fn is_ready(&self) -> bool {
        self.task_status == "RUNNING" && self.exec_status == "RUNNING"
    }

    /// Returns whether its task has ended or is ending.
    pub fn is_gone(&self) -> bool {
        [
            "DEACTIVATING",
            "STOPPING",
            "DEPROVISIONING",
            "STOPPED",
            "DELETED",
        ]
        .contains(&self.task_status.as_str())
    }

    /// Returns it as a look-up gives it.
    pub(crate) fn to_instance(&self) -> Instance {
        Instance {
            id: self.id.clone(),
            name: self.service.clone(),
            address: self.address.clone(),
            platform: None,
            agent_version: None,
            agent_status: "Online".to_owned(),
            is_windows: false,
        }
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
