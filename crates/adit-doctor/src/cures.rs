//! The line that installs what a program lacks, for each distribution.

use crate::system::Distribution;

/// The fix that gives Alpine a stand-in for glibc.
pub(crate) const GCOMPAT: &str = "RUN apk add --no-cache gcompat";
/// The fix where only the real glibc will do.
pub(crate) const GLIBC_IMAGE: &str =
    "Use an image that has glibc, such as debian:stable-slim; or a static release of the provider.";

/// Returns the fix for a missing loader.
pub(crate) fn for_loader(name: &str, distribution: Distribution) -> &'static str {
    let wants_musl = name.contains("ld-musl");
    match distribution {
        _ if name.starts_with("/nix/") => {
            "It was built by Nix for another machine. Install it with Nix here, or take the registry's build."
        }
        Distribution::Debian if wants_musl => "RUN apt-get update && apt-get install -y musl",
        _ if wants_musl => "Install musl, or take a static release of the provider.",
        Distribution::Alpine => GCOMPAT,
        Distribution::NixOs => "programs.nix-ld.enable = true;",
        _ => GLIBC_IMAGE,
    }
}

/// Returns the fix for a missing shared library.
pub(crate) fn for_library(name: &str, distribution: Distribution) -> String {
    match distribution {
        Distribution::Alpine
            if ["ld-linux", "libresolv.", "libcrypt."]
                .iter()
                .any(|part| name.starts_with(part)) =>
        {
            GCOMPAT.to_owned()
        }
        Distribution::Alpine => format!("RUN apk add --no-cache so:{name}"),
        Distribution::Debian => {
            format!("Install the package that `apt-file search {name}` names.")
        }
        Distribution::RedHat => format!("RUN dnf install -y '{name}()(64bit)'"),
        Distribution::NixOs => {
            format!("Add the package that has {name} to programs.nix-ld.libraries.")
        }
        Distribution::Other => format!("Install the package that has {name}."),
    }
}

/// The provider's address after `adit install`.
pub(crate) const OWN_ADDRESS: &str = "terraform.local/adit/adit";

/// The cure where Terraform does not find adit, or not the version that a lock file names.
pub(crate) const FOR_OWN_ABSENCE: &str = "Install the release of adit that the module uses, with its install script or \
    `adit install`, and run `terraform init`. To move the module to the version that you have, run `terraform init -upgrade`.";

/// The cure where adit's own package is not in a lock file. It has no public registry that
/// `terraform providers lock` could ask, and every build from source has another checksum.
pub(crate) const FOR_OWN_CHECKSUM: &str = "The lock file was made with another build of adit, or on another platform. \
    Have the whole team install the same release, since each build from source has its own checksum. Then replace \
    the lock file's block for adit by the release's adit_VERSION.lock.hcl, which lists every platform, and run \
    `terraform init`. If you work alone, delete that block instead.";

/// Returns what to do about a provider whose package is not in the lock file.
pub(crate) fn for_lock_mismatch(address: &str, platform: &str) -> String {
    if address == OWN_ADDRESS {
        return FOR_OWN_CHECKSUM.to_owned();
    }
    format!(
        "Run `terraform providers lock -platform={platform}`. If the package is damaged instead, delete it and run `terraform init`."
    )
}
