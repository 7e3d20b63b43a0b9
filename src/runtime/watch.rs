//! A watch that outlasts any failure, and reports its health.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::api::{Error, call};
use super::connection::{CONNECT_TIMEOUT, LONGEST_SILENCE, WATCH_SECONDS};
use super::decode::Decoded;
use super::health::{Health, Part};
use crate::backoff::Backoff;

/// A page is held in memory whole, before it is pruned.
const PAGE_SIZE: u32 = 100;
/// Long enough for a failing request to return its error.
const HEALTH_CHECK_INTERVAL: Duration = CONNECT_TIMEOUT.saturating_mul(2);

pub trait Watched:
    kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static
{
}

impl<K: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static>
    Watched for K
{
}

pub struct Watch<K> {
    events: BoxStream<'static, watcher::Result<Event<Decoded<K>>>>,
    health: Health,
    part: Part,
    is_listing: bool,
    failures: u32,
    backoff: Backoff,
    paused_until: Option<Instant>,
    /// When the API server last accepted a list or watch request, or sent an event.
    last_response: Arc<Mutex<Instant>>,
    last_failure: Instant,
    next_health_check: Instant,
}

impl<K: Watched> Watch<K> {
    pub fn new(client: kube::Client, health: Health, part: Part) -> Self {
        health.expect(part);
        let last_response = Arc::new(Mutex::new(Instant::now()));
        Self {
            events: watcher(
                kube::Api::all(record_responses(client, last_response.clone())),
                watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS),
            )
            .boxed(),
            health,
            part,
            is_listing: true,
            failures: 0,
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(8)),
            paused_until: None,
            last_response,
            last_failure: Instant::now(),
            next_health_check: Instant::now() + HEALTH_CHECK_INTERVAL,
        }
    }

    /// Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> Event<Decoded<K>> {
        loop {
            if let Some(until) = self.paused_until {
                sleep_until(until).await;
                self.paused_until = None;
            }
            match timeout_at(self.next_health_check, self.events.next()).await.ok().flatten() {
                Some(Ok(event)) => {
                    // `Init` precedes the list request.
                    if !matches!(event, Event::Init) {
                        *self.last_response.lock() = Instant::now();
                    }
                    self.is_listing = matches!(event, Event::Init | Event::InitApply(_));
                    self.worked();
                    return event;
                }
                Some(Err(error)) => self.failed(error),
                None => self.check_health(),
            }
        }
    }

    /// kube's watcher reports neither a watch that resumes nor one that times out. A working API server
    /// accepts a new watch request every `WATCH_SECONDS`.
    fn check_health(&mut self) {
        self.next_health_check = Instant::now() + HEALTH_CHECK_INTERVAL;
        let last_response = *self.last_response.lock();
        if last_response.elapsed() > LONGEST_SILENCE && self.last_failure.elapsed() > LONGEST_SILENCE {
            self.health.report(self.part, Some(Error::TimedOut(LONGEST_SILENCE).to_string()));
        } else if last_response > self.last_failure {
            self.worked();
        }
    }

    fn worked(&mut self) {
        if !self.is_listing {
            if std::mem::take(&mut self.failures) > 0 {
                self.backoff.reset();
            }
            self.health.report(self.part, None);
        }
    }

    fn failed(&mut self, error: watcher::Error) {
        use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
        self.failures += 1;
        self.last_failure = Instant::now();
        let retry_at = self.last_failure + self.backoff.next_wait();
        self.paused_until = Some(retry_at);
        self.next_health_check = retry_at + HEALTH_CHECK_INTERVAL;
        // A single one is routine: an API server restarted, or the version has expired.
        if self.failures > 1 {
            let trouble = match error {
                InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => {
                    Error::from(cause).to_string()
                }
                other => other.to_string(),
            };
            self.health.report(self.part, Some(trouble));
        }
    }
}

/// Returns a client that sets `last_response` on each successful response.
fn record_responses(client: kube::Client, last_response: Arc<Mutex<Instant>>) -> kube::Client {
    let send = move |request| {
        let client = client.clone();
        let last_response = last_response.clone();
        async move {
            let response = client.send(request).await?;
            if response.status().is_success() {
                *last_response.lock() = Instant::now();
            }
            Ok::<_, kube::Error>(response)
        }
    };
    kube::Client::new(tower::service_fn(send), "default")
}

/// Lists once, with no watch after it. Returns the errors of the objects that could not be decoded.
pub async fn list<K: Watched>(client: kube::Client, mut take: impl FnMut(K)) -> Result<Vec<String>, Error> {
    let api = kube::Api::<Decoded<K>>::all(client);
    let mut params = kube::api::ListParams::default().limit(PAGE_SIZE);
    let mut decode_errors = Vec::new();
    loop {
        let page = call(api.list(&params)).await?;
        for item in page.items {
            match item.object {
                Ok(object) => take(object),
                Err(error) => decode_errors.push(error),
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(decode_errors);
        }
    }
}

/// Versions of one object are numbers that grow. Should they not be, the last to arrive counts.
pub fn is_older(version: &str, other: &str) -> bool {
    matches!((version.parse::<u64>(), other.parse::<u64>()), (Ok(version), Ok(other)) if version < other)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use hyper::{Request, Response};
    use k8s_openapi::api::core::v1::Node;
    use kube::client::Body;
    use tokio::time::sleep;

    use super::*;
    use crate::metrics::Registry;

    /// Has no Nodes, and responds to nothing while `is_silent` is set.
    fn build_client(is_silent: Arc<AtomicBool>) -> kube::Client {
        let respond = move |request: Request<Body>| {
            let is_silent = is_silent.clone();
            async move {
                let mut body = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
                if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
                    sleep(Duration::from_secs(WATCH_SECONDS.into())).await;
                    body = "";
                }
                if is_silent.load(Ordering::Relaxed) {
                    std::future::pending::<()>().await;
                }
                Ok::<_, !>(Response::new(Body::from(body.as_bytes().to_vec())))
            }
        };
        kube::Client::new(tower::service_fn(respond), "default")
    }

    #[tokio::test(start_paused = true)]
    async fn silent_api_server_fails_the_dependency_until_it_responds() {
        let health = Health::register(&Registry::default()).unwrap();
        let is_silent = Arc::new(AtomicBool::new(false));
        let mut watch = Watch::<Node>::new(build_client(is_silent.clone()), health.clone(), Part::Watch);
        tokio::spawn(async move {
            loop {
                watch.next().await;
            }
        });
        for (silence, expected) in [(false, &[][..]), (true, &["watch"]), (false, &[])] {
            is_silent.store(silence, Ordering::Relaxed);
            sleep(Duration::from_secs(90)).await;
            for _ in 0..100 {
                assert_eq!(health.not_ready(), expected);
                sleep(Duration::from_secs(3)).await;
            }
        }
    }
}
