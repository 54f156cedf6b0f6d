//! The second apply and all later ones: edits, replaced and stopped instances, failures and moves.

mod destroy;
mod directories;
mod files;
mod lambda;
mod live_output;
mod moving_in;
mod plans;
mod year;

use std::fs;

use adit_sandbox::{Power, Sandbox};
use serde_json::Value;

use crate::support::terraform::Workspace;

/// Returns a file in an instance's home, or nothing if it is not there.
fn read(aws: &Sandbox, instance: usize, path: &str) -> String {
    fs::read_to_string(aws.instance(instance).home().join(path)).unwrap_or_default()
}

fn attribute(workspace: &Workspace, address: &str, name: &str) -> Value {
    workspace.instance(address).unwrap()["attributes"][name].take()
}

/// Ends the first instance, and gives its name to the second.
fn replace_web_1(aws: &Sandbox) {
    aws.instance(1).set_power(Power::Terminated);
    aws.instance(2)
        .set_tags([("Name".to_owned(), "web-1".to_owned())].into());
}
