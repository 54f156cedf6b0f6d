//! Where providers are kept.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use regex::Regex;

use crate::UserFolder;
use crate::walk::files_under;

/// How the name of every provider's file starts.
pub(crate) const PREFIX: &str = "terraform-provider-";

/// The places for providers that the environment and the CLI configuration name.
#[derive(Default)]
pub(crate) struct Settings {
    /// Plugin caches and mirrors.
    pub stores: Vec<PathBuf>,
    /// The folders of `dev_overrides`, each with the provider that it stands in for.
    pub overrides: Vec<(String, PathBuf)>,
}

impl Settings {
    /// Reads the settings that Terraform would use in `module`. A file that cannot be read is left
    /// out, and `unread` gets the reason.
    pub fn read(module: &Path, unread: &mut Vec<String>) -> Self {
        let home = env::home_dir().unwrap_or_default();
        let user = UserFolder::find().unwrap_or_default();
        let mut text = String::new();
        for file in &user.configuration_files() {
            match read_configuration(file) {
                Ok(part) => text += &part,
                Err(why) => unread.push(why),
            }
            text.push('\n');
        }
        let text: Vec<&str> = text
            .lines()
            .filter(|line| !line.trim_start().starts_with(['#', '/']))
            .collect();
        let text = text
            .join("\n")
            .replace("${HOME}", "$HOME")
            .replace("$HOME", &home.to_string_lossy());

        // This file is in HCL 1, with quoted keys that the parser for HCL 2 refuses.
        let pairs =
            Regex::new(r#"("[^"\n]+/[^"\n]+"|\bpath|\bplugin_cache_dir)\s*=\s*"([^"\n]+)""#)
                .expect("it is a valid pattern");
        let mut settings = Self::default();
        for (_, [key, value]) in pairs.captures_iter(&text).map(|found| found.extract()) {
            match key.strip_prefix('"') {
                Some(address) => settings
                    .overrides
                    .push((address.trim_end_matches('"').to_owned(), module.join(value))),
                None => settings.stores.push(module.join(value)),
            }
        }
        settings.stores.extend(
            ["TF_PLUGIN_CACHE_DIR", "TG_PROVIDER_CACHE_DIR"]
                .into_iter()
                .filter_map(variable),
        );
        if !text.contains("provider_installation") {
            settings.stores.push(module.join("terraform.d/plugins"));
            settings.stores.extend(user.implied_mirrors());
        }
        settings
    }
}

/// Returns the text of a CLI configuration file. A missing file is empty.
fn read_configuration(file: &Path) -> Result<String, String> {
    let name = file.display().to_string();
    let bytes = match fs::read(file) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(String::new()),
        Err(error) => return Err(format!("{name}: {error}")),
    };
    let text = adit_core::text::decode(&bytes, &name).map_err(|error| error.to_string())?;
    Ok(text.into_owned())
}

/// Returns the path in an environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Returns the modules that Terragrunt has copied, each with a `.terraform` of its own.
pub(crate) fn terragrunt_modules(module: &Path, unread: &mut Vec<String>) -> Vec<PathBuf> {
    let cache = variable("TG_DOWNLOAD_DIR").unwrap_or(module.join(".terragrunt-cache"));
    let mut modules: Vec<PathBuf> = files_under(&cache, 12, is_provider, unread)
        .iter()
        .filter_map(|file| module_of(file))
        .collect();
    modules.dedup();
    modules
}

/// Returns the module in whose `.terraform` a provider is installed.
pub(crate) fn module_of(provider: &Path) -> Option<PathBuf> {
    let data = provider
        .ancestors()
        .find(|folder| folder.ends_with(".terraform"))?;
    Some(data.parent()?.to_owned())
}

/// Returns whether a file is named like a provider, and is not a signature, picture or page about
/// one.
pub(crate) fn is_provider(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_document = name.rsplit_once('.').is_some_and(|(_, extension)| {
        extension.chars().all(|letter| letter.is_ascii_alphabetic())
            && !["exe", "zip", "sh"].contains(&extension)
    });
    name.starts_with(PREFIX) && !is_document && !name.ends_with("SHA256SUMS")
}

/// Returns the provider's short name, such as `aws`, for any file or zip of it.
pub(crate) fn provider_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_start_matches(PREFIX)
        .split(['_', '.'])
        .next()
        .unwrap_or_default()
        .to_owned()
}

/// Returns the platform that a provider's directory or zip is named for.
pub(crate) fn stated_platform(path: &Path) -> Option<String> {
    let name = if path.extension().is_some_and(|extension| extension == "zip") {
        path.file_stem()
    } else {
        path.parent()?.file_name()
    };
    let mut parts = name?.to_str()?.rsplit('_');
    let arch = parts.next()?;
    let os = parts.next()?;
    [
        "linux", "darwin", "windows", "freebsd", "openbsd", "solaris",
    ]
    .contains(&os)
    .then(|| format!("{os}_{arch}"))
}
