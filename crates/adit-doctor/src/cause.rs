//! The causes, each with its usual cure.

use serde::{Serialize, Serializer};

macro_rules! causes {
    ($($variant:ident $id:literal $source:ident: $meaning:literal, $proof:literal, $fix:literal;)*) => {
        /// A reason why a plugin does not start, or a run goes wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause {
            $(#[doc = $meaning] $variant,)*
        }

        impl Cause {
            /// Every cause, in the order of the manual.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Returns its id, what it means, how to tell it from others, and the usual fix.
            pub fn describe(self) -> [&'static str; 4] {
                match self {
                    $(Self::$variant => [$id, $meaning, $proof, $fix],)*
                }
            }

            /// Returns whether examining the files proves it or rules it out. That is not so for TMPDIR,
            /// since the run that failed may have had another.
            pub(crate) fn shows_in_files(self) -> bool {
                match self {
                    $(Self::$variant => stringify!($source) == "files",)*
                }
            }
        }
    };
}

causes! {
    LoaderMissing "loader-missing" files: "The program needs a loader or interpreter that this system lacks.",
        "The file exists, and the loader that `file` names for it, or for a plugin inside it, does not.",
        "Use a glibc image, add gcompat on Alpine, or take a static build.";
    LoaderStub "loader-stub" files: "NixOS has a stub where the loader would be.",
        "The loader's path leads to stub-ld in the Nix store.",
        "Set `programs.nix-ld.enable = true;`, or take the provider from nixpkgs.";
    LibraryMissing "library-missing" files: "A shared library is missing.",
        "With TF_LOG=debug the log names it.",
        "Install the package that has the library.";
    LibcTooOld "libc-too-old" files: "The system's C library is older than the one that the program was built on.",
        "With TF_LOG=debug the log says that a GLIBC version was not found.",
        "Use a newer image, or a release of the provider that is static.";
    SymbolMissing "symbol-missing" files: "The program was built for glibc, and musl lacks a function that it uses.",
        "With TF_LOG=debug the log says `Error relocating`.",
        "Add gcompat, or use a glibc image.";
    WrongPlatform "wrong-platform" files: "The program is for another operating system or processor.",
        "`file` names another platform than `uname -sm`.",
        "Install the package for this platform: delete .terraform and run `terraform init` here.";
    NotABinary "not-a-binary" files: "The file is not a program.",
        "`file` calls it empty, HTML, a zip or text.",
        "Download it again, unpack it, or run `git lfs pull`.";
    TruncatedBinary "truncated-binary" files: "The file is cut short, or a part of it has become zeros.",
        "Its size or its checksum is not that of the released file.",
        "Delete it, from any plugin cache too, and run `terraform init` again.";
    ExecBitMissing "exec-bit-missing" files: "The file has lost its execute bit, as files do in CI artifacts.",
        "`ls -l` shows no x.",
        "Run `adit doctor --fix`, or chmod +x. The lock file ignores modes.";
    NoexecMount "noexec-mount" files: "The file is on a file system that is mounted noexec.",
        "Its mode is fine, and `findmnt -T FILE` lists noexec.",
        "Point TF_DATA_DIR and TF_PLUGIN_CACHE_DIR at another file system. For a nested plugin, change TMPDIR.";
    TextFileBusy "text-file-busy" files: "One process is writing the file while another runs it.",
        "Two runs share a plugin cache.",
        "Run `terraform init` for one module at a time, or give each its own TF_PLUGIN_CACHE_DIR.";
    CrlfShebang "crlf-shebang" files: "The script has Windows line endings.",
        "Its first line ends in a carriage return.",
        "Convert it with dos2unix, and add `*.sh text eol=lf` to .gitattributes.";
    CommandMissing "command-missing" other: "A command does not exist, or is not on PATH.",
        "`command -v` does not find it.",
        "Install it, or name another interpreter.";
    WorkingDirUnusable "working-dir-unusable" other: "The directory in which the command was to run is missing or cannot be entered.",
        "The log says `chdir`, and names the directory.",
        "Create the directory first, or correct `working_dir`. A relative path starts where Terraform runs, so use path.module.";
    SocketPathTooLong "socket-path-too-long" other: "TMPDIR is too long for the plugin's socket.",
        "TMPDIR has more than 90 bytes.",
        "export PLUGIN_UNIX_SOCKET_DIR=/tmp";
    TmpdirUnusable "tmpdir-unusable" other: "The temporary directory is missing or cannot be written.",
        "`mktemp` fails.",
        "Create it, or set TMPDIR to a directory that can be written.";
    StdoutNoise "stdout-noise" other: "The plugin printed something before its handshake.",
        "The stray text follows `plugin message:`.",
        "Have the plugin, or the script around it, print to stderr.";
    ProtocolMismatch "protocol-mismatch" other: "The provider and Terraform speak different protocol versions.",
        "The log names both. A file name that ends in _x4 is for Terraform 0.11.",
        "Take a release of the provider that is for this version of Terraform.";
    OutOfMemory "out-of-memory" other: "The plugin ran out of memory.",
        "oom_kill rises in /sys/fs/cgroup/memory.events. `signal: killed` alone is no proof: Terraform also kills a plugin that is slow to start.",
        "Give the job more memory, or use fewer provider aliases.";
    ResourceLimit "resource-limit" other: "A limit on open files, processes or the size of arguments was reached.",
        "`ulimit -a` shows the limits, and /sys/fs/cgroup/pids.max a container's.",
        "Raise the limit with `ulimit -n` or `ulimit -u`, or lower -parallelism.";
    BlockedByPolicy "blocked-by-policy" other: "A group policy or security software stops or stalls the program.",
        "The log of the antivirus, AppLocker, SELinux or fapolicyd names the file.",
        "Have the program allowed in that policy or security software. For providers, TF_PLUGIN_CACHE_DIR gives them one folder to allow.";
    PluginCrash "plugin-crash" other: "The provider crashed.",
        "The log has `panic:` and a stack trace.",
        "Try another version of the provider, and report the trace to its makers.";
    Rosetta "rosetta" other: "An Intel provider is misbehaving under Rosetta on an Apple processor.",
        "`terraform version` says darwin_amd64 on an arm64 Mac.",
        "Install the arm64 Terraform and run `terraform init` again. Meanwhile: export GODEBUG=asyncpreemptoff=1";
    LockMismatch "lock-mismatch" files: "The package matches none of the lock file's checksums.",
        "The lock file was made on another platform, or the package has changed.",
        "Run `terraform providers lock -platform=…` for each platform. If the bytes are damaged, delete the package and run `terraform init`.";
    PlatformUnavailable "platform-unavailable" other: "The provider has no package for this platform.",
        "The registry or mirror lists only others.",
        "Take a newer version, mirror this platform too, or replace the provider.";
    PackageMissing "package-missing" files: "A provider in the lock file is not installed.",
        "Its directory under .terraform is absent, or is a link to a cache that is gone.",
        "Restore the plugin cache, or run `terraform init` again.";
    NestedPluginAbsent "nested-plugin-absent" other: "The provider was built without the plugins that belong inside it.",
        "It is the Boundary provider 1.0.7 or 1.3.0.",
        "Take another version of the provider.";
    SsmPluginMissing "ssm-plugin-missing" other: "session-manager-plugin is not on PATH.",
        "`command -v session-manager-plugin` finds nothing.",
        "Run `adit install --plugin DIR` with a DIR that is on PATH, or install AWS's plugin.";
    SsmAgentOffline "ssm-agent-offline" other: "Session Manager has no connection to the instance.",
        "A wrong instance id, region or account gives the same error.",
        "Run `adit doctor --target INSTANCE`.";
    PipeHeld "pipe-held" other: "A background process holds local-exec's output, so Terraform waits for it.",
        "Run `adit doctor --hang` while it hangs.",
        "Start it with `>/dev/null 2>&1 </dev/null &`. For a tunnel, use `adit tunnel --detach`.";
    WaitingForInput "waiting-for-input" other: "Terraform is waiting for someone to type a value.",
        "Its last output is `Enter a value:`.",
        "Give -input=false, and set the variable or -auto-approve.";
    LongWait "long-wait" other: "A resource has been running for ten minutes or more, and may be stuck.",
        "Run `adit doctor --hang` while it waits. Databases and clusters often do take this long.",
        "Look for a prompt in its script, such as that of sudo, ssh or apt, and give that command its non-interactive flag. `adit doctor --hang` finds a leftover process.";
    LambdaResent "lambda-resent" other: "The AWS provider sent a Lambda call again.",
        "The debug log has http.resend_count on an invocation.",
        "Use adit_lambda_invocation, or make the function safe to repeat.";
    StartFailed "start-failed" other: "A program did not start, for a reason that adit does not know.",
        "The log says that it did not start, and nothing in the log fits another cause.",
        "Run again with TF_LOG=debug and give that log to `adit doctor --log`, run `adit doctor` where it fails, and start the program by hand to see its own error.";
}

impl Cause {
    /// Returns the name by which JSON and the manual know it.
    pub fn id(self) -> &'static str {
        self.describe()[0]
    }

    /// Returns one sentence that says what is wrong.
    pub fn meaning(self) -> &'static str {
        self.describe()[1]
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id())
    }
}
