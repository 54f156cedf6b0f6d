//! The signature that Terraform demands of a registry's checksums.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Command;

const THROWAWAY_NAME: &str = "adit release, key not kept";

/// What a registry says of the key that has signed.
pub(crate) struct Signature {
    pub key_id: String,
    pub public_key: String,
}

/// Writes `FILE.sig` with gpg, by this key or else by a new one.
pub(crate) fn sign(file: &Path, key: Option<&str>) -> io::Result<Signature> {
    if let Some(key) = key {
        return sign_with(file, key, None);
    }
    let folder = tempfile::tempdir()?;
    let home = Some(folder.path());
    let generate = [
        "--batch",
        "--passphrase=",
        "--quick-generate-key",
        THROWAWAY_NAME,
        "rsa3072",
        "sign",
        "never",
    ];
    let signature = run("gpg", generate, home).and_then(|_| sign_with(file, THROWAWAY_NAME, home));
    let _ = run("gpgconf", ["--kill", "gpg-agent"], home);
    signature
}

fn sign_with(file: &Path, key: &str, home: Option<&Path>) -> io::Result<Signature> {
    let options = ["--batch", "--yes", "--local-user", key, "--detach-sign"].map(OsStr::new);
    run("gpg", options.into_iter().chain([file.as_os_str()]), home)?;
    let listed = run("gpg", ["--with-colons", "--list-keys", key], home)?;
    let line = listed.lines().find(|line| line.starts_with("pub:"));
    let key_id = line.and_then(|line| line.split(':').nth(4));
    Ok(Signature {
        key_id: key_id
            .ok_or_else(|| io::Error::other(format!("gpg lists no key {key}")))?
            .to_owned(),
        public_key: run("gpg", ["--armor", "--export", key], home)?,
    })
}

fn run(
    program: &str,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    home: Option<&Path>,
) -> io::Result<String> {
    let output = Command::new(program)
        .args(arguments)
        .envs(home.map(|home| ("GNUPGHOME", home)))
        .output()
        .map_err(|error| {
            io::Error::other(format!(
                "cannot run {program}, which is part of GnuPG: {error}"
            ))
        })?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "{program} failed: {}",
            message.trim_end()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
