//! What a rotation of a master password leaves in its secret, and which secrets it refuses.

use adit_sandbox::{Database, DatabaseKind, Fault};
use serde_json::{Value, json};

use crate::password::{LEASE, NEW, generate_for_instance, instance, simulated};
use crate::support::command::Signal;
use crate::support::databases::{ID, OLD, Real, SECRET, stored};
use crate::support::{aws, tools, wait_until};

#[test]
fn every_copy_of_the_password_is_updated_in_its_own_encoding() {
    let (home, aws) = aws::start();
    let secret = |password: &str, encoded: &str, quoted: &str| {
        json!({
            "password": password,
            "url": format!("postgres://postgres:{encoded}@db.localhost/app"),
            "conninfo": format!("host=db.localhost password={quoted}"),
        })
    };
    simulated(&aws, instance(), &secret(OLD, OLD, OLD));
    home.adit([
        "rotate",
        "--secret",
        SECRET,
        "--rds-instance",
        ID,
        "--password-env=P",
    ])
    .env("P", "it's 100% new:")
    .run()
    .succeeds();
    let now: Value = serde_json::from_str(&aws.secret(SECRET, "AWSCURRENT").unwrap()).unwrap();
    assert_eq!(
        now,
        secret(
            "it's 100% new:",
            "it%27s%20100%25%20new%3A",
            r"'it\'s 100% new:'"
        )
    );
}

#[test]
fn a_secret_that_would_be_left_wrong_is_refused_with_no_write() {
    let (home, aws) = aws::start();
    for (secret, cause) in [
        (
            json!({"password": OLD, "command": format!("login -p{OLD}")}),
            "\"command\" would keep the old login",
        ),
        (
            json!({"dsn": format!("postgres://postgres:{OLD}@alias.test/app")}),
            "\"dsn\" would keep the old login",
        ),
        (
            json!({"user": "app", "password": OLD}),
            "the secret is for the user \"app\"",
        ),
        (
            json!({"host": "production.test", "password": OLD}),
            "the secret is for the host production.test",
        ),
    ] {
        simulated(&aws, instance(), &secret);
        generate_for_instance(&home)
            .run()
            .exits_with(1)
            .says(cause)
            .does_not_say(OLD);
    }
    assert_eq!(aws.count("secretsmanager:PutSecretValue"), 0);
}

#[test]
fn a_rotation_that_release_0_1_left_is_finished_although_its_secret_is_now_refused() {
    let (home, aws) = aws::start();
    let secret = |password: &str| json!({"host": "alias.test", "password": password, "note": OLD});
    simulated(&aws, instance(), &secret(OLD));
    home.command(tools::program("aws-cli", "aws"))
        .args(["secretsmanager", "put-secret-value", "--secret-id", SECRET])
        .args([
            "--version-stages",
            "AWSPENDING",
            "--secret-string",
            &secret(NEW).to_string(),
        ])
        .arg("--client-request-token=adit1-change-1700000000-120-0123456789abcdef01234567")
        .run()
        .succeeds();
    aws.skip_time(LEASE);
    home.adit([
        "rotate",
        "--secret",
        SECRET,
        "--rds-instance",
        ID,
        "--finish",
    ])
    .run()
    .succeeds()
    .says("finished")
    .says("\"note\" would keep the old login");
    assert_eq!(stored(&aws), NEW);
    assert_eq!(aws.database_passwords(ID).unwrap(), [NEW]);
    generate_for_instance(&home)
        .run()
        .exits_with(1)
        .says("alias.test");
}

#[test]
fn a_change_that_aws_refuses_leaves_no_label_behind() {
    let (home, aws) = aws::start();
    simulated(&aws, instance(), &json!({"password": OLD}));
    aws.deny("rds:ModifyDBInstance");
    generate_for_instance(&home).run().exits_with(1);
    for label in ["ADITSTAGED", "AWSPENDING", "AWSPREVIOUS"] {
        assert_eq!(aws.secret(SECRET, label), None);
    }
}

#[test]
fn an_interrupt_before_the_send_releases_the_secret() {
    let (home, aws) = aws::start();
    simulated(&aws, instance(), &json!({"password": OLD}));
    // The claim is still on its way when the signal comes, and RDS is too busy to be told.
    aws.intercept(|request| match request.action.as_str() {
        "secretsmanager:UpdateSecretVersionStage" => {
            Some(Fault::Late(std::time::Duration::from_secs(1)))
        }
        "rds:ModifyDBInstance" => Some(Fault::Refuse(400, "InvalidDBInstanceState")),
        _ => None,
    });
    let child = generate_for_instance(&home).spawn();
    wait_until("the claim is under way", || {
        aws.count("secretsmanager:UpdateSecretVersionStage") > 0
    });
    child.signal(Signal::INT);
    child
        .wait()
        .exits_with(1)
        .says("interrupted")
        .says("The old password still holds");
    assert_eq!(
        (stored(&aws), aws.secret(SECRET, "AWSPENDING")),
        (OLD.to_owned(), None)
    );
}

#[test]
fn documentdb_takes_a_password_at_once_unless_other_changes_would_come_with_it() {
    let (home, aws) = aws::start();
    let cluster = || Database::new(DatabaseKind::RdsCluster, "docdb", "root", OLD);
    let rotate = || {
        home.adit([
            "rotate",
            "--secret",
            SECRET,
            "--rds-cluster",
            ID,
            "--generate",
        ])
        .run()
    };
    let upgrading = Database {
        extra: json!({"PendingModifiedValues": {"EngineVersion": "5.0.0"}}),
        ..cluster()
    };
    simulated(&aws, upgrading, &json!({"password": OLD}));
    rotate()
        .exits_with(1)
        .says("wait for its maintenance window");
    assert_eq!(aws.count("secretsmanager:PutSecretValue"), 0);

    aws.add_database(ID, cluster());
    rotate().succeeds();
    assert_ne!(stored(&aws), OLD);
    assert_eq!(aws.database_passwords(ID).unwrap(), [stored(&aws)]);
}

#[test]
fn a_check_finds_a_cache_by_its_name() {
    for kind in [DatabaseKind::CacheGroup, DatabaseKind::CacheUser] {
        let (home, aws) = aws::start();
        let real = Real::start(&home, &aws, kind, "localhost");
        let check = || {
            let command = home.adit([
                "rotate",
                "--secret",
                SECRET,
                real.flag,
                ID,
                "--check",
                "--ca-bundle",
            ]);
            command.arg(&real.ca_bundle).run()
        };
        check().exits_with(0).says("accepts the password");
        real.query(OLD, &format!("acl setuser {} nopass", real.user))
            .unwrap();
        // A cache with no token answers a login without a user's name with an error.
        if kind == DatabaseKind::CacheUser {
            check().exits_with(3).says("accepts any password");
        }
        real.query(OLD, &format!("acl setuser {} >another", real.user))
            .unwrap();
        check().exits_with(1).says("refuses the password");
    }
}
