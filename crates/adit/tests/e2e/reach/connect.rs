//! `adit connect`, with real clients and real servers.

use std::io::Write;

use adit_sandbox::{Database, DatabaseKind, Sandbox};
use serde_json::json;

use super::add_server;
use crate::support::aws::{self, assert_nothing_left};
use crate::support::command::Command;
use crate::support::databases::{ID, OLD, Real, SECRET, identity};
use crate::support::home::Home;
use crate::support::servers::{echo, serve};
use crate::support::sql::{ADMIN_PASSWORD, Engine, SqlServer};
use crate::support::terminal::Terminal;
use crate::support::{leaks, tools};

fn connect(home: &Home, kind: &str, flags: &[&str], arguments: &[&str]) -> Command {
    let command = home.adit(["connect", &format!("{kind}:{ID}"), "--secret", SECRET]);
    command.args(flags).arg("--").args(arguments)
}

fn put_login(aws: &Sandbox, username: &str, password: &str) {
    let login = json!({"username": username, "password": password}).to_string();
    aws.put_secret(SECRET, Some(("AWSCURRENT", &login)));
}

fn assert_no_file_left(home: &Home) {
    assert_eq!(home.join("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn psql_logs_in_and_checks_the_certificate_under_the_real_name() {
    let (home, aws) = aws::start();
    let server = Real::start(&home, &aws, DatabaseKind::RdsInstance, "db.localhost");
    home.link_program("psql", tools::program("postgresql", "psql"));
    let query = [
        "-Atc",
        "select current_user || ' ' || ssl from pg_stat_ssl where pid = pg_backend_pid()",
    ];
    let checked = ["--ca-bundle", "ca.pem"];
    connect(&home, "rds", &checked, &query)
        .run()
        .succeeds()
        .says("postgres true")
        .does_not_say("warning");
    connect(&home, "rds", &[], &query)
        .run()
        .succeeds()
        .says("postgres true")
        .says("certificate is not checked");
    connect(
        &home,
        "rds",
        &checked,
        &["-v", "ON_ERROR_STOP=1", "-f", "-"],
    )
    .stdin("nonsense;")
    .run()
    .exits_with(3);

    let renamed = Database {
        host: "other.localhost",
        port: server.port,
        ..Database::new(DatabaseKind::RdsInstance, "postgres", "postgres", OLD)
    };
    aws.add_database(ID, renamed);
    connect(&home, "rds", &checked, &query)
        .run()
        .exits_with(2)
        .says(r#"does not match host name "other.localhost""#);
    assert_nothing_left(&home, &aws);
}

#[test]
fn ctrl_c_cancels_the_query_and_not_the_connection() {
    let (home, aws) = aws::start();
    let server = Real::start(&home, &aws, DatabaseKind::RdsInstance, "db.localhost");
    home.link_program("psql", tools::program("postgresql", "psql"));
    let mut terminal = Terminal::start(connect(
        &home,
        "rds",
        &["--ca-bundle", "ca.pem"],
        &["-At", "-P", "pager=off"],
    ));
    terminal.wait_for("postgres=");
    for process in home.processes() {
        leaks::assert_absent(OLD, "a process's arguments", process.command_line);
    }
    terminal.ask("select pg_sleep(600);\r", "pg_sleep");
    crate::support::wait_until("the query runs", || {
        server
            .query(
                OLD,
                "select count(*) from pg_stat_activity where wait_event = 'PgSleep'",
            )
            .unwrap()
            == "1"
    });
    terminal.ask("\x03", "canceling statement");
    terminal.ask("select 6 * 7000;\r", "42000");
    terminal.ask("\\q\r", "");
    assert_eq!(terminal.finish(), Some(0));
    assert_nothing_left(&home, &aws);
}

#[test]
fn mysql_logs_in_with_any_password_and_whatever_its_own_file_says() {
    let (home, aws) = aws::start();
    let server = Real::start(&home, &aws, DatabaseKind::RdsCluster, "db.localhost");
    home.link_program("mysql", tools::program("mysql", "mysql"));
    server
        .query(OLD, r#"set password = ' a"b\\n#c''é;'"#)
        .unwrap();
    put_login(&aws, "admin", r#" a"b\n#c'é;"#);
    home.write(
        ".my.cnf",
        "[mysql]\npassword=stale\nhost=other.localhost\nskip-column-names\n",
    );
    let query = ["-e", "select current_user()"];
    let output = connect(&home, "rds", &["--ca-bundle", "ca.pem"], &query)
        .run()
        .succeeds();
    assert_eq!(output.stdout_text(), "admin@%\n");
    connect(&home, "rds", &[], &query)
        .run()
        .succeeds()
        .says("certificate is not checked");

    home.write("other.pem", identity("db.localhost").0);
    connect(&home, "rds", &["--ca-bundle", "other.pem"], &query)
        .run()
        .exits_with(1)
        .says("SSL connection error");
    assert_no_file_left(&home);
    assert_nothing_left(&home, &aws);
}

#[test]
fn mariadb_logs_in_with_tls_and_never_without() {
    let (home, aws) = aws::start();
    let server = SqlServer::start(&home, &aws, Engine::Mariadb);
    let tool = tools::folder("mariadb");
    let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let client = format!(
        "#!/bin/sh\nLD_LIBRARY_PATH={0}/{libraries}:{0}/usr/{libraries} exec {0}/usr/bin/mariadb \"$@\"\n",
        tool.display()
    );
    home.link_program("mariadb", home.write_executable("client", client));
    put_login(&aws, "admin", ADMIN_PASSWORD);
    let log_in_at = |port| {
        let database = Database::new(
            DatabaseKind::RdsInstance,
            "mariadb",
            "admin",
            ADMIN_PASSWORD,
        );
        aws.add_database(ID, Database { port, ..database });
        let query = ["-e", "show status like 'Ssl_version'"];
        connect(&home, "rds", &["--ca-bundle", "ca.pem"], &query).run()
    };
    log_in_at(server.port)
        .succeeds()
        .says("TLSv1")
        .does_not_say("Warning");

    let greeting = b"\x17\0\0\0\x0a10.11\0\x01\0\0\0saltsalt\0\xfe\xf7\x08";
    let plain = serve(|mut stream| drop(stream.write_all(greeting)));
    log_in_at(plain).exits_with(255).says("does not offer TLS");
}

#[test]
fn valkey_cli_logs_in() {
    let (home, aws) = aws::start();
    let _server = Real::start(&home, &aws, DatabaseKind::CacheGroup, "cache.localhost");
    home.link_program("valkey-cli", tools::program("valkey", "valkey-cli"));
    connect(&home, "elasticache", &["--ca-bundle", "ca.pem"], &["ping"])
        .run()
        .succeeds()
        .says("PONG");
    connect(&home, "elasticache", &[], &["ping"])
        .run()
        .fails()
        .says("certificate verify failed");
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_clients_file_is_private_and_gone_even_after_a_signal() {
    let (home, aws) = aws::start();
    let database = Database::new(DatabaseKind::RdsInstance, "mariadb", "admin", OLD);
    aws.add_database(
        ID,
        Database {
            port: echo(),
            ..database
        },
    );
    put_login(&aws, "admin", OLD);
    home.write_executable(
        "bin/mariadb",
        "#!/bin/sh\n[ \"$2\" != --version ] || exec echo MariaDB\necho \"$* $(stat -c %a \"${1#*=}\")\"; exec sleep 600",
    );
    let mut child = connect(&home, "rds", &[], &[]).spawn();
    let line = child.wait_for_lines(1).remove(0);
    assert!(line.ends_with(" 600") && !line.contains(OLD), "{line}");
    child.signal(crate::support::command::Signal::TERM);
    child.wait().exits_with(143);
    assert_no_file_left(&home);
    assert_nothing_left(&home, &aws);
}

#[test]
fn each_mistake_is_found_before_a_session_starts() {
    let (mut home, aws) = aws::start();
    home.set_env("PATH", home.join("bin"));
    add_server(&aws, ID, DatabaseKind::RdsInstance, echo());
    let fails = |arguments: &[&str]| home.adit(["connect"]).args(arguments).run().exits_with(255);
    fails(&["rds:db-1"])
        .says("needs psql, which is not on PATH")
        .says("adit tunnel -L rds:db-1");
    home.write_executable("bin/psql", "#!/bin/sh\n");
    fails(&["rds:db-1", "--secret", "missing"]).says("missing");
    aws.put_secret("empty", Some(("AWSCURRENT", "{}")));
    fails(&["rds:db-1", "--secret", "empty"]).says("holds no password");
    fails(&["rds:db-1", "--ca-bundle", "absent.pem"]).says("absent.pem");
    fails(&["eks:main", "--iam", "me"]).says("takes no --secret");
    fails(&["db-1"]).says("is not a destination");
    let mut other = Database::new(DatabaseKind::RdsInstance, "postgres", "admin", OLD);
    other.extra = json!({"IAMDatabaseAuthenticationEnabled": false});
    aws.add_database("plain", other);
    fails(&["rds:plain", "--iam", "me"]).says("rds:plain: IAM logins are turned off");
    aws.add_database(
        "oracle",
        Database::new(DatabaseKind::RdsInstance, "oracle-ee", "admin", OLD),
    );
    fails(&["rds:oracle"]).says("runs oracle-ee, for which adit starts no client");
    assert_eq!(aws.count("ssm:StartSession"), 0);
}
