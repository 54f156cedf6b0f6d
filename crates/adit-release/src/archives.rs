//! One platform's two archives: a zip for Terraform, and a tar for people.

use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipWriter};

use crate::{PROVIDER, Release};

/// The start of 1980, which is the earliest time that a zip can hold.
const MODIFIED: u64 = 315_532_800;

impl Release {
    /// Packs the programs in `build`, for a platform such as `linux_amd64`. The tar also gets each
    /// file and directory of `extras`.
    pub fn pack(&self, platform: &str, build: &Path, extras: &[PathBuf]) -> io::Result<()> {
        let version = &self.version;
        let suffix = if platform.starts_with("windows") {
            ".exe"
        } else {
            ""
        };
        let adit = fs_err::read(build.join(format!("adit{suffix}")))?;

        // It holds just what `adit install` writes, so that both have one checksum in a lock file.
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::default()
            .last_modified_time(DateTime::default())
            .unix_permissions(0o755);
        zip.start_file(format!("{PROVIDER}_v{version}{suffix}"), options)?;
        zip.write_all(&adit)?;
        self.write(
            self.name(&format!("{platform}.zip")),
            zip.finish()?.into_inner(),
        )?;

        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        let mut add = |name: &Path, mode, content: &[u8]| {
            let mut header = tar::Header::new_ustar();
            header.set_size(content.len() as u64);
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(MODIFIED);
            tar.append_data(&mut header, name, content)
        };
        add(format!("adit{suffix}").as_ref(), 0o755, &adit)?;
        if suffix.is_empty() {
            add(
                "adit-sandbox".as_ref(),
                0o755,
                &fs_err::read(build.join("adit-sandbox"))?,
            )?;
        }
        for extra in extras {
            let parent = extra.parent().unwrap_or(extra);
            for found in WalkDir::new(extra).sort_by_file_name() {
                let path = found?.into_path();
                if path.is_file() {
                    add(
                        path.strip_prefix(parent).unwrap_or(&path),
                        0o644,
                        &fs_err::read(&path)?,
                    )?;
                }
            }
        }
        self.write(
            format!("adit_{version}_{platform}.tar.gz"),
            tar.into_inner()?.finish()?,
        )
    }
}
