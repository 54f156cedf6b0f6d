//! `adit_user_password`.

use std::time::Duration;

use adit_sandbox::Config;

use super::{ADMIN, ALTERNATING, assert_in_step, generate};
use crate::password::{BEFORE, NEW, kill_at};
use crate::support::aws;
use crate::support::sql::{ADMIN_PASSWORD, Engine, SqlServer};
use crate::support::terraform::{Core, Workspace, on_cores};

on_cores!(the_resource_rotates_when_it_is_due_and_keeps_no_secret: terraform, terraform_1_5, opentofu);
fn the_resource_rotates_when_it_is_due_and_keeps_no_secret(core: Core) {
    let (home, aws) = aws::start_with(Config {
        instances: 1,
        ..Config::default()
    });
    let server = SqlServer::start(&home, &aws, Engine::Postgres);
    server.add_user("app");
    let mut workspace = Workspace::example(&home, core, "resources/adit_user_password");
    workspace.set_var("ca_bundle", server.ca_bundle.display());
    workspace.trace().apply().succeeds();
    assert_eq!(workspace.output("username"), "app");
    let first = server.stored();

    // A plan opens no session. The apply that is killed has changed the clone's password.
    aws.skip_time(Duration::from_hours(31 * 24));
    let sessions = aws.count("ssm:StartSession");
    workspace
        .save_plan()
        .succeeds()
        .says("It is 31 days old, and rotate_after is 30d");
    assert_eq!(aws.count("ssm:StartSession"), sessions);
    kill_at(
        &aws,
        3,
        BEFORE,
        workspace.command("apply").arg("saved.tfplan"),
    );
    assert_eq!(server.stored(), first);
    workspace
        .apply()
        .succeeds()
        .says("The last rotation of db-1/app is unfinished");
    assert_eq!(workspace.output("username"), "app_clone");
    assert_in_step(&server);
    let second = server.stored();

    // A refresh follows a rotation that was made elsewhere.
    generate(&server, ALTERNATING).args(ADMIN).run().succeeds();
    workspace.apply().succeeds().says("0 changed");
    assert_eq!(workspace.output("username"), "app");

    workspace.edit("alternating-users", "single-user");
    workspace.edit("generate        = true", "password_env = \"P\"");
    workspace.set_env("P", NEW).apply().succeeds();
    assert_eq!(server.stored().password, NEW);
    assert_in_step(&server);
    workspace.plan().exits_with(0).does_not_say("Warning");
    for password in [
        &first.password,
        &second.password,
        NEW,
        ADMIN_PASSWORD,
        "SCRAM-SHA-256$",
    ] {
        workspace.assert_no_leak(password);
    }
    home.assert_no_adit_left();
}
