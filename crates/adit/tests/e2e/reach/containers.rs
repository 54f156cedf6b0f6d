//! Commands, copies, shells and tunnels in ECS's containers.

use std::fs;

use adit_sandbox::{Config, Sandbox, Task};

use super::ready;
use crate::support::aws::{self, Userland, assert_nothing_left, noise};
use crate::support::home::Home;
use crate::support::servers::{connect, echo, exchange};
use crate::support::terminal::Terminal;
use crate::support::terraform::{Core, Workspace};

const API: &str = "ecs:my_shop/api";

/// Starts an account with one task of [`API`], and returns that task's id too.
fn start(config: Config) -> (Home, Sandbox, String) {
    let (home, aws) = aws::start_with(config);
    let task = aws.add_task(Task::new("my_shop", "api"));
    (home, aws, task)
}

#[test]
fn a_command_and_a_shell_go_through_execute_command_and_have_exit_codes() {
    let (home, aws, _) = start(Config {
        kms: true,
        ..Config::default()
    });
    let output = home
        .adit(["exec", API, "--", "sh", "-c", "cat; echo err >&2; exit 42"])
        .stdin("in")
        .run()
        .exits_with(42);
    assert_eq!(
        (output.stdout_text(), output.stderr_text()),
        ("in".into(), "err\n".into())
    );
    let mut terminal = Terminal::start(home.adit(["shell", API]));
    terminal.wait_until_raw();
    terminal.ask("echo $((6 * 7000)); exit 9\r", "42000");
    assert_eq!(terminal.finish(), Some(9));
    assert_eq!(
        (
            aws.count("ecs:ExecuteCommand"),
            aws.count("ssm:StartSession")
        ),
        (2, 0)
    );
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_large_copy_to_a_bare_image_keeps_to_two_sessions() {
    let (home, aws) = Userland::Dash.start_without(&["setsid", "gzip"], Config::default());
    fs::remove_file(aws.instance(1).bin().join("sudo")).unwrap();
    aws.add_task(Task::new("my_shop", "api"));
    let content = noise(5_000_000);
    home.write("big", &content);
    home.adit(["cp", "big", &format!("{API}/app:big")])
        .run()
        .succeeds();
    home.adit(["cp", &format!("{API}:big"), "back"])
        .run()
        .succeeds();
    assert!(fs::read(home.join("back")).unwrap() == content);
    assert_eq!(aws.most_container_sessions(), 2);
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_tunnel_follows_its_service_to_a_new_task() {
    let (home, aws, task) = start(Config::default());
    let (_child, port, _) =
        ready(home.adit(["tunnel", API, "--sessions", "4", "-L", &echo().to_string()]));
    exchange(&connect(port), b"before").unwrap();
    aws.add_task(Task::new("my_shop", "api"));
    aws.change_task(&task, |task| task.status = "STOPPED");
    crate::support::wait_until("the new task serves", || {
        exchange(&connect(port), b"after").is_ok()
    });
    assert!(aws.most_container_sessions() <= 2);
}

#[test]
fn terraform_runs_many_scripts_in_one_container_and_destroys_after_it_has_gone() {
    let (home, aws, task) = start(Config::default());
    let configuration = format!(
        "resource \"adit_exec\" \"it\" {{\ncount = 5\ntarget = \"{API}\"\nscript = \"sleep 1\"\ndestroy_script = \"true\"\n}}"
    );
    let workspace = Workspace::new(&home, Core::OpenTofu, &configuration);
    workspace.apply().succeeds();
    let stored = workspace.instance("adit_exec.it").unwrap();
    assert_eq!(
        stored["attributes"]["instance_id"],
        format!("ecs:my_shop/{task}/app")
    );
    assert_eq!(aws.most_container_sessions(), 2);
    workspace.plan().exits_with(0);
    aws.change_task(&task, |task| task.status = "STOPPED");
    workspace.destroy().succeeds().says("is gone");
    assert_nothing_left(&home, &aws);
}

#[test]
fn the_oldest_task_is_taken_and_all_are_listed() {
    let (home, aws, first) = start(Config::default());
    let with_sidecar = Task {
        containers: vec!["ecs-service-connect-x".into(), "app".into()],
        ..Task::new("my_shop", "api")
    };
    let second = aws.add_task(with_sidecar);
    for _ in 0..120 {
        aws.add_task(Task {
            agent_status: None,
            ..Task::new("batch", "jobs")
        });
    }
    let listed = home.adit(["ls", "--ecs", "--json"]).run().succeeds().json();
    assert_eq!(listed.as_array().unwrap().len(), 123);
    home.adit(["ls", API]).run().succeeds().says(&format!(
        "ecs:my_shop/{second}/app api 10.0.100.2 RUNNING RUNNING"
    ));
    home.adit(["exec", API, "--", "true"])
        .run()
        .succeeds()
        .says(&format!(
            "has 2 tasks. Using the oldest, ecs:my_shop/{first}/app."
        ));
    home.adit(["exec", API, "--all", "--", "echo", "hi"])
        .run()
        .succeeds()
        .says(&first)
        .says(&second);
    home.adit(["exec", &format!("ecs:my_shop/{second}"), "--", "true"])
        .run()
        .succeeds();
}

#[test]
fn each_reason_for_failing_is_named_by_the_command_and_by_the_doctor() {
    let (home, aws, _) = start(Config::default());
    let add = |service: &str, change: fn(&mut Task)| {
        let mut task = Task::new("my_shop", service);
        change(&mut task);
        aws.add_task(task);
    };
    add("off", |task| task.agent_status = None);
    add("old", |task| {
        (task.agent_status, task.platform_version) = (None, "1.3.0")
    });
    add("locked", |task| {
        (task.agent_status, task.has_read_only_root) = (Some("STOPPED"), true)
    });
    add("starting", |task| task.agent_status = Some("PENDING"));
    add("lonely", |task| task.is_connected = false);
    add("idle", |task| task.status = "STOPPED");
    add("pair", |task| task.containers.push("envoy".into()));
    for (target, message, cause) in [
        ("my_shpo/api", "Similar names: my_shop.", "ecs-not-found"),
        ("my_shop/apj", "Similar names: api.", "ecs-not-found"),
        (
            "my_shop/api/web",
            "Its containers: app.",
            "target-ambiguous",
        ),
        (
            "my_shop/pair",
            "Name one, as in ecs:my_shop/pair/app.",
            "target-ambiguous",
        ),
        (
            "my_shop/off",
            "--service off --enable-execute-command",
            "ecs-exec-off",
        ),
        (
            "my_shop/old",
            "was started without ECS Exec",
            "ecs-platform-too-old",
        ),
        (
            "my_shop/locked",
            "its agent is STOPPED",
            "ecs-read-only-root",
        ),
        (
            "my_shop/starting",
            "its agent is PENDING",
            "ecs-agent-not-running",
        ),
        (
            "my_shop/lonely",
            "keeps it from ssmmessages",
            "ecs-not-connected",
        ),
        ("my_shop/idle", "It has no running task.", "ecs-no-task"),
    ] {
        let target = format!("ecs:{target}");
        home.adit(["exec", &target, "--", "true"])
            .run()
            .exits_with(255)
            .says(message);
        home.adit(["doctor", "--json", "--target", &target])
            .run()
            .exits_with(1)
            .says(&format!("\"{cause}\""));
    }
    home.adit(["doctor", "--target", API])
        .run()
        .succeeds()
        .says("agent: running in app")
        .says("started for commands");
    home.adit(["exec", API, "--via", "run-command", "--", "true"])
        .run()
        .fails()
        .says("does not reach containers");
    assert_nothing_left(&home, &aws);
}
