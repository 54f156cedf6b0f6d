//! What the sandbox offers to someone who tests a module with it.

use std::path::Path;

use adit_sandbox::DatabaseKind;

use crate::support::command::Command;
use crate::support::databases::{self, OLD, Real};
use crate::support::home::Home;
use crate::support::moto::{Moto, boto};
use crate::support::ports::ClosedPort;
use crate::support::{aws, tools};

fn sandbox(home: &Home, flags: &[&str], script: &str) -> Command {
    let program = Path::new(tools::ADIT).with_file_name("adit-sandbox");
    home.command(program)
        .arg("run")
        .args(flags)
        .args(["--", "sh", "-ec", script])
}

#[test]
fn instances_of_another_emulator_boot_stop_and_end_here() {
    let moto = Moto::start();
    let home = Home::new();
    home.write(
        "module.py",
        r#"
import subprocess, boto3
ec2, s3, ssm = (boto3.client(name) for name in ["ec2", "s3", "ssm"])
def reaches(target):
    return subprocess.run(["adit", "exec", target, "--wait", "0s", "--", "true"]).returncode == 0

tags = [{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": "a & b"}]}]
made = ec2.run_instances(ImageId="ami-12345678", MinCount=1, MaxCount=1, TagSpecifications=tags)
ids = [made["Instances"][0]["InstanceId"]]
assert reaches(ids[0]) and reaches("a & b") and not reaches("tag:Role=web")
ec2.create_tags(Resources=ids, Tags=[{"Key": "Role", "Value": "web"}])
assert reaches("tag:Role=web")
ec2.stop_instances(InstanceIds=ids)
assert not reaches(ids[0])
ec2.start_instances(InstanceIds=ids)
assert reaches(ids[0])
ec2.terminate_instances(InstanceIds=ids)
assert not reaches(ids[0])

s3.create_bucket(Bucket="bucket")
s3.put_object(Bucket="bucket", Key="a b/c", Body=b"text")
assert s3.head_object(Bucket="bucket", Key="a b/c")["ContentLength"] == 4
assert s3.get_object(Bucket="bucket", Key="a b/c")["Body"].read() == b"text"
ssm.put_parameter(Name="/name", Value="value", Type="String")
assert len(ssm.describe_parameters()["Parameters"]) == 1
assert boto3.client("rds").describe_db_instances(DBInstanceIdentifier="db-1")["DBInstances"]
"#,
    );
    let script = format!(
        "{} module.py; adit invoke echo --payload 42",
        tools::program("moto", "python").display()
    );
    let url = format!("http://{}", moto.address);
    sandbox(&home, &["--forward-to", &url], &script)
        .run()
        .succeeds()
        .says("42");

    let closed = ClosedPort::new();
    let url = format!("http://127.0.0.1:{}", closed.port());
    sandbox(&home, &["--forward-to", &url], "true")
        .run()
        .exits_with(125)
        .says(&format!("cannot forward to {url}"));
}

/// The same calls go to moto itself, as a second opinion on what AWS answers.
#[test]
fn a_secret_is_created_tagged_and_deleted_as_in_moto() {
    let script = r#"
import time
secrets = client("secretsmanager")
def show(operation, *fields, **parameters):
    try:
        reply = getattr(secrets, operation)(**parameters)
        print(operation, [reply.get(field) for field in fields])
    except secrets.exceptions.ClientError as error:
        print(operation, error.response["Error"]["Code"])
show("create_secret", "Name", Name="app", SecretString="one", Description="first", Tags=[{"Key": "a", "Value": "1"}])
show("create_secret", Name="app", SecretString="two")
show("update_secret", "Name", SecretId="app", Description="second")
show("tag_resource", SecretId="app", Tags=[{"Key": "b", "Value": "2"}])
show("untag_resource", SecretId="app", TagKeys=["a"])
show("put_resource_policy", SecretId="app", ResourcePolicy="{}")
show("get_resource_policy", "ResourcePolicy", SecretId="app")
show("describe_secret", "Description", "Tags", "DeletedDate", SecretId="app")
time.sleep(0.4)
show("get_secret_value", "SecretString", "VersionStages", SecretId="app")
print([secret["Name"] for secret in secrets.list_secrets()["SecretList"]])
show("delete_secret", SecretId="app", RecoveryWindowInDays=3)
show("delete_secret", "Name", SecretId="app")
show("get_secret_value", SecretId="app")
show("restore_secret", "Name", SecretId="app")
show("get_secret_value", "SecretString", SecretId="app")
show("delete_secret", SecretId="app", ForceDeleteWithoutRecovery=True)
show("describe_secret", SecretId="app")
"#;
    let (home, _aws) = aws::start();
    let moto = Moto::start();
    let ours = boto(&home, script)
        .run()
        .succeeds()
        .says("['one', ['AWSCURRENT']]");
    let theirs = boto(&home, script).env("AWS_ENDPOINT_URL", format!("http://{}", moto.address));
    assert_eq!(ours.stdout_text(), theirs.run().succeeds().stdout_text());
}

#[test]
fn a_cache_is_added_by_a_flag() {
    let script =
        "adit rotate --secret cache/token --elasticache-group sessions --generate --grace 0s";
    sandbox(&Home::new(), &["--cache", "sessions=cache/token"], script)
        .run()
        .succeeds()
        .says("rotated");
}

#[test]
fn a_rotation_reaches_the_users_own_postgresql() {
    a_rotation_reaches_the_users_own_server(DatabaseKind::RdsInstance, "postgres");
}

#[test]
fn a_rotation_reaches_the_users_own_mysql() {
    a_rotation_reaches_the_users_own_server(DatabaseKind::RdsCluster, "mysql");
}

fn a_rotation_reaches_the_users_own_server(kind: DatabaseKind, scheme: &str) {
    const NEW: &str = r"it's-a-new\password";
    let (home, unused) = aws::start();
    let server = Real::start(&home, &unused, kind, "db.localhost");
    let flag = |password: &str| {
        format!(
            "{}={scheme}://{}:{password}@127.0.0.1:{}",
            databases::ID,
            server.user,
            server.port
        )
    };
    sandbox(&home, &["--database-server", &flag("wrong")], "true")
        .run()
        .exits_with(125)
        .says("cannot log in as");

    let script = r#"printf %s "$NEW" | adit rotate --secret db-1/master --password-stdin; echo 'has' 'ended'; read -r _ || true"#;
    let command = sandbox(&home, &["--database-server", &flag(OLD)], script);
    let mut running = command.env("NEW", NEW).open_stdin().spawn();
    running.wait_for("has ended");
    assert!(server.accepts(NEW) && !server.accepts(OLD));
    drop(running.take_stdin());
    running.wait().succeeds();
    assert!(server.accepts(OLD));
}
