//! `adit rotate` and `adit_password`, against real servers. Every kill point and a thousand races
//! run on a pretend clock in adit-password; here a sample runs as real processes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use adit_sandbox::{Break, Database, DatabaseKind, Fault, Sandbox};
use serde_json::json;

use crate::support::aws::{self, assert_aws_keeps_no, assert_nothing_left};
use crate::support::command::{Command, Signal};
use crate::support::databases::{ID, OLD, Real, SECRET, stored};
use crate::support::home::Home;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::wait_until;

pub const NEW: &str = "the-new-password-2";
const CARRIERS: [&str; 2] = ["secretsmanager:PutSecretValue", "rds:ModifyDBInstance"];
pub const LEASE: Duration = Duration::from_mins(3);

fn rotate(home: &Home, real: &Real, password: &str) -> Command {
    let command = home.adit([
        "rotate",
        "--secret",
        SECRET,
        real.flag,
        ID,
        "--password-stdin",
        "--grace",
        "0s",
        "--json",
    ]);
    command
        .args(["--verify-via", "web-1", "--ca-bundle"])
        .arg(&real.ca_bundle)
        .stdin(format!("{password}\r\n"))
}

pub fn generate_for_instance(home: &Home) -> Command {
    home.adit([
        "rotate",
        "--secret",
        SECRET,
        "--rds-instance",
        ID,
        "--generate",
    ])
}

#[track_caller]
fn assert_in_step(aws: &Sandbox, real: &Real, old: &str) {
    wait_until("nothing is pending", || {
        aws.database_passwords(ID).is_some()
    });
    assert!(real.accepts(&stored(aws)) && !real.accepts(old));
    assert_eq!(aws.secret(SECRET, "AWSPENDING"), None);
    assert!(
        aws.secret(SECRET, "AWSCURRENT")
            .unwrap()
            .ends_with(r#""kept":1}"#)
    );
}

pub fn simulated(aws: &Sandbox, database: Database, secret: &serde_json::Value) {
    aws.add_database(ID, database);
    aws.put_secret(SECRET, Some(("AWSCURRENT", &secret.to_string())));
}

pub fn instance() -> Database {
    Database::new(DatabaseKind::RdsInstance, "postgres", "postgres", OLD)
}

/// Runs a command and kills it at its nth write to AWS, before or after AWS has acted on it. Then
/// its lease runs out.
pub fn kill_at(aws: &Sandbox, write: usize, fault: Fault, command: Command) {
    let reached = Arc::new(std::sync::OnceLock::new());
    let mut writes = 0;
    let report = Arc::clone(&reached);
    aws.intercept(move |request| {
        let is_write = ["Put", "Update", "Modify"]
            .iter()
            .any(|verb| request.action.contains(verb));
        writes += usize::from(is_write);
        (is_write && writes == write && report.set(()).is_ok()).then_some(fault)
    });
    let mut doomed = command.own_process_group().spawn();
    // The sandbox finishes a call that it has received, also if the caller dies first.
    wait_until("the kill point is reached", || {
        assert!(doomed.is_running(), "{}", doomed.so_far());
        reached.get().is_some()
    });
    doomed.signal_group(Signal::KILL);
    doomed.wait();
    aws.skip_time(LEASE);
}

/// Kills a run at each of the points, and then races two more.
fn survives_kills_and_a_race(kind: DatabaseKind, kill_points: &[(usize, Fault)]) {
    let (home, aws) = aws::start();
    let real = Real::start(&home, &aws, kind, "db.localhost");
    for (round, &(write, fault)) in kill_points.iter().enumerate() {
        let old = stored(&aws);
        let new = format!("password-of-round-{round}");
        kill_at(&aws, write, fault, rotate(&home, &real, &new));
        rotate(&home, &real, &new).run().succeeds();
        assert_eq!(stored(&aws), new);
        assert_in_step(&aws, &real, &old);
    }
    let old = stored(&aws);
    let racers = [NEW, "another-password-3"].map(|password| rotate(&home, &real, password).spawn());
    for racer in racers {
        racer.wait().succeeds();
    }
    assert_in_step(&aws, &real, &old);
}

pub const BEFORE: Fault = Fault::Before(Break::Hang);
pub const AFTER: Fault = Fault::After(Break::Hang);

#[test]
fn an_rds_instance_survives_kills_and_a_race() {
    survives_kills_and_a_race(
        DatabaseKind::RdsInstance,
        &[
            (1, AFTER),
            (2, AFTER),
            (3, BEFORE),
            (3, AFTER),
            (4, BEFORE),
            (4, AFTER),
            (5, AFTER),
        ],
    );
}

#[test]
fn a_cluster_survives_kills_and_a_race() {
    survives_kills_and_a_race(
        DatabaseKind::RdsCluster,
        &[(3, BEFORE), (3, AFTER), (4, AFTER)],
    );
}

#[test]
fn an_auth_token_survives_kills_and_a_race() {
    survives_kills_and_a_race(DatabaseKind::CacheGroup, &[(3, AFTER), (7, AFTER)]);
}

#[test]
fn a_cache_user_survives_kills_and_a_race() {
    survives_kills_and_a_race(DatabaseKind::CacheUser, &[(3, BEFORE), (4, AFTER)]);
}

#[test]
fn a_send_that_arrives_late_is_found_by_a_login_and_repaired_by_force() {
    let (home, aws) = aws::start();
    let real = Real::start(&home, &aws, DatabaseKind::RdsInstance, "db.localhost");
    aws.fail(
        "rds:ModifyDBInstance",
        1,
        Fault::Late(Duration::from_secs(30)),
    );
    let straggler = rotate(&home, &real, "the-late-password").spawn();
    wait_until("its send is under way", || {
        aws.count("rds:ModifyDBInstance") == 1
    });
    straggler.signal(Signal::KILL);
    aws.skip_time(LEASE);
    rotate(&home, &real, NEW).run().succeeds();
    wait_until("the late send has landed", || !real.accepts(NEW));
    rotate(&home, &real, NEW)
        .run()
        .exits_with(1)
        .says("refuses the password that the secret holds")
        .says("--force");
    let previous = aws.secret(SECRET, "AWSPREVIOUS");
    let report = rotate(&home, &real, NEW)
        .arg("--force")
        .run()
        .succeeds()
        .json();
    assert_eq!(
        [&report["outcome"], &report["evidence"]],
        ["resent", "login"]
    );
    assert_in_step(&aws, &real, "the-late-password");
    assert_eq!(aws.secret(SECRET, "AWSPREVIOUS"), previous);
}

#[test]
fn the_way_to_log_in_is_proved_before_anything_changes() {
    for kind in [
        DatabaseKind::RdsInstance,
        DatabaseKind::RdsCluster,
        DatabaseKind::CacheGroup,
    ] {
        let (home, aws) = aws::start();
        let real = Real::start(&home, &aws, kind, "localhost");
        let direct = || {
            home.adit([
                "rotate",
                "--secret",
                SECRET,
                real.flag,
                ID,
                "--generate",
                "--verify-via",
                "direct",
                "--grace=0s",
            ])
        };
        direct()
            .run()
            .exits_with(1)
            .says("certificate")
            .says("global-bundle.pem")
            .says("Nothing was changed");
        aws.add_database(
            "renamed",
            Database {
                host: "127.0.0.1",
                port: real.port,
                kind,
                engine: real.engine,
                user: real.user,
                ..instance()
            },
        );
        let renamed = home.adit([
            "rotate",
            "--secret",
            SECRET,
            real.flag,
            "renamed",
            "--generate",
            "--verify-via",
            "direct",
            "--ca-bundle",
        ]);
        renamed
            .arg(&real.ca_bundle)
            .run()
            .exits_with(1)
            .says("not valid for name");
        assert_eq!(aws.count("secretsmanager:PutSecretValue"), 0);
        direct()
            .arg("--ca-bundle")
            .arg(&real.ca_bundle)
            .run()
            .succeeds()
            .says("rotated (evidence: login)")
            .does_not_say(&stored(&aws));
        assert_in_step(&aws, &real, OLD);
    }
}

#[test]
fn what_cannot_work_is_refused_with_nothing_changed() {
    let usual = json!({"username": "postgres", "password": OLD, "dbInstanceIdentifier": ID});
    let with = |extra| Database {
        extra,
        ..instance()
    };
    for (database, secret, password, cause) in [
        (
            with(json!({"MasterUserSecret": {"SecretStatus": "active"}})),
            &usual,
            NEW,
            "RDS manages its password",
        ),
        (
            with(json!({"ReadReplicaSourceDBInstanceIdentifier": "main"})),
            &usual,
            NEW,
            "it is a replica of main",
        ),
        (
            with(json!({"DBClusterIdentifier": "c"})),
            &usual,
            NEW,
            "a member of the cluster c",
        ),
        (
            Database {
                status: Some("stopped"),
                ..instance()
            },
            &usual,
            NEW,
            "it is stopped",
        ),
        (
            Database {
                user: "admin",
                ..instance()
            },
            &usual,
            NEW,
            "the secret is for the user \"postgres\"",
        ),
        (
            instance(),
            &usual,
            "with@an-at-sign",
            "may not hold any of / \" @",
        ),
        (instance(), &json!("plain text"), NEW, "not a JSON object"),
        (
            instance(),
            &json!({}),
            NEW,
            "nothing says whose password this is",
        ),
        (
            instance(),
            &json!({"dbInstanceIdentifier": "other"}),
            NEW,
            "it does not exist in us-east-1",
        ),
        (
            instance(),
            &usual,
            "a-foreign-rotation",
            "someone else's rotation",
        ),
    ] {
        let (home, aws) = aws::start();
        simulated(&aws, database, secret);
        if password == "a-foreign-rotation" {
            aws.put_secret(SECRET, Some(("AWSPENDING", "{}")));
        }
        home.adit(["rotate", "--secret", SECRET, "--password-env", "P"])
            .env("P", password)
            .run()
            .fails()
            .says(cause)
            .does_not_say(password);
        assert!(
            aws.requests().iter().all(
                |request| request.action.contains("Describe") || request.action.contains("Get")
            ),
            "{cause}"
        );
    }
}

#[test]
fn stdin_that_is_not_plainly_one_password_is_refused() {
    let (home, aws) = aws::start();
    for (text, cause) in [
        ("\n", "holds no password"),
        ("Correct-Horse \r\n", "white space"),
        ("\tCorrect-Horse", "white space"),
        ("Correct-Horse\nBattery\n", "more than one line"),
    ] {
        home.adit(["rotate", "--secret", SECRET, "--password-stdin"])
            .stdin(text)
            .run()
            .exits_with(2)
            .says(cause)
            .does_not_say("Horse");
    }
    assert!(aws.requests().is_empty());
}

#[test]
fn a_secret_that_is_not_this_servers_is_refused() {
    for (secret, cause) in [
        (
            json!({"password": OLD, "dbInstanceIdentifier": "production"}),
            "the secret belongs to RDS instance production",
        ),
        (
            json!({"Username": "app", "Password": OLD}),
            "the secret is for the user \"app\"",
        ),
        (
            json!({"db_password": OLD}),
            "its \"db_password\" would be left as it is",
        ),
    ] {
        let (home, aws) = aws::start();
        simulated(&aws, instance(), &secret);
        generate_for_instance(&home).run().exits_with(1).says(cause);
        assert_eq!(aws.count("secretsmanager:PutSecretValue"), 0);
    }
}

#[test]
fn an_interrupt_after_the_send_lets_the_rotation_finish() {
    let (home, aws) = aws::start();
    simulated(
        &aws,
        instance(),
        &json!({"password": OLD, "dbInstanceIdentifier": ID}),
    );
    let child = home
        .adit(["rotate", "--secret", SECRET, "--generate"])
        .spawn();
    wait_until("the password is sent", || {
        aws.count("rds:ModifyDBInstance") == 1
    });
    child.signal(Signal::INT);
    child.wait().succeeds().says("so it goes on");
    assert!(aws.database_passwords(ID).unwrap() == [stored(&aws)] && stored(&aws) != OLD);
}

#[test]
fn an_interrupt_while_the_database_is_busy_sends_nothing_more() {
    let (home, aws) = aws::start();
    simulated(
        &aws,
        instance(),
        &json!({"password": OLD, "dbInstanceIdentifier": ID}),
    );
    aws.fail(
        "rds:ModifyDBInstance",
        2,
        Fault::Refuse(400, "InvalidDBInstanceState"),
    );
    let child = home
        .adit(["rotate", "--secret", SECRET, "--generate"])
        .spawn();
    wait_until("the change is refused", || {
        aws.count("rds:ModifyDBInstance") == 1
    });
    child.signal(Signal::INT);
    child.wait().fails().says("interrupted");
    assert!(aws.database_passwords(ID).unwrap() == [OLD] && stored(&aws) == OLD);
}

#[test]
fn force_version_repairs_a_server_that_drifted_before_the_first_apply() {
    let (home, aws) = aws::start();
    simulated(
        &aws,
        instance(),
        &json!({"password": NEW, "dbInstanceIdentifier": ID}),
    );
    let resource = format!(
        "resource \"adit_password\" \"it\" {{\nsecret_id = \"{SECRET}\"\nforce_version = 1\n}}"
    );
    let workspace = Workspace::new(&home, Core::Terraform, &resource);
    workspace
        .apply()
        .succeeds()
        .says("force_version does nothing without a password");
    workspace.edit("force_version = 1", "generate = true\nforce_version = 2");
    workspace.apply().succeeds();
    assert_eq!(aws.database_passwords(ID).unwrap(), [NEW]);
}

#[test]
fn without_a_login_events_decide_despite_lost_replies_and_throttling() {
    let (home, aws) = aws::start();
    aws.add_database(ID, instance());
    aws.put_secret(SECRET, None);
    let rotate = || generate_for_instance(&home).run();
    let mut seen = std::collections::HashSet::new();
    aws.intercept(move |request| match request.action.as_str() {
        "rds:DescribeEvents" => seen
            .insert(request.action.clone().into())
            .then_some(Fault::Refuse(400, "Throttling")),
        action
            if ["Put", "Update", "Modify"]
                .iter()
                .any(|verb| action.contains(verb)) =>
        {
            seen.insert(request.body.clone())
                .then_some(Fault::After(Break::Close))
        }
        _ => None,
    });
    rotate().succeeds().says("rotated (evidence: event)");
    assert_eq!(
        (
            aws.database_passwords(ID).unwrap(),
            aws.count("rds:ModifyDBInstance")
        ),
        (vec![stored(&aws)], 1)
    );
    assert_aws_keeps_no(&stored(&aws), &aws, &CARRIERS);

    aws.intercept(|_| None);
    let before = stored(&aws);
    aws.add_database(
        ID,
        Database {
            apply: Arc::new(|_| Err("too weak".into())),
            ..instance()
        },
    );
    rotate()
        .exits_with(1)
        .says("rejected the password")
        .says("too weak")
        .says("The old password still holds");
    assert_eq!(
        (stored(&aws), aws.secret(SECRET, "AWSPENDING")),
        (before, None)
    );
}

/// Makes the calls whose action contains one of `affected` meet `fault`, each kind for `length` from
/// its first use after the password was sent. That is longer than the SDK's own retries last.
fn fail_after_the_send(aws: &Sandbox, affected: &'static [&str], fault: Fault, length: Duration) {
    let mut is_sent = false;
    let mut first_uses = std::collections::HashMap::new();
    aws.intercept(move |request| {
        is_sent |= request.action.contains(":Modify");
        let kind = affected
            .iter()
            .find(|kind| request.action.contains(**kind))?;
        if !is_sent {
            return None;
        }
        let first_use = first_uses.entry(kind).or_insert_with(Instant::now);
        (first_use.elapsed() < length).then_some(fault)
    });
}

#[test]
fn a_rotation_outlasts_throttling_and_failures_after_the_send() {
    const THROTTLED: Fault = Fault::Refuse(400, "ThrottlingException");
    let rds = (DatabaseKind::RdsInstance, "postgres", "--rds-instance");
    let cache = (DatabaseKind::CacheUser, "valkey", "--elasticache-user");
    let cases: [(_, &[&str], _); 4] = [
        (rds, &["rds:Describe"], THROTTLED),
        (rds, &["secretsmanager:Update"], THROTTLED),
        (
            rds,
            &["secretsmanager:"],
            Fault::After(Break::InternalError),
        ),
        (
            cache,
            &["elasticache:Describe"],
            Fault::Before(Break::Reset),
        ),
    ];
    let runs = cases.map(|((kind, engine, flag), affected, fault)| {
        let (home, aws) = aws::start();
        let database = Database::new(kind, engine, "app", OLD);
        simulated(&aws, database, &json!({"password": OLD}));
        fail_after_the_send(&aws, affected, fault, Duration::from_secs(5));
        let child = home
            .adit([
                "rotate",
                "--secret",
                SECRET,
                flag,
                ID,
                "--generate",
                "--grace=0s",
            ])
            .env("ADIT_LOG", "debug")
            .spawn();
        (child, home, aws)
    });
    for (child, _home, aws) in runs {
        child
            .wait()
            .succeeds()
            .says("rotation{secret=db-1/master}")
            .says("trying again")
            .does_not_say(OLD)
            .does_not_say(&stored(&aws));
        assert_ne!(stored(&aws), OLD);
        assert_eq!(aws.database_passwords(ID).unwrap(), [stored(&aws)]);
        assert_eq!(aws.secret(SECRET, "AWSPENDING"), None);
    }
}

#[test]
fn throttling_that_outlasts_the_timeout_is_an_unknown_outcome() {
    let (home, aws) = aws::start();
    simulated(&aws, instance(), &json!({"password": OLD}));
    let fault = Fault::Refuse(400, "Throttling");
    fail_after_the_send(&aws, &["rds:Describe"], fault, Duration::MAX);
    generate_for_instance(&home)
        .arg("--timeout=8s")
        .run()
        .exits_with(3)
        .says("gave up waiting for")
        .says("AWS is throttling rds:DescribeDBInstances")
        .says("The rotation is unfinished");
}

on_cores!(the_resource_rotates_when_it_is_due_and_keeps_no_secret: terraform, terraform_1_5, opentofu);
fn the_resource_rotates_when_it_is_due_and_keeps_no_secret(core: Core) {
    let (home, aws) = aws::start();
    simulated(
        &aws,
        instance(),
        &json!({"username": "postgres", "password": "ChangeMeViaScriptOrConsole"}),
    );
    let mut workspace = Workspace::example(&home, core, "resources/adit_password");
    workspace.trace().save_plan().succeeds();
    workspace.apply_saved_plan().succeeds();
    assert_eq!(workspace.output("evidence"), "event");
    let first = stored(&aws);
    aws.deny("secretsmanager:GetSecretValue");
    workspace.plan().exits_with(0);

    aws.skip_time(Duration::from_hours(31 * 24));
    workspace.plan().exits_with(2);
    aws.allow_all();
    aws.fail("rds:ModifyDBInstance", 1, Fault::After(Break::Hang));
    let apply = workspace.start_apply();
    wait_until("the password is sent", || {
        aws.count("rds:ModifyDBInstance") == 2
    });
    apply.signal_group(Signal::KILL);
    apply.wait();
    aws.skip_time(LEASE);
    workspace.edit("rotate_after = \"30d\"", "");
    workspace.apply().succeeds();
    assert_eq!(
        workspace.instance("adit_password.master").unwrap()["attributes"]["outcome"],
        "finished"
    );
    assert!(aws.database_passwords(ID).unwrap() == [stored(&aws)] && stored(&aws) != first);

    workspace.edit(
        "generate     = true",
        "password_env = \"P\"\ntriggers = { v = 1 }",
    );
    workspace.set_env("P", NEW).apply().succeeds();
    workspace.plan().exits_with(0);
    workspace.destroy().succeeds();
    assert_eq!(aws.database_passwords(ID).unwrap(), [NEW]);
    for password in [&first, NEW] {
        workspace.assert_no_leak(password);
    }
}

on_cores!(the_postgresql_provider_is_configured_from_the_rotated_password: terraform, opentofu);
fn the_postgresql_provider_is_configured_from_the_rotated_password(core: Core) {
    let (home, aws) = aws::start();
    let real = Real::start(&home, &aws, DatabaseKind::RdsInstance, "db.localhost");
    aws.put_secret(
        SECRET,
        Some((
            "AWSCURRENT",
            r#"{"username":"postgres","password":"ChangeMeViaScriptOrConsole","kept":1}"#,
        )),
    );
    let mut workspace = Workspace::example(&home, core, "ephemeral-resources/adit_password");
    workspace
        .set_var("database_host", "db.localhost")
        .set_var("database_port", real.port)
        .set_var("ca_bundle", real.ca_bundle.display());
    let limit = || {
        real.query(
            &stored(&aws),
            "select rolconnlimit from pg_roles where rolname = 'app'",
        )
        .unwrap()
    };
    workspace
        .trace()
        .set_var("password_version", 1)
        .apply()
        .succeeds();
    assert_eq!(limit(), "-1");
    assert_in_step(&aws, &real, OLD);

    let first = stored(&aws);
    workspace.edit("login = true", "login = true\nconnection_limit = 5");
    // OpenTofu does not open an ephemeral whose dependency is about to change, so it cannot refresh the role.
    let rotate_first = |workspace: &Workspace| {
        if core == Core::OpenTofu {
            workspace
                .plan()
                .exits_with(1)
                .says("Deferred due to pending dependencies");
            workspace
                .command("apply")
                .args(["-auto-approve", "-target=adit_password.master"])
                .run()
                .succeeds();
        }
    };
    rotate_first(workspace.set_var("password_version", 2));
    workspace.apply().succeeds();
    assert_eq!(limit(), "5");
    assert_in_step(&aws, &real, &first);

    let second = stored(&aws);
    workspace.edit("= 5", "= 6");
    rotate_first(workspace.set_var("password_version", 3));
    workspace.save_plan().succeeds();
    workspace.apply_saved_plan().succeeds();
    assert_eq!(limit(), "6");
    assert_in_step(&aws, &real, &second);
    workspace.plan().exits_with(0);
    for password in [first, second, stored(&aws)] {
        workspace.assert_no_leak(&password);
    }
    assert_nothing_left(&home, &aws);
}
