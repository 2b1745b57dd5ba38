//! Accepts connections, with TLS if there is a certificate, and closes those that are too slow.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service;

use super::header_timer::HeaderTimer;
use crate::base::limits::{CONNECTIONS, KIB};
use crate::base::problem::{During, Problem, Result};
use crate::base::text;
use crate::os::sockets;

const HEADER_BYTES: usize = 64 * KIB;
/// A client that reads nothing of a reply for this long is disconnected.
const LONGEST_UNREAD: Duration = Duration::from_secs(60);
/// The pause after a failed accept, which would otherwise spin while no file descriptor is free.
const AFTER_A_FAILURE: Duration = Duration::from_millis(100);

pub fn tls(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let read = |path: &Path| {
        let bytes = std::fs::read(path).during(format_args!("cannot read {}", path.display()))?;
        Ok::<_, Problem>(text::decode(&bytes).unwrap_or_default())
    };
    let lacks = |path: &Path, what: &str| {
        Problem::new(format!("{} has no {what}", path.display()))
            .hint("give a PEM file, whose key has no passphrase")
    };
    let chain = CertificateDer::pem_slice_iter(read(certificate)?.as_bytes())
        .collect::<Result<Vec<_>, _>>();
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| lacks(certificate, "certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| lacks(key, "private key"))?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().during("cannot set up TLS")?;
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.during("--tls-key does not go with --tls-cert")?).into())
}

#[derive(Clone)]
pub struct Connections {
    pub routes: Router,
    pub tls: Option<TlsAcceptor>,
    /// The time allowed for a TLS handshake, and again for a request's headers.
    pub patience: Duration,
    /// How long a connection may be idle between requests.
    pub keep_alive_time: Duration,
    /// Once this is cancelled, each connection closes after answering its current request.
    pub draining: CancellationToken,
    pub open: TaskTracker,
}

impl Connections {
    /// Accepts connections until draining begins, and then closes the port.
    pub async fn accept(&self, listener: TcpListener) {
        while let Some(accepted) = self.draining.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) if self.open.len() < CONNECTIONS => {
                    drop(self.open.spawn(self.clone().greet(stream)))
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("Cannot accept a connection: {error}");
                    sleep(AFTER_A_FAILURE).await;
                }
            }
        }
    }

    async fn greet(self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        sockets::limit_unread_time(&stream, LONGEST_UNREAD);
        let Some(tls) = &self.tls else { return Box::pin(self.serve(stream)).await };
        if let Ok(Ok(stream)) = Box::pin(timeout(self.patience, tls.accept(stream))).await {
            Box::pin(self.serve(stream)).await;
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        let has_input = Arc::new(AtomicBool::new(false));
        let timer = HeaderTimer {
            has_input: has_input.clone(),
            patience: self.patience,
            open_connections: self.open.clone(),
        };
        let stream = InspectReader::new(stream, move |_| has_input.store(true, Ordering::Relaxed));
        let mut connection = std::pin::pin!(
            http1::Builder::new()
                .timer(timer)
                .header_read_timeout(self.keep_alive_time)
                .max_buf_size(HEADER_BYTES)
                .serve_connection(
                    TokioIo::new(stream),
                    service_fn(|request| self.routes.clone().call(request))
                )
        );
        if self.draining.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
