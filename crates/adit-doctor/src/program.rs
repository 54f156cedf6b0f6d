//! Whether one program, and each one inside it, would start.

use std::path::PathBuf;

use crate::blob::Blob;
use crate::elf::{Elf, Symbols, dotted};
use crate::format::{Format, HEAD_LENGTH, Platform};
use crate::loader::{self, Place};
use crate::{Cause, Finding, Report, System, host, nested, scripts};

const MAX_DEPTH: usize = 3;
const MAX_NESTED: usize = 100;
/// The most bytes that are inflated out of one file in all.
pub(crate) const MAX_INFLATED: u64 = 2 << 30;
/// The most that a stream may grow when it is inflated. No real program packs tighter, so a bomb is
/// refused at once.
pub(crate) const MAX_RATIO: u64 = 100;

/// A file that is meant to be run.
pub(crate) struct Program {
    /// Its name for messages. For a nested one, this has its parents' names too.
    pub name: String,
    pub blob: Blob,
    /// Its directory on this computer, for `$ORIGIN`.
    pub origin: Option<PathBuf>,
}

impl Program {
    /// Creates a program that has no directory, as a nested one does not.
    pub fn new(name: String, blob: Blob) -> Self {
        Self {
            name,
            blob,
            origin: None,
        }
    }
}

struct Examiner<'a> {
    system: &'a System,
    report: &'a mut Report,
    inflated: u64,
    nested: usize,
    /// Whether anything needs glibc, and the newest version that is asked for.
    glibc: Option<Vec<u32>>,
}

/// Reports why the program, or one inside it, would not start on `system`.
pub(crate) fn check(program: &Program, system: &System, report: &mut Report) {
    let before = report.findings.len();
    let mut examiner = Examiner {
        system,
        report,
        inflated: 0,
        nested: 0,
        glibc: None,
    };
    examiner.examine(program, 0);
    let Examiner { nested, glibc, .. } = examiner;
    report.checked += 1;

    let name = &program.name;
    if nested > 0 && system.is_host {
        host::check_unpacking(name, report);
    } else if nested == 0
        && name.contains("terraform-provider-boundary")
        && ["1.0.7", "1.3.0"]
            .iter()
            .any(|version| name.contains(version))
    {
        report.add(
            Finding::new(
                Cause::NestedPluginAbsent,
                "It holds no KMS plugin, so recovery_kms_hcl fails with \"plugin is nil\".",
            )
            .at(name),
        );
    }
    if let Some(version) = glibc.filter(|_| system.is_host && report.findings.len() == before) {
        let (version, older) = if version.is_empty() {
            Default::default()
        } else {
            (format!(" {}", dotted(&version)), " or an older glibc")
        };
        let file = name.rsplit('/').next().unwrap_or(name);
        report.notes.push(format!(
            "{file} needs glibc{version}, so it will not run on Alpine{older}."
        ));
    }
}

/// Returns whether a program whose layout is not read here has far more zeros at its end than padding
/// would explain.
fn ends_in_zeros(blob: &Blob) -> bool {
    let zeros = blob.len - blob.start_of_final_zeros().unwrap_or(blob.len);
    zeros > (blob.len / 4).max(1 << 20)
}

impl Examiner<'_> {
    fn examine(&mut self, program: &Program, depth: usize) {
        let Program { name, blob, origin } = program;
        let format = match blob.head(HEAD_LENGTH) {
            Ok(head) => Format::of(&head),
            Err(error) => return self.report.unchecked.push(format!("{name}: {error}")),
        };
        let elf = matches!(format, Format::Elf(_))
            .then(|| Elf::read(blob, Symbols::Skip))
            .flatten();
        let finding = match (&format, &elf) {
            (Format::Other(what), _) if what.contains("#!") => Some(
                Finding::new(Cause::NotABinary, format!("It is {what}."))
                    .fix("If it is a script, make its very first bytes a line such as #!/bin/sh. Otherwise download it again."),
            ),
            (Format::Other(what), _) => {
                Some(Finding::new(Cause::NotABinary, format!("It is {what}.")))
            }
            (Format::Script(line), _) => scripts::check_first_line(line, self.system),
            (Format::Elf(platform) | Format::Native(platform), _)
                if !self.system.platform.runs(*platform) =>
            {
                self.wrong_platform(*platform, blob)
            }
            (Format::Native(_), _) if ends_in_zeros(blob) => {
                let evidence = "Its last quarter holds only zeros.";
                Some(Finding::new(Cause::TruncatedBinary, evidence).possible())
            }
            (Format::Native(platform), _) => {
                (platform.arch == "amd64" && self.system.platform.arch == "arm64").then(|| {
                    Finding::new(Cause::Rosetta, "It is for Intel, and this Mac is not.").possible()
                })
            }
            (Format::Elf(_), None) => Some(Finding::new(
                Cause::TruncatedBinary,
                format!(
                    "Its headers are damaged, or do not fit in its {} bytes.",
                    blob.len
                ),
            )),
            (Format::Elf(_), Some(elf)) if elf.extent() > blob.len => Some(Finding::new(
                Cause::TruncatedBinary,
                format!(
                    "It has {} bytes, and its headers call for {}.",
                    blob.len,
                    elf.extent()
                ),
            )),
            (Format::Elf(_), Some(elf)) if let Some(evidence) = elf.zeroed_part(blob) => {
                Some(Finding::new(Cause::TruncatedBinary, evidence))
            }
            (Format::Elf(_), Some(elf)) if !elf.is_program => (depth == 0)
                .then(|| Finding::new(Cause::NotABinary, "It is a library or an object file.")),
            (Format::Elf(platform), Some(elf)) => {
                if elf
                    .interpreter
                    .as_ref()
                    .is_some_and(|loader| loader.contains("ld-linux"))
                {
                    self.glibc = self
                        .glibc
                        .take()
                        .max(Some(elf.glibc_needed().unwrap_or_default()));
                }
                Elf::read(blob, Symbols::Skip).and_then(|elf| {
                    loader::check(
                        blob,
                        elf,
                        *platform,
                        origin.clone().map(Place::Here),
                        self.system,
                    )
                })
            }
        };
        match finding {
            // The library may be unpacked beside it.
            Some(finding)
                if origin.is_none()
                    && finding.cause == Cause::LibraryMissing
                    && elf
                        .as_ref()
                        .is_some_and(|elf| elf.rpath.is_some() || elf.runpath.is_some()) =>
            {
                self.report.add(finding.possible().at(name));
            }
            Some(finding) => self.report.add(finding.at(name)),
            None if format.platform().is_some() => {
                if let Err(error) = self.look_inside(program, elf.as_ref(), depth) {
                    self.report.unchecked.push(format!("{name}: {error}"));
                }
            }
            None => {}
        }
    }

    fn look_inside(
        &mut self,
        program: &Program,
        elf: Option<&Elf>,
        depth: usize,
    ) -> std::io::Result<()> {
        let mut foreign = None;
        let mut has_native = false;
        for inner in nested::find(&program.blob, elf)? {
            self.nested += 1;
            if depth == MAX_DEPTH || self.nested > MAX_NESTED {
                return Err(std::io::Error::other(format!(
                    "it passes the limit of {MAX_NESTED} nested programs, {MAX_DEPTH} deep"
                )));
            }
            let name = format!(
                "{} > {}",
                program.name,
                inner
                    .name
                    .unwrap_or_else(|| format!("the program at byte {}", inner.offset))
            );
            let limit =
                (MAX_INFLATED - self.inflated).min((inner.blob.len * MAX_RATIO).max(16 << 20));
            let unpacked = if inner.is_gzipped {
                Blob::collect(inner.blob.inflater(), limit)
            } else {
                Ok(inner.blob)
            };
            let blob = match unpacked {
                Ok(blob) => blob,
                Err(error) => {
                    self.inflated += limit.min(MAX_INFLATED / 4);
                    self.report.unchecked.push(format!("{name}: {error}"));
                    continue;
                }
            };
            if inner.is_gzipped {
                self.inflated += blob.len;
            }
            match Format::of(&blob.head(HEAD_LENGTH)?).platform() {
                Some(platform) if !self.system.platform.runs(platform) => {
                    foreign = Some((name, platform))
                }
                _ => {
                    has_native = true;
                    self.examine(&Program::new(name, blob), depth + 1);
                }
            }
        }
        // A program may carry others for elsewhere. A provider with none for here has the wrong ones.
        if let Some((name, platform)) =
            foreign.filter(|_| !has_native && program.name.contains("terraform-provider-"))
        {
            let evidence = format!(
                "It is for {platform}, and the provider holds no plugin for {}.",
                self.system.platform
            );
            self.report.add(
                Finding::new(Cause::WrongPlatform, evidence)
                    .possible()
                    .at(name)
                    .fix("Take another version of the provider."),
            );
        }
        Ok(())
    }

    fn wrong_platform(&mut self, platform: Platform, blob: &Blob) -> Option<Finding> {
        if !self.system.is_host {
            self.report.is_for_other_platform = true;
            return None;
        }
        let finding = Finding::new(
            Cause::WrongPlatform,
            format!(
                "It is for {platform}, and this system is {}.",
                self.system.platform
            ),
        );
        (!host::has_emulator(&blob.head(128).unwrap_or_default())).then_some(finding)
    }
}
