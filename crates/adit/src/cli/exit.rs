//! Exit codes.

use std::ffi::OsString;
use std::process::ExitCode;

use adit_core::{Effect, Error, ErrorKind};

use crate::os::signals::Stop;

/// How the process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    /// A failure or a finding that has been reported already.
    Failure,
    /// A child's own code, or one of [`Codes`].
    Code(u8),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Success => Self::SUCCESS,
            Exit::Failure => Self::FAILURE,
            Exit::Code(code) => code.into(),
        }
    }
}

/// What a shell reports for a process that this signal ended.
impl From<Stop> for Exit {
    fn from(stop: Stop) -> Self {
        Self::Code(128 + stop as u8)
    }
}

/// Which codes stand for adit's own failures.
#[derive(Clone, Copy)]
pub enum Codes {
    /// 1 failure, 2 usage, 3 outcome unknown.
    Own,
    /// The small codes belong to the user's command, so adit keeps to 124 and 255, as ssh does.
    PassedThrough,
}

impl Codes {
    /// Read from the raw arguments, because a usage error needs a code too.
    pub fn of(arguments: &[OsString]) -> Self {
        let has_command = || arguments.iter().any(|argument| argument == "--");
        match arguments.get(1).and_then(|name| name.to_str()) {
            Some("exec" | "shell" | "proxy" | "connect") => Self::PassedThrough,
            Some("tunnel") if has_command() => Self::PassedThrough,
            _ => Self::Own,
        }
    }

    /// Returns the code for arguments that cannot be parsed.
    pub fn usage(self) -> Exit {
        self.failure(&Error::usage("the arguments are not valid"))
    }

    /// Returns the code for a failure of adit's own.
    pub fn failure(self, error: &Error) -> Exit {
        let is_unknown = error.effect() == Effect::Unknown;
        match (self, error.kind()) {
            (Self::PassedThrough, ErrorKind::TimedOut) if !is_unknown => Exit::Code(124),
            (Self::PassedThrough, _) => Exit::Code(255),
            (Self::Own, _) if is_unknown => Exit::Code(3),
            (Self::Own, ErrorKind::Usage) => Exit::Code(2),
            (Self::Own, _) => Exit::Failure,
        }
    }
}
