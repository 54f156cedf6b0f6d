//! File operations as calls to the functions in `files.sh`.

use super::Text;
use crate::files::{Attributes, BLOCK, FileOp, Mode, Packing, Secrecy, Temporary, TreeStep};

/// The exit status with which `files.sh` says that a path does not exist.
pub(crate) const MISSING_STATUS: u8 = 66;
const READ_TOOLS: &str = "sha256sum tee";
const WRITE_TOOLS: &str = "sha256sum stat chmod mv rm";

/// Adds the functions, a check for the tools that `operation` needs, and its calls.
pub(super) fn render(text: &mut Text, operation: &FileOp) {
    text.include(include_str!("files.sh"));
    text.code(format!("need {}", tools(operation)));
    match operation {
        FileOp::Inspect(path) => text.call("list", &[path.as_bytes(), b"one"]),
        FileOp::List(path) => text.call("list", &[path.as_bytes(), b"all"]),
        FileOp::Describe(path, Secrecy::Plain) => text.call("describe", &[path.as_bytes()]),
        FileOp::Describe(path, Secrecy::Secret) => text.call("describe_secret", &[path.as_bytes()]),
        FileOp::Hash(path) => text.call("digest", &[path.as_bytes()]),
        FileOp::Remove(path) => text.call("remove", &[path.as_bytes()]),
        FileOp::MakeDirectory(path, None) => text.call("mkdir -p", &[path.as_bytes()]),
        FileOp::MakeDirectory(path, Some(mode)) => {
            text.call(&format!("mkdir -p -m {mode:o}"), &[path.as_bytes()])
        }
        FileOp::Arrange(_, steps) => {
            for step in steps {
                arrange(text, step);
            }
        }
        FileOp::Read {
            path,
            limit,
            packing,
        } => {
            text.call(&format!("at_most {limit}"), &[path.as_bytes()]);
            packed(text, *packing, |text| text.call("get", &[path.as_bytes()]));
        }
        FileOp::ReadEncrypted { path, limit, key } => text.call(
            &format!("get_encrypted {limit}"),
            &[path.as_bytes(), key.as_bytes()],
        ),
        FileOp::ReadMany { paths, packing } => packed(text, *packing, |text| {
            for path in paths {
                text.call("get", &[path.as_bytes()]);
            }
        }),
        FileOp::ReadRange {
            path,
            offset,
            length,
            packing,
        } => {
            let call = format!(
                "get_range {BLOCK} {} {}",
                offset / BLOCK,
                length.div_ceil(BLOCK)
            );
            text.call("readable", &[path.as_bytes()]);
            packed(text, *packing, |text| text.call(&call, &[path.as_bytes()]));
        }
        FileOp::Write { files, packing } => unpacked(text, *packing, |text| {
            text.code("tidy_on_exit");
            for file in files {
                locate(text, "begin", &file.temporary);
                text.code(format!("put {}", file.size));
                finish(text, &file.attributes);
            }
            text.code("temp=");
        }),
        FileOp::BeginWrite(temporary) => locate(text, "begin", temporary),
        FileOp::WriteRange {
            temporary,
            offset,
            packing,
        } => {
            locate(text, "locate", temporary);
            let call = format!("write bs={BLOCK} seek={}", offset / BLOCK);
            unpacked(text, *packing, |text| text.code(call));
        }
        FileOp::FinishWrite(temporary, attributes) => {
            locate(text, "locate", temporary);
            finish(text, attributes);
        }
        FileOp::AbortWrite(temporary) => locate(text, "discard", temporary),
    }
}

fn tools(operation: &FileOp) -> &'static str {
    match operation {
        FileOp::Inspect(_) => "stat",
        FileOp::List(_) => "stat find readlink",
        FileOp::Describe(..) => "stat sha256sum",
        FileOp::Remove(_) => "rm",
        FileOp::MakeDirectory(..) => "mkdir",
        FileOp::Arrange(..) => "mkdir ln chmod",
        FileOp::Hash(_) | FileOp::Read { .. } | FileOp::ReadMany { .. } => READ_TOOLS,
        FileOp::ReadEncrypted { .. } => "sha256sum tee stat",
        FileOp::Write { .. } | FileOp::BeginWrite(_) | FileOp::FinishWrite(..) => WRITE_TOOLS,
        FileOp::ReadRange { .. } | FileOp::WriteRange { .. } | FileOp::AbortWrite(_) => "",
    }
}

fn arrange(text: &mut Text, step: &TreeStep) {
    match step {
        TreeStep::Directory(path, mode) => {
            text.call(&format!("folder {mode:o}"), &[path.as_bytes()])
        }
        TreeStep::SetMode(path, mode) => text.call(&format!("chmod {mode:o}"), &[path.as_bytes()]),
        TreeStep::Link(path, target) => text.call("link", &[target, path.as_bytes()]),
    }
}

/// Calls a function that takes a file's path and the tag of its temporary file.
fn locate(text: &mut Text, function: &str, temporary: &Temporary) {
    text.call(
        function,
        &[temporary.path.as_bytes(), temporary.tag.as_bytes()],
    );
}

fn finish(text: &mut Text, attributes: &Attributes) {
    let mode = match attributes.mode {
        Mode::Exactly(bits) => format!("{bits:o}"),
        Mode::IfNew(bits) => format!("?{bits:o}"),
    };
    let owner = attributes.owner.as_deref().unwrap_or_default();
    let group = attributes.group.as_deref().unwrap_or_default();
    let arguments = [attributes.sha256.as_str(), &mode, owner, group];
    text.call("finish", &arguments.map(str::as_bytes));
}

/// Adds `body`, with what it prints packed.
fn packed(text: &mut Text, packing: Packing, body: impl FnOnce(&mut Text)) {
    text.code("{");
    body(text);
    text.code(match packing {
        Packing::Plain => "}",
        Packing::Gzip => "} | pack",
    });
}

/// Adds `body`, with what it reads unpacked.
fn unpacked(text: &mut Text, packing: Packing, body: impl FnOnce(&mut Text)) {
    text.code(match packing {
        Packing::Plain => "{",
        Packing::Gzip => "unpack | {",
    });
    body(text);
    text.code("}");
}
