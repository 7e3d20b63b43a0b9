//! A Node, pruned while it is parsed to what a decision can depend on.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use uuid::Uuid;

use super::keys;
use super::labels::Labels;
use super::seen::Seen;
use super::verdict::Reason;
use crate::naming::instance_id;
use crate::runtime::decode::{delegate_resource, deserialize_is_set};

/// Heartbeats, images and others' annotations are not in it, so they cause no work.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    /// Deleted, and waiting for a finalizer.
    pub terminating: bool,
    pub provider_id: Option<String>,
    pub system_uuid: Option<Uuid>,
    pub taints: Vec<Taint>,
    pub labels: Labels,
    pub unmanaged: bool,
    pub keep: bool,
    pub provided_ip: Option<String>,
    pub seen: Option<Seen>,
    pub addresses: Vec<Address>,
    pub readiness: Readiness,
    pub identity: Option<Condition>,
    pub pod_cidrs: Box<[IpNet]>,
    pub network: NetworkCondition,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Kept as text, because it is only written back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

/// `NetworkUnavailable`, which a network plugin may set too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NetworkCondition {
    #[default]
    Unset,
    Routed,
    Unavailable,
    /// False, for a reason that is not the route controller's.
    VouchedFor,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// The kubelet says so, or has said nothing yet.
    #[default]
    NotReady,
    /// The kubelet has stopped reporting.
    Silent,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    #[serde(rename = "type", default)]
    pub kind: Cow<'static, str>,
    #[serde(default)]
    pub address: String,
}

impl Address {
    pub const INTERNAL: &str = "InternalIP";
    pub const EXTERNAL: &str = "ExternalIP";
    pub const HOSTNAME: &str = "Hostname";

    pub fn new(kind: &'static str, address: impl std::fmt::Display) -> Self {
        Self { kind: kind.into(), address: address.to_string() }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.address.parse().ok()
    }
}

/// `CloudIdentity`. A kubelet can write anything into it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// If it is one of ours, with the status that goes with it.
    pub reason: Option<Reason>,
    /// A hash, since it is only ever compared.
    message: u64,
}

impl Condition {
    pub fn new(reason: Option<Reason>, message: &str) -> Self {
        Self { reason, message: crate::fingerprint(message) }
    }
}

impl NodeView {
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether it has yet to be initialised.
    pub fn is_waiting(&self) -> bool {
        self.has_taint(keys::UNINITIALIZED_TAINT)
    }

    /// The reason that its condition gives.
    pub fn shown_reason(&self) -> Option<Reason> {
        self.identity.as_ref()?.reason
    }

    pub fn is_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// Those of one type, in order.
    pub fn ips(&self, kind: &str) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter(move |item| item.kind == kind).filter_map(Address::ip)
    }

    /// Every address that the Node says it has.
    pub fn reported_ips(&self) -> impl Iterator<Item = IpAddr> {
        let provided =
            self.provided_ip.iter().flat_map(|list| list.split(',')).filter_map(|ip| ip.parse().ok());
        provided.chain(self.addresses.iter().filter_map(Address::ip))
    }
}

/// One version of a Node, in the shape that kube's watcher needs.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "RawNode")]
pub struct PrunedNode {
    metadata: ObjectMeta,
    pub view: Arc<NodeView>,
}

impl PrunedNode {
    pub fn resource_version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }
}

delegate_resource!(PrunedNode => Node);

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNode {
    metadata: RawMetadata,
    spec: RawSpec,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMetadata {
    name: String,
    uid: String,
    resource_version: Option<String>,
    creation_timestamp: Option<String>,
    #[serde(rename = "deletionTimestamp", deserialize_with = "deserialize_is_set")]
    is_terminating: bool,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    taints: Vec<Taint>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    addresses: Vec<Address>,
    conditions: Vec<RawCondition>,
    node_info: RawNodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNodeInfo {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
}

impl From<RawCondition> for Condition {
    fn from(raw: RawCondition) -> Self {
        let is_it = |reason: &Reason| <&str>::from(reason) == raw.reason && reason.status() == raw.status;
        Self::new(Reason::iter().find(is_it), &raw.message)
    }
}

impl From<RawNode> for PrunedNode {
    fn from(RawNode { mut metadata, mut spec, mut status }: RawNode) -> Self {
        let is_true = |value: Option<&String>| value.is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let unmanaged = is_true(metadata.labels.get(keys::UNMANAGED));
        let ready = status.conditions.iter().find(|condition| condition.kind == "Ready");
        let readiness = match ready.map(|condition| condition.status.as_str()) {
            Some("True") => Readiness::Ready,
            Some("Unknown") => Readiness::Silent,
            _ => Readiness::NotReady,
        };
        let network = status.conditions.iter().find(|condition| condition.kind == keys::NETWORK_CONDITION);
        let network = match network.map(|condition| (condition.status.as_str(), condition.reason.as_str())) {
            Some(("False", "RouteCreated")) => NetworkCondition::Routed,
            Some(("False", _)) => NetworkCondition::VouchedFor,
            Some(("True", _)) => NetworkCondition::Unavailable,
            _ => NetworkCondition::Unset,
        };
        spec.taints.shrink_to_fit();
        status.addresses.shrink_to_fit();
        for Address { kind, .. } in &mut status.addresses {
            if let Some(usual) = [Address::INTERNAL, Address::EXTERNAL, Address::HOSTNAME]
                .into_iter()
                .find(|usual| usual == kind)
            {
                *kind = usual.into();
            }
        }
        let view = NodeView {
            name: metadata.name.clone(),
            uid: metadata.uid,
            created: metadata.creation_timestamp.and_then(|text| text.parse().ok()).unwrap_or_default(),
            terminating: metadata.is_terminating,
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            system_uuid: instance_id(&status.node_info.system_uuid),
            taints: spec.taints,
            labels: metadata.labels.into(),
            unmanaged,
            keep: is_true(metadata.annotations.get(keys::KEEP)),
            provided_ip: metadata.annotations.remove(keys::PROVIDED_IP),
            seen: metadata.annotations.get(keys::SEEN).and_then(|text| Seen::parse(text)),
            addresses: status.addresses,
            readiness,
            network,
            pod_cidrs: spec
                .pod_cidrs
                .iter()
                .filter_map(|cidr| cidr.parse().ok())
                .map(|cidr: IpNet| cidr.trunc())
                .collect(),
            identity: status
                .conditions
                .into_iter()
                .find(|condition| condition.kind == keys::CONDITION)
                .map(Into::into),
        };
        let metadata = ObjectMeta {
            name: Some(metadata.name),
            resource_version: metadata.resource_version,
            ..ObjectMeta::default()
        };
        Self { metadata, view: Arc::new(view) }
    }
}
