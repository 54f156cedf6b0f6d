//! `adit doctor`. Each broken case is built from source here, and first shown to be really broken.

mod damage;
mod hang;
mod launchers;
mod target;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::command::Command;
use crate::support::home::Home;
use crate::support::output::Output;
use crate::support::terraform::{Core, Workspace};
use crate::support::tools;

const GLIBC_LOADER: &str = if cfg!(target_arch = "x86_64") {
    "/lib64/ld-linux-x86-64.so.2"
} else {
    "/lib/ld-linux-aarch64.so.1"
};
const PLATFORM: &str = if cfg!(target_arch = "x86_64") {
    "linux_amd64"
} else {
    "linux_arm64"
};

/// A home with the tools to build programs.
struct Shop {
    home: Home,
}

impl Shop {
    fn new() -> Self {
        let mut home = Home::new();
        let musl = tools::folder("musl");
        let triplet = format!("{}-linux-musl", std::env::consts::ARCH);
        home.set_env("MUSL", musl.join("usr/lib").join(&triplet))
            .set_env("MUSL_LIBC", musl.join("lib").join(&triplet).join("libc.so"));
        home.set_env("GO", tools::program("go", "go")).set_env(
            "GOCACHE",
            tools::in_repository("target/tools/.cache/go-build"),
        );
        home.set_env("GLIBC_LOADER", GLIBC_LOADER).set_env(
            "MUSL_LOADER",
            format!("/lib/ld-musl-{}.so.1", std::env::consts::ARCH),
        );
        home.write(
            "main.c",
            "int puts(const char *); int main(void) { return puts(\"started\") < 0; }",
        );
        home.write("lib.c", "int helper(void) { return 0; }");
        home.write(
            "uses.c",
            "int helper(void); int main(void) { return helper(); }",
        );
        Self { home }
    }

    fn sh(&self, script: &str) -> Command {
        self.home.command("sh").args(["-ec", script])
    }

    fn build(&self, script: &str) {
        self.sh(script).run().succeeds();
    }

    /// A root with musl alone, as Alpine is.
    fn alpine(&self) {
        self.build("mkdir -p root/lib root/etc root/tmp; cp $MUSL_LIBC root$MUSL_LOADER; echo ID=alpine >root/etc/os-release");
    }

    fn in_root(&self, program: &str) -> Output {
        self.sh(&format!(
            "cp {program} root/program; TMPDIR=/tmp unshare -Ur --root root /program"
        ))
        .run()
    }

    fn doctor(&self, arguments: &[&str]) -> Output {
        self.home.adit(["doctor"]).args(arguments).run()
    }

    fn causes(&self, arguments: &[&str]) -> Vec<String> {
        causes(&self.doctor(&[arguments, &["--json"]].concat()))
    }

    /// A module in which `program` is installed as a provider. Returns it, and the installed file.
    fn install(&self, program: &str) -> (Workspace<'_>, PathBuf) {
        let mut workspace = Workspace::empty(&self.home, Core::Terraform);
        let file = workspace.write(format!("terraform.d/plugins/example.test/demo/demo/1.0.0/{PLATFORM}/terraform-provider-demo"), "");
        self.home
            .command("cp")
            .args(["-p", program])
            .arg(&file)
            .run()
            .succeeds();
        workspace.configure("terraform {\nrequired_providers {\ndemo = { source = \"example.test/demo/demo\" }\n}\n}\nprovider \"demo\" {}");
        workspace
            .set_env("TF_CLI_CONFIG_FILE", "")
            .init()
            .succeeds();
        (workspace, file)
    }
}

fn causes(output: &Output) -> Vec<String> {
    let findings = output.json()["findings"].as_array().unwrap().clone();
    assert!(findings.is_empty() || output.code() == Some(1));
    findings
        .iter()
        .map(|finding| finding["cause"].as_str().unwrap().to_owned())
        .collect()
}

fn local_exec<'a>(home: &'a Home, core: Core, command: &str) -> Workspace<'a> {
    let provisioner = format!("provisioner \"local-exec\" {{ command = \"{command}\" }}");
    Workspace::new(
        home,
        core,
        &format!("resource \"terraform_data\" \"it\" {{\n{provisioner}\n}}"),
    )
}

fn doctor_in(workspace: &Workspace) -> Command {
    workspace.wrapped(tools::ADIT).args(["doctor", "--json"])
}

fn real_providers() -> Vec<PathBuf> {
    let home = Home::new();
    let find = home
        .command("find")
        .args([
            tools::folder("providers"),
            tools::folder("postgresql-provider"),
        ])
        .args([
            "-type",
            "f",
            "-name",
            "terraform-provider-*",
            "-size",
            "+1M",
        ]);
    find.run()
        .succeeds()
        .stdout_text()
        .lines()
        .map(PathBuf::from)
        .collect()
}

#[test]
fn what_real_terraform_cannot_start_is_named_from_the_files_and_from_its_log() {
    let shop = Shop::new();
    shop.build("gcc -shared -fPIC lib.c -o libdemo.so.1 -Wl,-soname,libdemo.so.1; echo 'GLIBC_9.9 { helper; };' >new.map; echo 'GLIBC_2.1 { helper; };' >old.map");
    for (build, symptom, cause) in [
        (
            "gcc main.c -o p -Wl,--dynamic-linker=/lib/absent.so",
            "no such file or directory",
            "loader-missing",
        ),
        (
            "gcc uses.c libdemo.so.1 -o p",
            "Unrecognized remote plugin message",
            "library-missing",
        ),
        (
            "v() { gcc -shared -fPIC lib.c -o libv.so -Wl,-soname,libv.so,--version-script=$1; }; v new.map; gcc uses.c libv.so -o p -Wl,-rpath,$PWD; v old.map",
            "Unrecognized remote plugin message",
            "libc-too-old",
        ),
        (
            "gcc main.c -o p -static; truncate -s 20000 p",
            "Unrecognized remote plugin message",
            "truncated-binary",
        ),
        (
            "gcc main.c -o p; printf '\\026' | dd of=p bs=1 seek=18 conv=notrunc",
            "exec format error",
            "wrong-platform",
        ),
        (
            "echo '<html>Not found</html>' >p",
            "exec format error",
            "not-a-binary",
        ),
        (": >p", "exec format error", "not-a-binary"),
        (
            "echo 'version https://git-lfs.github.com/spec/v1' >p",
            "exec format error",
            "not-a-binary",
        ),
        (
            "printf '#!/bin/sh\\r\\ntrue\\r\\n' >p",
            "no such file or directory",
            "crlf-shebang",
        ),
        (
            "gcc main.c -o shell -Wl,--dynamic-linker=/lib/absent.so; echo \"#!$PWD/shell\" >p",
            "no such file or directory",
            "loader-missing",
        ),
        (
            "echo 'char large[99999] = {1}, zeros[9]; int helper(void) { return 0; }' >large.c; gcc -shared -fPIC large.c -o libcut.so
                gcc uses.c libcut.so -o p -Wl,-rpath,$PWD; truncate -s 30000 libcut.so",
            "Unrecognized remote plugin message",
            "truncated-binary",
        ),
        (
            "gcc main.c -o p; chmod -x p; exit",
            "permission denied",
            "exec-bit-missing",
        ),
    ] {
        shop.build(&format!("rm -f p; {build}; chmod +x p"));
        let (workspace, _) = shop.install("p");
        let log = workspace.validate().fails().says(symptom).stderr;
        assert_eq!(causes(&doctor_in(&workspace).run()), [cause]);
        assert!(
            causes(
                &doctor_in(&workspace)
                    .args(["--log", "-"])
                    .stdin(log.clone())
                    .run()
            )
            .contains(&cause.to_owned())
        );
        assert_eq!(
            causes(
                &doctor_in(&workspace)
                    .args([".", "--log", "-"])
                    .stdin(log)
                    .run()
            ),
            [cause]
        );
    }
}

#[test]
fn what_stops_a_healthy_provider_is_named_and_a_lost_execute_bit_is_repaired() {
    let shop = Shop::new();
    let (workspace, file) = shop.install(real_providers()[0].to_str().unwrap());
    let check = |wrapper: &str, symptom: &str, cause: &str| {
        let wrapped = |program: &Path| {
            workspace
                .wrapped("sh")
                .args(["-ec", wrapper, file.to_str().unwrap()])
                .arg(program)
        };
        wrapped(&Core::Terraform.program())
            .args(["validate", "-no-color"])
            .run()
            .fails()
            .says(symptom);
        assert_eq!(
            causes(
                &wrapped(tools::ADIT.as_ref())
                    .args(["doctor", "--json"])
                    .run()
            ),
            [cause]
        );
    };
    let healthy = || {
        workspace.validate().succeeds();
        workspace
            .wrapped(tools::ADIT)
            .arg("doctor")
            .run()
            .succeeds()
            .says("No problem found in 1 program.");
    };
    healthy();
    check(
        r#"export TMPDIR=$TMPDIR/$(printf %0100d 0); mkdir -p $TMPDIR; "$@""#,
        "Unrecognized remote plugin message",
        "socket-path-too-long",
    );
    check(
        r#"TMPDIR=/absent "$@""#,
        "Unrecognized remote plugin message",
        "tmpdir-unusable",
    );
    check(r#"exec 7>>"$0"; "$@""#, "text file busy", "text-file-busy");
    check(
        r#"unshare -Urm sh -ec 'mount --bind terraform.d terraform.d; mount -o remount,bind,noexec terraform.d; "$@"' sh "$@""#,
        "permission denied",
        "noexec-mount",
    );
    check(
        r#"mv terraform.d away; trap 'mv away terraform.d' EXIT; "$@""#,
        "there is no package for",
        "package-missing",
    );
    check(
        r#"touch "${0%/*}/stray"; trap 'rm "${0%/*}/stray"' EXIT; "$@""#,
        "does not match any of the checksums",
        "lock-mismatch",
    );

    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    workspace
        .wrapped(tools::ADIT)
        .args(["doctor", "--fix"])
        .run()
        .succeeds()
        .says("Fixed: made");
    healthy();
}

#[test]
fn a_plugin_nested_in_a_static_provider_is_found_and_the_suggested_fixes_start_it() {
    let shop = Shop::new();
    shop.alpine();
    shop.home
        .command("cp")
        .arg("-r")
        .arg(tools::in_repository("scripts/lib/nested-provider"))
        .arg("source")
        .run()
        .succeeds();
    let build = |link: &str| {
        shop.build(&format!("cd source; gcc ../main.c {link} -o plugin-kms; gzip -f plugin-kms; CGO_ENABLED=0 $GO build -ldflags=-s -o ../terraform-provider-demo main.go"))
    };
    build("");
    shop.in_root("terraform-provider-demo")
        .fails()
        .says("fork/exec /tmp/")
        .says("no such file or directory");
    shop.doctor(&["terraform-provider-demo"])
        .succeeds()
        .says("will not run on Alpine");
    let report = shop
        .doctor(&["terraform-provider-demo", "--root", "root"])
        .exits_with(1)
        .stdout_text();
    assert_eq!(
        report,
        format!(
            "loader-missing: The program needs a loader or interpreter that this system lacks.\n  \
         file:     terraform-provider-demo > plugin-kms.gz\n  \
         evidence: It needs the loader {GLIBC_LOADER}, which is not there. The kernel reports that as \"no such file or directory\" for the program itself.\n  \
         fix:      RUN apk add --no-cache gcompat\n"
        )
    );

    // Without Go's table the magic bytes find it, gzipped or not.
    shop.build("gcc main.c -static -o outer; gcc main.c -o inner; cat outer source/plugin-kms.gz >packed; cat outer inner >plain; chmod +x packed plain");
    for program in ["packed", "plain"] {
        shop.doctor(&[program, "--root", "root"])
            .exits_with(1)
            .says("loader-missing")
            .says(&format!("{program} > the program at byte"));
    }

    shop.build("cp --parents -L $GLIBC_LOADER root");
    shop.in_root("terraform-provider-demo")
        .fails()
        .says("error while loading shared libraries");
    assert_eq!(
        shop.causes(&["terraform-provider-demo", "--root", "root"]),
        ["library-missing"]
    );
    shop.build("cp --parents -L $(ldd inner | grep -o '/.*libc.so.6') root");
    shop.in_root("terraform-provider-demo")
        .succeeds()
        .says("started");
    shop.doctor(&["terraform-provider-demo", "--root", "root"])
        .succeeds();

    shop.build("rm -r root");
    shop.alpine();
    build("-static");
    shop.in_root("terraform-provider-demo")
        .succeeds()
        .says("started");
    shop.doctor(&["terraform-provider-demo", "--root", "root"])
        .succeeds();
}

#[test]
fn the_loaders_own_search_rules_are_followed() {
    let shop = Shop::new();
    shop.alpine();
    shop.home.write(
        "middle.c",
        "int helper(void); int middle(void) { return helper(); }",
    );
    shop.home.write(
        "far.c",
        "int middle(void); int main(void) { return middle(); }",
    );
    shop.home.write("glibc.c", "const char *gnu_get_libc_version(void); int main(void) { return !gnu_get_libc_version(); }");
    shop.build("mkdir own; gcc -shared -fPIC lib.c -o own/libdemo.so; gcc -shared -fPIC middle.c -Lown -ldemo -o own/libmiddle.so");
    // RPATH is inherited by a library's own needs, and RUNPATH is not.
    for (tags, starts) in [("--disable-new-dtags", true), ("--enable-new-dtags", false)] {
        shop.build(&format!(
            "gcc far.c -Lown -lmiddle -o p '-Wl,-rpath-link,own,-rpath,$ORIGIN/own,{tags}'"
        ));
        assert_eq!(shop.sh("./p").run().code() == Some(0), starts);
        assert_eq!(
            shop.causes(&["p"]),
            ["library-missing"][usize::from(starts)..]
        );
    }

    let musl =
        "gcc -nostdlib $MUSL/Scrt1.o -L${MUSL_LIBC%/*} -Wl,--dynamic-linker=$MUSL_LOADER -o p";
    let as_glibc = "mkdir -p root/lib64; ln -sf $MUSL_LOADER root$GLIBC_LOADER";
    let glibc = "rm root$GLIBC_LOADER; gcc uses.c -Lown -ldemo -o p; cp --parents -L $GLIBC_LOADER $(ldd own/libmiddle.so p | grep -o '/.*libc.so.6') root";
    for (change, cause) in [
        (format!("{musl} main.c -lc"), None),
        (format!("gcc -shared -nostdlib -fPIC lib.c -o own/libdemo.so; cp -r own root; {musl} uses.c -Lown -ldemo -lc"), Some("library-missing")),
        ("echo /own >root/etc/ld-musl-$(uname -m).path".to_owned(), None),
        (format!("{as_glibc}; gcc main.c -o p"), None),
        ("gcc glibc.c -o p".to_owned(), Some("symbol-missing")),
        (glibc.to_owned(), Some("library-missing")),
        ("mkdir -p root/usr/lib64; cp own/libdemo.so root/usr/lib64".to_owned(), Some("library-missing")),
        ("echo /own >root/etc/ld.so.conf; unshare -Ur /sbin/ldconfig -X -r root".to_owned(), None),
        ("mkdir -p root/nix/store; cp /bin/false root/nix/store/1-stub-ld; ln -sf /nix/store/1-stub-ld root$GLIBC_LOADER".to_owned(), Some("loader-stub")),
        // On this computer the link would lead to a real loader.
        ("ln -sf ../../../../../../../../..$(realpath $GLIBC_LOADER) root$GLIBC_LOADER".to_owned(), Some("loader-missing")),
    ] {
        shop.build(&change);
        assert_eq!(shop.in_root("p").code() == Some(0), cause.is_none(), "{change}");
        assert_eq!(shop.causes(&["p", "--root", "root"]), cause.as_slice(), "{change}");
    }
}

#[test]
fn images_zips_and_other_platforms_are_understood() {
    let shop = Shop::new();
    shop.build(r#"gcc main.c -o terraform-provider-demo; mkdir -p base top/lib64 top/lib saved
        cp --parents -L $GLIBC_LOADER $(ldd terraform-provider-demo | grep -o '/.*libc.so.6') base; tar -C base -cf exported.tar .
        touch top${GLIBC_LOADER%/*}/.wh.${GLIBC_LOADER##*/}; gzip <exported.tar >saved/one; tar -C top -cf saved/two .
        echo '[{"Layers": ["one", "two"]}]' >saved/manifest.json; tar -C saved -cf saved.tar .; head -c 100000 exported.tar >cut.tar"#);
    let mut archive = zip::ZipWriter::new(fs::File::create(shop.home.join("demo.zip")).unwrap());
    archive
        .start_file(
            "terraform-provider-demo_v1.0.0",
            zip::write::SimpleFileOptions::default(),
        )
        .unwrap();
    std::io::copy(
        &mut fs::File::open(shop.home.join("terraform-provider-demo")).unwrap(),
        &mut archive,
    )
    .unwrap();
    archive.finish().unwrap();
    shop.doctor(&["demo.zip", "--root", "exported.tar"])
        .succeeds();
    assert_eq!(
        shop.causes(&["demo.zip", "--root", "saved.tar"]),
        ["loader-missing"]
    );
    shop.doctor(&["demo.zip", "--root", "cut.tar"])
        .exits_with(1)
        .says("cut short");

    shop.home.write("empty.go", "package main\nfunc main() {}");
    for (os, file) in [
        (
            "darwin",
            "mac/.terraform/providers/a.test/b/c/1.0.0/darwin_arm64/terraform-provider-c",
        ),
        ("windows", "windows.exe"),
    ] {
        shop.build(&format!(
            "GOOS={os} GOARCH=arm64 $GO build -o {file} empty.go"
        ));
        shop.doctor(&[file])
            .exits_with(1)
            .says(&format!("It is for {os}_arm64"));
    }
    let output = shop
        .doctor(&["mac", "--root", "exported.tar"])
        .exits_with(3);
    output
        .says(&format!("terraform providers mirror -platform={PLATFORM}"))
        .does_not_say("No problem");

    // One healthy provider gives no verdict on the other.
    shop.build(&format!("d=mac/.terraform/providers/a.test/b/demo/1.0.0/{PLATFORM}; mkdir -p $d; cp terraform-provider-demo $d"));
    shop.doctor(&["mac", "--root", "exported.tar"])
        .exits_with(3)
        .says("no such package of c is here");

    // A library that is shipped beside the provider goes wherever it does.
    shop.build("gcc -shared -fPIC lib.c -o libown.so; gcc uses.c -L. -lown -o beside '-Wl,-rpath,$ORIGIN'; mkdir oci; touch oci/oci-layout");
    shop.doctor(&["beside", "--root", "exported.tar"])
        .succeeds();
    shop.doctor(&["beside", "--root", "oci"])
        .exits_with(1)
        .says("not a root");
}

#[test]
fn only_what_terraform_would_start_is_judged_in_a_module_or_above_it() {
    let shop = Shop::new();
    let (workspace, file) = shop.install(real_providers()[0].to_str().unwrap());
    workspace.write(
        format!(
            ".terraform/providers/example.test/demo/demo/0.9.0/{PLATFORM}/terraform-provider-demo"
        ),
        "left behind",
    );
    workspace.write("terraform-provider-demo.png", "a picture");
    workspace.validate().succeeds();
    let from_above = || {
        doctor_in(&workspace)
            .arg(file.ancestors().nth(8).unwrap().parent().unwrap())
            .run()
    };
    assert!(causes(&doctor_in(&workspace).run()).is_empty());
    fs::write(file.with_file_name("stray"), "").unwrap();
    assert!(causes(&from_above()).contains(&"lock-mismatch".to_owned()));
}

#[test]
fn a_provisioners_script_with_windows_line_endings_is_found() {
    let home = Home::new();
    let workspace = local_exec(&home, Core::Terraform, "./run.sh");
    let script = workspace.write("run.sh", "#!/bin/sh\r\ntrue\r\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    let log = workspace.start_apply().wait().fails().stderr;
    let from_log = causes(&doctor_in(&workspace).args(["--log", "-"]).stdin(log).run());
    assert_eq!(from_log[0], "crlf-shebang");
    assert_eq!(causes(&doctor_in(&workspace).run()), ["crlf-shebang"]);
}

#[test]
fn providers_are_found_wherever_they_are_kept() {
    let package = format!("example.test/a/b/1.0.0/{PLATFORM}/terraform-provider-b");
    for (place, variable, settings) in [
        ("module/.terraform/providers", None, ""),
        (
            "module/.terragrunt-cache/x/y/sub/.terraform/providers",
            None,
            "",
        ),
        ("elsewhere/providers", Some("TF_DATA_DIR"), ""),
        ("elsewhere", Some("TF_PLUGIN_CACHE_DIR"), ""),
        (".terraform.d/plugins", None, ""),
        (
            "elsewhere",
            None,
            "provider_installation {\r\n filesystem_mirror { path = \"$HOME/elsewhere\" }\r\n}",
        ),
    ] {
        let home = Home::new();
        home.write("module/main.tf", "");
        home.write(".terraformrc", settings);
        home.write_executable(Path::new(place).join(&package), "");
        let doctor = home
            .adit(["doctor", "module", "--json"])
            .env(variable.unwrap_or("UNUSED"), home.join("elsewhere"));
        assert_eq!(causes(&doctor.run()), ["not-a-binary"], "{place}");
    }
}

#[test]
fn a_cli_configuration_that_cannot_be_decoded_is_listed_as_unchecked() {
    let home = Home::new();
    home.write("module/main.tf", "");
    let doctor = || home.adit(["doctor", "module", "--json"]).run().json();
    assert_eq!(doctor()["unchecked"], serde_json::json!([]));

    let file = home.write(".terraformrc", b"plugin_cache_dir = \"cache\"\n# Jos\xe9\n");
    let why = format!("{} is not valid text: line 2 is not UTF-8", file.display());
    assert_eq!(doctor()["unchecked"], serde_json::json!([why]));
}

#[test]
fn what_passes_a_limit_or_is_damaged_is_never_called_healthy() {
    let shop = Shop::new();
    shop.build("gcc main.c -static -o ok; cp ok deep; for level in 1 2 3 4; do gzip <deep >inner; cat ok inner >deep; done
        { cat ok; head -c 300000000 /dev/zero; } | gzip -1 >inner; cat ok inner >bomb
        { cat ok; gzip <ok | head -c 50000; } >damaged; head -c 100 /dev/urandom >bad.zip; mkfifo pipe; chmod +x deep bomb damaged
        mkdir module; echo 'provider {{{' >module/.terraform.lock.hcl
        mkdir merged; printf 'provider \"a.test/b/c\" { version = \"%s\" }\\n' 1.0.0 1.1.0 >merged/.terraform.lock.hcl");
    for (path, why) in [
        ("merged", "two blocks for a.test/b/c"),
        ("deep", "3 deep"),
        ("bomb", "more than the limit"),
        ("damaged", "damaged > the program at byte"),
        ("bad.zip", "bad.zip"),
        ("pipe", "not a regular file"),
        ("module", "line 1"),
    ] {
        shop.doctor(&[path])
            .exits_with(1)
            .says("Not checked")
            .says(why)
            .does_not_say("No problem");
    }
    symlink("loop", shop.home.join("loop")).unwrap();
    shop.doctor(&["loop"]).exits_with(1).says("symbolic links");
}

#[test]
fn nothing_is_found_in_healthy_programs() {
    let home = Home::new();
    let programs = fs::read_dir("/usr/bin")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file() && !path.is_symlink());
    let providers = real_providers();
    assert_eq!(providers.len(), 4);
    for program in providers
        .into_iter()
        .chain(programs)
        .filter(|path| fs::metadata(path).unwrap().permissions().mode() & 0o005 == 0o005)
    {
        let report: Value = home.adit(["doctor", "--json"]).arg(&program).run().json();
        // Nothing is run to find out. A finding stands only if the system's own tools bear it out.
        let is_borne_out = || {
            let script = r#"case $(head -c2 "$0") in '#!') set -- $(head -1 "$0" | cut -c3-); ! [ -e "$1" ] || ! command -v "${2:-sh}";; *) ldd "$0" | grep 'not found';; esac"#;
            home.command("sh")
                .args(["-c", script])
                .arg(&program)
                .run()
                .code()
                == Some(0)
        };
        assert!(
            report["unchecked"] == Value::Array(Vec::new())
                && (report["findings"] == Value::Array(Vec::new()) || is_borne_out()),
            "{report:#}"
        );
    }
}
