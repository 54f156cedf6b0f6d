//! The process's life as a plugin: the handshake line, Terraform's connection, signals and the exit.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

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
        let parent = parent_id();
        // Ctrl-C reaches the whole process group. Dying of it would leave the work in flight unrecorded.
        let _ignored = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;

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
                _ = terminate.recv() => server.provider.stop(),
                _ = hangup.recv() => server.provider.stop(),
                _ = parent_check.tick() => if parent_id() != parent { break },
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
    Unix {
        socket: UnixListener,
        _folder: TempDir,
    },
    Tcp(TcpListener),
}

impl Listener {
    /// Listens on a socket, and returns its address for the handshake line.
    ///
    /// A socket's path holds about 100 bytes, which a CI job's TMPDIR often exceeds. Where no
    /// folder serves, a port does, provided that TLS guards it.
    async fn bind(has_tls: bool) -> io::Result<(Self, String)> {
        let in_folder = |parent: PathBuf| -> io::Result<_> {
            let folder = tempfile::Builder::new()
                .prefix("adit-")
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir_in(parent)?;
            let path = folder.path().join("s");
            let address = path
                .to_str()
                .filter(|path| !path.contains(['|', '\n']))
                .ok_or(io::ErrorKind::InvalidFilename)?;
            Ok((
                Self::Unix {
                    socket: UnixListener::bind(&path)?,
                    _folder: folder,
                },
                format!("unix|{address}"),
            ))
        };
        let preferred =
            env::var_os("PLUGIN_UNIX_SOCKET_DIR").map_or_else(env::temp_dir, PathBuf::from);
        match in_folder(preferred).or_else(|_| in_folder("/tmp".into())) {
            Err(_) if has_tls => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
                let address = format!("tcp|{}", listener.local_addr()?);
                Ok((Self::Tcp(listener), address))
            }
            outcome => outcome,
        }
    }

    async fn accept(&self) -> io::Result<Either<tokio::net::UnixStream, tokio::net::TcpStream>> {
        match self {
            Self::Unix { socket, .. } => Ok(Either::Left(socket.accept().await?.0)),
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Either::Right(stream))
            }
        }
    }
}
