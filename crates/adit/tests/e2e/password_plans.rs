//! What a plan of `adit_password` says and does when the world has changed behind it.

use std::time::Duration;

use adit_sandbox::DatabaseKind;
use serde_json::json;

use crate::password::{BEFORE, NEW, instance, kill_at, simulated};
use crate::support::aws;
use crate::support::databases::{ID, OLD, Real, SECRET, stored};
use crate::support::sql::PLACEHOLDER;
use crate::support::terraform::{Core, Workspace, on_cores};

fn resource(arguments: &str) -> String {
    format!(
        "resource \"adit_password\" \"it\" {{\nsecret_id = \"{SECRET}\"\nrds_instance = \"{ID}\"\n{arguments}\n}}"
    )
}

on_cores!(a_changed_password_is_reported_and_with_detect_drift_applied: terraform, terraform_1_5, opentofu);
fn a_changed_password_is_reported_and_with_detect_drift_applied(core: Core) {
    let (home, aws) = aws::start();
    simulated(&aws, instance(), &json!({"password": OLD}));
    let mut workspace = Workspace::new(&home, core, &resource("password_env = \"P\""));
    workspace
        .trace()
        .set_env("P", OLD)
        .apply()
        .succeeds()
        .does_not_say("Warning");

    workspace
        .set_env("P", NEW)
        .plan()
        .exits_with(0)
        .says("does not hold the password that is given")
        .says("This plan does not change the password");
    aws.deny("secretsmanager:GetSecretValue");
    workspace.plan().exits_with(0).does_not_say("Warning");
    aws.allow_all();

    workspace.configure(&resource("password_env = \"P\"\ndetect_drift = true"));
    workspace.apply().succeeds();
    assert_eq!(aws.database_passwords(ID).unwrap(), [NEW]);
    workspace.plan().exits_with(0).does_not_say("Warning");
    workspace
        .set_env("P", "a-third-password")
        .apply()
        .succeeds()
        .says("The apply sets the password");
    assert_eq!(aws.database_passwords(ID).unwrap(), ["a-third-password"]);
    for password in [OLD, NEW, "a-third-password"] {
        workspace.assert_no_leak(password);
    }
}

#[test]
fn a_changed_write_only_password_is_reported() {
    let (home, aws) = aws::start();
    simulated(&aws, instance(), &json!({"password": OLD}));
    let workspace = Workspace::new(
        &home,
        Core::Terraform,
        &resource(&format!("password_wo = \"{OLD}\"")),
    );
    workspace.apply().succeeds().does_not_say("Warning");
    workspace.edit(OLD, NEW);
    workspace
        .plan()
        .exits_with(0)
        .says("To apply it, change triggers");
}

#[test]
fn a_plan_says_why_it_rotates_and_notices_the_placeholder() {
    let (home, aws) = aws::start();
    simulated(&aws, instance(), &json!({"password": OLD}));
    let workspace = Workspace::new(
        &home,
        Core::Terraform,
        &resource("generate = true\nrotate_after = \"30d\""),
    );
    workspace.apply().succeeds();
    aws.skip_time(Duration::from_hours(40 * 24));
    workspace
        .plan()
        .exits_with(2)
        .says("The password in db-1/master is due for rotation")
        .says("It is 40 days old, and rotate_after is 30d. The apply generates a new password");

    // The warning lasts, although the apply records the new version.
    aws.put_secret(
        SECRET,
        Some(("AWSCURRENT", &json!({"password": PLACEHOLDER}).to_string())),
    );
    workspace.apply().succeeds().says("holds no real password");
    workspace
        .plan()
        .exits_with(0)
        .says("holds no real password")
        .says("detect_drift = true");
    workspace.edit("generate = true", "generate = true\ndetect_drift = true");
    workspace.apply().succeeds();
    assert_eq!(aws.database_passwords(ID).unwrap(), [stored(&aws)]);
    workspace.plan().exits_with(0).does_not_say("Warning");
}

on_cores!(the_guides_configuration_recovers_from_a_killed_rotation: terraform, opentofu);
fn the_guides_configuration_recovers_from_a_killed_rotation(core: Core) {
    let (home, aws) = aws::start();
    let real = Real::start(&home, &aws, DatabaseKind::RdsInstance, "db.localhost");
    let mut workspace = Workspace::example(&home, core, "ephemeral-resources/adit_password");
    workspace
        .set_var("database_host", "db.localhost")
        .set_var("database_port", real.port)
        .set_var("ca_bundle", real.ca_bundle.display())
        .set_var("password_version", 1);
    workspace.apply().succeeds();
    // The fourth write promotes, so the server has a password that is only pending.
    let kill_a_rotation = || {
        let rotate = home.adit([
            "rotate",
            "--secret",
            SECRET,
            "--rds-instance",
            ID,
            "--generate",
        ]);
        kill_at(&aws, 4, BEFORE, rotate);
        assert!(!real.accepts(&stored(&aws)));
    };
    let run_the_advised_command = |workspace: &Workspace| {
        let said = workspace.plan().exits_with(1).says("is unfinished");
        let text = said
            .stdout_text()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let command = &text[text.find("adit rotate --finish").unwrap()..];
        let end = command.find("--rds-instance").unwrap() + "--rds-instance db-1".len();
        let end = command
            .find("ca.pem")
            .map_or(end, |start| start + "ca.pem".len());
        home.command("sh")
            .args(["-c", &command[..end]])
            .run()
            .succeeds()
            .says("finished");
        workspace.plan().exits_with(0);
    };

    kill_a_rotation();
    if core == Core::OpenTofu {
        // It does not open an ephemeral whose dependency is about to change.
        return run_the_advised_command(&workspace);
    }
    workspace
        .apply()
        .succeeds()
        .does_not_say("may be out of date");
    assert!(real.accepts(&stored(&aws)));

    // Without a way to log in, RDS's event is the proof.
    workspace.edit(
        "verify_via   = \"tag:Role=web\"\n  ca_bundle    = var.ca_bundle",
        "",
    );
    workspace.apply().succeeds();
    kill_a_rotation();
    workspace
        .plan()
        .exits_with(2)
        .does_not_say("may be out of date");
    aws.deny("rds:DescribeEvents");
    workspace.plan().exits_with(1).says("may be out of date");
    run_the_advised_command(&workspace);
}
