#![no_main]

// By its path, because the module is private to its crate.
#[expect(dead_code, reason = "only the decoder is fuzzed")]
#[path = "../crates/adit-remote/src/runner/wire.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut stream = wire::Marked::new("mark");
    for line in bytes.split(|&byte| byte == b'\n') {
        if let Ok(Some(wire::Report::Output { count, data, .. })) = wire::Report::parse(line, 1) {
            let _ = stream.accept(count, data, count % 2 == 0);
        }
    }
});
