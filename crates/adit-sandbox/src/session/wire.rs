//! Frames as the agent and the service make and read them.

use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use serde_json::json;
use uuid::Uuid;

use crate::api::iso_time;

/// The type of the client's sequenced messages.
pub(super) const INPUT: &str = "input_stream_data";

pub(super) const DATA: u32 = 1;
pub(super) const SIZE: u32 = 3;
pub(super) const FLAG: u32 = 10;
pub(super) const STDERR: u32 = 11;
pub(super) const EXIT_CODE: u32 = 12;

pub(super) struct Received {
    pub name: String,
    pub sequence: i64,
    pub id: Uuid,
    pub kind: u32,
    pub payload: Bytes,
}

/// As the agent reads: no look at the digest or the stated length, and no frame without a time.
pub(super) fn read(frame: &Bytes) -> Option<Received> {
    let number = |at: usize| {
        frame
            .get(at..)?
            .first_chunk()
            .copied()
            .map(u32::from_be_bytes)
    };
    let kind = number(112).filter(|_| frame.len() >= 117 && frame[40..48] != [0; 8])?;
    let start = usize::try_from(number(0)?).ok()? + 4;
    Some(Received {
        name: String::from_utf8_lossy(&frame[4..36])
            .trim_matches([' ', '\0'])
            .to_owned(),
        sequence: i64::from_be_bytes(*frame[48..].first_chunk()?),
        id: Uuid::from_u128(u128::from_be_bytes(*frame[64..].first_chunk()?).rotate_left(64)),
        kind,
        payload: (start <= frame.len()).then(|| frame.slice(start..))?,
    })
}

pub(super) fn output(sequence: i64, kind: u32, payload: &[u8]) -> Bytes {
    write(
        "output_stream_data",
        sequence,
        u64::from(sequence == 0),
        kind,
        payload,
    )
    .into()
}

pub(super) fn acknowledgement(of: &Received) -> Bytes {
    let body = json!({
        "AcknowledgedMessageType": of.name,
        "AcknowledgedMessageId": of.id,
        "AcknowledgedMessageSequenceNumber": of.sequence,
        "IsSequentialMessage": true,
    });
    write("acknowledge", 0, 3, 0, body.to_string().as_bytes()).into()
}

/// Padded with NULs, and without a payload type.
pub(super) fn channel_closed(session: &str, reason: &str) -> Bytes {
    const NAME: &str = "channel_closed";
    let body = json!({
        "MessageId": Uuid::new_v4(),
        "CreatedDate": iso_time(SystemTime::now()),
        "DestinationId": Uuid::new_v4(),
        "SessionId": session,
        "MessageType": NAME,
        "SchemaVersion": 1,
        "Output": reason,
    });
    let mut frame = write(NAME, 0, 3, 0, body.to_string().as_bytes());
    frame[3] = 112;
    frame[4 + NAME.len()..36].fill(0);
    frame.drain(112..116);
    frame.into()
}

/// With a digest that is zero or wrong, in turn.
pub(super) fn publication(name: &str) -> Bytes {
    let mut frame = write(name, 0, 3, 0, name.as_bytes());
    frame[80..112].fill(fastrand::u8(..2));
    frame.into()
}

fn write(name: &str, sequence: i64, flags: u64, kind: u32, payload: &[u8]) -> Vec<u8> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid();
    [
        &116_u32.to_be_bytes()[..],
        format!("{name:32}").as_bytes(),
        &1_u32.to_be_bytes(),
        &now.as_millis().to_be_bytes()[8..],
        &sequence.to_be_bytes(),
        &flags.to_be_bytes(),
        &id.as_u128().rotate_left(64).to_be_bytes(),
        digest(&SHA256, payload).as_ref(),
        &kind.to_be_bytes(),
        &(payload.len() as u64).to_be_bytes()[4..],
        payload,
    ]
    .concat()
}
