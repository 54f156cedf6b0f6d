//! Looking other processes up.

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// More than any real chain of parents. On Windows a dead parent's id may be in use again, and make a ring.
const MAX_ANCESTORS: usize = 64;

/// What is known of a process.
pub struct Process {
    pub id: u32,
    /// The name that it was started by and the name of its file, which differ if that was a link. Both are in lower case.
    pub names: [String; 2],
    parent: Option<u32>,
    is_dead: bool,
}

fn look_up(id: u32, file: UpdateKind) -> Option<Process> {
    let ids = [Pid::from_u32(id)];
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_exe(file);
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&ids), false, wanted);
    let process = system.process(ids[0])?;
    let file = process.exe().and_then(|path| path.file_name());
    let names = [process.name(), file.unwrap_or_default()];
    Some(Process {
        id,
        names: names.map(|name| name.to_string_lossy().to_lowercase()),
        parent: process.parent().map(Pid::as_u32),
        is_dead: process.status() == sysinfo::ProcessStatus::Zombie,
    })
}

/// Returns this process's parent, then that one's, and so on.
pub fn ancestors() -> impl Iterator<Item = Process> {
    let first = super::children::parent_id().and_then(|id| look_up(id, UpdateKind::Always));
    std::iter::successors(first, |process| {
        look_up(process.parent?, UpdateKind::Always)
    })
    .take(MAX_ANCESTORS)
}

/// Returns the id of this process's parent, as the list of processes has it.
#[cfg(windows)]
pub(super) fn listed_parent() -> Option<u32> {
    look_up(std::process::id(), UpdateKind::Never)?.parent
}

/// Returns whether a process has not exited yet, reaped or not.
pub fn is_running(id: u32) -> bool {
    look_up(id, UpdateKind::Never).map_or_else(
        || super::children::is_hidden(id),
        |process| !process.is_dead,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_runs_and_a_child_that_has_exited_does_not() {
        assert!(is_running(ancestors().next().unwrap().id));
        let mut child = std::process::Command::new(std::env::current_exe().unwrap())
            .arg("--list")
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        child.wait().unwrap();
        assert!(!is_running(child.id()));
    }
}
