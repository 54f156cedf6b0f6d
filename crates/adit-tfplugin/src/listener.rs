//! The process's life as a plugin: the handshake line, Terraform's connection, signals and the exit.

use std::convert::Infallible;
use std::env;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::os::{PrivateSocket, Signals, orphan_detector};
use crate::{Provider, Server, grpc, tls};

const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// The time that the reply to Shutdown is given to leave, if Terraform does not hang up first.
const SHUTDOWN_DELAY: Duration = Duration::from_millis(200);

/// Returns whether Terraform started this process as a provider.
pub fn is_plugin_launch() -> bool {
    env::var("TF_PLUGIN_MAGIC_COOKIE").is_ok_and(|cookie| cookie == COOKIE)
}

impl<P: Provider> Server<P> {
    /// Serves until Terraform says to stop, hangs up or dies, and cleans up in each case.
    pub async fn serve(self) -> io::Result<()> {
        let server = Arc::new(self);
        let is_orphaned = orphan_detector();
        // Ctrl-C reaches the whole process group. Dying of it would leave the work in flight unrecorded.
        let mut signals = Signals::listen()?;

        let client = env::var("PLUGIN_CLIENT_CERT")
            .ok()
            .filter(|pem| !pem.is_empty());
        let (tls, certificate) = client
            .map(|pem| tls::acceptor(&pem))
            .transpose()
            .map_err(io::Error::other)?
            .unzip();
        let (listener, address) = Listener::bind(tls.is_some()).await?;
        writeln!(
            io::stdout(),
            "1|6|{address}|grpc|{}",
            STANDARD_NO_PAD.encode(certificate.as_deref().unwrap_or_default())
        )?;

        let done = CancellationToken::new();
        let hung_up = CancellationToken::new();
        let mut parent_check = tokio::time::interval(Duration::from_millis(500));
        let shutting_down = async {
            done.cancelled().await;
            tokio::time::sleep(SHUTDOWN_DELAY).await;
        };
        let mut shutting_down = std::pin::pin!(shutting_down);
        loop {
            tokio::select! {
                Ok(stream) = listener.accept() => {
                    let server = Arc::clone(&server);
                    tokio::spawn(connection(server, stream, tls.clone(), done.clone(), hung_up.clone()));
                }
                () = signals.stop() => server.provider.stop(),
                _ = parent_check.tick() => if is_orphaned() { break },
                () = hung_up.cancelled() => break,
                () = &mut shutting_down => break,
            }
        }
        server.shutdown().await;
        Ok(())
    }
}

async fn connection<P: Provider, S>(
    server: Arc<Server<P>>,
    stream: S,
    tls: Option<TlsAcceptor>,
    done: CancellationToken,
    hung_up: CancellationToken,
) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let stream = match tls {
        Some(tls) => Either::Left(tls.accept(stream).await?),
        None => Either::Right(stream),
    };
    // Only now is it known to be Terraform, whose hanging up is the end.
    let _on_exit = hung_up.drop_guard();
    let service = hyper::service::service_fn(move |request| {
        let server = Arc::clone(&server);
        let done = done.clone();
        async move { Ok::<_, Infallible>(grpc::route(&server, request, &done).await) }
    });
    let mut http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    http.max_concurrent_streams(None)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

enum Listener {
    Private(PrivateSocket),
    Tcp(TcpListener),
}

impl Listener {
    /// Listens, and returns the address for the handshake line. Where there can be no socket, a port
    /// serves, provided that TLS guards it.
    async fn bind(has_tls: bool) -> io::Result<(Self, String)> {
        match PrivateSocket::bind() {
            Err(_) if has_tls => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
                let address = format!("tcp|{}", listener.local_addr()?);
                Ok((Self::Tcp(listener), address))
            }
            outcome => outcome.map(|(socket, address)| (Self::Private(socket), address)),
        }
    }

    async fn accept(&self) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        match self {
            Self::Private(socket) => Ok(Either::Left(socket.accept().await?)),
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Either::Right(stream))
            }
        }
    }
}
