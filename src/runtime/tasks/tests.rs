use std::collections::BTreeSet;
use std::time::Duration;

use hyper::{Request, Response};
use k8s_openapi::api::core::v1::Node;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::*;
use crate::metrics::Registry;
use crate::runtime::health::{Health, Part};

/// Stores names, and logs each call. The task of an object named `panic` panics.
#[derive(Default)]
struct RecordingStore {
    names: Mutex<BTreeSet<String>>,
    calls: Mutex<Vec<String>>,
}

impl Tracked for RecordingStore {
    type Object = Node;
    type Slot = String;

    fn key(metadata: &ObjectMeta) -> String {
        metadata.name.clone().unwrap()
    }

    fn apply(&self, node: Node, _: bool) -> Option<String> {
        let name = Self::key(&node.metadata);
        self.calls.lock().push(format!("apply {name}"));
        self.names.lock().insert(name.clone()).then_some(name)
    }

    fn delete(&self, node: Node) {
        self.calls.lock().push(format!("delete {}", Self::key(&node.metadata)));
    }

    fn remove(&self, name: &str) {
        self.calls.lock().push(format!("remove {name}"));
    }

    fn keep_only(&self, listed: &HashSet<String>) {
        self.names.lock().retain(|name| listed.contains(name));
    }

    async fn task(self: Arc<Self>, name: String) {
        assert_ne!(name, "panic");
        self.calls.lock().push(format!("start {name}"));
        std::future::pending::<()>().await;
    }
}

/// A runner on an API server that responds to each request with the next body that the test sends.
struct TestEnv {
    store: Arc<RecordingStore>,
    responses: mpsc::UnboundedSender<Value>,
    runner: JoinHandle<JoinError>,
}

impl TestEnv {
    fn start() -> Self {
        let (responses, receiver) = mpsc::unbounded_channel::<Value>();
        let receiver = Arc::new(tokio::sync::Mutex::new(receiver));
        let respond = move |_: Request<Body>| {
            let receiver = receiver.clone();
            async move {
                let body = receiver.lock().await.recv().await.unwrap_or_default();
                // The API server sends an event's type before its object.
                let line = match body.get("type") {
                    Some(kind) => format!("{{\"type\":{kind},\"object\":{}}}\n", body["object"]),
                    None => body.to_string(),
                };
                Ok::<_, !>(Response::new(Body::from(line.into_bytes())))
            }
        };
        let client = kube::Client::new(tower::service_fn(respond), "default");
        let watch = Watch::new(client, Health::register(&Registry::default()).unwrap(), Part::Watch);
        let store = Arc::<RecordingStore>::default();
        Self { runner: tokio::spawn(run(store.clone(), watch)), store, responses }
    }

    /// Returns the calls that the response caused.
    async fn respond(&self, body: Value) -> Vec<String> {
        self.responses.send(body).unwrap();
        sleep(Duration::from_secs(2)).await;
        std::mem::take(&mut self.store.calls.lock())
    }

    async fn send_page(&self, nodes: &[Value], continue_token: &str) -> Vec<String> {
        self.respond(
            json!({"metadata": {"resourceVersion": "1", "continue": continue_token}, "items": nodes}),
        )
        .await
    }

    async fn send_event(&self, kind: &str, object: Value) -> Vec<String> {
        self.respond(json!({"type": kind, "object": object})).await
    }
}

fn build_node(name: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": "2"}})
}

fn build_invalid_node(name: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": "3"}, "spec": {"taints": 1}})
}

#[tokio::test(start_paused = true)]
async fn tasks_start_only_after_the_last_page_of_the_list() {
    let env = TestEnv::start();
    assert_eq!(env.send_page(&[build_node("a")], "next").await, ["apply a"]);
    assert_eq!(env.send_page(&[build_node("b")], "").await, ["apply b", "start a", "start b"]);
}

#[tokio::test(start_paused = true)]
async fn object_gets_one_task_however_often_it_changes() {
    let env = TestEnv::start();
    env.send_page(&[], "").await;
    assert_eq!(env.send_event("ADDED", build_node("a")).await, ["apply a", "start a"]);
    assert_eq!(env.send_event("MODIFIED", build_node("a")).await, ["apply a"]);
    assert_eq!(env.send_event("DELETED", build_node("a")).await, ["delete a"]);
}

#[tokio::test(start_paused = true)]
async fn relist_drops_absent_objects_and_keeps_invalid_ones() {
    let env = TestEnv::start();
    env.send_page(&[build_node("absent"), build_node("invalid")], "").await;
    env.send_event("ERROR", json!({"status": "Failure", "code": 410, "reason": "Expired"})).await;
    assert_eq!(
        env.send_page(&[build_invalid_node("invalid"), build_node("new")], "").await,
        ["apply new", "start new"]
    );
    assert_eq!(Vec::from_iter(env.store.names.lock().clone()), ["invalid", "new"]);
}

#[tokio::test(start_paused = true)]
async fn invalid_version_is_skipped_and_its_deletion_is_not() {
    let env = TestEnv::start();
    env.send_page(&[build_node("a")], "").await;
    assert_eq!(env.send_event("MODIFIED", build_invalid_node("a")).await, Vec::<String>::new());
    assert_eq!(env.send_event("DELETED", build_invalid_node("a")).await, ["remove a"]);
}

#[tokio::test(start_paused = true)]
async fn panic_of_a_task_ends_the_runner_and_every_other_task() {
    let env = TestEnv::start();
    env.send_page(&[build_node("a"), build_node("panic")], "").await;
    assert!(env.runner.await.unwrap().is_panic());
    assert_eq!(Arc::strong_count(&env.store), 1);
}
