//! What the instance says is under a path. None of it is trusted.

use std::collections::{HashMap, HashSet};

use adit_core::{Error, Result};

use super::script::Script;
use super::{RemotePath, unless_missing};
use crate::Host;

const LARGEST_LISTING: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Under the listed path, which itself is the first entry and has none. Every part of it is a
    /// plain name, and every part but the last is a directory that came before.
    pub path: Vec<u8>,
    pub kind: Kind,
    /// See [`Kind::kept_bits`].
    pub mode: u32,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Link(Vec<u8>),
    /// A device, socket or pipe.
    Other,
}

impl Kind {
    /// A file's set-id bits would grant another owner's rights. A directory's sticky and setgid bits protect what is in it.
    pub(super) fn kept_bits(&self) -> u32 {
        if *self == Self::Directory {
            0o3777
        } else {
            0o777
        }
    }
}

impl Host {
    /// `None` if there is no such path. A link is followed.
    pub async fn inspect(&self, path: &RemotePath) -> Result<Option<Entry>> {
        Ok(unless_missing(self.listing(path, "one", &["stat"]).await)?
            .and_then(|entries| entries.into_iter().next()))
    }

    /// The path and all that is under it. Links under it are not followed.
    pub async fn list(&self, path: &RemotePath) -> Result<Vec<Entry>> {
        self.listing(path, "all", &["stat", "find", "readlink"])
            .await
    }

    async fn listing(&self, path: &RemotePath, depth: &str, tools: &[&str]) -> Result<Vec<Entry>> {
        let script =
            Script::new("list", path, tools).call("list", &[path.as_bytes(), depth.as_bytes()]);
        parse(&script.most_output(LARGEST_LISTING).run(self).await?).ok_or_else(|| {
            Error::failed(format!("the instance's listing of {path} is not valid"))
                .detail("It is damaged, or names a path outside that directory.")
        })
    }
}

fn parse(listing: &[u8]) -> Option<Vec<Entry>> {
    let mut fields = listing.split(|&byte| byte == 0);
    let mut rows = Vec::new();
    while let Some(stats) = fields.next().filter(|stats| !stats.is_empty()) {
        for line in str::from_utf8(stats).ok()?.lines() {
            let (mode, size) = line.split_once(' ')?;
            rows.push((
                u32::from_str_radix(mode, 16).ok()?,
                size.parse().ok()?,
                fields.next()?,
            ));
        }
        fields.next().filter(|end| end.is_empty())?;
    }
    let targets: HashMap<_, _> = std::iter::from_fn(|| fields.next().zip(fields.next())).collect();

    let (mut entries, mut seen, mut directories) = (Vec::new(), HashSet::new(), HashSet::new());
    for (mode, size, name) in rows {
        let is_inside = match memchr::memrchr(b'/', name) {
            None => name == b".",
            Some(slash) => {
                directories.contains(&name[..slash])
                    && !matches!(&name[slash + 1..], b"" | b"." | b"..")
            }
        };
        (is_inside && seen.insert(name)).then_some(())?;
        let kind = match mode >> 12 {
            0o10 => Kind::File,
            0o04 => Kind::Directory,
            0o12 if name != b"." => Kind::Link(targets.get(name)?.to_vec()),
            _ => Kind::Other,
        };
        directories.extend((kind == Kind::Directory).then_some(name));
        entries.push(Entry {
            path: name.get(2..).unwrap_or_default().to_vec(),
            mode: mode & kind.kept_bits(),
            kind,
            size,
        });
    }
    (!entries.is_empty()).then_some(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(rows: &[(&str, &str)]) -> Vec<u8> {
        let stats: Vec<String> = rows.iter().map(|(mode, _)| format!("{mode} 3\n")).collect();
        let names: Vec<&str> = rows.iter().map(|(_, name)| *name).collect();
        format!(
            "41ed 0\n{}\0.\0{}\0\0\0./link\0/etc\0",
            stats.concat(),
            names.join("\0")
        )
        .into_bytes()
    }

    #[test]
    fn reads_odd_names_and_drops_set_id_bits() {
        let entries = parse(&listing(&[
            ("41c0", "./a\nb"),
            ("8ded", "./a\nb/-c"),
            ("a1ff", "./link"),
        ]))
        .unwrap();
        let read: Vec<_> = entries
            .iter()
            .map(|entry| (&entry.path[..], entry.mode))
            .collect();
        assert_eq!(
            read,
            [
                (&b""[..], 0o755),
                (b"a\nb", 0o700),
                (b"a\nb/-c", 0o755),
                (b"link", 0o777)
            ]
        );
        assert_eq!(entries[3].kind, Kind::Link(b"/etc".to_vec()));
    }

    #[test]
    fn no_path_leads_outside() {
        let (file, folder, link) = ("81a4", "41ed", "a1ff");
        for rows in [
            &[(file, "/etc/passwd")][..],
            &[(file, "../x")],
            &[(file, "./../x")],
            &[(folder, "./..")],
            &[(file, "x")],
            &[(file, ".//x")],
            &[(link, "./link"), (file, "./link/passwd")],
            &[
                (link, "./link"),
                (folder, "./link"),
                (file, "./link/passwd"),
            ],
            &[(file, "./unlisted/x")],
        ] {
            assert_eq!(parse(&listing(rows)), None, "{rows:?}");
        }
    }
}
