//! The scripts that users run.

use std::path::Path;

use crate::support::aws::{self, WEB_1, assert_nothing_left};
use crate::support::home::Home;
use crate::support::tools;

fn demo(home: &Home) -> crate::support::command::Command {
    home.command(tools::in_repository("scripts/demo")).env(
        "ADIT_DEMO_BINARIES",
        Path::new(tools::ADIT).parent().unwrap(),
    )
}

#[test]
fn the_demo_shows_every_scene() {
    let home = Home::new();
    let output = demo(&home).run().succeeds();
    assert_eq!(
        output
            .stdout_text()
            .matches("(remote-exec): hello world")
            .count(),
        2
    );
    output
        .says("with exit code 3")
        .says("rotated (evidence: event)")
        .says("loader-missing")
        .does_not_say("Left out");
    home.assert_no_adit_left();
}

#[test]
fn the_demo_says_what_to_install_for_the_rest() {
    let home = Home::new();
    home.command("cp")
        .arg("-r")
        .arg(tools::in_repository("scripts"))
        .arg(".")
        .run()
        .succeeds();
    let demo = home.command(home.join("scripts/demo")).env(
        "ADIT_DEMO_BINARIES",
        Path::new(tools::ADIT).parent().unwrap(),
    );
    demo.run()
        .succeeds()
        .says("Left out")
        .says("micromamba")
        .says("hello from i-")
        .says("rotated");
}

#[test]
fn aws_check_passes_on_the_sandbox_and_fails_on_a_dead_instance() {
    let (home, aws) = aws::start();
    let check = |target: &str| {
        home.command(tools::in_repository("scripts/aws-check"))
            .args([
                target,
                &crate::support::servers::serve(|stream| {
                    drop(std::io::Write::write_all(&mut &stream, b"SSH-2.0\n"))
                })
                .to_string(),
            ])
            .run()
    };
    check(WEB_1).succeeds().says("All checks passed");
    assert_eq!(aws.instance(1).home().read_dir().unwrap().count(), 0);
    check("i-0123456789abcdef0").fails().says("FAILED");
    assert_nothing_left(&home, &aws);
}

#[test]
fn the_sandbox_takes_a_modules_own_names() {
    let home = Home::new();
    let script = "adit exec tag:Env=prod -n -- echo tagged; adit invoke mine --payload 42; adit rotate --secret orders/admin --generate";
    home.command(Path::new(tools::ADIT).with_file_name("adit-sandbox"))
        .args([
            "run",
            "--instances",
            "1",
            "--tag",
            "Env=prod",
            "--function",
            "mine",
            "--database",
            "orders=orders/admin",
        ])
        .args(["--", "sh", "-ec", script])
        .run()
        .succeeds()
        .says("tagged\n42\nrotated");
}
