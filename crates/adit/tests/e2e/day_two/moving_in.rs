//! `moved` blocks from other providers' types, and import.

use std::fs;

use adit_sandbox::Function;
use serde_json::json;

use super::{attribute, read};
use crate::support::aws::{self, WEB_1};
use crate::support::leaks;
use crate::support::terraform::{Core, Workspace, on_cores};

const PASSWORD: &str = "an-old-PLANTED-password";

#[track_caller]
fn assert_state_has_no_password(workspace: &Workspace) {
    leaks::assert_absent(PASSWORD, "the state", workspace.state().to_string());
}

on_cores!(a_script_moves_in_without_running: terraform, opentofu);
fn a_script_moves_in_without_running(core: Core) {
    let (home, aws) = aws::start();
    let workspace = Workspace::empty(&home, core);
    workspace.offer_provider("providers", "null");
    workspace.configure(&format!(
        r#"
resource "null_resource" "old" {{ triggers = {{ password = "{PASSWORD}" }} }}
resource "terraform_data" "old" {{ input = sensitive("{PASSWORD}") }}
"#
    ));
    workspace.init().succeeds();
    workspace.apply().succeeds();
    assert!(workspace.state().to_string().contains(PASSWORD));

    workspace.configure(
        r#"
moved {
  from = null_resource.old
  to   = adit_exec.it["a"]
}
moved {
  from = terraform_data.old
  to   = adit_exec.it["b"]
}
resource "adit_exec" "it" {
  for_each       = { a = "web-1", b = "i-00000000000000002" }
  target         = each.value
  triggers       = { version = 1 }
  script         = "echo ran >>log"
  destroy_script = "echo destroyed >>log"
}
"#,
    );
    workspace
        .save_plan()
        .succeeds()
        .says("0 to add, 2 to change, 0 to destroy")
        .says("This apply records the script and does not run it")
        .does_not_say(PASSWORD);
    workspace.apply_saved_plan().succeeds();
    assert_eq!(aws.count("ssm:StartSession"), 0);
    assert_eq!(attribute(&workspace, "adit_exec.it", "instance_id"), WEB_1);
    assert_state_has_no_password(&workspace);
    workspace.plan().exits_with(0);

    workspace.edit("version = 1", "version = 2");
    workspace.apply().succeeds();
    workspace.destroy().succeeds();
    assert_eq!(
        [1, 2].map(|number| read(&aws, number, "log")),
        ["ran\ndestroyed\n"; 2]
    );
}

on_cores!(a_call_moves_in_without_being_made: terraform, opentofu);
fn a_call_moves_in_without_being_made(core: Core) {
    let (home, aws) = aws::start();
    aws.add_function("echo", Function::default());
    let workspace = Workspace::empty(&home, core);
    workspace.offer_provider("aws-provider", "aws");
    let payload = json!({"password": PASSWORD}).to_string();
    workspace.configure(&format!(
        r#"
resource "aws_lambda_invocation" "old" {{
  function_name   = "echo"
  input           = {payload:?}
  lifecycle_scope = "CRUD"
}}
"#
    ));
    workspace.init().succeeds();
    workspace.apply().succeeds();
    assert!(workspace.state().to_string().contains(PASSWORD));

    workspace.configure(
        r#"
moved {
  from = aws_lambda_invocation.old
  to   = adit_lambda_invocation.it
}
resource "adit_lambda_invocation" "it" {
  function_name = "echo"
  payload       = jsonencode({ password = "@PASSWORD@" })
  secret_env    = { "@PASSWORD@" = "DB_PASSWORD" }
}
"#,
    );
    workspace
        .apply()
        .succeeds()
        .says("This apply records the call and does not make it")
        .says("The function will no longer be called at destroy")
        .does_not_say(PASSWORD);
    assert_eq!(aws.function_runs("echo").len(), 1);
    assert_state_has_no_password(&workspace);
    workspace.plan().exits_with(0);
}

#[test]
fn another_type_is_refused_with_the_way_to_adopt_it() {
    let (home, _aws) = aws::start();
    let workspace = Workspace::new(
        &home,
        Core::Terraform,
        r#"resource "terraform_data" "old" {}"#,
    );
    workspace.apply().succeeds();
    workspace.configure(
        r#"
moved {
  from = terraform_data.old
  to   = adit_lambda_invocation.it
}
resource "adit_lambda_invocation" "it" { function_name = "echo" }
"#,
    );
    workspace
        .plan()
        .exits_with(1)
        .says("Only aws_lambda_invocation can")
        .says("run_on_create = false");
}

on_cores!(a_file_is_imported_without_its_content: terraform, terraform_1_5, opentofu);
fn a_file_is_imported_without_its_content(core: Core) {
    let (mut home, aws) = aws::start();
    home.set_env("KEY", "the-new-key");
    let file = home.write(aws.instance(1).home().join("../ubuntu/a:b"), PASSWORD);
    let configuration = r#"
resource "adit_file" "it" {
  target      = "i-00000000000000001"
  user        = "ubuntu"
  path        = "~/a:b"
  content_env = "KEY"
}
"#;
    let workspace = Workspace::new(&home, core, configuration);
    let import = |id: &str| workspace.command("import").args(["adit_file.it", id]).run();
    import("a-path").fails().says("TARGET:PATH");
    import("web-1:a:b")
        .fails()
        .says(&format!("There is no file a:b on {WEB_1}"));
    import("ubuntu@tag:Name=web-1:a:b").succeeds();
    assert_state_has_no_password(&workspace);
    assert_eq!(fs::read_to_string(&file).unwrap(), PASSWORD);

    workspace
        .apply()
        .succeeds()
        .says("It was imported")
        .says("0 added, 1 changed, 0 destroyed");
    assert_eq!(fs::read_to_string(&file).unwrap(), "the-new-key");
    workspace.plan().exits_with(0);
    aws::assert_aws_keeps_no(PASSWORD, &aws, &[]);
}
