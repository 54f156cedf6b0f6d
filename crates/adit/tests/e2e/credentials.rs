//! Credentials, endpoints and company networks.

use adit_sandbox::{Config, MFA_CODE, SSO_TOKEN, Sandbox};
use serde_json::json;

use crate::support::aws::{self, WEB_1};
use crate::support::home::Home;
use crate::support::ports::{ClosedPort, free_port};
use crate::support::servers::{connect, echo, exchange, serve, tunnel};
use crate::support::terminal::Terminal;
use crate::support::{DEADLINE, tools, wait_until};

/// Moves the sandbox's keys out of the environment, and returns them as lines of a profile.
pub fn use_files(home: &mut Home, aws: &Sandbox) -> (String, String) {
    let value = |name| {
        aws.environment()
            .into_iter()
            .find(|(key, _)| *key == name)
            .unwrap()
            .1
    };
    for name in [
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
    ] {
        home.remove_env(name);
    }
    (value("AWS_ACCESS_KEY_ID"), value("AWS_SECRET_ACCESS_KEY"))
}

fn last_caller(aws: &Sandbox) -> String {
    aws.requests().pop().unwrap().caller
}

#[test]
fn what_is_missing_or_wrong_is_named() {
    let (mut home, aws) = aws::start();
    home.adit(["ls"])
        .env("AWS_SECRET_ACCESS_KEY", "wrong")
        .run()
        .exits_with(1)
        .says("AWS does not accept the credentials");
    home.adit(["ls"])
        .env_remove("AWS_REGION")
        .env_remove("AWS_DEFAULT_REGION")
        .run()
        .exits_with(1)
        .says("no AWS region is set")
        .says("--region");
    home.adit(["ls"])
        .env_remove("AWS_REGION")
        .env_remove("AWS_DEFAULT_REGION")
        .env("AWS_PROFILE", "typo")
        .run()
        .exits_with(1)
        .says("there is no AWS profile named \"typo\"");
    home.adit(["ls", "--profile", "nope"])
        .run()
        .exits_with(1)
        .says("there is no AWS profile named \"nope\"");
    home.adit(["ls"])
        .env("AWS_REGION", "\"us-east-1\"")
        .run()
        .exits_with(1)
        .says("is not an AWS region")
        .says("AWS_REGION");
    use_files(&mut home, &aws);
    home.adit(["ls"])
        .run()
        .exits_with(1)
        .says("no AWS credentials were found")
        .says("AWS_PROFILE");
    for (id, secret, cause) in [
        ("\"AKIA\"", "s3cret", "access key id has quotes around it"),
        ("AKIA", "", "secret access key is empty"),
        ("AKIA", "s3cret\u{200b}", "secret access key holds a space"),
    ] {
        home.write(
            ".aws/credentials",
            format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n"),
        );
        home.adit(["ls"])
            .run()
            .exits_with(1)
            .says(cause)
            .does_not_say("s3cret");
    }
}

#[test]
fn role_chains_processes_and_mfa_work_from_a_file_however_it_was_saved() {
    let (mut home, aws) = aws::start();
    let (id, secret) = use_files(&mut home, &aws);
    let keys = home.write(
        "keys.json",
        json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": secret}).to_string(),
    );
    let role = |name: &str, source: &str| {
        format!(
            "[profile {name}]\nrole_arn = arn:aws:iam::123456789012:role/{name}\nsource_profile = {source}\n"
        )
    };
    let config = format!(
        "[profile process]\ncredential_process = cat {}\n{}{}{}mfa_serial = arn:aws:iam::123456789012:mfa/me\n",
        keys.display(),
        role("first", "process"),
        role("second", "first"),
        role("mfa", "process")
    );
    let windows = format!("\u{feff}{}", config.replace('\n', "\r\n"));
    for saved in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        config.replace('\n', "\r").into_bytes(),
        config.replace(' ', "\u{a0}").into_bytes(),
        config.into_bytes(),
    ] {
        home.write(".aws/config", saved);
        home.adit(["ls", "--profile", "second"]).run().succeeds();
        assert!(last_caller(&aws).contains("assumed-role/second/"));
    }

    home.adit(["ls", "--profile", "mfa"])
        .run()
        .exits_with(1)
        .says("no terminal to ask on");
    let mut terminal = Terminal::start(home.adit(["ls", "--profile", "mfa"]));
    terminal.wait_for("MFA code for arn:aws:iam::123456789012:mfa/me");
    terminal.ask(&format!("{MFA_CODE}\r"), "web-2");
    assert_eq!(terminal.finish(), Some(0));
}

#[test]
fn a_process_talks_to_the_user_on_a_terminal_and_never_reads_a_commands_input() {
    let (mut home, aws) = aws::start();
    let (id, secret) = use_files(&mut home, &aws);
    let keys = json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": secret});
    let script = format!("#!/bin/sh\necho Approve request 4711 >&2\nread -r code\necho '{keys}'\n");
    let helper = home.write_executable("helper", script);
    let config = format!("[default]\ncredential_process = {}\n", helper.display());
    home.write(".aws/config", config);

    let mut terminal = Terminal::start(home.adit(["ls"]));
    terminal.wait_for("Approve request 4711");
    terminal.ask("123456\r", "web-2");
    assert_eq!(terminal.finish(), Some(0));

    let cat = home
        .adit(["exec", "web-1", "--", "cat"])
        .stdin("one\ntwo\n");
    assert_eq!(cat.run().succeeds().stdout_text(), "one\ntwo\n");
}

#[test]
fn a_file_or_a_process_past_its_limit_is_refused_and_no_key_is_quoted() {
    let (mut home, aws) = aws::start();
    use_files(&mut home, &aws);
    let link = |n: usize| {
        format!(
            "[profile p{n}]\nrole_arn = r\nsource_profile = p{}\n",
            n + 1
        )
    };
    for (config, cause) in [
        ("#\n".repeat(9 << 20), "larger than the limit of 16 MiB"),
        ((0..40).map(link).collect(), "passes the limit of 32"),
        (
            "[profile p0]\ncredential_process = yes s3cret".into(),
            "has printed 1 MiB",
        ),
        (
            "[profile p0]\ncredential_process = echo s3cret".into(),
            "is not JSON",
        ),
        (
            "[profile p0]\naws_secret_access_key s3cret".into(),
            "config, line 2",
        ),
    ] {
        home.write(".aws/config", config);
        let output = home.adit(["ls", "--profile", "p0"]).run();
        output.exits_with(1).says(cause).does_not_say("s3cret");
    }
}

#[test]
fn a_jobs_token_comes_before_the_default_profile_and_after_a_named_one() {
    let (mut home, aws) = aws::start();
    let (id, secret) = use_files(&mut home, &aws);
    home.write(
        ".aws/credentials",
        format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n"),
    );
    let token = home.write("token", "a.b.c");
    home.set_env("AWS_WEB_IDENTITY_TOKEN_FILE", token)
        .set_env("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/ci");
    for (arguments, caller) in [
        (&["ls"][..], "assumed-role/ci/"),
        (&["ls", "--profile=default"], "user/"),
    ] {
        home.adit(arguments).run().succeeds();
        assert!(last_caller(&aws).contains(caller));
    }
}

#[test]
fn a_named_profile_without_keys_does_not_borrow_those_of_the_default_profile() {
    let (mut home, aws) = aws::start();
    let (id, secret) = use_files(&mut home, &aws);
    home.write(
        ".aws/credentials",
        format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n"),
    );
    home.write(".aws/config", "[profile other]\nregion = us-east-1\n");
    home.adit(["ls"]).run().succeeds();
    home.adit(["ls", "--profile", "other"])
        .run()
        .exits_with(1)
        .says("no AWS credentials were found");
}

#[test]
fn an_sso_login_is_used_until_it_expires() {
    let (mut home, aws) = aws::start();
    use_files(&mut home, &aws);
    home.write(".aws/config", "[default]\nsso_session = corp\nsso_account_id = 123456789012\nsso_role_name = Admin\n[sso-session corp]\nsso_region = us-east-1\nsso_start_url = https://corp.test/start\n");
    // The SHA-1 of the session's name.
    let log_in = |until: &str| {
        home.write(
            ".aws/sso/cache/ee0bfd2552fbd840c02cc48b6e823320543c450f.json",
            json!({"accessToken": SSO_TOKEN, "expiresAt": until}).to_string(),
        )
    };
    log_in("2999-01-01T00:00:00Z");
    home.adit(["ls"]).run().succeeds();
    assert!(last_caller(&aws).contains("assumed-role/Admin/"));
    log_in("2020-01-01T00:00:00Z");
    home.adit(["ls"])
        .run()
        .exits_with(1)
        .says("SSO login of profile \"default\" is missing or has expired")
        .says("aws sso login");
}

#[test]
fn the_websocket_goes_through_a_real_proxy_over_tls_with_a_private_authority() {
    let (mut home, _aws) = aws::start_with(Config {
        tls: true,
        ..Config::default()
    });
    home.adit(["ls"])
        .env_remove("AWS_CA_BUNDLE")
        .run()
        .exits_with(1)
        .says("is not trusted")
        .says("AWS_CA_BUNDLE");

    let proxy_port = free_port();
    let settings = home.write("tinyproxy.conf", format!("Listen 127.0.0.1\nPort {proxy_port}\nLogLevel Connect\nBasicAuth user word\nTimeout 60\n"));
    let mut proxy = home
        .command(tools::program("tinyproxy", "tinyproxy"))
        .args(["-d", "-c"])
        .arg(settings)
        .spawn();
    wait_until("the proxy listens", || {
        std::net::TcpStream::connect(("127.0.0.1", proxy_port)).is_ok()
    });
    home.set_env(
        "HTTPS_PROXY",
        format!("http://user:word@127.0.0.1:{proxy_port}"),
    );
    let (_tunnel, port) = tunnel(&home, echo(), &[]);
    exchange(&connect(port), &aws::noise(200_000)).unwrap();
    // The look-up, StartSession and the websocket.
    wait_until("the proxy has logged them", || {
        proxy
            .so_far()
            .stdout_text()
            .matches("CONNECT 127.0.0.1:")
            .count()
            == 3
    });

    home.adit(["proxy", WEB_1])
        .env("HTTPS_PROXY", format!("http://127.0.0.1:{proxy_port}"))
        .run()
        .exits_with(255)
        .says("the proxy answered 407 Proxy Authentication Required")
        .says("http://USER:PASSWORD@HOST:PORT");

    let dead = ClosedPort::new();
    home.set_env(
        "HTTPS_PROXY",
        format!("http://user:word@127.0.0.1:{}", dead.port()),
    );
    home.adit(["proxy", WEB_1])
        .run()
        .exits_with(255)
        .says("through the proxy")
        .does_not_say("word");
    home.adit(["ls"])
        .env("NO_PROXY", "127.0.0.1")
        .run()
        .succeeds();
}

#[test]
fn fips_and_private_endpoints_are_used() {
    let (home, aws) = aws::start();
    // A proxy that only notes where it is asked to go.
    let (note, notes) = std::sync::mpsc::channel();
    let listener = serve(move |stream| {
        drop(
            note.send(
                std::io::BufRead::lines(std::io::BufReader::new(stream))
                    .next()
                    .unwrap()
                    .unwrap(),
            ),
        )
    });
    let proxied = || {
        home.adit(["proxy", WEB_1])
            .env("HTTPS_PROXY", format!("http://127.0.0.1:{listener}"))
    };
    proxied()
        .env_remove("AWS_ENDPOINT_URL")
        .env("AWS_USE_FIPS_ENDPOINT", "true")
        .run()
        .exits_with(255);
    for _attempt in 0..3 {
        let request = notes.recv_timeout(DEADLINE).unwrap();
        assert!(request.starts_with("CONNECT ssm-fips.us-east-1.amazonaws.com:443"));
    }
    proxied()
        .env(
            "AWS_ENDPOINT_URL_SSMMESSAGES",
            "https://vpce-1.ssmmessages.test",
        )
        .run()
        .exits_with(255);
    assert!(
        notes
            .recv_timeout(DEADLINE)
            .unwrap()
            .starts_with("CONNECT vpce-1.ssmmessages.test:443")
    );
    assert_eq!(aws.open_sessions(), 0);
}
