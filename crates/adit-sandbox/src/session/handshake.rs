//! The agent's handshake, with KMS encryption where the account or the document asks for it.

use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::document::Work;
use super::link::{Input, Link, Outcome};
use crate::cloud::random_bytes;

/// The payload types of the client's two replies.
pub(super) const REPLIES: [u32; 2] = [6, 9];
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns the client's version, which is empty where there is no handshake.
pub(super) async fn perform(link: &Link, input: &mut Input) -> Outcome<String> {
    let config = &link.session.cloud.config;
    let document = &link.session.document;
    let (kind, properties) = match &document.work {
        Work::Terminal(_) if document.kms_key.is_none() => return Ok(String::new()),
        Work::Terminal(None) => ("Standard_Stream", Value::Null),
        Work::Terminal(Some(_)) => ("InteractiveCommands", Value::Null),
        Work::Command { .. } => ("NonInteractiveCommands", Value::Null),
        Work::Ssh(port) => ("Port", json!({"portNumber": port.to_string()})),
        Work::PortForwarding {
            port, local_port, ..
        } => (
            "Port",
            json!({"portNumber": port.to_string(), "localPortNumber": local_port, "type": "LocalPortForwarding"}),
        ),
    };
    let challenge = document
        .kms_key
        .is_some()
        .then(|| STANDARD.encode(random_bytes(16)));
    let mut actions = vec![
        json!({"ActionType": "SessionType", "ActionParameters": {"SessionType": kind, "Properties": properties}}),
    ];
    if let Some(challenge) = &challenge {
        actions.push(json!({"ActionType": "KMSEncryption", "ActionParameters": {"KMSKeyId": document.kms_key, "Challenge": challenge}}));
    }
    let request = json!({"AgentVersion": config.agent_version, "RequestedClientActions": actions});
    let response = ask(link, input, 5, &request).await?;
    let processed = response["ProcessedClientActions"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    if processed.len() != actions.len()
        || processed.iter().any(|action| action["ActionStatus"] != 1)
    {
        return Err("The client did not carry out the handshake's actions.".into());
    }
    let mut message = "";
    if let Some(challenge) = challenge {
        let action = processed
            .iter()
            .find(|action| action["ActionType"] == "KMSEncryption");
        encrypt(
            link,
            input,
            &action.unwrap_or(&Value::Null)["ActionResult"],
            challenge,
        )
        .await?;
        message = "This session is encrypted using AWS KMS.";
    }
    let complete = json!({"HandshakeTimeToComplete": 1_000_000, "CustomerMessage": message});
    link.send(7, complete.to_string().as_bytes()).await;
    Ok(response["ClientVersion"]
        .as_str()
        .unwrap_or_default()
        .to_owned())
}

/// As an agent does that is set to require the challenge in the encryption context.
async fn encrypt(link: &Link, input: &mut Input, result: &Value, challenge: String) -> Outcome {
    let session = &link.session;
    let context = json!({"aws:ssm:SessionId": session.id, "aws:ssm:TargetId": session.target, "aws:ssm:RandomChallenge": challenge});
    let blob = result["KMSCipherTextKey"]
        .as_str()
        .filter(|_| result["ChallengeAcknowledgement"] == true);
    let key = blob.and_then(|blob| session.cloud.services.kms.decrypt(blob, &context));
    let cipher = key
        .and_then(|key| Cipher::new(&key))
        .ok_or("The data key could not be decrypted.")?;
    let cipher = link.cipher.get_or_init(|| cipher);

    let secret = random_bytes(64);
    let answer = ask(
        link,
        input,
        8,
        &json!({"Challenge": STANDARD.encode(cipher.seal(&secret))}),
    )
    .await?;
    let answer = answer["Challenge"]
        .as_str()
        .and_then(|text| cipher.open(&STANDARD.decode(text).ok()?));
    answer
        .filter(|answer| *answer == secret)
        .map(drop)
        .ok_or_else(|| "The encryption challenge failed.".into())
}

async fn ask(link: &Link, input: &mut Input, kind: u32, request: &Value) -> Outcome<Value> {
    link.send(kind, request.to_string().as_bytes()).await;
    match tokio::time::timeout(REPLY_TIMEOUT, input.recv()).await {
        Ok(Some((reply, body))) if reply == kind + 1 => {
            serde_json::from_slice(&body).map_err(|error| error.to_string())
        }
        _ => Err("The handshake timed out.".into()),
    }
}

pub(super) struct Cipher {
    outgoing: LessSafeKey,
    incoming: LessSafeKey,
}

impl Cipher {
    fn new(key: &[u8]) -> Option<Self> {
        let half = |range| {
            Some(LessSafeKey::new(
                UnboundKey::new(&AES_256_GCM, key.get(range)?).ok()?,
            ))
        };
        Some(Self {
            outgoing: half(0..32)?,
            incoming: half(32..64)?,
        })
    }

    pub fn seal(&self, plain: &[u8]) -> Vec<u8> {
        let (nonce, mut body) = (random_bytes(12), plain.to_vec());
        Nonce::try_assume_unique_for_key(&nonce)
            .and_then(|nonce| {
                self.outgoing
                    .seal_in_place_append_tag(nonce, Aad::empty(), &mut body)
            })
            .expect("the nonce has the right length");
        [nonce, body].concat()
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let nonce = Nonce::try_assume_unique_for_key(sealed.get(..12)?).ok()?;
        Some(
            self.incoming
                .open_in_place(nonce, Aad::empty(), &mut sealed[12..].to_vec())
                .ok()?
                .to_vec(),
        )
    }
}
