//! Finds the processes of one test, by a mark that they inherit in their environment.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

pub const MARK: &str = "ADIT_TEST_HOME";

#[derive(Debug)]
pub struct Process {
    pub id: Pid,
    pub executable: PathBuf,
    pub command_line: String,
}

impl Process {
    pub fn is_adit(&self) -> bool {
        let name = self.executable.file_name().unwrap_or_default();
        let name = name.to_string_lossy();
        let name = name.trim_end_matches(" (deleted)");
        name == "adit" || name.starts_with("terraform-provider-adit")
    }

    pub fn kill(&self) {
        // It may have ended by itself since it was listed.
        let _ = kill_process(self.id, Signal::KILL);
    }
}

/// Searches what `ps` would show of every process, here and on the sandbox's instances.
#[track_caller]
pub fn assert_in_no_arguments(secret: &str) {
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        super::leaks::assert_absent(
            secret,
            "a process's arguments",
            fs::read(entry.path().join("cmdline")).unwrap_or_default(),
        );
    }
}

pub fn marked(home: &Path) -> Vec<Process> {
    let mark = format!("{MARK}={}", home.display());
    let read = |folder: PathBuf| {
        let id = Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?)?;
        let environment = fs::read(folder.join("environ")).ok()?;
        environment
            .split(|&byte| byte == 0)
            .find(|entry| *entry == mark.as_bytes())?;
        let command_line = fs::read(folder.join("cmdline")).ok()?;
        Some(Process {
            id,
            executable: fs::read_link(folder.join("exe")).ok()?,
            command_line: String::from_utf8_lossy(&command_line).replace('\0', " "),
        })
    };
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| read(entry.ok()?.path()))
        .collect()
}
