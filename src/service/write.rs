//! The only code that changes a Service. All goes through its status, which is what RBAC allows
//! Kubernetes' own service controller.

use k8s_openapi::api::core::v1::LoadBalancerIngress;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::annotations::{ADDRESS, ID};
use super::decode::PrunedService;
use super::desired::Desired;
use super::plan::Outcome;
use super::view::{FINALIZER, ServiceView};
use crate::config::LoadBalancerConfig;
use crate::runtime::api::{ApiServer, Error, Priority};

/// The Service as it should be after a sync.
pub fn after(
    service: &ServiceView,
    outcome: &Outcome,
    desired: &Desired,
    config: &LoadBalancerConfig,
) -> ServiceView {
    let mut after = service.clone();
    match outcome {
        Outcome::Unfinished => {}
        Outcome::Serving { id, addresses } => {
            after.annotations.insert(ID.into(), id.to_string());
            after.annotations.extend(addresses.first().map(|ip| (ADDRESS.into(), ip.to_string())));
            after.ingress = ingress(addresses, desired, config);
            // An API server before 1.30 drops the mode.
            let is_shown = |(new, old): (&LoadBalancerIngress, &LoadBalancerIngress)| {
                *new == LoadBalancerIngress {
                    ip_mode: old.ip_mode.clone().or(new.ip_mode.clone()),
                    ..old.clone()
                }
            };
            if after.ingress.len() == service.ingress.len()
                && after.ingress.iter().zip(&service.ingress).all(is_shown)
            {
                after.ingress.clone_from(&service.ingress);
            }
        }
        Outcome::Released { is_id_stale } => {
            after.annotations.retain(|key, _| key != ADDRESS && !(key == ID && *is_id_stale));
            (after.has_finalizer, after.ingress) = (false, Vec::new());
        }
    }
    after
}

fn ingress(
    addresses: &[std::net::IpAddr],
    desired: &Desired,
    config: &LoadBalancerConfig,
) -> Vec<LoadBalancerIngress> {
    let by_name =
        |hostname| LoadBalancerIngress { hostname: Some(hostname), ..LoadBalancerIngress::default() };
    // kube-proxy would take a pod's traffic past the load balancer, and so past the PROXY header.
    let mode = if desired.proxy_protocol.is_some() { "Proxy" } else { "VIP" };
    let entry = |ip: &std::net::IpAddr| match config
        .ingress_suffix
        .as_ref()
        .filter(|_| desired.proxy_protocol.is_some() && ip.is_ipv4())
    {
        Some(suffix) => by_name(format!("{ip}.{suffix}")),
        None => LoadBalancerIngress {
            ip: Some(ip.to_string()),
            ip_mode: Some(mode.into()),
            ..LoadBalancerIngress::default()
        },
    };
    desired
        .hostname
        .clone()
        .map_or_else(|| addresses.iter().map(entry).collect(), |hostname| vec![by_name(hostname)])
}

/// Writes what differs between the two, and nothing else.
pub async fn patch(api: &ApiServer, old: &ServiceView, new: &ServiceView) -> Result<PrunedService, Error> {
    let changed =
        [ID, ADDRESS].into_iter().filter(|&key| old.annotations.get(key) != new.annotations.get(key));
    let annotations: Value = changed.map(|key| (key, json!(new.annotations.get(key)))).collect();
    let finalizers = if new.has_finalizer { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
    let finalizers = (old.has_finalizer != new.has_finalizer).then(|| (finalizers, json!([FINALIZER])));
    let metadata: Value =
        [("uid", json!(old.uid)), ("annotations", annotations)].into_iter().chain(finalizers).collect();
    let balancer = if old.ingress == new.ingress { json!({}) } else { json!({"ingress": new.ingress}) };
    let patch = Patch::Strategic(json!({"metadata": metadata, "status": {"loadBalancer": balancer}}));
    let send = async |client| {
        kube::Api::namespaced(client, &old.namespace)
            .patch_status(&old.name, &PatchParams::default(), &patch)
            .await
    };
    api.write(Priority::Service, send).await
}
