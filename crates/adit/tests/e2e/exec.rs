//! `adit exec`, and through it the runner.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use adit_sandbox::{Config, Sandbox};

use crate::support::aws::{
    self, RTT, Userland, WEB_1, assert_aws_keeps_no, assert_nothing_left, noise, on_userlands,
};
use crate::support::command::{Command, Signal};
use crate::support::home::Home;
use crate::support::{processes, wait_until};

fn sh(home: &Home, flags: &[&str], script: &str) -> Command {
    home.adit(["exec", WEB_1])
        .args(flags)
        .args(["--", "sh", "-c", script])
}

fn is_running(aws: &Sandbox, pid_file: &str) -> bool {
    let pid = std::fs::read_to_string(aws.instance(1).home().join(pid_file)).unwrap();
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|status| !status.contains(") Z"))
}

on_userlands!(every_byte_survives_all_three_streams);
fn every_byte_survives_all_three_streams(userland: Userland) {
    let (home, aws) = userland.start(Config::default());
    let bytes = [
        &(0..=255).collect::<Vec<u8>>(),
        "\u{fffd}\n1 x 0\n".as_bytes(),
        &noise(300_000),
        b"\xe2\x82",
    ]
    .concat();
    let output = sh(&home, &[], "cat >kept; cat kept; cat kept >&2")
        .stdin(bytes.clone())
        .run()
        .succeeds();
    assert!(output.stdout == bytes && output.stderr == bytes);
    assert_nothing_left(&home, &aws);
}

on_userlands!(exit_codes_come_back_and_nothing_is_added);
fn exit_codes_come_back_and_nothing_is_added(userland: Userland) {
    let (home, _aws) = userland.start(Config::default());
    let cases = [
        ("true", 0),
        ("exit 1", 1),
        ("exit 42", 42),
        ("exit 255", 255),
        ("kill -9 $$", 137),
        ("kill -INT $$", 130),
    ];
    for (child, code) in cases.map(|(script, code)| (sh(&home, &[], script).spawn(), code)) {
        let output = child.wait().exits_with(code);
        assert!(
            output.stdout.is_empty() && output.stderr.is_empty(),
            "{output}"
        );
    }
    home.adit(["exec", WEB_1, "--", "-no-such-program"])
        .run()
        .exits_with(127)
        .says("-no-such-program");
}

on_userlands!(a_hundred_thousand_lines_arrive_while_the_socket_is_cut);
fn a_hundred_thousand_lines_arrive_while_the_socket_is_cut(userland: Userland) {
    let (home, aws) = userland.start(Config {
        round_trip: RTT,
        cut_every: Some(Duration::from_secs(2)),
        ..Config::default()
    });
    let output = sh(
        &home,
        &[],
        "echo ran >>runs; seq 50000; sleep 0.5; seq 50001 100000",
    )
    .run()
    .succeeds();
    assert!(
        output
            .stdout_text()
            .lines()
            .map(|line| line.parse::<u32>().unwrap())
            .eq(1..=100_000)
    );
    assert!(aws.count("ssm:ResumeSession") > 0);
    assert_eq!(
        std::fs::read_to_string(aws.instance(1).home().join("runs")).unwrap(),
        "ran\n"
    );
}

on_userlands!(arguments_and_variables_stay_text);
fn arguments_and_variables_stay_text(userland: Userland) {
    let (home, _aws) = userland.start(Config::default());
    let odd = "a b'\"\\n\n$(touch x)`id`;*é -x%s\n";
    // Linux takes 128 KiB in one argument, and with the usual stack limit 2 MiB in all.
    let mut words = vec![
        odd.as_bytes().to_vec(),
        Vec::new(),
        b"-n".to_vec(),
        (1..=255).collect(),
    ];
    words.extend(std::iter::repeat_n(
        b"xy ".iter().copied().cycle().take(131_071).collect(),
        15,
    ));
    let command = home.adit([
        "exec",
        WEB_1,
        "-e",
        &format!("ODD={odd}"),
        "--",
        "sh",
        "-c",
        r#"printf '%s\0' "$ODD" "$@""#,
        "sh",
    ]);
    let output = command
        .args(words.iter().cloned().map(OsString::from_vec))
        .run()
        .succeeds();
    assert!(output.stdout == [odd.as_bytes(), b"\0", &words.join(&0), b"\0"].concat());
}

on_userlands!(output_that_is_still_in_a_filter_at_the_exit_arrives);
fn output_that_is_still_in_a_filter_at_the_exit_arrives(userland: Userland) {
    let (home, _aws) = userland.start(Config::default());
    let script = "seq 3 >lines; (while read -r line; do sleep 0.2; echo $line $LOGNAME; done <lines) & sleep 600 & exit 3";
    let output = sh(&home, &[], script).run().exits_with(3);
    let user = home.command("id").arg("-un").run().stdout_text();
    assert_eq!(output.stdout_text(), format!("1 {user}2 {user}3 {user}"));
}

on_userlands!(a_daemon_neither_holds_up_the_command_nor_dies_with_the_session);
fn a_daemon_neither_holds_up_the_command_nor_dies_with_the_session(userland: Userland) {
    let (home, aws) = userland.start(Config::default());
    let script =
        "(while :; do echo tick; echo tock >&2; echo >>ticks; sleep 0.05; done) & echo started";
    sh(&home, &["--timeout", "3s"], script)
        .run()
        .succeeds()
        .says("started")
        .says("still writing");
    assert_nothing_left(&home, &aws);
    let ticks =
        || std::fs::metadata(aws.instance(1).home().join("ticks")).map_or(0, |file| file.len());
    let at_the_end = ticks();
    wait_until("the daemon has outlived the session", || {
        ticks() > at_the_end + 60
    });
}

on_userlands!(a_timeout_ends_the_whole_group_even_behind_unread_input);
fn a_timeout_ends_the_whole_group_even_behind_unread_input(userland: Userland) {
    let (home, aws) = userland.start(Config::default());
    let script = "(trap '' TERM; exec sleep 600) & echo $! >child; sleep 600";
    sh(&home, &["--timeout", "2s"], script)
        .stdin(noise(5_000_000))
        .run()
        .exits_with(124)
        .says("did not finish within 2s");
    wait_until("the child has ended", || !is_running(&aws, "child"));
    assert_nothing_left(&home, &aws);
}

on_userlands!(a_lost_session_is_an_unknown_outcome_and_is_no_end_of_input);
fn a_lost_session_is_an_unknown_outcome_and_is_no_end_of_input(userland: Userland) {
    let (home, aws) = userland.start(Config::default());
    let mut child = sh(
        &home,
        &[],
        "echo $$ >pid; echo waiting; cat; touch took-it-for-the-end",
    )
    .open_stdin()
    .spawn();
    let _stdin = child.take_stdin();
    child.wait_for("waiting");
    aws.end_sessions();
    child.wait().exits_with(255).says("outcome is unknown");
    wait_until("the command has ended", || !is_running(&aws, "pid"));
    assert!(!aws.instance(1).home().join("took-it-for-the-end").exists());
    assert_eq!(aws.count("ssm:StartSession"), 1);
}

#[test]
fn an_interrupt_or_a_closed_reader_ends_the_command() {
    let (home, aws) = aws::start();
    let mut child = sh(
        &home,
        &[],
        "trap 'echo tidied; exit' TERM; echo ready; sleep 600 & wait",
    )
    .spawn();
    child.wait_for("ready");
    child.signal(Signal::INT);
    child.wait().exits_with(130).says("tidied");
    let output = home
        .command("sh")
        .args(["-c", "adit exec web-1 -- yes | head -1"])
        .run()
        .succeeds();
    assert_eq!(
        (output.stdout_text().as_str(), output.stderr_text().as_str()),
        ("y\n", "")
    );
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_silent_command_outlasts_the_idle_timeout() {
    let (home, _aws) = aws::start_with(Config {
        idle_timeout: Duration::from_secs(20),
        ..Config::default()
    });
    sh(&home, &[], "sleep 24; echo done")
        .run()
        .succeeds()
        .says("done");
}

#[test]
fn a_secret_is_in_no_request_output_or_process_list_and_auditors_get_a_line() {
    const SECRET: &str = "pl4nted-s3cret-value";
    let (mut home, aws) = aws::start();
    home.set_env("TOKEN", SECRET).set_env("ADIT_LOG", "trace");
    let mut child = sh(
        &home,
        &["--forward-env", "TOKEN"],
        "echo ${#TOKEN} letters; read go; exit 3",
    )
    .open_stdin()
    .spawn();
    child.wait_for("20 letters");
    processes::assert_in_no_arguments(SECRET);
    child.wait().exits_with(3).does_not_say(SECRET);
    assert_aws_keeps_no(SECRET, &aws, &[]);
    let log = String::from_utf8(aws.session_output().concat()).unwrap();
    assert!(
        log.contains(" ran `sh -c echo ${#TOKEN} letters; read go; exit 3`: exit code 3\n"),
        "{log}"
    );
    assert!(
        aws.requests()
            .iter()
            .all(|request| !request.parameters.to_string().contains("letters"))
    );
}

#[test]
fn encrypted_sessions_and_containers_work() {
    let (home, aws) = aws::start_with(Config {
        kms: true,
        ..Config::default()
    });
    assert!(
        home.adit(["exec", "ecs:sandbox_task_runtime", "--", "cat"])
            .stdin(noise(100_000))
            .run()
            .succeeds()
            .stdout
            == noise(100_000)
    );
    aws.deny("kms:*");
    sh(&home, &[], "true")
        .run()
        .exits_with(255)
        .says("AWS denied kms:GenerateDataKey")
        .says("never started");
    assert_nothing_left(&home, &aws);
}

#[test]
fn each_obstacle_is_named() {
    for (missing, cause) in [
        ("base64", "it lacks base64"),
        ("stty", "stty: not found"),
        ("dd", "dd: not found"),
    ] {
        let (home, _aws) = Userland::Dash.start_without(&[missing], Config::default());
        sh(&home, &[], "true")
            .run()
            .exits_with(255)
            .says(cause)
            .says("The instance needs")
            .says("never started");
    }
    let (home, aws) = aws::start();
    home.adit(["exec", "ubuntu@web-1", "--", "pwd"])
        .run()
        .succeeds()
        .says("/home/ubuntu");
    home.adit(["exec", "-u", "$(no one)'\n", "web-1", "--", "true"])
        .run()
        .exits_with(255)
        .says("sudo: unknown user $(no one)'");
    aws.instance(2).make_windows();
    home.adit(["exec", "web-2", "--", "true"])
        .run()
        .exits_with(255)
        .says("it runs Windows");
    aws.deny("ssm:StartSession");
    sh(&home, &[], "true")
        .run()
        .exits_with(255)
        .says("the document AWS-StartInteractiveCommand");
    assert_nothing_left(&home, &aws);
}

mod as_root {
    use super::*;
    use crate::support::{assert_root, tools};

    /// The instance gets a mount namespace with an /etc of its own, so this computer's users and sudoers stay as they are.
    #[test]
    #[ignore = "only root can give a namespace several users"]
    fn real_sudo_switches_user_and_a_timeout_still_ends_the_command() {
        assert_root();
        let setup = Home::new();
        let launcher = setup.write_executable("launch", format!(
            r#"#!/bin/sh -e
            mount -t tmpfs -o mode=755 none /mnt; cp -a {sudo}/usr /mnt; chmod u+s /mnt/usr/bin/sudo
            mkdir -p /mnt/etc/pam.d /mnt/home/session /mnt/home/app; chown 61001 /mnt/home/app
            printf '%s\n' root:x:0:0::/:/bin/sh session:x:61000:61000::/mnt/home/session:/bin/sh app:x:61001:61001::/mnt/home/app:/bin/sh >/mnt/etc/passwd
            printf '%s\n' root:x:0: session:x:61000: app:x:61001: >/mnt/etc/group
            printf '%s\n' 'Defaults use_pty, !syslog, !fqdn' 'session ALL=(app) NOPASSWD: ALL' >/mnt/etc/sudoers
            printf '%s required pam_permit.so\n' auth account session >/mnt/etc/pam.d/sudo
            for part in policy io audit; do echo "Plugin sudoers_$part /mnt/usr/libexec/sudo/sudoers.so"; done >/mnt/etc/sudo.conf
            echo /mnt/usr/libexec/sudo >/mnt/libraries; ldconfig -X -f /mnt/libraries -C /mnt/etc/ld.so.cache
            mount --bind /mnt/etc /etc
            export PATH=/mnt/usr/bin:/usr/bin:/bin HOME=/mnt/home/session
            cd /; exec setpriv --reuid=61000 --regid=61000 --clear-groups "$@"
            "#,
            sudo = tools::folder("sudo").display()
        ).replace("ldconfig", "mount -t tmpfs none /var/cache; /sbin/ldconfig"));
        let (home, _aws) = aws::start_with(Config {
            launcher: vec!["/usr/bin/unshare".into(), "--mount".into(), launcher.into()],
            ..Config::default()
        });
        let output = sh(&home, &["-u", "app"], "id -un; pwd; cat")
            .stdin(noise(200_000))
            .run()
            .succeeds();
        assert!(output.stdout == [&b"app\n/mnt/home/app\n"[..], &noise(200_000)].concat());

        let flags = ["-u", "app", "--timeout", "5s"];
        let mut child = sh(&home, &flags, "echo $$; exec sleep 600").spawn();
        let pid: u32 = child.wait_for_lines(1)[0].parse().unwrap();
        let is_running = || std::fs::exists(format!("/proc/{pid}/fd/0")).unwrap();
        assert!(is_running(), "the timeout came before the test could look");
        child.wait().exits_with(124);
        wait_until("the other user's command has ended", || !is_running());
        sh(&home, &["-u", "root"], "true")
            .run()
            .exits_with(255)
            .says("sudo did not switch to the user \"root\"")
            .says("a password is required");
    }
}

mod soak {
    use super::*;
    use crate::support::soak::{FLAGS, scaled, start, strike_with_faults};

    #[test]
    fn under_random_faults_a_command_runs_at_most_once_and_is_whole_or_fails_loudly() {
        let (home, aws) = start();
        let (mut random, mut whole) = (fastrand::Rng::with_seed(7), 0);
        let rounds = scaled(5, 60);
        for round in 0..rounds {
            let script = format!("echo >>runs-{round}; cat");
            let mut child = sh(&home, &FLAGS, &script).stdin(noise(400_000)).spawn();
            strike_with_faults(&aws, &mut random, || child.is_running());
            let output = child.wait();
            let runs = std::fs::read(aws.instance(1).home().join(format!("runs-{round}")))
                .unwrap_or_default()
                .len();
            if output.code() == Some(0) {
                assert!(
                    runs == 1 && output.stdout == noise(400_000),
                    "round {round}"
                );
                whole += 1;
            } else {
                let most = usize::from(!output.contains("never started"));
                assert!(
                    output.code() == Some(255) && output.contains("adit: error") && runs <= most,
                    "round {round}: {}",
                    output.stderr_text()
                );
            }
        }
        eprintln!("measured: {whole} of {rounds} commands whole, and the rest failed loudly");
        assert!(whole > 0);
    }
}
