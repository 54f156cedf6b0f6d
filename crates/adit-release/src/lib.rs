//! The files of a release, in a folder that any static host can serve.
//!
//! [`Release::pack`] adds one platform's build, and [`Release::index`] describes all that the folder
//! then holds. This crate must never compile anything, and knows adit only as files. Apart from the
//! signature, the same builds give the same bytes. It is internal to adit and offers no stable interface.

mod archives;
mod index;
mod signature;

use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// How the name of each of the provider's files starts.
const PROVIDER: &str = "terraform-provider-adit";

/// One version, in a folder that may hold earlier ones too.
pub struct Release {
    pub folder: PathBuf,
    pub version: String,
}

impl Release {
    /// Returns the name of one of the provider's files, such as that for `SHA256SUMS`.
    fn name(&self, ending: &str) -> String {
        format!("{PROVIDER}_{}_{ending}", self.version)
    }

    /// Writes a file below the folder.
    fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> io::Result<()> {
        let path = self.folder.join(path);
        fs_err::create_dir_all(path.parent().unwrap_or(&self.folder))?;
        fs_err::write(path, content)
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
