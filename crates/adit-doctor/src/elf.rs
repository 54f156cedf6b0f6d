//! What the kernel and the loader read from an ELF file.

use std::collections::HashSet;
use std::ops::Range;

use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionTable, Sym};
use object::{Endianness, ReadCache, ReadRef, elf};

use crate::blob::Blob;

const MAX_NAMES: usize = 4096;
const MAX_TABLE_SIZE: u64 = 16 << 20;

/// What the kernel and the loader read of an ELF file.
#[derive(Default)]
pub(crate) struct Elf {
    pub is_64_bit: bool,
    /// Whether it has an entry point and something to load.
    pub is_program: bool,
    pub segments: Vec<Segment>,
    /// The address at which it starts.
    entry: u64,
    /// Where in the file the table of sections is, or 0.
    section_table: u64,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// The symbol versions that it needs, each with the library that must define it.
    pub versions_needed: Vec<(String, String)>,
    pub versions_defined: HashSet<String>,
    pub imports: Vec<String>,
    pub exports: HashSet<String>,
}

/// A part of the file that is loaded into memory.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub offset: u64,
    pub size: u64,
    pub address: u64,
    pub is_code: bool,
}

/// Whether to read the symbols. They take far longer than the rest, and only musl needs them all at
/// the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Symbols {
    Read,
    Skip,
}

/// Keeps a damaged header from having a whole file read into memory as one table.
#[derive(Clone, Copy)]
struct Capped<R>(R);

impl<'d, R: ReadRef<'d>> ReadRef<'d> for Capped<R> {
    fn len(self) -> Result<u64, ()> {
        self.0.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'d [u8], ()> {
        if size > MAX_TABLE_SIZE {
            return Err(());
        }
        self.0.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'d [u8], ()> {
        self.0.read_bytes_at_until(range, delimiter)
    }
}

impl Elf {
    /// Reads the headers, or returns `None` if they are damaged or cut off.
    pub fn read(blob: &Blob, symbols: Symbols) -> Option<Self> {
        let data = ReadCache::new(blob.reader());
        match blob.head(5).ok()?.get(4)? {
            1 => Self::parse::<elf::FileHeader32<Endianness>>(Capped(&data), symbols),
            _ => Self::parse::<elf::FileHeader64<Endianness>>(Capped(&data), symbols),
        }
    }

    /// Returns how long the file must be to hold its segments.
    pub fn extent(&self) -> u64 {
        self.segments
            .iter()
            .filter(|segment| segment.size > 0)
            .map(|segment| segment.offset.saturating_add(segment.size))
            .max()
            .unwrap_or(0)
    }

    /// Describes zeros that stand where code or data must be, as they do after a download into a
    /// file that was made at its full size, or after a crash before the disk was written.
    pub fn zeroed_part(&self, blob: &Blob) -> Option<String> {
        let zeros = blob.start_of_final_zeros().ok()?;
        let loaded = self.segments.iter().filter(|segment| segment.size > 0);
        let last_segment = loaded.map(|segment| segment.offset).max()?;
        // Data may end in zeros by right, but no linker writes a whole segment or table of them.
        let has_lost_table = (zeros..blob.len).contains(&self.section_table);
        if zeros < self.extent() && (zeros <= last_segment || has_lost_table) {
            let length = blob.len;
            return Some(format!(
                "From byte {zeros} of {length} on, it holds only zeros."
            ));
        }
        let entry = self.offset_of(self.entry).filter(|_| self.is_program)?;
        let code = blob.part(entry, 64).head(64).ok()?;
        (code == [0; 64])
            .then(|| format!("Its code at byte {entry}, where it starts, is only zeros."))
    }

    /// Returns where in the file the byte is that gets loaded at `address`.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            address
                .checked_sub(segment.address)
                .filter(|into| *into < segment.size)?
                .checked_add(segment.offset)
        })
    }

    /// Returns the newest `GLIBC_x.y` that it asks for.
    pub fn glibc_needed(&self) -> Option<Vec<u32>> {
        self.versions_needed
            .iter()
            .filter_map(|(_, version)| glibc_number(version))
            .max()
    }

    fn parse<'d, H: FileHeader<Endian = Endianness>>(
        data: impl ReadRef<'d>,
        symbols: Symbols,
    ) -> Option<Self> {
        let header = H::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let mut found = Self {
            is_64_bit: header.is_type_64(),
            entry: header.e_entry(endian).into(),
            section_table: header.e_shoff(endian).into(),
            ..Self::default()
        };
        let mut entries: &[H::Dyn] = &[];
        for segment in header.program_headers(endian, data).ok()? {
            let (offset, size) = segment.file_range(endian);
            if segment.p_type(endian) == elf::PT_LOAD {
                found.segments.push(Segment {
                    offset,
                    size,
                    address: segment.p_vaddr(endian).into(),
                    is_code: segment.p_flags(endian).0 & 1 != 0,
                });
            } else if size <= 1 << 20 {
                found.interpreter = segment
                    .interpreter(endian, data)
                    .ok()
                    .flatten()
                    .map(text)
                    .or(found.interpreter);
                entries = segment
                    .dynamic(endian, data)
                    .ok()
                    .flatten()
                    .unwrap_or(entries);
            }
        }
        let is_loadable = matches!(header.e_type(endian), elf::ET_EXEC | elf::ET_DYN);
        found.is_program = is_loadable && found.entry != 0 && !found.segments.is_empty();

        let entries = entries
            .iter()
            .take_while(|entry| entry.tag(endian) != elf::DT_NULL)
            .take(MAX_NAMES);
        let values = |tag| {
            entries
                .clone()
                .filter(move |entry| entry.tag(endian) == tag)
                .map(|entry| entry.val(endian))
        };
        if let Some(table) = values(elf::DT_STRTAB)
            .next()
            .and_then(|address| found.offset_of(address))
        {
            let end = data.len().ok()?;
            let strings = |tag| {
                values(tag).filter_map(|at| {
                    data.read_bytes_at_until(table.checked_add(at)?..end, 0)
                        .ok()
                        .map(text)
                })
            };
            found.needed = strings(elf::DT_NEEDED).collect();
            [found.soname, found.rpath, found.runpath] =
                [elf::DT_SONAME, elf::DT_RPATH, elf::DT_RUNPATH].map(|tag| strings(tag).next());
            // A file without section headers still starts, and then only this much is known of it.
            if let Ok(sections) = header.sections(endian, data) {
                found.read_sections(&sections, endian, data, symbols);
            }
        }
        Some(found)
    }

    fn read_sections<'d, H: FileHeader, R: ReadRef<'d>>(
        &mut self,
        sections: &SectionTable<'d, H, R>,
        endian: H::Endian,
        data: R,
        symbols: Symbols,
    ) -> Option<()> {
        if let Some((needs, link)) = sections.gnu_verneed(endian, data).ok()? {
            let strings = sections.strings(endian, data, link).ok()?;
            for (need, versions) in needs.map_while(Result::ok).take(256) {
                let required = versions
                    .map_while(Result::ok)
                    .take(256)
                    .filter(|version| version.vna_flags.get(endian).0 & 2 == 0);
                for version in required {
                    self.versions_needed.push((
                        text(need.file(endian, strings).ok()?),
                        text(version.name(endian, strings).ok()?),
                    ));
                }
            }
        }
        if let Some((definitions, link)) = sections.gnu_verdef(endian, data).ok()? {
            let strings = sections.strings(endian, data, link).ok()?;
            for (_, mut names) in definitions.map_while(Result::ok).take(MAX_NAMES) {
                self.versions_defined
                    .insert(text(names.next().ok()??.name(endian, strings).ok()?));
            }
        }
        if symbols == Symbols::Read {
            let table = sections.symbols(endian, data, elf::SHT_DYNSYM).ok()?;
            for symbol in table.iter().skip(1).take(1 << 20) {
                let name = text(table.symbol_name(endian, symbol).ok()?);
                if !symbol.is_undefined(endian) {
                    self.exports.insert(name);
                } else if !symbol.is_weak() && !name.is_empty() {
                    self.imports.push(name);
                }
            }
        }
        Some(())
    }
}

/// Returns the numbers in a version such as `GLIBC_2.34`.
pub(crate) fn glibc_number(version: &str) -> Option<Vec<u32>> {
    version
        .strip_prefix("GLIBC_")?
        .split('.')
        .map(|part| part.parse().ok())
        .collect()
}

/// Formats a version's numbers, as in `2.34`.
pub(crate) fn dotted(number: &[u32]) -> String {
    number
        .iter()
        .map(u32::to_string)
        .collect::<Vec<_>>()
        .join(".")
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
