//! Decodes a Service into a [`ServiceView`], and skips every field that the view does not use.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LoadBalancerStatus, Service};
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::annotations;
use super::view::{FINALIZER, Family, Port, ServiceView, Transport};
use crate::runtime::decode::{delegate_resource, deserialize_is_set};

/// One version of a Service, in the shape that kube's watcher needs.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "RawService")]
pub struct PrunedService {
    pub metadata: ObjectMeta,
    pub view: ServiceView,
}

delegate_resource!(PrunedService => Service);

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawService {
    metadata: RawMetadata,
    spec: RawSpec,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMetadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: Option<String>,
    #[serde(rename = "deletionTimestamp", deserialize_with = "deserialize_is_set")]
    is_terminating: bool,
    finalizers: Vec<String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    #[serde(rename = "type")]
    kind: String,
    load_balancer_class: Option<String>,
    ports: Vec<RawPort>,
    ip_families: Option<Vec<String>>,
    load_balancer_source_ranges: Vec<String>,
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: Option<String>,
    session_affinity: String,
    external_traffic_policy: String,
    health_check_node_port: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawPort {
    protocol: String,
    port: i64,
    node_port: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    load_balancer: LoadBalancerStatus,
}

/// Zero means that the port is not set.
fn parse_port_number(number: i64) -> Option<u16> {
    u16::try_from(number).ok().filter(|&number| number > 0)
}

impl From<RawService> for PrunedService {
    fn from(RawService { mut metadata, spec, status }: RawService) -> Self {
        let parse_port = |port: &RawPort| {
            Some(Port {
                transport: Transport::of(&port.protocol),
                number: parse_port_number(port.port)?,
                node_port: parse_port_number(port.node_port),
            })
        };
        let parse_family = |family: &String| if family == "IPv6" { Family::IPv6 } else { Family::IPv4 };
        // The finalizer and the status of a Service with a class are another controller's.
        let is_ours = spec.load_balancer_class.is_none();
        metadata.annotations.retain(|key, _| annotations::may_be_ours(key));
        let identity = ObjectMeta {
            uid: Some(metadata.uid.clone()),
            resource_version: metadata.resource_version,
            ..ObjectMeta::default()
        };
        let view = ServiceView {
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            wants_balancer: is_ours && spec.kind == "LoadBalancer" && !metadata.is_terminating,
            has_finalizer: is_ours && metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER),
            is_gone: false,
            annotations: metadata.annotations,
            ports: spec.ports.iter().filter_map(parse_port).collect(),
            families: spec
                .ip_families
                .map_or_else(|| vec![Family::IPv4], |families| families.iter().map(parse_family).collect()),
            source_ranges: spec.load_balancer_source_ranges,
            requested_ip: spec.load_balancer_ip.filter(|ip| !ip.is_empty()),
            is_sticky: spec.session_affinity == "ClientIP",
            is_local: spec.external_traffic_policy == "Local",
            health_port: parse_port_number(spec.health_check_node_port),
            ingress: status.load_balancer.ingress.filter(|_| is_ours).unwrap_or_default(),
        };
        Self { metadata: identity, view }
    }
}
