//! Instances that are stopped or gone.

use adit_sandbox::Power;

use super::read;
use crate::support::aws::{self, WEB_1};
use crate::support::terraform::{Core, Workspace, on_cores};

const BOTH: &str = r#"
resource "adit_exec" "it" {
  target         = "web-1"
  script         = "true"
  destroy_script = "set -e\nconsul leave -token=hunter22"
  # more
}
resource "adit_file" "it" {
  target  = "web-1"
  path    = "app/settings"
  content = "text"
  # more
}
"#;

on_cores!(a_destroy_names_each_step_that_a_stopped_instance_blocks: terraform, terraform_1_5, opentofu);
fn a_destroy_names_each_step_that_a_stopped_instance_blocks(core: Core) {
    let (home, aws) = aws::start();
    let workspace = Workspace::new(&home, core, BOTH);
    workspace.apply().succeeds();
    aws.instance(1).set_power(Power::Stopped);
    let steps = ["run destroy_script (consul …)", "remove app/settings"]
        .map(|step| format!("Cannot {step}: {WEB_1} is stopped"));
    let failure = workspace.destroy().fails().says(&steps[0]).says(&steps[1]);
    assert!(!failure.stderr_text().contains("hunter22"), "{failure}");
    failure
        .says("Start the instance")
        .says("on_unreachable")
        .says("state rm");

    workspace.edit("# more", "on_unreachable = \"continue\"");
    workspace.apply().succeeds().says("2 changed");
    workspace
        .destroy()
        .succeeds()
        .says(&steps[0])
        .says(&steps[1])
        .says("2 destroyed");
    assert_eq!(read(&aws, 1, "app/settings"), "text");
}

#[test]
fn a_denial_counts_as_gone_only_for_an_instance_that_is() {
    let (home, aws) = aws::start();
    let workspace = Workspace::new(&home, Core::Terraform, BOTH);
    workspace.edit("# more", "on_unreachable = \"contineu\"");
    workspace
        .validate()
        .fails()
        .says("on_unreachable is not valid");
    workspace.edit("contineu", "continue");
    workspace.apply().succeeds();
    aws.deny("ssm:StartSession");
    workspace
        .destroy()
        .fails()
        .says("Cannot remove app/settings")
        .says("AWS denied ssm:StartSession");
    aws.instance(1).set_power(Power::Terminated);
    workspace
        .destroy()
        .succeeds()
        .says("is gone from us-east-1, so adit did not remove app/settings");
}

#[test]
fn a_destroy_time_provisioner_can_call_the_command() {
    let (home, aws) = aws::start();
    let configuration = r#"
resource "terraform_data" "it" {
  input = "i-00000000000000001"
  provisioner "local-exec" {
    when    = destroy
    command = "adit exec ${self.output} -- touch left"
  }
}
"#;
    let workspace = Workspace::new(&home, Core::Terraform, configuration);
    workspace.apply().succeeds();
    workspace.destroy().succeeds();
    assert!(aws.instance(1).home().join("left").exists());
}

on_cores!(a_file_on_a_stopped_or_gone_instance_is_not_waited_for: terraform, terraform_1_5, opentofu);
fn a_file_on_a_stopped_or_gone_instance_is_not_waited_for(core: Core) {
    let (home, aws) = aws::start();
    let kind = if core == Core::Terraform1_5 {
        "data"
    } else {
        "ephemeral"
    };
    let configuration =
        format!("{kind} \"adit_file\" \"it\" {{\ntarget = \"web-1\"\npath = \"token\"\n}}");
    let workspace = Workspace::new(&home, core, &configuration);
    aws.instance(1).set_power(Power::Stopped);
    workspace.plan().exits_with(1).says("web-1 is stopped");
    workspace.edit("web-1", WEB_1);
    workspace
        .plan()
        .exits_with(1)
        .says(&format!("{WEB_1} is stopped"));
    aws.instance(1).set_power(Power::Terminated);
    workspace
        .plan()
        .exits_with(1)
        .says(&format!("{WEB_1} is gone"));
}
