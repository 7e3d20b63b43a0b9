//! Nodes: as a kubelet registers them, and as a test reads them.

use serde_json::{Value, json};
use uuid::Uuid;

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// The create request of a kubelet with `--cloud-provider=external`.
#[derive(Clone)]
pub struct Registration(pub Value);

impl Registration {
    /// Ready, on a machine with no DMI UUID.
    pub fn named(name: &str) -> Self {
        let condition = |kind, status| json!({"type": kind, "status": status, "reason": "Kubelet", "lastHeartbeatTime": jiff::Timestamp::now()});
        Self(json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": format!("{name:.63}"), "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"},
                "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
            },
            "spec": {"taints": [{"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"}]},
            "status": {
                "addresses": [{"type": "Hostname", "address": name}],
                "capacity": {"cpu": "4", "memory": "16374584Ki", "pods": "110", "ephemeral-storage": "101430960Ki"},
                "conditions": [condition("Ready", "True"), condition("MemoryPressure", "False"), condition("DiskPressure", "False"), condition("PIDPressure", "False")],
                "nodeInfo": {"systemUUID": "0123456789abcdef0123456789abcdef", "kubeletVersion": "v1.34.3", "operatingSystem": "linux"},
            },
        }))
    }

    /// The usual case: the hypervisor shows the guest its instance UUID.
    pub fn on(mut self, machine: Uuid) -> Self {
        self.0["status"]["nodeInfo"]["systemUUID"] = json!(format!("{machine:X}"));
        self
    }

    pub fn provider_id(mut self, text: &str) -> Self {
        self.0["spec"]["providerID"] = json!(text);
        self
    }

    pub fn claiming(self, server: Uuid) -> Self {
        self.provider_id(&format!("openstack:///{server}"))
    }

    pub fn node_ip(mut self, ips: &str) -> Self {
        let addresses = self.0["status"]["addresses"].as_array_mut().unwrap();
        addresses.splice(0..0, ips.split(',').map(|ip| json!({"type": "InternalIP", "address": ip})));
        self.annotated("alpha.kubernetes.io/provided-node-ip", ips)
    }

    /// `True`, `False` or `Unknown`.
    pub fn ready(mut self, status: &str) -> Self {
        self.0["status"]["conditions"][0]["status"] = json!(status);
        self
    }

    /// With commas between.
    pub fn pod_cidrs(mut self, cidrs: &str) -> Self {
        self.0["spec"]["podCIDRs"] = cidrs.split(',').collect();
        self.0["spec"]["podCIDR"] = json!(cidrs.split(',').next());
        self
    }

    pub fn untainted(mut self) -> Self {
        self.0["spec"]["taints"] = json!([]);
        self
    }

    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = json!(value);
        self
    }

    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// Images make up most of a real Node's size.
    pub fn with_images(mut self, count: usize) -> Self {
        let image = |n| {
            let name = format!("registry.example.org/team/application-{n}");
            json!({"names": [format!("{name}@sha256:{n:064x}"), format!("{name}:v1.{n}.0")], "sizeBytes": 50_000_000 + n})
        };
        self.0["status"]["images"] = (0..count).map(image).collect();
        self
    }
}

#[derive(Clone, PartialEq)]
pub struct Node(pub Value);

impl Node {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap()
    }

    pub fn uid(&self) -> &str {
        self.0["metadata"]["uid"].as_str().unwrap()
    }

    pub fn provider_id(&self) -> Option<&str> {
        self.0["spec"]["providerID"].as_str()
    }

    pub fn server(&self) -> Option<Uuid> {
        self.provider_id()?.rsplit('/').next()?.parse().ok()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub fn taints(&self) -> Vec<&str> {
        items(&self.0["spec"]["taints"]).map(|taint| taint["key"].as_str().unwrap()).collect()
    }

    pub fn is_initialised(&self) -> bool {
        !self.taints().contains(&UNINITIALIZED)
    }

    pub fn addresses(&self, kind: &str) -> Vec<&str> {
        let of_kind = items(&self.0["status"]["addresses"]).filter(|address| address["type"] == kind);
        of_kind.map(|address| address["address"].as_str().unwrap()).collect()
    }

    /// Each as `Type address`, in order.
    pub fn address_list(&self) -> Vec<String> {
        let line = |address: &Value| {
            format!("{} {}", address["type"].as_str().unwrap(), address["address"].as_str().unwrap())
        };
        items(&self.0["status"]["addresses"]).map(line).collect()
    }

    pub fn condition(&self, kind: &str, field: &str) -> &str {
        let condition = items(&self.0["status"]["conditions"]).find(|condition| condition["type"] == kind);
        condition.and_then(|condition| condition[field].as_str()).unwrap_or_default()
    }

    pub fn is_routed(&self) -> bool {
        self.condition("NetworkUnavailable", "reason") == "RouteCreated"
    }

    /// Of the condition `CloudIdentity`.
    pub fn reason(&self) -> &str {
        self.condition("CloudIdentity", "reason")
    }

    pub fn message(&self) -> &str {
        self.condition("CloudIdentity", "message")
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl std::fmt::Debug for Node {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (name, id, taints, addresses) =
            (self.name(), self.provider_id(), self.taints(), self.address_list());
        write!(
            formatter,
            "{name} {id:?} {taints:?} {addresses:?} {} {}: {}",
            self.0["metadata"]["labels"],
            self.reason(),
            self.message()
        )
    }
}
