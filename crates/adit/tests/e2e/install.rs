//! `adit install`, with no CLI configuration.

use std::io::Write;

use crate::support::aws;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::tools;

on_cores!(a_changed_build_breaks_no_lock_file: terraform, opentofu);
fn a_changed_build_breaks_no_lock_file(core: Core) {
    let (home, _aws) = aws::start();
    let mut workspace = Workspace::empty(&home, core);
    workspace.set_env("TF_CLI_CONFIG_FILE", "");
    workspace.configure("");
    let version = |program: &std::path::Path| {
        home.command(program)
            .args(["install", "--json"])
            .run()
            .succeeds()
            .json()["version"]
            .take()
    };
    let first = version(tools::ADIT.as_ref());
    assert_eq!(version(tools::ADIT.as_ref()), first);
    workspace.init().succeeds();

    let changed = home.join("changed");
    home.command("cp")
        .arg(tools::ADIT)
        .arg(&changed)
        .run()
        .succeeds();
    home.command("sh")
        .args(["-c", "echo >>changed"])
        .run()
        .succeeds();
    home.command(&changed)
        .arg("install")
        .run()
        .succeeds()
        .says("init -upgrade");
    workspace.validate().succeeds();
    workspace
        .command("init")
        .arg("-upgrade")
        .run()
        .succeeds()
        .says(&format!("v{}", version(&changed).as_str().unwrap()));
}

#[test]
fn a_module_can_carry_its_own_copy_and_obstacles_are_named() {
    let (home, _aws) = aws::start();
    let mut workspace = Workspace::empty(&home, Core::Terraform1_5);
    workspace.set_env("TF_CLI_CONFIG_FILE", "");
    workspace.configure(
        r#"resource "adit_exec" "x" {
      target = "web-1"
      script = "true"
    }"#,
    );
    home.adit(["install", "--dir"])
        .arg(workspace.join(""))
        .run()
        .succeeds();
    workspace.init().succeeds();
    workspace.validate().succeeds();

    std::fs::File::create(home.join(".terraformrc"))
        .unwrap()
        .write_all(b"provider_installation {\n}\n")
        .unwrap();
    home.adit(["install"])
        .run()
        .succeeds()
        .says("turns this folder off");
    home.write("bin/session-manager-plugin", "the official one");
    home.adit(["install", "--plugin", "bin"])
        .run()
        .exits_with(1)
        .says("exists and is not adit");
}

#[test]
fn the_doctor_explains_why_init_does_not_take_the_installed_build() {
    let (home, _aws) = aws::start();
    let mut workspace = Workspace::empty(&home, Core::Terraform);
    workspace.set_env("TF_CLI_CONFIG_FILE", "");
    workspace.configure("");
    let hash = format!("h1:{}=", "A".repeat(43));
    let block = format!(
        "provider \"terraform.local/adit/adit\" {{\n version = \"{}\"\n hashes = [\"{hash}\"]\n}}\n",
        env!("CARGO_PKG_VERSION")
    );
    workspace.write(".terraform.lock.hcl", block);
    let doctor = || {
        workspace
            .wrapped(tools::ADIT)
            .arg("doctor")
            .run()
            .exits_with(1)
    };
    doctor().says("package-missing").says("adit install");

    home.adit(["install"]).run().succeeds();
    workspace.init().fails().says("checksums");
    doctor()
        .says("the same release")
        .does_not_say("package-missing");
}
