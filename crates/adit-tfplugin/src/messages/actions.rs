//! The messages of actions.

use prost::Message;

use super::{Diagnostic, DynamicValue, Schema};

/// The arguments of an action type.
#[derive(Clone, PartialEq, Message)]
pub struct ActionSchema {
    #[prost(message, optional, tag = "1")]
    pub schema: Option<Schema>,
}

/// Asks whether an action's block is valid.
#[derive(Clone, Message)]
pub struct ValidateActionConfigRequest {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
}

/// The faults in an action's block.
#[derive(Clone, Message)]
pub struct ValidateActionConfigResponse {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
}

/// Says that the plan will invoke an action.
#[derive(Clone, Message)]
pub struct PlanActionRequest {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
}

/// Why the action cannot be invoked.
#[derive(Clone, Message)]
pub struct PlanActionResponse {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
}

/// Asks for an action to be done.
#[derive(Clone, Message)]
pub struct InvokeActionRequest {
    #[prost(string, tag = "1")]
    pub type_name: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
}

/// One event of a running action. Exactly one of its fields is set.
#[derive(Clone, Message)]
pub struct InvokeActionEvent {
    #[prost(message, optional, tag = "1")]
    pub progress: Option<ActionProgress>,
    #[prost(message, optional, tag = "2")]
    pub completed: Option<ActionCompleted>,
}

impl InvokeActionEvent {
    /// Creates the event that shows a line.
    pub fn progress(message: String) -> Self {
        Self {
            progress: Some(ActionProgress { message }),
            completed: None,
        }
    }

    /// Creates the last event.
    pub fn completed(diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            progress: None,
            completed: Some(ActionCompleted { diagnostics }),
        }
    }
}

/// A line for Terraform to show at once.
#[derive(Clone, Message)]
pub struct ActionProgress {
    #[prost(string, tag = "1")]
    pub message: String,
}

/// An action's warnings, and its error if it failed.
#[derive(Clone, Message)]
pub struct ActionCompleted {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
}
