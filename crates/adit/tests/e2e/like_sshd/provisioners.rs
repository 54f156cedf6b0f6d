//! The table's cases for Terraform's and OpenTofu's provisioners, which reach adit through `adit_ssh`.

use std::fmt::Write as _;
use std::path::Path;

use super::{Case, Servers, differs, files, judge, same};
use crate::support::aws::{assert_nothing_left, noise};
use crate::support::terraform::{Core, Workspace, on_cores};

/// Each has a folder of its own in the user's home, which `@` stands for.
const CASES: &[Case] = &[
    same(
        r#"provisioner "remote-exec" { inline = ["set -u", "echo $USER $${SHELL##*/} >@/user"] }"#,
    ),
    same(
        r#"provisioner "remote-exec" { inline = ["cp \"$0\" @/itself", "basename \"$(readlink -f \"$0\")\" >@/name", "chmod 644 @/itself"] }"#,
    ),
    same(
        r#"provisioner "file" {
          content     = "helper() { touch @/helped; }"
          destination = "@/helpers.sh"
        }
        provisioner "remote-exec" { inline = ["set -e", ". \"$(dirname \"$0\")/../@/helpers.sh\"", "rm \"$0\"", "helper"] }"#,
    ),
    same(
        r#"provisioner "remote-exec" { script = "archive.sh" }
        provisioner "remote-exec" { inline = ["mv payload @/"] }"#,
    ),
    same(
        r##"provisioner "file" {
          content     = "#!/bin/sh\r\necho hi"
          destination = "@/terraform_1234567.sh"
        }"##,
    ),
    same(
        r#"provisioner "remote-exec" { inline = ["echo old and longer >@/conf", "chmod 600 @/conf", "ln @/conf @/mounted"] }
        provisioner "file" {
          content     = "new"
          destination = "@/conf"
        }"#,
    ),
    same(
        r#"provisioner "file" {
          source      = "tree"
          destination = "@"
        }
        provisioner "file" {
          source      = "tree/"
          destination = "@"
        }"#,
    ),
    same(
        r#"provisioner "remote-exec" {
          inline     = ["touch @/before", "exit 3"]
          on_failure = continue
        }"#,
    ),
    differs(
        r#"provisioner "file" {
          content     = "x"
          destination = "@/missing/a"
        }"#,
        "/missing/a ",
        "Missing folders are made",
    ),
    differs(
        r#"provisioner "remote-exec" {
          inline     = ["touch @/a\r", "true"]
        }"#,
        "/a 1",
        "CRLF",
    ),
    differs(
        r#"provisioner "remote-exec" { inline = ["if [ -t 1 ]; then touch @/terminal; else touch @/none; fi"] }"#,
        "/none ",
        "`terminal = true`",
    ),
];

/// Applies all cases through `connection`, and returns the files that each has left.
fn apply(servers: &Servers, core: Core, connection: &str, home: &Path) -> Vec<String> {
    let mut configuration = "ephemeral \"adit_ssh\" \"this\" {}\n".to_owned();
    let resource = |name: &str, script_path: &str, rest: &str| {
        format!(
            "resource \"terraform_data\" \"{name}\" {{\nconnection {{\n{connection}\nscript_path = \"{script_path}\"\n}}\n{rest}\n}}\n"
        )
    };
    let folders = format!(
        "provisioner \"remote-exec\" {{ inline = [\"mkdir scripts $(seq 0 {})\"] }}",
        CASES.len()
    );
    configuration += &resource("folders", "./first.sh", &folders);
    for (number, case) in CASES.iter().enumerate() {
        let rest = format!(
            "depends_on = [terraform_data.folders]\n{}",
            case.script.replace('@', &number.to_string())
        );
        configuration += &resource(
            &format!("case{number}"),
            &format!("./scripts//{number}.sh"),
            &rest,
        );
    }
    let workspace = Workspace::new(&servers.home, core, &configuration);
    let archive = b"#!/bin/sh\ntail -n +4 \"$0\" >payload\nexit\n\r\n\0";
    workspace.write("archive.sh", [&archive[..], &noise(300_000)].concat());
    workspace.write("tree/sub/a b", noise(1000));
    workspace.write("tree/z", "");
    workspace
        .command("apply")
        .args(["-auto-approve", "-parallelism=3"])
        .run()
        .succeeds();
    let left = |number: usize| files("there", &home.join(number.to_string()));
    (0..CASES.len()).map(left).collect()
}

on_cores!(they_leave_what_they_leave_with_sshd: terraform, opentofu);
fn they_leave_what_they_leave_with_sshd(core: Core) {
    let servers = Servers::start();
    let to_sshd = format!(
        "host = \"127.0.0.1\"\nport = {}\nuser = \"ubuntu\"\nprivate_key = file(\"{}\")",
        servers.sshd.port,
        servers.sshd.private_key_file().display()
    );
    let to_adit = ["host", "port", "password"]
        .map(|name| format!("{name} = ephemeral.adit_ssh.this.{name}\n"));
    let to_adit = to_adit.concat() + "user = \"ubuntu@web-1\"";
    let sshd = apply(&servers, core, &to_sshd, &servers.sshd.home());
    let adit = apply(&servers, core, &to_adit, &servers.instance_home());
    let mut report = String::new();
    for ((case, sshd), adit) in CASES.iter().zip(sshd).zip(adit) {
        let fault = if sshd.is_empty() {
            Some("it leaves nothing")
        } else {
            judge(case, &sshd, &adit)
        };
        if let Some(fault) = fault {
            writeln!(
                report,
                "=== {fault}: {}\n--- sshd\n{sshd}--- adit\n{adit}",
                case.script
            )
            .unwrap();
        }
    }
    assert!(report.is_empty(), "{report}");
    assert_ne!(files("", &servers.sshd.home().join("scripts")), "");
    assert_eq!(files("", &servers.instance_home().join("scripts")), "");
    assert_nothing_left(&servers.home, &servers.aws);
}
