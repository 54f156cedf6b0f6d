//! Executables inside an executable: by Go's embed table, which has their names, and by magic bytes.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicUsize, Ordering};

use memchr::memmem::Finder;

use crate::blob::{Blob, GZIP};
use crate::elf::{Elf, Symbols};
use crate::format::{Format, HEAD_LENGTH};

/// How much is searched at a time. It stays in the processor's cache between the read and the
/// searches.
const CHUNK_SIZE: u64 = 256 << 10;
const OVERLAP: usize = 32;
const MAX_HITS: usize = 50_000;
const MAX_EMBEDDED_FILES: u64 = 100_000;
/// The size of one file's record in Go's table of embedded files: a name and data, each a pointer
/// and a length, and a hash.
const RECORD_SIZE: usize = 48;

/// A program inside another.
pub(crate) struct Nested {
    pub name: Option<String>,
    pub offset: u64,
    pub blob: Blob,
    pub is_gzipped: bool,
}

#[derive(Default)]
struct Hits {
    magic: Vec<u64>,
    /// Where each table's records start, and how many there are.
    tables: Vec<(u64, u64)>,
}

/// Returns the programs that are embedded in `blob`, plain or gzipped.
pub(crate) fn find(blob: &Blob, elf: Option<&Elf>) -> io::Result<Vec<Nested>> {
    let hits = scan(blob, elf)?;
    let mut candidates: BTreeMap<u64, (Option<String>, u64)> = hits
        .magic
        .into_iter()
        .map(|offset| (offset, (None, u64::MAX)))
        .collect();
    for (elf, (offset, count)) in hits
        .tables
        .into_iter()
        .filter_map(|table| Some((elf?, table)))
    {
        let records = blob
            .part(offset, count * RECORD_SIZE as u64)
            .head(usize::MAX)?;
        candidates.extend(
            records
                .as_chunks()
                .0
                .iter()
                .filter_map(|record| embedded_file(blob, elf, record)),
        );
        if candidates.len() > MAX_HITS + 100_000 {
            return Err(too_many());
        }
    }

    let mut found = Vec::new();
    let mut covered = 0;
    for (offset, (name, length)) in candidates {
        let mut blob = blob.part(offset, length);
        let mut head = blob.head(HEAD_LENGTH)?;
        let is_gzipped = head.starts_with(GZIP);
        if is_gzipped {
            head.clear();
            // Most hits are chance, and fail here.
            let _ = blob
                .part(0, 4 * HEAD_LENGTH as u64)
                .inflater()
                .take(HEAD_LENGTH as u64)
                .read_to_end(&mut head);
        }
        let is_executable = match Format::of(&head) {
            Format::Elf(_) if !is_gzipped => Elf::read(&blob, Symbols::Skip)
                .is_some_and(|inner| inner.is_program && inner.extent() <= blob.len),
            format => format.platform().is_some(),
        };
        if is_executable && offset >= covered {
            if name.is_none() && !is_gzipped {
                // Its length is not recorded. Its section headers come soon after its segments, if anywhere.
                covered =
                    offset + Elf::read(&blob, Symbols::Skip).map_or(0, |inner| inner.extent());
                blob = blob.part(0, end_of_elf(&head).max(covered - offset));
            }
            covered = covered.max(if name.is_some() { offset + blob.len } else { 0 });
            found.push(Nested {
                name,
                offset,
                blob,
                is_gzipped,
            });
        }
    }
    Ok(found)
}

fn end_of_elf(head: &[u8]) -> u64 {
    let number = |at: usize, size: usize| {
        head.get(at..at + size).map_or(0, |bytes| {
            bytes
                .iter()
                .rev()
                .fold(0, |sum, &byte| sum << 8 | u64::from(byte))
        })
    };
    number(0x28, 8).saturating_add(number(0x3a, 2) * number(0x3c, 2))
}

fn embedded_file(
    blob: &Blob,
    elf: &Elf,
    record: &[u8; RECORD_SIZE],
) -> Option<(u64, (Option<String>, u64))> {
    let [name, name_length, data, length] =
        std::array::from_fn(|index| u64::from_le_bytes(record.as_chunks().0[index]));
    let name = String::from_utf8(
        blob.part(elf.offset_of(name)?, name_length)
            .head(1024)
            .ok()?,
    )
    .ok()?;
    (length > 64 && !name.ends_with('/')).then_some((elf.offset_of(data)?, (Some(name), length)))
}

/// One pass over all but the machine code, on a few threads.
fn scan(blob: &Blob, elf: Option<&Elf>) -> io::Result<Hits> {
    let segments = elf.map_or(&[][..], |elf| &elf.segments);
    // With only two segments, the constants lie among the code.
    let is_code = |start: u64| {
        segments.len() > 2
            && segments.iter().any(|segment| {
                segment.is_code
                    && segment.offset <= start
                    && start + CHUNK_SIZE <= segment.offset.saturating_add(segment.size)
            })
    };
    let starts: Vec<u64> = (0..blob.len.div_ceil(CHUNK_SIZE))
        .map(|index| index * CHUNK_SIZE)
        .filter(|start| !is_code(*start))
        .collect();
    let next = AtomicUsize::new(0);
    let hit_count = AtomicUsize::new(0);
    let worker = || {
        let mut hits = Hits::default();
        let mut buffer = vec![0; usize::try_from(CHUNK_SIZE).unwrap_or(0) + OVERLAP];
        let finders = [Finder::new(GZIP), Finder::new(b"\x7fELF")];
        while let Some(&start) = starts.get(next.fetch_add(1, Ordering::Relaxed)) {
            let bytes = blob.read_into(start, &mut buffer)?;
            let before = hits.magic.len() + hits.tables.len();
            let found = finders
                .iter()
                .flat_map(|finder| finder.find_iter(bytes))
                .map(|at| start + at as u64);
            hits.magic
                .extend(found.filter(|offset| (1..start + CHUNK_SIZE).contains(offset)));
            for segment in segments
                .iter()
                .filter(|segment| elf.is_some_and(|elf| elf.is_64_bit) && !segment.is_code)
                .take(8)
            {
                if start < segment.offset.saturating_add(segment.size)
                    && start + CHUNK_SIZE > segment.offset
                {
                    find_tables(
                        bytes,
                        start,
                        start
                            .wrapping_sub(segment.offset)
                            .wrapping_add(segment.address),
                        &mut hits.tables,
                    );
                }
            }
            if hit_count.fetch_add(
                hits.magic.len() + hits.tables.len() - before,
                Ordering::Relaxed,
            ) > MAX_HITS
            {
                return Err(too_many());
            }
        }
        Ok(hits)
    };
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(4)
        .min(starts.len() / 16);
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(worker)).collect();
        let mut all = worker()?;
        for other in others {
            let hits = other
                .join()
                .map_err(|_| io::Error::other("a thread failed"))??;
            all.magic.extend(hits.magic);
            all.tables.extend(hits.tables);
        }
        Ok(all)
    })
}

/// A table starts with a slice header that points just past itself, with equal length and capacity.
fn find_tables(bytes: &[u8], offset: u64, address: u64, tables: &mut Vec<(u64, u64)>) {
    let words = bytes.as_chunks().0;
    let mut index = 0;
    let mut expected = address.wrapping_add(24);
    while index + 2 < words.len() {
        if u64::from_le_bytes(words[index]) == expected && words[index + 1] == words[index + 2] {
            let count = u64::from_le_bytes(words[index + 1]);
            tables.extend(
                (1..=MAX_EMBEDDED_FILES)
                    .contains(&count)
                    .then_some((offset + 8 * index as u64 + 24, count)),
            );
        }
        (index, expected) = (index + 1, expected.wrapping_add(8));
    }
}

fn too_many() -> io::Error {
    io::Error::other("it has more places that look like an executable than the limit of 50,000")
}
