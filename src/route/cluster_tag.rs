//! The tag on each next hop's port. It proves that a route is this cluster's after its Node is deleted.

use k8s_openapi::api::core::v1 as core;
use kube::Api;
use kube::api::{ListParams, ObjectMeta};
use uuid::Uuid;

use crate::runtime::api::{Error, call};
use crate::runtime::decode::{delegate_resource, deserialize_identity};

#[derive(Clone, Debug, serde::Deserialize)]
struct ServiceIdentity {
    #[serde(deserialize_with = "deserialize_identity")]
    metadata: ObjectMeta,
}

delegate_resource!(ServiceIdentity => core::Service);

/// Two clusters can have the same name, router and CIDR, so the tag has the UID of the Service
/// `default/kubernetes`. Upstream's RBAC rules allow listing Services, and do not allow reading a namespace.
///
/// Returns `None` if that Service does not exist or may not be listed. Running clusters carry the tag, so its
/// format must not change.
pub async fn read_cluster_tag(client: kube::Client) -> Result<Option<String>, Error> {
    let params = ListParams::default().fields("metadata.name=kubernetes");
    let services = match call(Api::<ServiceIdentity>::namespaced(client, "default").list(&params)).await {
        Ok(list) => list.items,
        Err(error) if error.is_passing() => return Err(error),
        Err(error) => {
            tracing::warn!(%error, "cannot read the cluster's ID, so ports of Nodes are not tagged");
            Vec::new()
        }
    };
    let uid = services.iter().find_map(|service| service.metadata.uid.as_ref()?.parse::<Uuid>().ok());
    Ok(uid.map(|uid| format!("k8s-cluster-{uid}")))
}
