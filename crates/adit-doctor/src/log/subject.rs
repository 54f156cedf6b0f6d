//! Which program a message is about, and on which system it was to start.

use std::sync::LazyLock;

use regex::Regex;

use crate::Cause;
use crate::report::Role;

const SCRIPT_ENDINGS: [&str; 7] = [".sh", ".bash", ".py", ".rb", ".js", ".pl", ".ps1"];
const TEMPORARY_FOLDERS: [&str; 4] = ["/tmp/", "/var/folders/", "/temp/", "/t/"];

/// The words that show who started a program. The last of them before a message decides.
static STARTER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i)(?<external>external\s+program|data\.external\.)|(?<provisioner>local-exec|remote-exec|error\s+running\s+command)|(?<nested>kms\s+plugin)|instantiate\s+provider|starting\s+plugin";
    Regex::new(pattern).expect("it is valid")
});

/// The signs of an operating system, in Terraform's paths and in go-plugin's notes.
static PLATFORM: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i)(?<linux>linux_(amd|arm|386))|(?<mac>darwin_(amd|arm)|MachO arch|dyld)|windows_(amd|arm|386)|\.exe(?-u:\b)|in\s+%PATH%|\.terraform\\[a-z]|(?-u:\b)[a-z]:\\|Win32|operable\s+program";
    Regex::new(pattern).expect("it is valid")
});

/// The program that did not start, as far as the log tells.
pub(super) struct Subject {
    /// Its path or name.
    pub file: Option<String>,
    pub role: Option<Role>,
    pub os: Option<Os>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Os {
    Linux,
    Mac,
    Windows,
}

/// The text around a message.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'a> {
    /// What leads up to the message, and the message itself.
    pub before: &'a str,
    pub after: &'a str,
    /// Both together.
    pub all: &'a str,
}

impl Subject {
    pub fn new(file: Option<&str>, around: Surroundings<'_>) -> Self {
        let last = |text| PLATFORM.captures_iter(text).last();
        let sign = file
            .and_then(last)
            .or_else(|| last(around.before))
            .or_else(|| PLATFORM.captures(around.after));
        let mut subject = Self {
            file: file.map(|file| file.replace('\n', " ")),
            role: None,
            os: sign.map(|sign| match (sign.name("linux"), sign.name("mac")) {
                (Some(_), _) => Os::Linux,
                (_, Some(_)) => Os::Mac,
                _ => Os::Windows,
            }),
        };
        subject.role = subject.find_role(around.before);
        subject
    }

    /// Returns the last part of its path, or nothing if the log does not name it.
    pub fn name(&self) -> &str {
        let path = self.file.as_deref().unwrap_or_default();
        path.rsplit(['/', '\\']).next().unwrap_or_default()
    }

    /// Returns whether it was named by a path, and so not looked for on PATH.
    pub fn has_path(&self) -> bool {
        let path = self.file.as_deref();
        path.is_some_and(|path| path.contains(['/', '\\']))
    }

    /// Returns whether a command and its arguments were given as one item of a list.
    pub fn has_arguments(&self) -> bool {
        let name = self.name();
        self.is_users_own() && (name.contains(" -") || name.starts_with("env "))
    }

    pub fn is_script(&self) -> bool {
        let name = self.name().to_ascii_lowercase();
        SCRIPT_ENDINGS.iter().any(|ending| name.ends_with(ending))
    }

    /// Returns whether it is known not to be a provider or a part of one.
    pub fn is_users_own(&self) -> bool {
        match self.role {
            Some(role) => matches!(role, Role::ExternalProgram | Role::Provisioner),
            None => self.file.is_some(),
        }
    }

    /// Returns whether a provider unpacks it at run time, rather than having it in its package.
    pub fn is_unpacked(&self) -> bool {
        self.role == Some(Role::NestedPlugin) && !self.is_in(&["/providers/"])
    }

    /// Returns whether it is a provider that `terraform init` did not put there, and so will not replace.
    pub fn is_installed_by_hand(&self) -> bool {
        self.role == Some(Role::Provider) && self.is_in(&["/bin/", "terraform.d/plugins/"])
    }

    /// Returns whether it came with a module that `terraform init` downloaded.
    pub fn is_in_module(&self) -> bool {
        self.is_in(&[".terraform/modules/"])
    }

    /// Returns whether `cause` can be the reason for this program, on this system.
    pub fn allows(&self, cause: Cause) -> bool {
        let is_linux = matches!(self.os, None | Some(Os::Linux));
        let is_unix = self.os != Some(Os::Windows);
        // The provider writes such a plugin itself, whole and executable, from a program inside it.
        let is_installed = !self.is_unpacked();
        match cause {
            Cause::LibcTooOld | Cause::SymbolMissing | Cause::LoaderStub => is_linux,
            Cause::LoaderMissing => is_linux || is_unix && self.is_users_own(),
            Cause::CrlfShebang => {
                is_unix && self.role != Some(Role::NestedPlugin) && !self.is_in(&["/registry."])
            }
            Cause::ExecBitMissing => is_unix && is_installed,
            Cause::NotABinary => is_installed,
            Cause::TruncatedBinary | Cause::PackageMissing => is_installed && !self.is_users_own(),
            Cause::CommandMissing => {
                !matches!(self.role, Some(Role::Provider | Role::NestedPlugin))
            }
            Cause::WrongPlatform => !(is_unix && self.is_script()),
            Cause::NoexecMount | Cause::SocketPathTooLong | Cause::Rosetta => is_unix,
            _ => true,
        }
    }

    fn find_role(&self, before: &str) -> Option<Role> {
        if self.name().starts_with("terraform-provider-") {
            return Some(Role::Provider);
        }
        let starter = STARTER.captures_iter(before).last();
        let is_by = |group| {
            starter
                .as_ref()
                .is_some_and(|found| found.name(group).is_some())
        };
        let is_plugin = self.name().contains("plugin") && self.name() != "session-manager-plugin";
        if self.is_in(&[".terraform/providers/"]) || is_by("nested") {
            Some(Role::NestedPlugin)
        } else if is_by("external") {
            Some(Role::ExternalProgram)
        } else if is_by("provisioner") {
            Some(Role::Provisioner)
        } else if self.is_in(&TEMPORARY_FOLDERS) && (is_plugin || self.name().contains("provider"))
        {
            Some(Role::NestedPlugin)
        } else {
            (starter.is_some() && self.file.is_none()).then_some(Role::Provider)
        }
    }

    fn is_in(&self, folders: &[&str]) -> bool {
        let path = self.file.as_deref().unwrap_or_default();
        let path = path.to_ascii_lowercase().replace('\\', "/");
        folders.iter().any(|folder| path.contains(folder))
    }
}
