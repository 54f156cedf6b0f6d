//! The calls that differ between systems, each with a portable way beside Linux's.

pub mod signals;

use std::fs;
use std::os::fd::BorrowedFd;

use rustix::process::{Pid, Resource, getrlimit, setrlimit, test_kill_process};

/// Limits name look-ups to files and DNS.
///
/// A static glibc still loads the modules that `nsswitch.conf` names, and one from another glibc
/// aborts the process. The two that are built in are enough.
pub fn guard_name_lookup() {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    #[expect(unsafe_code, reason = "glibc offers this only in C")]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: the strings are static and end in NUL, and no other thread exists yet.
        unsafe {
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
            __nss_configure_lookup(c"passwd".as_ptr(), c"files".as_ptr());
        }
    }
}

/// Raises the limit on open files. Each connection is a descriptor, and the usual soft limit is 256 or 1,024.
pub fn allow_many_connections() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit
        .current
        .max(Some(limit.maximum.unwrap_or(u64::MAX).min(10_240)));
    let _ = setrlimit(Resource::Nofile, limit);
}

/// Marks every inherited descriptor to be closed when a child starts.
///
/// A child that kept a copy of Terraform's pipe, which a shell may have put on any descriptor, would
/// hang the apply.
pub fn keep_descriptors_from_children() {
    let listed = fs::read_dir("/proc/self/fd").or_else(|_| fs::read_dir("/dev/fd"));
    let numbers = listed
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for number in numbers.filter(|number| *number > 2) {
        #[expect(
            unsafe_code,
            reason = "an inherited descriptor has no owner to borrow from"
        )]
        // SAFETY: it was open when it was listed, and only a flag is set.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        let _ = rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC);
    }
}

/// Makes the command's life end with this process, even if that is killed outright.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn end_with_this_process(command: &mut tokio::process::Command) {
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "std has no safe way to do this")]
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                rustix::process::Signal::TERM,
            ))?)
        });
    }
}

/// What is known of a running process.
pub struct Process {
    pub name: String,
    pub parent: i32,
}

/// Looks a process up. It gives `None` once that has exited, reaped or not.
pub fn process(id: i32) -> Option<Process> {
    if cfg!(target_os = "linux") {
        let status = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let (name, rest) = status.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        return Some(Process {
            name: name.to_owned(),
            parent: fields.next()?.parse().ok()?,
        });
    }
    let listed = std::process::Command::new("ps")
        .args(["-o", "ppid=,comm=", "-p", &id.to_string()])
        .output()
        .ok()?;
    let (parent, path) = str::from_utf8(&listed.stdout)
        .ok()?
        .trim()
        .split_once(' ')?;
    Some(Process {
        name: path.rsplit('/').next()?.trim().to_owned(),
        parent: parent.parse().ok()?,
    })
}

/// Returns the name of a process's file, which can differ from [`Process::name`] if it was started through a link.
pub fn program_name(id: i32) -> Option<String> {
    let path = fs::read_link(format!("/proc/{id}/exe")).ok()?;
    Some(path.file_name()?.to_str()?.to_owned())
}

/// Returns whether a process has not exited yet.
pub fn is_running(id: i32) -> bool {
    if fs::exists("/proc/self/stat").unwrap_or(false) {
        return process(id).is_some();
    }
    Pid::from_raw(id).is_some_and(|id| test_kill_process(id).is_ok())
}

/// Returns this platform as Terraform names it, such as `linux_amd64`.
pub fn terraform_platform() -> String {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!(
        "{}_{architecture}",
        std::env::consts::OS.replace("macos", "darwin")
    )
}
