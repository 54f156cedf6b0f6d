//! `rds:`, `elasticache:` and `eks:`, the choice of an instance, and starting a stopped one.

use std::time::Duration;

use adit_sandbox::{Config, Database, DatabaseKind, Fault, Power, Sandbox};
use serde_json::json;

use super::{add_server, ready};
use crate::support::aws::{self, WEB_1, WEB_2, assert_nothing_left};
use crate::support::databases::{OLD, Real};
use crate::support::home::Home;
use crate::support::ports::ClosedPort;
use crate::support::servers::{connect, echo, exchange};
use crate::support::terraform::{Core, Workspace, on_cores};

const WEB_3: &str = "i-00000000000000003";

/// An account with `instances` and the database `orders`, which echoes on the port that is returned.
fn with_orders(instances: usize) -> (Home, Sandbox, u16) {
    let (home, aws) = aws::start_with(Config {
        instances,
        ..Config::default()
    });
    let port = echo();
    add_server(&aws, "orders", DatabaseKind::RdsInstance, port);
    (home, aws, port)
}

fn tag_as_jump(aws: &Sandbox, number: usize) {
    let tags = [
        ("Name", format!("web-{number}")),
        ("adit:jump", String::new()),
    ];
    aws.instance(number)
        .set_tags(tags.map(|(key, value)| (key.to_owned(), value)).into());
}

#[test]
fn each_kind_is_found_by_its_name() {
    let (home, aws, port) = with_orders(2);
    add_server(&aws, "aurora", DatabaseKind::RdsCluster, port);
    add_server(&aws, "cache", DatabaseKind::CacheGroup, port);
    let serverless = Database {
        port,
        is_serverless: true,
        ..Database::new(DatabaseKind::CacheGroup, "valkey", "default", "")
    };
    aws.add_database("lean", serverless);
    aws.add_eks_cluster("main", port, "");
    for destination in [
        "rds:orders",
        "rds:aurora",
        "elasticache:cache",
        "elasticache:cache-001",
        "elasticache:lean",
        "eks:main",
    ] {
        let (mut child, local, line) = ready(home.adit(["tunnel", "-L", destination]));
        exchange(&connect(local), b"ping").unwrap();
        assert_eq!(
            (&line["destination"], &line["target"]),
            (&json!(destination), &json!(WEB_1))
        );
        child.wait_for(&format!("Reaching {destination} through web-1 ({WEB_1})."));
    }
    let calls = aws.count("ec2:DescribeInstances");
    let (_child, _, line) = ready(home.adit(["tunnel", WEB_2, "-L", "rds:aurora"]));
    assert_eq!(
        (&line["target"], &line["remote_host"]),
        (&json!(WEB_2), &json!("db.localhost"))
    );
    assert_eq!(aws.count("ec2:DescribeInstances"), calls);
}

#[test]
fn a_tagged_instance_comes_first_and_one_that_cannot_connect_is_passed_over() {
    let (home, aws, port) = with_orders(4);
    aws.instance(1).move_to_vpc("vpc-other");
    tag_as_jump(&aws, 4);
    let chosen = || ready(home.adit(["tunnel", "-L", "rds:orders"]));
    assert_eq!(chosen().2["target"], "i-00000000000000004");

    aws.instance(4).block_port(port);
    let (mut child, local, line) = chosen();
    assert_eq!(line["target"], WEB_2);
    child.wait_for(
        "Passed over web-4 (i-00000000000000004): the instance got no answer from rds:orders",
    );

    // The same tunnel outlives its instance.
    aws.instance(4).set_power(Power::Terminated);
    aws.instance(2).set_power(Power::Terminated);
    crate::support::wait_until("the tunnel has another instance", || {
        exchange(&connect(local), b"ping").is_ok()
    });
    child.wait_for(&format!("through web-3 ({WEB_3})"));
    drop(child);
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_stopped_instance_is_started_only_when_that_is_asked_for() {
    let (home, aws) = aws::start_with(Config {
        boot: Duration::from_secs(1),
        ..Config::default()
    });
    aws.skip_time(Duration::from_secs(1));
    add_server(&aws, "orders", DatabaseKind::RdsInstance, echo());
    let tunnel = |flags: &[&str]| {
        home.adit(["tunnel", "-L", "rds:orders"])
            .args(flags)
            .args(["--", "true"])
            .run()
    };
    aws.instance(2).set_power(Power::Stopped);
    tunnel(&["--start"]).succeeds();
    aws.instance(1).set_power(Power::Stopped);
    tunnel(&[])
        .fails()
        .says(&format!("web-1 ({WEB_1}) is stopped"))
        .says("with --start");
    tunnel(&["--start"])
        .fails()
        .says("cannot tell which of 2 stopped instances")
        .says("Tag one with adit:jump");
    tunnel(&["--start", "web-*"]).fails().says("matches web-*");
    assert_eq!(aws.count("ec2:StartInstances"), 0);

    tag_as_jump(&aws, 2);
    aws.fail(
        "ec2:StartInstances",
        1,
        Fault::Refuse(503, "RequestLimitExceeded"),
    );
    tunnel(&["--start"]).succeeds().says(&format!(
        "web-2 ({WEB_2}) was stopped, so adit has started it"
    ));
    assert_eq!(aws.instance(1).power(), Power::Stopped);
    tunnel(&["--start", "web-1"]).succeeds();
    assert_eq!(aws.instance(1).power(), Power::Running);
    assert_nothing_left(&home, &aws);
}

#[test]
fn each_mistake_gets_its_cause_and_the_next_step() {
    let (home, aws, _) = with_orders(2);
    let closed = ClosedPort::new();
    add_server(&aws, "closed", DatabaseKind::RdsInstance, closed.port());
    add_server(&aws, "sessions", DatabaseKind::CacheGroup, closed.port());
    aws.add_eks_cluster("main", closed.port(), "");
    let asleep = Database {
        status: Some("stopped"),
        ..Database::new(DatabaseKind::RdsCluster, "aurora-mysql", "admin", "")
    };
    aws.add_database("asleep", asleep);
    let fails = |destination| home.adit(["tunnel", "-L", destination]).run().exits_with(1);
    fails("rds:odrers")
        .says("no RDS instance or cluster odrers in us-east-1")
        .says("Similar names: orders.");
    fails("elasticache:session").says("Similar names: sessions.");
    fails("eks:prod").says("The names in use: main.");
    fails("rds:asleep").says("cannot reach rds:asleep: it is stopped");
    fails("rds:closed")
        .says("through web-1")
        .says("Through web-2")
        .says("could not connect to rds:closed (db.localhost:");
    home.adit(["tunnel", "-L", "5432"])
        .run()
        .exits_with(2)
        .says("no target was given");

    aws.instance(1).move_to_vpc("vpc-other");
    aws.instance(2).move_to_vpc("vpc-other");
    fails("rds:orders")
        .says("no instance in vpc-00000000000000001 is connected")
        .says("name an instance that reaches");
    aws.deny("ec2:DescribeInstances");
    fails("rds:orders")
        .says("Allow ec2:DescribeInstances")
        .says("Or name the instance");
    aws.deny("rds:DescribeDBClusters");
    home.adit(["tunnel", "web-1", "-L", "rds:orders", "--", "true"])
        .run()
        .succeeds();
    aws.deny("rds:DescribeDBInstances");
    fails("rds:orders").says("AWS denied rds:Describe");
    assert_nothing_left(&home, &aws);
}

on_cores!(terraform_gets_the_host_the_port_and_the_instance: terraform_1_5, opentofu);
fn terraform_gets_the_host_the_port_and_the_instance(core: Core) {
    let (home, aws, port) = with_orders(1);
    aws.instance(1).set_power(Power::Stopped);
    let configuration = r#"
data "adit_tunnel" "it" {
  destination    = "rds:arn:aws:rds:us-east-1:123456789012:db:orders"
  start_instance = true
}
output "it" {
  value = [data.adit_tunnel.it.remote_host, data.adit_tunnel.it.remote_port, data.adit_tunnel.it.instance_id]
}"#;
    let workspace = Workspace::new(&home, core, configuration);
    workspace.plan().exits_with(2).says("adit has started it");
    workspace.apply().succeeds();
    assert_eq!(workspace.output("it"), json!(["db.localhost", port, WEB_1]));
    assert_nothing_left(&home, &aws);

    workspace.edit("db:orders", "db:order");
    workspace
        .plan()
        .exits_with(1)
        .says("If this configuration creates it");
    workspace.edit("start_instance = true", "remote_port = 1");
    workspace
        .validate()
        .fails()
        .says("destination and remote_port exclude each other");
    workspace.edit("destination ", "remote_host ");
    workspace.validate().fails().says("target is missing");
}

on_cores!(the_postgresql_provider_logs_in_with_a_token_through_a_named_tunnel: terraform, opentofu);
fn the_postgresql_provider_logs_in_with_a_token_through_a_named_tunnel(core: Core) {
    let (home, aws) = aws::start();
    let database = Real::start(&home, &aws, DatabaseKind::RdsInstance, "db.localhost");
    add_server(&aws, "orders", DatabaseKind::RdsInstance, database.port);
    // Only RDS can check a token, so this user is trusted. `tokens` holds the token against the CLI's.
    let rules = "values ('hostssl all deploy 127.0.0.1/32 trust'), ('host all all 127.0.0.1/32 scram-sha-256')";
    let file = database.query(OLD, "show hba_file").unwrap();
    let set_up = format!(
        "create role deploy login createrole; copy ({rules}) to '{file}'; select pg_reload_conf()"
    );
    database.query(OLD, &set_up).unwrap();
    let roles = || {
        database
            .query(OLD, "select count(*) from pg_roles where rolname = 'app'")
            .unwrap()
    };

    let mut workspace = Workspace::example(&home, core, "ephemeral-resources/adit_rds_token");
    workspace.trace().save_plan().succeeds();
    workspace.apply_saved_plan().succeeds();
    assert_eq!(roles(), "1");
    workspace.assert_no_leak("X-Amz-Signature");
    assert_nothing_left(&home, &aws);
}

on_cores!(a_mistyped_tag_and_a_refusing_port_are_named_beside_the_providers_error: terraform, terraform_1_5, opentofu);
fn a_mistyped_tag_and_a_refusing_port_are_named_beside_the_providers_error(core: Core) {
    let (home, aws) = aws::start();
    let closed = ClosedPort::new();
    let mut workspace = Workspace::example(&home, core, "data-sources/adit_tunnel");
    workspace
        .set_var("database_host", "db.localhost")
        .set_var("database_port", closed.port())
        .set_env("PGPASSWORD", OLD);
    if core != Core::Terraform1_5 {
        workspace.edit("data \"", "ephemeral \"");
        workspace.edit("data.", "ephemeral.");
    }
    workspace
        .apply()
        .fails()
        .says("Warning: The instance could not connect to db.localhost:");

    workspace.edit("Role=web", "Role=wbe");
    // Without adit's verdict the provider would wait for its own three minutes, past the deadline.
    workspace
        .apply()
        .fails()
        .says("no instance in us-east-1 matches tag:Role=wbe")
        .says("Similar names: web.");
    assert_nothing_left(&home, &aws);
}
