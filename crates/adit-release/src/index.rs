//! What describes the archives: sums, the registry's and the mirror's JSON, a lock file and the install scripts.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::signature::{self, Signature};
use crate::{PROVIDER, Release, sha256};

const ADDRESS: &str = "terraform.local/adit/adit";
const REGISTRY: &str = "v1/providers/adit/adit";
/// From a file under `REGISTRY/VERSION/download/OS/` back to the top.
const TO_TOP: &str = "../../../../../../..";
const PROTOCOLS: [&str; 1] = ["6.0"];

/// One platform's zip.
struct Package {
    platform: String,
    name: String,
    sha256: String,
    /// The checksum of its content, which a lock file lists as `h1:`.
    content_hash: String,
}

impl Release {
    /// Describes every platform that has been packed, and signs the sums.
    ///
    /// `key` names a key in the user's keyring. Without one, a key is made for this release and thrown
    /// away. `url` is where the install scripts download from, unless they are told another place.
    pub fn index(&self, key: Option<&str>, url: &str) -> io::Result<()> {
        if url.contains(|c: char| c == '\'' || c.is_whitespace()) {
            return Err(io::Error::other(format!("{url:?} is not a URL")));
        }
        let versions = self.versions()?;
        let Some(platforms) = versions.get(&self.version) else {
            let folder = self.folder.display();
            return Err(io::Error::other(format!(
                "{folder} has no package of {}",
                self.version
            )));
        };
        let packages = platforms
            .iter()
            .map(|platform| self.add_to_mirror(platform));
        let packages = packages.collect::<io::Result<Vec<_>>>()?;

        let manifest = json!({"version": 1, "metadata": {"protocol_versions": PROTOCOLS}});
        self.write_json(&self.name("manifest.json"), &manifest)?;
        let tars = platforms
            .iter()
            .map(|platform| format!("adit_{}_{platform}.tar.gz", self.version));
        let tar_sums = self.sums(tars)?;
        let zips = packages.iter().map(|package| package.name.clone());
        let sums = self.sums(zips.chain([self.name("manifest.json")]))? + &tar_sums;
        self.write(self.name("SHA256SUMS"), sums)?;
        let signature = signature::sign(&self.folder.join(self.name("SHA256SUMS")), key)?;

        self.write_registry(&versions, &packages, &signature)?;
        self.write_mirror(&versions, &packages)?;
        self.write_lock_file(&packages)?;
        for (name, template) in [
            ("install.sh", include_str!("install.sh")),
            ("install.ps1", include_str!("install.ps1")),
        ] {
            let script = template
                .replace("@VERSION@", &self.version)
                .replace("@SUMS@", tar_sums.trim_end());
            self.write(name, script.replace("@URL@", url))?;
        }
        // Without it, GitHub Pages leaves out .well-known.
        self.write(".nojekyll", "")
    }

    /// Returns the platforms of each version that has zips in the folder.
    fn versions(&self) -> io::Result<BTreeMap<String, Vec<String>>> {
        let mut versions = BTreeMap::<String, Vec<String>>::new();
        for entry in fs_err::read_dir(&self.folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let middle = name
                .strip_prefix(&format!("{PROVIDER}_"))
                .and_then(|rest| rest.strip_suffix(".zip"));
            if let Some((version, platform)) = middle.and_then(|middle| middle.split_once('_')) {
                let platforms = versions.entry(version.to_owned()).or_default();
                platforms.push(platform.to_owned());
                platforms.sort();
            }
        }
        Ok(versions)
    }

    /// Copies a zip to where a `filesystem_mirror` has it too, and returns its hashes.
    fn add_to_mirror(&self, platform: &str) -> io::Result<Package> {
        let name = self.name(&format!("{platform}.zip"));
        let bytes = fs_err::read(self.folder.join(&name))?;
        self.write(format!("mirror/{ADDRESS}/{name}"), &bytes)?;
        let mut archive = zip::ZipArchive::new(Cursor::new(&bytes))?;
        let mut program = archive.by_index(0)?;
        let mut content = Vec::new();
        program.read_to_end(&mut content)?;
        let list = format!(
            "{}  {}\n",
            sha256(&content),
            String::from_utf8_lossy(program.name_raw())
        );
        Ok(Package {
            platform: platform.to_owned(),
            name,
            sha256: sha256(&bytes),
            content_hash: format!("h1:{}", STANDARD.encode(Sha256::digest(list))),
        })
    }

    /// Returns the lines that `sha256sum` prints for these files.
    fn sums(&self, names: impl Iterator<Item = String>) -> io::Result<String> {
        let line = |name| {
            Ok(format!(
                "{}  {name}\n",
                sha256(&fs_err::read(self.folder.join(&name))?)
            ))
        };
        names.map(line).collect()
    }

    fn write_registry(
        &self,
        versions: &BTreeMap<String, Vec<String>>,
        packages: &[Package],
        signature: &Signature,
    ) -> io::Result<()> {
        let describe = |platform: &String| {
            let (os, arch) = platform.split_once('_').unwrap_or_default();
            json!({"os": os, "arch": arch})
        };
        self.write_json(
            ".well-known/terraform.json",
            &json!({"providers.v1": "/v1/providers/"}),
        )?;
        let listed = versions.iter().map(|(version, platforms)| {
            let platforms: Vec<Value> = platforms.iter().map(describe).collect();
            json!({"version": version, "protocols": PROTOCOLS, "platforms": platforms})
        });
        self.write_json(
            &format!("{REGISTRY}/versions"),
            &json!({"versions": listed.collect::<Vec<_>>()}),
        )?;
        let sums = self.name("SHA256SUMS");
        for package in packages {
            let (os, arch) = package.platform.split_once('_').unwrap_or_default();
            let download = json!({
                "protocols": PROTOCOLS,
                "os": os,
                "arch": arch,
                "filename": package.name,
                "download_url": format!("{TO_TOP}/{}", package.name),
                "shasums_url": format!("{TO_TOP}/{sums}"),
                "shasums_signature_url": format!("{TO_TOP}/{sums}.sig"),
                "shasum": package.sha256,
                "signing_keys": {"gpg_public_keys": [{"key_id": signature.key_id, "ascii_armor": signature.public_key}]},
            });
            self.write_json(
                &format!("{REGISTRY}/{}/download/{os}/{arch}", self.version),
                &download,
            )?;
        }
        Ok(())
    }

    fn write_mirror(
        &self,
        versions: &BTreeMap<String, Vec<String>>,
        packages: &[Package],
    ) -> io::Result<()> {
        let listed: Value = versions
            .keys()
            .map(|version| (version.clone(), json!({})))
            .collect();
        self.write_json(
            &format!("mirror/{ADDRESS}/index.json"),
            &json!({"versions": listed}),
        )?;
        let archive = |package: &Package| {
            (
                package.platform.clone(),
                json!({"url": package.name, "hashes": [package.content_hash]}),
            )
        };
        let archives: Value = packages.iter().map(archive).collect();
        self.write_json(
            &format!("mirror/{ADDRESS}/{}.json", self.version),
            &json!({"archives": archives}),
        )
    }

    /// Writes the block that `terraform providers lock` would, if it were given every platform.
    fn write_lock_file(&self, packages: &[Package]) -> io::Result<()> {
        let line = |package: &Package| format!("    \"{}\",\n", package.content_hash);
        let mut hashes: Vec<String> = packages.iter().map(line).collect();
        hashes.sort();
        let version = &self.version;
        let hashes = hashes.concat();
        let block = format!(
            "\nprovider \"{ADDRESS}\" {{\n  version = \"{version}\"\n  hashes = [\n{hashes}  ]\n}}\n"
        );
        self.write(format!("adit_{version}.lock.hcl"), block)
    }

    fn write_json(&self, path: &str, value: &Value) -> io::Result<()> {
        self.write(path, format!("{value:#}\n"))
    }
}
