//! `adit_file`: replacing it, and deciding by its content.

use std::fs;
use std::time::Duration;

use adit_sandbox::Config;

use super::read;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::{aws, wait_until};

/// The SHA-256 of "one".
const ONE: &str = "7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed";

on_cores!(the_old_object_leaves_its_successors_file: terraform, terraform_1_5, opentofu);
fn the_old_object_leaves_its_successors_file(core: Core) {
    let (home, aws) = aws::start();
    let configuration = r#"
resource "adit_file" "it" {
  target  = "web-1"
  path    = "file"
  content = "one"
  lifecycle { create_before_destroy = true }
}
resource "adit_exec" "after" {
  target     = "web-1"
  script     = "true"
  depends_on = [adit_file.it]
}
"#;
    let workspace = Workspace::new(&home, core, configuration);
    let replace = || {
        workspace
            .command("apply")
            .args(["-auto-approve", "-replace=adit_file.it"])
            .run()
    };
    workspace.apply().succeeds();
    replace().succeeds().says("1 added, 0 changed, 1 destroyed");
    assert_eq!(read(&aws, 1, "file"), "one");

    // This failure leaves the old object in the state, for another run to destroy.
    workspace.edit("\"one\"", "\"two\"");
    workspace.edit("\"true\"", "\"false\"");
    replace().fails();
    workspace.edit("\"false\"", "\"true\"");
    workspace
        .apply()
        .succeeds()
        .says("deposed")
        .says("1 destroyed");
    assert_eq!(read(&aws, 1, "file"), "two");
    workspace.plan().exits_with(0);

    workspace.edit("\"file\"", "\"other\"");
    workspace.apply().succeeds();
    assert_eq!([read(&aws, 1, "file"), read(&aws, 1, "other")], ["", "two"]);
}

on_cores!(a_source_is_judged_by_its_content_at_plan: terraform, terraform_1_5, opentofu);
fn a_source_is_judged_by_its_content_at_plan(core: Core) {
    let (home, aws) = aws::start();
    let configuration = r#"
resource "adit_file" "it" {
  target = "web-1"
  path   = "file"
  source = "here/data"
}
"#;
    let workspace = Workspace::new(&home, core, configuration);
    workspace.write("here/data", "one");
    workspace.save_plan().says(ONE);
    workspace.write("here/data", "changed since");
    workspace.apply_saved_plan().fails().says("sha256");
    assert_eq!(aws.count("ssm:StartSession"), 0);
    workspace.write("here/data", "one");
    workspace.apply().succeeds();

    workspace.write("here/data", "two");
    workspace.save_plan().does_not_say("Warning");
    workspace.write("here/data", "three");
    workspace
        .apply_saved_plan()
        .fails()
        .says("The source has changed since the last refresh");
    workspace.write("here/data", "one");

    let sessions = aws.count("ssm:StartSession");
    fs::rename(workspace.join("here"), workspace.join("there")).unwrap();
    workspace.edit("here/data", "there/data");
    workspace.apply().succeeds();
    assert_eq!(aws.count("ssm:StartSession"), sessions);
    assert_eq!(read(&aws, 1, "file"), "one");

    workspace.edit("there/data", "there");
    workspace
        .plan()
        .exits_with(1)
        .says("The source there is a directory")
        .says("adit_directory");
}

#[test]
fn a_source_that_the_apply_makes_is_copied() {
    let (home, aws) = aws::start();
    let configuration = r#"
resource "terraform_data" "build" {
  triggers_replace = "one"
  provisioner "local-exec" { command = "printf ${self.triggers_replace} >built" }
}
resource "adit_file" "it" {
  target   = "web-1"
  path     = "file"
  source   = "built"
  triggers = { build = terraform_data.build.id }
}
"#;
    let workspace = Workspace::new(&home, Core::Terraform, configuration);
    workspace.apply().succeeds();
    workspace.edit("\"one\"", "\"two\"");
    workspace.apply().succeeds();
    assert_eq!(read(&aws, 1, "file"), "two");
}

#[test]
fn a_source_that_changes_while_the_instance_boots_is_refused() {
    let (home, aws) = aws::start_with(Config {
        boot: Duration::from_hours(1),
        ..Config::default()
    });
    let configuration = r#"
resource "adit_file" "it" {
  target = "web-1"
  path   = "file"
  source = "data"
}
"#;
    let workspace = Workspace::new(&home, Core::Terraform, configuration);
    workspace.write("data", "one");
    let apply = workspace.start_apply();
    wait_until("adit waits", || {
        aws.count("ssm:DescribeInstanceInformation") > 0
    });
    workspace.write("data", "two");
    aws.skip_time(Duration::from_hours(1));
    apply
        .wait()
        .fails()
        .says("The source has changed since the plan");
    assert_eq!(read(&aws, 1, "file"), "");
}

#[test]
fn another_variable_alone_writes_nothing_and_a_directory_is_not_imported() {
    let (home, aws) = aws::start();
    let configuration = r#"
resource "adit_file" "it" {
  target      = "web-1"
  path        = "file"
  content_env = "FIRST"
}
"#;
    let mut workspace = Workspace::new(&home, Core::Terraform, configuration);
    workspace.set_env("FIRST", "one").set_env("SECOND", "two");
    fs::create_dir(aws.instance(1).home().join("folder")).unwrap();
    let import = workspace
        .command("import")
        .args(["adit_file.it", "web-1:folder"]);
    import.run().fails().says("is not a regular file");
    workspace.apply().succeeds();
    workspace.edit("FIRST", "SECOND");
    workspace.apply().succeeds().says("does not write file");
    assert_eq!(read(&aws, 1, "file"), "one");
}
