//! `.terraform.lock.hcl`, and the checksum that Terraform compares with it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256, digest};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hcl_edit::structure::Body;

use crate::blob::Blob;
use crate::places;

const LARGEST_HCL: usize = 4 << 20;
const DEEPEST_HCL: usize = 32;

pub(crate) struct Locked {
    /// `HOST/NAMESPACE/TYPE`
    pub address: String,
    pub version: String,
    pub hashes: Vec<String>,
}

pub(crate) fn read(path: &Path) -> Result<Vec<Locked>, String> {
    let body = read_hcl(path)?;
    let locked = body.get_blocks("provider").filter_map(|block| {
        let hashes = block
            .body
            .get_attribute("hashes")
            .and_then(|hashes| hashes.value.as_array());
        Some(Locked {
            address: block.labels.first()?.as_str().to_owned(),
            version: block
                .body
                .get_attribute("version")?
                .value
                .as_str()?
                .to_owned(),
            hashes: hashes
                .into_iter()
                .flatten()
                .filter_map(|hash| hash.as_str().map(str::to_owned))
                .collect(),
        })
    });
    Ok(locked.collect())
}

fn read_hcl(path: &Path) -> Result<Body, String> {
    let bytes = Blob::open(path)
        .and_then(|blob| blob.head(LARGEST_HCL + 1))
        .map_err(|error| error.to_string())?;
    let text = adit_core::text::decode(&bytes, &path.display().to_string())
        .map_err(|error| error.to_string())?;
    // The parser recurses, and a real lock file is two levels deep.
    let depths = text.bytes().scan(0_usize, |depth, byte| {
        *depth = (*depth + usize::from(b"[{(".contains(&byte)))
            .saturating_sub(b"]})".contains(&byte).into());
        Some(*depth)
    });
    if bytes.len() > LARGEST_HCL || depths.max() > Some(DEEPEST_HCL) {
        return Err(format!(
            "{}: it is larger than 4 MiB, or nested too deeply",
            path.display()
        ));
    }
    hcl_edit::parser::parse_body(&text).map_err(|error| {
        format!(
            "{}: line {} is not valid",
            path.display(),
            error.location().line()
        )
    })
}

/// `h1:` is over a sorted list of each file's SHA-256 and name.
pub(crate) fn checksum(package: &Path) -> io::Result<String> {
    let mut unread = Vec::new();
    let files = places::files_under(package, 8, |_| true, &mut unread);
    if let Some(why) = unread.pop() {
        return Err(io::Error::other(why));
    }
    let mut files: Vec<(String, PathBuf)> = files
        .into_iter()
        .map(|path| {
            (
                path.strip_prefix(package)
                    .unwrap_or(&path)
                    .to_string_lossy()
                    .into_owned(),
                path,
            )
        })
        .collect();
    files.sort();
    let (mut list, mut buffer) = (String::new(), vec![0; 256 << 10]);
    for (name, path) in files {
        let (mut file, mut context) = (Blob::open(&path)?.reader(), Context::new(&SHA256));
        while let count @ 1.. = file.read(&mut buffer)? {
            context.update(&buffer[..count]);
        }
        list += &[
            hex::encode(context.finish()),
            "  ".to_owned(),
            name,
            "\n".to_owned(),
        ]
        .concat();
    }
    Ok(format!(
        "h1:{}",
        STANDARD.encode(digest(&SHA256, list.as_bytes()))
    ))
}
