//! The shared config and credentials files.

use std::env;
use std::io::ErrorKind as IoErrorKind;
use std::path::{Path, PathBuf};

use adit_core::{Error, ErrorKind, Result, text};
use aws_config::profile::{Profile, ProfileSet};
use aws_runtime::env_config::file::{Builder, EnvConfigFileKind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};

use crate::Options;

/// The profiles in the shared config and credentials files.
///
/// The files are read here rather than by the SDK, which misreads a byte-order mark and UTF-16, and
/// passes over a file that it cannot parse.
pub(crate) struct Profiles {
    /// The decoded text of each file.
    contents: Builder,
    parsed: ProfileSet,
    paths: Vec<PathBuf>,
}

impl Profiles {
    /// Reads the files, and checks that a profile which the options name exists.
    pub(crate) async fn load(options: &Options) -> Result<Self> {
        let mut builder = EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Config, "");
        let mut paths = Vec::new();
        for (kind, given, variable, default) in [
            (
                EnvConfigFileKind::Config,
                &options.shared_config_files,
                "AWS_CONFIG_FILE",
                "~/.aws/config",
            ),
            (
                EnvConfigFileKind::Credentials,
                &options.shared_credentials_files,
                "AWS_SHARED_CREDENTIALS_FILE",
                "~/.aws/credentials",
            ),
        ] {
            let mut chosen = given.clone();
            if chosen.is_empty() {
                chosen.push(path_from_env(variable).unwrap_or_else(|| default.into()));
            }
            for path in chosen {
                let path = expand_home(&path);
                builder = builder.with_contents(kind, read(&path)?);
                paths.push(path);
            }
        }
        let files = builder.clone().build();
        let from_env = || env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty());
        let name = options.profile.clone().or_else(from_env);
        let selected = name.unwrap_or_else(|| "default".into()).into();
        let parsed = aws_config::profile::load(&Fs::real(), &Env::real(), &files, Some(selected))
            .await
            .map_err(|error| {
                // The parser's messages name the line without quoting it, so no key can show.
                Error::caused("cannot read the AWS profiles", &error)
                    .with_kind(ErrorKind::Credentials)
                    .hint(format!("Check {}.", list(&paths)))
            })?;
        let profiles = Self {
            contents: builder,
            parsed,
            paths,
        };
        if let Some(name) = &options.profile
            && options.keys.is_none()
        {
            profiles.named(name)?;
        }
        Ok(profiles)
    }

    /// Returns the files' contents, for the SDK to use in place of reading them.
    pub(crate) fn files(&self) -> EnvConfigFiles {
        self.contents.clone().build()
    }

    /// Returns the files with `name` as the profile's `role_session_name`, unless it has its own.
    /// The SDK would otherwise make up a new name each time that it assumes the profile's role.
    pub(crate) fn files_with_session_name(&self, profile: &Profile, name: &str) -> EnvConfigFiles {
        if profile.get("role_session_name").is_some() {
            return self.files();
        }
        let addition = format!("[{}]\nrole_session_name = {name}\n", profile.name());
        self.contents
            .clone()
            .with_contents(EnvConfigFileKind::Credentials, addition)
            .build()
    }

    /// Returns the name of the profile in use, which need not exist.
    pub(crate) fn selected(&self) -> &str {
        self.parsed.selected_profile()
    }

    /// Returns a profile, or an error that lists those that exist.
    pub(crate) fn named(&self, name: &str) -> Result<&Profile> {
        self.parsed.get_profile(name).ok_or_else(|| {
            let mut known: Vec<&str> = self.parsed.profiles().collect();
            known.sort_unstable();
            let error = Error::new(
                ErrorKind::Credentials,
                format!("there is no AWS profile named {name:?}"),
            )
            .detail(format!("Looked in {}.", list(&self.paths)));
            match known[..] {
                [] => error.hint(format!("Create it with `aws configure --profile {name}`.")),
                _ => error.hint(format!("Choose one of: {}.", known.join(", "))),
            }
        })
    }

    /// Returns the CA bundle that `AWS_CA_BUNDLE` or the selected profile names.
    pub(crate) fn ca_bundle(&self) -> Option<PathBuf> {
        let path = path_from_env("AWS_CA_BUNDLE");
        path.or_else(|| self.parsed.get("ca_bundle").map(PathBuf::from))
            .map(|path| expand_home(&path))
    }
}

/// Returns a file's text in the form that the SDK's parser expects. A missing file is empty.
fn read(path: &Path) -> Result<String> {
    let bytes = match fs_err::read(path) {
        Ok(bytes) => bytes,
        Err(error)
            if matches!(
                error.kind(),
                IoErrorKind::NotFound | IoErrorKind::NotADirectory
            ) =>
        {
            return Ok(String::new());
        }
        Err(error) => {
            return Err(Error::caused("cannot read the AWS profiles", &error)
                .with_kind(ErrorKind::Credentials));
        }
    };
    let text = text::decode(&bytes, &path.display().to_string())
        .map_err(|error| error.with_kind(ErrorKind::Credentials))?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // A line that was copied from a web page has no-break spaces.
    Ok(text.replace('\u{a0}', " "))
}

/// Returns the path in an environment variable, unless that is unset or empty.
pub(crate) fn path_from_env(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// Replaces a leading `~` by the user's home.
pub(crate) fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

fn list(paths: &[PathBuf]) -> String {
    let names: Vec<String> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    names.join(" and ")
}
