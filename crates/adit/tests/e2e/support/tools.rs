//! Where the programs under test, and those that the tests need, are found.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;

/// The binary that this build made.
pub const ADIT: &str = env!("CARGO_BIN_EXE_adit");

/// A path inside the repository, such as `examples/remote-exec`.
pub fn in_repository(path: &str) -> PathBuf {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    crate_folder.ancestors().nth(2).unwrap().join(path)
}

/// Returns the folder of a tool listed in `scripts/lib/tools.sh`, which first installs the tool if
/// it is missing or out of date. That script holds a lock, so tests may ask at the same time.
#[track_caller]
pub fn folder(tool: &str) -> PathBuf {
    static CHECKED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if !CHECKED.lock().contains(tool) {
        // This alone has the caller's environment, which says where packages come from.
        let output = Command::new("bash")
            .args(["-c", r#"source "$1" && install_tools "$2""#, "bash"])
            .arg(in_repository("scripts/lib/tools.sh"))
            .arg(tool)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "cannot install {tool}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        CHECKED.lock().insert(tool.to_owned());
    }
    location(tool).canonicalize().unwrap()
}

/// Returns where a tool is or would be, without installing it.
pub fn location(tool: &str) -> PathBuf {
    in_repository("target/tools").join(tool)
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
