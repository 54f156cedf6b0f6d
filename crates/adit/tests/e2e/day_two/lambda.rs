//! What the plan says of a function's call, and where that call goes.

use adit_sandbox::Function;

use super::attribute;
use crate::support::aws;
use crate::support::terraform::{Core, Workspace, on_cores};

on_cores!(the_plan_says_that_a_ledger_skips_a_changed_payload: terraform, terraform_1_5, opentofu);
fn the_plan_says_that_a_ledger_skips_a_changed_payload(core: Core) {
    let (home, aws) = aws::start();
    aws.add_function("echo", Function::default());
    let configuration = r#"
resource "adit_lambda_invocation" "it" {
  function_name = "echo"
  payload       = "[1]"
  ledger        = "/ledger"
  triggers      = { version = 1 }
}
"#;
    let workspace = Workspace::new(&home, core, configuration);
    workspace.apply().succeeds();
    workspace.edit("[1]", "[2]");
    workspace
        .save_plan()
        .says("This apply does not call echo, although payload changes")
        .says("Change triggers too");
    workspace.apply_saved_plan().succeeds();
    assert_eq!(
        attribute(&workspace, "adit_lambda_invocation.it", "result"),
        "[1]"
    );
    workspace.edit("version = 1", "version = 2");
    workspace
        .apply()
        .succeeds()
        .says("This apply calls echo again");
    assert_eq!(aws.function_runs("echo"), ["[1]", "[2]"]);
}

#[test]
fn an_arn_leads_the_call_and_its_ledger_to_its_own_region() {
    let (home, aws) = aws::start();
    aws.add_function("echo", Function::default());
    let arn = "arn:aws:lambda:eu-north-1:123456789012:function:echo";
    let invoke = |function: &str| home.adit(["invoke", function, "--ledger", "/ledger"]).run();
    invoke(arn).succeeds();
    for request in aws.requests() {
        let signature = request.headers["authorization"].to_str().unwrap();
        assert!(signature.contains("/eu-north-1/"), "{}", request.action);
    }
    invoke(&arn.replace("echo", "absent"))
        .fails()
        .says("there is no function absent in eu-north-1");
    invoke(arn)
        .succeeds()
        .says("was not called")
        .says("--region eu-north-1");
}
