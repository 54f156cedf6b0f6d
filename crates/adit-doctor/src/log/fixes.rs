//! The fix that fits a log, where the cause's usual one would not.

use super::subject::{Os, Subject, Surroundings};
use crate::report::Role;
use crate::{Cause, cures};

/// Returns a fix for this program, this system and these words, if they call for one of their own.
pub(super) fn fitting(
    cause: Cause,
    subject: &Subject,
    message: &str,
    around: Surroundings<'_>,
) -> Option<String> {
    let message = message.to_ascii_lowercase();
    for_program(cause, subject).or_else(|| {
        let fix = for_system(cause, subject.os).or_else(|| for_words(cause, &message, around))?;
        Some(fix.to_owned())
    })
}

fn for_program(cause: Cause, subject: &Subject) -> Option<String> {
    let file = subject.file.as_deref().unwrap_or("FILE");
    let name = subject.name();
    let is_windows = subject.os == Some(Os::Windows);
    let is_own = subject.is_users_own();
    let is_nested = subject.role == Some(Role::NestedPlugin);
    Some(match cause {
        Cause::WrongPlatform if is_windows && is_own && subject.is_script() => {
            "Windows cannot start a script by itself. Name its interpreter, as in `program = [\"bash\", \"script.sh\"]` \
             or `interpreter = [\"bash\", \"-c\"]` with the bash of Git for Windows, or run Terraform in WSL."
                .to_owned()
        }
        Cause::WrongPlatform if is_nested => "Take another version of the provider.".to_owned(),
        Cause::WrongPlatform if is_own => format!("Replace {file} by its build for this platform."),
        Cause::WrongPlatform | Cause::TruncatedBinary if subject.is_installed_by_hand() => {
            format!("Replace {file} by a whole copy of its build for this platform.")
        }
        Cause::NotABinary if subject.is_script() => {
            "Start the script with a line such as #!/bin/sh, with no byte-order mark before it."
                .to_owned()
        }
        Cause::ExecBitMissing if subject.is_in_module() => {
            format!("Run `chmod +x {file}`. To last, that has to be done in the module's source, or the module must name an interpreter.")
        }
        Cause::ExecBitMissing if is_own && !subject.has_path() => {
            format!("If {name} is in a directory on PATH, give it its execute bit with chmod +x.")
        }
        Cause::ExecBitMissing if is_own => {
            format!("Run `chmod +x {file}`, and keep that with `git update-index --chmod=+x`.")
        }
        Cause::NoexecMount if subject.is_unpacked() => {
            "Point TMPDIR at a file system that allows programs to run.".to_owned()
        }
        Cause::NoexecMount if subject.is_installed_by_hand() => {
            "Move it to a file system that allows programs to run.".to_owned()
        }
        Cause::BlockedByPolicy if is_own && subject.os != Some(Os::Mac) => {
            format!("Have {file} allowed in the policy or security software whose log names it.")
        }
        Cause::NoexecMount if is_own => {
            "Move it to another file system, or start a script through its interpreter.".to_owned()
        }
        Cause::LoaderMissing if subject.is_script() => {
            "Install the interpreter that the script's first line names, or name one that is there."
                .to_owned()
        }
        Cause::CommandMissing if subject.has_arguments() => {
            "Make the program and each of its arguments a separate item of the list, as in [\"bash\", \"-c\"]."
                .to_owned()
        }
        Cause::CommandMissing if is_windows && name.ends_with("sh") && !subject.is_script() => {
            "Install Git for Windows, put its bash on PATH and name it without /bin/, or run Terraform in WSL."
                .to_owned()
        }
        Cause::CommandMissing if subject.has_path() => {
            format!("Check that {file} exists. A relative path starts in the working directory, so use path.module.")
        }
        Cause::CommandMissing if name == "[[" || name == "source" => {
            "The command is written for bash. Set `interpreter = [\"bash\", \"-c\"]`.".to_owned()
        }
        Cause::CommandMissing if !name.is_empty() => {
            format!("Install {name} where the command runs, or add its directory to PATH.")
        }
        Cause::LibraryMissing if name.contains(".so") || name.contains(".dylib") => {
            format!("Install the package that has {name}.")
        }
        _ => return None,
    })
}

/// Returns how to tell a cause from others, where the usual way is one that only Linux has.
pub(super) fn way_to_tell(cause: Cause, os: Option<Os>) -> Option<&'static str> {
    Some(match (cause, os?) {
        (Cause::BlockedByPolicy, Os::Windows) => {
            "The antivirus's history or AppLocker's event log names the file."
        }
        (Cause::BlockedByPolicy, Os::Mac) => {
            "`xattr FILE` lists com.apple.quarantine, or Console shows security software stopping it."
        }
        (Cause::NoexecMount, Os::Mac) => {
            "Its mode is fine, and `mount` lists noexec for its volume."
        }
        (Cause::OutOfMemory, Os::Mac) => {
            "Activity Monitor shows high memory pressure during the run."
        }
        (Cause::OutOfMemory, Os::Windows) => {
            "Task Manager shows the committed memory at its limit during the run."
        }
        (Cause::CommandMissing, Os::Windows) => "`where.exe` does not find it.",
        (Cause::WrongPlatform, Os::Windows) => "It is a script, or is not the windows_amd64 build.",
        (Cause::NotABinary, Os::Windows) => {
            "It is empty, or opens in an editor as a web page or text."
        }
        (Cause::TmpdirUnusable, Os::Windows) => {
            "The folder that %TEMP% names is missing or cannot be written."
        }
        _ => return None,
    })
}

fn for_system(cause: Cause, os: Option<Os>) -> Option<&'static str> {
    Some(match (cause, os?) {
        (Cause::BlockedByPolicy, Os::Windows) => {
            "Look in the antivirus's history and in AppLocker's event log, and have the program allowed. \
             For providers, TF_PLUGIN_CACHE_DIR gives them one folder to allow."
        }
        (Cause::BlockedByPolicy, Os::Mac) => {
            "If `xattr FILE` lists com.apple.quarantine and you trust the file, remove that. \
             Otherwise have it allowed in your endpoint security software."
        }
        (Cause::SymbolMissing, Os::Mac) => {
            "Upgrade macOS, or take an older release of the program."
        }
        _ => return None,
    })
}

fn for_words(cause: Cause, message: &str, around: Surroundings<'_>) -> Option<&'static str> {
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    Some(match cause {
        Cause::PlatformUnavailable if says(&["windows_386"]) => {
            "This is the 32-bit Terraform. Install the 64-bit one, windows_amd64, and run `terraform init` again."
        }
        Cause::PlatformUnavailable if says(&["_386"]) || message.ends_with("_arm") => {
            "This is a 32-bit Terraform. If the system is 64-bit, install that build and run `terraform init` again."
        }
        Cause::PlatformUnavailable if around.before.contains("hashicorp/template") => {
            "hashicorp/template is archived, and gets no new platforms. Use the templatefile() function."
        }
        Cause::LockMismatch if around.before.contains(cures::OWN_ADDRESS) => {
            cures::FOR_OWN_CHECKSUM
        }
        Cause::PackageMissing if around.before.contains(cures::OWN_ADDRESS) => {
            cures::FOR_OWN_ABSENCE
        }
        Cause::PackageMissing if says(&["previously-selected"]) => {
            "Restore that version to its registry or mirror, or move on with `terraform init -upgrade`."
        }
        Cause::PackageMissing if says(&["terraform.local"]) => {
            "No registry has this provider. Put it in ~/.terraform.d/plugins, as its instructions say."
        }
        Cause::TruncatedBinary if says(&["archive has"]) => {
            "Run `terraform init` again. If it fails again, the zip on the registry or mirror is damaged, or a proxy changes it."
        }
        Cause::StdoutNoise if says(&["usage: terraform", "usage: tofu"]) => {
            "The provider's file is a copy of Terraform itself. Install the real provider in its place."
        }
        Cause::PackageMissing if around.all.contains("development overrides") => {
            "Build the provider into the directory that dev_overrides names, or remove that entry from the CLI configuration."
        }
        Cause::ResourceLimit if says(&["open files", "descriptors", "emfile"]) => {
            "Raise the limit on open files with `ulimit -n 4096`, or lower -parallelism."
        }
        Cause::ResourceLimit if says(&["argument list", "e2big"]) => {
            "The arguments and the environment are past the system's limit. Pass large values in a file."
        }
        Cause::ResourceLimit if says(&["unavailable", "thread", "fork", "eagain"]) => {
            "Raise the limit on processes with `ulimit -u`, or the container's pids limit, or lower -parallelism."
        }
        Cause::BlockedByPolicy if says(&["running scripts", "digitally signed"]) => {
            "Sign the script, or have PowerShell's execution policy allow it."
        }
        Cause::StartFailed if says(&["name is invalid", "too long"]) => {
            "The path may be too long. Work in a shorter directory, or set TF_DATA_DIR to one."
        }
        _ => return None,
    })
}
