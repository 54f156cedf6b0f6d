//! State that a release wrote. Each folder in stored/ is one schema version, and is never edited.

use crate::support::aws;
use crate::support::terraform::{Core, Workspace, on_cores};

on_cores!(state_of_version_1_opens_whole_and_plans_no_change: terraform, opentofu);
fn state_of_version_1_opens_whole_and_plans_no_change(core: Core) {
    let (home, _aws) = aws::start();
    let stored = include_str!("stored/1/state.json");
    let workspace = Workspace::new(&home, core, include_str!("stored/1/main.tf"));
    workspace.write("terraform.tfstate", stored);
    // With a refresh too, apart from the password, whose secret this sandbox does not have.
    let others =
        ["exec", "file", "lambda_invocation"].map(|name| format!("-target=adit_{name}.it"));
    let plan = workspace.command("plan").arg("-detailed-exitcode");
    plan.args(others)
        .run()
        .succeeds()
        .does_not_say("Cannot tell");
    let apply = workspace
        .command("apply")
        .args(["-auto-approve", "-refresh=false"]);
    apply.run().succeeds().says("No changes");

    let (before, after) = (
        serde_json::from_str::<serde_json::Value>(stored).unwrap(),
        workspace.state(),
    );
    for index in 0..4 {
        let attributes = |state: &serde_json::Value| {
            state["resources"][index]["instances"][0]["attributes"].clone()
        };
        for (name, value) in attributes(&before).as_object().unwrap() {
            assert_eq!(attributes(&after).get(name), Some(value), "{name}");
        }
    }
}
