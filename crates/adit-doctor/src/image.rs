//! The files in a tar from `docker export` or `docker save`. Nothing is unpacked by name.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use crate::blob::{Blob, GZIP, Reader};

const MAX_LAYER_SIZE: u64 = 8 << 30;
const MAX_FILES: usize = 2_000_000;
/// Linux opens no longer path.
const MAX_PATH_LENGTH: usize = 4096;
/// The most that the paths of all files, links and the folders above them may add up to.
const MAX_TOTAL_PATH_LENGTH: usize = 256 << 20;
/// The most that one file's headers may hold. The tar crate keeps them in memory, whatever their size.
const MAX_HEADERS: usize = 1 << 20;
/// The most padding after an archive's end mark. More is a part that was never written.
const MAX_PADDING: u64 = 1 << 20;

/// What an image holds at one path.
#[derive(Clone)]
pub(crate) enum Node {
    File(Blob),
    Link(PathBuf),
    Directory,
}

/// The files of a container image, with its layers applied.
#[derive(Default)]
pub(crate) struct Image {
    nodes: BTreeMap<PathBuf, Node>,
    /// The length of all the paths that it has been given.
    path_bytes: usize,
}

impl Image {
    /// Reads a tar from `docker export` or `docker save`.
    pub fn read(archive: &Blob) -> io::Result<Self> {
        let mut outer = Self::default();
        // A layer may lack the end mark. The archive around it shows that it is whole.
        if outer.apply(archive)? == End::Abrupt {
            return Err(io::Error::other("it is cut short"));
        }
        let Some(layers) = outer.layers()? else {
            return Ok(outer);
        };
        let mut image = Self::default();
        for layer in &layers {
            image.apply(layer)?;
        }
        Ok(image)
    }

    /// Returns what is at an absolute path, without following links.
    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.nodes.get(path)
    }

    /// Returns the layers of a saved image, or `None` for an exported one.
    fn layers(&self) -> io::Result<Option<Vec<Blob>>> {
        let Some(Node::File(manifest)) = self.get("/manifest.json".as_ref()) else {
            return Ok(None);
        };
        let manifest: serde_json::Value =
            serde_json::from_slice(&manifest.head(4 << 20)?).unwrap_or_default();
        let layer = |name: &serde_json::Value| {
            let mut path = rooted(name.as_str()?.as_ref());
            // A layer that occurs twice is stored once.
            if let Some(Node::Link(target)) = self.get(&path) {
                path = rooted(&path.parent()?.join(target));
            }
            if let Node::File(blob) = self.get(&path)? {
                Some(blob.clone())
            } else {
                None
            }
        };
        let layers = manifest[0]["Layers"]
            .as_array()
            .map(|names| names.iter().map(layer).collect::<Option<_>>());
        layers
            .map(|layers| {
                layers.ok_or_else(|| io::Error::other("a layer that its manifest names is missing"))
            })
            .transpose()
    }

    /// Adds the files of one archive, and returns how it ended.
    fn apply(&mut self, layer: &Blob) -> io::Result<End> {
        let layer = match &layer.head(4)?[..] {
            [] => return Err(io::Error::other("it is empty")),
            head if head.starts_with(GZIP) => Blob::collect(
                flate2::read::MultiGzDecoder::new(layer.reader()),
                MAX_LAYER_SIZE,
            )?,
            [0x28, 0xb5, 0x2f, 0xfd] => {
                return Err(io::Error::other(
                    "it is compressed with zstd: use `docker export`",
                ));
            }
            _ => layer.clone(),
        };
        let mut added = Self::default();
        let header_bytes = Cell::new(0);
        let mut archive = tar::Archive::new(Headers {
            reader: layer.reader(),
            count: &header_bytes,
            has_met_end: false,
        });
        for entry in archive.entries_with_seek()? {
            if header_bytes.take() > MAX_HEADERS {
                return Err(io::Error::other("a file's headers pass the limit of 1 MiB"));
            }
            let entry =
                entry.map_err(|_| io::Error::other("it is not a tar archive, or is damaged"))?;
            self.count_path(entry.path_bytes().len())?;
            self.count_path(entry.link_name_bytes().map_or(0, |target| target.len()))?;
            let path = rooted(&entry.path()?);
            let kind = entry.header().entry_type();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // These hide what earlier layers hold, and nothing of their own layer.
            if let Some(hidden) = name.strip_prefix(".wh.") {
                self.remove(&path.with_file_name(if hidden == ".wh..opq" { "" } else { hidden }));
                continue;
            }
            let node = match entry.link_name()? {
                Some(target) if kind.is_symlink() => Node::Link(target.into_owned()),
                Some(target) if kind.is_hard_link() => added
                    .get(&rooted(&target))
                    .or(self.get(&rooted(&target)))
                    .cloned()
                    .unwrap_or(Node::Directory),
                _ if kind.is_dir() => Node::Directory,
                _ if entry.raw_file_position().saturating_add(entry.size()) > layer.len => {
                    return Err(io::Error::other("it is cut short"));
                }
                _ => Node::File(layer.part(entry.raw_file_position(), entry.size())),
            };
            added.nodes.insert(path, node);
            check_count(added.nodes.len() + self.nodes.len())?;
        }
        for (path, node) in added.nodes {
            if !matches!(node, Node::Directory) {
                self.remove(&path);
            }
            for folder in path.ancestors().skip(1) {
                if self.nodes.contains_key(folder) {
                    break;
                }
                self.count_path(folder.as_os_str().len())?;
                self.nodes.insert(folder.to_owned(), Node::Directory);
            }
            self.nodes.insert(path, node);
            check_count(self.nodes.len())?;
        }
        let mut headers = archive.into_inner();
        let padding = layer.len.saturating_sub(headers.stream_position()?);
        let is_abrupt = headers.has_met_end || padding > MAX_PADDING;
        Ok(if is_abrupt { End::Abrupt } else { End::Marked })
    }

    fn count_path(&mut self, length: usize) -> io::Result<()> {
        self.path_bytes += length;
        if length > MAX_PATH_LENGTH {
            return Err(io::Error::other("a path passes the limit of 4096 bytes"));
        }
        if self.path_bytes > MAX_TOTAL_PATH_LENGTH {
            return Err(io::Error::other(
                "its paths pass the limit of 256 MiB in all",
            ));
        }
        Ok(())
    }

    fn remove(&mut self, path: &Path) {
        let under: Vec<PathBuf> = self
            .nodes
            .range(path.to_owned()..)
            .map(|(found, _)| found.clone())
            .take_while(|found| found.starts_with(path))
            .collect();
        for path in under {
            self.nodes.remove(&path);
        }
    }
}

/// How an archive ended.
#[derive(PartialEq, Eq)]
enum End {
    /// With the block of zeros that marks the end, and no more than padding after it.
    Marked,
    /// Between two files. The tar crate takes that for an orderly end.
    Abrupt,
}

/// An archive as the tar crate reads it, which is the headers alone, since it seeks past the rest.
struct Headers<'a> {
    reader: Reader,
    /// The bytes read since the last file was given out.
    count: &'a Cell<usize>,
    has_met_end: bool,
}

impl Read for Headers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.count.get() > MAX_HEADERS {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let count = self.reader.read(buffer)?;
        self.count.set(self.count.get() + count);
        self.has_met_end |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}

impl Seek for Headers<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.reader.seek(to)
    }
}

fn check_count(files: usize) -> io::Result<()> {
    if files > MAX_FILES {
        return Err(io::Error::other(
            "it has more than the limit of two million files",
        ));
    }
    Ok(())
}

fn rooted(path: &Path) -> PathBuf {
    let mut rooted = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::Normal(name) => rooted.push(name),
            Component::ParentDir => {
                rooted.pop();
            }
            _ => {}
        }
    }
    rooted
}
