//! A failed start, taken apart: who tried to start the program, and which error the system gave.
//!
//! Every launcher has its own sentence, and fills it with one of a few system errors. Reading the
//! two apart explains pairs that no log has shown yet.

use std::sync::LazyLock;

use regex::Regex;

use super::subject::{Os, Subject, Surroundings};
use crate::Cause::{
    self, BlockedByPolicy, CommandMissing, CrlfShebang, ExecBitMissing, LibraryMissing,
    LoaderMissing, NoexecMount, NotABinary, OutOfMemory, PackageMissing, ResourceLimit,
    StartFailed, TextFileBusy, TruncatedBinary, WrongPlatform,
};
use crate::Certainty::{self, Possible, Proved};

/// More than the longest of [`WORDINGS`], with the white space of a wrapped line.
const MAX_WORDING: usize = 200;

/// The statuses with which a shell reports that it could not start a command.
static SHELL_STATUS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)(status|code)[:\s]+12[67](?-u:\b)").expect("it is valid"));

/// What tried to start a program. Each prints the program's name, and then the system's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Launcher {
    /// Go's `fork/exec`, which says nothing else in this form.
    Go,
    /// A program that searches PATH first: Go's `exec:`, env, sudo, nohup, Node.js.
    Search,
    /// A shell, which words a failed redirection in the same way.
    Shell,
    /// A shell, speaking of the interpreter on a script's first line.
    Interpreter,
    /// The dynamic loader or `dlopen`, speaking of a library.
    Loader,
}

/// The system's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    /// The launcher looked for the file itself, and found none.
    Absent,
    /// ENOENT, which may be about the file's loader or interpreter.
    NoSuchFile,
    /// dash's and busybox's words for both of those.
    NotFound,
    /// ENOENT for a file that the launcher has seen to exist.
    NoInterpreter,
    /// EACCES, and Windows' ERROR_ACCESS_DENIED.
    Denied,
    /// EPERM.
    NotPermitted,
    /// ENOEXEC.
    BadFormat,
    WrongProcessor,
    Damaged,
    /// ETXTBSY.
    Busy,
    /// Windows' ERROR_SHARING_VIOLATION.
    InUse,
    /// ENOMEM.
    NoMemory,
    /// EMFILE, ENFILE, EAGAIN and E2BIG.
    Limit,
    Blocked,
    /// The loader could not map a library as executable.
    CannotMap,
    Unknown,
}

/// How each error is spelled, in lower case: by Go, the C libraries, the shells, Node.js and Windows.
const WORDINGS: &[(Reason, &[&str])] = &[
    (
        Reason::Absent,
        &[
            "executable file not found",
            "command not found",
            "file does not exist",
            "stat ",
            "is a directory",
        ],
    ),
    (
        Reason::NoSuchFile,
        &[
            "no such file or directory",
            "enoent",
            "the system cannot find the",
        ],
    ),
    (Reason::NotFound, &["not found", "no such file"]),
    (
        Reason::NoInterpreter,
        &["cannot execute: required file not found"],
    ),
    (
        Reason::Denied,
        &["permission denied", "eacces", "access is denied"],
    ),
    (Reason::NotPermitted, &["operation not permitted", "eperm"]),
    (
        Reason::BadFormat,
        &[
            "exec format error",
            "enoexec",
            "cannot execute binary file",
            "invalid elf header",
            "malformed mach-o",
            "%1 is not a valid win32 application",
            "the specified executable is not a valid application",
            "this version of %1 is not compatible",
        ],
    ),
    (
        Reason::WrongProcessor,
        &[
            "bad cpu type in executable",
            "wrong elf class",
            "the image file %1 is valid, but is for a machine type",
        ],
    ),
    (
        Reason::Damaged,
        &[
            "file too short",
            "accessing a corrupted shared library",
            "the file or directory is corrupted",
        ],
    ),
    (Reason::Busy, &["text file busy", "etxtbsy"]),
    (Reason::InUse, &["the process cannot access the file"]),
    (
        Reason::NoMemory,
        &[
            "cannot allocate memory",
            "out of memory",
            "enomem",
            "not enough memory resources",
            "the paging file is too small",
        ],
    ),
    (
        Reason::Limit,
        &[
            "too many open files",
            "no file descriptors available",
            "emfile",
            "resource temporarily unavailable",
            "eagain",
            "argument list too long",
            "e2big",
            "insufficient system resources",
        ],
    ),
    (
        Reason::Blocked,
        &[
            "this program is blocked by group policy",
            "an application control policy has blocked",
            "your organization used device guard",
            "operation did not complete successfully because the file contains a virus",
            "the requested operation requires elevation",
        ],
    ),
    (Reason::CannotMap, &["failed to map segment"]),
];

impl Reason {
    /// Reads the error that `text` starts with, and returns it with its words.
    pub fn read(text: &str) -> (Self, String) {
        let start = &text[..text.floor_char_boundary(MAX_WORDING)];
        let words = start.split_whitespace().collect::<Vec<_>>().join(" ");
        let lower = words.to_ascii_lowercase();
        for (reason, wordings) in WORDINGS {
            if let Some(wording) = wordings.iter().find(|wording| lower.starts_with(**wording)) {
                return (*reason, words[..wording.len()].to_owned());
            }
        }
        let line = start.trim_start().lines().next().unwrap_or_default();
        (Self::Unknown, line.trim_end_matches('.').to_owned())
    }
}

/// Returns what a launcher's message means, with the likeliest cause first, or `None` if it is not
/// about a start.
pub(super) fn causes(
    launcher: Launcher,
    reason: Reason,
    message: &str,
    subject: &Subject,
    around: Surroundings<'_>,
) -> Option<(Certainty, &'static [Cause])> {
    let has_failed = SHELL_STATUS.is_match(around.all);
    let is_about_start = match (launcher, reason) {
        (Launcher::Go | Launcher::Loader, _) => true,
        (_, Reason::Unknown) => false,
        (Launcher::Shell, Reason::NotFound) => has_failed || message.contains("sh:"),
        (Launcher::Shell, Reason::Absent) => has_failed || message.contains("not found"),
        (Launcher::Shell, Reason::NoSuchFile | Reason::Denied | Reason::NotPermitted) => {
            has_failed || subject.is_script()
        }
        _ => true,
    };
    // A rule of its own has each of these.
    let is_special = subject.name() == "session-manager-plugin" && !subject.has_path()
        || ["\r", "\\r'", "\\r’", "\\r:", "^M"]
            .iter()
            .any(|mark| message.contains(mark));
    if !is_about_start || is_special {
        return None;
    }
    let (certainty, causes) = match launcher {
        Launcher::Loader => of_library(reason),
        Launcher::Interpreter if reason == Reason::NoSuchFile => (Proved, &[LoaderMissing][..]),
        _ => of_program(reason, subject),
    };
    // A script may go on after a command that it could not find.
    let is_sure = launcher != Launcher::Shell || has_failed;
    Some((if is_sure { certainty } else { Possible }, causes))
}

fn of_program(reason: Reason, subject: &Subject) -> (Certainty, &'static [Cause]) {
    let is_windows = subject.os == Some(Os::Windows);
    match reason {
        Reason::Absent => (Proved, &[CommandMissing]),
        Reason::NoSuchFile | Reason::NotFound if !subject.has_path() => (Proved, &[CommandMissing]),
        Reason::NoSuchFile if subject.has_arguments() => (Proved, &[CommandMissing]),
        // Security software takes away a file that it does not like.
        Reason::NoSuchFile if is_windows => {
            (Possible, &[PackageMissing, CommandMissing, BlockedByPolicy])
        }
        Reason::NoSuchFile if !subject.is_script() => (
            Possible,
            &[LoaderMissing, CrlfShebang, PackageMissing, CommandMissing],
        ),
        Reason::NoSuchFile | Reason::NotFound => {
            (Possible, &[CrlfShebang, CommandMissing, LoaderMissing])
        }
        Reason::NoInterpreter if subject.is_script() => (Possible, &[CrlfShebang, LoaderMissing]),
        Reason::NoInterpreter => (Possible, &[LoaderMissing, CrlfShebang]),
        Reason::Denied if is_windows => (Possible, &[BlockedByPolicy]),
        Reason::Denied => (
            Possible,
            &[
                ExecBitMissing,
                NoexecMount,
                TruncatedBinary,
                BlockedByPolicy,
            ],
        ),
        Reason::NotPermitted => (Possible, &[BlockedByPolicy, NoexecMount, ExecBitMissing]),
        Reason::BadFormat if is_windows && subject.is_script() => (Proved, &[WrongPlatform]),
        Reason::BadFormat => (Possible, &[WrongPlatform, NotABinary]),
        Reason::WrongProcessor => (Proved, &[WrongPlatform]),
        Reason::Damaged => (Possible, &[TruncatedBinary, NotABinary]),
        Reason::Busy => (Proved, &[TextFileBusy]),
        Reason::InUse => (Possible, &[TextFileBusy, BlockedByPolicy]),
        Reason::NoMemory => (Proved, &[OutOfMemory]),
        Reason::Limit => (Proved, &[ResourceLimit]),
        Reason::Blocked => (Proved, &[BlockedByPolicy]),
        Reason::CannotMap | Reason::Unknown => (Proved, &[StartFailed]),
    }
}

fn of_library(reason: Reason) -> (Certainty, &'static [Cause]) {
    match reason {
        Reason::CannotMap | Reason::NotPermitted => {
            (Possible, &[NoexecMount, BlockedByPolicy, OutOfMemory])
        }
        Reason::Denied => (Possible, &[LibraryMissing, BlockedByPolicy]),
        Reason::BadFormat => (Possible, &[WrongPlatform, NotABinary]),
        Reason::WrongProcessor => (Proved, &[WrongPlatform]),
        Reason::Damaged => (Proved, &[TruncatedBinary]),
        Reason::NoMemory => (Proved, &[OutOfMemory]),
        Reason::Limit => (Proved, &[ResourceLimit]),
        _ => (Proved, &[LibraryMissing]),
    }
}
