//! Who owns what on PostgreSQL, and what it refuses.

use serde_json::json;

use super::{ADMIN, ALTERNATING, SINGLE, assert_in_step, generate, start_user};
use crate::support::aws;
use crate::support::sql::{Engine, Login, SqlServer, USER_SECRET};

#[test]
fn a_clone_acts_as_the_application_does_however_it_came_to_be() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Postgres);
    let alternate = || generate(&server, ALTERNATING).args(ADMIN).run();

    // adit makes it, with the first user's settings, and follows a later change of them.
    start_user(&server, "app");
    server.as_admin(
        r#"alter role app connection limit 9; alter role app set search_path = "$user", "a, b", public;
           alter role app in database shop set statement_timeout = '7s';
           alter role app set default_transaction_read_only = on"#,
    );
    generate(&server, SINGLE).run().succeeds();
    let first = server.stored();
    let check = server.adit(USER_SECRET, "web-1").arg("--check").run();
    check.succeeds().does_not_say("warning");
    let session = "select current_user, current_setting('search_path'), current_setting('statement_timeout'), \
        current_setting('transaction_read_only'), rolconnlimit from pg_roles where rolname = session_user";
    alternate().succeeds();
    let clone = server.stored();
    assert_eq!(
        server.query(&clone, session),
        r#"app|"$user", "a, b", public|7s|on|9"#
    );
    assert_eq!(server.query(&clone, session), server.query(&first, session));
    server.as_admin(
        "alter role app in database shop set statement_timeout = '8s'; alter role app reset search_path; \
         alter role app connection limit 11 valid until '2999-01-01'",
    );
    alternate().succeeds();
    assert_eq!(
        server.query(&clone, session),
        server.query(&server.stored(), session)
    );
    assert_eq!(
        server.as_root("select rolvaliduntil::date from pg_roles where rolname = 'app_clone'"),
        "2999-01-01"
    );
    assert_eq!(server.query(&clone, "show statement_timeout"), "8s");
    // A user whose transactions are read-only can still change its password.
    generate(&server, SINGLE).run().succeeds();

    // AWS's function made it, and it owns a table that the first user cannot alter.
    let first = start_user(&server, "legacy");
    server.as_admin("create role legacy_clone login password 'by-aws' in role legacy");
    server.query(
        &Login::new("legacy_clone", "by-aws"),
        "create table stranded ()",
    );
    server
        .run(&first, "drop table stranded")
        .fails()
        .says("must be owner");
    let puts = aws.count("secretsmanager:PutSecretValue");
    alternate()
        .exits_with(1)
        .says(r#"(shop), and then rotate again: REASSIGN OWNED BY "legacy_clone" TO "legacy""#);
    assert_eq!(aws.count("secretsmanager:PutSecretValue"), puts);
    server.as_root("reassign owned by legacy_clone to legacy");
    alternate().succeeds().does_not_say("warning");
    server.query(
        &server.stored(),
        "create table shared (); drop table stranded",
    );
    server.query(&first, "drop table shared");

    // The user made both, and they are taken as they are.
    let first = start_user(&server, "pair");
    server.as_admin("create role pair_clone login");
    alternate().succeeds().says("does not belong to the other");
    server.as_admin(
        "create role owner role pair, pair_clone; grant all on schema public to owner; \
         alter role pair set role = owner; alter role pair_clone set role = owner",
    );
    assert_eq!(server.query(&first, "select current_user"), "owner");
    alternate().succeeds().does_not_say("warning");
    assert_eq!(
        server.as_root("select pg_has_role('pair_clone', 'pair', 'member')"),
        "f"
    );
    assert_in_step(&server);
}

#[test]
fn what_the_server_would_refuse_is_refused_before_the_secret_changes() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Postgres);
    let long = "x".repeat(60);
    for (user, attributes, strategy, cause) in [
        ("foreign_role", "login", SINGLE, "ADMIN option"),
        (
            "replicator",
            "login replication admin admin",
            ALTERNATING,
            "gives to no clone",
        ),
        ("shut", "nologin admin admin", SINGLE, "it is NOLOGIN"),
        (
            "expired",
            "login valid until '2020-01-01' admin admin",
            SINGLE,
            "VALID UNTIL has passed",
        ),
        (
            long.as_str(),
            "login admin admin",
            ALTERNATING,
            "limit of 63",
        ),
    ] {
        server.as_root(&format!(
            "create role {user} password 'their-password' {attributes}"
        ));
        let stored = if user == "shut" { "" } else { "their-password" };
        server.store(USER_SECRET, &Login::new(user, stored), &json!({}));
        generate(&server, strategy)
            .args(ADMIN)
            .run()
            .exits_with(1)
            .says(cause)
            .says("Nothing was changed");
    }
    assert_eq!(aws.count("secretsmanager:PutSecretValue"), 0);
    assert_eq!(
        server.as_root("select count(*) from pg_roles where rolname like '%clone'"),
        "0"
    );
}
