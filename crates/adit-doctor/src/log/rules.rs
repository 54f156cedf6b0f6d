//! What the programs print, the most telling first. A space stands for any white space, and case is ignored.

use regex::Captures;

use super::launch::Launcher;
use crate::Cause::{
    self, BlockedByPolicy, CommandMissing, CrlfShebang, ExecBitMissing, LambdaResent, LibcTooOld,
    LibraryMissing, LoaderMissing, LoaderStub, LockMismatch, NestedPluginAbsent, NoexecMount,
    OutOfMemory, PackageMissing, PlatformUnavailable, PluginCrash, ProtocolMismatch, ResourceLimit,
    Rosetta, SocketPathTooLong, SsmAgentOffline, SsmPluginMissing, StartFailed, StdoutNoise,
    SymbolMissing, TextFileBusy, TmpdirUnusable, TruncatedBinary, WaitingForInput,
    WorkingDirUnusable, WrongPlatform,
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
    /// The same, for a message so vague that it counts only where the log has no other.
    Hints(&'static [Cause]),
    /// A launcher names a `file`. The system's error is in `reason`, or else follows the match.
    Launch(Launcher),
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

const fn hints(pattern: &'static str, causes: &'static [Cause]) -> Rule {
    Rule {
        sign: Sign::Hints(causes),
        ..suggests(pattern, causes)
    }
}

const fn launch(pattern: &'static str, launcher: Launcher) -> Rule {
    Rule {
        sign: Sign::Launch(launcher),
        ..suggests(pattern, &[])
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
    BlockedByPolicy,
];

/// cmd's and PowerShell's words for a command that they cannot find.
const NOT_RECOGNIZED: &str = r"'(?<file>[^'\n]+)' is not recognized as (an internal or external command|(the|a) name of a cmdlet)";

/// All rules, with the most telling first.
pub(super) const RULES: &[Rule] = &[
    proves(
        r"version [`'\x22](GLIBC|GLIBCXX|CXXABI)_[0-9a-z_.]+['\x22] not found",
        LibcTooOld,
    ),
    // glibc's loader, musl's, and then both from dlopen.
    launch(
        r"error while loading shared libraries: (?<file>[!-9;-~]+): (cannot open shared object file: )?",
        Launcher::Loader,
    ),
    launch(
        r"Error loading shared library (?<file>[!-9;-~]+): ",
        Launcher::Loader,
    ),
    launch(
        r"(?<file>[!#-&*-9;-~]+\.so[0-9.]*): (cannot open shared object file: |(?<reason>failed to map segment|wrong ELF class|invalid ELF header|file too short))",
        Launcher::Loader,
    ),
    proves(r"Library not loaded: (?<file>[!-~]+)", LibraryMissing),
    // Windows' STATUS_DLL_NOT_FOUND, and STATUS_ENTRYPOINT_NOT_FOUND.
    proves(
        r"exit (status|code) (0xc000013[59]|3221225781)|The specified module could not be found",
        LibraryMissing,
    ),
    proves(
        r"Error relocating [!-~]+ [!-~]+ symbol not found|symbol lookup error: [!-~]+ undefined symbol|dyld[!-~]* Symbol not found: [!-~]+",
        SymbolMissing,
    ),
    proves(
        r"NixOS cannot run dynamically linked|Could not start dynamically linked executable|nix\.dev/permalink/stub-ld",
        LoaderStub,
    ),
    proves(
        r"(\^M|\r|\\r)['\x22’]?: (bad interpreter|No such file or directory|command not found|not found|invalid option)",
        CrlfShebang,
    ),
    // A shell that was handed the script takes the carriage return for a part of `set -e` or `do`.
    proves(
        r"illegal option -(\^M|\r|\n)|unexpected token `\$'[!-~]*\\r'",
        CrlfShebang,
    ),
    Rule {
        confirm: |_, around| {
            around.contains("Error running command") || around.contains("External Program")
        },
        ..proves(
            r"chdir [^\n]+(\n[^:\n]+)?: (no such file or directory|not a directory|permission denied|The system cannot find the)",
            WorkingDirUnusable,
        )
    },
    // A terminal, or Terraform's prefix, breaks the line at the carriage return.
    proves(
        r"(env: ['‘]?[a-z0-9.]+|/bin/[a-z]+)\n([^\n]{0,200}-exec\): )?['’]?: (No such file or directory|bad interpreter)",
        CrlfShebang,
    ),
    launch(
        r"fork/exec (?<file>([a-z]:)?[^:\n]+(\n[^:\n]+)?): ",
        Launcher::Go,
    ),
    launch(r"exec: \x22(?<file>[^\x22\n]+)\x22: ", Launcher::Search),
    launch(
        r"exec: executable (?<file>[!-~]+) (?<reason>not found)",
        Launcher::Search,
    ),
    // Terraform reads a provider for its checksum just before it starts it.
    launch(
        r"open (?<file>([a-z]:)?[^:\n]*terraform-provider-[!-9;-~]+\.exe): (?<reason>Access is denied|The process cannot access the file)",
        Launcher::Search,
    ),
    // A container's first process.
    launch(r"(?m:^)exec (?<file>/[!-9;-~]+): ", Launcher::Search),
    // coreutils and busybox. Their quotes depend on the locale.
    launch(
        r"(?-u:\b)(env|nohup|timeout|setsid|xargs|sudo): (failed to run command |failed to execute |unable to execute |can't execute )?['‘]?(?<file>[!-&(-9;-~]+)['’]?: ",
        Launcher::Search,
    ),
    launch(
        r"spawn(Sync)? (?<file>[!-~]+) (?<reason>E[a-z2]{3,6})(?-u:\b)",
        Launcher::Search,
    ),
    launch(
        r"\[Errno [0-9]+\] (?<reason>Exec format error): '(?<file>[^'\n]+)'",
        Launcher::Search,
    ),
    launch(
        r"(?<file>[!-9;-~]+): [!-9;-~]+: bad interpreter: ",
        Launcher::Interpreter,
    ),
    // dash, bash and busybox, under their own name or a script's.
    launch(
        r"((?-u:\b)(ba|da|a|k)?sh(: (line )?[0-9]+)?|: (line )?[0-9]+): (exec: |eval: )?(?<file>[!-9;-~]+): ",
        Launcher::Shell,
    ),
    launch(
        r"zsh(:[0-9]+)?: (?<reason>command not found|no such file or directory|permission denied|exec format error): (?<file>[!-~]+)",
        Launcher::Shell,
    ),
    // cmd takes a slash for the start of an option, so it names only the start of a script's path.
    Rule {
        confirm: is_unix_script,
        ..suggests(NOT_RECOGNIZED, &[WrongPlatform, CommandMissing])
    },
    Rule {
        confirm: |found, around| !is_unix_script(found, around),
        ..proves(NOT_RECOGNIZED, CommandMissing)
    },
    proves(r"text file busy|ETXTBSY", TextFileBusy),
    proves(
        r"bad CPU type in executable|but is an incompatible architecture|mach-o, but wrong architecture",
        WrongPlatform,
    ),
    proves(
        r"(pipe2?|socket|accept4?|dup[23]?|open [!-~]+): too many open files|failed to create new OS thread|pthread_create failed: Resource temporarily unavailable|fork: (retry: )?Resource temporarily unavailable|sh: ([0-9]+: )?(cannot|can't) fork",
        ResourceLimit,
    ),
    proves(
        r"blocked by group policy|Application Control policy has blocked|file contains a virus|running scripts is disabled|is not digitally signed|the developer cannot be verified|disallowed by system policy",
        BlockedByPolicy,
    ),
    proves(
        r"listen unix [!-~]+ bind: invalid argument",
        SocketPathTooLong,
    ),
    proves(
        r"plugin init error.{1,200}(no such file or directory|permission denied|read-only file system|not a directory)",
        TmpdirUnusable,
    ),
    Rule {
        confirm: |_, around| !around.contains("too many open files"),
        ..proves(
            r"failed to (open|create) temporary (file|dir)",
            TmpdirUnusable,
        )
    },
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
    // Rosetta words all of its assertions in this way.
    Rule {
        confirm: |_, around| around.contains("darwin_amd64") || around.contains("arm address"),
        ..proves(r"assertion failed \[[^\n]+\]: [^\n]+", Rosetta)
    },
    proves(
        r"(doesn't|does not) match any of the checksums",
        LockMismatch,
    ),
    proves(
        r"does not have a package available for your current platform(, [a-z]+_[a-z0-9]+)?|is not available for [a-z]+_(arm|amd|386)(64)?",
        PlatformUnavailable,
    ),
    proves(
        r"there is no package for [!-~]+ [!-~]+ cached in|is no longer present in the target directory",
        PackageMissing,
    ),
    // That host is only a name for providers that are installed by hand.
    proves(
        r"could not connect to terraform\.local|the previously-selected version [!-~]+ is no longer available",
        PackageMissing,
    ),
    suggests(r"archive has incorrect checksum", &[TruncatedBinary]),
    proves(r"configuring kms: plugin is nil", NestedPluginAbsent),
    proves(
        r"SessionManagerPlugin is not found|session-manager-plugin\x22?: (executable file|command) not found",
        SsmPluginMissing,
    ),
    proves(
        r"fatal error: (runtime: )?out of memory|runtime: cannot allocate memory|Out of memory: Killed process",
        OutOfMemory,
    ),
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
        r"can't find external program \x22(?<file>[^\x22\n]+)\x22",
        &[CommandMissing, ExecBitMissing],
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
    suggests(
        r"signal: killed|OOMKilled|exit status 137(?-u:\b)",
        &[OutOfMemory],
    ),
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
        r"timeout while waiting for plugin to start|authentication handshake failed: context deadline exceeded",
        &[OutOfMemory, BlockedByPolicy, Rosetta],
    ),
    suggests(
        r"Plugin did not respond|goroutine [0-9]+ \[running\]",
        &[PluginCrash, OutOfMemory],
    ),
    suggests(
        r"Enter a value:[\x20\n]+((Error: )?The operation was cancel|Terminated|ERROR: Job failed|Interrupt received)",
        &[WaitingForInput],
    ),
    hints(
        r"External Program Lookup Failed",
        &[CommandMissing, ExecBitMissing],
    ),
    hints(
        r"exit(ed with)? (status|code):? (127|9009)(?-u:\b)",
        &[CommandMissing, CrlfShebang, LoaderMissing, LibraryMissing],
    ),
    hints(
        r"exit(ed with)? (status|code):? 126(?-u:\b)",
        &[ExecBitMissing, WrongPlatform, NoexecMount],
    ),
    hints(
        r"obtain schema: (unavailable|unknown) provider|Required plugins are not installed",
        &[PackageMissing],
    ),
    hints(
        r"failed to instantiate provider[^\n]*|Failed to load plugin schemas|Could not load plugin|failed to (start|launch) plugin[^\n]*",
        &[StartFailed],
    ),
];

/// Whether cmd was handed the path of a Unix script.
fn is_unix_script(found: &Captures<'_>, around: &str) -> bool {
    script_starting_with(&found["file"], around).is_some()
}

/// Returns the path of a Unix script in `around`, of which cmd has named only the first part.
pub(super) fn script_starting_with<'a>(part: &str, around: &'a str) -> Option<&'a str> {
    let start = format!("{part}/");
    let mut words = around.split(|c: char| c.is_whitespace() || c == '\'' || c == '"');
    words.find(|word| word.contains(&start) && word.contains(".sh"))
}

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
