//! adit's IAM tokens, held against the aws CLI's for the same time and keys.

use adit_sandbox::DatabaseKind;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::add_server;
use crate::support::aws;
use crate::support::home::Home;
use crate::support::servers::echo;
use crate::support::terraform::{Core, Workspace};
use crate::support::tools;

/// Runs the CLI with its clock at the time in the first argument.
const CLI_AT: &str = "
import datetime, sys
time = sys.argv.pop(1)
class Stopped(datetime.datetime):
    @classmethod
    def now(cls, zone=None): return cls.strptime(time, '%Y%m%dT%H%M%SZ').replace(tzinfo=zone)
    @classmethod
    def utcnow(cls): return cls.now()
datetime.datetime = Stopped
import awscli.clidriver
sys.exit(awscli.clidriver.main())
";

fn cli_at_the_time_of(home: &Home, url: &str, arguments: &[&str]) -> String {
    let time = &url.split_once("X-Amz-Date=").unwrap().1[..16];
    let cli = home
        .command(tools::program("aws-cli", "python"))
        .args(["-c", CLI_AT, time]);
    cli.args(arguments)
        .run()
        .succeeds()
        .stdout_text()
        .trim()
        .to_owned()
}

#[test]
fn the_rds_token_is_the_clis() {
    let (mut home, _aws) = aws::start();
    // Making a token calls nothing, so the sandbox need not know these.
    home.set_env("AWS_SESSION_TOKEN", "a/session+token=")
        .set_env("AWS_REGION", "eu-west-1");
    let configuration = r#"
ephemeral "adit_rds_token" "it" {
  host     = "orders.rds.localhost"
  port     = 5432
  username = "Deploy user@é&x"
}
resource "terraform_data" "it" {
  provisioner "local-exec" {
    command     = "printf %s \"$TOKEN\" >\"$HOME/token\""
    environment = { TOKEN = ephemeral.adit_rds_token.it.token }
  }
}"#;
    let workspace = Workspace::new(&home, Core::Terraform, configuration);
    workspace.apply().succeeds();
    let token = std::fs::read_to_string(home.join("token")).unwrap();
    let arguments = [
        "rds",
        "generate-db-auth-token",
        "--hostname",
        "orders.rds.localhost",
        "--port",
        "5432",
        "--username",
        "Deploy user@é&x",
    ];
    assert_eq!(token, cli_at_the_time_of(&home, &token, &arguments));

    workspace.edit("orders.rds.localhost", "orders.rds.localhost:5432");
    workspace.validate().fails().says("not its `endpoint`");
    workspace.edit("orders.rds.localhost:5432", "127.0.0.1");
    workspace
        .validate()
        .fails()
        .says("the tunnel's `remote_host`");
}

#[test]
fn connect_gives_its_clients_the_clis_tokens() {
    let (home, aws) = aws::start();
    let port = echo();
    add_server(&aws, "orders", DatabaseKind::RdsInstance, port);
    aws.add_eks_cluster("main", port, "");
    home.write_executable("bin/psql", "#!/bin/sh\nprintf %s \"$PGPASSWORD\"");
    home.write_executable("bin/kubectl", "#!/bin/sh\ncat \"$KUBECONFIG\"");

    let token = home
        .adit(["connect", "rds:orders", "--iam", "deploy"])
        .run()
        .succeeds()
        .stdout_text();
    let arguments = [
        "rds",
        "generate-db-auth-token",
        "--hostname",
        "db.localhost",
        "--port",
        &port.to_string(),
        "--username",
        "deploy",
    ];
    assert_eq!(token, cli_at_the_time_of(&home, &token, &arguments));

    let config = home.adit(["connect", "eks:main"]).run().succeeds().json();
    let token = config["users"][0]["user"]["token"].as_str().unwrap();
    let url = URL_SAFE_NO_PAD
        .decode(token.strip_prefix("k8s-aws-v1.").unwrap())
        .unwrap();
    let arguments = [
        "eks",
        "get-token",
        "--cluster-name",
        "main",
        "--query",
        "status.token",
        "--output",
        "text",
    ];
    assert_eq!(
        token,
        cli_at_the_time_of(&home, str::from_utf8(&url).unwrap(), &arguments)
    );
}
