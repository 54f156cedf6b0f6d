//! One table of cases, run with real clients against a real sshd and against adit.
//!
//! A case's stdout, its exit code and the files that it leaves on both machines must be the same,
//! unless the manual lists the difference.

mod cases;
mod provisioners;

use std::ffi::OsString;
use std::fmt::Write as _;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;

use adit_sandbox::{Config, Sandbox};
use aws_lc_rs::digest::{SHA256, digest};

use crate::support::aws::{self, assert_nothing_left};
use crate::support::home::Home;
use crate::support::sshd::Sshd;
use crate::support::{servers, tools};

/// A file that is older than this was given its time on purpose.
const RECENT: i64 = 1_700_000_000;

/// Lines for bash, which run in an empty folder and reach the server as `host`.
pub struct Case {
    script: &'static str,
    difference: Option<Difference>,
}

struct Difference {
    /// Words of the manual's entry for it.
    listed_as: &'static str,
    /// Text that only adit's result has.
    adit_gives: &'static str,
}

const fn same(script: &'static str) -> Case {
    Case {
        script,
        difference: None,
    }
}

const fn differs(script: &'static str, adit_gives: &'static str, listed_as: &'static str) -> Case {
    Case {
        script,
        difference: Some(Difference {
            listed_as,
            adit_gives,
        }),
    }
}

/// Both servers, each with one user named ubuntu.
struct Servers {
    home: Home,
    aws: Sandbox,
    sshd: Sshd,
}

impl Servers {
    fn start() -> Self {
        let mut path = tools::folder("openssh").join("bin").into_os_string();
        path.push(":/usr/bin:/bin");
        // sshd's user is never root, so the instance's must not pass closed doors either.
        let launcher = if rustix::process::geteuid().is_root() {
            ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
                .map(OsString::from)
                .into()
        } else {
            Vec::new()
        };
        let (home, aws) = aws::start_with(Config {
            path,
            launcher,
            ..Config::default()
        });
        let sshd = Sshd::start(&home);
        Self { home, aws, sshd }
    }

    fn instance_home(&self) -> PathBuf {
        let home = self.aws.instance(1).home().with_file_name("ubuntu");
        fs::create_dir_all(&home).unwrap();
        home
    }

    /// Returns a client's machine for each server: first sshd's, then adit's.
    fn sides(&self) -> [Side<'_>; 2] {
        let to_sshd = format!(
            "HostName 127.0.0.1\nPort {}\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking no\nLogLevel error\n",
            self.sshd.port
        );
        let printed = self.home.adit(["ssh-config", "host"]).run().succeeds();
        let to_adit = format!("HostName web-1\n{}", printed.stdout_text());
        [
            Side::new(self, "sshd", &to_sshd, self.sshd.home()),
            Side::new(self, "adit", &to_adit, self.instance_home()),
        ]
    }
}

/// A client's machine, and the home of its user on the server.
struct Side<'a> {
    home: &'a Home,
    folder: PathBuf,
    remote: PathBuf,
}

impl<'a> Side<'a> {
    fn new(servers: &'a Servers, name: &str, way: &str, remote: PathBuf) -> Self {
        let home = &servers.home;
        let folder = home.join(name);
        let settings = format!(
            "User ubuntu\nBatchMode yes\nIdentityFile {}\nControlPath {}/master\nSendEnv none\n{way}",
            servers.sshd.private_key_file().display(),
            folder.display(),
        );
        let settings = home.write(folder.join("config"), settings);
        for program in ["ssh", "scp", "sftp"] {
            let real = tools::program("openssh", program);
            let wrapper = format!(
                "#!/bin/sh\nexec {} -F {} \"$@\"\n",
                real.display(),
                settings.display()
            );
            home.write_executable(folder.join("bin").join(program), wrapper);
        }
        Self {
            home,
            folder,
            remote,
        }
    }

    /// Runs the cases on one shared connection, as people do, unless a case asks for its own.
    fn run(&self, cases: &[Case], echo_port: u16) -> Vec<(String, String)> {
        let ssh = self.folder.join("bin/ssh");
        let master = self.home.command(&ssh).args(["-MN", "host"]).spawn();
        crate::support::wait_until("ssh is connected", || self.folder.join("master").exists());
        let path = format!(
            "{}/bin:{}/bin:{}/bin:/usr/bin:/bin",
            self.folder.display(),
            self.home.path().display(),
            tools::folder("openssh").display()
        );
        let results = cases.iter().map(|case| {
            let local = self.folder.join("work");
            empty(&local);
            empty(&self.remote);
            let output = self
                .home
                .command("bash")
                .args([
                    "-c",
                    &format!("{}\n{}", include_str!("prelude.sh"), case.script),
                ])
                .current_dir(&local)
                .env("PATH", &path)
                .env("CONFIG", self.folder.join("config"))
                .env("TOOLS", tools::location(""))
                .env(
                    "FIXTURES",
                    tools::in_repository("crates/adit/tests/e2e/like_sshd"),
                )
                .env("ECHO_PORT", echo_port.to_string())
                .run();
            let stdout = output
                .stdout_text()
                .replace(self.remote.to_str().unwrap(), "~");
            let result = format!(
                "exit code {:?}\nstdout {stdout:?}\n{}{}",
                output.code(),
                files("here", &local),
                files("there", &self.remote)
            );
            (result, output.stderr_text())
        });
        let results = results.collect();
        drop(master);
        results
    }
}

/// Leaves `folder` there and empty, whatever modes a case has set below it.
fn empty(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.symlink_metadata().unwrap().is_dir() {
            // Only the owner can, and only the owner needs to.
            let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
            empty(&path);
            fs::remove_dir(path).unwrap();
        } else {
            fs::remove_file(path).unwrap();
        }
    }
}

/// Describes all that is under `root`. The number of links shows whether a file kept its inode.
fn files(label: &str, root: &Path) -> String {
    let mut text = String::new();
    let mut entries: Vec<_> = fs::read_dir(root).into_iter().flatten().flatten().collect();
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let name = format!(
            "{label}/{}",
            entry.file_name().as_encoded_bytes().escape_ascii()
        );
        let status = path.symlink_metadata().unwrap();
        let time = Some(status.mtime()).filter(|time| *time < RECENT);
        write!(text, "{name} {:o} {time:?}", status.mode()).unwrap();
        if status.is_dir() {
            write!(text, "\n{}", files(&name, &path)).unwrap();
        } else if status.is_file() {
            let sum = fs::read(&path)
                .map(|content| hex::encode(&digest(&SHA256, &content).as_ref()[..6]));
            writeln!(
                text,
                " {} links, {} bytes, {:?}",
                status.nlink(),
                status.len(),
                sum.ok()
            )
            .unwrap();
        } else {
            writeln!(text, " {:?}", fs::read_link(&path).ok()).unwrap();
        }
    }
    text
}

/// Returns what is wrong with a case's two results, if anything.
fn judge(case: &Case, sshd: &str, adit: &str) -> Option<&'static str> {
    let Some(difference) = &case.difference else {
        return (sshd != adit).then_some("the results differ");
    };
    let manual = fs::read_to_string(tools::in_repository("docs/guides/ssh-clients.md")).unwrap();
    let manual = manual.split_whitespace().collect::<Vec<_>>().join(" ");
    if !adit.contains(difference.adit_gives) || sshd.contains(difference.adit_gives) {
        return Some("the difference is not the chosen one");
    }
    (!manual.contains(difference.listed_as)).then_some("the manual does not list the difference")
}

fn compare(cases: &[Case]) -> usize {
    let servers = Servers::start();
    let port = servers::echo();
    let [sshd, adit] = thread::scope(|scope| {
        let runs = servers
            .sides()
            .map(|side| scope.spawn(move || side.run(cases, port)));
        runs.map(|run| run.join().unwrap())
    });
    let mut report = String::new();
    for ((case, sshd), adit) in cases.iter().zip(sshd).zip(adit) {
        // A case that fails alike on both, for a slip of its own, would prove nothing.
        let is_sound = sshd.0.starts_with("exit code Some(0)");
        let fault = if is_sound {
            judge(case, &sshd.0, &adit.0)
        } else {
            Some("it fails with sshd")
        };
        if let Some(fault) = fault {
            let script = case.script;
            writeln!(
                report,
                "=== {fault}: {script}\n--- sshd\n{}{:.1500}\n--- adit\n{}{:.1500}",
                sshd.0, sshd.1, adit.0, adit.1
            )
            .unwrap();
        }
    }
    assert!(report.is_empty(), "{report}");
    assert_nothing_left(&servers.home, &servers.aws);
    servers.aws.count("ssm:StartSession")
}

#[test]
fn commands() {
    compare(cases::COMMANDS);
}

#[test]
fn terminals() {
    compare(cases::TERMINALS);
}

#[test]
fn scp_in_its_old_protocol() {
    compare(cases::OLD_SCP);
}

#[test]
fn scp_and_sftp_over_sftp() {
    compare(cases::SFTP);
}

#[test]
fn forwarding_shares_sessions_by_destination() {
    let sessions = compare(cases::FORWARDING);
    assert!(sessions < 10, "{sessions} sessions");
}

#[test]
fn rsync_and_git() {
    compare(cases::RSYNC_AND_GIT);
}

#[test]
fn paramiko() {
    tools::folder("paramiko");
    compare(cases::PARAMIKO);
}

#[test]
fn ansible_needs_no_new_session_for_each_task() {
    tools::folder("ansible");
    let sessions = compare(cases::ANSIBLE);
    assert!(sessions <= 4, "{sessions} sessions");
}
