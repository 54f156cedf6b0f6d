//! `adit_exec` and the three kinds of `adit_file`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use adit_sandbox::{Config, Power, Sandbox};
use serde_json::Value;

use crate::support::aws::{
    self, Userland, WEB_1, WEB_2, assert_aws_keeps_no, assert_nothing_left, noise,
};
use crate::support::command::Signal;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::{leaks, processes, wait_until};

const SECRET: &str = "pl4nted \"s3cret\" value";

fn block(kind: &str, arguments: &[&str]) -> String {
    format!(
        "resource \"{kind}\" \"it\" {{\n{}\n}}\n",
        arguments.join("\n")
    )
}

fn read(aws: &Sandbox, instance: usize, path: &str) -> Option<String> {
    fs::read_to_string(aws.instance(instance).home().join(path)).ok()
}

fn attribute(workspace: &Workspace, address: &str, name: &str) -> Value {
    workspace.instance(address).unwrap()["attributes"][name].take()
}

on_cores!(a_script_runs_again_only_for_the_arguments_that_say_so: terraform, terraform_1_5, opentofu);
fn a_script_runs_again_only_for_the_arguments_that_say_so(core: Core) {
    let (home, aws) = aws::start();
    let arguments = [
        r#"target = "web-1""#,
        r#"script = "echo first >>log; echo out; echo err >&2""#,
        r#"destroy_script = "echo destroyed >>log""#,
    ];
    let workspace = Workspace::new(&home, core, &block("adit_exec", &arguments));
    workspace.plan().exits_with(2);
    assert!(aws.requests().is_empty());
    workspace.apply().succeeds();
    let results = ["instance_id", "exit_code", "stdout", "stderr"]
        .map(|name| attribute(&workspace, "adit_exec.it", name));
    assert_eq!(
        results,
        [WEB_1.into(), Value::from(0), "out\n".into(), "err\n".into()]
    );
    workspace.plan().exits_with(0);
    workspace.edit(
        "script = \"echo first",
        "timeout = \"1m\"\ntriggers = {}\nscript = \"echo first",
    );
    workspace.apply().succeeds().says("1 changed");
    assert_eq!(aws.count("ssm:StartSession"), 1);

    workspace.edit("first", "second");
    workspace.apply().succeeds();
    workspace.edit("web-1", "web-2");
    workspace.apply().succeeds();
    assert_eq!(
        [1, 2].map(|number| read(&aws, number, "log").unwrap()),
        ["first\nsecond\ndestroyed\n", "second\n"]
    );

    aws.instance(2).set_power(Power::Stopped);
    workspace
        .destroy()
        .fails()
        .says(&format!("{WEB_2} is stopped"));
    aws.instance(2).set_power(Power::Terminated);
    workspace
        .destroy()
        .succeeds()
        .says("is gone from us-east-1, so adit did not run destroy_script (echo …)");
    assert_nothing_left(&home, &aws);
}

on_cores!(a_failing_script_taints_and_mending_it_destroys_nothing: terraform, terraform_1_5, opentofu);
fn a_failing_script_taints_and_mending_it_destroys_nothing(core: Core) {
    let (mut home, aws) = aws::start();
    home.set_env("TOKEN", SECRET);
    let script = r#"script = "echo ran >>log; seq 100; echo \"bad token $TOKEN!\" >&2; exit 42""#;
    let arguments = [
        r#"target = "web-1""#,
        script,
        r#"forward_env = ["TOKEN"]"#,
        r#"destroy_script = "echo destroyed >>log""#,
    ];
    let workspace = Workspace::new(&home, core, &block("adit_exec", &arguments));
    workspace
        .apply()
        .fails()
        .says("with exit code 42")
        .says("99 100")
        .says("bad token ***!")
        .does_not_say(SECRET);
    assert_eq!(
        workspace.instance("adit_exec.it").unwrap()["status"],
        "tainted"
    );
    workspace.edit("forward_env", "valid_exit_codes = [0, 42]\nforward_env");
    workspace.apply().succeeds();
    workspace.edit("exit 42", "exit 1");
    workspace.apply().fails();
    workspace.plan().exits_with(2);
    workspace
        .command("apply")
        .arg("-auto-approve")
        .env("TOKEN", "")
        .run()
        .fails()
        .says("TOKEN is empty");
    assert_eq!(read(&aws, 1, "log").unwrap(), "ran\nran\nran\n");
    // The control: what a script prints does reach the session's output, and the search sees it there.
    assert!(leaks::find(SECRET, &aws.session_output().concat()).is_some());
}

#[test]
fn a_lost_session_long_output_adoption_and_reboot() {
    let (home, aws) = aws::start();
    let workspace = Workspace::new(
        &home,
        Core::Terraform,
        &block(
            "adit_exec",
            &[
                r#"target = "web-1""#,
                r#"script = "echo >>runs; sleep 600""#,
            ],
        ),
    );
    let apply = workspace.start_apply();
    wait_until("the script runs", || read(&aws, 1, "runs").is_some());
    aws.end_sessions();
    apply.wait().fails().says("The script's outcome is unknown");

    workspace.edit("script =", "run_on_create = false\nreboot = true\nscript =");
    let boot_id = aws.instance(1).boot_id();
    workspace.apply().succeeds();
    assert_eq!(
        (
            read(&aws, 1, "runs").unwrap().as_str(),
            aws.instance(1).boot_id()
        ),
        ("\n", boot_id.clone())
    );

    workspace.edit(
        "echo >>runs; sleep 600",
        r"\uFEFF#!/usr/bin/env bash\r\necho {1..20000}\r\n",
    );
    workspace.apply().succeeds();
    let stdout = attribute(&workspace, "adit_exec.it", "stdout");
    assert!(stdout.as_str().is_some_and(|text| {
        text.starts_with("[adit: the first 43358 bytes are not kept]\n")
            && text.ends_with(" 20000\n")
    }));
    assert_ne!(aws.instance(1).boot_id(), boot_id);
    home.adit(["exec", WEB_1, "--", "true"]).run().succeeds();
}

on_cores!(only_the_first_instance_is_adopted: terraform, terraform_1_5, opentofu);
fn only_the_first_instance_is_adopted(core: Core) {
    let (home, aws) = aws::start();
    let arguments = [
        r#"target = "web-1""#,
        "run_on_create = false",
        r#"script = "echo ran >>log""#,
        r#"destroy_script = "echo destroyed >>log""#,
    ];
    let workspace = Workspace::new(&home, core, &block("adit_exec", &arguments));
    workspace.apply().succeeds();
    workspace.edit("web-1", "web-2");
    workspace.edit("echo ran", "exit 1; echo ran");
    workspace.apply().fails();
    workspace.edit("exit 1; ", "");
    workspace.apply().succeeds();
    assert_eq!(
        [1, 2].map(|number| read(&aws, number, "log").unwrap()),
        ["destroyed\n", "ran\n"]
    );
    assert_eq!(attribute(&workspace, "adit_exec.it", "instance_id"), WEB_2);
}

#[test]
fn no_content_is_left_behind_a_link_or_in_another_users_home() {
    let (home, aws) = aws::start();
    home.write(aws.instance(1).home().join("real"), "old");
    std::os::unix::fs::symlink("real", aws.instance(1).home().join("key")).unwrap();
    let arguments = [
        r#"target = "web-1""#,
        r#"path = "key""#,
        r#"content = "new""#,
    ];
    let workspace = Workspace::new(&home, Core::Terraform, &block("adit_file", &arguments));
    let contents = || ["real", "../ubuntu/key"].map(|path| read(&aws, 1, path));
    workspace.apply().succeeds();
    assert_eq!(contents(), [Some("new".to_owned()), None]);
    workspace.edit("path =", "user = \"mistyped\"\npath =");
    workspace.apply().fails();
    workspace.edit("user = \"mistyped\"\n", "");
    workspace.apply().succeeds();
    assert_eq!(contents(), [Some("new".to_owned()), None]);
    workspace.edit("path =", "user = \"ubuntu\"\npath =");
    workspace.apply().succeeds();
    assert_eq!(contents(), [None, Some("new".to_owned())]);
}

on_cores!(secrets_from_the_environment_stay_out_of_everything: terraform, terraform_1_5, opentofu);
fn secrets_from_the_environment_stay_out_of_everything(core: Core) {
    let (home, aws) = aws::start();
    for (example, variable, path) in [
        ("resources/adit_exec", "JOIN_TOKEN", "../ubuntu/blue.token"),
        ("resources/adit_file", "API_KEY", "app/api.key"),
    ] {
        let mut workspace = Workspace::example(&home, core, example);
        workspace.trace().save_plan().succeeds();
        workspace
            .set_env(variable, SECRET)
            .apply_saved_plan()
            .succeeds();
        assert_eq!(read(&aws, 1, path).unwrap(), SECRET);
        workspace.plan().exits_with(0);
        workspace.destroy().succeeds();
        assert_eq!(read(&aws, 1, path), None);
        workspace.assert_no_leak(SECRET);
        workspace.assert_no_leak(&hex::encode(aws_lc_rs::digest::digest(
            &aws_lc_rs::digest::SHA256,
            SECRET.as_bytes(),
        )));
    }
    assert_aws_keeps_no(SECRET, &aws, &[]);
}

on_cores!(write_only_secrets_stay_out_of_everything: terraform, opentofu);
fn write_only_secrets_stay_out_of_everything(core: Core) {
    let (home, aws) = aws::start();
    home.write(aws.instance(1).home().join("cluster/token"), SECRET);
    let mut workspace = Workspace::example(&home, core, "ephemeral-resources/adit_file");
    let script = r#"script = "printf %s \"$TOKEN\" >copy; until [ -e go ]; do sleep 0.1; done""#;
    workspace.write(
        "more.tf",
        block(
            "adit_exec",
            &[
                r#"target = "web-2""#,
                script,
                "environment_wo = { TOKEN = ephemeral.adit_file.join_token.content }",
            ],
        ),
    );
    workspace.trace().save_plan().succeeds();
    let apply = workspace.command("apply").arg("saved.tfplan").spawn();
    wait_until("the script runs", || {
        read(&aws, 2, "copy").as_deref() == Some(SECRET)
    });
    processes::assert_in_no_arguments(SECRET);
    home.write(aws.instance(2).home().join("go"), "");
    apply.wait().succeeds();
    assert_eq!(read(&aws, 2, "cluster/token").unwrap(), SECRET);
    assert_eq!(
        fs::metadata(aws.instance(2).home().join("cluster/token"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert_eq!(
        attribute(&workspace, "adit_file.join_token", "sha256"),
        Value::Null
    );
    workspace.plan().exits_with(0);
    workspace.assert_no_leak(SECRET);
    assert_aws_keeps_no(SECRET, &aws, &[]);
}

#[test]
fn a_secret_is_refused_where_it_cannot_be_kept() {
    let (home, aws) = Userland::Dash.start(Config::default());
    home.write(aws.instance(1).home().join("cluster/token"), SECRET);
    Workspace::example(&home, Core::Terraform, "ephemeral-resources/adit_file")
        .plan()
        .exits_with(1)
        .says("the instance lacks openssl");
    assert_aws_keeps_no(SECRET, &aws, &[]);

    let file = block(
        "adit_file",
        &[
            r#"target = "web-1""#,
            r#"path = "x""#,
            "content_wo = var.secret",
        ],
    );
    let mut old = Workspace::new(
        &home,
        Core::Terraform1_5,
        &format!("variable \"secret\" {{}}\n{file}"),
    );
    old.set_var("secret", SECRET)
        .plan()
        .exits_with(1)
        .says("content_wo needs Terraform or OpenTofu 1.11")
        .does_not_say(SECRET);
}

on_cores!(drift_is_found_and_an_unreachable_instance_blocks_no_plan: terraform, terraform_1_5, opentofu);
fn drift_is_found_and_an_unreachable_instance_blocks_no_plan(core: Core) {
    let (mut home, aws) = aws::start();
    home.set_env("API_KEY", SECRET);
    let workspace = Workspace::example(&home, core, "resources/adit_file");
    workspace.edit("content_env", "detect_drift = true\ncontent_env");
    workspace.apply().succeeds();
    let (settings, key) = (
        aws.instance(1).home().join("app/settings.json"),
        aws.instance(1).home().join("app/api.key"),
    );
    assert_eq!(
        fs::metadata(&settings).unwrap().permissions().mode() & 0o777,
        0o640
    );
    fs::remove_file(&settings).unwrap();
    fs::write(&key, "tampered").unwrap();
    workspace
        .apply()
        .succeeds()
        .says("1 added, 1 changed")
        .says("app/api.key on i-00000000000000001 was changed outside Terraform");
    assert_eq!(
        [&settings, &key].map(|path| fs::read_to_string(path).unwrap()),
        [r#"{"workers":4}"#, SECRET]
    );
    fs::write(&settings, r#"{"workers":5}"#).unwrap();
    workspace.plan().exits_with(2).says("1 to change");

    aws.deny("ssm:StartSession");
    workspace
        .plan()
        .exits_with(0)
        .says("Cannot tell whether")
        .says("AWS denied ssm:StartSession");
    aws.allow_all();
    aws.instance(1).set_power(Power::Terminated);
    workspace.plan().exits_with(0).says("TargetNotConnected");
    workspace.destroy().succeeds();
}

on_cores!(a_source_is_copied_when_it_changes_and_a_file_is_read_when_it_appears: terraform, terraform_1_5, opentofu);
fn a_source_is_copied_when_it_changes_and_a_file_is_read_when_it_appears(core: Core) {
    let (home, aws) = aws::start();
    let workspace = Workspace::new(
        &home,
        core,
        &block(
            "adit_file",
            &[
                r#"target = "web-1""#,
                r#"path = "-a b/$(x)""#,
                r#"source = "data""#,
            ],
        ),
    );
    for content in [noise(1_500_000), noise(10)] {
        workspace.write("data", &content);
        workspace.apply().succeeds();
        assert!(fs::read(aws.instance(1).home().join("-a b/$(x)")).unwrap() == content);
        workspace.plan().exits_with(0);
    }
    workspace.edit("-a b/$(x)", "moved");
    workspace.apply().succeeds();
    assert!(!aws.instance(1).home().join("-a b/$(x)").exists());

    let reader = Workspace::example(&home, core, "data-sources/adit_file");
    // Each job leaves a line for auditors in its session's output.
    let jobs = || {
        let output = aws.session_output().concat();
        memchr::memmem::find_iter(&output, b": exit code ").count()
    };
    let earlier_jobs = jobs();
    let apply = reader.start_apply();
    wait_until("adit has looked for the file again", || {
        jobs() > earlier_jobs + 1
    });
    home.write(aws.instance(1).home().join("app/new"), "1.2.3\n");
    fs::rename(
        aws.instance(1).home().join("app/new"),
        aws.instance(1).home().join("app/VERSION"),
    )
    .unwrap();
    apply.wait().succeeds();
    assert_eq!(reader.output("version"), "1.2.3");
    home.write(aws.instance(1).home().join("app/VERSION"), vec![0; 9 << 20]);
    reader.plan().exits_with(1).says("larger than 8 MiB");
}

mod soak {
    use super::*;

    #[test]
    fn fifty_scripts_interrupted_at_random_leave_nothing() {
        let mut random = fastrand::Rng::with_seed(7);
        for round in 0..crate::support::soak::scaled(3, 12) {
            let (home, aws) = aws::start();
            let script = r#"script = "echo >>run-${count.index}; sleep 1""#;
            let workspace = Workspace::new(
                &home,
                Core::Terraform,
                &block(
                    "adit_exec",
                    &["count = 50", &format!("target = \"{WEB_1}\""), script],
                ),
            );
            let apply = workspace
                .command("apply")
                .args(["-auto-approve", "-parallelism=50"])
                .own_process_group()
                .spawn();
            wait_until("it has begun", || aws.open_sessions() > 0);
            std::thread::sleep(Duration::from_millis(random.u64(..5000)));
            match round % 3 {
                0 => apply.signal_group(Signal::INT),
                1 => apply.signal_group(Signal::TERM),
                _ => apply.signal(Signal::KILL),
            }
            apply.wait();
            assert_nothing_left(&home, &aws);
            assert!(
                fs::read_dir(aws.instance(1).home())
                    .unwrap()
                    .all(|runs| runs.unwrap().metadata().unwrap().len() <= 1)
            );
        }
    }
}
