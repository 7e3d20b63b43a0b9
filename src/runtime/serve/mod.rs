//! Health and metrics, over HTTPS as upstream serves them, and if asked, over plain HTTP.

mod access;
mod certificate;
mod client_certificate;
mod listener;
mod memo;

use std::net::{Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use hyper::{Request, StatusCode};
use rustls::pki_types::CertificateDer;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use access::Access;
use certificate::{Material, SelfSignedCache};

use super::connection::Connection;
use super::health::Health;
use super::reload::{Reloads, Subject};
use crate::config::Report;
use crate::config::flags::{ServingFlags, given};
use crate::metrics::Registry;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot listen on {address}: {source}; stop any other cloud controller on this node, or change --bind-address, \
     --secure-port or --metrics-bind-address"
)]
pub struct BindError {
    address: SocketAddr,
    source: std::io::Error,
}

#[derive(Clone)]
pub struct Site {
    pub registry: Registry,
    pub health: Health,
}

/// What sets the HTTPS listener apart.
pub struct Secured {
    material: watch::Receiver<Material>,
    access: Access,
}

impl Secured {
    /// `None` if HTTPS is turned off, or if `report` has an error. Contacts nothing. `follow` opens the
    /// kubeconfig that a flag names.
    pub fn read(
        flags: &ServingFlags,
        main: Option<&Connection>,
        follow: impl Fn(&'static str, &Path, &mut Report) -> Option<Connection>,
        reloads: &Reloads,
        report: &mut Report,
    ) -> Option<Self> {
        let owned = Some(flags).filter(|flags| flags.secure_port != 0)?.clone();
        let cache = SelfSignedCache::default();
        let material =
            reloads.follow(Subject::Serving, report, move |report| Material::read(&owned, &cache, report));
        let mut reviewer = |flag, path| match given(path) {
            Some(path) => {
                follow(flag, path, report)?.client().map_err(|error| report.error(flag, error)).ok()
            }
            // Its errors are told where it is first used.
            None => main?.client().ok(),
        };
        let authentication = reviewer("--authentication-kubeconfig", &flags.authentication_kubeconfig);
        let authorization = reviewer("--authorization-kubeconfig", &flags.authorization_kubeconfig);
        let material = material?;
        Some(Self {
            access: Access::new(flags.clone(), material.clone(), authentication?, authorization?),
            material,
        })
    }
}

/// Binds the listeners. The future serves them for ever.
pub async fn bind(
    flags: &ServingFlags,
    site: Site,
    secured: Option<Secured>,
) -> Result<impl Future<Output = ()> + use<>, BindError> {
    let https =
        secured.map(|secured| (SocketAddr::new(flags.bind_address, flags.secure_port), Some(secured)));
    let plain = flags.metrics_bind_address.map(|address| (address, None));
    let mut listeners = Vec::new();
    for (address, secured) in https.into_iter().chain(plain) {
        let socket = listen(address).await.map_err(|source| BindError { address, source })?;
        let scheme = if secured.is_some() { "https" } else { "http" };
        tracing::info!(
            url = format!("{scheme}://{}", socket.local_addr().unwrap_or(address)),
            "serving health and metrics"
        );
        listeners.push(listener::run(socket, Arc::new(Endpoint { site: site.clone(), secured })));
    }
    Ok(join_all(listeners).map(drop))
}

/// As in Go, 0.0.0.0 means both families, which is how upstream's default serves an IPv6 cluster.
async fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let both = SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), address.port());
    let candidates = if address.ip().is_unspecified() { vec![both, address] } else { vec![address] };
    TcpListener::bind(candidates.as_slice()).await
}

struct Endpoint {
    site: Site,
    secured: Option<Secured>,
}

impl Endpoint {
    fn tls(&self) -> Option<TlsAcceptor> {
        Some(self.secured.as_ref()?.material.borrow().tls.clone().into())
    }

    async fn answer(&self, request: &Request<()>, chain: &[CertificateDer<'_>]) -> (StatusCode, String) {
        let refusal = |status: StatusCode| (status, format!("{status}\n"));
        if let Some(secured) = &self.secured
            && let Err(status) = secured.access.check(request, chain).await
        {
            let (status, mut text) = refusal(status);
            if status == StatusCode::FORBIDDEN {
                text += "The caller needs a role that may get this path, such as system:monitoring.\n";
            }
            return (status, text);
        }
        match request.uri().path() {
            // A restart cures neither the cloud nor the API server, and a bug ends the process.
            // So liveness is only that the runtime still answers.
            "/healthz" | "/livez" => (StatusCode::OK, "ok".into()),
            "/readyz" => match self.site.health.not_ready().join(", ") {
                parts if parts.is_empty() => (StatusCode::OK, "ok".into()),
                parts => (StatusCode::SERVICE_UNAVAILABLE, format!("not working: {parts}\n")),
            },
            "/metrics" => self
                .site
                .registry
                .render()
                .map_or_else(|_| refusal(StatusCode::INTERNAL_SERVER_ERROR), |text| (StatusCode::OK, text)),
            _ => refusal(StatusCode::NOT_FOUND),
        }
    }
}
