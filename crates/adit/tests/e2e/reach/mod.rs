//! Reaching a VPC by name: the proxy, named destinations, `adit connect`, targets and containers.

mod connect;
mod containers;
mod destinations;
mod kubernetes;
mod moto;
pub mod policies;
mod proxy;
mod targets;
mod tokens;

use std::io::{BufRead, BufReader, Write};

use adit_sandbox::{Database, DatabaseKind, Sandbox};
use serde_json::Value;

use crate::support::command::{Child, Command};
use crate::support::servers::{local_port, serve};

/// Adds a database or cache whose server is this loopback port.
fn add_server(aws: &Sandbox, name: &str, kind: DatabaseKind, port: u16) {
    let engine = match kind {
        DatabaseKind::CacheGroup => "valkey",
        _ => "postgres",
    };
    let database = Database::new(kind, engine, "master", "a-password");
    aws.add_database(name, Database { port, ..database });
}

/// Starts an `adit tunnel`, and returns it with its first port and line of JSON once it is ready.
fn ready(tunnel: Command) -> (Child, u16, Value) {
    let mut child = tunnel.arg("--json").spawn();
    let line = child.wait_for_lines(1).remove(0);
    (
        child,
        local_port(&line),
        serde_json::from_str(&line).unwrap(),
    )
}

/// Starts an HTTP server that answers with the head of the request.
fn web_server() -> u16 {
    serve(|mut stream| {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let body = head.join("\n");
        let length = body.len();
        let _ = write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}"
        );
    })
}
