#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

use std::process::{Command, Output};

fn run(flags: &[&str], script: &str) -> Output {
    let home = tempfile::tempdir().unwrap();
    Command::new(env!("CARGO_BIN_EXE_adit-sandbox"))
        .env_clear()
        .envs([("HOME", home.path()), ("TMPDIR", home.path())])
        .envs([
            ("PATH", "/usr/bin:/bin"),
            ("AWS_PROFILE", "production"),
            ("AWS_SESSION_TOKEN", "real"),
        ])
        .envs([
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("CHECKPOINT_DISABLE", "1"),
        ])
        .arg("run")
        .args(flags)
        .args(["--", "sh", "-c", script])
        .output()
        .inspect(|_| {
            assert_eq!(
                home.path().read_dir().unwrap().count(),
                0,
                "files were left"
            );
        })
        .unwrap()
}

#[test]
fn run_hides_the_real_account_and_exits_with_the_commands_code() {
    let output = run(&["--rtt", "20ms"], "env; exit 42");
    let environment = String::from_utf8(output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), &output.stderr[..]),
        (Some(42), &b""[..])
    );
    assert!(environment.contains("AWS_ENDPOINT_URL=http://127.0.0.1:"));
    assert!(!environment.contains("AWS_PROFILE") && !environment.contains("AWS_SESSION_TOKEN"));
    assert_eq!(run(&[], "kill -9 $$").status.code(), Some(137));
}

#[test]
fn a_malformed_flag_is_refused() {
    let output = run(&["--boot", "5"], "true");
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--boot"));
}

#[test]
fn a_denial_that_met_no_request_is_named() {
    let output = run(&["--deny", "ssm:StartSesion"], "true");
    assert!(output.status.success());
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("--deny ssm:StartSesion met no request")
    );
}

#[test]
fn a_policy_is_read_as_editors_save_it_and_refused_if_it_cannot_be_evaluated() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("policy.json");
    let run_under = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        run(&["--policy", file.to_str().unwrap()], "echo ran")
    };
    let policy = "\u{feff}{\"Version\": \"2012-10-17\",\r\n\
        \"Statement\": {\"Effect\": \"Allow\", \"Action\": \"ssm:*\", \"Resource\": \"*\"}}\r\n";
    let utf16: Vec<u8> = policy.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(run_under(policy.as_bytes()).stdout, b"ran\n");
    assert_eq!(run_under(&utf16).stdout, b"ran\n");

    let refused = run_under(policy.replace("Action", "NotAction").as_bytes());
    let message = String::from_utf8_lossy(&refused.stderr);
    assert_eq!(refused.status.code(), Some(2));
    assert!(
        message.contains("NotAction") && message.contains("line 2"),
        "{message}"
    );
}
