//! File operations as calls to the functions in `files.sh`.

use super::Text;
use crate::files::{BLOCK, FileOp, Packing, Secrecy};

/// The exit status with which `files.sh` says that a path does not exist.
pub(crate) const MISSING_STATUS: u8 = 66;

/// Adds the functions, a check for the tools that `operation` needs, and its calls.
pub(super) fn render(text: &mut Text, operation: &FileOp) {
    text.include(include_str!("files.sh"));
    text.code(format!("need {}", tools(operation)));
    match operation {
        FileOp::Describe(path, Secrecy::Plain) => text.call("describe", &[path.as_bytes()]),
        FileOp::Describe(path, Secrecy::Secret) => text.call("describe_secret", &[path.as_bytes()]),
        FileOp::Locate(path) => text.call("locate", &[path.as_bytes()]),
        FileOp::Remove(path) => text.call("remove", &[path.as_bytes()]),
        FileOp::MakeDirectory(path, None) => text.call("mkdir -p", &[path.as_bytes()]),
        FileOp::MakeDirectory(path, Some(mode)) => {
            text.call(&format!("mkdir -p -m {mode:o}"), &[path.as_bytes()])
        }
        FileOp::Read {
            path,
            limit,
            packing,
        } => {
            text.call(&format!("at_most {limit}"), &[path.as_bytes()]);
            text.call(&packed("get", *packing), &[path.as_bytes()]);
        }
        FileOp::ReadEncrypted { path, limit, key } => text.call(
            &format!("get_encrypted {limit}"),
            &[path.as_bytes(), key.as_bytes()],
        ),
        FileOp::ReadRange {
            path,
            range,
            packing,
        } => {
            let blocks = (range.end - range.start).div_ceil(BLOCK);
            let call = format!("get_range {BLOCK} {} {blocks}", range.start / BLOCK);
            text.call(&packed(&call, *packing), &[path.as_bytes()]);
        }
        FileOp::WriteRange {
            file,
            offset,
            packing,
            ..
        } => {
            let call = format!("put_range {BLOCK} {}", offset / BLOCK);
            text.call(&unpacked(&call, *packing), &[file.as_bytes()]);
        }
        FileOp::Pour(path) => text.call("pour", &[path.as_bytes()]),
        FileOp::Steps { input, output, .. } => {
            text.include(include_str!("copy.sh"));
            let call = match input {
                Packing::Plain => "take_steps cat",
                Packing::Gzip => "take_steps unpack",
            };
            text.code(packed(call, *output));
        }
    }
}

fn tools(operation: &FileOp) -> &'static str {
    match operation {
        FileOp::Describe(..) | FileOp::Steps { .. } => "stat sha256sum",
        FileOp::Locate(_) => "stat readlink",
        FileOp::Remove(_) => "stat rm",
        FileOp::MakeDirectory(..) => "mkdir",
        FileOp::Read { .. } | FileOp::ReadEncrypted { .. } => "stat sha256sum tee",
        FileOp::ReadRange { .. } | FileOp::WriteRange { .. } | FileOp::Pour(_) => "",
    }
}

/// Returns `call` with what it prints packed.
fn packed(call: &str, packing: Packing) -> String {
    match packing {
        Packing::Plain => call.to_owned(),
        Packing::Gzip => format!("packed {call}"),
    }
}

/// Returns `call` with what it reads unpacked.
fn unpacked(call: &str, packing: Packing) -> String {
    match packing {
        Packing::Plain => call.to_owned(),
        Packing::Gzip => format!("unpack | {call}"),
    }
}
