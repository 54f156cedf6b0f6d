//! Targets by several tags, by address and by group, and what lists and errors say of them.

use adit_sandbox::{Config, Sandbox};

use crate::support::aws::{self, WEB_1, WEB_2};
use crate::support::home::Home;

fn start() -> (Home, Sandbox) {
    let (home, aws) = aws::start_with(Config {
        instances: 4,
        ..Config::default()
    });
    let tag = |number, tags: &[(&str, &str)]| {
        let tags = tags
            .iter()
            .map(|&(key, value)| (key.to_owned(), value.to_owned()));
        aws.instance(number).set_tags(tags.collect());
    };
    tag(1, &[("Name", "web-1"), ("Env", "prod"), ("Zones", "a,b")]);
    tag(
        2,
        &[
            ("Name", "web-2"),
            ("Env", "test"),
            ("aws:autoscaling:groupName", "blue"),
        ],
    );
    tag(3, &[("Name", "10.0.0.14"), ("Odd", "1,tag:Env=prod")]);
    (home, aws)
}

#[test]
fn each_form_finds_its_instance_and_an_older_reading_wins() {
    let (home, _aws) = start();
    for (target, number) in [
        ("tag:Env=prod,tag:Role=web", 1),
        ("tag:Zones=a,b", 1),
        ("tag:Zones=a,b,tag:Env=prod", 1),
        ("10.0.0.12", 2),
        ("asg:blue", 2),
        ("tag:Odd=1,tag:Env=prod", 3),
        // This is also the fourth's address.
        ("10.0.0.14", 3),
    ] {
        let id = format!("i-{number:017}");
        let listed = home.adit(["ls", "--json", target]).run().succeeds().json();
        assert_eq!(
            (listed.as_array().unwrap().len(), &listed[0]["id"]),
            (1, &id.as_str().into()),
            "{target}"
        );
    }
}

#[test]
fn commands_and_copies_take_them() {
    let (home, aws) = start();
    for (target, id) in [
        ("tag:Env=prod,tag:Role=web", WEB_1),
        ("10.0.0.12", WEB_2),
        ("asg:blue", WEB_2),
    ] {
        let exec = home.adit([
            "exec",
            target,
            "--via",
            "run-command",
            "--json",
            "--",
            "true",
        ]);
        assert_eq!(exec.run().succeeds().json()["instance_id"], id);
    }
    home.write("note", "hello");
    home.adit(["cp", "note", "asg:blue:"]).run().succeeds();
    assert!(aws.instance(2).home().join("note").exists());
    home.adit(["cp", "note", "tag:Env=prod,tag:Role=web:"])
        .run()
        .succeeds();
    assert!(aws.instance(1).home().join("note").exists());
}

#[test]
fn lists_and_errors_give_names() {
    let (home, _aws) = start();
    home.adit(["ls", "web"])
        .run()
        .succeeds()
        .says("Nothing in us-east-1 matches web.")
        .says("Similar names: web-1, web-2, web-4.")
        .does_not_say("No instances");
    let exec = |target| home.adit(["exec", target, "--", "true"]).run().fails();
    exec("tag:Role=web").says(&format!("web-2 ({WEB_2}), Online"));
    exec("asg:bleu").says("Similar names: blue.");
    exec("tag:Env=prod,tag:Role=db").says("matches tag:Env=prod,tag:Role=db");
}
