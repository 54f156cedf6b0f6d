//! What glibc's or musl's loader would do with a program, by their own search rules.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use memchr::memmem;

use crate::blob::Blob;
use crate::cures::{self, GCOMPAT, GLIBC_IMAGE};
use crate::elf::{Elf, Symbols, dotted, glibc_number};
use crate::format::{Format, Platform};
use crate::system::Distribution;
use crate::{Cause, Finding, System};

const MAX_LIBRARIES: usize = 1000;
/// The libraries that musl's loader provides itself.
const PARTS_OF_MUSL: [&str; 7] = [
    "libc.",
    "libpthread.",
    "librt.",
    "libm.",
    "libdl.",
    "libutil.",
    "libxnet.",
];

/// A path on this computer or in the examined system. What is beside a provider goes with it to
/// another system, so it may be either.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Place {
    Here(PathBuf),
    InSystem(PathBuf),
}

impl Place {
    fn path(&self) -> &Path {
        let (Self::Here(path) | Self::InSystem(path)) = self;
        path
    }

    fn map(&self, change: impl FnOnce(&Path) -> PathBuf) -> Self {
        match self {
            Self::Here(path) => Self::Here(change(path)),
            Self::InSystem(path) => Self::InSystem(change(path)),
        }
    }
}

struct Loaded {
    elf: Elf,
    /// The names that it has been asked for by.
    name: String,
    /// What `$ORIGIN` stands for in its search paths.
    origin: Option<Place>,
    wanted_by: Option<usize>,
}

struct Loader<'s> {
    system: &'s System,
    platform: Platform,
    /// Its own path, if it is musl.
    musl: Option<PathBuf>,
    cache: Vec<u8>,
    /// The start of the loader's own file, which lists the directories that it was built to search.
    bytes: Vec<u8>,
    loaded: Vec<Loaded>,
}

/// Returns why the system's loader could not start the program. `origin` is the program's
/// directory, where it has one.
pub(crate) fn check(
    program: &Blob,
    elf: Elf,
    platform: Platform,
    origin: Option<Place>,
    system: &System,
) -> Option<Finding> {
    let name = elf.interpreter.clone()?;
    let Some((path, blob)) = system
        .resolve(name.as_ref())
        .zip(system.open(name.as_ref()))
    else {
        return Some(missing_loader(&name, system));
    };
    if path.to_string_lossy().contains("stub-ld") {
        return Some(Finding::new(
            Cause::LoaderStub,
            format!("Its loader {name} is {}.", path.display()),
        ));
    }

    // gcompat's loader is a small program that starts musl's, with one more library.
    let bytes = blob.head(2 << 20).unwrap_or_default();
    let is_gcompat = memmem::find(&bytes, b"libgcompat.so").is_some();
    let path = if is_gcompat {
        format!("/lib/ld-musl-{}.so.1", machine(platform)).into()
    } else {
        path
    };
    let is_musl = is_gcompat || memmem::find(&bytes, b"musl libc").is_some();
    let symbols = if is_musl {
        Symbols::Read
    } else {
        Symbols::Skip
    };
    let Some(own) = system
        .open(&path)
        .and_then(|blob| Elf::read(&blob, symbols))
    else {
        return Some(Finding::new(
            Cause::LoaderMissing,
            format!("Its loader {name} is there, and is not a program."),
        ));
    };
    let mut elf = if is_musl {
        Elf::read(program, symbols)?
    } else {
        elf
    };
    elf.needed
        .extend(is_gcompat.then(|| "libgcompat.so.0".to_owned()));
    let mut loader = Loader {
        system,
        platform,
        musl: is_musl.then(|| {
            if name.contains("ld-musl") {
                name.clone().into()
            } else {
                path
            }
        }),
        cache: if is_musl {
            Vec::new()
        } else {
            system.read("/etc/ld.so.cache").unwrap_or_default()
        },
        bytes,
        loaded: vec![
            Loaded {
                elf,
                name: "it".to_owned(),
                origin,
                wanted_by: None,
            },
            Loaded {
                elf: own,
                name,
                origin: None,
                wanted_by: None,
            },
        ],
    };
    loader.load_all(symbols).or_else(|| {
        if is_musl {
            loader.missing_symbols()
        } else {
            loader.missing_version()
        }
    })
}

impl Loader<'_> {
    fn load_all(&mut self, symbols: Symbols) -> Option<Finding> {
        let mut missing = Vec::new();
        let mut next = 0;
        while next < self.loaded.len().min(MAX_LIBRARIES) {
            for name in self.loaded[next].elf.needed.clone() {
                let is_musl_itself =
                    self.musl.is_some() && PARTS_OF_MUSL.iter().any(|part| name.starts_with(part));
                if is_musl_itself || self.find_loaded(&name).is_some() || missing.contains(&name) {
                    continue;
                }
                match self
                    .candidates(&name, next)
                    .into_iter()
                    .find_map(|path| Some((self.library(&path, symbols)?, path)))
                {
                    Some(((elf, size), place)) if elf.extent() > size => {
                        let evidence = format!(
                            "Its library {} has {size} bytes, and that one's headers call for {}.",
                            place.path().display(),
                            elf.extent()
                        );
                        return Some(
                            Finding::new(Cause::TruncatedBinary, evidence)
                                .fix("Install that library again."),
                        );
                    }
                    Some(((elf, _), place)) => self.loaded.push(Loaded {
                        elf,
                        name,
                        origin: Some(place.map(|path| path.with_file_name(""))),
                        wanted_by: Some(next),
                    }),
                    None => missing.push(name),
                }
            }
            next += 1;
        }
        let first = missing.first()?;
        let fix = cures::for_library(first, self.system.distribution());
        Some(
            Finding::new(
                Cause::LibraryMissing,
                format!(
                    "It needs {}, which the loader would not find.",
                    missing.join(" and ")
                ),
            )
            .fix(fix),
        )
    }

    fn find_loaded(&self, name: &str) -> Option<&Loaded> {
        self.loaded
            .iter()
            .find(|loaded| loaded.name == name || loaded.elf.soname.as_deref() == Some(name))
    }

    /// With its size. A library for another processor is passed over.
    fn library(&self, place: &Place, symbols: Symbols) -> Option<(Elf, u64)> {
        let blob = match place {
            Place::Here(path) => Blob::open(path).ok()?,
            Place::InSystem(path) => self.system.open(path)?,
        };
        (Format::of(&blob.head(64).ok()?) == Format::Elf(self.platform))
            .then(|| Some((Elf::read(&blob, symbols)?, blob.len)))?
    }

    /// Debian's loader does not search /usr/lib64, and Red Hat's does not search /usr/lib.
    fn built_in_folders(&self) -> String {
        let triplet = format!("{}-linux-gnu", machine(self.platform));
        let own = self
            .system
            .resolve(self.loaded[1].name.as_ref())
            .and_then(|path| Some(path.parent()?.display().to_string()));
        let known = format!(
            "/lib/{triplet}:/usr/lib/{triplet}:/lib64:/usr/lib64:/lib:/usr/lib:{}",
            own.unwrap_or_default()
        );
        let listed: Vec<&str> = known
            .split(':')
            .filter(|folder| memmem::find(&self.bytes, format!("{folder}/\0").as_bytes()).is_some())
            .collect();
        // Nix and conda build loaders for directories of their own.
        if listed.iter().any(|folder| folder.starts_with("/usr")) {
            listed.join(":")
        } else {
            known
        }
    }

    fn candidates(&self, name: &str, wanted_by: usize) -> Vec<Place> {
        let asker = &self.loaded[wanted_by];
        if name.contains('/') {
            return self.expand(Some(name), asker);
        }
        let chain =
            || std::iter::successors(Some(asker), |loaded| Some(&self.loaded[loaded.wanted_by?]));
        let from_env = std::env::var("LD_LIBRARY_PATH")
            .ok()
            .filter(|_| self.system.is_host);
        let mut folders = Vec::new();
        let mut cached = Vec::new();
        let usual = if let Some(musl) = &self.musl {
            folders.extend(self.expand(from_env.as_deref(), asker));
            folders.extend(chain().flat_map(|loaded| {
                self.expand(
                    loaded
                        .elf
                        .runpath
                        .as_deref()
                        .or(loaded.elf.rpath.as_deref()),
                    loaded,
                )
            }));
            let prefix = musl
                .ancestors()
                .nth(2)
                .filter(|_| musl.to_string_lossy().contains("ld-musl"))
                .unwrap_or("/".as_ref());
            let listed = self
                .system
                .read(prefix.join(format!("etc/ld-musl-{}.path", machine(self.platform))));
            listed.map_or("/lib:/usr/local/lib:/usr/lib".to_owned(), |listed| {
                String::from_utf8_lossy(&listed).replace('\n', ":")
            })
        } else {
            // RPATH is inherited and comes first. RUNPATH is neither, and switches RPATH off.
            let inherited = chain()
                .filter(|loaded| asker.elf.runpath.is_none() && loaded.elf.runpath.is_none());
            folders.extend(
                inherited.flat_map(|loaded| self.expand(loaded.elf.rpath.as_deref(), loaded)),
            );
            folders.extend(self.expand(from_env.as_deref(), asker));
            folders.extend(self.expand(asker.elf.runpath.as_deref(), asker));
            cached = self.cached(name);
            self.built_in_folders()
        };
        let usual = usual
            .split(':')
            .filter(|folder| !folder.is_empty())
            .map(|folder| Path::new(folder).join(name));
        folders
            .into_iter()
            .map(|folder| folder.map(|folder| folder.join(name)))
            .chain(cached.into_iter().chain(usual).map(Place::InSystem))
            .collect()
    }

    fn expand(&self, list: Option<&str>, owner: &Loaded) -> Vec<Place> {
        let expand = |folder: &str| {
            let folder = folder
                .replace("${", "$")
                .replace('}', "")
                .replace("$PLATFORM", machine(self.platform));
            let origin = if folder.contains("$ORIGIN") {
                owner.origin.clone()?
            } else {
                Place::InSystem("/".into())
            };
            Some(
                [
                    "lib64".to_owned(),
                    format!("lib/{}-linux-gnu", machine(self.platform)),
                ]
                .map(|lib| {
                    origin.map(|origin| {
                        folder
                            .replace("$LIB", &lib)
                            .replace("$ORIGIN", &origin.to_string_lossy())
                            .into()
                    })
                }),
            )
        };
        let mut folders: Vec<Place> = list
            .into_iter()
            .flat_map(|list| list.split(':'))
            .filter_map(expand)
            .flatten()
            .collect();
        folders.dedup();
        folders
    }

    /// After its 48-byte header, ld.so.cache has 24-byte entries: flags, then offsets of a name and a path.
    fn cached(&self, name: &str) -> Vec<PathBuf> {
        let cache = memmem::find(&self.cache, b"glibc-ld.so.cache1.1")
            .map_or(&[][..], |start| &self.cache[start..]);
        let number =
            |at: usize| usize::try_from(u32::from_le_bytes(*cache.get(at..)?.first_chunk()?)).ok();
        let string = |at: usize| {
            std::ffi::CStr::from_bytes_until_nul(cache.get(number(at)?..)?)
                .ok()?
                .to_str()
                .ok()
        };
        let entries =
            (0..number(20).unwrap_or(0).min(cache.len() / 24)).map(|index| 48 + 24 * index);
        entries
            .filter(|entry| string(entry + 4) == Some(name))
            .filter_map(|entry| string(entry + 8).map(PathBuf::from))
            .collect()
    }

    fn missing_version(&self) -> Option<Finding> {
        let needs = self
            .loaded
            .iter()
            .flat_map(|loaded| &loaded.elf.versions_needed);
        let unmet = needs.filter_map(|(library, version)| {
            let defined = &self.find_loaded(library)?.elf.versions_defined;
            (!defined.is_empty() && !defined.contains(version))
                .then_some((library, version, defined))
        });
        let (library, version, defined) =
            unmet.max_by_key(|(_, version, _)| glibc_number(version))?;
        let newest = defined
            .iter()
            .filter_map(|version| glibc_number(version))
            .max();
        let has = newest.map_or("does not have it".to_owned(), |newest| {
            format!("goes up to {}", dotted(&newest))
        });
        let finding = Finding::new(
            Cause::LibcTooOld,
            format!("It needs {version} from {library}, and the system's {has}."),
        );
        Some(finding.fix(format!(
            "Use a newer image, whose {library} has {version}; or a static release of the provider."
        )))
    }

    fn missing_symbols(&self) -> Option<Finding> {
        // Without musl's own list nothing can be said.
        self.loaded[1].elf.exports.iter().next()?;
        let exports: HashSet<&String> = self
            .loaded
            .iter()
            .flat_map(|loaded| &loaded.elf.exports)
            .collect();
        let imports = self.loaded.iter().flat_map(|loaded| &loaded.elf.imports);
        let missing: Vec<&str> = imports
            .filter(|name| !exports.contains(name))
            .map(String::as_str)
            .take(5)
            .collect();
        let finding = Finding::new(
            Cause::SymbolMissing,
            format!("Its loader is musl, which lacks {}.", missing.join(", ")),
        );
        let helps = self.system.distribution() == Distribution::Alpine
            && self.find_loaded("libgcompat.so.0").is_none();
        (!missing.is_empty()).then(|| finding.fix(if helps { GCOMPAT } else { GLIBC_IMAGE }))
    }
}

fn missing_loader(name: &str, system: &System) -> Finding {
    let fix = cures::for_loader(name, system.distribution());
    let evidence = format!(
        "It needs the loader {name}, which is not there. The kernel reports that as \"no such file or directory\" for the program itself."
    );
    Finding::new(Cause::LoaderMissing, evidence).fix(fix)
}

fn machine(platform: Platform) -> &'static str {
    match platform.arch {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        "386" => "i386",
        other => other,
    }
}
