//! What `ADIT_LOG` says of API calls and credentials, and what it must never say.

use adit_sandbox::{Break, Database, DatabaseKind, Fault, Function};
use serde_json::json;

use crate::credentials::use_files;
use crate::support::aws::{self, WEB_1};
use crate::support::databases::{ID, OLD, SECRET};
use crate::support::leaks;

const LIST: &str = "ssm:DescribeInstanceInformation";

/// Returns the value of the field `name` in a line of the log.
fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = line.split_once(&format!(" {name}="))?;
    Some(rest.split(' ').next()?.trim_matches('"'))
}

fn calls(log: &str) -> Vec<&str> {
    log.lines()
        .filter(|line| field(line, "operation").is_some())
        .collect()
}

#[test]
fn every_call_is_logged_and_no_secret_is() {
    const PAYLOAD: &str = "pl4nted-payload-value";
    const PASSWORD: &str = "pl4nted-new-password";
    const TOKEN: &str = "pl4nted.web.identity";
    let (mut home, aws) = aws::start();
    let (key_id, secret_key) = use_files(&mut home, &aws);
    let token_file = home.write("token", TOKEN);
    home.set_env("ADIT_LOG", "trace")
        .set_env("PASSWORD", PASSWORD)
        .set_env("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/ci")
        .set_env("AWS_WEB_IDENTITY_TOKEN_FILE", token_file);
    aws.add_function("f", Function::default());
    let database = Database::new(DatabaseKind::RdsInstance, "postgres", "postgres", OLD);
    aws.add_database(ID, database);
    let stored = json!({"password": OLD, "dbInstanceIdentifier": ID});
    aws.put_secret(SECRET, Some(("AWSCURRENT", &stored.to_string())));

    let log = [
        home.adit(["exec", "web-1", "--", "true"]),
        home.adit(["invoke", "f", "--payload-file", "-"])
            .env("AWS_ACCESS_KEY_ID", key_id)
            .env("AWS_SECRET_ACCESS_KEY", &secret_key)
            .stdin(json!({"key": PAYLOAD}).to_string()),
        home.adit(["rotate", "--secret", SECRET, "--password-env", "PASSWORD"]),
    ]
    .map(|command| command.run().succeeds().stderr_text())
    .concat();

    let mut logged = Vec::new();
    for line in calls(&log) {
        let value = |name| field(line, name).unwrap_or_else(|| panic!("no {name} in {line}"));
        assert_eq!(value("status"), "200", "{line}");
        assert_eq!(value("attempt"), "1", "{line}");
        assert_eq!(value("request_id").len(), 36, "{line}");
        value("duration_ms").parse::<u64>().unwrap();
        logged.push(format!("{}:{}", value("service"), value("operation")));
    }
    let requests = aws.requests();
    let mut received: Vec<String> = requests
        .iter()
        // The websocket is no API call, and IAM has a name of its own for Invoke.
        .filter(|request| request.action != "ssmmessages:OpenDataChannel")
        .map(|request| request.action.replace("InvokeFunction", "Invoke"))
        .collect();
    logged.sort();
    received.sort();
    assert_eq!(logged, received);

    let load = log.lines().find(|line| line.contains("loaded credentials"));
    let load = load.unwrap_or_else(|| panic!("{log}"));
    assert!(load.contains("web identity"), "{load}");
    assert!(field(load, "expires").unwrap().ends_with('Z'), "{load}");

    for secret in [PAYLOAD, PASSWORD, OLD, TOKEN, &secret_key] {
        leaks::assert_absent(secret, "the log", &log);
    }
    let mut headers_searched = 0;
    for request in &requests {
        for name in ["x-amz-security-token", "authorization"] {
            let Some(value) = request.headers.get(name) else {
                continue;
            };
            // The end of an Authorization header is its signature.
            let secret = value.to_str().unwrap().rsplit('=').next().unwrap();
            leaks::assert_absent(secret, "the log", &log);
            headers_searched += 1;
        }
    }
    assert!(headers_searched > 10);
    assert!(!log.contains("/v1/data-channel/"), "{log}");
}

#[test]
fn refusals_retries_and_lost_replies_are_logged() {
    let (mut home, aws) = aws::start();
    home.set_env("ADIT_LOG", "debug");
    let attempts = |fault| {
        aws.fail(LIST, 1, fault);
        let log = home.adit(["ls", WEB_1]).run().succeeds().stderr_text();
        calls(&log)
            .into_iter()
            .filter(|line| field(line, "operation") == Some("DescribeInstanceInformation"))
            .map(|line| {
                let outcome = field(line, "status").or(field(line, "error").map(|_| "error"));
                format!("{} {}", field(line, "attempt").unwrap(), outcome.unwrap())
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        attempts(Fault::Refuse(400, "ThrottlingException")),
        ["1 400", "2 200"]
    );
    assert_eq!(attempts(Fault::After(Break::Close)), ["1 error", "2 200"]);
    assert_eq!(attempts(Fault::After(Break::Hang)), ["1 error", "2 200"]);
}

#[test]
fn a_higher_limit_of_attempts_counts_for_systems_manager_too() {
    let (home, aws) = aws::start();
    aws.fail(LIST, 6, Fault::Refuse(400, "ThrottlingException"));
    let listing = home.adit(["ls", WEB_1]).env("ADIT_LOG", "debug");
    let log = listing
        .env("AWS_MAX_ATTEMPTS", "7")
        .run()
        .succeeds()
        .stderr_text();
    assert!(
        calls(&log)
            .iter()
            .any(|line| field(line, "attempt") == Some("7")),
        "{log}"
    );
}
