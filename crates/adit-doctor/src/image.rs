//! The files in a tar from `docker export` or `docker save`. Nothing is unpacked by name.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::blob::{Blob, GZIP};

const MAX_LAYER_SIZE: u64 = 8 << 30;
const MAX_FILES: usize = 2_000_000;

/// What an image holds at one path.
#[derive(Clone)]
pub(crate) enum Node {
    File(Blob),
    Link(PathBuf),
    Directory,
}

/// The files of a container image, with its layers applied.
#[derive(Default)]
pub(crate) struct Image(BTreeMap<PathBuf, Node>);

impl Image {
    /// Reads a tar from `docker export` or `docker save`.
    pub fn read(archive: &Blob) -> io::Result<Self> {
        let mut outer = Self::default();
        outer.apply(archive)?;
        let Some(layers) = outer.layers()? else {
            return Ok(outer);
        };
        let mut image = Self::default();
        layers.iter().try_for_each(|layer| image.apply(layer))?;
        Ok(image)
    }

    /// Returns what is at an absolute path, without following links.
    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(path)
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

    fn apply(&mut self, layer: &Blob) -> io::Result<()> {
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
        let damaged = |_| io::Error::other("it is not a tar archive, or is damaged");
        for entry in tar::Archive::new(layer.reader()).entries_with_seek()? {
            let entry = entry.map_err(damaged)?;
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
            added.0.insert(path, node);
            if added.0.len() + self.0.len() > MAX_FILES {
                return Err(io::Error::other(
                    "it has more than the limit of two million files",
                ));
            }
        }
        for (path, node) in added.0 {
            if !matches!(node, Node::Directory) {
                self.remove(&path);
            }
            for folder in path.ancestors().skip(1) {
                self.0.entry(folder.to_owned()).or_insert(Node::Directory);
            }
            self.0.insert(path, node);
        }
        Ok(())
    }

    fn remove(&mut self, path: &Path) {
        let under: Vec<PathBuf> = self
            .0
            .range(path.to_owned()..)
            .map(|(found, _)| found.clone())
            .take_while(|found| found.starts_with(path))
            .collect();
        for path in under {
            self.0.remove(&path);
        }
    }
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
