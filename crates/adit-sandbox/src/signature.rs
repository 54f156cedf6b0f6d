//! Credentials, and the check of a Signature Version 4.

use std::fmt::Write as _;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::api::Refusal;
use crate::cloud::{Cloud, random_hex};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

#[derive(Clone)]
pub(crate) struct Key {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
    pub owner: String,
    pub expired: bool,
}

impl Key {
    pub fn new(owner: String) -> Self {
        let id = format!("SANDBOX{}", random_hex(13).to_uppercase());
        Self {
            id,
            secret: random_hex(40),
            token: None,
            owner,
            expired: false,
        }
    }
}

/// The parts of an `Authorization` header.
pub(crate) struct Authorization<'a> {
    key_id: &'a str,
    scope: &'a str,
    signed_headers: &'a str,
    signature: &'a str,
}

impl<'a> Authorization<'a> {
    pub fn of(head: &'a Parts) -> Option<Self> {
        let header = head.headers.get("authorization")?.to_str().ok()?;
        let fields = header.strip_prefix("AWS4-HMAC-SHA256 ")?;
        let field = |name| {
            fields
                .split(',')
                .find_map(|field| field.trim().strip_prefix(name))
        };
        let (key_id, scope) = field("Credential=")?.split_once('/')?;
        Some(Self {
            key_id,
            scope,
            signed_headers: field("SignedHeaders=")?,
            signature: field("Signature=")?,
        })
    }

    pub fn service(&self) -> Option<&'a str> {
        self.scope.split('/').nth(2)
    }

    /// Returns the caller's ARN.
    pub fn check(&self, cloud: &Cloud, head: &Parts, body: &[u8]) -> Result<String, Refusal> {
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let issued = cloud.issued_keys.lock();
        let mut keys = issued.iter().chain([&cloud.user_key]);
        let key = keys.find(|key| {
            key.id == self.key_id && key.token.as_deref() == header("x-amz-security-token")
        });
        let refuse = |code, message| Err(Refusal::new(code, message).status(403));
        let Some(key) = key else {
            return refuse(
                "UnrecognizedClientException",
                "The access key or session token is not known",
            );
        };
        if key.expired {
            return refuse("ExpiredTokenException", "The session token has expired");
        }

        let hashed = hex::encode(digest(
            &SHA256,
            self.canonical_request(head, body).as_bytes(),
        ));
        let text = format!(
            "AWS4-HMAC-SHA256\n{}\n{}\n{hashed}",
            header("x-amz-date").unwrap_or_default(),
            self.scope
        );
        let sign = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes())
                .as_ref()
                .to_vec()
        };
        let signing_key = self
            .scope
            .split('/')
            .fold(format!("AWS4{}", key.secret).into_bytes(), sign);
        if hex::encode(sign(signing_key, &text)) != self.signature {
            return refuse(
                "InvalidSignatureException",
                "The signature does not match the request",
            );
        }
        Ok(key.owner.clone())
    }

    fn canonical_request(&self, head: &Parts, body: &[u8]) -> String {
        let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let mut path: Vec<String> = head.uri.path().split('/').map(encode).collect();
        let mut body_hash = hex::encode(digest(&SHA256, body));
        // S3 alone encodes the path only once, and takes the client's word for the body.
        if self.service() == Some("s3") {
            path = vec![head.uri.path().to_owned()];
            let stated = head.headers.get("x-amz-content-sha256");
            body_hash = stated
                .and_then(|hash| hash.to_str().ok())
                .map_or(body_hash, str::to_owned);
        }
        let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let mut pairs: Vec<_> = pairs
            .map(|(name, value)| (encode(&name), encode(&value)))
            .collect();
        pairs.sort();
        let query: Vec<String> = pairs
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();

        let mut text = format!("{}\n{}\n{}\n", head.method, path.join("/"), query.join("&"));
        for name in self.signed_headers.split(';') {
            let value = head.headers.get(name).and_then(|value| value.to_str().ok());
            let words: Vec<&str> = value.unwrap_or_default().split_whitespace().collect();
            let _ = writeln!(text, "{name}:{}", words.join(" "));
        }
        format!("{text}\n{}\n{body_hash}", self.signed_headers)
    }
}
