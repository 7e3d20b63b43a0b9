//! Accepts connections so that slow or idle clients cannot keep a probe out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::Endpoint;

/// Past this, the oldest connection makes room for the newest.
const MAX_CONNECTIONS: usize = 128;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the usual scrape intervals, so that a scraper keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_HEADER_BYTES: usize = 32 * 1024;

pub async fn run(socket: TcpListener, endpoint: Arc<Endpoint>) {
    let mut tasks = JoinSet::new();
    let mut oldest_first = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            // Most likely out of file descriptors, which trying again at once would not cure.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        oldest_first.retain(|connection| !connection.is_finished());
        oldest_first.push_back(tasks.spawn(connection(stream, endpoint.clone())));
        if oldest_first.len() > MAX_CONNECTIONS {
            oldest_first.pop_front().inspect(AbortHandle::abort);
        }
    }
}

async fn connection(stream: TcpStream, endpoint: Arc<Endpoint>) {
    _ = stream.set_nodelay(true);
    let Some(tls) = endpoint.tls() else { return speak_http(stream, &endpoint, &[]).await };
    if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        speak_http(stream, &endpoint, &chain).await;
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    endpoint: &Endpoint,
    chain: &[CertificateDer<'_>],
) {
    let service = hyper::service::service_fn(|request: Request<Incoming>| async move {
        let (status, body) = endpoint.answer(&request.map(drop), chain).await;
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
        Ok::<_, !>(response)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    // A client that breaks off is no concern of the operator's.
    _ = http.serve_connection(TokioIo::new(stream), service).await;
}
