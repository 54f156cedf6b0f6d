//! The SSH front on instances that have no scp and no SFTP server.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use adit_core::ExposeSecret;
use adit_remote::ssh::{self, SshFront};
use russh::keys::PublicKeyOrCertificate;
use russh::{ChannelMsg, SshId, client};
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::support::{Machine, Userland, noise, on_userlands, tool, wait_until};

struct AnyKey;

impl client::Handler for AnyKey {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }
}

/// One provisioner's connection, as OpenTofu 1.13 makes it.
struct Provisioner {
    connection: client::Handle<AnyKey>,
    _front: SshFront,
}

impl Provisioner {
    async fn connect(machine: &Machine, has_terminals: bool) -> Self {
        let front = SshFront::open(&machine.remote, Duration::ZERO, has_terminals)
            .await
            .unwrap();
        let config = client::Config {
            client_id: SshId::Standard("SSH-2.0-Go".into()),
            nodelay: true,
            ..client::Config::default()
        };
        let mut connection = client::connect(Arc::new(config), front.address, AnyKey)
            .await
            .unwrap();
        let login = connection.authenticate_password("web-1", front.password.expose_secret());
        assert!(login.await.unwrap().success());
        Self {
            connection,
            _front: front,
        }
    }

    async fn start(&self, line: &str, input: Option<&[u8]>) -> russh::Channel<client::Msg> {
        let channel = self.connection.channel_open_session().await.unwrap();
        if input.is_none() {
            channel
                .request_pty(false, "xterm", 80, 40, 0, 0, &[])
                .await
                .unwrap();
        }
        channel.exec(false, line).await.unwrap();
        channel.data(input.unwrap_or_default()).await.unwrap();
        channel.eof().await.unwrap();
        channel
    }

    /// Returns the exit code, and the output or else the reason that Terraform would show.
    async fn run(&self, line: &str, input: Option<&[u8]>) -> (u32, String) {
        let mut channel = self.start(line, input).await;
        let mut status = u32::MAX;
        let mut text = String::new();
        while let Some(message) = channel.wait().await {
            match message {
                ChannelMsg::Data { data } => text.push_str(&String::from_utf8_lossy(&data)),
                ChannelMsg::ExitStatus { exit_status } => status = exit_status,
                ChannelMsg::ExitSignal { error_message, .. } => text = error_message,
                _ => {}
            }
        }
        (status, text.replace('\0', ""))
    }

    async fn upload(&self, path: &str, content: &[u8]) -> (u32, String) {
        let (folder, name) = path.rsplit_once('/').unwrap();
        let header = format!("C0644 {} {name}\n", content.len());
        let input = [header.as_bytes(), content, b"\0"].concat();
        self.run(&format!("'scp' -vt '{folder}'"), Some(&input))
            .await
    }

    async fn prepare(&self, path: &str, script: &str) {
        assert_eq!(
            self.upload(path, script.as_bytes()).await,
            (0, String::new())
        );
        assert_eq!(
            self.run(&format!("'chmod' 0777 '{path}'\n"), None).await.0,
            0
        );
    }

    async fn remote_exec(&self, path: &str, script: &str) -> (u32, String) {
        self.prepare(path, script).await;
        let outcome = self.run(&format!("{path}\n"), None).await;
        assert_eq!(self.upload(path, b"").await.0, 0);
        outcome
    }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<String> = entries
        .map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

on_userlands!(a_script_is_a_real_file_while_it_runs_and_gone_afterwards);
async fn a_script_is_a_real_file_while_it_runs_and_gone_afterwards(userland: Userland) {
    let machine = Machine::new(userland);
    for (has_terminals, ending) in [(false, "\n"), (true, "\r\n")] {
        let provisioner = Provisioner::connect(&machine, has_terminals).await;
        let script = "#!/bin/sh -e\r\necho \"$0\"; stat -c %a \"$0\"\r\nexit 3\r\n";
        let outcome = provisioner.remote_exec("~/new/job.sh", script).await;
        assert_eq!(outcome, (3, format!("./new/job.sh{ending}755{ending}")));
        assert_eq!(names(&machine.home("new")), [""; 0]);
    }

    let provisioner = Provisioner::connect(&machine, false).await;
    provisioner
        .prepare(
            "./job.sh",
            "#!/bin/sh\ntrap '' TERM; touch started; sleep 600",
        )
        .await;
    let channel = provisioner.start("./job.sh", None).await;
    wait_until(|| machine.home("started").exists()).await;
    channel.close().await.unwrap();
    wait_until(|| !machine.home("job.sh").exists()).await;
}

on_userlands!(an_upload_that_is_not_run_is_written_as_asked_or_fails_with_the_reason);
async fn an_upload_that_is_not_run_is_written_as_asked_or_fails_with_the_reason(
    userland: Userland,
) {
    let machine = Machine::new(userland);
    let provisioner = Provisioner::connect(&machine, false).await;
    let mode = |name| machine.home(name).metadata().unwrap().mode() & 0o777;
    provisioner
        .prepare("./terraform_1234567.sh", "#!/bin/sh\r\n")
        .await;
    assert_eq!(
        provisioner.run("wc -c <terraform_1234567.sh", None).await,
        (0, "11\n".into())
    );
    assert_eq!(mode("terraform_1234567.sh"), 0o777);

    // Nobody can make a file in /proc, so it stands for a read-only disk.
    let outcome = provisioner
        .remote_exec("/proc/terraform_1234567.sh", "#!/bin/sh\necho ran")
        .await;
    assert_eq!(outcome, (0, "ran\n".into()));
    let (status, reason) = provisioner
        .upload("/proc/terraform_1.sh", b"#!/bin/sh\n")
        .await;
    assert!(
        status == 1 && reason.starts_with("/proc/terraform_1.sh: No such file"),
        "{reason}"
    );

    provisioner.prepare("./last", "#!/bin/sh\n").await;
    provisioner
        .connection
        .disconnect(russh::Disconnect::ByApplication, "", "")
        .await
        .unwrap();
    wait_until(|| mode("last") == 0o777).await;
    assert_eq!(machine.warnings(), []);
}

/// Serves the machine without a password, and returns a maker of OpenSSH's clients for it.
async fn openssh(machine: &Machine) -> impl Fn(&str) -> Command + use<> {
    static SSH: LazyLock<PathBuf> = LazyLock::new(|| tool("openssh", "ssh"));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = machine.local("config");
    let port = listener.local_addr().unwrap().port();
    let text = format!(
        "HostName 127.0.0.1\nPort {port}\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking no\nLogLevel error\nPubkeyAuthentication no\n"
    );
    fs::write(&settings, text).unwrap();
    let remote = machine.remote.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let remote = remote.clone();
            tokio::spawn(async move {
                ssh::serve_one(&remote, "web-1".parse().unwrap(), Duration::ZERO, stream).await
            });
        }
    });
    let user = machine.shell("printf %s $USER").await.text();
    let folder = machine.local("");
    move |program| {
        let mut command = Command::new(SSH.with_file_name(program));
        command
            .arg("-F")
            .arg(&settings)
            .arg(format!("-oUser={user}"));
        command
            .env_clear()
            .env("HOME", &folder)
            .current_dir(&folder);
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }
}

async fn succeed(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

on_userlands!(scp_copies_both_ways_in_both_protocols);
async fn scp_copies_both_ways_in_both_protocols(userland: Userland) {
    let machine = Machine::new(userland);
    let client = openssh(&machine).await;
    let contents = [
        ("tree/large", noise(600_000)),
        ("tree/sub/it's", b"text\n".repeat(2000)),
    ];
    fs::create_dir_all(machine.local("tree/sub")).unwrap();
    let old = std::time::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    for (name, content) in &contents {
        fs::write(machine.local(name), content).unwrap();
        fs::File::open(machine.local(name))
            .unwrap()
            .set_modified(old)
            .unwrap();
        fs::set_permissions(machine.local(name), fs::Permissions::from_mode(0o751)).unwrap();
    }
    // The second round writes over the first, and has no gzip.
    for protocol in ["-O", "-s"] {
        succeed(client("scp").args([protocol, "-rp", "tree", "host:"])).await;
        fs::remove_dir_all(machine.local("tree")).unwrap();
        succeed(client("scp").args([protocol, "-rp", "host:tr*", "."])).await;
        for (name, content) in &contents {
            let status = machine.local(name).metadata().unwrap();
            assert!(fs::read(machine.local(name)).unwrap() == *content, "{name}");
            assert_eq!(
                (status.mode() & 0o777, status.modified().unwrap()),
                (0o751, old)
            );
        }
        assert_eq!(names(&machine.home("tree")), ["large", "sub"]);
        if protocol == "-O" {
            machine.uninstall("gzip");
            machine.host.disconnect();
        }
    }
    let batch = "mkdir d\nrename tree/large d/a\nput tree/large d/b\nln -s a d/link\nrm d/b\nrename tree/sub d/sub\nrmdir tree\ndf .\nls -1 d\n";
    fs::write(machine.local("batch"), batch).unwrap();
    let listed = succeed(client("sftp").args(["-b", "batch", "host"])).await;
    assert!(listed.ends_with("d/a\nd/link\nd/sub\n"), "{listed}");
}

on_userlands!(a_client_that_leaves_in_mid_copy_changes_nothing);
async fn a_client_that_leaves_in_mid_copy_changes_nothing(userland: Userland) {
    let machine = Machine::new(userland);
    let client = openssh(&machine).await;
    fs::write(machine.home("a"), "old").unwrap();
    let large = fs::File::create(machine.local("a")).unwrap();
    large.set_len(50_000_000).unwrap();
    for protocol in ["-O", "-s"] {
        let mut scp = client("scp")
            .args([protocol, "-l", "8000", "a", "host:"])
            .process_group(0)
            .spawn()
            .unwrap();
        wait_until(|| names(&machine.home("")).len() == 2).await;
        let group = rustix::process::Pid::from_raw(scp.id().unwrap().try_into().unwrap()).unwrap();
        rustix::process::kill_process_group(group, rustix::process::Signal::KILL).unwrap();
        scp.wait().await.unwrap();
        wait_until(|| names(&machine.home("")) == ["a"]).await;
        assert_eq!(fs::read(machine.home("a")).unwrap(), b"old");
    }
}

on_userlands!(commands_on_a_terminal_share_one_and_find_it_as_new);
async fn commands_on_a_terminal_share_one_and_find_it_as_new(userland: Userland) {
    let machine = Machine::new(userland);
    let client = openssh(&machine).await;
    let line = "echo $SSH_TTY; stty -a 2>/dev/null | tr ' ' '\n' | while read -r mode; do [ \"$mode\" != -echo ] || echo off; done; stty -echo";
    let first = succeed(client("ssh").args(["-tt", "host", line])).await;
    assert!(
        first.starts_with("/dev/pts/") && first.lines().count() == 1,
        "{first}"
    );
    assert_eq!(
        succeed(client("ssh").args(["-tt", "host", line])).await,
        first
    );
    succeed(client("ssh").args([
        "-tt",
        "host",
        "trap '' HUP; while echo noise; do sleep 1; done &",
    ]))
    .await;
    assert_eq!(
        succeed(client("ssh").args(["-tt", "host", "sleep 2; echo quiet"])).await,
        "quiet\r\n"
    );
}

#[tokio::test]
async fn a_full_disk_never_ruins_the_file_that_is_being_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let machine = Machine::behind(Userland::Dash, |mut local| {
        let shell = folder.path().join("sh");
        let script = "#!/bin/sh\nexec /usr/bin/unshare -Urm /bin/sh -c \
                      '/bin/mount -t tmpfs -o size=600k small ~ && exec sh \"$@\"' sh \"$@\"\n";
        fs::write(&shell, script).unwrap();
        fs::set_permissions(&shell, fs::Permissions::from_mode(0o755)).unwrap();
        local.shell = Some(shell);
        Arc::new(local)
    });
    let client = openssh(&machine).await;
    // Each session has a disk of its own, so all of this stays on one connection and one session.
    fs::write(machine.local("new"), noise(400_000)).unwrap();
    fs::write(machine.local("old"), "old").unwrap();
    fs::write(machine.local("batch"), "put old a\nput new a\nget a back\n").unwrap();
    succeed(client("sftp").args(["-b", "batch", "host"])).await;
    assert!(fs::read(machine.local("back")).unwrap() == noise(400_000));
}
