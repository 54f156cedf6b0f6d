//! Starts that really fail, under each launcher, and what `--log` makes of their own words.

use super::{Shop, causes, local_exec};
use crate::support::output::Output;
use crate::support::terraform::{Core, Workspace};
use crate::support::tools;

/// Makes one program for each way in which a start can fail.
const BROKEN_PROGRAMS: &str = r"
    gcc main.c -o plain; cp plain no-bit; chmod -x no-bit
    gcc main.c -o no-loader -Wl,--dynamic-linker=/lib/absent.so
    cp plain foreign; printf '\026' | dd of=foreign bs=1 seek=18 conv=notrunc
    printf '#!/bin/sh\r\ntrue\r\n' >crlf.sh; printf '#!/usr/bin/env sh\r\ntrue\r\n' >env-crlf.sh
    echo '#!/bin/absent' >no-interpreter.sh; echo '#!/usr/bin/env absent' >env-absent.sh; chmod +x *.sh
    for name in gone short html; do
        gcc -shared -fPIC lib.c -o lib$name.so; gcc uses.c -L. -l$name -o $name-library -Wl,-rpath,$PWD
    done
    rm libgone.so; truncate -s 10 libshort.so; seq 100 >libhtml.so";

/// Each of those, and its cause.
const FAILURES: [(&str, &str); 12] = [
    ("absent", "command-missing"),
    ("./absent", "command-missing"),
    ("./no-bit", "exec-bit-missing"),
    ("./no-loader", "loader-missing"),
    ("./foreign", "wrong-platform"),
    ("./crlf.sh", "crlf-shebang"),
    ("./env-crlf.sh", "crlf-shebang"),
    ("./no-interpreter.sh", "loader-missing"),
    ("./env-absent.sh", "command-missing"),
    ("./gone-library", "library-missing"),
    ("./short-library", "truncated-binary"),
    ("./html-library", "not-a-binary"),
];

fn diagnose(shop: &Shop, log: &str) -> Output {
    let doctor = shop.home.adit(["doctor", "--log", "-", "--json"]);
    doctor.stdin(log).run()
}

/// Says what is wrong unless `cause` is among a few findings, of which no other is called proved.
fn fault(shop: &Shop, log: &str, cause: &str) -> Option<String> {
    let output = diagnose(shop, log);
    let found = causes(&output);
    let first = &output.json()["findings"][0];
    let is_overclaimed = first["certainty"] == "proved" && first["cause"] != cause;
    let is_right = found.iter().any(|id| id == cause) && found.len() <= 4 && !is_overclaimed;
    (!is_right).then(|| format!("expected {cause}, and got {found:?} for {log:?}"))
}

#[test]
fn each_launchers_own_words_lead_to_the_cause() {
    let shop = Shop::new();
    shop.home
        .link_program("busybox", tools::program("busybox", "busybox"));
    shop.home.write(
        "launch.go",
        "package main\nimport (\"fmt\"; \"os\"; \"os/exec\")\n\
         func main() { c := exec.Command(os.Args[1]); c.Stderr = os.Stderr; fmt.Fprintln(os.Stderr, c.Run()); os.Exit(1) }",
    );
    shop.build(&format!("$GO build -o launch launch.go; {BROKEN_PROGRAMS}"));
    let mut faults = Vec::new();
    for launcher in [
        "./launch",
        "dash -c",
        "bash -c",
        "busybox sh -c",
        "env",
        "busybox env",
        "timeout 60",
    ] {
        for (program, cause) in FAILURES {
            // These hand a file that the kernel refuses to sh, which then reads it as a script.
            if program == "./foreign" && !["./launch", "dash -c", "bash -c"].contains(&launcher) {
                continue;
            }
            let run = shop.sh(&format!("{launcher} {program}")).run().fails();
            let log = format!(
                "exit status {}. Output: {}",
                run.code().unwrap(),
                run.stderr_text()
            );
            faults.extend(fault(&shop, &log, cause));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_library_that_is_opened_later_or_a_limit_is_named() {
    let shop = Shop::new();
    shop.home.write(
        "open.c",
        "#include <dlfcn.h>\n#include <stdio.h>\n\
         int main(int n, char **a) { return !dlopen(a[1], RTLD_NOW) && fputs(dlerror(), stderr) >= 0; }",
    );
    shop.build("gcc open.c -o open; mkdir own; gcc -shared -fPIC lib.c -o own/libdemo.so");
    let noexec = "mount --bind own own; mount -o remount,bind,noexec own; ./open own/libdemo.so";
    for (script, cause) in [
        ("./open libabsent.so.3".to_owned(), "library-missing"),
        (format!("unshare -Urm sh -ec '{noexec}'"), "noexec-mount"),
        (
            r#"bash -c '/bin/true "$(seq 50000)"'"#.to_owned(),
            "resource-limit",
        ),
    ] {
        let log = shop.sh(&script).run().fails().stderr_text();
        assert_eq!(fault(&shop, &log, cause), None);
    }

    let (workspace, _) = shop.install("open");
    let starved = |limit: usize| {
        let script = format!("ulimit -n {limit}; exec \"$0\" validate -no-color");
        let shell = workspace.wrapped("sh").args(["-c", &script]);
        shell.arg(Core::Terraform.program()).run().stderr_text()
    };
    let mut logs = (8..16).map(starved);
    let log = logs.find(|log| log.contains("instantiate") && log.contains("open files"));
    let output = diagnose(&shop, &log.unwrap()).says("ulimit -n");
    assert_eq!(causes(&output), ["resource-limit"]);
}

#[test]
fn a_provisioners_failure_is_told_from_its_commands_own() {
    let shop = Shop::new();
    let workspace = local_exec(&shop.home, Core::Terraform, "./run.sh");
    workspace.write("run.sh", "#!/bin/sh\ncat absent\n");
    let apply = || workspace.apply().fails().stderr_text();
    let finding = diagnose(&shop, &apply()).json()["findings"][0].take();
    assert_eq!(finding["cause"], "exec-bit-missing");
    assert_eq!(finding["program"], "provisioner");

    // The fix works, and then the script fails for a reason of its own.
    let command = finding["fix"].as_str().unwrap().split('`').nth(1).unwrap();
    workspace
        .wrapped("sh")
        .args(["-c", command])
        .run()
        .succeeds();
    let log = apply();
    assert!(log.contains("absent"), "{log}");
    diagnose(&shop, &log).succeeds();
}

#[test]
fn a_provisioners_own_file_settles_the_guesses_and_is_never_changed() {
    let shop = Shop::new();
    shop.build(BROKEN_PROGRAMS);
    for (program, cause) in [
        ("./no-bit", "exec-bit-missing"),
        ("./no-loader", "loader-missing"),
        ("./crlf.sh", "crlf-shebang"),
        ("./no-interpreter.sh", "loader-missing"),
    ] {
        let launch = || shop.sh(&format!("dash -c {program}")).run().fails();
        let log = format!(
            "Error running command '{program}': exit status {}. Output: {}",
            launch().code().unwrap(),
            launch().stderr_text()
        );
        let doctor = shop
            .home
            .adit(["doctor", ".", "--log", "-", "--json", "--fix"]);
        let output = doctor.stdin(&*log).run();
        assert_eq!(causes(&output), [cause], "{log}");
        assert_eq!(output.json()["findings"][0]["certainty"], "proved");
        launch();
    }
}

#[test]
fn a_script_that_is_handed_to_a_shell_and_a_missing_working_dir_are_explained() {
    let shop = Shop::new();
    let bash = "command = \"bash run.sh\"";
    let dash = "command = \"dash run.sh\"";
    for (arguments, script, cause) in [
        (bash, "set -eo pipefail\r\n", "crlf-shebang"),
        (bash, "set -e\r\n", "crlf-shebang"),
        (bash, "for a in b; do\r\ntrue\r\ndone\r\n", "crlf-shebang"),
        (dash, "set -e\r\n", "crlf-shebang"),
        (
            "command = \"true\"\nworking_dir = \"build\"",
            "",
            "working-dir-unusable",
        ),
        (
            "command = \"true\"\ninterpreter = [\"/bin/sh -c\"]",
            "",
            "command-missing",
        ),
    ] {
        let provisioner = format!("provisioner \"local-exec\" {{\n{arguments}\n}}");
        let module = format!("resource \"terraform_data\" \"it\" {{\n{provisioner}\n}}");
        let workspace = Workspace::new(&shop.home, Core::Terraform, &module);
        workspace.write("run.sh", script);
        let log = workspace.apply().fails().stderr_text();
        assert_eq!(causes(&diagnose(&shop, &log)), [cause], "{log}");
    }
}
