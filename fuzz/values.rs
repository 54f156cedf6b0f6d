#![no_main]

#[expect(dead_code)]
#[path = "../crates/adit-tfplugin/src/value.rs"]
mod value;

use value::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(value) = Value::from_msgpack(bytes) {
        assert_eq!(Value::from_msgpack(&value.to_msgpack()), Ok(value));
    }
});
