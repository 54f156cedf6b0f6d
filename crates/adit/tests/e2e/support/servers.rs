//! Small TCP servers to tunnel to, and clients for them.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use super::DEADLINE;
use super::command::Child;
use super::home::Home;

/// Returns the port. Each connection gets a thread.
pub fn serve(handle: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket2::SockRef::from(&listener).listen(1024).unwrap();
    let (port, handle) = (listener.local_addr().unwrap().port(), Arc::new(handle));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = Arc::clone(&handle);
            thread::spawn(move || handle(stream));
        }
    });
    port
}

pub fn echo() -> u16 {
    serve(|stream| drop(std::io::copy(&mut &stream, &mut &stream)))
}

pub fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

pub fn exchange(mut stream: &TcpStream, bytes: &[u8]) -> std::io::Result<()> {
    let mut back = vec![0; bytes.len()];
    thread::scope(|scope| {
        scope.spawn(move || stream.write_all(bytes));
        stream.read_exact(&mut back)
    })?;
    assert!(back == bytes, "other bytes came back");
    Ok(())
}

/// `adit tunnel` to a port of web-1, once it is ready, and its local port.
pub fn tunnel(home: &Home, remote_port: u16, flags: &[&str]) -> (Child, u16) {
    let mut child = home
        .adit(["tunnel", "web-1", "--json", "-L", &remote_port.to_string()])
        .args(flags)
        .spawn();
    let port = local_port(&child.wait_for_lines(1)[0]);
    (child, port)
}

pub fn local_port(line: &str) -> u16 {
    serde_json::from_value(
        serde_json::from_str::<serde_json::Value>(line).unwrap()["local_port"].take(),
    )
    .unwrap()
}
