//! An apply in which the provider gets no call for a long time, and is needed afterwards.
//!
//! With no call in flight, Terraform and OpenTofu close a provider's connection after 30 minutes. The
//! provider prevents that by keeping the `StreamStdio` call open.

use std::fs;

use adit_sandbox::Sandbox;

use crate::support::aws::{self, WEB_1, assert_nothing_left};
use crate::support::home::Home;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::{tools, wait_until};

/// Returns the README's example, with `terraform_data` in place of the instance and a pause in
/// front of its provisioner. The pause lasts until the file `go` exists.
fn readme_example_with_a_pause() -> String {
    let readme = fs::read_to_string(tools::in_repository("README.md")).unwrap();
    let (_, rest) = readme.split_once("```hcl\n").unwrap();
    let (example, _) = rest.split_once("```").unwrap();
    let lines: Vec<&str> = example
        .lines()
        .filter(|line| !line.trim_start().starts_with("depends_on"))
        .collect();
    let mut example = lines.join("\n");
    let instance = format!("resource \"terraform_data\" \"web\" {{\ninput = \"{WEB_1}\"");
    let pause = r#"provisioner "remote-exec" { inline = ["echo before the pause"] }
        provisioner "local-exec" { command = "touch paused; until [ -e go ]; do sleep 0.2; done" }
        provisioner "remote-exec""#;
    for (from, to) in [
        (r#"resource "aws_instance" "web" {"#, instance.as_str()),
        ("self.id", "self.input"),
        (r#"provisioner "remote-exec""#, pause),
    ] {
        assert!(example.contains(from), "the README has no {from:?}");
        example = example.replace(from, to);
    }
    // A resource of the provider's own, so that Terraform also makes a call after the pause.
    example
        + r#"
        resource "adit_exec" "after" {
          target = terraform_data.web.output
          script = "echo after the pause"
        }
        "#
}

/// Applies the example, calls `pause` in the middle, and checks that all the rest still works.
fn apply_around(workspace: &Workspace, home: &Home, aws: &Sandbox, pause: impl FnOnce()) {
    let mut apply = workspace.start_apply();
    wait_until("the apply has paused", || {
        assert!(apply.is_running(), "{}", apply.so_far());
        workspace.join("paused").exists()
    });
    pause();
    workspace.write("go", "");
    apply
        .wait()
        .succeeds()
        .says("(remote-exec): before the pause")
        .says("(remote-exec): hello world");
    let after = workspace.instance("adit_exec.after").unwrap();
    assert_eq!(after["attributes"]["stdout"], "after the pause\n");
    assert_nothing_left(home, aws);
}

on_cores!(the_stdio_stream_stays_open_and_does_not_delay_the_exit: terraform, opentofu);
fn the_stdio_stream_stays_open_and_does_not_delay_the_exit(core: Core) {
    let (home, aws) = aws::start();
    let mut workspace = Workspace::new(&home, core, &readme_example_with_a_pause());
    workspace.trace();
    // These lines are from go-plugin, which both cores use.
    let count = |text: &str| workspace.trace_log().matches(text).count();
    let open_streams =
        || count("stdio: waiting for stdio data") - count("stdio: received EOF, stopping recv");
    apply_around(&workspace, &home, &aws, || {
        assert_eq!(home.adit_processes().len(), 1);
        assert_eq!(open_streams(), 1, "the running provider has no open stream");
    });
    // A provider that has not exited two seconds after Shutdown is killed, with this warning.
    assert_eq!(count("plugin failed to exit gracefully"), 0);
    assert_eq!(count("provider: plugin exited"), count("plugin started"));
}

mod soak {
    use std::time::Duration;

    use super::*;

    /// `ADIT_IDLE_SECONDS` shortens the pause, for work on the test itself.
    fn the_readme_example_outlasts_31_idle_minutes(core: Core) {
        let idle = match std::env::var("ADIT_IDLE_SECONDS") {
            Ok(seconds) => Duration::from_secs(seconds.parse().unwrap()),
            Err(_) => Duration::from_mins(31),
        };
        let (home, aws) = aws::start();
        let workspace = Workspace::new(&home, core, &readme_example_with_a_pause());
        apply_around(&workspace, &home, &aws, || std::thread::sleep(idle));
    }

    #[test]
    #[ignore = "takes 31 minutes; scripts/soak runs it"]
    fn terraform() {
        the_readme_example_outlasts_31_idle_minutes(Core::Terraform);
    }

    #[test]
    #[ignore = "takes 31 minutes; scripts/soak runs it"]
    fn opentofu() {
        the_readme_example_outlasts_31_idle_minutes(Core::OpenTofu);
    }
}
