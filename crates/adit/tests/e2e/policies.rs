//! Every IAM policy in the manual, with the work that it is for and something that it must deny.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use adit_sandbox::{Config, Database, DatabaseKind, Function, Sandbox};
use serde_json::{Value, json};

use crate::support::aws::{self, WEB_1, assert_nothing_left};
use crate::support::command::{Command, Signal};
use crate::support::databases::{ID, OLD, SECRET};
use crate::support::home::Home;
use crate::support::servers::{connect, echo, exchange, local_port, tunnel};
use crate::support::sql::{ADMIN_SECRET, Engine, SqlServer, USER_SECRET};
use crate::support::terraform::{Core, Workspace};
use crate::support::{tools, wait_until};

pub(crate) const USER: &str = "OwnSessionsOfUser";
const ROLE: &str = "OwnSessionsOfRole";
const COMMANDS: &str = "Commands";
pub(crate) const TUNNELS: &str = "Tunnels";
const FIND: &str = "FindInstances";
const KMS: &str = "EncryptedSessions";
const READ_DOCUMENTS: &str = "ReadDocuments";
const RUN_COMMAND: &str = "RunCommand";
const PLAN_PASSWORD: &str = "PlanPassword";
const CHANGE_PASSWORD: &str = "ChangeSecret";
const USER_PASSWORD: &str = "ChangeUserSecret";
const CHECK_PASSWORD: &str = "CheckSecret";
const LAMBDA: &str = "InvokeFunction";
const AUDITED: &str = "AuditedCommands";

const ROLE_ARN: &str = "arn:aws:iam::123456789012:role/deploy";

/// The policies of the README and of every page under docs/, by their first statement's `Sid`.
fn documented() -> BTreeMap<String, Value> {
    let mut pages = vec![fs::read_to_string(tools::in_repository("README.md")).unwrap()];
    read_pages(&tools::in_repository("docs"), &mut pages);
    let mut policies = BTreeMap::new();
    for block in pages
        .iter()
        .flat_map(|page| page.split("```json\n").skip(1))
    {
        let (text, _) = block.split_once("```").unwrap();
        if text.contains("\"Statement\"") {
            let text = text.replace("KEY_ID", "sandbox-sessions");
            let policy: Value = serde_json::from_str(&text).unwrap();
            let name = policy["Statement"][0]["Sid"]
                .as_str()
                .expect("a policy starts with a Sid");
            assert!(policies.insert(name.to_owned(), policy).is_none(), "{text}");
        }
    }
    policies
}

fn read_pages(folder: &Path, pages: &mut Vec<String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            read_pages(&path, pages);
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(fs::read_to_string(path).unwrap());
        }
    }
}

pub(crate) fn attach(aws: &Sandbox, names: &[&str]) {
    let policies = documented();
    aws.set_policies(
        names
            .iter()
            .map(|name| policies[*name].to_string().parse().unwrap()),
    );
}

fn start_under(names: &[&str], config: Config) -> (Home, Sandbox) {
    let (home, aws) = aws::start_with(config);
    attach(&aws, names);
    (home, aws)
}

/// Also catches the optional calls, whose denial adit would pass over.
#[track_caller]
pub(crate) fn assert_nothing_denied(aws: &Sandbox) {
    assert_eq!(aws.policy_denials(), [""; 0]);
}

#[track_caller]
pub(crate) fn assert_denied(aws: &Sandbox, action: &str, resource: &str) {
    let denials = aws.policy_denials();
    let is_it = |denial: &String| denial.starts_with(action) && denial.contains(resource);
    assert!(denials.iter().any(is_it), "{denials:#?}");
}

fn aws_cli(home: &Home) -> Command {
    home.command(tools::program("aws-cli", "aws"))
}

/// An account whose instances lack the tag that the policies ask for.
fn other_instances() -> Config {
    Config {
        tags: [("Role".to_owned(), "database".to_owned())].into(),
        ..Config::default()
    }
}

fn newest_session(aws: &Sandbox) -> String {
    let mut requests = aws.requests().into_iter();
    let upgrade = requests.rfind(|request| request.action == "ssmmessages:OpenDataChannel");
    upgrade.unwrap().path.rsplit('/').next().unwrap().to_owned()
}

#[test]
fn the_manual_has_no_policy_that_is_not_tested_here() {
    let mut tested = vec![
        USER,
        ROLE,
        COMMANDS,
        TUNNELS,
        FIND,
        KMS,
        READ_DOCUMENTS,
        RUN_COMMAND,
        PLAN_PASSWORD,
        CHANGE_PASSWORD,
        USER_PASSWORD,
        CHECK_PASSWORD,
        LAMBDA,
        AUDITED,
    ];
    tested.extend(crate::reach::policies::TESTED);
    tested.sort_unstable();
    assert_eq!(documented().into_keys().collect::<Vec<_>>(), tested);
}

/// Opens a tunnel, has it resume after its credentials have expired, and ends it.
fn open_resume_and_end(home: &Home, aws: &Sandbox, flags: &[&str]) {
    let (child, port) = tunnel(home, echo(), flags);
    let stream = connect(port);
    exchange(&stream, b"before").unwrap();
    aws.expire_credentials();
    aws.cut_sockets();
    let resumed = exchange(&stream, b"after");
    assert_nothing_denied(aws);
    resumed.unwrap();
    child.signal(Signal::INT);
    child.wait().succeeds();
    assert_nothing_left(home, aws);
    assert_nothing_denied(aws);
    assert_eq!(aws.count("ssm:TerminateSession"), 1);
}

#[test]
fn a_user_opens_resumes_and_ends_its_own_session() {
    let (home, aws) = start_under(&[USER, TUNNELS, FIND], Config::default());
    open_resume_and_end(&home, &aws, &[]);
}

#[test]
fn a_role_whose_credentials_are_renewed_resumes_and_ends_its_own_session() {
    let (home, aws) = start_under(&[ROLE, TUNNELS, FIND], Config::default());
    open_resume_and_end(&home, &aws, &["--role-arn", ROLE_ARN]);
    assert_eq!(aws.count("sts:AssumeRole"), 2);
}

#[test]
fn neither_a_user_nor_a_role_reaches_the_session_of_another() {
    let (mut home, aws) = aws::start();
    let profile = |name| {
        format!(
            "[profile {name}]\nrole_arn = {ROLE_ARN}\nrole_session_name = {name}\n\
             credential_source = Environment\nregion = us-east-1\n"
        )
    };
    let profiles = home.write("profiles", profile("ann") + &profile("bob"));
    home.set_env("AWS_CONFIG_FILE", profiles);
    let (_tunnel, _) = tunnel(&home, echo(), &["--profile", "ann"]);
    let session = newest_session(&aws);
    assert!(session.starts_with("ann-"), "{session}");

    let call = |operation| aws_cli(&home).args(["ssm", operation, "--session-id", &session]);
    for (policy, caller) in [(USER, &[][..]), (ROLE, &["--profile", "bob"])] {
        attach(&aws, &[policy]);
        for operation in ["resume-session", "terminate-session"] {
            call(operation)
                .args(caller)
                .run()
                .fails()
                .says("AccessDeniedException");
        }
    }
    assert_eq!(aws.open_sessions(), 1);
    call("terminate-session")
        .args(["--profile", "ann"])
        .run()
        .succeeds();
    assert_eq!(aws.open_sessions(), 0);
}

#[test]
fn the_user_id_in_a_sessions_arn_matches_no_session() {
    let (home, aws) = aws::start();
    let policies = documented();
    let mistaken = policies[USER]
        .to_string()
        .replace("aws:username", "aws:userid");
    aws.set_policies([mistaken, policies[COMMANDS].to_string()].map(|text| text.parse().unwrap()));
    home.adit(["exec", WEB_1, "--", "true"]).run().fails();
    assert_denied(&aws, "ssmmessages:OpenDataChannel", "session/sandbox-");
}

#[test]
fn commands_files_and_shells() {
    let (home, aws) = start_under(&[USER, COMMANDS], Config::default());
    home.write("file", "content");
    home.adit(["cp", "file", &format!("{WEB_1}:file")])
        .run()
        .succeeds();
    aws.instance(1).reboot();
    home.adit(["exec", WEB_1, "--wait", "1m", "--", "cat", "file"])
        .run()
        .succeeds()
        .says("content");
    assert_nothing_left(&home, &aws);
    assert_nothing_denied(&aws);

    // A shell also asks whether the instance runs Windows, and goes on without an answer.
    home.adit(["shell", WEB_1])
        .stdin("echo $((6 * 7))\n")
        .run()
        .succeeds()
        .says("42");

    home.adit(["tunnel", WEB_1, "-L22"])
        .run()
        .fails()
        .says("ssm:StartSession");
    assert_denied(
        &aws,
        "ssm:StartSession",
        "document/AWS-StartPortForwardingSession",
    );
    let (home, aws) = start_under(&[USER, COMMANDS], other_instances());
    home.adit(["exec", WEB_1, "--", "true"])
        .run()
        .fails()
        .says("ssm:StartSession");
    assert_denied(&aws, "ssm:StartSession", WEB_1);
}

#[test]
fn tunnels_and_the_ssh_proxy() {
    let (home, aws) = start_under(&[USER, TUNNELS], Config::default());
    let server = echo();
    let forwards = [format!("-L{server}"), format!("-Ldb.localhost:{server}")];
    let mut child = home
        .adit(["tunnel", WEB_1, "--json"])
        .args(forwards)
        .spawn();
    for line in child.wait_for_lines(2) {
        exchange(&connect(local_port(&line)), b"ping").unwrap();
    }
    let mut proxy = home
        .adit(["proxy", WEB_1, &server.to_string()])
        .open_stdin()
        .spawn();
    let mut stdin = proxy.take_stdin();
    stdin.write_all(b"through the proxy").unwrap();
    proxy.wait_for("through the proxy");
    drop((child, proxy));
    assert_nothing_left(&home, &aws);
    assert_nothing_denied(&aws);

    home.adit(["exec", WEB_1, "--", "true"]).run().fails();
    assert_denied(
        &aws,
        "ssm:StartSession",
        "document/AWS-StartInteractiveCommand",
    );
}

#[test]
fn names_and_tags_as_targets() {
    let (home, aws) = start_under(&[USER, COMMANDS, FIND], Config::default());
    home.adit(["ls"]).run().succeeds().says("web-2");
    home.adit(["exec", "web-1", "--", "true"]).run().succeeds();
    assert_nothing_denied(&aws);

    attach(&aws, &[USER, COMMANDS]);
    home.adit(["exec", "web-1", "--", "true"])
        .run()
        .fails()
        .says("ssm:DescribeInstanceInformation");
}

#[test]
fn encrypted_sessions() {
    let config = Config {
        kms: true,
        ..Config::default()
    };
    let (home, aws) = start_under(&[USER, COMMANDS, KMS], config);
    home.adit(["exec", WEB_1, "--", "true"]).run().succeeds();
    assert_nothing_denied(&aws);

    attach(&aws, &[USER, COMMANDS]);
    home.adit(["exec", WEB_1, "--", "true"])
        .run()
        .fails()
        .says("kms:GenerateDataKey");
}

#[test]
fn reading_the_documents_that_the_self_test_compares() {
    let (home, aws) = start_under(&[READ_DOCUMENTS], Config::default());
    let get = |name| {
        aws_cli(&home)
            .args(["ssm", "get-document", "--name", name])
            .run()
    };
    get("SSM-SessionManagerRunShell")
        .succeeds()
        .says("Standard_Stream");
    get("AWS-StartInteractiveCommand")
        .succeeds()
        .says("InteractiveCommands");
    get("AWS-StartSSHSession").fails();
    assert_denied(&aws, "ssm:GetDocument", "AWS-StartSSHSession");
}

#[test]
fn run_command() {
    let fleet = [
        "exec",
        "tag:Role=web",
        "--all",
        "--via",
        "run-command",
        "--",
    ];
    let (home, aws) = start_under(&[RUN_COMMAND, FIND], Config::default());
    // Long enough that the output has to be fetched apart from the listing.
    home.adit(fleet)
        .args(["seq", "2000"])
        .run()
        .succeeds()
        .says(": 2000");
    let cancelled = home
        .adit(fleet)
        .args(["sh", "-c", "touch ~/started; sleep 600"])
        .spawn();
    wait_until("it runs", || {
        aws.instance(1).home().join("started").exists()
    });
    cancelled.signal(Signal::INT);
    cancelled.wait().fails();
    assert_eq!(aws.count("ssm:CancelCommand"), 1);
    assert_nothing_denied(&aws);

    let (home, aws) = start_under(&[RUN_COMMAND, FIND], other_instances());
    home.adit(["exec", "web-1", "--via", "run-command", "--", "true"])
        .run()
        .fails();
    assert_denied(&aws, "ssm:SendCommand", WEB_1);
}

fn add_database(aws: &Sandbox, id: &str, kind: DatabaseKind, engine: &'static str) {
    aws.add_database(id, Database::new(kind, engine, "app", OLD));
    let secret = json!({"username": "app", "password": OLD}).to_string();
    aws.put_secret(&format!("{id}/master"), Some(("AWSCURRENT", &secret)));
}

/// Rotates under the statements for this kind of server alone.
fn rotate_under(statements: &[&str], kind: DatabaseKind, engine: &'static str, flag: &str) {
    let (home, aws) = aws::start();
    let mut policies = documented();
    let all = policies.get_mut(CHANGE_PASSWORD).unwrap()["Statement"]
        .as_array_mut()
        .unwrap();
    all.retain(|statement| {
        let name = statement["Sid"].as_str().unwrap();
        name == CHANGE_PASSWORD || statements.contains(&name)
    });
    let names = [PLAN_PASSWORD, CHANGE_PASSWORD];
    aws.set_policies(names.map(|name| policies[name].to_string().parse().unwrap()));
    add_database(&aws, ID, kind, engine);
    add_database(&aws, "db-2", kind, engine);

    let rotate = |secret, id| {
        home.adit([
            "rotate",
            "--secret",
            secret,
            flag,
            id,
            "--generate",
            "--grace=0s",
        ])
        .run()
    };
    rotate(SECRET, ID).succeeds();
    assert_nothing_denied(&aws);
    assert!(
        !aws.database_passwords(ID)
            .unwrap()
            .contains(&OLD.to_owned())
    );

    rotate("db-2/master", ID).fails();
    assert_denied(&aws, "secretsmanager:", "db-2/master");
    rotate(SECRET, "db-2").fails();
    assert_eq!(aws.database_passwords("db-2").unwrap(), [OLD]);
}

#[test]
fn rotating_an_rds_instance() {
    let statements = ["RdsInstance", "RdsInstanceOrCluster"];
    rotate_under(
        &statements,
        DatabaseKind::RdsInstance,
        "postgres",
        "--rds-instance",
    );
}

#[test]
fn rotating_a_cluster() {
    let statements = ["RdsCluster", "RdsInstanceOrCluster"];
    rotate_under(
        &statements,
        DatabaseKind::RdsCluster,
        "aurora-mysql",
        "--rds-cluster",
    );
}

#[test]
fn rotating_an_auth_token() {
    let statements = ["CacheAuthToken"];
    rotate_under(
        &statements,
        DatabaseKind::CacheGroup,
        "valkey",
        "--elasticache-group",
    );
}

#[test]
fn rotating_a_cache_user() {
    let statements = ["CacheUser"];
    rotate_under(
        &statements,
        DatabaseKind::CacheUser,
        "valkey",
        "--elasticache-user",
    );
}

#[test]
fn a_password_is_planned_without_the_right_to_read_or_change_it() {
    let (home, aws) = start_under(&[PLAN_PASSWORD, CHANGE_PASSWORD], Config::default());
    add_database(&aws, ID, DatabaseKind::RdsInstance, "postgres");
    let configuration = format!(
        "resource \"adit_password\" \"it\" {{\nsecret_id = \"{SECRET}\"\nrds_instance = \"{ID}\"\n\
         generate = true\nrotate_after = \"720h\"\n}}"
    );
    let workspace = Workspace::new(&home, Core::Terraform, &configuration);
    workspace.apply().succeeds();
    attach(&aws, &[PLAN_PASSWORD]);
    workspace.plan().exits_with(0);
    assert_nothing_denied(&aws);

    home.adit([
        "rotate",
        "--secret",
        SECRET,
        "--rds-instance",
        ID,
        "--generate",
    ])
    .run()
    .fails()
    .says("denied");
}

#[test]
fn a_database_user_is_rotated_and_checked_with_no_right_to_change_the_master() {
    let (home, aws) = start_under(&[USER, TUNNELS, FIND, USER_PASSWORD], Config::default());
    let server = SqlServer::start(&home, &aws, Engine::Postgres);
    server.add_user("app");
    let rotate = |secret| {
        let flags = [
            "--strategy=alternating-users",
            "--admin-secret",
            ADMIN_SECRET,
            "--generate",
        ];
        server.adit(secret, "web-1").args(flags).run()
    };
    rotate(USER_SECRET).succeeds();
    rotate(USER_SECRET).succeeds();
    attach(&aws, &[USER, TUNNELS, FIND, CHECK_PASSWORD]);
    server
        .adit(USER_SECRET, "web-1")
        .arg("--check")
        .run()
        .succeeds();
    assert_nothing_denied(&aws);

    attach(&aws, &[USER_PASSWORD]);
    let master = server.adit(ADMIN_SECRET, "direct");
    master
        .args(["--strategy=single-user", "--generate"])
        .run()
        .fails();
    assert_denied(&aws, "secretsmanager:PutSecretValue", ADMIN_SECRET);
}

#[test]
fn a_function_and_its_ledger() {
    let (home, aws) = start_under(&[LAMBDA], Config::default());
    aws.add_function("migrate", Function::default());
    aws.add_function("migrate-all", Function::default());
    for _ in 0..2 {
        home.adit(["invoke", "migrate", "--ledger", "/adit/ledger"])
            .run()
            .succeeds();
    }
    home.adit(["invoke", "migrate", "--qualifier", "live"])
        .run()
        .succeeds();
    assert_eq!(aws.function_runs("migrate").len(), 2);
    assert_nothing_denied(&aws);

    home.adit(["invoke", "migrate-all"]).run().fails();
    assert_denied(&aws, "lambda:InvokeFunction", "migrate-all");
    home.adit(["invoke", "migrate", "--ledger", "/other"])
        .run()
        .fails();
    assert_denied(&aws, "ssm:", "parameter/other/");
}

#[test]
fn the_audited_document_is_enforced_over_a_wider_policy() {
    let (home, aws) = start_under(&[USER, AUDITED], Config::default());
    let document = json!({
        "sessionType": "InteractiveCommands",
        "parameters": {"command": {"type": "String"}},
        "properties": {"linux": {"commands": "{{ command }}"}},
    });
    aws.add_document("adit-audited", document);
    home.adit([
        "exec",
        WEB_1,
        "--command-document",
        "adit-audited",
        "--",
        "true",
    ])
    .run()
    .succeeds();
    assert_nothing_denied(&aws);

    attach(&aws, &[USER, AUDITED, COMMANDS]);
    home.adit(["exec", WEB_1, "--", "true"])
        .run()
        .fails()
        .says("ssm:StartSession");
    assert_denied(
        &aws,
        "ssm:StartSession",
        "document/AWS-StartInteractiveCommand",
    );
}
