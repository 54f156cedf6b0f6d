//! The two steps that scripts/release takes after a build.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, io};

use adit_release::Release;

const USAGE: &str =
    "usage: adit-release FOLDER pack PLATFORM BUILD [EXTRA...], or adit-release FOLDER index";

#[expect(clippy::print_stderr, reason = "it is this program's only output")]
fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let release = |folder: &str| Release {
        folder: folder.into(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
    };
    let outcome = match arguments[..] {
        [folder, "pack", platform, build, ref extras @ ..] => {
            let extras: Vec<PathBuf> = extras.iter().map(PathBuf::from).collect();
            release(folder).pack(platform, build.as_ref(), &extras)
        }
        [folder, "index"] => {
            let key = env::var("GPG_KEY").ok().filter(|key| !key.is_empty());
            release(folder).index(key.as_deref(), &env::var("RELEASE_URL").unwrap_or_default())
        }
        _ => Err(io::Error::other(USAGE)),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
