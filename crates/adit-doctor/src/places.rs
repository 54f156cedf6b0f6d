//! Where providers are kept.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use regex::Regex;

pub(crate) const PREFIX: &str = "terraform-provider-";
const MOST_ENTRIES: usize = 200_000;

/// What the environment and the CLI configuration name.
#[derive(Default)]
pub(crate) struct Settings {
    /// Plugin caches and mirrors.
    pub stores: Vec<PathBuf>,
    /// Each with the provider that it stands in for.
    pub overrides: Vec<(String, PathBuf)>,
}

impl Settings {
    pub fn read(module: &Path) -> Self {
        let home = env::home_dir().unwrap_or_default();
        let files = variable("TF_CLI_CONFIG_FILE").map_or_else(
            || vec![home.join(".terraformrc"), home.join(".tofurc")],
            |file| vec![file],
        );
        let text: String = files
            .iter()
            .filter_map(|file| {
                Some(
                    adit_core::text::decode(&fs::read(file).ok()?, "")
                        .ok()?
                        .into_owned(),
                )
            })
            .collect();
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
            let data = variable("XDG_DATA_HOME").unwrap_or(home.join(".local/share"));
            settings.stores.extend([
                module.join("terraform.d/plugins"),
                home.join(".terraform.d/plugins"),
                data.join("opentofu/plugins"),
            ]);
            settings.stores.extend(
                [data, "/usr/local/share".into(), "/usr/share".into()]
                    .map(|share| share.join("terraform/plugins")),
            );
            settings
                .stores
                .push(home.join("Library/Application Support/io.terraform/plugins"));
        }
        settings
    }
}

pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// The modules that Terragrunt has copied, each with a `.terraform` of its own.
pub(crate) fn terragrunt_modules(module: &Path, unread: &mut Vec<String>) -> Vec<PathBuf> {
    let cache = variable("TG_DOWNLOAD_DIR").unwrap_or(module.join(".terragrunt-cache"));
    let mut modules: Vec<PathBuf> = files_under(&cache, 12, is_provider, unread)
        .iter()
        .filter_map(|file| module_of(file))
        .collect();
    modules.dedup();
    modules
}

/// The module in whose `.terraform` a provider is installed.
pub(crate) fn module_of(provider: &Path) -> Option<PathBuf> {
    let data = provider
        .ancestors()
        .find(|folder| folder.ends_with(".terraform"))?;
    Some(data.parent()?.to_owned())
}

/// Not the signatures, pictures and pages that are named after one.
pub(crate) fn is_provider(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_document = name.rsplit_once('.').is_some_and(|(_, extension)| {
        extension.chars().all(|letter| letter.is_ascii_alphabetic())
            && !["exe", "zip", "sh"].contains(&extension)
    });
    name.starts_with(PREFIX) && !is_document && !name.ends_with("SHA256SUMS")
}

/// `aws`, for any file or zip of that provider.
pub(crate) fn provider_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_start_matches(PREFIX)
        .split(['_', '.'])
        .next()
        .unwrap_or_default()
        .to_owned()
}

/// The platform that a provider's directory or zip is named for.
pub(crate) fn stated_platform(path: &Path) -> Option<String> {
    let name = if path.extension().is_some_and(|extension| extension == "zip") {
        path.file_stem()
    } else {
        path.parent()?.file_name()
    };
    let mut parts = name?.to_str()?.rsplit('_');
    let (arch, os) = (parts.next()?, parts.next()?);
    [
        "linux", "darwin", "windows", "freebsd", "openbsd", "solaris",
    ]
    .contains(&os)
    .then(|| format!("{os}_{arch}"))
}

/// Sorted. Links are followed, since a package is often one. What cannot be listed goes into `unread`.
pub(crate) fn files_under(
    top: &Path,
    depth: usize,
    wanted: impl Fn(&Path) -> bool,
    unread: &mut Vec<String>,
) -> Vec<PathBuf> {
    let (mut found, mut to_visit, mut seen) = (Vec::new(), vec![(top.to_owned(), depth)], 0);
    while let Some((folder, depth)) = to_visit.pop() {
        if seen > MOST_ENTRIES {
            unread.push(format!("{} has more than the limit of {MOST_ENTRIES} entries: name a module or a cache in it.", top.display()));
            break;
        }
        let entries = match fs_err::read_dir(folder) {
            Ok(entries) => entries,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                continue;
            }
            Err(error) => {
                unread.push(error.to_string());
                continue;
            }
        };
        for path in entries.flatten().map(|entry| entry.path()) {
            seen += 1;
            if !path.is_dir() {
                found.extend(wanted(&path).then_some(path));
            } else if depth > 0 && !path.ends_with(".git") && !path.ends_with("node_modules") {
                to_visit.push((path, depth - 1));
            }
        }
    }
    found.sort();
    found
}
