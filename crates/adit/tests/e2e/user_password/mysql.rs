//! MySQL's two passwords, and the rights of a clone on MySQL and MariaDB.

use std::time::Duration;

use serde_json::json;

use super::{ADMIN, ALTERNATING, SINGLE, assert_in_step, generate, start_user, with_application};
use crate::password::{AFTER, BEFORE, kill_at};
use crate::support::aws;
use crate::support::sql::{Engine, Login, PLACEHOLDER, SqlServer, USER_SECRET};

#[test]
fn mysql_keeps_two_passwords_and_a_clone_gets_every_right() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Mysql);
    let mut passwords = two_passwords_leave_no_login_refused(&server);
    passwords.extend(a_clone_gets_every_right(&server));
    server.assert_keeps_none_of(&passwords);
}

#[test]
fn a_mariadb_clone_gets_every_right() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Mariadb);
    server.assert_keeps_none_of(&a_clone_gets_every_right(&server));
}

fn two_passwords_leave_no_login_refused(server: &SqlServer<'_>) -> Vec<String> {
    let mut history = vec![start_user(server, "app")];
    let account = server.quote("app");
    let rotate = |source| {
        server
            .adit(USER_SECRET, "direct")
            .args([SINGLE, source, "--grace=1s"])
    };
    rotate("--generate")
        .run()
        .succeeds()
        .says("stops working at once")
        .says("APPLICATION_PASSWORD_ADMIN");

    // Under this policy a repeated statement fails, and two wrong logins in a row lock the account.
    server.as_root(&format!(
        "grant application_password_admin on *.* to {account}; \
         grant application_password_admin on *.* to admin with grant option; \
         alter user {account} password history 5 password require current \
         failed_login_attempts 2 password_lock_time unbounded"
    ));
    // The fifth write claims the retirement.
    let kills = [
        None,
        Some((2, AFTER)),
        Some((3, BEFORE)),
        Some((5, AFTER)),
        None,
    ];
    with_application(server, Duration::from_secs(1), |await_login| {
        for (round, kill) in kills.into_iter().enumerate() {
            let old = server.stored();
            let mut command = rotate("--generate");
            if let Some((write, fault)) = kill {
                kill_at(server.aws, write, fault, command);
                assert!(server.accepts(&old));
                // A run that takes over a retirement has no grace time of its own.
                await_login();
                command = rotate("--finish");
            } else if round > 0 {
                command = command.args(ADMIN);
            }
            command
                .run()
                .succeeds()
                .says("drop the old password")
                .does_not_say("warning");
            await_login();
            assert_in_step(server);
            assert!(!server.accepts(&old));
            assert_in_step(server);
            history.push(server.stored());
        }
    });

    // The policy refuses a password that was used before, and nothing is lost.
    let before = server.stored();
    let reuse = rotate("--password-env=P").env("P", &history[3].password);
    reuse
        .run()
        .exits_with(1)
        .says("error 3638")
        .says("The old password still holds");
    assert_eq!(server.stored(), before);
    assert_in_step(server);

    generate(server, ALTERNATING).args(ADMIN).run().succeeds();
    let policy = server.as_root(&format!("show create user {}", server.quote("app_clone")));
    assert!(
        policy.contains("FAILED_LOGIN_ATTEMPTS 2 PASSWORD_LOCK_TIME UNBOUNDED"),
        "{policy}"
    );
    history.into_iter().map(|login| login.password).collect()
}

fn a_clone_gets_every_right(server: &SqlServer<'_>) -> Vec<String> {
    let first = server.quote("web");
    let clone = server.quote("web_clone");
    let default_role = match server.engine {
        Engine::Mariadb => {
            format!("grant update on mysql.* to admin; set default role reader for {first}")
        }
        _ => format!("alter user {first} default role reader"),
    };
    server.as_root(&format!(
        "use shop; create table `a ON b` (x int, y int); create role reader; grant select on shop.* to reader; \
         grant reader to admin with admin option; \
         create user {first} identified by 'unknown' require ssl with max_user_connections 7; \
         grant update (x), insert on `a ON b` to {first} with grant option; grant reader to {first}; {default_role}; \
         create user web@'10.%' identified by 'unknown'"
    ));
    server.store(USER_SECRET, &Login::new("web", PLACEHOLDER), &json!({}));
    let mut passwords = Vec::new();
    let mut rotate = || {
        let output = generate(server, ALTERNATING).args(ADMIN).run();
        passwords.push(server.stored().password);
        output
    };
    let grants = |account: &str| {
        let lines = server.as_root(&format!("show grants for {account}"));
        let hash = regex::Regex::new(r"'\*\w+'").unwrap();
        hash.replace_all(&lines, "").replace("_clone", "")
    };
    rotate().succeeds();
    rotate().succeeds().does_not_say("warning");
    assert_eq!(server.stored().user, "web_clone");
    assert_eq!(grants(&clone), grants(&first));
    server.query(
        &server.stored(),
        "insert into `a ON b` values (1, 2); select * from `a ON b`",
    );
    let accounts = "select host, ssl_type, max_user_connections from mysql.user where user = 'web_clone' order by 1";
    assert_eq!(server.as_root(accounts), "10.%\t\t0\n127.0.0.%\tANY\t7");

    // A later grant follows, and a right that only the clone has is neither revoked nor copied back.
    server.as_root(&format!(
        "grant delete on shop.* to {first}; grant drop on shop.* to {clone}"
    ));
    rotate().succeeds().says("lacks: DROP ON `shop`.*");
    assert!(grants(&clone).contains("DELETE, DROP") && !grants(&first).contains("DROP"));

    // A right that the administrator cannot give keeps clients where they are.
    server.as_root(&format!("grant process on *.* to {first}"));
    let before = server.stored();
    rotate()
        .exits_with(1)
        .says("GRANT PROCESS ON *.* TO")
        .says("The old password still holds");
    assert_eq!(server.stored(), before);
    assert_in_step(server);

    for (user, cause) in [
        ("nobody", "has no user \"nobody\""),
        ("admin", "admin secret's own user"),
    ] {
        server.store(USER_SECRET, &Login::new(user, PLACEHOLDER), &json!({}));
        generate(server, SINGLE)
            .args(ADMIN)
            .run()
            .exits_with(1)
            .says(cause)
            .says("Nothing was changed");
    }
    passwords
}

#[test]
fn an_administrator_replaces_an_expired_mariadb_password() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Mariadb);
    start_user(&server, "app");
    server.as_root(&format!(
        "alter user {} password expire",
        server.quote("app")
    ));
    generate(&server, SINGLE).args(ADMIN).run().succeeds();
    assert_in_step(&server);
}
