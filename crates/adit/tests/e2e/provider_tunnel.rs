//! The provider block and `adit_tunnel`, on real Terraform and OpenTofu.

use adit_sandbox::{Config, DatabaseKind, Power};

use crate::support::aws::{self, RTT, WEB_1, assert_nothing_left};
use crate::support::command::Signal;
use crate::support::databases::{OLD, Real};
use crate::support::home::Home;
use crate::support::ports::{ClosedPort, free_port};
use crate::support::sshd::Sshd;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::{tools, wait_until};

fn remote_exec<'a>(home: &'a Home, core: Core, sshd: &Sshd) -> Workspace<'a> {
    let example = if core == Core::Terraform1_5 {
        "old-terraform"
    } else {
        "ephemeral-resources/adit_tunnel"
    };
    let mut workspace = Workspace::example(home, core, example);
    workspace
        .set_var("instance_id", WEB_1)
        .set_var("ssh_port", sshd.port)
        .set_var("local_port", free_port());
    workspace.set_var("private_key_file", sshd.private_key_file().display());
    workspace
}

on_cores!(stock_remote_exec_prints_hello_world: terraform, terraform_1_5, opentofu);
fn stock_remote_exec_prints_hello_world(core: Core) {
    let (home, aws) = aws::start_with(Config {
        round_trip: RTT,
        ..Config::default()
    });
    let sshd = Sshd::start(&home);
    let workspace = remote_exec(&home, core, &sshd);
    workspace
        .apply()
        .succeeds()
        .says("(remote-exec): hello world");
    assert_nothing_left(&home, &aws);
    workspace.plan().exits_with(0);
    workspace.destroy().succeeds();
    workspace.save_plan().succeeds();
    workspace
        .apply_saved_plan()
        .succeeds()
        .says("(remote-exec): hello world");
    assert_nothing_left(&home, &aws);
}

on_cores!(nothing_is_left_after_a_failure_an_interrupt_or_a_kill: terraform, terraform_1_5, opentofu);
fn nothing_is_left_after_a_failure_an_interrupt_or_a_kill(core: Core) {
    let (home, aws) = aws::start();
    let sshd = Sshd::start(&home);
    let workspace = remote_exec(&home, core, &sshd);
    workspace.edit("echo hello world", "exit 3");
    workspace.apply().fails().says("exited with status 3");
    assert_nothing_left(&home, &aws);

    workspace.edit("exit 3", "echo $((6 * 7)) and waiting; sleep 600");
    for signal in [Signal::INT, Signal::KILL] {
        let mut apply = workspace.start_apply();
        apply.wait_for("42 and waiting");
        assert_eq!(aws.open_sessions(), 1);
        if signal == Signal::INT {
            apply.signal_group(signal)
        } else {
            apply.signal(signal)
        }
        apply.wait();
        assert_nothing_left(&home, &aws);
        assert_eq!(
            home.join("tmp")
                .read_dir()
                .unwrap()
                .filter(|entry| entry
                    .as_ref()
                    .unwrap()
                    .file_name()
                    .to_string_lossy()
                    .starts_with("adit"))
                .count(),
            0
        );
    }
}

#[test]
fn on_old_terraform_local_exec_of_adit_exec_fails_the_creation() {
    let (home, aws) = aws::start();
    let sshd = Sshd::start(&home);
    home.write(aws.instance(1).home().join("broken"), "");
    let workspace = remote_exec(&home, Core::Terraform1_5, &sshd);
    workspace
        .apply()
        .fails()
        .says("test ! -e broken': exit status 1");
    assert_eq!(
        workspace.instance("terraform_data.hello").unwrap()["status"],
        "tainted"
    );
}

on_cores!(an_instance_that_is_not_there_yet_is_a_warning_and_is_waited_for: terraform, opentofu);
fn an_instance_that_is_not_there_yet_is_a_warning_and_is_waited_for(core: Core) {
    let (home, aws) = aws::start();
    let sshd = Sshd::start(&home);
    let workspace = remote_exec(&home, core, &sshd);
    aws.instance(1).set_power(Power::Stopped);
    workspace
        .plan()
        .exits_with(2)
        .says("Warning: Cannot reach port")
        .says("TargetNotConnected")
        .says("will wait up to 10m");
    let mut apply = workspace.start_apply();
    apply.wait_for("Connecting to remote host");
    let calls = aws.requests().len();
    wait_until("adit has asked for the instance again", || {
        aws.requests().len() > calls + 1
    });
    aws.instance(1).set_power(Power::Running);
    apply.wait().succeeds().says("(remote-exec): hello world");
}

#[test]
fn a_provisioner_is_told_why_its_connection_failed() {
    let (home, _aws) = aws::start();
    let (sshd, closed) = (Sshd::start(&home), ClosedPort::new());
    let mut workspace = remote_exec(&home, Core::Terraform, &sshd);
    workspace.edit("connection {", "connection {\ntimeout = \"3s\"");
    workspace
        .set_var("ssh_port", closed.port())
        .apply()
        .fails()
        .says("ssh: disconnect, reason 11")
        .says("could not connect to port");
}

on_cores!(the_postgresql_provider_manages_a_role_through_the_tunnel: terraform, terraform_1_5, opentofu);
fn the_postgresql_provider_manages_a_role_through_the_tunnel(core: Core) {
    let (home, aws) = aws::start();
    let database = Real::start(&home, &aws, DatabaseKind::RdsInstance, "db.localhost");
    let mut workspace = Workspace::example(&home, core, "data-sources/adit_tunnel");
    workspace
        .set_var("database_host", "db.localhost")
        .set_var("database_port", database.port)
        .set_env("PGPASSWORD", OLD);
    if core != Core::Terraform1_5 {
        workspace.edit("data \"", "ephemeral \"");
        workspace.edit("data.", "ephemeral.");
    }
    let roles = || {
        database
            .query(OLD, "select count(*) from pg_roles where rolname = 'app'")
            .unwrap()
    };
    workspace.apply().succeeds();
    assert_eq!(roles(), "1");
    workspace
        .plan()
        .exits_with(0)
        .says("postgresql_role.app: Refreshing state");
    workspace.destroy().succeeds();
    assert_eq!(roles(), "0");
    assert_nothing_left(&home, &aws);

    // A saved plan does not read data sources, so `adit tunnel` holds the same fixed port.
    if core == Core::Terraform1_5 {
        let port = free_port();
        workspace.edit(
            "remote_port =",
            &format!("local_port = {port}\nremote_port ="),
        );
        workspace.save_plan().succeeds();
        assert_nothing_left(&home, &aws);
        let tunnel = workspace.wrapped(tools::ADIT).args([
            "tunnel",
            "tag:Role=web",
            &format!("-L{port}:db.localhost:{}", database.port),
            "--",
        ]);
        tunnel
            .arg(core.program())
            .args(["apply", "saved.tfplan"])
            .run()
            .succeeds();
        assert_eq!(roles(), "1");
        // This reads the data source twice in one run.
        workspace.destroy().succeeds();
        assert_nothing_left(&home, &aws);
    }
}

#[test]
fn bad_arguments_and_missing_credentials_are_errors() {
    let (home, _aws) = aws::start();
    let tunnel = |arguments: &str| {
        format!(
            "ephemeral \"adit_tunnel\" \"t\" {{\n{}\n}}",
            arguments.replace(", ", "\n")
        )
    };
    let workspace = Workspace::new(&home, Core::Terraform, "");
    for (arguments, cause) in [
        (
            "target = \"web-1\", remote_port = 70000",
            "a whole number from 0 to 65535",
        ),
        (
            "target = \"web-1\", remote_port = 22, wait = \"soon\"",
            "\"soon\" is not a duration",
        ),
        (
            "target = \"web-1\", remote_port = 22, local_port = 0",
            "Leave it out",
        ),
        ("target = \"tag:Role\", remote_port = 22", "is not a target"),
        (
            "target = \"tag:Role=web\", remote_port = 22",
            "matches 2 instances",
        ),
    ] {
        workspace.configure(&tunnel(arguments));
        workspace.plan().exits_with(1).says(cause);
    }
    workspace
        .command("plan")
        .env_remove("AWS_ACCESS_KEY_ID")
        .run()
        .exits_with(1)
        .says("No AWS credentials were found");
    workspace.configure(&tunnel(
        "target = \"web-1\", remote_port = 22, local_host = \"0.0.0.0\"",
    ));
    workspace
        .plan()
        .succeeds()
        .says("anyone who can reach 0.0.0.0:");
}

on_cores!(the_provider_block_is_honoured_under_any_address: terraform, terraform_1_5, opentofu);
fn the_provider_block_is_honoured_under_any_address(core: Core) {
    let (home, aws) = aws::start();
    let mut workspace = Workspace::example(&home, core, "provider");
    workspace.edit("terraform.local/adit/adit", "example.test/other/adit");
    workspace.init().succeeds();
    let (endpoint, dead) = (aws.endpoint(), ClosedPort::new());
    let more = format!(
        "allowed_account_ids = [\"123456789012\"]\nendpoints {{\nssm = \"{endpoint}\"\nsts = \"{endpoint}\"\n}}\n\
         assume_role_with_web_identity {{\nrole_arn = \"arn:aws:iam::123456789012:role/ci\"\nweb_identity_token = \"token\"\n}}\nassume_role {{"
    );
    workspace.edit("assume_role {", &more);
    workspace.set_env(
        "AWS_ENDPOINT_URL",
        format!("http://127.0.0.1:{}", dead.port()),
    );
    // Too long for a socket's path.
    let long = home.write(format!("{}/x", "long".repeat(40)), "");
    workspace
        .set_env("TMPDIR", long.parent().unwrap())
        .apply()
        .succeeds();
    let requests = aws.requests();
    let find = |action: &str| {
        requests
            .iter()
            .find(|request| request.action == action)
            .unwrap()
    };
    assert!(
        find("sts:AssumeRole").caller.contains("/ci/")
            && find("ssm:StartSession").caller.contains("/deploy/")
    );
    assert_eq!(
        find("ssm:StartSession").parameters["Reason"],
        "terraform apply"
    );

    workspace.edit("[\"123456789012\"]", "[\"999999999999\"]");
    workspace.edit("hello world", "again");
    workspace
        .apply()
        .fails()
        .says("is not in allowed_account_ids");
}

#[test]
fn a_detached_tunnel_ends_with_a_terraform_that_was_started_through_a_link() {
    let (home, aws) = aws::start();
    home.link_program("tf", Core::Terraform1_5.program());
    let port = crate::support::servers::echo();
    home.write(
        "main.tf",
        format!("resource \"terraform_data\" \"it\" {{\nprovisioner \"local-exec\" {{ command = \"adit tunnel {WEB_1} -L {port} --detach\" }}\n}}"),
    );
    home.command("tf")
        .args(["apply", "-auto-approve"])
        .run()
        .succeeds();
    assert_eq!(aws.count("ssm:StartSession"), 1);
    assert_nothing_left(&home, &aws);
}
