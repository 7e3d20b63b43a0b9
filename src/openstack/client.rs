//! A request to a service, through login, gate, negotiation and retry.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, IF_MATCH};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::Metrics;
use super::balancer_lists::Crowds;
use super::error::{Error, Service};
use super::gate::Gate;
use super::http::{Call, Http, Reply, SetupError};
use super::microversion::Microversion;
use super::session::{Scope, Session};
use super::tokens::Tokens;
use crate::backoff::Backoff;
use crate::config::CloudConfig;

/// A longer `Retry-After` fails the call rather than holding it.
const LONGEST_WAIT_IN_A_CALL: Duration = Duration::from_secs(5);

/// Kinds of work that neither queue behind each other nor pause each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// A Node is waiting to be initialised.
    Urgent,
    /// Reads for Nodes that already work.
    Refresh,
    /// Looking for changes.
    Poll,
    Routes,
    LoadBalancers,
}

impl Lane {
    /// The most requests that it has under way to one service.
    pub const fn concurrency(self) -> usize {
        match self {
            Self::Urgent | Self::Routes | Self::LoadBalancers => 16,
            Self::Refresh => 8,
            Self::Poll => 4,
        }
    }
}

/// One project of one region. Clones share the login and the limits.
#[derive(Clone)]
pub struct Cloud {
    shared: Arc<Shared>,
    lane: Lane,
    /// No request is sent under any other.
    pinned: Option<Arc<Scope>>,
    /// Without one, nothing can be written.
    may_write: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

struct Shared {
    tokens: Arc<Tokens>,
    nova: Gates,
    neutron: Gates,
    octavia: Gates,
    barbican: Gates,
    crowds: Crowds,
}

struct Gates {
    urgent: Gate,
    refresh: Gate,
    poll: Gate,
    routes: Gate,
    load_balancers: Gate,
    /// The refusal that came with a `Retry-After`, and when that ends.
    asked_to_wait: Mutex<Option<(Arc<Error>, Instant)>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub service: Service,
    pub method: Method,
    /// The value of the `request` label on metrics.
    pub operation: String,
    /// A collection, then any ID and subresource.
    pub path: Vec<String>,
    pub query: Vec<(&'static str, String)>,
    /// For Nova, in place of the negotiated one.
    pub microversion: Option<Microversion>,
    /// JSON.
    pub body: Option<String>,
    pub revision: Option<u64>,
    /// Whether we can do without it, if this login may not ask it.
    pub is_optional: bool,
}

impl Request {
    pub fn new(service: Service, operation: impl Into<String>, path: &[&str]) -> Self {
        let path = path.iter().map(ToString::to_string).collect();
        let (query, microversion, body, revision, is_optional) = Default::default();
        Self {
            service,
            method: Method::GET,
            operation: operation.into(),
            path,
            query,
            microversion,
            body,
            revision,
            is_optional,
        }
    }

    pub fn with(self, key: &'static str, value: impl ToString) -> Self {
        self.with_each(key, [value])
    }

    pub fn with_each(mut self, key: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.query.extend(values.into_iter().map(|value| (key, value.to_string())));
        self
    }

    /// Whether `error` is about this request alone, and so says nothing of the next.
    fn is_settled_by(&self, error: &Error) -> bool {
        error.is_an_answer()
            || matches!(error, Error::CellDown)
            || (self.method != Method::GET && error.is_rejection())
            || (self.is_optional && error.is_denied())
    }

    fn subject(&self) -> Option<&str> {
        self.path.get(1).map(String::as_str).filter(|&segment| segment != "detail")
    }
}

impl Cloud {
    /// Contacts nothing yet.
    pub fn new(config: CloudConfig, user_agent: &str, metrics: Metrics) -> Result<Self, SetupError> {
        let tokens = Tokens::new(Http::new(&config, user_agent, metrics)?, config);
        let [nova, neutron, octavia, barbican] = std::array::from_fn(|_| Gates::new());
        Ok(Self {
            shared: Arc::new(Shared { tokens, nova, neutron, octavia, barbican, crowds: Crowds::default() }),
            lane: Lane::Urgent,
            pinned: None,
            may_write: None,
        })
    }

    pub(super) fn crowds(&self) -> &Crowds {
        &self.shared.crowds
    }

    pub fn in_lane(&self, lane: Lane) -> Self {
        Self { lane, ..self.clone() }
    }

    /// `may_write` is asked just before each write is sent.
    pub fn writing_while(&self, may_write: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { may_write: Some(Arc::new(may_write)), ..self.clone() }
    }

    /// For requests whose answers are judged together. The same settings can come to mean another project
    /// at any new login, and its "not found" must not pass for this one's.
    pub async fn pin(&self) -> Result<Self, Error> {
        Ok(Self { pinned: self.shared.tokens.session().await?.scope.clone(), ..self.clone() })
    }

    pub fn pinned_scope(&self) -> Option<&Scope> {
        self.pinned.as_deref()
    }

    pub async fn log_in(&self) -> Result<(), Error> {
        self.session().await.map(drop)
    }

    /// Logs in if need be, and checks that the catalog has both services.
    pub async fn connect(&self) -> Result<Option<Arc<Scope>>, Error> {
        let session = self.session().await?;
        for service in [Service::Nova, Service::Neutron] {
            session.url(service, &[]).await.inspect_err(|_| self.shared.tokens.reread_catalog())?;
        }
        Ok(session.scope.clone())
    }

    /// Whether the catalog has `service`.
    pub async fn offers(&self, service: Service) -> Result<bool, Error> {
        Ok(self.session().await?.url(service, &[]).await.is_ok())
    }

    /// Proves that the login is good for reading servers and ports.
    pub async fn try_each_service(&self) -> Result<(), Error> {
        self.connect().await?;
        self.nova_time().await?;
        self.shows_any_port().await.map(drop)
    }

    /// Why `service` is thought to be failing.
    pub fn trouble(&self, service: Service) -> Option<Arc<Error>> {
        match service {
            Service::Keystone => self.shared.tokens.trouble(),
            _ => [Lane::Urgent, Lane::Refresh, Lane::Poll, Lane::LoadBalancers]
                .into_iter()
                .find_map(|lane| self.gates(service).lane(lane).trouble()),
        }
    }

    /// Whether this lane's requests to Nova have been succeeding.
    pub fn nova_is_answering(&self) -> bool {
        self.shared.nova.lane(self.lane).is_open()
    }

    pub(super) async fn session(&self) -> Result<Arc<Session>, Error> {
        let session = self.shared.tokens.session().await?;
        if self.pinned.is_some() && self.pinned != session.scope {
            return Err(Error::ScopeChanged);
        }
        Ok(session)
    }

    fn gates(&self, service: Service) -> &Gates {
        match service {
            Service::Nova => &self.shared.nova,
            Service::Octavia => &self.shared.octavia,
            Service::Barbican => &self.shared.barbican,
            Service::Neutron | Service::Keystone => &self.shared.neutron,
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<Reply<T>, Error> {
        self.call_checked(request, |_| Ok(())).await
    }

    /// An answer that fails `check` counts against the service like any other failure.
    pub(super) async fn call_checked<T: DeserializeOwned>(
        &self,
        request: &Request,
        check: impl Fn(&T) -> Result<(), Error>,
    ) -> Result<Reply<T>, Error> {
        let gates = self.gates(request.service);
        let gate = gates.lane(self.lane);
        let is_write = request.method != Method::GET;
        let (mut renewed, mut retried) = (false, false);
        loop {
            gate.check()?;
            let session = self.session().await?;
            let pass = gate.enter().await?;
            gates.wait_as_asked().await?;
            let version = request.microversion.unwrap_or_else(|| session.microversion.wanted());
            let send = || self.send(request, &session, version);
            let outcome = if is_write || request.subject().is_some() {
                Box::pin(send()).await
            } else {
                gate.hedge.run(send, || gate.is_open() && !gates.is_asked_to_wait()).await
            };
            let error = match outcome.and_then(|reply| check(&reply.body).map(|()| reply)) {
                Ok(reply) => {
                    pass.succeeded();
                    return Ok(reply);
                }
                Err(error) => error,
            };
            if error.fault(Service::Nova, StatusCode::NOT_ACCEPTABLE).is_some()
                && session.microversion.refused(version)
            {
                continue;
            }
            if request.is_settled_by(&error) {
                session.mark_accepted();
                pass.succeeded();
                return Err(error);
            }
            if error.is_unauthorised()
                && !std::mem::replace(&mut renewed, true)
                && self.shared.tokens.reject(&session)
            {
                continue;
            }
            pass.failed(request.subject(), &error);
            gates.note_retry_after(&error);
            if error.suggests_a_move() {
                self.shared.tokens.reread_catalog();
            }
            if is_write || !error.is_passing() || !gate.is_open() || std::mem::replace(&mut retried, true) {
                return Err(error);
            }
            tokio::time::sleep(Backoff::new(Duration::from_millis(200), Duration::from_secs(1)).next_wait())
                .await;
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: &Request,
        session: &Session,
        version: Microversion,
    ) -> Result<Reply<T>, Error> {
        let (service, operation) = (request.service, request.operation.as_str());
        let http = &self.shared.tokens.http;
        let mut url = session.url(service, &request.path).await?;
        if !request.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&request.query);
        }
        let mut builder = session
            .authenticate(&http.client, http.client.request(request.method.clone(), url.clone()))
            .await?;
        if service == Service::Nova {
            builder = version.apply(builder);
        }
        if let Some(body) = &request.body {
            builder = builder.header(CONTENT_TYPE, "application/json").body(body.clone());
        }
        if let Some(revision) = request.revision {
            builder = builder.header(IF_MATCH, format!("revision_number={revision}"));
        }
        if request.method != Method::GET && !self.may_write.as_ref().is_some_and(|may_write| may_write()) {
            return Err(Error::NotLeader);
        }
        let reply =
            http.send(Call { service, operation, url: &url, secret: session.token() }, builder).await?;
        session.mark_accepted();
        if service == Service::Nova && request.microversion.is_none() {
            session.microversion.answered(&reply.headers);
        }
        Ok(reply)
    }
}

impl Gates {
    fn new() -> Self {
        Self {
            urgent: Gate::new(Lane::Urgent.concurrency(), 50, Duration::from_secs(30)),
            refresh: Gate::new(Lane::Refresh.concurrency(), 40, Duration::from_mins(2)),
            poll: Gate::new(Lane::Poll.concurrency(), 10, Duration::from_mins(2)),
            routes: Gate::new(Lane::Routes.concurrency(), 50, Duration::from_secs(30)),
            load_balancers: Gate::new(Lane::LoadBalancers.concurrency(), 50, Duration::from_mins(1)),
            asked_to_wait: None.into(),
        }
    }

    fn lane(&self, lane: Lane) -> &Gate {
        match lane {
            Lane::Urgent => &self.urgent,
            Lane::Refresh => &self.refresh,
            Lane::Poll => &self.poll,
            Lane::Routes => &self.routes,
            Lane::LoadBalancers => &self.load_balancers,
        }
    }

    fn note_retry_after(&self, error: &Error) {
        if let Some(wait) = error.refusal().and_then(|refusal| refusal.retry_after) {
            *self.asked_to_wait.lock() = Some((Arc::new(error.clone()), Instant::now() + wait));
        }
    }

    fn is_asked_to_wait(&self) -> bool {
        self.asked_to_wait.lock().as_ref().is_some_and(|(_, until)| *until > Instant::now())
    }

    async fn wait_as_asked(&self) -> Result<(), Error> {
        let Some((cause, until)) = self.asked_to_wait.lock().clone() else { return Ok(()) };
        if until > Instant::now() + LONGEST_WAIT_IN_A_CALL {
            return Err(Error::Paused { cause, until });
        }
        tokio::time::sleep_until(until).await;
        Ok(())
    }
}
