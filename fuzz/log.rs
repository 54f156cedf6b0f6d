#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| assert!(adit_doctor::read_log(bytes).is_ok()));
