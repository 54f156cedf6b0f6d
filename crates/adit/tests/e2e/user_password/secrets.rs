//! What a user's secret and its admin secret must say, and `--check`.

use adit_sandbox::Database;
use serde_json::json;

use super::{ADMIN, ALTERNATING, SINGLE, assert_in_step, generate, start_user};
use crate::password::{BEFORE, instance, kill_at};
use crate::support::aws;
use crate::support::databases::ID;
use crate::support::sql::{
    ADMIN_PASSWORD, ADMIN_SECRET, Engine, HOST, Login, PLACEHOLDER, SqlServer, USER_SECRET,
};

#[test]
fn a_secret_that_cannot_be_rotated_is_refused_before_any_connection() {
    let (home, aws) = aws::start();
    let usual = json!({"engine": "postgres", "host": "db.localhost", "username": "app", "password": "a-password"});
    let admin = json!({"host": "other.localhost", "username": "admin", "password": "b-password"});
    aws.put_secret(ADMIN_SECRET, Some(("AWSCURRENT", &admin.to_string())));
    aws.put_secret(
        "bare",
        Some((
            "AWSCURRENT",
            r#"{"username":"admin","password":"b-password"}"#,
        )),
    );
    for (key, value, cause) in [
        (
            "host",
            "pool.proxy-abc.us-east-1.rds.amazonaws.com",
            "host is an RDS Proxy",
        ),
        ("host", "", "has no \"host\""),
        (
            "engine",
            "oracle",
            "cannot change a user's password on \"oracle\"",
        ),
        ("username", "", "has no \"username\""),
        ("user", "other", "names two users"),
        ("port", "many", "\"port\" is not a number"),
        (
            "masterarn",
            ADMIN_SECRET,
            "the admin secret for other.localhost",
        ),
        ("masterarn", "bare", "does not say which server it is for"),
        ("masterarn", "missing", "there is no secret missing"),
    ] {
        let mut secret = usual.clone();
        secret[key] = value.into();
        aws.put_secret(USER_SECRET, Some(("AWSCURRENT", &secret.to_string())));
        // No instance has this name, so nothing could be reached even if the secret were accepted.
        let command = home.adit([
            "rotate",
            "--secret",
            USER_SECRET,
            ALTERNATING,
            "--generate",
            "--via=none",
        ]);
        command
            .run()
            .exits_with(1)
            .says(cause)
            .does_not_say("a-password");
    }
    let is_read = |action: &str| {
        [
            "secretsmanager:DescribeSecret",
            "secretsmanager:GetSecretValue",
        ]
        .contains(&action)
    };
    assert!(
        aws.requests()
            .iter()
            .all(|request| is_read(&request.action))
    );
}

#[test]
fn a_secret_that_names_a_replica_is_rotated_on_the_writer() {
    const WRITER: &str = "db-1.abc.us-east-1.rds.amazonaws.com";
    let (home, aws) = aws::start();
    let replicas =
        json!({"ReadReplicaDBInstanceIdentifiers": {"ReadReplicaDBInstanceIdentifier": "copy"}});
    aws.add_database(
        ID,
        Database {
            host: WRITER,
            extra: replicas,
            ..instance()
        },
    );
    let store = |secret, host: &str| {
        let value = json!({"engine": "postgres", "host": host, "username": secret, "password": "a-password"});
        aws.put_secret(secret, Some(("AWSCURRENT", &value.to_string())));
    };
    store(ADMIN_SECRET, WRITER);
    for (name, outcome) in [
        ("copy", format!("cannot try a login at {WRITER}:5432")),
        ("stranger", format!("the admin secret for {WRITER}")),
    ] {
        store(USER_SECRET, &WRITER.replace(ID, name));
        // No instance has this name, so the run ends before it connects to anything.
        let command = home.adit([
            "rotate",
            "--secret",
            USER_SECRET,
            SINGLE,
            "--generate",
            "--via=none",
        ]);
        command.args(ADMIN).run().exits_with(1).says(&outcome);
    }
    assert_eq!(aws.count("ssm:StartSession"), 0);
}

#[test]
fn only_a_working_password_or_a_named_admin_gives_the_right_to_change_one() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Postgres);
    server.add_user("app");
    generate(&server, SINGLE)
        .run()
        .exits_with(1)
        .says("--admin-secret");
    server.store(
        USER_SECRET,
        &Login::new("app", "a-guessed-password"),
        &json!({"masterarn": ADMIN_SECRET}),
    );
    generate(&server, ALTERNATING)
        .run()
        .exits_with(1)
        .says("could then take over any user");
    assert_eq!(aws.count("secretsmanager:PutSecretValue"), 0);

    // A secret that RDS manages has only a login, and its tag leads to the server.
    let managed = json!({"username": "admin", "password": ADMIN_PASSWORD});
    aws.put_secret("rds!db-1", Some(("AWSCURRENT", &managed.to_string())));
    aws.manage_secret_for("rds!db-1", ID);
    aws.add_database(
        ID,
        Database {
            host: HOST,
            port: server.port,
            extra: json!({"MasterUserSecret": {"SecretStatus": "active"}}),
            ..instance()
        },
    );
    aws.put_secret(USER_SECRET, Some(("AWSCURRENT", r#"{"username":"app"}"#)));
    generate(&server, SINGLE)
        .arg("--admin-secret=rds!db-1")
        .run()
        .succeeds();
    assert_in_step(&server);
    server
        .adit("rds!db-1", "direct")
        .arg("--check")
        .run()
        .succeeds();

    // After the secret was overwritten, its previous version still opens the way.
    server.store(USER_SECRET, &server.stored(), &json!({}));
    server.store(USER_SECRET, &Login::new("app", PLACEHOLDER), &json!({}));
    generate(&server, SINGLE)
        .run()
        .succeeds()
        .says("previous password");
    assert_in_step(&server);
    generate(&server, ALTERNATING)
        .run()
        .exits_with(2)
        .says("need an admin secret");
}

#[test]
fn a_check_tells_whether_the_secret_and_the_server_agree_and_changes_nothing() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Postgres);
    let login = start_user(&server, "app");
    let check = |via| {
        let before = aws.requests().len();
        let output = server
            .adit(USER_SECRET, via)
            .args(["--check", "--json"])
            .run();
        let mut requests = aws.requests().into_iter().skip(before);
        assert!(
            !requests
                .any(|request| request.action.contains("Put") || request.action.contains("Update"))
        );
        output.does_not_say(&login.password)
    };
    let found = check("web-1").exits_with(0).json();
    assert_eq!(
        (&found["agrees"], &found["username"]),
        (&json!(true), &json!("app"))
    );

    check("no-such-instance")
        .exits_with(3)
        .says("cannot tell whether");
    let untrusting = home.adit(["rotate", "--secret", USER_SECRET, "--check"]);
    untrusting.run().exits_with(3).says("global-bundle.pem");
    aws.deny("secretsmanager:GetSecretValue");
    check("direct").exits_with(3).says("denied");
    aws.allow_all();

    server.as_root("alter role app password 'changed-by-hand'");
    check("direct")
        .exits_with(1)
        .says("refuses the password that the secret holds");
    let resend = generate(&server, SINGLE)
        .args(ADMIN)
        .args(["--force", "--rotate-after=1d"]);
    resend.run().succeeds().says("resent");
    assert_eq!(server.stored(), login);
    check("direct").exits_with(0);

    kill_at(&aws, 3, BEFORE, generate(&server, SINGLE));
    let found = check("direct").exits_with(1).says("--finish").json();
    assert!(
        found["pending_version_id"]
            .as_str()
            .unwrap()
            .starts_with("adituser1-one-change-")
    );

    aws.put_secret(
        "unset",
        Some(("AWSCURRENT", &json!({"password": PLACEHOLDER}).to_string())),
    );
    server
        .adit("unset", "direct")
        .arg("--check")
        .run()
        .exits_with(1)
        .says("placeholder");
    aws::assert_nothing_left(&home, &aws);
}
