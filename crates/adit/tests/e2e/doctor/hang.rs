//! `adit doctor --hang`, on runs that really hang.

use super::{causes, doctor_in, local_exec};
use crate::support::home::Home;
use crate::support::terraform::{Core, on_cores};
use crate::support::{DEADLINE, poll};

on_cores!(a_real_hang_is_diagnosed_live_and_the_cure_works: terraform, terraform_1_5, opentofu);
fn a_real_hang_is_diagnosed_live_and_the_cure_works(core: Core) {
    let home = Home::new();
    let workspace = local_exec(
        &home,
        core,
        "sleep 601 & echo $((6 * 7)) started; until [ -e go ]; do sleep 0.1; done",
    );
    let mut apply = workspace.start_apply();
    apply.wait_for("42 started");
    let hang = || doctor_in(&workspace).args(["--hang", "."]).run();
    assert!(causes(&hang()).is_empty());

    workspace.write("go", "");
    let finding = poll(DEADLINE, || hang().json()["findings"].get(0).cloned()).unwrap();
    let holder = home
        .processes()
        .into_iter()
        .find(|process| process.command_line == "sleep 601 ")
        .unwrap();
    assert!(finding["evidence"].as_str().unwrap().starts_with(&format!(
        "Process {} (sleep 601)",
        holder.id.as_raw_nonzero()
    )));
    assert!(apply.is_running());
    holder.kill();
    apply.wait().succeeds();

    workspace.write("input.tf", "variable \"name\" {}");
    let mut prompt = workspace
        .command("plan")
        .env_remove("TF_INPUT")
        .open_stdin()
        .spawn();
    prompt.wait_for("Enter a value:");
    assert!(
        poll(DEADLINE, || (causes(&hang()) == ["waiting-for-input"])
            .then_some(()))
        .is_some()
    );
}

on_cores!(a_hang_is_diagnosed_where_terraform_is_a_containers_first_process: terraform, terraform_1_5);
fn a_hang_is_diagnosed_where_terraform_is_a_containers_first_process(core: Core) {
    let home = Home::new();
    let workspace = local_exec(
        &home,
        core,
        "sleep 602 & echo $((6 * 7)) started; until [ -e go ]; do sleep 0.1; done",
    );
    let container = workspace
        .wrapped("unshare")
        .args(["-Urpf", "--kill-child"])
        .arg(core.program());
    let mut apply = container.args(["apply", "-auto-approve"]).spawn();
    apply.wait_for("42 started");
    let hang = || doctor_in(&workspace).args(["--hang", "."]).run();
    assert!(poll(DEADLINE, || (hang().code() == Some(0)).then_some(())).is_some());
    workspace.write("go", "");
    let finding = poll(DEADLINE, || hang().json()["findings"].get(0).cloned()).unwrap();
    assert!(
        finding["evidence"]
            .as_str()
            .unwrap()
            .contains("(sleep 602)")
    );
    home.processes()
        .into_iter()
        .find(|process| process.command_line == "sleep 602 ")
        .unwrap()
        .kill();
    apply.wait().succeeds();
}

#[test]
fn a_holders_arguments_are_masked() {
    let home = Home::new();
    let holder = "sh -c 'sleep 603; :' sh --password=hunter22 postgres://me:hunter22@db &";
    let workspace = local_exec(&home, Core::Terraform, holder);
    let _apply = workspace.start_apply();
    let hang = || doctor_in(&workspace).args(["--hang", "."]).run();
    let output = poll(DEADLINE, || {
        Some(hang()).filter(|output| output.contains("(sleep 603)"))
    });
    output
        .unwrap()
        .says("(sh -c *** --password=*** ***)")
        .does_not_say("hunter22");
}
