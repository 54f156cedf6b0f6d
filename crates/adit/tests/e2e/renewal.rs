//! Credentials that die, expire or are replaced while adit runs.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, SystemTime};

use adit_sandbox::Sandbox;

use crate::credentials::use_files;
use crate::support::aws::{self, WEB_1};
use crate::support::home::Home;
use crate::support::ports::free_port;
use crate::support::servers::{connect, echo, exchange, tunnel};
use crate::support::terraform::{Core, Workspace};
use crate::support::wait_until;

const ROLE: &str = "arn:aws:iam::123456789012:role/deploy";

/// Gets temporary keys from the sandbox and saves them as the default profile, as a login tool does.
fn log_in(home: &Home, aws: &Sandbox) {
    let port = aws.endpoint().rsplit(':').next().unwrap().parse().unwrap();
    let form = format!(
        "Action=AssumeRoleWithWebIdentity&RoleArn={ROLE}&RoleSessionName=me&WebIdentityToken=t"
    );
    let mut stream = connect(port);
    let length = form.len();
    write!(
        stream,
        "POST / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{form}"
    )
    .unwrap();
    let reply = std::io::read_to_string(stream).unwrap();
    let [id, secret, token] = ["<AccessKeyId>", "<SecretAccessKey>", "<SessionToken>"].map(|tag| {
        let (_, rest) = reply.split_once(tag).unwrap();
        rest.split('<').next().unwrap()
    });
    home.write(
        ".aws/credentials",
        format!(
            "[default]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\naws_session_token = {token}\n"
        ),
    );
}

/// Cuts the session's socket, and checks that the connection survives it.
fn force_a_resume(aws: &Sandbox, connection: &TcpStream) {
    aws.cut_sockets();
    exchange(connection, b"after the cut").unwrap();
}

#[test]
fn dead_keys_are_a_credentials_error_after_one_more_try() {
    let (mut home, aws) = aws::start();
    home.set_env("AWS_ACCESS_KEY_ID", "DELETED");
    home.adit(["exec", WEB_1, "--", "true"])
        .run()
        .exits_with(255)
        .says("AWS does not accept the credentials")
        .says("never started");
    assert!(aws.count("ssm:StartSession") > 1);
}

#[test]
fn dead_keys_fail_a_plan_with_a_tunnel() {
    let (mut home, _aws) = aws::start();
    home.set_env("AWS_ACCESS_KEY_ID", "DELETED");
    let tunnel = format!(
        "ephemeral \"adit_tunnel\" \"it\" {{\ntarget = \"{WEB_1}\"\nremote_port = {}\n}}",
        echo()
    );
    Workspace::new(&home, Core::Terraform, &tunnel)
        .plan()
        .exits_with(1)
        .says("AWS does not accept the credentials");
}

#[test]
fn a_resume_rereads_a_keys_file_that_was_replaced() {
    let (mut home, aws) = aws::start();
    use_files(&mut home, &aws);
    log_in(&home, &aws);
    let (_tunnel, port) = tunnel(&home, echo(), &[]);
    let connection = connect(port);
    exchange(&connection, b"before").unwrap();
    aws.expire_credentials();
    log_in(&home, &aws);
    force_a_resume(&aws, &connection);
    assert_eq!(aws.count("ssm:StartSession"), 1);
}

/// Makes the role's keys expire, once a name that was made from the clock would differ.
fn expire_in_the_next_second(aws: &Sandbox) {
    let second = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let start = second();
    wait_until("the next second", || second() > start);
    aws.expire_credentials();
}

#[track_caller]
fn assert_renewed_under_one_name(aws: &Sandbox) {
    let names: Vec<String> = aws
        .requests()
        .iter()
        .filter_map(|request| Some(request.parameters["RoleSessionName"].as_str()?.to_owned()))
        .collect();
    assert!(names.len() > 1, "the role was not renewed: {names:?}");
    assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), 1, "{names:?}");
}

/// IAM lets a role resume only the sessions that it started under the same session name.
mod a_role_keeps_its_session_name {
    use super::*;

    /// `profile` holds the settings of the profile `p`. Its source can be `keys`.
    fn check(flags: &[&str], profile: &str, environment: &[(&str, &str)]) {
        let (mut home, aws) = aws::start();
        let (id, secret) = use_files(&mut home, &aws);
        home.write("token", "a.b.c");
        home.write(
            ".aws/config",
            format!(
                "[profile keys]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n[profile p]\n{profile}\n"
            ),
        );
        if profile.contains("Environment") {
            home.set_env("AWS_ACCESS_KEY_ID", id)
                .set_env("AWS_SECRET_ACCESS_KEY", secret);
        }
        for (name, value) in environment {
            home.set_env(name, value);
        }
        let (_tunnel, port) = tunnel(&home, echo(), flags);
        let connection = connect(port);
        exchange(&connection, b"before").unwrap();
        expire_in_the_next_second(&aws);
        force_a_resume(&aws, &connection);
        assert_renewed_under_one_name(&aws);
    }

    const JOB_TOKEN: &[(&str, &str)] = &[
        ("AWS_ROLE_ARN", ROLE),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
    ];

    #[test]
    fn from_a_flag() {
        check(&["--profile", "keys", "--role-arn", ROLE], "", &[]);
    }

    #[test]
    fn from_a_profile_with_a_source_profile() {
        let profile = format!("role_arn = {ROLE}\nsource_profile = keys");
        check(&["--profile", "p"], &profile, &[]);
    }

    #[test]
    fn from_a_profile_with_a_credential_source() {
        let profile = format!("role_arn = {ROLE}\ncredential_source = Environment");
        check(&["--profile", "p"], &profile, &[]);
    }

    #[test]
    fn from_a_profile_with_a_token_file() {
        let profile = format!("role_arn = {ROLE}\nweb_identity_token_file = token");
        check(&["--profile", "p"], &profile, &[]);
    }

    #[test]
    fn from_a_jobs_token() {
        check(&[], "", JOB_TOKEN);
    }

    #[test]
    fn from_a_jobs_token_behind_a_profile_without_keys() {
        let environment = [JOB_TOKEN, &[("AWS_PROFILE", "p")]].concat();
        check(&[], "region = us-east-1", &environment);
    }

    #[test]
    fn from_the_provider_block() {
        let (home, aws) = aws::start();
        let configuration = format!(
            r#"provider "adit" {{
              assume_role_with_web_identity {{
                role_arn           = "{ROLE}"
                web_identity_token = "a.b.c"
              }}
              assume_role {{ role_arn = "{ROLE}" }}
            }}
            resource "adit_exec" "it" {{
              target = "{WEB_1}"
              script = "touch started; until [ -e go ]; do sleep 0.1; done"
            }}"#
        );
        let workspace = Workspace::new(&home, Core::Terraform, &configuration);
        let apply = workspace.start_apply();
        let there = aws.instance(1).home();
        wait_until("the script runs", || there.join("started").exists());
        expire_in_the_next_second(&aws);
        aws.cut_sockets();
        home.write(there.join("go"), "");
        apply.wait().succeeds();
        assert!(aws.count("sts:AssumeRole") > 1);
        assert_renewed_under_one_name(&aws);
    }

    #[test]
    fn in_a_detached_tunnel() {
        let (home, aws) = aws::start();
        // The detached process then starts in a later second than its parent.
        aws.fail(
            "sts:AssumeRole",
            1,
            adit_sandbox::Fault::Late(Duration::from_secs(1)),
        );
        let port = free_port();
        home.adit(["tunnel", WEB_1, "--detach", "--role-arn", ROLE])
            .arg(format!("-L{port}:{}", echo()))
            .run()
            .succeeds();
        let connection = connect(port);
        exchange(&connection, b"before").unwrap();
        aws.expire_credentials();
        force_a_resume(&aws, &connection);
        assert_renewed_under_one_name(&aws);
    }
}

#[test]
fn a_slow_renewal_is_not_cancelled_and_the_old_keys_serve_meanwhile() {
    let (mut home, aws) = aws::start();
    let (id, secret) = use_files(&mut home, &aws);
    // The first keys are due for renewal from the start. Later ones take until `go` exists.
    let process = home.write_executable(
        "process",
        format!(
            r#"#!/bin/sh
            echo >>runs
            expiry=$(date -u -d '+118 seconds' +%FT%TZ)
            if [ "$(wc -l <runs)" -gt 1 ]; then
                until [ -e go ]; do sleep 0.1; done
                expiry=2999-01-01T00:00:00Z
            fi
            echo '{{"Version": 1, "AccessKeyId": "{id}", "SecretAccessKey": "{secret}", "Expiration": "'$expiry'"}}'
            "#
        ),
    );
    home.write(
        ".aws/config",
        format!("[default]\ncredential_process = {}\n", process.display()),
    );
    home.set_env("ADIT_LOG", "debug");
    let runs = || std::fs::read(home.join("runs")).unwrap().len();

    let (mut child, port) = tunnel(&home, echo(), &[]);
    let connection = connect(port);
    wait_until("a call has begun the renewal", || {
        force_a_resume(&aws, &connection);
        thread::sleep(Duration::from_millis(500));
        runs() > 1
    });
    force_a_resume(&aws, &connection);
    // The SDK gives up on an attempt after 20 seconds, and drops whatever that was waiting for.
    thread::sleep(Duration::from_secs(22));
    force_a_resume(&aws, &connection);
    home.write("go", "");
    child.wait_for("expires=2999-01-01T00:00:00Z");
    force_a_resume(&aws, &connection);
    assert_eq!(runs(), 2);
}

#[test]
fn a_slow_renewal_of_expired_keys_outlasts_the_attempt_that_began_it() {
    let (mut home, aws) = aws::start();
    let (id, secret) = use_files(&mut home, &aws);
    // As a tool that sends its user to a browser would, for longer than the SDK gives one attempt.
    let process = home.write_executable(
        "process",
        format!(
            r#"#!/bin/sh
            echo >>runs
            expiry=2001-01-01T00:00:00Z
            if [ "$(wc -l <runs)" -gt 1 ]; then
                sleep 22
                expiry=2999-01-01T00:00:00Z
            fi
            echo '{{"Version": 1, "AccessKeyId": "{id}", "SecretAccessKey": "{secret}", "Expiration": "'$expiry'"}}'
            "#
        ),
    );
    home.write(
        ".aws/config",
        format!("[default]\ncredential_process = {}\n", process.display()),
    );
    home.adit(["ls"]).run().succeeds().says("web-1");
    assert_eq!(std::fs::read(home.join("runs")).unwrap().len(), 2);
}
