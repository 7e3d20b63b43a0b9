//! Does for one server what Neutron's metadata proxy does: tells the real Nova who is asking.

use std::process::Command;

use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use uuid::Uuid;

use crate::{Tenant, http_client, run};

const NOVA: &str = "http://127.0.0.1:8775";

/// Stops answering when dropped.
pub struct MetadataProxy {
    pub url: String,
    listener: AbortHandle,
}

impl MetadataProxy {
    pub async fn start(owner: &Tenant, server: Uuid) -> Self {
        let sign = r#"printf %s "$0" | openssl dgst -sha256 -hmac lab -r"#;
        let signature = run(Command::new("bash").args(["-c", sign, &server.to_string()]));
        let headers = [
            ("x-instance-id", server.to_string()),
            ("x-instance-id-signature", signature[..64].to_owned()),
            ("x-tenant-id", owner.project.clone()),
            ("x-forwarded-for", "127.0.0.1".into()),
        ];
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let listener = tokio::spawn(async move {
            let forward = |request: hyper::Request<_>| {
                let request = http_client().get(format!("{NOVA}{}", request.uri().path()));
                let request =
                    headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
                async { request.send().await.map(hyper::Response::<reqwest::Body>::from) }
            };
            while let Ok((stream, _)) = socket.accept().await {
                let mut http = hyper::server::conn::http1::Builder::new();
                _ = http
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), hyper::service::service_fn(forward))
                    .await;
            }
        });
        Self { url, listener: listener.abort_handle() }
    }
}

impl Drop for MetadataProxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}
