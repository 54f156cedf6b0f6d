//! `adit rotate --strategy` and `adit_user_password`, against real servers that log every statement.
//! Every kill point and a thousand races run in adit-password; here a sample runs as real processes.

mod mysql;
mod postgres;
mod provider;
mod secrets;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::password::{AFTER, BEFORE, kill_at};
use crate::support::aws::{self, assert_nothing_left};
use crate::support::command::Command;
use crate::support::sql::{ADMIN_SECRET, Engine, Login, SqlServer, USER_SECRET};
use crate::support::wait_until;

const SINGLE: &str = "--strategy=single-user";
const ALTERNATING: &str = "--strategy=alternating-users";
const ADMIN: [&str; 2] = ["--admin-secret", ADMIN_SECRET];
/// It would end a name or a statement in each of the three dialects.
const ODD_USER: &str = r#"Äpp'"`\; --"#;
const ODD_PASSWORD: &str = r#"odd-password-'"`\' $x %_@/"#;

/// Returns a direct rotation to a generated password, with no grace time.
fn generate(server: &SqlServer<'_>, strategy: &str) -> Command {
    let command = server.adit(USER_SECRET, "direct");
    command.args([strategy, "--generate", "--grace=0s"])
}

/// Creates a user, has adit set its first password, and returns its login.
fn start_user(server: &SqlServer<'_>, name: &str) -> Login {
    server.add_user(name);
    generate(server, SINGLE).args(ADMIN).run().succeeds();
    server.stored()
}

#[track_caller]
fn assert_in_step(server: &SqlServer<'_>) {
    assert!(server.accepts(&server.stored()));
    assert_eq!(server.aws.secret(USER_SECRET, "AWSPENDING"), None);
    assert_eq!(server.aws.secret(USER_SECRET, "ADITSTAGED"), None);
}

/// Runs `work` while an application reads the secret and logs in ten times a second, and fails if
/// it is refused. `work` is given a function that waits for the application's next login.
///
/// A login that took longer than `promised` after its read does not count, since adit promises
/// nothing for it.
fn with_application(server: &SqlServer<'_>, promised: Duration, work: impl FnOnce(&dyn Fn())) {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    let logins = AtomicUsize::new(0);
    thread::scope(|scope| {
        let application = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let read_at = Instant::now();
                let login = server.stored();
                assert!(
                    server.accepts(&login) || read_at.elapsed() > promised,
                    "{login:?} was refused"
                );
                logins.fetch_add(1, Ordering::Relaxed);
                thread::sleep(Duration::from_millis(100).saturating_sub(read_at.elapsed()));
            }
        });
        let _stop = StopOnDrop(&is_over);
        work(&|| {
            let before = logins.load(Ordering::Relaxed);
            wait_until("the application has logged in", || {
                application.is_finished() || logins.load(Ordering::Relaxed) > before
            });
        });
    });
}

/// Takes one user with an awkward name through both strategies, kills and a race, and returns every
/// password that it had.
fn live_through_both_strategies(server: &SqlServer<'_>) -> Vec<String> {
    let mut history = vec![start_user(server, ODD_USER)];
    assert_in_step(server);

    // The user changes its own password, through an instance.
    for source in ["--password-env=P", "--generate"] {
        let command = server
            .adit(USER_SECRET, "web-1")
            .env("P", ODD_PASSWORD)
            .env("ADIT_LOG", "debug");
        let output = command.args([SINGLE, source, "--grace=0s", "--json"]).run();
        let output = output
            .succeeds()
            .does_not_say(&server.stored().password)
            .does_not_say("odd-password");
        let report = output.json();
        assert_eq!(
            [&report["outcome"], &report["evidence"], &report["username"]],
            ["rotated", "login", ODD_USER]
        );
        assert_in_step(server);
        assert!(!server.accepts(history.last().unwrap()));
        history.push(server.stored());
    }
    assert_eq!(history[1].password, ODD_PASSWORD);

    // The third write promotes, so the server has the new password by then.
    for (write, fault) in [(2, AFTER), (3, BEFORE)] {
        kill_at(server.aws, write, fault, generate(server, SINGLE));
        let finish = server
            .adit(USER_SECRET, "direct")
            .args([SINGLE, "--finish"]);
        finish.run().succeeds().says("finished (evidence: login)");
        assert_in_step(server);
        assert!(!server.accepts(history.last().unwrap()));
        history.push(server.stored());
    }

    let url = |login: &Login| {
        let user =
            percent_encoding::utf8_percent_encode(&login.user, percent_encoding::NON_ALPHANUMERIC);
        format!("db://{user}:{}@localhost/shop", login.password)
            .replace("%2D", "-")
            .replace("%5F", "_")
    };
    let extra = json!({"masterarn": ADMIN_SECRET, "url": url(&server.stored())});
    server.store(USER_SECRET, &server.stored(), &extra);
    with_application(server, Duration::MAX, |await_login| {
        for round in 0..5 {
            if round == 3 {
                kill_at(server.aws, 3, BEFORE, generate(server, ALTERNATING));
                let finish = server
                    .adit(USER_SECRET, "direct")
                    .args([ALTERNATING, "--finish"]);
                finish.run().succeeds();
            } else {
                generate(server, ALTERNATING)
                    .run()
                    .succeeds()
                    .does_not_say("warning");
            }
            let login = server.stored();
            let suffix = if round % 2 == 0 { "_clone" } else { "" };
            assert_eq!(login.user, format!("{ODD_USER}{suffix}"));
            assert_eq!(server.secret()["url"], url(&login));
            assert_in_step(server);
            let [.., retired, previous] = &history[..] else {
                unreachable!()
            };
            assert!(server.accepts(previous) && !server.accepts(retired));
            // Each user works on what the other has made.
            server.query(&login, &format!("create table t{round} (a int)"));
            server.query(
                previous,
                &format!("alter table t{round} add b int; drop table t{round}"),
            );
            history.push(login);
            await_login();
        }
    });

    // The clone is current, and changes its own password and not the first user's.
    let first = history[history.len() - 2].clone();
    server.store(USER_SECRET, &server.stored(), &json!({}));
    let racers = [(); 2].map(|()| generate(server, SINGLE).spawn());
    for racer in racers {
        racer.wait().succeeds();
    }
    assert_in_step(server);
    assert!(server.accepts(&first) && !server.accepts(history.last().unwrap()));
    history.push(server.stored());
    assert_nothing_left(server.home, server.aws);
    history.into_iter().map(|login| login.password).collect()
}

#[test]
fn postgresql_lives_through_both_strategies_and_logs_no_password() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Postgres);
    server.assert_keeps_none_of(&live_through_both_strategies(&server));
}

#[test]
fn mysql_lives_through_both_strategies_and_logs_no_password() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Mysql);
    server.assert_keeps_none_of(&live_through_both_strategies(&server));
}

#[test]
fn mariadb_lives_through_both_strategies_and_logs_no_password() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Mariadb);
    server.assert_keeps_none_of(&live_through_both_strategies(&server));
}
