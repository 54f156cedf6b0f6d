//! From a path to the programs that Terraform would start there.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use adit_core::{Error, Result};

use crate::blob::Blob;
use crate::lock::{self, Locked};
use crate::places::{self, PREFIX, Settings, is_provider, provider_name, stated_platform};
use crate::program::{self, MAX_INFLATED, MAX_RATIO, Program};
use crate::walk::files_under;
use crate::{Cause, Finding, Report, System, cures, host, scripts};

/// The state of one examination.
struct Survey<'s> {
    system: &'s System,
    report: Report,
    seen: HashSet<PathBuf>,
    /// The names of the providers that have a package for the system.
    native: HashSet<String>,
    /// Those that have one for another platform, or none, and where.
    foreign: BTreeMap<String, PathBuf>,
}

/// Reports why the providers at `path` would not start on `system`. The path is a working
/// directory, a cache or mirror, an executable, or a provider's zip.
pub fn examine(path: &Path, system: &System) -> Result<Report> {
    fs_err::metadata(path).map_err(|error| Error::caused("cannot examine it", &error))?;
    let mut survey = Survey {
        system,
        report: Report::default(),
        seen: HashSet::new(),
        native: HashSet::new(),
        foreign: BTreeMap::new(),
    };
    if path.is_dir() {
        survey.directory(path);
    } else {
        survey.file(path, true);
    }
    survey.report_other_platforms();
    let mut report = survey.report;
    // On Windows a provider listens on a port.
    let uses_sockets = system.is_host && cfg!(unix);
    if uses_sockets && (is_provider(path) || path.is_dir() && report.checked > 0) {
        host::check_temporary_directory(&mut report);
    }
    if system.is_bare() {
        report.notes.push(
            "The root has no /bin, /lib or /usr, so only static programs start in it.".to_owned(),
        );
    }
    Ok(report)
}

impl Survey<'_> {
    fn directory(&mut self, folder: &Path) {
        let settings = Settings::read(folder, &mut self.report.unchecked);
        let copies = places::terragrunt_modules(folder, &mut self.report.unchecked);
        let data = folder.join(places::variable("TF_DATA_DIR").unwrap_or(".terraform".into()));
        // Terragrunt copies the lock file back, and installs nothing beside it.
        let has_lock =
            (copies.is_empty() || data.exists()) && self.module(folder, &data, &settings);
        for copy in &copies {
            self.module(copy, &copy.join(".terraform"), &settings);
        }
        for (_, stand_in) in &settings.overrides {
            self.all_under(stand_in, 0);
        }
        if !has_lock && copies.is_empty() {
            self.tree(folder, &settings);
        }
        if self.report.checked == 0 && self.foreign.is_empty() && !has_lock {
            settings
                .stores
                .iter()
                .for_each(|store| self.all_under(store, 6));
        }
        scripts::check(folder, self.system, &mut self.report);
    }

    /// Examines a cache, a mirror or a repository of modules. Without a lock file nothing says
    /// which providers matter, so it takes all.
    fn tree(&mut self, folder: &Path, settings: &Settings) {
        let mut modules = BTreeSet::new();
        let mut loose = Vec::new();
        for file in files_under(folder, 12, is_provider, &mut self.report.unchecked) {
            match places::module_of(&file).filter(|module| module.starts_with(folder)) {
                Some(module) => {
                    modules.insert(module);
                }
                None => loose.push(file),
            }
        }
        for module in modules {
            self.module(&module, &module.join(".terraform"), settings);
        }
        self.all(loose);
    }

    /// Examines a module's providers, and returns whether it has a lock file.
    fn module(&mut self, folder: &Path, data: &Path, settings: &Settings) -> bool {
        let lock_file = folder.join(".terraform.lock.hcl");
        let has_lock = lock_file.exists();
        match has_lock.then(|| lock::read(&lock_file)) {
            // Versions that an upgrade has left behind are never started.
            Some(Ok(locked)) => {
                let is_overridden = |provider: &Locked| {
                    settings
                        .overrides
                        .iter()
                        .any(|(address, _)| provider.address.ends_with(address))
                };
                for provider in locked.iter().filter(|provider| !is_overridden(provider)) {
                    self.locked(provider, data, settings);
                }
            }
            unread => {
                self.report.unchecked.extend(unread.and_then(Result::err));
                self.all_under(&data.join("providers"), 6);
                self.all_under(&data.join("plugins"), 6);
            }
        }
        has_lock
    }

    /// Names the providers that have no package for the system, so that a verdict on some does not
    /// pass for one on all.
    fn report_other_platforms(&mut self) {
        let platform = self.system.platform;
        self.foreign.retain(|name, _| !self.native.contains(name));
        if self.system.is_host {
            let is_said = self.report.findings.iter().any(|finding| {
                matches!(
                    finding.cause,
                    Cause::WrongPlatform | Cause::PlatformUnavailable
                )
            });
            for (name, file) in self.foreign.iter().filter(|_| !is_said) {
                let evidence =
                    format!("There are packages of {name} here, and none for {platform}.");
                self.report
                    .add(Finding::new(Cause::PlatformUnavailable, evidence).at(file.display()));
            }
        } else if self.report.is_for_other_platform || !self.foreign.is_empty() {
            let names: Vec<&str> = self.foreign.keys().map(String::as_str).collect();
            let names = if names.is_empty() {
                "the provider".to_owned()
            } else {
                names.join(", ")
            };
            self.report.is_for_other_platform = true;
            self.report.unchecked.push(format!(
                "The root is {platform}, and no such package of {names} is here, so there is no verdict. Get the right ones with\n\
                 terraform providers mirror -platform={platform} mirror\nand run this again on the directory mirror."
            ));
        }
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
                    .any(|mark| {
                        path.to_string_lossy()
                            .replace(MAIN_SEPARATOR, "/")
                            .contains(mark)
                    })
        };
        let stored: Vec<PathBuf> = settings
            .stores
            .iter()
            .flat_map(|store| {
                files_under(
                    &store.join(address),
                    2,
                    is_this_version,
                    &mut self.report.unchecked,
                )
            })
            .collect();
        let is_only_for_others = |files: &[PathBuf]| {
            !files.is_empty()
                && files
                    .iter()
                    .all(|file| stated_platform(file).is_some_and(|stated| stated != platform))
        };
        let folder = data.join("providers").join(address).join(version);
        let package = folder.join(&platform);
        let installed = files_under(&folder, 1, is_provider, &mut self.report.unchecked);
        let (has_no_package, is_foreign) =
            (is_only_for_others(&stored), is_only_for_others(&installed));
        let is_installed = installed.iter().any(|file| file.starts_with(&package));
        // An `init` that refuses adit's checksum installs nothing, so only the store shows why.
        if address == cures::OWN_ADDRESS
            && !is_installed
            && !is_foreign
            && self.system.is_host
            && let Some(finding) = explain_own_absence(provider, &stored, &platform)
        {
            self.report.checked += 1;
            return self.report.add(finding);
        }
        self.all(installed);
        self.all(stored);

        let finding = match lock::checksum(&package) {
            _ if !package.is_dir() && !self.system.is_host => {
                let name = address.rsplit('/').next().unwrap_or(address);
                self.foreign.insert(name.to_owned(), package);
                return;
            }
            _ if package.is_symlink() && !package.exists() => Finding::new(
                Cause::PackageMissing,
                format!(
                    "It is a link to {}, which is not there.",
                    package.read_link().unwrap_or_default().display()
                ),
            ),
            _ if is_foreign => Finding::new(
                Cause::WrongPlatform,
                format!("{address} is installed for another platform than {platform}."),
            ),
            _ if !package.is_dir() && has_no_package => Finding::new(
                Cause::PlatformUnavailable,
                format!("The mirror or cache has {address} {version}, but not for {platform}."),
            )
            .possible(),
            _ if !is_installed => Finding::new(
                Cause::PackageMissing,
                format!("The lock file names {address} {version}, which is not installed."),
            ),
            Ok(checksum) if hashes.is_empty() || hashes.contains(&checksum) => return,
            Ok(checksum) => Finding::new(
                Cause::LockMismatch,
                format!("Its checksum {checksum} is not in the lock file."),
            )
            .fix(cures::for_lock_mismatch(address, &platform)),
            Err(error) => return self.report.unchecked.push(error.to_string()),
        };
        self.report.add(finding.at(package.display()));
    }

    fn all_under(&mut self, folder: &Path, depth: usize) {
        let files = files_under(folder, depth, is_provider, &mut self.report.unchecked);
        self.all(files);
    }

    fn all(&mut self, files: Vec<PathBuf>) {
        for file in files {
            if stated_platform(&file)
                .is_some_and(|stated| stated != self.system.platform.to_string())
            {
                self.foreign.insert(provider_name(&file), file);
            } else {
                self.native.insert(provider_name(&file));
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
        let origin = real.parent().map(Path::to_owned);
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
                let program =
                    Blob::collect(entry, (blob.len * MAX_RATIO).clamp(16 << 20, MAX_INFLATED))?;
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

/// Returns why `init` would not take adit from the files that `adit install` has `stored`, if it would not.
fn explain_own_absence(provider: &Locked, stored: &[PathBuf], platform: &str) -> Option<Finding> {
    let Locked {
        address,
        version,
        hashes,
    } = provider;
    let mut native = stored
        .iter()
        .filter(|file| stated_platform(file).as_deref() == Some(platform));
    let Some(file) = native.next() else {
        let evidence = format!("The lock file names {address} {version}, which is not installed.");
        return Some(Finding::new(Cause::PackageMissing, evidence).fix(cures::FOR_OWN_ABSENCE));
    };
    let package = file.parent().filter(|folder| folder.ends_with(platform))?;
    let checksum = lock::checksum(package).ok()?;
    (!hashes.is_empty() && !hashes.contains(&checksum)).then(|| {
        Finding::new(
            Cause::LockMismatch,
            format!("Its checksum {checksum} is not in the lock file."),
        )
        .fix(cures::FOR_OWN_CHECKSUM)
        .at(package.display())
    })
}
