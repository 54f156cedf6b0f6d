//! AES-256-GCM under a KMS data key. A payload is a nonce, the ciphertext and the tag.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::Bytes;

/// The number of bytes to ask of GenerateDataKey: one key for each direction.
pub const DATA_KEY_LENGTH: usize = 64;
pub(crate) const OVERHEAD: usize = NONCE_LEN + 16;

/// The client's side of a session's encryption.
pub struct Cipher {
    from_agent: LessSafeKey,
    to_agent: LessSafeKey,
    /// A key serves one session, so counting cannot repeat a nonce.
    sealed: u64,
}

impl Cipher {
    /// Creates a cipher, or returns `None` unless the key has [`DATA_KEY_LENGTH`] bytes.
    pub fn new(data_key: &[u8]) -> Option<Self> {
        let key = |half| {
            UnboundKey::new(&AES_256_GCM, half)
                .ok()
                .map(LessSafeKey::new)
        };
        let (first, second) = data_key.split_at_checked(DATA_KEY_LENGTH / 2)?;
        Some(Self {
            from_agent: key(first)?,
            to_agent: key(second)?,
            sealed: 0,
        })
    }

    /// Encrypts a payload for the agent.
    pub fn seal(&mut self, plain: &[u8]) -> Bytes {
        self.sealed += 1;
        let mut nonce = [0; NONCE_LEN];
        nonce[4..].copy_from_slice(&self.sealed.to_be_bytes());
        let mut body = plain.to_vec();
        self.to_agent
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut body)
            .expect("sealing fails only for gigabytes");
        [&nonce[..], &body].concat().into()
    }

    /// Decrypts a payload from the agent, or returns `None` if it was not made with this key.
    pub fn open(&self, payload: &[u8]) -> Option<Bytes> {
        let (nonce, body) = payload.split_first_chunk()?;
        let mut body = body.to_vec();
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let length = self
            .from_agent
            .open_in_place(nonce, Aad::empty(), &mut body)
            .ok()?
            .len();
        body.truncate(length);
        Some(body.into())
    }
}
