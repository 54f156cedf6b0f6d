//! `adit install`.

use std::env::consts::EXE_SUFFIX;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{env, fs};

use adit_core::{Error, Reporter, Result};
use adit_doctor::{UserFolder, platform};
use adit_remote::files::sha256;

use super::exit::Exit;
use crate::console::Console;
use crate::{os, plugin};

const SOURCE: &str = "terraform.local/adit/adit";
/// Whether scripts/release made this build, so that a whole team has the same bytes.
const IS_RELEASE: bool = option_env!("ADIT_RELEASE").is_some();

/// Make this binary available to Terraform and OpenTofu as the provider terraform.local/adit/adit
#[derive(clap::Args)]
pub struct Args {
    /// Install into this module's terraform.d/plugins, not ~/.terraform.d/plugins (on Windows, %APPDATA%\terraform.d\plugins).
    /// A folder named plugins is used as it is
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,

    /// Instead of installing the provider, create a session-manager-plugin link to adit in this folder, for the aws CLI
    #[arg(long, value_name = "DIR", conflicts_with = "dir")]
    plugin: Option<PathBuf>,

    /// Print the installed path and version as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<Exit> {
        let failed = |error: io::Error| Error::caused("cannot install", &error);
        let program = env::current_exe().map_err(failed)?;
        let own_version = env!("CARGO_PKG_VERSION");
        let (path, version) = if let Some(folder) = &self.plugin {
            let link = link_plugin(&program, folder).map_err(failed)?;
            console.note(format!(
                "Linked {}. Put its folder on PATH, before any other {}.",
                link.display(),
                plugin::NAME
            ));
            (link, own_version.to_owned())
        } else {
            let root = self.root()?;
            let installed = copy_provider(&program, &root.join(SOURCE), own_version, IS_RELEASE);
            let Installed {
                path,
                version,
                remarks,
            } = installed.map_err(failed)?;
            console.note(format!(
                "Installed {SOURCE} {version} in {}.",
                root.display()
            ));
            for remark in remarks {
                console.note(remark);
            }
            warn_of_cli_configuration(&root, console);
            (path, version)
        };
        if self.json {
            console
                .json(&serde_json::json!({"path": path.to_string_lossy(), "version": version}))?;
        }
        Ok(Exit::Success)
    }

    fn root(&self) -> Result<PathBuf> {
        match &self.dir {
            Some(folder) if folder.ends_with("plugins") => Ok(folder.clone()),
            Some(module) => Ok(module.join("terraform.d/plugins")),
            None => UserFolder::find()
                .map(|folder| folder.plugins())
                .ok_or_else(|| {
                    let variable = if cfg!(windows) { "APPDATA" } else { "HOME" };
                    Error::usage("there is no home folder")
                        .hint(format!("Set {variable}, or give --dir."))
                }),
        }
    }
}

/// A provider's file, and what the user should know of the other builds beside it.
struct Installed {
    path: PathBuf,
    version: String,
    remarks: Vec<String>,
}

/// Changing the bytes under a version breaks every lock file that names it, past what even
/// `init -upgrade` repairs. So a different build takes the next free patch number. A release keeps
/// its own all the same, since that is the version which a team's lock files name.
fn copy_provider(
    program: &Path,
    folder: &Path,
    own_version: &str,
    is_release: bool,
) -> io::Result<Installed> {
    let (minor, patch) = own_version.rsplit_once('.').unwrap_or_default();
    let version = |patch: u32| format!("{minor}.{patch}");
    let place = |version: &str| {
        let name = format!("terraform-provider-adit_v{version}{EXE_SUFFIX}");
        folder.join(version).join(platform()).join(name)
    };
    let digest = |path: &Path| sha256(fs_err::File::open(path)?.by_ref());
    let own_patch = patch.parse().unwrap_or(0);
    let free = (own_patch..u32::MAX)
        .find(|patch| !place(&version(*patch)).exists())
        .unwrap_or(own_patch);
    let newest = version(free.saturating_sub(1).max(own_patch));
    let expected = if is_release { own_version } else { &newest };
    let is_taken = place(expected).exists();
    let is_installed = is_taken && digest(&place(expected))? == digest(program)?;
    let chosen = if is_release || is_installed {
        expected.to_owned()
    } else {
        version(free)
    };

    let path = place(&chosen);
    if !is_installed {
        // Made beside the provider's folder, because a stray file inside it would change its checksum.
        fs_err::create_dir_all(folder)?;
        let copy = tempfile::Builder::new()
            .prefix(".adit-")
            .tempfile_in(folder)?
            .into_temp_path();
        fs_err::copy(program, &copy)?;
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        copy.persist(&path)?;
    }
    os::files::make_executable(&path)?;

    let mut remarks = Vec::new();
    if chosen != own_version {
        remarks.push(format!(
            "Another build is installed as {own_version}, and lock files hold its checksum, so it stays and this one is {chosen}.\n\
             To move a module to this one, run `terraform init -upgrade` (or `tofu init -upgrade`) in it."
        ));
    }
    if is_release && is_taken && !is_installed {
        remarks.push(format!(
            "This release has replaced another build of {own_version}. If a module's lock file was made with that build, \
             replace its block for adit by the release's adit_{own_version}.lock.hcl."
        ));
    }
    if is_release && free > own_patch + 1 {
        remarks.push(format!(
            "{newest} is installed too, and Terraform takes it where no lock file or constraint says otherwise. \
             If you built it yourself, delete {}, and run `terraform init -upgrade` in each module that used it.",
            folder.join(&newest).display()
        ));
    }
    Ok(Installed {
        path,
        version: chosen,
        remarks,
    })
}

fn link_plugin(program: &Path, folder: &Path) -> io::Result<PathBuf> {
    let link = folder.join([plugin::NAME, EXE_SUFFIX].concat());
    fs_err::create_dir_all(folder)?;
    if os::files::is_link_to_adit(&link, program) {
        fs_err::remove_file(&link)?;
    } else if link.symlink_metadata().is_ok() {
        return Err(io::Error::other(format!(
            "{} exists and is not adit: choose another folder",
            link.display()
        )));
    }
    os::files::link_program(program, &link).map(|()| link)
}

fn warn_of_cli_configuration(root: &Path, console: &Console) {
    let files = UserFolder::find().unwrap_or_default().configuration_files();
    // In the file a backslash would be doubled, and Windows takes a slash as well.
    let spelled = |path: &Path| {
        path.to_string_lossy()
            .replace(std::path::MAIN_SEPARATOR, "/")
    };
    for file in files {
        let text = fs::read_to_string(&file).unwrap_or_default();
        if text
            .lines()
            .any(|line| line.trim_start().starts_with("provider_installation"))
            // Whoever has named this host has chosen where its providers come from.
            && !(text.contains("network_mirror") && text.contains("terraform.local"))
            && !text.replace(r"\\", "/").contains(&spelled(root))
        {
            let mirror = format!(
                "filesystem_mirror {{ path = \"{}\" }}",
                spelled(&std::path::absolute(root).unwrap_or_default())
            );
            let warning = Error::failed(format!(
                "the provider_installation block in {} turns this folder off",
                file.display()
            ));
            console.warn(&warning.hint(format!(
                "Add to it: {mirror}, and exclude terraform.local/*/* from any other method."
            )));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_keeps_its_version_among_other_builds() {
        let folder = tempfile::tempdir().unwrap();
        let install = |bytes: &str, is_release| {
            let program = folder.path().join("program");
            fs::write(&program, bytes).unwrap();
            let installed = copy_provider(&program, folder.path(), "1.2.3", is_release).unwrap();
            assert_eq!(fs::read_to_string(installed.path).unwrap(), bytes);
            (installed.version, installed.remarks.join(" "))
        };
        assert_eq!(install("release", true), ("1.2.3".into(), String::new()));
        assert_eq!(install("release", true), ("1.2.3".into(), String::new()));
        assert_eq!(install("own", false).0, "1.2.4");
        assert_eq!(install("own", false).0, "1.2.4");

        let (version, remarks) = install("release", true);
        assert_eq!(version, "1.2.3");
        assert!(remarks.starts_with("1.2.4 is installed too"), "{remarks}");
        let (version, remarks) = install("another", true);
        assert_eq!(version, "1.2.3");
        assert!(remarks.contains("replaced another build"), "{remarks}");
    }
}
