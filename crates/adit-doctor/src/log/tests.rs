use super::*;

const WRAPPED: &str = "Error: Failed to load plugin schemas\n\nfork/exec\n/plugins/terraform-provider-x: text\nfile busy..\n";

fn causes(log: impl AsRef<[u8]>) -> Vec<&'static str> {
    read_log(log.as_ref())
        .unwrap()
        .findings
        .iter()
        .map(|finding| finding.cause.id())
        .collect()
}

#[test]
fn a_message_is_found_however_it_was_pasted() {
    let each_line = |before: &str, after: &str| {
        WRAPPED
            .lines()
            .map(|line| [before, line, after].concat())
            .collect::<String>()
    };
    let windows = each_line("│ ", "\r\n");
    let forms = [
        each_line("\x1b[31m│\x1b[0m \x1b[0m", "\x1b[0m\n").into_bytes(),
        each_line("build\tapply\t2026-01-02T03:04:05.6789012Z │ ", "\n").into_bytes(),
        each_line("[2026-01-02T03:04:05.678Z] ", "\n").into_bytes(),
        each_line("03:04:05.678 STDERR [db] terraform: ", "\n").into_bytes(),
        each_line("runner_1  | Γöé ", "\n").into_bytes(),
        each_line("> ", "\n").into_bytes(),
        each_line("", "\r").into_bytes(),
        WRAPPED.replace(' ', "\u{a0}").into_bytes(),
        serde_json::json!({"@message": each_line("\x1b[31m", "\n")})
            .to_string()
            .into_bytes(),
        format!("\u{feff}{windows}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        format!("\u{feff}{WRAPPED}")
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect(),
        format!("\u{feff}{windows}").into_bytes(),
        [&[0; 5000], WRAPPED.as_bytes()].concat(),
        [b"\xff\xe2\x94", windows.as_bytes()].concat(),
    ];
    for form in forms {
        assert_eq!(causes(&form), ["text-file-busy"], "{}", form.escape_ascii());
    }
}

#[test]
fn any_wrappers_prefix_is_learnt_from_the_log() {
    let silent = "Error: Failed\n\nUnrecognized remote plugin\nmessage: \n\nThis usually means\n";
    for prefix in [
        "2026-01-02T03:04:0N.1Z 01E ",
        "#12 N.456 ",
        "TestDb 2026-01-02T03:04:0NZ logger.go:66: │ ",
        "[db] ",
        "[pod/run-x7/main] ",
        "Jan 02 03:04:0N host runner[77]: ",
    ] {
        let wrapped = |log: &str| -> String {
            let lines = log.split_inclusive('\n').enumerate();
            lines
                .flat_map(|(n, line)| [prefix.replace('N', &(n * 4).to_string()), line.to_owned()])
                .collect()
        };
        assert_eq!(causes(wrapped(WRAPPED)), ["text-file-busy"], "{prefix}");
        assert_eq!(causes(wrapped(silent)), causes(silent), "{prefix}");
    }
}

#[test]
fn what_is_no_log_is_refused() {
    for bytes in [&b""[..], b"\x1f\x8b\x08\0", b"PK\x03\x04"] {
        assert!(read_log(bytes).is_err());
    }
}

#[test]
fn utf16_without_a_mark_is_refused_by_name() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let log = format!("╷\n│ {WRAPPED}");
        let bytes: Vec<u8> = log.encode_utf16().flat_map(to_bytes).collect();
        let error = read_log(&bytes[..]).unwrap_err().to_string();
        assert!(error.contains("without a byte-order mark"), "{error}");
    }
}

#[test]
fn a_stalled_resource_is_named_in_full() {
    let log = "m.a[\"x y\"]: Provisioning with 'local-exec'...\nm.b[\"z\"]: Creation complete\nm.a[\"x y\"]: Still creating...\n";
    let report = read_log(log.as_bytes()).unwrap();
    assert!(report.findings[0].evidence.starts_with("m.a[\"x y\"] runs"));
}

#[test]
fn a_message_is_found_wherever_a_piece_ends() {
    for padding in (clean::PIECE_LENGTH - WRAPPED.len()..clean::PIECE_LENGTH + 3).step_by(7) {
        assert_eq!(
            causes(format!("{}\n{WRAPPED}", "é".repeat(padding / 2))),
            ["text-file-busy"]
        );
    }
}

#[test]
fn specific_words_settle_general_ones_and_a_healthy_log_says_nothing() {
    let silent = "Unrecognized remote plugin\nmessage: \nFailed to read any lines from plugin's stdout\nThis usually means\n  the plugin was not compiled for this architecture";
    let local_exec =
        "a.b: Provisioning with 'local-exec'...\na.b: Still creating... [10s elapsed]\n";
    assert_eq!(causes(silent).len(), 8);
    for (log, expected) in [
        (
            format!("Error relocating /x: __res_search: symbol not found\n{silent}"),
            &["symbol-missing"][..],
        ),
        (
            silent.replace("Failed to read any lines from plugin's stdout", "hello"),
            &["stdout-noise"],
        ),
        (
            "fork/exec /x/terraform-provider-x: permission denied".into(),
            &[
                "exec-bit-missing",
                "noexec-mount",
                "truncated-binary",
                "blocked-by-policy",
            ],
        ),
        ("error=\"signal: killed\"".into(), &["out-of-memory"]),
        (local_exec.into(), &["pipe-held"]),
        (
            "  + description = \"text file busy, OOMKilled\"".into(),
            &[],
        ),
        (
            "exit status 127. Output: /bin/sh: 1: jq:\nnot\nfound".into(),
            &["command-missing"],
        ),
        (
            "exit status 127. Output: /bin/sh: 1: ./run.sh: not found".into(),
            &["crlf-shebang", "command-missing", "loader-missing"],
        ),
        (
            "rosetta error: failed to open elf at /lib64/ld-linux-x86-64.so.2".into(),
            &["loader-missing"],
        ),
        (
            "qemu-x86_64: Could not open '/lib64/ld-linux-x86-64.so.2'".into(),
            &["loader-missing"],
        ),
        (
            "fork/exec /x: cannot allocate memory".into(),
            &["out-of-memory"],
        ),
        (
            "Enter a value: \n##[error]The operation was canceled.".into(),
            &["waiting-for-input"],
        ),
        (
            "timeout while waiting for plugin to start".into(),
            &["out-of-memory", "blocked-by-policy", "rosetta"],
        ),
        (
            "darwin_amd64: timeout while waiting for plugin to start".into(),
            &["rosetta", "out-of-memory", "blocked-by-policy"],
        ),
        (
            format!(
                "{local_exec}a.b: Creation complete after 12s\n  Enter a value: yes\nopen x.tf: no such file or directory"
            ),
            &[],
        ),
        ("http.url=https://s3.test http.resend_count=2".into(), &[]),
    ] {
        assert_eq!(causes(&log), expected, "{log}");
    }
}

/// Each line has the causes in their order, words that the first finding's JSON must hold, and a
/// log in which `¶` ends a line. These are the systems that the tests cannot provoke.
const WORDINGS: &str = r#"
blocked-by-policy | AppLocker | fork/exec C:\a b\terraform-provider-x.exe: This program is¶blocked by group policy.
blocked-by-policy | "proved" | fork/exec terraform-provider-x.exe: An Application Control policy has blocked this file.
blocked-by-policy | "possible" | fork/exec .terraform\terraform-provider-x.exe: Access is denied.
blocked-by-policy | virus | open x.exe: Operation did not complete successfully because the¶file contains a virus
blocked-by-policy | execution policy | run.ps1 cannot be loaded because running scripts is disabled on this system.
blocked-by-policy out-of-memory | antivirus | on windows_amd64¶timeout while waiting for plugin to start
blocked-by-policy noexec-mount exec-bit-missing | quarantine | fork/exec darwin_arm64/terraform-provider-x: operation not permitted
text-file-busy blocked-by-policy | "provider" | fork/exec terraform-provider-x.exe: The process cannot access the file because
out-of-memory | "proved" | fork/exec terraform-provider-x.exe: The paging file is too small for this operation to complete.
resource-limit | ulimit -n | Error: pipe: too many open files
resource-limit | ulimit -u | fork/exec /x/terraform-provider-x: resource temporarily unavailable
resource-limit | ulimit -u | runtime: failed to create new OS thread (have 8 already; errno=11)
resource-limit | ulimit -u | bash: fork: retry: Resource temporarily unavailable
wrong-platform | WSL | data.external.a¶fork/exec tools/version.sh: %1 is not a valid Win32¶application.
wrong-platform not-a-binary | terraform init | fork/exec terraform-provider-x.exe: %1 is not a valid Win32 application.
wrong-platform command-missing | interpreter | Error running command './run.sh': exit status 1. Output: '.' is not recognized as an internal or external command,¶operable program
command-missing | Install jq | 'jq' is not recognized as an internal or external command,
command-missing | Install jq | The term 'jq' is not recognized as the name of a cmdlet
command-missing | Git for Windows | exec: "/bin/bash": executable file not found in %PATH%
command-missing | Install jq | zsh:1: command not found: jq
command-missing | Install aws | getting credentials: exec: executable aws not found
command-missing | Install terraform | Error: spawn terraform ENOENT
command-missing exec-bit-missing | external-program | data.external.a: can't find external program "./a.sh"
library-missing | 0xc0000135 | plugin process exited: error="exit status 0xc0000135"
library-missing | libssl.3.dylib | dyld[71]: Library not loaded: /opt/libssl.3.dylib
wrong-platform | incompatible | dlopen(/x.so, 0x0002): tried: '/x.so' (mach-o file, but is an incompatible architecture (have
symbol-missing | Upgrade macOS | dyld: Symbol not found: _SecTrustCopyCertificateChain
platform-unavailable | 64-bit | does not have a¶package available for your current platform, windows_386.
platform-unavailable | templatefile | Provider hashicorp/template v2.2.0 does not have a package available for your current platform, darwin_arm64.
rosetta | "proved" | darwin_amd64/terraform-provider-x¶assertion failed [a().contains(b)]: no such address
tmpdir-unusable | TMPDIR | failed to open temporary file to download from https://a.test/b.zip: open /tmp/x1: read-only file system
package-missing | "proved" | selected package for a.test/b/c is no longer present in the target directory
package-missing | dev_overrides | Provider development overrides are in effect¶could not find executable file starting with
loader-missing | nested-plugin | fork/exec /tmp/12/boundary-plugin-kms-awskms-AbCdE: no such file or directory
noexec-mount blocked-by-policy | Point TMPDIR | fork/exec /tmp/12/boundary-plugin-kms-awskms-AbCdE: permission denied
wrong-platform | another version | fork/exec /tmp/py-terraform-provider123: exec format error
exec-bit-missing noexec-mount blocked-by-policy | module's source | a.b (local-exec): /bin/sh: 1: .terraform/modules/m/run.sh: Permission denied
crlf-shebang | "proved" | a.b (remote-exec): /usr/bin/env: python3¶a.b (remote-exec): : No such file or directory
blocked-by-policy | AppLocker's event log names | failed to verify checksum: open .terraform\providers\a\terraform-provider-x_v1.exe: Access is denied
blocked-by-policy | Have C: | Error running command 'x': fork/exec C:\a\pwsh.exe: Access is denied.
wrong-platform command-missing | "file":"tools/a.sh" | Error running command 'tools/a.sh -x': exit status 1. Output: 'tools' is not recognized as an internal or external command,¶operable program
wrong-platform not-a-binary | Replace /usr/bin | fork/exec /usr/bin/terraform-provider-x: exec format error
loader-missing package-missing | provider | fork/exec .terraform/providers/registry.a.test/b/x/terraform-provider-x: no such file or directory
stdout-noise | Terraform itself | Unrecognized remote plugin message: Usage: terraform [--version]
library-missing truncated-binary socket-path-too-long tmpdir-unusable out-of-memory blocked-by-policy | "file":"/p/darwin_arm64/terraform-provider-x" | Unrecognized remote plugin message: ¶This usually means¶Additional notes about plugin:¶Path: /p/darwin_arm64/terraform-provider-x
command-missing exec-bit-missing | command -v | External Program Lookup Failed¶searched based on the '%PATH%' environment variable
lock-mismatch | the same release | the cached package for terraform.local/adit/adit 0.1.0 does not match any of the checksums
package-missing | adit install | versions for provider terraform.local/adit/adit: could not connect to¶terraform.local: failed to request discovery document
package-missing | -upgrade | for provider a.test/b/c: the previously-selected version 0.1.1 is no longer available
truncated-binary | zip | Error while installing a.test/b/c v1.0.0: archive has incorrect checksum zh:12 (expected zh:34)
command-missing crlf-shebang loader-missing | Install jq | a.a (local-exec): /bin/sh: 1: jq: not found¶a.b (local-exec): /bin/sh: 1: ./s.sh: not found¶exit status 127
command-missing | separate item | Error running command 'x': fork/exec /bin/bash -c: no such file or directory
command-missing | separate item | Error running command 'x': exec: "bash -c": executable file not found in $PATH
working-dir-unusable | working_dir | Error running command 'x': chdir C:\a b: The system cannot find the file specified.
start-failed | TF_LOG=debug | failed to instantiate provider "x" to obtain schema: the moon is full
start-failed | input/output error | failed to instantiate provider "x": fork/exec /x/terraform-provider-x: input/output error
start-failed | shorter directory | fork/exec C:\terraform-provider-x.exe: The directory name is invalid.
text-file-busy resource-limit | provider-a | fork/exec /terraform-provider-a: text file busy¶fork/exec /terraform-provider-b: too many open files
long-wait | --hang | a.b: Still creating... [9m50s elapsed]¶a.b: Still creating... [1h0m10s elapsed]
long-wait | a.b has taken 12m | a.b: Still modifying... [id=x y, 12m00s elapsed]
pipe-held long-wait | --hang | a.b (local-exec): Password:¶a.b: Still creating... (30m0s elapsed)
"#;

#[test]
fn each_launcher_and_error_gets_the_causes_and_the_fix_that_fit() {
    let mut faults = Vec::new();
    for line in WORDINGS.trim().lines() {
        let [expected, words, log] = line.splitn(3, " | ").collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let log = log.replace('¶', "\n");
        let json = serde_json::to_string(&read_log(log.as_bytes()).unwrap().findings.first());
        let json = json.unwrap();
        if causes(&log).join(" ") != expected || !json.contains(words) {
            faults.push(format!("{line}\n    {:?} {json}", causes(&log)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_error_that_is_not_about_a_start_gets_no_finding() {
    for log in [
        "Error running command 'cp a b': exit status 1. Output: cp: cannot stat 'a': No such file or directory",
        "Error running command 'echo >/etc/x': exit status 1. Output: bash: line 1: /etc/x: Permission denied",
        "Error running command 'x': exit status 2. Output: /bin/sh: 1: cannot create /x: Permission denied",
        "Error: External Program Execution Failed\nProgram: ./a.sh\nError Message: bad input\nState: exit status 1",
        "getting credentials: exec: executable aws failed with exit code 255",
        "Error: creating S3 Bucket: StatusCode: 403, AccessDenied: Access is denied",
        "Error: failed to refresh: bucket: not found",
        "Error: yaml: line 3: mapping: not found",
        "Error: read tcp 10.0.0.1:443: resource temporarily unavailable",
        "Error handling -chdir option: chdir live: no such file or directory",
        "Error running command 'ls -y': exit status 1. Output: ls: illegal option -- y",
        "Error: open terraform.tfvars: permission denied",
        "Error: the API returned status 1270 and code 127001",
        "a.b: Still creating... [9m50s elapsed]",
        "a.b: Still creating... [20m0s elapsed]\na.b: Creation complete after 20m3s",
        "a.b: Still creating... [20m0s elapsed]\n│ Error: timeout\n│ \n│   with a.b,\n│   on main.tf",
    ] {
        assert_eq!(causes(log), [""; 0], "{log}");
    }
}
