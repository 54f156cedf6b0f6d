//! A sandbox, a real sshd and a throwaway home, and ways to time and weigh programs in them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// The sandbox's first instance.
pub const INSTANCE: &str = "i-00000000000000001";
/// The ProxyCommand that takes ssh through the official plugin.
pub const PLUGIN_PROXY: &str = "aws ssm start-session --target %h --document-name AWS-StartSSHSession --parameters portNumber=%p";

/// A sandbox, an sshd and a throwaway home, in which scripts are timed.
pub struct Rig {
    servers: Vec<Running>,
    pub repository: PathBuf,
    pub home: TempDir,
    pub ssh_port: u16,
    path: String,
    exports: String,
}

/// A process group, which dropping this interrupts.
pub struct Running(pub Child);

impl Rig {
    /// Starts the servers. `binaries` is the folder that holds adit and the sandbox.
    pub fn start(repository: &Path, binaries: &Path) -> Self {
        let tools = ["aws-cli", "terraform", "openssh"]
            .map(|tool| format!("{}/target/tools/{tool}/bin", repository.display()));
        let path = format!("{}:{}:/usr/bin:/bin", binaries.display(), tools.join(":"));
        let home = TempDir::with_prefix_in("adit-bench-", "/tmp").unwrap();
        let mut rig = Self {
            servers: Vec::new(),
            repository: repository.to_owned(),
            home,
            ssh_port: free_port(),
            path,
            exports: String::new(),
        };
        let (sandbox, exports) = rig.spawn("exec adit-sandbox serve --rtt 20ms", "no_proxy");
        let (sshd, _) = rig.spawn(
            &format!(
                "chmod 755 .; mkdir sshd; exec {}/scripts/lib/serve-sshd $PWD/sshd {} 2>&1",
                repository.display(),
                rig.ssh_port
            ),
            "listening",
        );
        rig.servers = vec![sandbox, sshd];
        rig.exports = exports;
        rig
    }

    /// Starts a script, and returns it with its output so far once a line of that holds `ready`.
    pub fn spawn(&self, script: &str, ready: &str) -> (Running, String) {
        let mut child = self
            .shell(script)
            .process_group(0)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let mut text = String::new();
        while !text.contains(ready) {
            assert!(
                output.read_line(&mut text).unwrap() > 0,
                "{script} ended early: {text}"
            );
        }
        thread::spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
        (Running(child), text)
    }

    /// Runs a script, and returns how many seconds it took.
    pub fn time(&self, script: &str) -> f64 {
        let start = Instant::now();
        let output = self.shell(script).output().unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        start.elapsed().as_secs_f64()
    }

    /// Runs a script, and returns its seconds and the highest peak in MiB among its processes whose
    /// name starts with `name`.
    pub fn time_and_peak_memory(&self, script: &str, name: &str) -> [f64; 2] {
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                let mut peak = 0.0;
                while !is_done.load(Ordering::Relaxed) {
                    peak = self.peaks(&[name]).into_iter().fold(peak, f64::max);
                    thread::sleep(Duration::from_millis(25));
                }
                peak
            });
            let seconds = std::panic::catch_unwind(|| self.time(script));
            is_done.store(true, Ordering::Relaxed);
            [seconds.unwrap(), watcher.join().unwrap()]
        })
    }

    /// Returns the peak resident size, in MiB, of each of the rig's processes whose name starts
    /// with one of these.
    pub fn peaks(&self, names: &[&str]) -> Vec<f64> {
        let peak = |folder: PathBuf| {
            let name = fs::read_to_string(folder.join("comm")).ok()?;
            let is_named = names.iter().any(|start| name.starts_with(start));
            if !is_named || name == "adit-sandbox\n" {
                return None;
            }
            let working_in = fs::read_link(folder.join("cwd")).ok()?;
            if !working_in.starts_with(self.home.path()) {
                return None;
            }
            let status = fs::read_to_string(folder.join("status")).ok()?;
            Some(
                status
                    .split_once("VmHWM:")?
                    .1
                    .split_whitespace()
                    .next()?
                    .parse::<f64>()
                    .ok()?
                    / 1024.0,
            )
        };
        fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| peak(entry.ok()?.path()))
            .collect()
    }

    /// Returns the options that take ssh and scp to the rig's sshd.
    pub fn ssh_options(&self) -> String {
        format!(
            "-F none -i $HOME/sshd/id_ed25519 -oUser=ubuntu -oPort={} -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null '-oProxyCommand={PLUGIN_PROXY}'",
            self.ssh_port
        )
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .env_clear()
            .env("PATH", &self.path)
            .env("HOME", self.home.path())
            .envs([
                ("CHECKPOINT_DISABLE", "1"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
            ]);
        command
            .current_dir(self.home.path())
            .stdin(Stdio::null())
            .arg("-ec")
            .arg(format!("{}{script}", self.exports));
        command
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = Command::new("sh")
            .args(["-c", &format!("kill -TERM -{}", self.0.id())])
            .status();
        let _ = self.0.wait();
    }
}

/// Returns a loopback port that nothing listens on.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}
