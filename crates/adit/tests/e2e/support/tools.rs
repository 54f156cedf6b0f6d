//! Where the programs under test, and those that `scripts/test` installs, are found.

use std::path::{Path, PathBuf};

/// The binary that this build made.
pub const ADIT: &str = env!("CARGO_BIN_EXE_adit");

/// A path inside the repository, such as `examples/remote-exec`.
pub fn in_repository(path: &str) -> PathBuf {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    crate_folder.ancestors().nth(2).unwrap().join(path)
}

/// The folder of a tool listed in `scripts/lib/tools.sh`.
#[track_caller]
pub fn folder(tool: &str) -> PathBuf {
    let folder = in_repository("target/tools").join(tool);
    assert!(
        folder.join(".installed").exists(),
        "{tool} is not installed in target/tools. Run the tests with scripts/test, which installs it."
    );
    folder.canonicalize().unwrap()
}

/// One of a tool's programs: `program("openssh", "scp")`.
#[track_caller]
pub fn program(tool: &str, name: &str) -> PathBuf {
    let folder = folder(tool);
    let found = ["bin", "sbin", "usr/bin", "usr/sbin"]
        .into_iter()
        .map(|place| folder.join(place).join(name))
        .find(|path| path.exists());
    let Some(path) = found else {
        panic!("{} has no program named {name}", folder.display());
    };
    path
}
