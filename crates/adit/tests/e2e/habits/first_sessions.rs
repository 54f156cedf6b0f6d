//! An instance that the same apply has just made: a late agent, and no `ssm-user` yet.

use std::time::Duration;

use adit_sandbox::Config;

use crate::support::aws::{self, WEB_1, WEB_2, assert_nothing_left};
use crate::support::terraform::{Core, Workspace};

fn new_instances() -> Config {
    Config {
        user_creation: Some(Duration::from_secs(2)),
        ..Config::default()
    }
}

fn late_agent() -> Config {
    Config {
        late_agent: true,
        ..Config::default()
    }
}

fn exec_resource(more: &str) -> String {
    format!("resource \"adit_exec\" \"it\" {{\ntarget = \"{WEB_1}\"\nscript = \"true\"\n{more}\n}}")
}

#[test]
fn parallel_resources_do_not_race_to_create_the_user() {
    let (home, aws) = aws::start_with(new_instances());
    // Each waits for the other two on its instance, so they still have to run side by side.
    let configuration = r#"
        resource "adit_exec" "it" {
          count   = 6
          target  = "web-${count.index % 2 + 1}"
          user    = count.index < 2 ? "root" : null
          timeout = "30s"
          script  = <<-SCRIPT
            cd "$ADIT_SANDBOX_INSTANCE" && touch started-${count.index}
            until [ "$(ls started-* | wc -l)" = 3 ]; do sleep 0.1; done
          SCRIPT
        }"#;
    let applied = Workspace::new(&home, Core::Terraform, configuration).apply();
    for number in [1, 2] {
        assert!(
            !aws.instance(number).is_home_broken(),
            "sessions raced on web-{number}"
        );
    }
    applied.succeeds();
    assert_nothing_left(&home, &aws);
}

#[test]
fn in_a_fleet_no_instance_waits_for_the_first_session_of_another() {
    let (home, aws) = aws::start_with(new_instances());
    aws.instance(1).silence_agent(usize::MAX);
    let fleet = home.adit(["exec", "tag:Role=web", "--all", "--", "echo", "hello"]);
    let mut child = fleet.spawn();
    child.wait_for(&format!("{WEB_2}: hello"));
    assert_eq!(aws.count("ssm:StartSession"), 2);
    assert!(child.is_running() && !aws.instance(2).is_home_broken());
}

#[test]
fn a_home_that_cannot_be_entered_is_a_warning() {
    let (home, aws) = aws::start();
    aws.instance(1).break_home();
    let stderr = |target| {
        let output = home.adit(["exec", target, "--", "true"]).run().succeeds();
        output.stderr_text().to_lowercase()
    };
    let broken = stderr(WEB_1);
    assert!(
        broken.contains("warning") && broken.contains("home"),
        "stderr was {broken:?}"
    );
    assert_eq!(stderr(WEB_2), "");
}

#[test]
fn the_provider_waits_ten_minutes_by_default() {
    let (home, _aws) = aws::start_with(late_agent());
    let tunnel =
        format!("ephemeral \"adit_tunnel\" \"it\" {{\ntarget = \"{WEB_1}\"\nremote_port = 22\n}}");
    let workspace = Workspace::new(&home, Core::Terraform, &tunnel);
    workspace.plan().succeeds().says("wait up to 10m");
}

#[test]
fn an_agent_that_does_not_connect_in_time_gets_a_hint_about_depends_on() {
    let (home, _aws) = aws::start_with(late_agent());
    let workspace = Workspace::new(&home, Core::Terraform, &exec_resource("wait = \"1s\""));
    workspace
        .apply()
        .fails()
        .says("TargetNotConnected")
        .says("depends_on");
}

mod soak {
    use super::*;

    #[test]
    #[ignore = "waits for over five minutes; scripts/soak runs it"]
    fn the_default_wait_outlasts_an_agent_whose_first_call_failed() {
        let (home, aws) = aws::start_with(late_agent());
        let workspace = Workspace::new(&home, Core::Terraform, &exec_resource(""));
        let apply = workspace.command("apply").arg("-auto-approve");
        apply.deadline(Duration::from_mins(8)).run().succeeds();
        assert_nothing_left(&home, &aws);
    }
}
