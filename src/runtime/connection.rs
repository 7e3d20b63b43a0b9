//! A client of the API server that outlasts a change of its credentials, and counts its requests under
//! client-go's names.

use std::time::Duration;

use hyper::{Request, Response, StatusCode};
use kube::client::Body;
use kube::{Client, Config};
use prometheus::{DEFAULT_BUCKETS, HistogramVec, IntCounterVec};
use secrecy::SecretString;
use tokio::sync::watch;

use super::api::Error;
use super::reload::{Reloads, Subject};
use crate::config::Report;
use crate::config::kubeconfig::Source;
use crate::metrics::Registry;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// A host that loses power closes no connection. So each watch ends after this long, and silence for
/// longer means that the peer is gone.
pub const WATCH_SECONDS: u32 = 30;
pub const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);

#[derive(Clone)]
pub struct Metrics {
    requests: IntCounterVec,
    duration: HistogramVec,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            requests: registry.counters(
                "rest_client_requests_total",
                "Requests sent to the API server.",
                &["code", "host", "method"],
            )?,
            duration: registry.histograms(
                "rest_client_request_duration_seconds",
                "Time until the API server began to answer.",
                &["host", "verb"],
                DEFAULT_BUCKETS,
            )?,
        })
    }

    async fn count(
        self,
        client: Client,
        host: String,
        request: Request<Body>,
    ) -> kube::Result<Response<Body>> {
        let method = request.method().clone();
        let timer = self.duration.with_label_values(&[&host, method.as_str()]).start_timer();
        let outcome = client.send(request).await;
        timer.observe_duration();
        let status = outcome.as_ref().ok().map(Response::status);
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        self.requests.with_label_values(&[code, &host, method.as_str()]).inc();
        outcome
    }
}

#[derive(Clone)]
pub struct Connection {
    configs: watch::Receiver<Config>,
    /// Replaces the credentials in each version of the config.
    token: Option<SecretString>,
    metrics: Metrics,
}

impl Connection {
    /// `None` if `report` has an error. kube itself follows a pod's token and authority.
    pub fn follow(source: Source, reloads: &Reloads, metrics: Metrics, report: &mut Report) -> Option<Self> {
        if source.path.is_none() {
            return Some(Self::fixed(source.read(report)?, metrics));
        }
        Some(Self {
            configs: reloads.follow(Subject::Kubeconfig, report, move |report| source.read(report))?,
            token: None,
            metrics,
        })
    }

    pub fn fixed(config: Config, metrics: Metrics) -> Self {
        Self { configs: watch::channel(config).1, token: None, metrics }
    }

    /// The same API server, as the bearer of `token`.
    pub fn with_token(&self, token: String) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    pub fn client(&self) -> Result<Client, Error> {
        let Self { mut configs, token, metrics } = self.clone();
        let mut current = connect(configs.borrow_and_update().clone(), token.clone())?;
        let send = move |request| {
            if configs.has_changed().unwrap_or_default() {
                match connect(configs.borrow_and_update().clone(), token.clone()) {
                    Ok(renewed) => current = renewed,
                    Err(error) => tracing::error!(%error, "keeping the kubeconfig in use"),
                }
            }
            let (client, host) = current.clone();
            metrics.clone().count(client, host, request)
        };
        Ok(Client::new(tower::service_fn(send), "default"))
    }
}

/// With the value of the `host` label.
fn connect(mut config: Config, token: Option<SecretString>) -> Result<(Client, String), Error> {
    if token.is_some() {
        config.auth_info = kube::config::AuthInfo { token, ..Default::default() };
    }
    // A retry inside the library would be a write that the fence has not seen.
    config.default_retry = false;
    (config.connect_timeout, config.read_timeout) = (Some(CONNECT_TIMEOUT), Some(LONGEST_SILENCE));
    config.reset_reader_on_write = true;
    let user_agent = format!("{}/{}", crate::NAME, crate::VERSION).parse();
    config.headers.extend(user_agent.map(|value| (hyper::header::USER_AGENT, value)));
    let host = address(&config);
    Ok((Client::try_from(config).map_err(Error::Credentials)?, host))
}

/// The host and port, without any password that the URL holds.
pub fn address(config: &Config) -> String {
    let host = config.cluster_url.host().unwrap_or_default();
    config.cluster_url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}
