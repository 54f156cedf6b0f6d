//! Controls: a test that finds nothing proves something only if the harness can find what is there.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use crate::support::home::Home;
use crate::support::postgres::Postgres;
use crate::support::sshd::Sshd;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::{leaks, wait_until};

const SECRET: &str = "pl@nted \"s3cret\" <é?>";

#[test]
fn the_leak_search_sees_through_encodings() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(&bytes.repeat(20)).unwrap();
        encoder.finish().unwrap()
    };
    let json = |text: &str| serde_json::to_string(text).unwrap();
    let wrapped = |text: String| format!("{}\r\n{}", &text[..9], &text[9..]);

    let mut cases = vec![
        (json(SECRET), "JSON > text"),
        (json(&json(SECRET)), "JSON > JSON > text"),
        (
            r#"pl@nted \"s3cret\" \u003c\u00e9?\u003e"#.to_owned(),
            "JSON > text",
        ),
        (
            "pl%40nted%20%22s3cret%22%20%3C%C3%A9%3F%3E".to_owned(),
            "percent > text",
        ),
        (format!("f{}", hex::encode_upper(SECRET)), "hex > text"),
        (URL_SAFE_NO_PAD.encode(SECRET), "base64 > text"),
        (wrapped(STANDARD.encode(SECRET)), "base64 > text"),
        (
            STANDARD.encode(gzip(SECRET.as_bytes())),
            "base64 > gzip > text",
        ),
        (
            json(&wrapped(STANDARD.encode(SECRET))),
            "JSON > base64 > text",
        ),
    ];
    for before in ["", "a", "ab", "abc"] {
        let encoded = STANDARD.encode(format!("{before}{SECRET}"));
        cases.push((format!("{before}{encoded}"), "base64 > text"));
    }
    for (text, route) in cases {
        let bytes = format!("before {text} after").into_bytes();
        assert_eq!(
            leaks::find(SECRET, &bytes).as_deref(),
            Some(route),
            "{text}"
        );
        assert_eq!(leaks::find("another secret", &bytes), None, "{text}");
    }
}

on_cores!(the_leak_search_finds_what_terraform_keeps: terraform, terraform_1_5, opentofu);
fn the_leak_search_finds_what_terraform_keeps(core: Core) {
    let home = Home::new();
    let mut workspace = Workspace::new(
        &home,
        core,
        r#"
        terraform {
          required_providers {}
        }
        variable "secret" { sensitive = true }
        resource "terraform_data" "kept" { input = base64gzip(var.secret) }
        "#,
    );
    workspace.set_var("secret", SECRET).trace();
    workspace.save_plan().succeeds();
    workspace.apply_saved_plan().succeeds();

    let found = |file| leaks::find(SECRET, &std::fs::read(workspace.join(file)).unwrap());
    assert!(found("saved.tfplan").unwrap().starts_with("zip > "));
    assert!(
        found("terraform.tfstate")
            .unwrap()
            .ends_with("base64 > gzip > text")
    );
    workspace.assert_no_leak("another secret");
}

#[test]
fn a_detached_process_is_found_by_its_own_home_only() {
    let (home, other) = (Home::new(), Home::new());
    let detach = "setsid sleep 600 >/dev/null 2>&1 &";
    home.command("sh").args(["-c", detach]).run().succeeds();
    wait_until("sleep is listed", || {
        let processes = home.processes();
        processes
            .iter()
            .any(|process| process.command_line == "sleep 600 ")
    });
    assert!(other.processes().is_empty());

    let path = home.path().to_owned();
    drop(home);
    wait_until("it has ended", || {
        crate::support::processes::marked(&path).is_empty()
    });
}

#[test]
fn the_servers_check_logins() {
    let home = Home::new();
    let sshd = Sshd::start(&home);
    let ssh = || sshd.client(&home, "ssh").args(["127.0.0.1", "pwd"]);
    ssh().run().succeeds().says(sshd.home().to_str().unwrap());
    std::fs::remove_file(sshd.private_key_file()).unwrap();
    ssh().run().fails().says("Permission denied");

    let identity = rcgen::generate_simple_self_signed(["db.test".to_owned()]).unwrap();
    let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    let postgres = Postgres::start_with_tls(&home, "right", &certificate, &key);
    let encrypted = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
    assert_eq!(postgres.query(&home, encrypted), "t");
    let wrong = postgres.psql(&home, Postgres::SUPERUSER, "wrong").run();
    wrong.fails().says("password authentication failed");
}
