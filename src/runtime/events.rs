//! Kubernetes events, each also a log line. Sending them delays no other work.
//!
//! They go to the core API, since upstream's RBAC does not allow `events.k8s.io`.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::sync::mpsc;

use super::api::{ApiServer, Priority};

/// Events about an object that has no namespace are accepted only in this one.
pub const NAMESPACE: &str = "default";
/// Two for each Node of the largest cluster that Kubernetes supports.
const QUEUE_LENGTH: usize = 10_000;
const RETRY_WAITS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: Cow<'static, str>,
    /// One of upstream's names, by which events are filtered.
    source: &'static str,
}

impl Notice {
    pub fn normal(reason: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self { is_warning: false, reason, message: message.into(), source: "cloud-node-controller" }
    }

    pub fn warning(reason: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }

    pub fn about_lifecycle(self) -> Self {
        self.by("cloud-node-lifecycle-controller")
    }

    pub fn by(self, source: &'static str) -> Self {
        Self { source, ..self }
    }
}

struct Queued {
    /// Only a Service has one.
    namespace: Option<Box<str>>,
    name: String,
    uid: String,
    notice: Notice,
    at: Timestamp,
}

#[derive(Clone)]
pub struct Events(mpsc::Sender<Queued>);

impl Events {
    /// The future sends them, and ends once every `Events` is dropped and the queue is empty.
    pub fn new(api: Arc<ApiServer>) -> (Self, impl Future<Output = ()>) {
        let (sender, mut queue) = mpsc::channel(QUEUE_LENGTH);
        let deliver = async move {
            let mut failing = false;
            while let Some(queued) = queue.recv().await {
                let outcome = send(&api, &event(queued)).await;
                if let Some(error) = outcome.as_ref().err().filter(|_| !failing) {
                    tracing::warn!(%error, "cannot record events; they are in this log only");
                }
                failing = outcome.is_err();
            }
        };
        (Self(sender), deliver)
    }

    pub fn about_node(&self, name: &str, uid: &str, notice: Notice) {
        self.record(None, name, uid, notice);
    }

    pub fn about_service(&self, namespace: &str, name: &str, uid: &str, notice: Notice) {
        self.record(Some(namespace), name, uid, notice);
    }

    fn record(&self, namespace: Option<&str>, name: &str, uid: &str, notice: Notice) {
        let Notice { reason, message, .. } = &notice;
        let service = namespace.map(|namespace| format!("{namespace}/{name}"));
        let node = service.is_none().then_some(name);
        if notice.is_warning {
            tracing::warn!(node, service, reason, "{message}");
        } else {
            tracing::info!(node, service, reason, "{message}");
        }
        let queued = Queued {
            namespace: namespace.map(Into::into),
            name: name.into(),
            uid: uid.into(),
            notice,
            at: Timestamp::now(),
        };
        if self.0.try_send(queued).is_err() {
            tracing::debug!(node, service, "dropped an event, as the queue is full");
        }
    }
}

async fn send(api: &ApiServer, event: &Event) -> Result<(), super::api::Error> {
    let mut waits = RETRY_WAITS.into_iter();
    loop {
        let create = |client| async {
            Api::namespaced(client, event.involved_object.namespace.as_deref().unwrap_or(NAMESPACE))
                .create(&PostParams::default(), event)
                .await
        };
        match (api.write(Priority::Event, create).await, waits.next()) {
            (Err(error), Some(wait)) if error.is_passing() => tokio::time::sleep(wait).await,
            (Err(error), _) if !error.is_conflict() && !error.is_namespace_going() => return Err(error),
            _ => return Ok(()),
        }
    }
}

fn event(Queued { namespace, name, uid, notice, at }: Queued) -> Event {
    let unique = format!("{}.{:x}", format!("{name:.200}").trim_end_matches(['.', '-']), at.as_nanosecond());
    Event {
        metadata: ObjectMeta { name: Some(unique), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(if namespace.is_some() { "Service" } else { "Node" }.into()),
            namespace: namespace.map(Into::into),
            name: Some(name),
            uid: Some(uid),
            ..ObjectReference::default()
        },
        type_: Some(if notice.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(notice.reason.into()),
        message: Some(notice.message.into()),
        source: Some(EventSource { component: Some(notice.source.into()), host: None }),
        reporting_component: Some(notice.source.into()),
        count: Some(1),
        first_timestamp: Some(Time(at)),
        last_timestamp: Some(Time(at)),
        ..Event::default()
    }
}
