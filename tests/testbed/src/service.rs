//! Services of type LoadBalancer, in the namespace `default`.

use serde_json::{Value, json};
use uuid::Uuid;

use crate::tenant::{items, text};
use crate::{Cluster, eventually, until, until_it_holds};

pub(crate) const SERVICES: &str = "/api/v1/namespaces/default/services";

#[derive(Clone, Debug, PartialEq)]
pub struct Service(pub Value);

/// An annotation's key, given with or without the usual prefix.
fn in_full(key: &str) -> String {
    if key.contains('/') { key.into() } else { format!("loadbalancer.openstack.org/{key}") }
}

/// Each is a number, or such as `53/UDP`.
pub fn ports(list: &[&str]) -> Value {
    let port = |text: &&str| {
        let (number, protocol) = text.split_once('/').unwrap_or((text, "TCP"));
        json!({"name": format!("{protocol}-{number}").to_lowercase(), "port": number.parse::<u16>().unwrap(), "protocol": protocol})
    };
    list.iter().map(port).collect()
}

impl Service {
    pub const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";

    pub fn new(name: &str, list: &[&str]) -> Self {
        Self(json!({"metadata": {"name": name}, "spec": {"type": "LoadBalancer", "ports": ports(list)}}))
    }

    pub fn annotated(mut self, key: &str, value: impl ToString) -> Self {
        self.0["metadata"]["annotations"][in_full(key)] = json!(value.to_string());
        self
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0["spec"][key] = value.into();
        self
    }

    pub fn uid(&self) -> String {
        text(&self.0["metadata"]["uid"])
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][in_full(key)].as_str()
    }

    pub fn balancer(&self) -> Uuid {
        self.annotation("load-balancer-id").unwrap().parse().unwrap()
    }

    /// Its IPs or hostnames.
    pub fn addresses(&self) -> Vec<String> {
        items(&self.0["status"]["loadBalancer"]["ingress"])
            .iter()
            .map(|entry| text(entry.get("ip").unwrap_or(&entry["hostname"])))
            .collect()
    }

    pub fn has_finalizer(&self) -> bool {
        self.0["metadata"]["finalizers"].is_array()
    }
}

impl Cluster {
    pub async fn create_service(&self, service: Service) -> Service {
        Service(self.call("POST", SERVICES, service.0).await.unwrap())
    }

    /// Creates it, and waits for its address.
    pub async fn expose(&self, service: Service) -> Service {
        self.served(&text(&self.create_service(service).await.0["metadata"]["name"])).await
    }

    pub async fn served(&self, name: &str) -> Service {
        self.wait_for_service(name, |service| !service.addresses().is_empty()).await
    }

    pub async fn service(&self, name: &str) -> Option<Service> {
        self.call("GET", &format!("{SERVICES}/{name}"), Value::Null).await.ok().map(Service)
    }

    pub async fn wait_for_service(&self, name: &str, holds: impl Fn(&Service) -> bool) -> Service {
        until_it_holds(name, async || self.service(name).await.unwrap(), holds).await
    }

    /// `name` may end in `/status`.
    pub async fn patch_service(&self, name: &str, patch: Value) -> Service {
        Service(self.call("PATCH", &format!("{SERVICES}/{name}"), patch).await.unwrap())
    }

    pub async fn set_ports(&self, name: &str, list: &[&str]) -> Service {
        self.patch_service(name, json!([{"op": "replace", "path": "/spec/ports", "value": ports(list)}]))
            .await
    }

    /// Null removes it.
    pub async fn annotate(&self, name: &str, key: &str, value: impl Into<Value>) {
        self.patch_service(name, json!({"metadata": {"annotations": {in_full(key): value.into()}}})).await;
    }

    /// Does not wait for its finalizer.
    pub async fn ask_to_delete_service(&self, name: &str) {
        self.call("DELETE", &format!("{SERVICES}/{name}"), Value::Null).await.unwrap();
    }

    pub async fn delete_service(&self, name: &str) {
        self.ask_to_delete_service(name).await;
        until(&format!("{name} is deleted"), async || self.service(name).await.is_none()).await;
    }

    /// Whatever finalizers they have.
    pub async fn drop_services(&self) {
        for service in items(&self.call("GET", SERVICES, Value::Null).await.unwrap()["items"]) {
            let path = format!("{SERVICES}/{}", text(&service["metadata"]["name"]));
            if service["metadata"]["name"] != "kubernetes" {
                _ = self.call("PATCH", &path, json!({"metadata": {"finalizers": null}})).await;
                _ = self.call("DELETE", &path, Value::Null).await;
            }
        }
    }

    /// Waits for a Warning that has `words`, and returns its reason and message.
    pub async fn warning(&self, name: &str, words: &str) -> String {
        let path = format!(
            "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3D{name},type%3DWarning"
        );
        eventually(&format!("{name} has a warning with {words:?}"), async || {
            let events = items(&self.call("GET", &path, Value::Null).await.unwrap()["items"]);
            events
                .iter()
                .map(|event| format!("{}: {}", text(&event["reason"]), text(&event["message"])))
                .find(|line| line.contains(words))
        })
        .await
    }
}
