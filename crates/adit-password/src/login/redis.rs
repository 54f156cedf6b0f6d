//! Logging in to Redis and Valkey.

use adit_aws::Stream;
use aws_smithy_runtime_api::box_error::BoxError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::server::Login;

/// Returns whether the server accepts the login, over a stream that has TLS already.
pub(super) async fn log_in(mut stream: impl Stream, login: Login<'_>) -> Result<bool, BoxError> {
    stream
        .write_all(auth_command(login.user, login.password).as_bytes())
        .await?;
    let mut reply = Vec::new();
    while !reply.ends_with(b"\n") && reply.len() < 500 {
        reply.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&reply).trim_end() {
        "+OK" => Ok(true),
        // The last is how a cache that has no token yet answers.
        reply
            if [
                "WRONGPASS",
                "invalid password",
                "without any password",
                "no password is set",
            ]
            .iter()
            .any(|sign| reply.contains(sign)) =>
        {
            Ok(false)
        }
        reply => Err(format!("the server answered {reply:?}").into()),
    }
}

/// Encodes Redis's `AUTH` command. Each word is preceded by its length, so it may hold any text.
fn auth_command(user: Option<&str>, password: &str) -> String {
    let words = ["AUTH"].into_iter().chain(user).chain([password]);
    let words: Vec<String> = words
        .map(|word| format!("${}\r\n{word}\r\n", word.len()))
        .collect();
    format!("*{}\r\n{}", words.len(), words.concat())
}
