//! Searches bytes for a planted secret, through the encodings that only look as if they hid it.

use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;

/// Enough for base64 of gzip inside JSON inside a zip, and one more.
const LAYERS: usize = 5;

/// `place` names the bytes in the failure message.
#[track_caller]
pub fn assert_absent(secret: &str, place: &str, bytes: impl AsRef<[u8]>) {
    if let Some(route) = find(secret, bytes.as_ref()) {
        panic!("the secret is in {place}, as {route}");
    }
}

/// Searches every file under `folder`. Symbolic links are not followed.
#[track_caller]
pub fn assert_absent_from_files(secret: &str, folder: &Path) {
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let (path, kind) = (entry.path(), entry.file_type().unwrap());
        if kind.is_dir() {
            assert_absent_from_files(secret, &path);
        } else if kind.is_file() {
            let bytes = fs::read(&path).unwrap();
            assert_absent(secret, &path.display().to_string(), bytes);
        }
    }
}

/// The encodings under which `secret` was found, outermost first: `zip > base64 > text`.
pub fn find(secret: &str, bytes: &[u8]) -> Option<String> {
    assert!(secret.len() >= 8, "a short secret would be found by chance");
    search(secret.as_bytes(), bytes, LAYERS)
}

/// Takes bytes and the length of the secret, which rules out short runs.
type Decoder = fn(&[u8], usize) -> Vec<Vec<u8>>;

fn search(secret: &[u8], bytes: &[u8], layers: usize) -> Option<String> {
    const DECODERS: [(&str, Decoder); 6] = [
        ("zip", unzip),
        ("gzip", gunzip),
        ("JSON", unescape_json),
        ("percent", unescape_percent),
        ("hex", unhex),
        ("base64", unbase64),
    ];
    if memmem::find(bytes, secret).is_some() {
        return Some("text".to_owned());
    }
    let layers = layers.checked_sub(1)?;
    DECODERS.iter().find_map(|(name, decode)| {
        let decoded = decode(bytes, secret.len());
        let inner = decoded
            .iter()
            .find_map(|part| search(secret, part, layers))?;
        Some(format!("{name} > {inner}"))
    })
}

fn unzip(bytes: &[u8], _: usize) -> Vec<Vec<u8>> {
    if !bytes.starts_with(b"PK\x03\x04") {
        return Vec::new();
    }
    let Ok(mut archive) = zip::ZipArchive::new(Cursor::new(bytes)) else {
        return Vec::new();
    };
    (0..archive.len())
        .map(|index| readable_part(archive.by_index(index).unwrap()))
        .collect()
}

fn gunzip(bytes: &[u8], _: usize) -> Vec<Vec<u8>> {
    memmem::find_iter(bytes, b"\x1f\x8b\x08")
        .map(|start| readable_part(flate2::read::GzDecoder::new(&bytes[start..])))
        .collect()
}

/// A stream that is cut short still gives away what came before the cut.
fn readable_part(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    bytes
}

fn unescape_json(bytes: &[u8], _: usize) -> Vec<Vec<u8>> {
    unescape_lines(bytes, b'\\', |escape| {
        // Two bytes, a \u escape, or a surrogate pair.
        [2, 6, 12].into_iter().find_map(|length| {
            let quoted = [b"\"", escape.get(..length)?, b"\""].concat();
            let text: String = serde_json::from_slice(&quoted).ok()?;
            Some((length, text.into_bytes()))
        })
    })
}

fn unescape_percent(bytes: &[u8], _: usize) -> Vec<Vec<u8>> {
    unescape_lines(bytes, b'%', |escape| {
        Some((3, hex::decode(escape.get(1..3)?).ok()?))
    })
}

/// `decode` gives an escape's length and meaning. Lines without one were searched already, and are left out.
fn unescape_lines(
    bytes: &[u8],
    lead: u8,
    decode: impl Fn(&[u8]) -> Option<(usize, Vec<u8>)>,
) -> Vec<Vec<u8>> {
    let unescape = |line: &[u8]| {
        let (mut plain, mut rest) = (Vec::new(), line);
        while let Some(start) = memchr::memchr(lead, rest) {
            let (length, meaning) = decode(&rest[start..]).unwrap_or((1, vec![lead]));
            plain.extend_from_slice(&rest[..start]);
            plain.extend(meaning);
            rest = &rest[start + length..];
        }
        plain.extend_from_slice(rest);
        (plain.len() < line.len()).then_some(plain)
    };
    bytes
        .split(|&byte| byte == b'\n')
        .filter_map(unescape)
        .collect()
}

fn unhex(bytes: &[u8], length: usize) -> Vec<Vec<u8>> {
    let runs = runs(bytes, length * 2, |byte| {
        byte.is_ascii_hexdigit().then_some(byte)
    });
    let decode = |digits: &[u8]| hex::decode(&digits[..digits.len() & !1]).unwrap();
    runs.iter()
        .flat_map(|run| [decode(run), decode(&run[1..])])
        .collect()
}

fn unbase64(bytes: &[u8], length: usize) -> Vec<Vec<u8>> {
    let runs = runs(bytes, length * 4 / 3, |byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        b'+' | b'/' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => Some(byte),
        _ => None,
    });
    let decode = |digits: &[u8]| {
        let mut whole = digits.to_vec();
        whole.resize(digits.len().next_multiple_of(4), b'A');
        STANDARD_NO_PAD.decode(whole).unwrap()
    };
    // Letters that stand before the encoding shift where its groups of four begin.
    runs.iter()
        .flat_map(|run| (0..4).map(|skip| decode(&run[skip..])))
        .collect()
}

/// The runs of at least `shortest` digits, which may be wrapped over lines.
fn runs(bytes: &[u8], shortest: usize, digit: impl Fn(u8) -> Option<u8>) -> Vec<Vec<u8>> {
    let (mut runs, mut run) = (Vec::new(), Vec::new());
    for &byte in bytes.iter().chain(b" ") {
        match digit(byte) {
            Some(digit) => run.push(digit),
            None if matches!(byte, b'\r' | b'\n') => {}
            None if run.len() >= shortest => runs.push(std::mem::take(&mut run)),
            None => run.clear(),
        }
    }
    runs
}
