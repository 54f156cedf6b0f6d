//! What the programs print, the most telling first. A space stands for any white space, and case is ignored.

use regex::Captures;

use crate::Cause::{
    self, CommandMissing, CrlfShebang, ExecBitMissing, LambdaResent, LibcTooOld, LibraryMissing,
    LoaderMissing, LoaderStub, LockMismatch, NestedPluginAbsent, NoexecMount, NotABinary,
    OutOfMemory, PackageMissing, PlatformUnavailable, PluginCrash, ProtocolMismatch, Rosetta,
    SocketPathTooLong, SsmAgentOffline, SsmPluginMissing, StdoutNoise, SymbolMissing, TextFileBusy,
    TmpdirUnusable, TruncatedBinary, WaitingForInput, WrongPlatform,
};

/// A message to look for, and what it means.
pub(super) struct Rule {
    pub pattern: &'static str,
    pub sign: Sign,
    /// Decides whether a match counts, given the match and the text around it.
    pub confirm: fn(&Captures<'_>, &str) -> bool,
}

/// What a message says about the cause.
pub(super) enum Sign {
    Proves(Cause),
    /// The possible causes, with the likeliest first.
    Suggests(&'static [Cause]),
}

const fn proves(pattern: &'static str, cause: Cause) -> Rule {
    Rule {
        pattern,
        sign: Sign::Proves(cause),
        confirm: |_, _| true,
    }
}

const fn suggests(pattern: &'static str, causes: &'static [Cause]) -> Rule {
    Rule {
        pattern,
        sign: Sign::Suggests(causes),
        confirm: |_, _| true,
    }
}

/// The causes that make a provider exit before its handshake.
const SILENT_EXIT: &[Cause] = &[
    LibraryMissing,
    LibcTooOld,
    SymbolMissing,
    TruncatedBinary,
    SocketPathTooLong,
    TmpdirUnusable,
    OutOfMemory,
    LoaderStub,
];

/// All rules, with the most telling first.
pub(super) const RULES: &[Rule] = &[
    proves(
        r"version [`'\x22](GLIBC|GLIBCXX|CXXABI)_[0-9a-z_.]+['\x22] not found",
        LibcTooOld,
    ),
    proves(
        r"error while loading shared libraries: [!-~]+ cannot open|Error loading shared library [!-~]+|Library not loaded: [!-~]+",
        LibraryMissing,
    ),
    proves(
        r"Error relocating [!-~]+ [!-~]+ symbol not found|symbol lookup error: [!-~]+ undefined symbol",
        SymbolMissing,
    ),
    proves(
        r"NixOS cannot run dynamically linked|Could not start dynamically linked executable|nix\.dev/permalink/stub-ld",
        LoaderStub,
    ),
    proves(
        r"(\^M|\r|\\r)['\x22]?: (bad interpreter|No such file or directory|command not found|not found)",
        CrlfShebang,
    ),
    proves(r"text file busy|ETXTBSY", TextFileBusy),
    proves(r"bad CPU type in executable", WrongPlatform),
    proves(
        r"listen unix [!-~]+ bind: invalid argument",
        SocketPathTooLong,
    ),
    proves(
        r"plugin init error.{1,200}(no such file or directory|permission denied|read-only file system|not a directory)",
        TmpdirUnusable,
    ),
    proves(
        r"incompatible API version with plugin|plugin message: [0-9]+\|(unix|tcp)\||incompatible core API version",
        ProtocolMismatch,
    ),
    proves(
        r"rosetta error: failed to open elf|qemu[!-~]*: Could not open '/lib[!-~]+",
        LoaderMissing,
    ),
    Rule {
        confirm: |_, around| !around.contains("failed to open elf"),
        ..proves(
            r"rosetta error|assertion failed \[[!-~]+\]: failed to decode instruction|StateRecovery\.cpp|ThreadContextRegisterState\.cpp",
            Rosetta,
        )
    },
    proves(
        r"(doesn't|does not) match any of the checksums",
        LockMismatch,
    ),
    proves(
        r"does not have a package available for your current platform|is not available for [a-z]+_(arm|amd)64",
        PlatformUnavailable,
    ),
    proves(
        r"there is no package for [!-~]+ [!-~]+ cached in",
        PackageMissing,
    ),
    proves(r"configuring kms: plugin is nil", NestedPluginAbsent),
    proves(
        r"SessionManagerPlugin is not found|session-manager-plugin\x22?: (executable file|command) not found",
        SsmPluginMissing,
    ),
    proves(
        r"fatal error: (runtime: )?out of memory|(runtime|fork/exec [!-~]+): cannot allocate memory|Out of memory: Killed process",
        OutOfMemory,
    ),
    Rule {
        confirm: |found, _| !found[0].contains("session-manager-plugin"),
        ..proves(
            r"exec: \x22[^\x22\n]+\x22: executable file not found|exit status 127\. Output:[\x00-\x7f]{0,300}? [a-z0-9_.+-]+: (command )?not found",
            CommandMissing,
        )
    },
    Rule {
        confirm: |_, around| around.contains("/invocations"),
        ..proves(r"http\.resend_count[\x22=:\x20]+[1-9][0-9]*", LambdaResent)
    },
    Rule {
        confirm: |found, around| is_stray_text(found, around) && !found["gap"].contains('\n'),
        ..proves(
            r"Unrecognized remote plugin message:(?<gap>[\x20\t\n]*)(?<text>[!-~][^\n]*)",
            StdoutNoise,
        )
    },
    // The next line may start with some wrapper's own words.
    Rule {
        confirm: is_stray_text,
        ..suggests(
            r"Unrecognized remote plugin message:(?<gap>[\x20\t\n]*)(?<text>[!-~][^\n]*)",
            &[StdoutNoise],
        )
    },
    proves(
        r"Stack trace from the [!-~]+ plugin|The [!-~]+ plugin crashed",
        PluginCrash,
    ),
    suggests(
        r"fork/exec (?<file>[^:\n]+): no such file or directory|cannot execute: required file not found",
        &[LoaderMissing, CrlfShebang, PackageMissing],
    ),
    suggests(
        r"fork/exec (?<file>[^\n]+): (exec format error|malformed Mach-o|%1 is not a valid Win32)|cannot execute binary file",
        &[WrongPlatform, NotABinary],
    ),
    suggests(
        r"fork/exec (?<file>[^:\n]+): (permission denied|operation not permitted)",
        &[ExecBitMissing, NoexecMount, TruncatedBinary],
    ),
    // dash says this of a script that is there, when its interpreter is not.
    suggests(
        r"exit status 127\. Output:[\x00-\x7f]{0,300}? (?<file>[!-~]*/[!-9;-~]+): not found",
        &[CrlfShebang, CommandMissing, LoaderMissing],
    ),
    suggests(
        r"still not detected in the target directory|could not find executable file starting with",
        &[PackageMissing],
    ),
    suggests(r"TargetNotConnected", &[SsmAgentOffline]),
    suggests(
        r"when calling the TerminateSession operation",
        &[SsmPluginMissing],
    ),
    suggests(r"signal: killed|OOMKilled", &[OutOfMemory]),
    suggests(
        r"signal: (segmentation fault|bus error)",
        &[TruncatedBinary, PluginCrash],
    ),
    Rule {
        confirm: |found, around| {
            found.name("text").is_none()
                || !is_stray_text(found, around) && !found["text"].contains('|')
        },
        ..suggests(
            r"Unrecognized remote plugin message:(?<gap>[\x20\t\n]*)(?<text>[!-~][^\n]*)?|plugin exited before we could connect",
            SILENT_EXIT,
        )
    },
    Rule {
        confirm: |_, around| around.contains("darwin"),
        ..suggests(r"timeout while waiting for plugin to start", &[Rosetta])
    },
    suggests(
        r"timeout while waiting for plugin to start",
        &[OutOfMemory, Rosetta],
    ),
    suggests(
        r"Plugin did not respond|goroutine [0-9]+ \[running\]",
        &[PluginCrash, OutOfMemory],
    ),
    suggests(
        r"Enter a value:[\x20\n]+((Error: )?The operation was cancel|Terminated|ERROR: Job failed|Interrupt received)",
        &[WaitingForInput],
    ),
];

/// Whether what follows "plugin message:" came from the plugin, and is no handshake.
fn is_stray_text(found: &Captures<'_>, around: &str) -> bool {
    let text = &found["text"];
    let is_terraforms = [
        "Failed to read any",
        "This usually",
        "Error:",
        "Additional notes",
    ]
    .iter()
    .any(|start| text.starts_with(start) || start.starts_with(text.trim_end()));
    let is_handshake = text.starts_with(|c: char| c.is_ascii_digit()) && text.contains('|');
    !is_terraforms
        && !around.contains("Failed to read any")
        && !is_handshake
        && found["gap"].matches('\n').count() < 2
        && text.contains(char::is_alphanumeric)
}
