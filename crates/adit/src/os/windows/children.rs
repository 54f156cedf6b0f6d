//! Starting other programs: a user's command, and a detached tunnel.

#![expect(unsafe_code, reason = "Windows offers jobs and handle flags only in C")]

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle, RawHandle};
use std::{io, ptr};

use tokio::process::Command;
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, DETACHED_PROCESS};

use crate::os::signals::Stop;

/// What a user types to end a process, before its id.
pub const KILL_COMMAND: &str = "taskkill /f /pid";
/// Handles are multiples of four, and a shell's own are far below this.
const MAX_HANDLE: usize = 1 << 14;

/// A user's command. Its life ends with this process, even if that is killed outright.
pub struct Child {
    process: tokio::process::Child,
    job: Option<OwnedHandle>,
}

impl Child {
    /// Starts it.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let process = command.spawn()?;
        Ok(Self {
            job: process.raw_handle().and_then(put_in_job),
            process,
        })
    }

    /// Waits for its end, and returns its exit code.
    pub async fn wait(&mut self) -> io::Result<Option<i32>> {
        let status = self.process.wait().await?;
        // What it has left running on purpose may stay.
        if let Some(job) = &self.job {
            set_limits(job, 0);
        }
        Ok(status.code())
    }

    /// Does nothing, since the console tells every process on it.
    #[expect(clippy::unused_self, reason = "the signature is that for Unix")]
    pub fn pass_on(&mut self, _: Stop) {}
}

/// Returns a job whose closing ends the process and its children, such as the program behind a batch file.
fn put_in_job(process: RawHandle) -> Option<OwnedHandle> {
    // SAFETY: the new handle has no other owner.
    let job = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(ptr::null(), ptr::null())) };
    let job = OwnedHandle::try_from(job).ok()?;
    set_limits(&job, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE);
    // SAFETY: both handles are open.
    unsafe { AssignProcessToJobObject(job.as_raw_handle(), process) };
    Some(job)
}

fn set_limits(job: &OwnedHandle, flags: u32) {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = flags;
    let size = size_of_val(&limits).try_into().unwrap_or(0);
    let class = JobObjectExtendedLimitInformation;
    // SAFETY: the handle is open, and the limits have the size that is given.
    unsafe {
        SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size)
    };
}

/// Prepares a command that is to outlive this process, and to hold none of its handles.
///
/// A child that kept Terraform's pipe would hang the apply. After a redirection, cmd leaves that pipe
/// on a handle that is none of the standard three.
pub fn detach(command: &mut Command) {
    command.creation_flags(DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP);
    let standard = [
        io::stdin().as_raw_handle(),
        io::stdout().as_raw_handle(),
        io::stderr().as_raw_handle(),
    ];
    let others = (4..MAX_HANDLE).step_by(4).map(ptr::without_provenance_mut);
    for handle in others.chain(standard) {
        // SAFETY: only a flag is cleared, and the call fails for a number that is no handle.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
}

/// Does nothing, since a detached process starts without a console.
pub fn leave_terminal() {}

/// Returns the id of this process's parent.
pub fn parent_id() -> Option<u32> {
    crate::os::process::listed_parent()
}

/// Returns `false`, since Windows lists every process.
pub(in crate::os) fn is_hidden(_: u32) -> bool {
    false
}
