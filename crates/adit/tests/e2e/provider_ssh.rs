//! `adit_ssh` and `adit proxy --no-sshd`: SSH's clients, with no sshd anywhere.

use std::fs;
use std::time::Duration;

use adit_sandbox::Config;

use crate::support::aws::{self, Userland, WEB_1, assert_aws_keeps_no, assert_nothing_left, noise};
use crate::support::command::Signal;
use crate::support::home::Home;
use crate::support::sshd::Sshd;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::{tools, wait_until};

fn provisioned<'a>(home: &'a Home, core: Core, provisioners: &str) -> Workspace<'a> {
    let connection = ["host", "port", "host_key", "password"]
        .map(|name| format!("{name} = ephemeral.adit_ssh.this.{name}\n"))
        .concat();
    let resource = format!(
        "input = \"{WEB_1}\"\nconnection {{\n{connection}user = self.input\n}}\n{provisioners}"
    );
    Workspace::new(
        home,
        core,
        &format!(
            "ephemeral \"adit_ssh\" \"this\" {{ wait = \"20s\" }}\nresource \"terraform_data\" \"web\" {{\n{resource}\n}}"
        ),
    )
}

on_cores!(the_example_provisions_an_instance_that_is_still_booting: terraform, opentofu);
fn the_example_provisions_an_instance_that_is_still_booting(core: Core) {
    let (home, aws) = aws::start_with(Config {
        boot: Duration::from_secs(4),
        ..Config::default()
    });
    let mut workspace = Workspace::example(&home, core, "ephemeral-resources/adit_ssh");
    workspace
        .set_var("instance_id", WEB_1)
        .save_plan()
        .succeeds();
    assert!(aws.requests().is_empty());
    workspace
        .apply_saved_plan()
        .succeeds()
        .says("(remote-exec): hello world");
    assert_nothing_left(&home, &aws);
}

on_cores!(every_stock_provisioner_works_on_one_session: terraform, opentofu);
fn every_stock_provisioner_works_on_one_session(core: Core) {
    const SECRET: &str = "pl4nted-s3cret-value";
    for userland in [Userland::Dash, Userland::Busybox] {
        let (home, aws) = userland.start(Config::default());
        let copy = |source: &str, to: &str| {
            format!("provisioner \"file\" {{\nsource = \"{source}\"\ndestination = \"{to}\"\n}}\n")
        };
        let provisioners = [
            copy("tree/sub/binary", "new folder/it's"),
            copy("tree", "whole"),
            copy("tree", "whole"),
            copy("tree/", "new folder"),
            r#"provisioner "remote-exec" { script = "windows.sh" }
            provisioner "remote-exec" { inline = ["echo ${var.secret} >kept", "echo one; echo two >&2"] }"#.to_owned(),
        ];
        let mut workspace = provisioned(&home, core, &provisioners.concat());
        workspace.write("variables.tf", "variable \"secret\" { ephemeral = true }");
        workspace.write("tree/sub/binary", noise(100_000));
        workspace.write(
            "windows.sh",
            // It starts itself again, reads its own end, and leaves a daemon before more text than a pipe holds.
            format!(
                "\u{feff}[ -n \"$1\" ] || exec sh \"$0\" again\r\nexec 9>lock\r\nsleep 600 >/dev/null 2>&1 &\r\n\
                 echo from $(($(wc -l <\"$0\") - 99963))\r\nexit\r\n{}",
                "#\r\n".repeat(100_000)
            ),
        );
        workspace
            .set_var("secret", SECRET)
            .apply()
            .succeeds()
            .says("(remote-exec): from 42");
        let there = aws.instance(1).home();
        for path in [
            "new folder/it's",
            "whole/sub/binary",
            "whole/tree/sub/binary",
            "new folder/sub/binary",
        ] {
            assert!(
                fs::read(there.join(path)).unwrap() == noise(100_000),
                "{path}"
            );
        }
        assert_eq!(
            fs::read_to_string(there.join("kept")).unwrap().trim(),
            SECRET
        );
        assert_eq!(aws.count("ssm:StartSession"), 1);
        assert_aws_keeps_no(SECRET, &aws, &[]);
        assert_nothing_left(&home, &aws);
    }
}

on_cores!(failures_show_in_terraforms_own_output: terraform, opentofu);
fn failures_show_in_terraforms_own_output(core: Core) {
    let (home, aws) = aws::start();
    let workspace = provisioned(
        &home,
        core,
        r#"provisioner "remote-exec" { inline = ["exit 42"] }"#,
    );
    workspace.apply().fails().says("exited with status 42");

    workspace.edit(
        "exit 42",
        "trap 'touch ended' TERM; echo $((6 * 7)) and waiting; sleep 600 & wait",
    );
    for is_interrupt in [true, false] {
        let mut apply = workspace.start_apply();
        apply.wait_for("42 and waiting");
        if is_interrupt {
            apply.signal_group(Signal::INT)
        } else {
            aws.end_sessions()
        }
        let output = apply.wait().fails();
        assert!(
            is_interrupt || output.contains("outcome is unknown"),
            "{output}"
        );
        wait_until("the command has been ended", || {
            fs::remove_file(aws.instance(1).home().join("ended")).is_ok()
        });
        assert_nothing_left(&home, &aws);
    }

    workspace.edit("user = self.input", "user = \"no-such-user@${self.input}\"");
    workspace
        .apply()
        .fails()
        .says("sudo: unknown user no-such-user");
    aws.deny("ssm:StartSession");
    workspace
        .apply()
        .fails()
        .says("AWS denied ssm:StartSession");
    workspace.edit(
        "ephemeral.adit_ssh.this.password",
        "\"wrong\"\ntimeout = \"2s\"",
    );
    workspace.apply().fails().says("unable to authenticate");
}

on_cores!(it_serves_as_a_bastion_for_the_real_sshd: terraform, opentofu);
fn it_serves_as_a_bastion_for_the_real_sshd(core: Core) {
    let (home, aws) = aws::start();
    let sshd = Sshd::start(&home);
    let bastion = ["host", "port", "host_key", "password"]
        .map(|name| format!("bastion_{name} = ephemeral.adit_ssh.this.{name}\n"))
        .concat();
    // Terraform checks the bastion against host_key too, so that has to hold both.
    let front = r"\n${ephemeral.adit_ssh.this.host}:${ephemeral.adit_ssh.this.port} ${ephemeral.adit_ssh.this.host_key}";
    let (port, key) = (sshd.port, sshd.private_key_file());
    let provisioner = format!(
        "provisioner \"remote-exec\" {{\nconnection {{\n{bastion}timeout = \"10s\"\nhost = self.input\nport = {port}\nuser = \"ubuntu\"\nhost_key = \"{}{front}\"\n\
         private_key = file(\"{}\")\n}}\ninline = [\"echo in $HOME\"]\n}}",
        sshd.host_key(),
        key.display()
    );
    provisioned(&home, core, &provisioner)
        .apply()
        .succeeds()
        .says(&format!("in {}", sshd.home().display()));
    assert_nothing_left(&home, &aws);
}

#[test]
fn real_ssh_scp_and_rsync_need_no_sshd() {
    let (home, aws) = Userland::Dash.start(Config::default());
    let settings = home.write("ssh_config", "ProxyCommand adit proxy %h --no-sshd\nUser ubuntu\nBatchMode yes\nStrictHostKeyChecking accept-new\nUserKnownHostsFile known_hosts\nLogLevel error\n");
    let client = |program| {
        home.command(tools::program("openssh", program))
            .arg("-F")
            .arg(&settings)
    };
    let output = client("ssh")
        .args(["web-1", "cat; echo $USER >&2; exit 7"])
        .stdin(noise(6_000_000))
        .run()
        .exits_with(7);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "ubuntu\n");
    assert_eq!(output.stdout.len(), 6_000_000);
    assert!(output.stdout == noise(6_000_000));

    home.write("tree/sub/a file", noise(50_000));
    home.write("tree/z", "last");
    client("scp")
        .args(["-O", "-r", "tree", "web-1:copy"])
        .run()
        .succeeds();
    client("scp")
        .args(["-O", "-r", "web-1:copy", "back"])
        .run()
        .succeeds();
    client("scp")
        .args(["-O", "tree/z", "web-1:no/such/file"])
        .run()
        .fails()
        .says("no/such/file: No such file or directory");

    std::os::unix::fs::symlink(
        tools::program("openssh", "rsync"),
        home.join("userland/rsync"),
    )
    .unwrap();
    let ssh = format!(
        "{} -F {}",
        tools::program("openssh", "ssh").display(),
        settings.display()
    );
    home.command(tools::program("openssh", "rsync"))
        .args(["-a", "-e", &ssh, "back/", "web-1:synced"])
        .run()
        .succeeds();
    home.command("diff")
        .args(["-r", "tree"])
        .arg(aws.instance(1).home().join("../ubuntu/synced"))
        .run()
        .succeeds();
    assert_nothing_left(&home, &aws);
}
