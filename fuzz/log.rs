#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(adit_doctor::read_log(bytes)));
