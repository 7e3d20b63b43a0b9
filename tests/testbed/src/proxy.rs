//! Stands between a controller and the real API server, to stage a race or a broken link.

use std::path::PathBuf;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::{AbortHandle, JoinSet};

use crate::cluster::client_for;
use crate::{Cluster, DEADLINE};

pub struct ApiProxy {
    directory: TempDir,
    rules: Arc<Mutex<Rules>>,
    connected: watch::Sender<bool>,
    listener: AbortHandle,
}

#[derive(Default)]
struct Rules {
    holds: Vec<Hold>,
    rewrite_patch: Option<fn(&mut Value)>,
}

struct Hold {
    method: &'static str,
    path: String,
    arrived: oneshot::Sender<Held>,
}

/// A request that goes on to the API server when this is dropped.
pub struct Held {
    _release: oneshot::Sender<()>,
}

impl ApiProxy {
    pub async fn to(cluster: &Cluster) -> Self {
        let upstream = client_for(&cluster.file("controller.kubeconfig")).await;
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let directory = tempfile::tempdir().unwrap();
        let kubeconfig = json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", socket.local_addr().unwrap())}}],
        });
        std::fs::write(directory.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let (rules, connected) = (Arc::default(), watch::Sender::new(true));
        let listener =
            tokio::spawn(accept(socket, upstream, Arc::clone(&rules), connected.subscribe())).abort_handle();
        Self { directory, rules, connected, listener }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.directory.path().join("kubeconfig")
    }

    /// Stops the next such request. The future ends when it has arrived.
    pub fn hold(&self, method: &'static str, path: &str) -> impl Future<Output = Held> + use<> {
        let (arrived, arrival) = oneshot::channel();
        self.rules.lock().holds.push(Hold { method, path: path.into(), arrived });
        async { tokio::time::timeout(DEADLINE, arrival).await.expect("the request never came").unwrap() }
    }

    /// Edits the body of each PATCH.
    pub fn rewrite_bodies(&self, rewrite: fn(&mut Value)) {
        self.rules.lock().rewrite_patch = Some(rewrite);
    }

    /// While not connected, every connection is closed.
    pub fn set_connected(&self, connected: bool) {
        self.connected.send_replace(connected);
    }
}

impl Drop for ApiProxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn accept(
    socket: TcpListener,
    upstream: kube::Client,
    rules: Arc<Mutex<Rules>>,
    connected: watch::Receiver<bool>,
) {
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = socket.accept().await.unwrap();
        let (upstream, rules, mut connected) = (upstream.clone(), rules.clone(), connected.clone());
        connections.spawn(async move {
            let service = hyper::service::service_fn(|request| forward(request, &upstream, &rules));
            tokio::select! {
                biased;
                _ = connected.wait_for(|connected| !connected) => {}
                _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service) => {}
            }
        });
    }
}

async fn forward(
    request: hyper::Request<Incoming>,
    upstream: &kube::Client,
    rules: &Mutex<Rules>,
) -> kube::Result<hyper::Response<Body>> {
    let (mut head, body) = request.into_parts();
    let mut body = body.collect().await.map_err(kube::Error::HyperError)?.to_bytes();
    if let Some(rewrite) = rules.lock().rewrite_patch.filter(|_| head.method == "PATCH") {
        let mut json = serde_json::from_slice(&body).unwrap();
        rewrite(&mut json);
        body = json.to_string().into();
        head.headers.remove("content-length");
    }
    let hold = rules
        .lock()
        .holds
        .extract_if(.., |hold| head.method == hold.method && head.uri.path() == hold.path)
        .next();
    if let Some(hold) = hold {
        let (release, released) = oneshot::channel();
        _ = hold.arrived.send(Held { _release: release });
        _ = released.await;
    }
    head.headers.remove("host");
    upstream.send(hyper::Request::from_parts(head, body.into())).await
}
