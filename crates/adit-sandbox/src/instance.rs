//! A pretend instance: this computer, with a throwaway home and a bare environment.

mod network;
mod user;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write as _};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use self::network::Network;
pub use self::network::VPC;
use self::user::DefaultUser;
use crate::Config;

/// Holds the instance's folder. It also marks the processes that a reboot may end.
const MARK: &str = "ADIT_SANDBOX_INSTANCE";
/// A real instance still answers for a moment after `reboot`, under its old boot id.
const SHUTDOWN_TIME: Duration = Duration::from_secs(1);
const MIN_REBOOT_TIME: Duration = Duration::from_secs(2);
/// An agent whose first call fails sleeps for five minutes, and then takes a moment to register.
const AGENT_SLEEP: Duration = Duration::from_secs(310);

/// One of a sandbox's instances.
pub struct Instance {
    pub id: String,
    pub address: String,
    folder: PathBuf,
    config: Config,
    /// Its own tags, under those that the configuration gives to every instance.
    own_tags: Mutex<BTreeMap<String, String>>,
    state: Mutex<State>,
    default_user: Mutex<DefaultUser>,
    network: Mutex<Network>,
    listening: Once,
}

struct State {
    power: Power,
    registered_at: Instant,
    connected_at: Instant,
    /// In how many more sessions the agent stays silent.
    silent_sessions: usize,
    is_windows: bool,
    /// Cancelled when the instance goes down.
    boot: CancellationToken,
}

/// Whether an instance is running, and whether AWS hears from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    /// Running, with an agent that has stopped calling in.
    ConnectionLost,
    Stopped,
    Terminated,
}

impl Instance {
    pub(crate) fn new(number: usize, parent: &Path, config: &Config) -> Self {
        let address = format!("10.0.{}.{}", number / 200, number % 200 + 10);
        let instance = Self::with_id(format!("i-{number:017}"), address, parent, config);
        instance.set_tags([("Name".to_owned(), format!("web-{number}"))].into());
        instance
    }

    /// Creates an instance that has no tags of its own, and has just begun to boot.
    pub(crate) fn with_id(id: String, address: String, parent: &Path, config: &Config) -> Self {
        let mut registered_at = Instant::now() + config.boot;
        if config.late_agent {
            registered_at += AGENT_SLEEP;
        }
        Self {
            folder: parent.join(&id),
            id,
            address,
            own_tags: Mutex::default(),
            config: config.clone(),
            state: Mutex::new(State {
                power: Power::Running,
                registered_at,
                connected_at: registered_at,
                silent_sessions: 0,
                is_windows: false,
                boot: CancellationToken::new(),
            }),
            default_user: Mutex::default(),
            network: Mutex::default(),
            listening: Once::new(),
        }
    }

    /// The home of the session's user.
    pub fn home(&self) -> PathBuf {
        self.prepare().expect("the sandbox's folder is writable");
        self.folder.join("home/ssm-user")
    }

    /// The folder that holds the sandbox's own `reboot`, `shutdown` and `sudo`.
    pub fn bin(&self) -> PathBuf {
        self.prepare().expect("the sandbox's folder is writable");
        self.folder.join("bin")
    }

    /// The id that changes each time that the instance goes down.
    pub fn boot_id(&self) -> String {
        self.prepare()
            .and_then(|()| fs::read_to_string(self.folder.join("boot_id")))
            .unwrap_or_default()
    }

    /// Changes its state. Anything but [`Power::Running`] ends its sessions and processes.
    pub fn set_power(&self, power: Power) {
        self.state.lock().power = power;
        if power != Power::Running {
            self.go_down(Duration::ZERO);
        }
    }

    /// Starts it after a stop. It connects after [`Config::boot`].
    pub fn start(&self) {
        let mut state = self.state.lock();
        state.power = Power::Running;
        state.connected_at = Instant::now() + self.config.boot;
    }

    /// Ends its sessions and processes, and connects again after [`Config::boot`].
    pub fn reboot(&self) {
        self.go_down(self.config.boot.max(MIN_REBOOT_TIME));
    }

    /// From now on it reports Windows, and refuses shell commands as PowerShell would.
    pub fn make_windows(&self) {
        self.state.lock().is_windows = true;
    }

    /// In its next `sessions` sessions, StartSession succeeds and the websocket opens, but the agent
    /// never opens its own side. The instance still shows as connected.
    pub fn silence_agent(&self, sessions: usize) {
        self.state.lock().silent_sessions = sessions;
    }

    /// Counts a new session, and returns whether the agent stays silent in it.
    pub(crate) fn ignores_next_session(&self) -> bool {
        let mut state = self.state.lock();
        let is_silent = state.silent_sessions > 0;
        state.silent_sessions = state.silent_sessions.saturating_sub(1);
        is_silent
    }

    /// Brings the end of a boot, or of the agent's sleep, this much nearer.
    pub(crate) fn skip_time(&self, time: Duration) {
        let now = Instant::now();
        let nearer = |due: Instant| now + due.saturating_duration_since(now).saturating_sub(time);
        let mut state = self.state.lock();
        state.registered_at = nearer(state.registered_at);
        state.connected_at = nearer(state.connected_at);
    }

    pub(crate) fn is_windows(&self) -> bool {
        self.state.lock().is_windows
    }

    /// Its state as EC2 knows it, which is from the moment of its launch.
    pub fn power(&self) -> Power {
        self.state.lock().power
    }

    /// Its state as Systems Manager knows it, which is `None` until the agent has registered.
    pub(crate) fn registered_power(&self) -> Option<Power> {
        let state = self.state.lock();
        (Instant::now() >= state.registered_at).then_some(state.power)
    }

    /// While it is connected, a token that is cancelled when it no longer is.
    pub(crate) fn connection(&self) -> Option<CancellationToken> {
        let state = self.state.lock();
        (state.power == Power::Running && Instant::now() >= state.connected_at)
            .then(|| state.boot.clone())
    }

    pub(crate) fn tag(&self, key: &str) -> Option<String> {
        let common = self.config.tags.get(key).cloned();
        common.or_else(|| self.own_tags.lock().get(key).cloned())
    }

    /// All of its tags, with its Name.
    pub(crate) fn tags(&self) -> Vec<(String, String)> {
        let mut tags = self.own_tags.lock().clone();
        tags.extend(self.config.tags.clone());
        tags.into_iter().collect()
    }

    /// Replaces its own tags, its Name among them. [`Config::tags`] still apply.
    pub fn set_tags(&self, tags: BTreeMap<String, String>) {
        *self.own_tags.lock() = tags;
    }

    /// A process on this instance, in a session of its own whose terminal is its stdin, if that is one.
    pub(crate) fn command(self: &Arc<Self>, words: &[impl AsRef<OsStr>]) -> io::Result<Command> {
        self.prepare()?;
        self.listening
            .call_once(|| drop(tokio::spawn(Arc::clone(self).listen_for_reboot())));
        let launcher = self.config.launcher.iter().map(OsString::as_os_str);
        let mut words = launcher.chain(words.iter().map(AsRef::as_ref));
        let mut command = Command::new(words.next().ok_or(io::ErrorKind::InvalidInput)?);
        let mut path = self.bin().into_os_string();
        path.extend([OsStr::new(":"), &self.config.path]);
        command
            .args(words)
            .current_dir(&self.folder)
            .kill_on_drop(true)
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.home())
            .env("ADIT_BOOT_ID_FILE", self.folder.join("boot_id"))
            .env(MARK, &self.folder)
            .envs([("TERM", "xterm-256color"), ("LANG", "C.UTF-8")])
            .envs([
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("CHECKPOINT_DISABLE", "1"),
            ])
            .env("AWS_SSM_INSTANCE_ID", &self.id);
        #[cfg(target_os = "linux")]
        let dropped_rights = self.dropped_rights();
        #[expect(unsafe_code, reason = "std has no safe way to start a session")]
        // SAFETY: the closure makes only system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                rustix::process::setsid()?;
                let _ = rustix::process::ioctl_tiocsctty(rustix::stdio::stdin());
                #[cfg(target_os = "linux")]
                for right in dropped_rights.iter() {
                    let _ = rustix::thread::remove_capability_from_bounding_set(right);
                }
                Ok(())
            });
        }
        Ok(command)
    }

    /// The rights that its processes lose where root runs the sandbox. Other users never had them.
    #[cfg(target_os = "linux")]
    fn dropped_rights(&self) -> rustix::thread::CapabilitySet {
        use rustix::thread::CapabilitySet;

        // A second guard against rebooting this computer, behind the stand-in for `reboot`.
        let mut rights = CapabilitySet::SYS_BOOT;
        if self.is_home_broken() {
            rights |= CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
        }
        rights
    }

    /// Makes the instance's files. This is done on first use, since most of a large fleet is never used.
    fn prepare(&self) -> io::Result<()> {
        let _one_at_a_time = self.state.lock();
        if self.folder.exists() {
            return Ok(());
        }
        fs::create_dir_all(self.folder.join("home/ssm-user"))?;
        fs::create_dir(self.folder.join("bin"))?;
        let (power, sudo) = (
            include_str!("instance/power.sh"),
            include_str!("instance/sudo.sh"),
        );
        for (name, text) in [
            ("reboot", power),
            ("shutdown", power),
            ("halt", power),
            ("poweroff", power),
            ("sudo", sudo),
        ] {
            let path = self.folder.join("bin").join(name);
            fs::File::options()
                .write(true)
                .create_new(true)
                .mode(0o755)
                .open(path)?
                .write_all(text.as_bytes())?;
        }
        mkfifoat(CWD, self.folder.join("power"), Mode::RUSR | Mode::WUSR)?;
        self.new_boot_id()
    }

    fn new_boot_id(&self) -> io::Result<()> {
        fs::write(
            self.folder.join("boot_id"),
            format!("{}\n", uuid::Uuid::new_v4()),
        )
    }

    async fn listen_for_reboot(self: Arc<Self>) -> io::Result<()> {
        // Held open for writing too, so that a writer's close is not the end.
        let pipe = fs::File::options()
            .read(true)
            .write(true)
            .open(self.folder.join("power"))?;
        let mut lines = BufReader::new(tokio::net::unix::pipe::Receiver::from_file(pipe)?).lines();
        while let Some(line) = lines.next_line().await? {
            tokio::time::sleep(SHUTDOWN_TIME).await;
            match line.as_str() {
                "reboot" => self.reboot(),
                _ => self.set_power(Power::Stopped),
            }
        }
        Ok(())
    }

    fn go_down(&self, downtime: Duration) {
        let mut state = self.state.lock();
        state.connected_at = Instant::now() + downtime;
        std::mem::take(&mut state.boot).cancel();
        end_processes(&self.folder);
        // An instance that was never used has no folder yet.
        let _ = self.new_boot_id();
    }
}

/// Kills what was started on the instances under `folder`, daemons included. Needs `/proc`.
pub(crate) fn end_processes(folder: &Path) {
    let mark = [MARK.as_bytes(), b"=", folder.as_os_str().as_bytes()].concat();
    let marked = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry.starts_with(&mark))
            .then_some(id)
    };
    // A process may fork between being listed and being killed.
    for _ in 0..10 {
        let found = fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .filter_map(marked);
        if found
            .filter(|id| kill_process(*id, Signal::KILL).is_ok())
            .count()
            == 0
        {
            return;
        }
    }
}
