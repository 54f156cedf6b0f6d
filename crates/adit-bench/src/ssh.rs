//! adit's own SSH server, beside a real sshd behind the official plugin.

use crate::rig::{INSTANCE, Rig, free_port};
use crate::sync::{clear, write_tree};
use crate::terraform::{APPLY, module, through_adit_ssh};
use crate::{Row, in_turns};

const PEER: &str = "sshd and plugin";

/// Measures a `file` provisioner of many small files. The plugin's port is open before the clock starts.
pub fn provisioner(rig: &Rig) -> Vec<Row> {
    write_tree(&rig.home.path().join("tree"), 500, 1000);
    let destination = rig.home.path().join("copy");
    let resource = |connection: &str| {
        format!(
            "resource \"terraform_data\" \"it\" {{\nconnection {{\n{connection}\n}}\n\
             provisioner \"file\" {{\nsource = \"../tree\"\ndestination = \"{}\"\n}}\n}}",
            destination.display()
        )
    };
    let front = resource(&through_adit_ssh());
    module(
        rig,
        "0",
        &format!("ephemeral \"adit_ssh\" \"t\" {{}}\n{front}"),
    );
    let key = "user = \"ubuntu\"\nprivate_key = file(\"../sshd/id_ed25519\")";
    let sshd = resource(&format!("host = \"127.0.0.1\"\nport = var.port\n{key}"));
    module(rig, "1", &format!("variable \"port\" {{}}\n{sshd}"));

    let [[adit], [peer]] = in_turns(3, |contender| {
        clear(rig, "copy");
        let port = free_port();
        let forward = format!(
            "exec aws ssm start-session --target {INSTANCE} --document-name AWS-StartPortForwardingSession \
             --parameters portNumber={},localPortNumber={port}",
            rig.ssh_port
        );
        let _plugin = (contender == 1).then(|| rig.spawn(&forward, "opened"));
        let seconds = rig.time(&format!(
            "cd {contender}; export TF_VAR_port={port}; {APPLY}"
        ));
        rig.time("diff -r tree copy/tree");
        [seconds]
    });
    let work = "A file provisioner of 500 files of 1 kB";
    vec![Row::new(work, "s", adit, (PEER, peer))]
}

/// Measures OpenSSH's sftp in each direction.
pub fn sftp(rig: &Rig) -> Vec<Row> {
    rig.time("head -c 16000000 /dev/urandom >data; adit ssh-config >ssh_config");
    let [adit, peer] = in_turns(1, |contender| {
        clear(rig, "copy");
        let options = match contender {
            0 => "-F ssh_config".to_owned(),
            _ => rig.ssh_options(),
        };
        let steps = ["put data $HOME/copy/up", "get $HOME/copy/up copy/down"];
        let speeds = steps
            .map(|step| 16.0 / rig.time(&format!("echo {step} | sftp -b - {options} {INSTANCE}")));
        rig.time("cmp data copy/down");
        speeds
    });
    let row = |(figure, way): (usize, &str)| {
        let work = format!("sftp of 16 MB of random bytes, {way}");
        Row::new(work, "MB/s", adit[figure], (PEER, peer[figure]))
    };
    ["up", "down"].into_iter().enumerate().map(row).collect()
}
