//! Logging, Run As and KMS come from the document that is started, and not from the account.

use adit_sandbox::{Config, KMS_KEY, LOG_BUCKET, Sandbox};
use serde_json::json;

use crate::support::aws::{self, assert_nothing_left};
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::tools;

fn logging_account() -> Config {
    Config {
        session_logging: true,
        ..Config::default()
    }
}

fn log(aws: &Sandbox, destination: &str) -> String {
    String::from_utf8_lossy(&aws.session_log(destination)).into_owned()
}

#[test]
fn only_the_accounts_own_shell_is_logged_by_its_preferences() {
    let (home, aws) = aws::start_with(logging_account());
    let shell = || {
        home.adit(["shell", "web-1"])
            .stdin("echo $((6 * 7))\nexit\n")
    };
    home.adit(["exec", "web-1", "--", "true"]).run().succeeds();
    shell().run().succeeds().says("42");
    assert_eq!(log(&aws, LOG_BUCKET), "");
    shell()
        .args(["--document", "SSM-SessionManagerRunShell"])
        .run()
        .succeeds();
    assert!(log(&aws, LOG_BUCKET).contains("42"));
}

on_cores!(the_documented_document_keeps_logging_run_as_and_encryption: terraform, opentofu);
fn the_documented_document_keeps_logging_run_as_and_encryption(core: Core) {
    let (home, aws) = aws::start_with(logging_account());
    let example = |name| {
        let folder = tools::in_repository("examples/audited-document");
        std::fs::read_to_string(folder.join(name)).unwrap()
    };
    // The sandbox is handed the document that hashicorp/aws would create, as Terraform renders it.
    let mut workspace = Workspace::empty(&home, core);
    workspace.configure(&(example("main.tf") + &example("setup.tf")));
    workspace.edit("aws  = { source = \"hashicorp/aws\" }", "");
    workspace.edit("resource \"aws_ssm_document\" \"adit\"", "locals");
    workspace.edit("aws_ssm_document.adit.name", "local.name");
    workspace
        .set_var("log_bucket", LOG_BUCKET)
        .set_var("log_group", "sessions")
        .set_var("kms_key_id", KMS_KEY);
    workspace.init().succeeds();
    let console = workspace.wrapped(core.program()).arg("console");
    let content = console.stdin("local.content").run().succeeds().json();
    aws.add_document(
        "adit-audited",
        serde_json::from_str(content.as_str().unwrap()).unwrap(),
    );

    workspace.apply().succeeds();
    let stdout = &workspace.instance("adit_exec.hello").unwrap()["attributes"]["stdout"];
    assert!(
        stdout.as_str().unwrap().ends_with("/home/ec2-user\n"),
        "{stdout}"
    );
    assert_eq!(aws.count("kms:GenerateDataKey"), 1);

    let flags = ["web-1", "--command-document", "adit-audited"];
    home.adit(["exec"])
        .args(flags)
        .args(["--", "uname", "-s"])
        .run()
        .succeeds();
    home.adit(["shell"])
        .args(flags)
        .stdin("echo shell $((6 * 7))\n")
        .run()
        .succeeds();
    for destination in [LOG_BUCKET, "sessions"] {
        let log = log(&aws, destination);
        assert!(
            log.contains("uname -s") && log.contains("shell 42"),
            "{log}"
        );
    }
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_document_that_cannot_run_adit_is_explained() {
    let (home, aws) = aws::start();
    for (command, user, cause) in [
        (
            json!({"type": "String"}),
            "nobody-here",
            "RunAs user nobody-here does not exist",
        ),
        (
            json!({"type": "String", "allowedPattern": "^[a-z ]+$"}),
            "ubuntu",
            "parameter command",
        ),
    ] {
        let document = json!({
            "sessionType": "InteractiveCommands",
            "parameters": {"command": command},
            "properties": {"linux": {"commands": "{{command}}"}},
            "inputs": {"runAsEnabled": true, "runAsDefaultUser": user},
        });
        aws.add_document("mine", document);
        let exec = home.adit(["exec", "web-1", "--command-document", "mine", "--", "true"]);
        exec.run().exits_with(255).says(cause);
    }
}

#[test]
fn the_environment_gives_the_defaults_of_the_reason_and_the_document() {
    let (mut home, aws) = aws::start();
    let document = json!({
        "sessionType": "InteractiveCommands",
        "parameters": {"command": {"type": "String"}},
        "properties": {"linux": {"commands": "{{ command }}"}},
    });
    for name in ["default", "given"] {
        aws.add_document(name, document.clone());
    }
    home.set_env("ADIT_REASON", "default")
        .set_env("ADIT_COMMAND_DOCUMENT", "default");
    let assert_started_with = |expected: &str| {
        let mut requests = aws.requests().into_iter();
        let start = requests.rfind(|request| request.action == "ssm:StartSession");
        let parameters = start.unwrap().parameters;
        assert_eq!(parameters["DocumentName"], expected);
        let reason = parameters["Reason"].as_str().unwrap_or_default();
        assert!(reason.contains(expected), "{parameters}");
    };

    let given_flags = ["--reason=given", "--command-document=given"];
    let given_arguments = "reason = \"given\"\ncommand_document = \"given\"";
    for (expected, flags, arguments) in [
        ("default", &[][..], ""),
        ("given", &given_flags, given_arguments),
    ] {
        let configuration = format!(
            "provider \"adit\" {{\n{arguments}\n}}\n\
             resource \"adit_exec\" \"it\" {{\ntarget = \"web-1\"\nscript = \"true\"\n}}"
        );
        let workspace = Workspace::new(&home, Core::Terraform, &configuration);
        workspace.apply().succeeds();
        assert_started_with(expected);
        let exec = home.adit(["exec", "web-1"]).args(flags);
        exec.args(["--", "true"]).run().succeeds();
        assert_started_with(expected);
    }
}
