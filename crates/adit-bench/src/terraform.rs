//! Whole runs of real Terraform.

use std::fs;

use crate::rig::{INSTANCE, Rig, free_port};
use crate::{Row, in_turns};

/// Applies a module from nothing.
pub const APPLY: &str = "rm -f terraform.tfstate; terraform apply -auto-approve";
const REQUIRE_ADIT: &str =
    "terraform {\nrequired_providers {\nadit = { source = \"terraform.local/adit/adit\" }\n}\n}\n";

/// Writes a module into the rig's home, and initialises it with local providers.
pub fn module(rig: &Rig, name: &str, configuration: &str) {
    let folder = rig.home.path().join(name);
    let requirement =
        if configuration.contains("\"adit_") && !configuration.contains("required_providers") {
            REQUIRE_ADIT
        } else {
            ""
        };
    fs::create_dir_all(&folder)
        .and_then(|()| {
            fs::write(
                folder.join("main.tf"),
                format!("{requirement}{configuration}"),
            )
        })
        .unwrap();
    let aws = rig.repository.join("target/tools/aws-provider/plugins");
    rig.time(&format!(
        "adit install; cd {name}; terraform init -plugin-dir ~/.terraform.d/plugins -plugin-dir {}",
        aws.display()
    ));
}

/// Returns the arguments of a `connection` block that goes through `ephemeral.adit_ssh.t`.
pub fn through_adit_ssh() -> String {
    let results = ["host", "port", "host_key", "password"]
        .map(|name| format!("{name} = ephemeral.adit_ssh.t.{name}\n"));
    format!("{}user = \"{INSTANCE}\"", results.concat())
}

/// Measures an apply that runs one command on an instance.
pub fn hello_world(rig: &Rig) -> Vec<Row> {
    let key = "user = \"ubuntu\"\nprivate_key = file(\"../sshd/id_ed25519\")";
    let resource = |before: &str, connection: &str| {
        format!(
            "resource \"terraform_data\" \"it\" {{\n{before}\nprovisioner \"remote-exec\" {{\nconnection {{\n{connection}\n}}\ninline = [\"echo hello world\"]\n}}\n}}"
        )
    };
    let tunnel = format!(
        "ephemeral \"adit_tunnel\" \"t\" {{\ntarget = \"{INSTANCE}\"\nremote_port = {}\n}}\n",
        rig.ssh_port
    );
    module(
        rig,
        "0",
        &(tunnel
            + &resource(
                "",
                &format!("host = \"127.0.0.1\"\nport = ephemeral.adit_tunnel.t.local_port\n{key}"),
            )),
    );
    module(
        rig,
        "1",
        &format!(
            "ephemeral \"adit_ssh\" \"t\" {{}}\n{}",
            resource("", &through_adit_ssh())
        ),
    );
    let script = format!(
        "ssh {} -f -L ${{var.port}}:127.0.0.1:{} {INSTANCE} sleep 2 >/dev/null 2>&1",
        rig.ssh_options(),
        rig.ssh_port
    );
    let local_exec = format!("provisioner \"local-exec\" {{ command = \"{script}\" }}");
    module(
        rig,
        "2",
        &format!(
            "variable \"port\" {{}}\n{}",
            resource(
                &local_exec,
                &format!("host = \"127.0.0.1\"\nport = var.port\n{key}")
            )
        ),
    );

    // The least that any tunnel could take: Terraform's own work, and SSH's round trips.
    let open_port = free_port();
    let _open = rig.spawn(
        &format!(
            "exec adit tunnel {INSTANCE} -L {open_port}:{} --json",
            rig.ssh_port
        ),
        "local_port",
    );
    module(
        rig,
        "3",
        &resource(
            "",
            &format!("host = \"127.0.0.1\"\nport = {open_port}\n{key}"),
        ),
    );

    let [[tunnel], [front], [script], [open]] = in_turns(5, |contender| {
        [rig.time(&format!(
            "cd {contender}; export TF_VAR_port={}; {APPLY}",
            free_port()
        ))]
    });
    [
        ("adit_tunnel", tunnel),
        ("adit_ssh", front),
        ("tunnel already open", open),
    ]
    .map(|(name, seconds)| {
        Row::new(
            format!("Apply a hello-world remote-exec, {name}"),
            "s",
            seconds,
            ("ssh -f -L script", script),
        )
    })
    .into()
}

/// Measures a plan and apply of one Lambda call, against hashicorp/aws.
pub fn lambda(rig: &Rig) -> Vec<Row> {
    module(
        rig,
        "0",
        "resource \"adit_lambda_invocation\" \"it\" { function_name = \"echo\" }",
    );
    module(
        rig,
        "1",
        "resource \"aws_lambda_invocation\" \"it\" {\nfunction_name = \"echo\"\ninput = \"{}\"\n}",
    );
    let run = |contender| {
        rig.time_and_peak_memory(&format!("cd {contender}; rm -f terraform.tfstate; terraform plan -out plan; terraform apply plan"), "terraform-prov")
    };
    let [adit, peer] = in_turns(3, run);
    vec![
        Row::new(
            "Plan and apply one Lambda invocation",
            "s",
            adit[0],
            ("hashicorp/aws", peer[0]),
        ),
        Row::new(
            "The provider's peak memory in that",
            "MiB",
            adit[1],
            ("hashicorp/aws", peer[1]),
        ),
    ]
}

/// Returns the seconds and the peak MiB of an apply of `count` resources.
pub fn many_resources(rig: &Rig, count: usize) -> [f64; 2] {
    module(
        rig,
        "many",
        &format!(
            "resource \"adit_exec\" \"it\" {{\ncount = {count}\ntarget = \"{INSTANCE}\"\nscript = \"true\"\n}}"
        ),
    );
    rig.time_and_peak_memory(&format!("cd many; {APPLY}"), "terraform-prov")
}
