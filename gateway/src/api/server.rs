//! Accepts the API's connections, a bounded number of them, with TLS where it is due.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::access::Access;
use super::certificate;
use crate::config::{ConfigFile, Field};
use crate::supervisor::{Gateway, explain_bind};

/// A quarter of the usual limit on open files, so that the API can't take the data path's sockets.
/// More callers wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;
/// For the TLS handshake, for each request's headers, and for a caller that stops reading.
const PATIENCE: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    access: Access,
}

impl Server {
    /// Takes the port and prepares the tokens. Needs a tokio runtime, but no gateway yet.
    pub async fn bind(file: &ConfigFile) -> anyhow::Result<Self> {
        let address = file.config.api.listen.0;
        let listener = TcpListener::bind(address).await.map_err(|error| {
            file.locate(&Field::top("api").key("listen").problem(explain_bind("TCP", address, &error)))
        })?;
        // Accepted sockets inherit it.
        socket2::SockRef::from(&listener).set_tcp_user_timeout(Some(PATIENCE))?;
        let access = Access::prepare(file)?;
        let tls =
            if file.config.api.is_on_loopback() { None } else { Some(certificate::acceptor(file).await?) };
        Ok(Self { listener, tls, access })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().expect("the listener is bound")
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address())
    }

    /// Serves until dropped. The routes in `extra` get the same access rules as the rest.
    pub async fn serve(self, gateway: Gateway, extra: Router) {
        let router = super::router(gateway, Arc::new(self.access), extra);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(greet(stream, self.tls.clone(), router.clone()))),
                    Err(_) => sleep(ACCEPT_RETRY).await,
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return answer(stream, router).await };
    if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
        answer(stream, router).await;
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    if let Err(error) = connection.await {
        tracing::debug!("an API connection ended: {error}");
    }
}
