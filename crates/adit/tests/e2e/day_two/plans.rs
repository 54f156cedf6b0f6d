//! Plans that disturb nothing, and say what will happen.

use adit_sandbox::Power;
use serde_json::Value;

use super::{attribute, read, replace_web_1};
use crate::support::aws::{self, WEB_1, WEB_2};
use crate::support::postgres::Postgres;
use crate::support::terraform::{Core, Workspace, on_cores};

const CHAIN: &str = r#"
resource "adit_exec" "first" {
  target = "web-1"
  script = "echo one >>log"
}
resource "adit_file" "second" {
  target  = adit_exec.first.instance_id
  path    = "file"
  content = "alpha"
}
resource "adit_exec" "third" {
  target         = adit_file.second.instance_id
  script         = "echo third >>log"
  destroy_script = "echo destroyed >>log"
}
"#;

on_cores!(an_edit_disturbs_nothing_that_uses_the_instance_id: terraform, terraform_1_5, opentofu);
fn an_edit_disturbs_nothing_that_uses_the_instance_id(core: Core) {
    let (home, aws) = aws::start();
    let workspace = Workspace::new(&home, core, CHAIN);
    workspace.apply().succeeds().does_not_say("Warning");
    workspace.edit("echo one", "echo two");
    workspace.edit("alpha", "beta");
    workspace
        .save_plan()
        .says("0 to add, 2 to change, 0 to destroy")
        .says(&format!("This apply runs the script again on {WEB_1}"))
        .says("The reason is a change of: script.");
    workspace.apply_saved_plan().succeeds();

    workspace.edit("web-1", WEB_1);
    workspace
        .apply()
        .succeeds()
        .says("0 added, 1 changed, 0 destroyed");
    assert_eq!(read(&aws, 1, "log"), "one\nthird\ntwo\n");
    assert_eq!(read(&aws, 1, "file"), "beta");
}

on_cores!(a_name_is_followed_once_its_instance_is_gone: terraform, terraform_1_5, opentofu);
fn a_name_is_followed_once_its_instance_is_gone(core: Core) {
    let (home, aws) = aws::start();
    let workspace = Workspace::new(
        &home,
        core,
        &CHAIN.replace(
            "adit_exec.first.instance_id",
            "\"web-1\"\ndepends_on = [adit_exec.first]",
        ),
    );
    workspace.apply().succeeds();

    // The name has moved on, but an instance that is only stopped may come back.
    replace_web_1(&aws);
    aws.instance(1).set_power(Power::Stopped);
    workspace.plan().exits_with(0);
    aws.instance(1).set_power(Power::Terminated);
    aws.deny("ssm:DescribeInstanceProperties");
    workspace
        .plan()
        .exits_with(0)
        .says(&format!("Cannot tell whether web-1 is still {WEB_1}"));
    aws.allow_all();

    workspace
        .save_plan()
        .says(&format!("It ran on {WEB_1}, which is gone"));
    workspace.apply_saved_plan().succeeds();
    assert_eq!(read(&aws, 2, "log"), "one\nthird\n");
    assert_eq!(read(&aws, 2, "file"), "alpha");
    assert_eq!(
        attribute(&workspace, "adit_exec.first", "instance_id"),
        WEB_2
    );
    workspace.plan().exits_with(0);
}

/// The way to follow a replacement by name that worked before the id could be known in a plan.
#[test]
fn a_trigger_on_the_instance_that_an_apply_replaces_leads_to_the_new_one() {
    let (home, aws) = aws::start();
    let configuration = r#"
resource "terraform_data" "instance" { triggers_replace = 1 }
resource "adit_exec" "it" {
  target   = "web-1"
  script   = "echo ran >>log"
  triggers = { instance = terraform_data.instance.id }
}"#;
    let workspace = Workspace::new(&home, Core::Terraform, configuration);
    workspace.apply().succeeds();
    workspace.edit("triggers_replace = 1", "triggers_replace = 2");
    workspace.save_plan().succeeds();
    replace_web_1(&aws);
    workspace.apply_saved_plan().succeeds();
    assert_eq!(read(&aws, 2, "log"), "ran\n");
}

on_cores!(a_provider_that_is_fed_a_token_still_plans_after_an_edit: terraform, opentofu);
fn a_provider_that_is_fed_a_token_still_plans_after_an_edit(core: Core) {
    const PASSWORD: &str = "made-on-the-instance";
    let (mut home, _aws) = aws::start();
    home.set_env("PASSWORD", PASSWORD);
    let postgres = Postgres::start(&home, PASSWORD);
    let configuration = r#"
terraform {
  required_providers {
    adit       = { source = "terraform.local/adit/adit" }
    postgresql = { source = "cyrilgdn/postgresql" }
  }
}
resource "adit_exec" "install" {
  target      = "i-00000000000000001"
  forward_env = ["PASSWORD"]
  script      = "printf %s $PASSWORD >token # one"
}
# OpenTofu does not open an ephemeral resource that refers directly to a resource with a change.
locals { installed_on = adit_exec.install.instance_id }
ephemeral "adit_file" "token" {
  target = local.installed_on
  path   = "token"
}
provider "postgresql" {
  host     = "127.0.0.1"
  port     = PORT
  sslmode  = "disable"
  username = "postgres"
  password = ephemeral.adit_file.token.content
}
resource "postgresql_role" "app" { name = "app" }
"#;
    let workspace = Workspace::new(
        &home,
        core,
        &configuration.replace("PORT", &postgres.port.to_string()),
    );
    workspace.apply().succeeds();
    workspace.edit("# one", "# two");
    workspace
        .apply()
        .succeeds()
        .says("0 added, 1 changed, 0 destroyed");
    assert_eq!(
        postgres.query(&home, "select count(*) from pg_roles where rolname = 'app'"),
        "1"
    );
}

on_cores!(an_unknown_in_the_provider_block_is_never_a_bug_in_the_provider: terraform, opentofu);
fn an_unknown_in_the_provider_block_is_never_a_bug_in_the_provider(core: Core) {
    let (home, aws) = aws::start();
    home.write(aws.instance(1).home().join("token"), "text");
    let configuration = r#"
resource "terraform_data" "region" { input = "us-east-1" }
provider "adit" { region = terraform_data.region.output }
ephemeral "adit_ssh" "it" {}
"#;
    let workspace = Workspace::new(&home, core, configuration);
    workspace.plan().exits_with(2);
    assert!(aws.requests().is_empty());

    let others = r#"
ephemeral "adit_file" "it" {
  target = "web-1"
  path   = "token"
  # wait
}
ephemeral "adit_tunnel" "it" {
  target      = "web-1"
  remote_port = 22
}
ephemeral "adit_password" "it" { secret_id = "db-1/master" }
"#;
    workspace.write("others.tf", others);
    let plan = workspace.plan().does_not_say("bug in the provider");
    if core == Core::OpenTofu {
        let plan = plan.exits_with(1);
        assert_eq!(
            plan.stderr_text().matches("Add depends_on").count(),
            3,
            "{plan}"
        );
    } else {
        plan.exits_with(2);
    }
    let (file, _) = others.split_once("ephemeral \"adit_tunnel").unwrap();
    workspace.write(
        "others.tf",
        file.replace("# wait", "depends_on = [terraform_data.region]"),
    );
    workspace.apply().succeeds();
}

on_cores!(a_result_that_is_kept_later_comes_with_the_next_run: terraform, terraform_1_5, opentofu);
fn a_result_that_is_kept_later_comes_with_the_next_run(core: Core) {
    let (home, aws) = aws::start();
    aws.add_function("echo", adit_sandbox::Function::default());
    let configuration = r#"
locals {
  keep     = false
  triggers = { version = 1 }
}
resource "adit_exec" "it" {
  target      = "web-1"
  script      = "echo hello"
  keep_output = local.keep
  triggers    = local.triggers
}
resource "adit_lambda_invocation" "it" {
  function_name = "echo"
  keep_result   = local.keep
  triggers      = local.triggers
}
"#;
    let workspace = Workspace::new(&home, core, configuration);
    workspace.apply().succeeds();
    workspace.edit("= false", "= true");
    workspace.write(
        "use.tf",
        "output \"n\" { value = jsondecode(adit_lambda_invocation.it.result) }",
    );
    workspace
        .plan()
        .exits_with(1)
        .says("stdout and stderr will be null until the next run")
        .says("result will be null until the next call")
        .says("Change triggers");
    workspace.edit("version = 1", "version = 2");
    workspace
        .apply()
        .succeeds()
        .says("This apply calls echo again")
        .does_not_say("will be null");
    assert_eq!(attribute(&workspace, "adit_exec.it", "stdout"), "hello\n");

    workspace.write("use.tf", "");
    workspace.edit("= true", "= false");
    workspace.apply().succeeds();
    assert_eq!(attribute(&workspace, "adit_exec.it", "stdout"), Value::Null);
    assert_eq!(
        attribute(&workspace, "adit_lambda_invocation.it", "result"),
        Value::Null
    );
    assert_eq!(aws.function_runs("echo").len(), 2);
}
