//! From a path to the programs that Terraform would start there.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use adit_core::{Error, Result};

use crate::blob::Blob;
use crate::lock::{self, Locked};
use crate::places::{self, PREFIX, Settings, files_under, is_provider, stated_platform};
use crate::program::{self, HIGHEST_RATIO, MOST_INFLATED, Program};
use crate::{Cause, Finding, Report, System, host};

struct Survey<'s> {
    system: &'s System,
    report: Report,
    seen: HashSet<PathBuf>,
    /// Providers that are named for another platform than the system's.
    foreign: Vec<PathBuf>,
}

/// `path` is a working directory, a cache or mirror, an executable, or a provider's zip.
pub fn examine(path: &Path, system: &System) -> Result<Report> {
    fs_err::metadata(path).map_err(|error| Error::caused("cannot examine it", &error))?;
    let mut survey = Survey {
        system,
        report: Report::default(),
        seen: HashSet::new(),
        foreign: Vec::new(),
    };
    if path.is_dir() {
        survey.directory(path);
    } else {
        survey.file(path, true);
    }
    let Survey {
        mut report,
        foreign,
        ..
    } = survey;
    if system.is_host && (is_provider(path) || path.is_dir() && report.checked > 0) {
        host::check_temporary_directory(&mut report);
    }
    let platform = system.platform;
    if !system.is_host
        && (report.is_for_other_platform || report.checked == 0 && !foreign.is_empty())
    {
        report.is_for_other_platform = true;
        report.unchecked.push(format!(
            "The providers here are not for {platform}, which the root is, so there is no verdict. Get the right ones with\n\
             terraform providers mirror -platform={platform} mirror\nand run this again on the directory mirror."
        ));
    } else if let Some(file) = foreign
        .first()
        .filter(|_| report.checked == 0 && report.findings.is_empty())
    {
        report.add(
            Finding::new(
                Cause::PlatformUnavailable,
                format!("There are packages here, and none for {platform}."),
            )
            .at(file.display()),
        );
    }
    Ok(report)
}

impl Survey<'_> {
    fn directory(&mut self, folder: &Path) {
        let settings = Settings::read(folder);
        let copies = places::terragrunt_modules(folder);
        let data = folder.join(places::variable("TF_DATA_DIR").unwrap_or(".terraform".into()));
        // Terragrunt copies the lock file back, and installs nothing beside it.
        let has_lock =
            (copies.is_empty() || data.exists()) && self.module(folder, &data, &settings);
        for copy in &copies {
            self.module(copy, &copy.join(".terraform"), &settings);
        }
        for (_, stand_in) in &settings.overrides {
            self.all(files_under(stand_in, 0, is_provider));
        }
        // Without a lock file nothing says which providers matter.
        if !has_lock && copies.is_empty() {
            self.all(files_under(folder, 9, is_provider));
        }
        if self.report.checked == 0 && self.foreign.is_empty() && !has_lock {
            self.all(
                settings
                    .stores
                    .iter()
                    .flat_map(|store| files_under(store, 6, is_provider))
                    .collect(),
            );
        }
        self.commands(folder);
    }

    /// Returns whether it has a lock file.
    fn module(&mut self, folder: &Path, data: &Path, settings: &Settings) -> bool {
        self.all(
            ["providers", "plugins"]
                .iter()
                .flat_map(|kind| files_under(&data.join(kind), 6, is_provider))
                .collect(),
        );
        let lock_file = folder.join(".terraform.lock.hcl");
        if !lock_file.exists() {
            return false;
        }
        match lock::read(&lock_file) {
            Ok(locked) => {
                for provider in locked.iter().filter(|provider| {
                    !settings
                        .overrides
                        .iter()
                        .any(|(address, _)| provider.address.ends_with(address))
                }) {
                    self.locked(provider, data, settings);
                }
            }
            Err(why) => self.report.unchecked.push(why),
        }
        true
    }

    fn locked(&mut self, provider: &Locked, data: &Path, settings: &Settings) {
        let Locked {
            address,
            version,
            hashes,
        } = provider;
        let platform = self.system.platform.to_string();
        let is_this_version = |path: &Path| {
            is_provider(path)
                && [format!("/{version}/"), format!("_{version}_")]
                    .iter()
                    .any(|mark| path.to_string_lossy().contains(mark))
        };
        let stored: Vec<PathBuf> = settings
            .stores
            .iter()
            .flat_map(|store| files_under(&store.join(address), 2, is_this_version))
            .collect();
        let is_only_for_others = |files: &[PathBuf]| {
            !files.is_empty()
                && files
                    .iter()
                    .all(|file| stated_platform(file).is_some_and(|stated| stated != platform))
        };
        let has_no_package = is_only_for_others(&stored);
        self.all(stored);

        let installed = data.join("providers").join(address).join(version);
        let package = installed.join(&platform);
        let finding = match lock::checksum(&package) {
            _ if !package.is_dir() && !self.system.is_host => return,
            _ if package.is_symlink() && !package.exists() => {
                Finding::new(Cause::PackageMissing, format!("It is a link to {}, which is not there.", package.read_link().unwrap_or_default().display()))
            }
            _ if is_only_for_others(&files_under(&installed, 1, is_provider)) => Finding::new(Cause::WrongPlatform, format!("{address} is installed for another platform than {platform}.")),
            _ if !package.is_dir() && has_no_package => Finding::new(Cause::PlatformUnavailable, format!("The mirror or cache has {address} {version}, but not for {platform}.")).possible(),
            _ if files_under(&package, 0, is_provider).is_empty() => Finding::new(Cause::PackageMissing, format!("The lock file names {address} {version}, which is not installed.")),
            Ok(checksum) if hashes.is_empty() || hashes.contains(&checksum) => return,
            Ok(checksum) => Finding::new(Cause::LockMismatch, format!("Its checksum {checksum} is not in the lock file."))
                .fix(format!("Run `terraform providers lock -platform={platform}`. If the package is damaged instead, delete it and run `terraform init`.")),
            Err(error) => return self.report.unchecked.push(error.to_string()),
        };
        self.report.add(finding.at(package.display()));
    }

    /// A configuration that starts sessions with the aws CLI needs its plugin.
    fn commands(&mut self, folder: &Path) {
        let scripts = files_under(folder, 0, |path| {
            path.extension()
                .is_some_and(|extension| extension == "tf" || extension == "sh")
        });
        let starts_session = |path: &&PathBuf| {
            Blob::open(path)
                .and_then(|blob| blob.head(1 << 20))
                .is_ok_and(|text| memchr::memmem::find(&text, b"ssm start-session").is_some())
        };
        if let Some(script) = scripts
            .iter()
            .find(starts_session)
            .filter(|_| !self.system.has_command("session-manager-plugin"))
        {
            self.report.add(
                Finding::new(
                    Cause::SsmPluginMissing,
                    "It runs `aws ssm start-session`, and the plugin is not on PATH.",
                )
                .possible()
                .at(script.display()),
            );
        }
    }

    fn all(&mut self, files: Vec<PathBuf>) {
        for file in files {
            if stated_platform(&file)
                .is_some_and(|stated| stated != self.system.platform.to_string())
            {
                self.foreign.push(file);
            } else {
                // Only a mirror holds zips. Where a program should be, one is a fault.
                self.file(&file, false);
            }
        }
    }

    fn file(&mut self, path: &Path, is_named_by_user: bool) {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if !self.seen.insert(real.clone()) {
            return;
        }
        let name = path
            .strip_prefix("./")
            .unwrap_or(path)
            .display()
            .to_string();
        let blob = match Blob::open(path) {
            Ok(blob) => blob,
            Err(_) if path.is_symlink() && !path.exists() => {
                return self.report.add(
                    Finding::new(Cause::PackageMissing, "It is a link that leads nowhere.")
                        .at(name),
                );
            }
            Err(error) => return self.report.unchecked.push(error.to_string()),
        };
        if path.extension().is_some_and(|extension| extension == "zip") {
            if let Err(error) = self.zip(&name, &blob) {
                self.report.unchecked.push(format!("{name}: {error}"));
            }
            return;
        }
        let origin = real
            .parent()
            .filter(|_| self.system.is_host)
            .map(Path::to_owned);
        let before = self.report.findings.len();
        program::check(
            &Program {
                name: name.clone(),
                blob,
                origin,
            },
            self.system,
            &mut self.report,
        );
        // Making an HTML page executable would repair nothing.
        if !self.report.findings.iter().any(|finding| {
            finding.cause == Cause::NotABinary && finding.file.as_ref() == Some(&name)
        }) {
            host::check_mode(path, &mut self.report);
        }
        if self.system.is_host {
            host::check_place(path, &mut self.report);
        }
        if name.ends_with("_x4") && (is_named_by_user || self.report.findings.len() == before) {
            self.report.add(
                Finding::new(
                    Cause::ProtocolMismatch,
                    "Its name says protocol 4, which Terraform has not spoken since 0.12.",
                )
                .possible()
                .at(name),
            );
        }
    }

    fn zip(&mut self, name: &str, blob: &Blob) -> std::io::Result<()> {
        let mut archive = zip::ZipArchive::new(std::io::BufReader::new(blob.reader()))?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let inner = String::from_utf8_lossy(entry.name_raw()).into_owned();
            if inner.starts_with(PREFIX) && is_provider(inner.as_ref()) {
                let program = Blob::collect(
                    entry,
                    (blob.len * HIGHEST_RATIO).clamp(16 << 20, MOST_INFLATED),
                )?;
                program::check(
                    &Program::new(format!("{name} > {inner}"), program),
                    self.system,
                    &mut self.report,
                );
                return Ok(());
            }
        }
        Err(std::io::Error::other("it holds no provider"))
    }
}
