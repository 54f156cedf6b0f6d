use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use adit_core::{Error, Reporter, Result};
use adit_remote::files::sha256;

use super::exit::Exit;
use crate::console::Console;
use crate::{os, plugin};

const SOURCE: &str = "terraform.local/adit/adit";

/// Make this binary available to Terraform and OpenTofu as the provider terraform.local/adit/adit
#[derive(clap::Args)]
pub struct Args {
    /// Install into this module's terraform.d/plugins, not ~/.terraform.d/plugins. A folder named
    /// plugins is used as it is
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,

    /// Instead, link session-manager-plugin in this folder to this binary, for the aws CLI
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
            let (path, version) =
                copy_provider(&program, &root.join(SOURCE), own_version).map_err(failed)?;
            console.note(format!(
                "Installed {SOURCE} {version} in {}.",
                root.display()
            ));
            if version != own_version {
                console.note(format!(
                    "Another build is installed as {own_version}, and lock files hold its checksum, so it stays and this one is {version}.\n\
                     To move a module to this one, run `terraform init -upgrade` (or `tofu init -upgrade`) in it."
                ));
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
            None => env::home_dir()
                .map(|home| home.join(".terraform.d/plugins"))
                .ok_or_else(|| {
                    Error::usage("there is no home folder").hint("Set HOME, or give --dir.")
                }),
        }
    }
}

/// Changing the bytes under a version breaks every lock file that names it, past what even
/// `init -upgrade` repairs. So a different build takes the next free patch number.
fn copy_provider(
    program: &Path,
    folder: &Path,
    own_version: &str,
) -> io::Result<(PathBuf, String)> {
    let (minor, patch) = own_version.rsplit_once('.').unwrap_or_default();
    let place = |patch: u32| {
        let version = format!("{minor}.{patch}");
        (
            folder.join(format!(
                "{version}/{}/terraform-provider-adit_v{version}",
                os::terraform_platform()
            )),
            version,
        )
    };
    let digest = |path: &Path| sha256(fs_err::File::open(path)?.by_ref());
    let own_patch = patch.parse().unwrap_or(0);
    let free = (own_patch..u32::MAX)
        .find(|patch| !place(*patch).0.exists())
        .unwrap_or(own_patch);
    let is_installed = free > own_patch && digest(&place(free - 1).0)? == digest(program)?;
    let (path, version) = place(free - u32::from(is_installed));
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
    fs_err::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    Ok((path, version))
}

fn link_plugin(program: &Path, folder: &Path) -> io::Result<PathBuf> {
    let link = folder.join(plugin::NAME);
    fs_err::create_dir_all(folder)?;
    match fs::read_link(&link) {
        Ok(target) if target == program || target.ends_with("adit") => fs_err::remove_file(&link)?,
        _ if link.symlink_metadata().is_ok() => {
            return Err(io::Error::other(format!(
                "{} exists and is not adit: choose another folder",
                link.display()
            )));
        }
        _ => {}
    }
    fs_err::os::unix::fs::symlink(program, &link).map(|()| link)
}

fn warn_of_cli_configuration(root: &Path, console: &Console) {
    let in_home = |name| Some(env::home_dir()?.join(name));
    let named = env::var_os("TF_CLI_CONFIG_FILE").filter(|path| !path.is_empty());
    let files = named.map_or_else(
        || vec![in_home(".terraformrc"), in_home(".tofurc")],
        |path| vec![Some(path.into())],
    );
    for file in files.into_iter().flatten() {
        let text = fs::read_to_string(&file).unwrap_or_default();
        if text
            .lines()
            .any(|line| line.trim_start().starts_with("provider_installation"))
            && !text.contains(&*root.to_string_lossy())
        {
            let mirror = format!(
                "filesystem_mirror {{ path = \"{}\" }}",
                std::path::absolute(root).unwrap_or_default().display()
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
