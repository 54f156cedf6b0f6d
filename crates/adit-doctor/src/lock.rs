//! `.terraform.lock.hcl`, and the checksum that Terraform compares with it.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256, digest};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hcl_edit::structure::Body;

use crate::blob::Blob;
use crate::walk::files_under;

const MAX_HCL_SIZE: usize = 4 << 20;
const MAX_HCL_DEPTH: usize = 32;

/// One provider's entry in a lock file.
pub(crate) struct Locked {
    /// `HOST/NAMESPACE/TYPE`
    pub address: String,
    pub version: String,
    pub hashes: Vec<String>,
}

/// Returns the providers that a lock file names, or why it cannot be read.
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
    let locked: Vec<Locked> = locked.collect();
    // A merge of two branches leaves this, and Terraform refuses the file.
    let mut seen = HashSet::new();
    if let Some(Locked { address, .. }) = locked.iter().find(|entry| !seen.insert(&entry.address)) {
        return Err(format!(
            "{}: it has two blocks for {address}. Delete one, and run `terraform init`.",
            path.display()
        ));
    }
    Ok(locked)
}

fn read_hcl(path: &Path) -> Result<Body, String> {
    let bytes = Blob::open(path)
        .and_then(|blob| blob.head(MAX_HCL_SIZE + 1))
        .map_err(|error| error.to_string())?;
    let text = adit_core::text::decode(&bytes, &path.display().to_string())
        .map_err(|error| error.to_string())?;
    // The parser recurses, and a real lock file is two levels deep.
    let depths = text.bytes().scan(0_usize, |depth, byte| {
        *depth = (*depth + usize::from(b"[{(".contains(&byte)))
            .saturating_sub(b"]})".contains(&byte).into());
        Some(*depth)
    });
    if bytes.len() > MAX_HCL_SIZE || depths.max() > Some(MAX_HCL_DEPTH) {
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

/// Returns a package's `h1:` checksum, which is over a sorted list of each file's SHA-256 and name.
pub(crate) fn checksum(package: &Path) -> io::Result<String> {
    let mut unread = Vec::new();
    let files = files_under(package, 8, |_| true, &mut unread);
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
                    .replace(std::path::MAIN_SEPARATOR, "/"),
                path,
            )
        })
        .collect();
    files.sort();
    let mut list = String::new();
    let mut buffer = vec![0; 256 << 10];
    for (name, path) in files {
        let mut file = Blob::open(&path)?.reader();
        let mut context = Context::new(&SHA256);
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
