//! Credentials that die, expire or are replaced while adit runs.

use std::io::Write;
use std::net::TcpStream;

use adit_sandbox::Sandbox;

use crate::credentials::use_files;
use crate::support::aws::{self, WEB_1};
use crate::support::home::Home;
use crate::support::servers::{connect, echo, exchange, tunnel};
use crate::support::terraform::{Core, Workspace};

const ROLE: &str = "arn:aws:iam::123456789012:role/deploy";

/// Gets temporary keys from the sandbox and saves them as the default profile, as a login tool does.
fn log_in(home: &Home, aws: &Sandbox) {
    let port = aws.endpoint().rsplit(':').next().unwrap().parse().unwrap();
    let form = format!(
        "Action=AssumeRoleWithWebIdentity&RoleArn={ROLE}&RoleSessionName=me&WebIdentityToken=t"
    );
    let mut stream = connect(port);
    let length = form.len();
    write!(
        stream,
        "POST / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{form}"
    )
    .unwrap();
    let reply = std::io::read_to_string(stream).unwrap();
    let [id, secret, token] = ["<AccessKeyId>", "<SecretAccessKey>", "<SessionToken>"].map(|tag| {
        let (_, rest) = reply.split_once(tag).unwrap();
        rest.split('<').next().unwrap()
    });
    home.write(
        ".aws/credentials",
        format!(
            "[default]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\naws_session_token = {token}\n"
        ),
    );
}

/// Cuts the session's socket, and checks that the connection survives it.
fn force_a_resume(aws: &Sandbox, connection: &TcpStream) {
    aws.cut_sockets();
    exchange(connection, b"after the cut").unwrap();
}

#[test]
fn dead_keys_are_a_credentials_error_after_one_more_try() {
    let (mut home, aws) = aws::start();
    home.set_env("AWS_ACCESS_KEY_ID", "DELETED");
    home.adit(["exec", WEB_1, "--", "true"])
        .run()
        .exits_with(255)
        .says("AWS does not accept the credentials")
        .says("never started");
    assert!(aws.count("ssm:StartSession") > 1);
}

#[test]
fn dead_keys_fail_a_plan_with_a_tunnel() {
    let (mut home, _aws) = aws::start();
    home.set_env("AWS_ACCESS_KEY_ID", "DELETED");
    let tunnel = format!(
        "ephemeral \"adit_tunnel\" \"it\" {{\ntarget = \"{WEB_1}\"\nremote_port = {}\n}}",
        echo()
    );
    Workspace::new(&home, Core::Terraform, &tunnel)
        .plan()
        .exits_with(1)
        .says("AWS does not accept the credentials");
}

#[test]
fn a_resume_rereads_a_keys_file_that_was_replaced() {
    let (mut home, aws) = aws::start();
    use_files(&mut home, &aws);
    log_in(&home, &aws);
    let (_tunnel, port) = tunnel(&home, echo(), &[]);
    let connection = connect(port);
    exchange(&connection, b"before").unwrap();
    aws.expire_credentials();
    log_in(&home, &aws);
    force_a_resume(&aws, &connection);
    assert_eq!(aws.count("ssm:StartSession"), 1);
}
