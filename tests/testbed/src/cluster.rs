//! A real etcd and API server, from `hack/lab/kubernetes.sh`.

use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use futures::{StreamExt, stream};
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{DEADLINE, Node, Registration, eventually, repository, run, until};

const CONTROLLER_USER: &str = "system:serviceaccount:kube-system:cloud-controller-manager";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const EVENTS: &str = "/api/v1/namespaces/default/events";

/// Starting one takes seconds, so a test hands its control plane on to the next.
static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

struct ControlPlane {
    lab: PathBuf,
    kubectl: PathBuf,
    /// The script cleans up when its standard input closes, however this process ends.
    script: Option<Child>,
}

pub struct Cluster {
    plane: Option<ControlPlane>,
    client: kube::Client,
    audit_start: Mutex<u64>,
    reusable: bool,
}

/// A request of the controller's, as the API server logged it.
#[derive(Debug)]
pub struct Audited {
    pub user: String,
    pub verb: String,
    /// Such as `nodes/status`.
    pub resource: String,
    pub name: String,
    pub code: u64,
    /// When it was answered.
    pub at: jiff::Timestamp,
}

impl ControlPlane {
    fn script(lab: &Path) -> Command {
        let mut command = Command::new(repository().join("hack/lab/kubernetes.sh"));
        command.env("LAB_DIR", lab);
        command
    }

    fn start() -> Self {
        let lab = tempfile::Builder::new().prefix("openstack-ccm-").tempdir().unwrap().keep();
        let mut command = Self::script(&lab);
        // In its own group, so that Ctrl-C reaches it only as the end of its input.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut script = command
            .arg("serve")
            .env("LAB_ADDRESS", crate::loopback_address())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let kubectl = BufReader::new(script.stdout.take().unwrap()).lines().next();
        let kubectl = kubectl.expect("the API server did not start; the reason is above").unwrap();
        Self { lab, kubectl: kubectl.into(), script: Some(script) }.with_controller_account()
    }

    fn with_controller_account(self) -> Self {
        std::fs::write(self.file("controller.kubeconfig"), self.kubeconfig(CONTROLLER_USER)).unwrap();
        run(self.kubectl().args(["apply", "-f"]).arg(repository().join("tests/testbed/upstream-rbac.yaml")));
        self
    }

    fn kubeconfig(&self, user: &str) -> String {
        run(Self::script(&self.lab).args(["kubeconfig", user]))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.lab.join("kubernetes").join(name)
    }

    fn kubectl(&self) -> Command {
        let mut command = Command::new(&self.kubectl);
        command
            .env("KUBECONFIG", self.file("admin.kubeconfig"))
            .env("KUBECACHEDIR", self.file("kubectl-cache"));
        command
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        // Waiting closes its input first.
        _ = self.script.as_mut().map(Child::wait);
    }
}

pub async fn client_for(kubeconfig: &Path) -> kube::Client {
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    config.try_into().unwrap()
}

impl Cluster {
    /// With no Nodes, Services, events or Lease, and with upstream's RBAC.
    pub async fn start() -> Self {
        let idle = IDLE.lock().pop();
        Self::on(idle, true).await
    }

    /// One that is never handed on, for a test that changes more than Nodes.
    pub async fn private() -> Self {
        Self::on(None, false).await
    }

    /// The one that `hack/e2e` started.
    pub async fn of_lab(lab: &Path) -> Self {
        Self::on(
            Some(
                ControlPlane { lab: lab.into(), kubectl: "kubectl".into(), script: None }
                    .with_controller_account(),
            ),
            false,
        )
        .await
    }

    async fn on(plane: Option<ControlPlane>, reusable: bool) -> Self {
        let plane = tokio::task::spawn_blocking(|| plane.unwrap_or_else(ControlPlane::start)).await.unwrap();
        let client = client_for(&plane.file("admin.kubeconfig")).await;
        let cluster = Self { plane: Some(plane), client, audit_start: 0.into(), reusable };
        for collection in ["/api/v1/nodes", EVENTS, LEASES] {
            cluster.call("DELETE", collection, Value::Null).await.unwrap();
        }
        cluster.drop_services().await;
        cluster.forget_requests();
        cluster
    }

    fn plane(&self) -> &ControlPlane {
        self.plane.as_ref().unwrap()
    }

    /// A file of the control plane's, such as `admin.kubeconfig`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.plane().file(name)
    }

    /// As the administrator.
    pub fn kubectl(&self) -> Command {
        self.plane().kubectl()
    }

    /// Kills it, and returns once a new one is ready.
    pub async fn restart_api_server(&self) {
        let mut script = ControlPlane::script(&self.plane().lab);
        tokio::task::spawn_blocking(move || run(script.arg("restart"))).await.unwrap();
    }

    /// The same cluster, whose `call` has the controller's identity.
    pub async fn as_controller(&self) -> Self {
        let client = client_for(&self.file("controller.kubeconfig")).await;
        Self { plane: None, client, audit_start: 0.into(), reusable: false }
    }

    /// As the administrator. A `PATCH` is a JSON patch if it is a list, else a strategic one.
    pub async fn call(
        &self,
        method: &str,
        path: &str,
        body: Value,
    ) -> Result<Value, Box<kube::core::Status>> {
        let content_type = match method {
            "PATCH" if body.is_array() => "application/json-patch+json",
            "PATCH" => "application/strategic-merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = hyper::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(body)
            .unwrap();
        self.client.request(request).await.map_err(|error| match error {
            kube::Error::Api(status) => status,
            other => panic!("{method} {path}: {other}"),
        })
    }

    pub async fn register(&self, node: Registration) -> Node {
        Node(self.call("POST", "/api/v1/nodes", node.0).await.unwrap())
    }

    pub async fn register_all(&self, nodes: impl IntoIterator<Item = Registration>) {
        stream::iter(nodes).for_each_concurrent(16, async |node| drop(self.register(node).await)).await;
    }

    pub async fn node(&self, name: &str) -> Option<Node> {
        match self.call("GET", &format!("/api/v1/nodes/{name}"), Value::Null).await {
            Err(status) if status.is_not_found() => None,
            found => Some(Node(found.unwrap())),
        }
    }

    pub async fn nodes(&self) -> Vec<Node> {
        self.list("/api/v1/nodes").await.into_iter().map(Node).collect()
    }

    async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.call("GET", path, Value::Null).await.unwrap()["items"].take()).unwrap()
    }

    pub async fn patch(&self, name: &str, patch: Value) {
        self.call("PATCH", &format!("/api/v1/nodes/{name}"), patch).await.unwrap();
    }

    pub async fn patch_status(&self, name: &str, status: Value) {
        self.patch(&format!("{name}/status"), json!({"status": status})).await;
    }

    pub async fn set_ready(&self, name: &str, status: &str) {
        self.patch_status(name, json!({"conditions": [{"type": "Ready", "status": status}]})).await;
    }

    pub async fn delete(&self, name: &str) {
        self.call("DELETE", &format!("/api/v1/nodes/{name}"), Value::Null).await.unwrap();
    }

    pub async fn wait(&self, name: &str, holds: impl Fn(&Node) -> bool) -> Node {
        crate::until_it_holds(name, async || self.node(name).await, |node| node.as_ref().is_some_and(&holds))
            .await
            .unwrap()
    }

    pub async fn initialised(&self, name: &str) -> Node {
        self.wait(name, Node::is_initialised).await
    }

    /// Waits for this reason on the condition `CloudIdentity`.
    pub async fn verdict(&self, name: &str, reason: &str) -> Node {
        self.wait(name, |node| node.reason() == reason).await
    }

    pub async fn gone(&self, name: &str) {
        until(&format!("{name} is deleted"), async || self.node(name).await.is_none()).await;
    }

    pub async fn wait_for_all(&self, what: &str, holds: impl Fn(&Node) -> bool) -> Vec<Node> {
        let started = Instant::now();
        eventually(what, async || {
            let nodes = self.nodes().await;
            let behind = nodes.iter().find(|node| !holds(node));
            assert!(started.elapsed() < DEADLINE - DEADLINE / 20, "gave up waiting until {what}: {behind:?}");
            behind.is_none().then_some(nodes)
        })
        .await
    }

    pub async fn events(&self, node: &str, reason: &str) -> Vec<Value> {
        self.list(&format!("{EVENTS}?fieldSelector=involvedObject.name%3D{node},reason%3D{reason}")).await
    }

    /// Returns once a second has passed with no new one.
    pub async fn wait_for_events(&self) {
        let mut before = None;
        loop {
            let page = self.call("GET", &format!("{EVENTS}?limit=1"), Value::Null).await.unwrap();
            let count = Some(page["metadata"]["remainingItemCount"].clone());
            if count == before {
                return;
            }
            before = count;
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    }

    pub async fn event(&self, node: &str, reason: &str) -> Value {
        eventually(&format!("{node} has an event {reason}"), async || self.events(node, reason).await.pop())
            .await
    }

    pub fn apply(&self, manifest: &str) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, manifest).unwrap();
        run(self.kubectl().args(["apply", "-f"]).arg(file.path()));
    }

    /// Of a service account in `kube-system`.
    pub fn token_of(&self, account: &str) -> String {
        run(self.kubectl().args(["-n", "kube-system", "create", "token", account])).trim().to_owned()
    }

    pub async fn lease(&self) -> Option<Value> {
        self.call("GET", &format!("{LEASES}/cloud-controller-manager"), Value::Null).await.ok()
    }

    pub fn forget_requests(&self) {
        *self.audit_start.lock() = std::fs::metadata(self.file("log/audit.log")).map_or(0, |file| file.len());
    }

    pub fn requests(&self) -> Vec<Audited> {
        let Ok(mut log) = std::fs::File::open(self.file("log/audit.log")) else { return Vec::new() };
        log.seek(SeekFrom::Start(*self.audit_start.lock())).unwrap();
        // The last line may be half written.
        let entries =
            BufReader::new(log).lines().map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let audited = |entry: Value| Audited {
            user: text(&entry["user"]["username"]),
            verb: text(&entry["verb"]),
            resource: ["resource", "subresource"]
                .map(|part| text(&entry["objectRef"][part]))
                .join("/")
                .trim_end_matches('/')
                .into(),
            name: text(&entry["objectRef"]["name"]),
            at: text(&entry["stageTimestamp"]).parse().unwrap(),
            code: entry["responseStatus"]["code"].as_u64().unwrap_or_default(),
        };
        // Kubernetes' own controller manager shares the account `node-controller`.
        entries
            .filter(|entry| !text(&entry["userAgent"]).starts_with("kube-controller-manager"))
            .map(audited)
            .collect()
    }

    /// The controller's writes to Nodes, successful or not.
    pub fn node_writes(&self) -> Vec<Audited> {
        let is_write = |request: &Audited| {
            request.resource.starts_with("nodes")
                && !["get", "list", "watch"].contains(&request.verb.as_str())
        };
        self.requests().into_iter().filter(is_write).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        IDLE.lock().extend(self.plane.take_if(|_| self.reusable && !std::thread::panicking()));
    }
}
