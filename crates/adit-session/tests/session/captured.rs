//! Frames captured from the real agent's code and the official plugin. They are not ours to ship,
//! so `ADIT_SESSION_FRAMES` names the file.

use std::time::Instant;

use adit_session::cipher::Cipher;
use adit_session::frame::{Acknowledgement, Frame, PayloadType};
use adit_session::{Event, smux};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::Value;

use crate::peer::{connected, events, sent};

#[test]
#[ignore = "needs the file of captured frames that ADIT_SESSION_FRAMES names"]
fn captured_frames_decode_to_their_listed_fields() {
    let path = std::env::var_os("ADIT_SESSION_FRAMES")
        .expect("ADIT_SESSION_FRAMES must name the file of captured frames");
    let captures: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let vectors = captures["vectors"].as_array().unwrap();
    let key = unhex(&captures["kms_data_key_hex"]);
    let named = |name: &str| {
        vectors
            .iter()
            .find(|vector| vector["name"] == name)
            .unwrap()
    };

    let mut decoder = smux::Decoder::default();
    for vector in vectors {
        let (bytes, listed) = (unhex(&vector["hex"]), &vector["decoded"]);
        if vector["websocket"] == "text" {
            let ours = connected(Instant::now()).handle_connect("token", Instant::now());
            let ours: Value = serde_json::from_str(&ours).unwrap();
            assert_eq!(&serde_json::from_slice::<Value>(&bytes).unwrap(), listed);
            assert!(
                listed
                    .as_object()
                    .unwrap()
                    .keys()
                    .all(|key| ours[key].is_string())
            );
            continue;
        }
        let frame = Frame::decode(&bytes).unwrap();
        check_fields(&frame, &bytes, listed);
        if let Some(name) = listed["acknowledges"].as_str() {
            let read: Acknowledgement = serde_json::from_slice(&frame.payload).unwrap();
            assert_eq!(read.sequence, named(name)["decoded"]["sequence"]);
            assert_eq!(read.id, named(name)["decoded"]["message_id"]);
        }
        if let Some(plain) = listed["plaintext"].as_str() {
            assert_eq!(
                Cipher::new(&key).unwrap().open(&frame.payload).unwrap(),
                plain
            );
        }
        if vector["name"].as_str().unwrap().starts_with("smux_") {
            check_smux(&mut decoder, frame.payload, listed);
        }
    }
    replay_kms_session(
        &key,
        |name| unhex(&named(name)["hex"]),
        &named("kms_challenge_request")["decoded"],
    );
}

fn check_fields(frame: &Frame, bytes: &Bytes, listed: &Value) {
    assert_eq!(frame.message_type.name(), listed["message_type"]);
    assert_eq!(frame.created_ms, listed["created_ms"]);
    assert_eq!(frame.sequence, listed["sequence"]);
    assert_eq!(frame.flags, listed["flags"]);
    assert_eq!(frame.id.to_string(), listed["message_id"]);
    assert_eq!(
        u64::from(frame.payload_type.0),
        listed["payload_type"].as_u64().unwrap_or(0)
    );
    assert_eq!(frame.payload, unhex(&listed["payload_hex"]));
    // Covers the remaining fields: schema version, digest and both lengths.
    if listed["padding"] == "space" && listed["header_length"] == 116 {
        assert_eq!(frame.encode(), bytes);
    }
}

fn check_smux(decoder: &mut smux::Decoder, mut payload: Bytes, listed: &Value) {
    let length = payload.len();
    let frames: Vec<_> = std::iter::from_fn(|| decoder.decode(&mut payload).unwrap()).collect();
    let Some(headers) = listed["smux"].as_array() else {
        // The rest of a body, and at its end the stream's close.
        let rest = match &frames[..] {
            [smux::Frame::Data(5, body)] => body.len(),
            [smux::Frame::Data(5, body), smux::Frame::Close(5)] => body.len() + smux::HEADER_LENGTH,
            other => panic!("{other:?}"),
        };
        assert_eq!(rest, length);
        return;
    };
    assert_eq!(frames.len(), headers.len());
    std::iter::zip(frames, headers).for_each(|(frame, header)| check_smux_header(frame, header));
}

fn check_smux_header(frame: smux::Frame, header: &Value) {
    let (command, stream, body) = match frame {
        smux::Frame::Open(stream) => ("SYN", stream, 0),
        smux::Frame::Close(stream) => ("FIN", stream, 0),
        smux::Frame::Data(stream, body) => ("PSH", stream, body.len()),
        smux::Frame::Keepalive => ("NOP", 0, 0),
    };
    assert_eq!(command, header["command"]);
    assert_eq!(stream, header["stream_id"]);
    assert_eq!(body, header["body_bytes_in_this_message"]);
}

fn replay_kms_session(key: &[u8], message: impl Fn(&str) -> Bytes, challenge: &Value) {
    let now = Instant::now();
    let mut channel = connected(now);
    channel
        .handle_message(&message("kms_handshake_request"), now)
        .unwrap();
    assert!(
        matches!(&events(&mut channel)[..], [Event::KeyWanted(wanted)] if wanted.key_id == "alias/test")
    );
    channel.handle_data_key(key, b"blob");
    for name in [
        "kms_challenge_request",
        "kms_handshake_complete",
        "kms_stdout",
        "kms_stderr",
        "kms_exit_code",
    ] {
        channel.handle_message(&message(name), now).unwrap();
    }
    let seen = events(&mut channel);
    assert!(
        matches!(
            &seen[..],
            [
                Event::Established(_),
                Event::Stderr(_),
                Event::Data(_),
                Event::ExitCode(_)
            ]
        ),
        "{seen:?}"
    );

    let frames = sent(&mut channel, now);
    let answer = frames
        .iter()
        .find(|frame| frame.payload_type == PayloadType::CHALLENGE_RESPONSE);
    let answer: Value = serde_json::from_slice(&answer.unwrap().payload).unwrap();
    let agents_cipher = Cipher::new(&[&key[32..], &key[..32]].concat()).unwrap();
    let opened = agents_cipher.open(
        &STANDARD
            .decode(answer["Challenge"].as_str().unwrap())
            .unwrap(),
    );
    assert_eq!(opened.unwrap(), unhex(&challenge["plaintext_hex"]));
}

fn unhex(text: &Value) -> Bytes {
    hex::decode(text.as_str().unwrap()).unwrap().into()
}
