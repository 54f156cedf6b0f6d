//! Reading a file so that the session's output, which AWS may log, holds only ciphertext.

use adit_core::Result;
use aws_lc_rs::cipher::{AES_256, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey};
use aws_lc_rs::digest::{SHA256, digest};

use super::RemotePath;
use super::download::{at_most, changed, verified};
use super::script::Script;
use crate::{Host, Wait};

const NO_OPENSSL: &str =
    "the instance lacks openssl, without which the content would be readable in the session's log";
/// Without -pbkdf2, which OpenSSL 1.0 lacks and a random key does not need. Newer ones warn of that.
const ENCRYPT: &str = "| ADIT_KEY=$key openssl enc -aes-256-cbc -md sha256 -pass env:ADIT_KEY 2>/dev/null || fail 'openssl could not encrypt'";

impl Host {
    /// Like [`read_file`](Self::read_file), under a key that is made for this read and travels in
    /// the session's input. The digest that proves the content whole is inside the encryption.
    pub async fn read_secret_file(
        &self,
        path: &RemotePath,
        limit: u64,
        wait: Wait,
    ) -> Result<Vec<u8>> {
        let read = || async {
            let key = crate::random_hex(32);
            let script = Script::new("read, encrypted,", path, &["sha256sum", "tee", "stat"])
                .call(
                    "command -v openssl >/dev/null || fail",
                    &[NO_OPENSSL.as_bytes()],
                )
                .call(&format!("key={key}; readable"), &[path.as_bytes()]);
            let script = at_most(script, path, limit).call(&format!("get \"$1\" {ENCRYPT}"), &[]);
            decrypt(script.most_output(limit).run(self).await?, &key).ok_or_else(|| changed(path))
        };
        self.until_it_appears(path, wait, read).await
    }
}

/// OpenSSL's `Salted__` format, with its one-round key derivation.
fn decrypt(mut sealed: Vec<u8>, password: &str) -> Option<Vec<u8>> {
    let (header, body) = sealed.split_at_mut_checked(16)?;
    let seed = [password.as_bytes(), header.strip_prefix(b"Salted__")?].concat();
    let key = digest(&SHA256, &seed);
    let iv = digest(&SHA256, &[key.as_ref(), &seed].concat());
    let context = DecryptionContext::Iv128(iv.as_ref()[..16].try_into().ok()?);
    let key =
        PaddedBlockDecryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_256, key.as_ref()).ok()?)
            .ok()?;
    verified(key.decrypt(body, context).ok()?).map(<[u8]>::to_vec)
}
