//! A copy's steps as calls to the functions in `copy.sh`.

use super::{Text, sums};
use crate::files::{Action, Depth, MAX_LISTING_MIB, Prune, Step};

/// What stands before the first step. With [`CLOSING`], it keeps steps that are cut short from running.
pub(crate) const OPENING: &[u8] = b"{\n";
/// What stands after the last step.
pub(crate) const CLOSING: &[u8] = b":\n}\n";
/// So many paths of the greatest length still fit in one program's arguments.
pub(super) const MAX_ARGUMENTS: usize = 256;

/// Returns the text of one step.
pub(crate) fn render(step: &Step<'_>) -> Vec<u8> {
    let mut text = Text::default();
    match *step {
        Step::Identify => text.code("identify"),
        Step::Probe(path) => text.call("probe", &[path]),
        Step::Look(paths) => call_for_all(&mut text, "look", &[], paths),
        Step::ReadLinks(paths) => call_for_all(&mut text, "read_links", &[], paths),
        Step::CheckFolders(paths) => call_for_all(&mut text, "folders", &[], paths),
        Step::List(path, depth, prunes) => list(&mut text, path, depth, prunes),
        Step::Hash(files) => sums::render(&mut text, "compare", files),
        Step::Verify(files) => sums::render(&mut text, "verify", files),
        Step::HashBlocks {
            path,
            block,
            first,
            count,
        } => text.call(&format!("hash_blocks {block} {first} {count}"), &[path]),
        Step::HashStart(path, size) => text.call(&format!("hash_start {size}"), &[path]),
        Step::Print(paths) => call_for_all(&mut text, "get_many", &[], paths),
        Step::Stage(paths) => {
            text.call("unstage() { rm -rf", paths);
            text.code("}");
            call_for_all(&mut text, "stage", &[], paths);
        }
        Step::Put(path, content) => text.call("put", &[path, &printf_format(content)]),
        Step::Flush(paths) => call_for_all(&mut text, "flush", &[], paths),
        Step::FlushFileSystems(paths) => call_for_all(&mut text, "flush_all", &[], paths),
        Step::Place(folder, paths) => call_for_all(&mut text, "place", &[folder], paths),
        Step::Replace { from, to } => text.call("replace", &[from, to]),
        Step::Overwrite { from, to } => text.call("overwrite", &[from, to]),
        Step::Begin(partial) => text.call("begin", &[partial]),
        Step::BeginFrom { basis, partial } => text.call("begin_from", &[basis, partial]),
        Step::Resume(partial) => text.call("resume", &[partial]),
        Step::Shorten(path, size) => text.call(&format!("shorten {size}"), &[path]),
        Step::Finish {
            sha256,
            written,
            path,
        } => text.call(&format!("finish {}", hex::encode(sha256)), &[written, path]),
        Step::Apply(action, paths) => apply(&mut text, action, paths),
    }
    text.0
}

fn list(text: &mut Text, path: &[u8], depth: Depth, prunes: &[Prune]) {
    let function = match depth {
        Depth::Itself => return text.call("list_one", &[path]),
        Depth::All => "run list",
        Depth::AllUnlessLink => "list_unless_link",
    };
    let mut arguments = vec![path];
    for prune in prunes {
        let (test, pattern) = match prune {
            Prune::Name(pattern) => ("-name", pattern),
            Prune::Path(pattern) => ("-path", pattern),
        };
        let words = [test, pattern, "!", "-name", ".", "-prune", "-o"];
        arguments.extend(words.map(str::as_bytes));
    }
    text.call(&format!("{function} {MAX_LISTING_MIB}"), &arguments);
}

fn apply(text: &mut Text, action: &Action, paths: &[&[u8]]) {
    // With fewer than five digits, GNU's chmod leaves a directory's setgid bit as it is.
    let code = match action {
        Action::MakeDirectory(mode) => format!("run mkdir -p -m {mode:o}"),
        Action::Link(target) => {
            for path in paths {
                text.call("link", &[target, path]);
            }
            return;
        }
        Action::KeepOwner(user, group) => format!("keep_owner {user}:{group}"),
        Action::SetOwner(owner) => {
            return call_for_all(text, "run chown -h --", &[owner.as_bytes()], paths);
        }
        Action::SetTime(seconds) => format!("run touch -c -m -d @{seconds}"),
        Action::SetMode(mode) => format!("run chmod {mode:05o}"),
        Action::RestoreMode(mode) => format!("restore_mode {mode:05o}"),
        Action::Remove => "run rm -f".to_owned(),
        Action::RemoveIfEmpty => "remove_if_empty".to_owned(),
        Action::RemovePartial => "run rm -rf".to_owned(),
    };
    call_for_all(text, &code, &[], paths);
}

/// Calls `code` with `first` and then the paths, as often as their number demands.
fn call_for_all(text: &mut Text, code: &str, first: &[&[u8]], paths: &[&[u8]]) {
    for paths in paths.chunks(MAX_ARGUMENTS) {
        text.call(code, &[first, paths].concat());
    }
}

/// Returns a format with which printf prints `content`.
///
/// No shell can hold a NUL, and bash uses the bytes 1 and 127 as marks of its own.
fn printf_format(content: &[u8]) -> Vec<u8> {
    let mut format = Vec::with_capacity(content.len() + content.len() / 16);
    for (place, &byte) in content.iter().enumerate() {
        match byte {
            0 if !content.get(place + 1).is_some_and(u8::is_ascii_digit) => format.extend(br"\0"),
            0 => format.extend(br"\000"),
            1 => format.extend(br"\001"),
            127 => format.extend(br"\177"),
            b'-' if place == 0 => format.extend(br"\055"),
            b'%' | b'\\' => format.extend([byte, byte]),
            _ => format.push(byte),
        }
    }
    format
}
