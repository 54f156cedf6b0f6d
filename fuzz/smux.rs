#![no_main]

libfuzzer_sys::fuzz_target!(|pieces: Vec<Vec<u8>>| {
    let mut decoder = adit_session::smux::Decoder::default();
    for mut piece in pieces.into_iter().map(bytes::Bytes::from) {
        while let Ok(Some(_)) = decoder.decode(&mut piece) {}
    }
});
