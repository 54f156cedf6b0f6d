//! A directory's manifest as the state keeps it, and as a plan shows it.

use std::collections::BTreeMap;

use adit_core::text;
use adit_remote::files::{Drift, Item, Manifest};
use adit_tfplugin::{Attr, Map};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Names are bytes, and JSON is text, so all but printable ASCII is stored as `%XX`.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// Enough of a SHA-256 for a plan to show that a file has changed.
const SHOWN_BYTES: usize = 6;

/// A [`Manifest`] in its stored form, which docs/formats.md describes.
#[derive(Default)]
pub struct Record(pub Manifest);

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encode = |bytes: &[u8]| percent_encode(bytes, ESCAPED).to_string();
        serializer.collect_map(self.0.0.iter().map(|(path, item)| {
            let value = match item {
                Item::Directory { is_created: true } => "created".to_owned(),
                Item::Directory { is_created: false } => "found".to_owned(),
                Item::File {
                    sha256,
                    is_executable,
                } => format!("{} {}", file_word(*is_executable), hex::encode(sha256)),
                Item::Link(target) => format!("link {}", encode(target)),
            };
            (encode(path), value)
        }))
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut items = BTreeMap::new();
        for (path, value) in BTreeMap::<String, String>::deserialize(deserializer)? {
            let item = parse_item(&value).ok_or_else(|| {
                serde::de::Error::custom(format!("the record of {path} is not valid"))
            })?;
            items.insert(percent_decode_str(&path).collect(), item);
        }
        Ok(Self(Manifest(items)))
    }
}

fn file_word(is_executable: bool) -> &'static str {
    if is_executable { "executable" } else { "file" }
}

fn parse_item(text: &str) -> Option<Item> {
    let (word, value) = text.split_once(' ').unwrap_or((text, ""));
    Some(match word {
        "created" | "found" => Item::Directory {
            is_created: word == "created",
        },
        "file" | "executable" => Item::File {
            sha256: hex::FromHex::from_hex(value).ok()?,
            is_executable: word == "executable",
        },
        "link" => Item::Link(percent_decode_str(value).collect()),
        _ => return None,
    })
}

/// Returns the `files` result: a few words for each path, so that Terraform's own list of changes names the files.
pub fn shown(manifest: &Manifest, drift: &BTreeMap<Vec<u8>, Drift>) -> Attr<Map<String>> {
    let printable = |bytes: &[u8]| match str::from_utf8(bytes) {
        Ok(name) => text::printable(name),
        Err(_) => bytes.escape_ascii().to_string(),
    };
    let mut files = Map::new();
    for (path, item) in manifest.0.iter().filter(|(path, _)| !path.is_empty()) {
        let words = match (drift.get(path), item) {
            (Some(Drift::Missing), _) => continue,
            (Some(_), _) => "changed on the instance".to_owned(),
            (None, Item::Directory { .. }) => "directory".to_owned(),
            (None, Item::Link(target)) => format!("link to {}", printable(target)),
            (
                None,
                Item::File {
                    sha256,
                    is_executable,
                },
            ) => {
                let start = hex::encode(&sha256[..SHOWN_BYTES]);
                format!("{} {start}", file_word(*is_executable))
            }
        };
        files.insert(printable(path), Attr::Known(words));
    }
    for (path, _) in drift.iter().filter(|(_, drift)| **drift == Drift::Stray) {
        files.insert(printable(path), Attr::Known("not in the source".to_owned()));
    }
    Attr::Known(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_and_the_hash_stay_as_they_are() {
        let sum = "07".repeat(32);
        let stored = format!(
            r#"{{"":"found","100%25 %FF":"file {sum}","bin":"created","bin/run":"executable {sum}","latest":"link bin/%C3%A9"}}"#
        );
        let record: Record = serde_json::from_str(&stored).unwrap();
        assert!(record.0.0.contains_key(&b"100% \xff"[..]));
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
        assert_eq!(
            record.0.sha256(),
            "db5778b43cd08b814da7a9438d0216a73d01b64d53f994d32f7731c61e0ff93d"
        );
        assert!(serde_json::from_str::<Record>(r#"{"a":"file 07"}"#).is_err());
    }
}
