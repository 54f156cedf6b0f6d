//! Reading a file from the instance into memory.

use std::io::Read;

use adit_core::{Cause, Error, Result};
use aws_lc_rs::cipher::{AES_256, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey};
use aws_lc_rs::digest::{SHA256, digest};

use super::local::locally;
use super::perform::packing_of;
use super::step::unpack;
use super::{FileOp, Packing, RemotePath, Secrecy, exchange, sha256};
use crate::Host;
use crate::runner::Lease;

/// The length of the SHA-256 that follows each file.
const DIGEST_LENGTH: usize = 64;

/// Reads a whole file of at most `limit` bytes, which is given the rest of the host's wait to appear.
///
/// Plain content passes through the session's output, which AWS may log. Secret content is encrypted
/// first, under a key that is made for this read and travels in the session's input.
pub async fn read(host: &Host, path: &RemotePath, limit: u64, secrecy: Secrecy) -> Result<Vec<u8>> {
    let mut retries = host.wait.retries(host.context());
    loop {
        let mut lease = Lease::new(host).await?;
        let outcome = match secrecy {
            Secrecy::Plain => read_plain(&mut lease, path, limit).await,
            Secrecy::Secret => read_encrypted(&mut lease, path, limit).await,
        };
        drop(lease);
        match outcome {
            Err(error) if error.cause() == Some(Cause::NoSuchFile) => {
                retries.pause(&format!("{path} to appear"), error).await?
            }
            outcome => return outcome,
        }
    }
}

async fn read_plain(lease: &mut Lease, path: &RemotePath, limit: u64) -> Result<Vec<u8>> {
    let packing = packing_of(lease);
    let (operation, max_output) = plain_read(path, limit, packing);
    let printed = exchange(lease, operation, &[], max_output).await?;
    content_of(printed, packing, path, limit).await
}

/// Returns the operation that reads a file of at most `limit` bytes, and the most that it prints.
pub(super) fn plain_read(path: &RemotePath, limit: u64, packing: Packing) -> (FileOp, u64) {
    let operation = FileOp::Read {
        path: path.clone(),
        limit,
        packing,
    };
    (operation, limit + limit / 100)
}

/// Returns the content in what a [`plain_read`] has printed.
pub(super) async fn content_of(
    printed: Vec<u8>,
    packing: Packing,
    path: &RemotePath,
    limit: u64,
) -> Result<Vec<u8>> {
    let content = locally(move |_| {
        let mut stream = Vec::new();
        unpack(printed, packing, limit + DIGEST_LENGTH as u64).read_to_end(&mut stream)?;
        Ok(verified(&stream).map(<[u8]>::to_vec))
    });
    content.await.map_err(damaged)?.ok_or_else(|| changed(path))
}

/// The digest that proves the content whole is inside the encryption.
async fn read_encrypted(lease: &mut Lease, path: &RemotePath, limit: u64) -> Result<Vec<u8>> {
    let key = crate::random_hex(32);
    let operation = FileOp::ReadEncrypted {
        path: path.clone(),
        limit,
        key: key.clone(),
    };
    let sealed = exchange(lease, operation, &[], limit).await?;
    decrypt(sealed, &key).ok_or_else(|| changed(path))
}

/// Explains an error in unpacking what the instance has printed.
pub(super) fn damaged(error: Error) -> Error {
    error.context("the instance's data is damaged")
}

/// Returns the content before the digest that ends `stream`, if they match.
fn verified(stream: &[u8]) -> Option<&[u8]> {
    let (content, digest) = stream.split_last_chunk::<DIGEST_LENGTH>()?;
    (sha256(content).ok()?.as_bytes() == digest).then_some(content)
}

pub(super) fn changed(path: &RemotePath) -> Error {
    Error::failed(format!("{path} changed while it was being read"))
        .hint("Copy it on the instance first, and fetch that copy.")
}

/// Decrypts OpenSSL's `Salted__` format, with its one-round key derivation.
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
