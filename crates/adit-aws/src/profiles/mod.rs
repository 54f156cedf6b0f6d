//! The shared config and credentials files.
//!
//! They are read here and not by the SDK, whose parser is a third dialect: it refuses files that
//! the aws CLI writes, and drops profiles by their names.

mod file;
mod ini;
mod profile;

use std::collections::BTreeSet;
use std::env;
use std::fmt::Write as _;
use std::path::PathBuf;

use adit_core::{Error, ErrorKind, Result};
use aws_config::retry::RetryConfig;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};

pub(crate) use self::file::{File, FileKind, SectionKind};
pub(crate) use self::profile::{Profile, Setting};
use crate::files::{self, variable};
use crate::{Dialect, Options};

/// The most profiles in a chain of `source_profile`.
pub(crate) const MAX_CHAIN: usize = 32;
const MAX_NAMES_IN_ERRORS: usize = 30;
/// The settings that are left to the SDK. None of them decides who signs.
const SDK_SETTINGS: [&str; 6] = [
    "ec2_metadata_service_endpoint",
    "ec2_metadata_service_endpoint_mode",
    "endpoint_url",
    "ignore_configured_endpoint_urls",
    "use_dualstack_endpoint",
    "use_fips_endpoint",
];

/// The profiles in the shared files, and which of them is selected.
pub(crate) struct Profiles {
    /// The config files, and then the credentials files.
    files: Vec<File>,
    selected: String,
    pub chosen_by: Choice,
}

/// How the selected profile was chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Choice {
    /// By `--profile` or `profile`, which sets the environment's keys and token aside.
    Option,
    /// By this environment variable.
    Variable(&'static str),
    Default,
}

impl Profiles {
    /// Reads the files, and checks that a profile which the options name exists.
    pub fn load(options: &Options) -> Result<Self> {
        let mut files = Vec::new();
        for kind in [FileKind::Config, FileKind::Credentials] {
            for path in paths(options, kind) {
                files.push(File::read(&path, kind, options.dialect)?);
            }
        }
        let from_env = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]
            .into_iter()
            .find_map(|name| Some((variable(name)?, Choice::Variable(name))));
        let (selected, chosen_by) = match &options.profile {
            Some(name) => (name.clone(), Choice::Option),
            None => from_env.unwrap_or(("default".to_owned(), Choice::Default)),
        };
        let profiles = Self {
            files,
            selected,
            chosen_by,
        };
        if chosen_by == Choice::Option && options.keys.is_none() {
            profiles.require_selected()?;
        }
        Ok(profiles)
    }

    /// Returns the profile in use, which need not exist.
    pub fn selected(&self) -> Profile<'_> {
        Profile::new(&self.files, SectionKind::Profile, &self.selected)
    }

    /// Returns the profile in use, to take credentials from. Only the default one may be absent.
    pub fn require_selected(&self) -> Result<Profile<'_>> {
        let profile = self.selected();
        if profile.exists() || self.chosen_by == Choice::Default {
            profile.check()?;
            return Ok(profile);
        }
        let summary = format!("there is no AWS profile named {:?}", self.selected);
        let mut error = Error::new(ErrorKind::Credentials, summary);
        if let Choice::Variable(name) = self.chosen_by {
            error = error.detail(format!("The name comes from {name}."));
        }
        Err(self.explain_absence(error, &self.selected))
    }

    /// Returns the section that a setting such as `source_profile` names.
    pub fn follow(&self, setting: Setting<'_>, kind: SectionKind) -> Result<Profile<'_>> {
        let found = [setting.whole(), setting.value()]
            .into_iter()
            .map(|name| Profile::new(&self.files, kind, name))
            .find(Profile::exists);
        if let Some(found) = found {
            found.check()?;
            return Ok(found);
        }
        let name = setting.value();
        let error = setting.refuse(&format!("there is no AWS {} named {name:?}", kind.word()));
        Err(match kind {
            SectionKind::Profile => self.explain_absence(error.without_hints(), name),
            _ => error,
        })
    }

    /// Describes the headers that were meant for the profile `name`, and do not count as it.
    pub fn near_misses(&self, name: &str) -> String {
        let misses = self.files.iter().filter_map(|file| file.near_miss(name));
        misses.collect::<Vec<_>>().join(" ")
    }

    /// Returns the region that the environment or the profile gives. A profile that has none takes
    /// that of its source profile.
    pub fn region(&self) -> Option<String> {
        let mut chain = std::iter::successors(Some(self.selected()), |profile| {
            let source = profile.setting("source_profile")?;
            self.follow(source, SectionKind::Profile).ok()
        })
        .take(MAX_CHAIN);
        variable("AWS_REGION")
            .or_else(|| variable("AWS_DEFAULT_REGION"))
            .or_else(|| chain.find_map(|profile| profile.value("region").map(str::to_owned)))
    }

    /// Returns the CA bundle that `AWS_CA_BUNDLE` or the selected profile names.
    pub fn ca_bundle(&self) -> Option<PathBuf> {
        let path = files::path_from_env("AWS_CA_BUNDLE");
        path.or_else(|| self.selected().value("ca_bundle").map(PathBuf::from))
    }

    /// Returns how calls that are safe to repeat are retried. The SDK would panic on values that the
    /// aws CLI accepts, such as the mode `legacy`.
    pub fn retries(&self) -> RetryConfig {
        let profile = self.selected();
        let value = |name, key| variable(name).or_else(|| profile.value(key).map(str::to_owned));
        let retries = match value("AWS_RETRY_MODE", "retry_mode") {
            Some(mode) if mode.eq_ignore_ascii_case("adaptive") => RetryConfig::adaptive(),
            _ => RetryConfig::standard(),
        };
        match value("AWS_MAX_ATTEMPTS", "max_attempts").map(|text| text.parse()) {
            Some(Ok(attempts @ 1..)) => retries.with_max_attempts(attempts),
            _ => retries,
        }
    }

    /// Returns the selected profile's endpoints as a file in the SDK's own dialect, under the name
    /// `default`.
    pub fn for_sdk(&self) -> Result<EnvConfigFiles> {
        let profile = self.selected();
        let mut text = "[default]\nservices = own\n".to_owned();
        for name in SDK_SETTINGS {
            if let Some(value) = profile.value(name) {
                let value = value.lines().next().unwrap_or_default();
                let _ = writeln!(text, "{name} = {value}");
            }
        }
        text += "[services own]\n";
        if let Some(setting) = profile.setting("services") {
            let services = self.follow(setting, SectionKind::Services)?;
            let is_plain =
                |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            for service in services.setting_names().filter(is_plain) {
                let lines = services.value(service).unwrap_or_default().lines();
                let mut nested = lines.filter_map(ini::split_setting);
                if let Some((_, url)) = nested.rfind(|(name, _)| name == "endpoint_url") {
                    let _ = writeln!(text, "{service} =\n  endpoint_url = {url}");
                }
            }
        }
        let files = EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Config, text);
        Ok(files.build())
    }

    /// Adds where a missing profile was looked for, and which ones exist.
    fn explain_absence(&self, error: Error, name: &str) -> Error {
        let paths = self
            .files
            .iter()
            .map(|file| file.path.display().to_string());
        let error = error
            .detail(format!(
                "Looked in {}.",
                paths.collect::<Vec<_>>().join(" and ")
            ))
            .detail(self.near_misses(name));
        let sections = self
            .files
            .iter()
            .flat_map(|file| file.named(SectionKind::Profile));
        let known: BTreeSet<&str> = sections.map(|(name, _)| name).collect();
        if known.is_empty() {
            return error.hint(format!("Create it with `aws configure --profile {name}`."));
        }
        let mut listed: Vec<&str> = known.iter().copied().take(MAX_NAMES_IN_ERRORS).collect();
        if listed.len() < known.len() {
            listed.push("…");
        }
        error.hint(format!("Choose one of: {}.", listed.join(", ")))
    }
}

/// Returns the files of one kind that are to be read, of which a later one wins.
fn paths(options: &Options, kind: FileKind) -> Vec<PathBuf> {
    let (given, variable, default) = match kind {
        FileKind::Config => (
            &options.shared_config_files,
            "AWS_CONFIG_FILE",
            "~/.aws/config",
        ),
        FileKind::Credentials => (
            &options.shared_credentials_files,
            "AWS_SHARED_CREDENTIALS_FILE",
            "~/.aws/credentials",
        ),
    };
    if !given.is_empty() {
        return given.iter().map(|path| files::expand(path)).collect();
    }
    match (env::var_os(variable).map(PathBuf::from), options.dialect) {
        (Some(path), Dialect::Cli) if path.as_os_str().is_empty() => Vec::new(),
        (Some(path), Dialect::Cli) => vec![files::expand(&path)],
        (Some(path), Dialect::Terraform) if !path.as_os_str().is_empty() => vec![path],
        _ => vec![files::expand(default.as_ref())],
    }
}
