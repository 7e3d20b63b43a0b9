//! The condition `NetworkUnavailable`, in upstream's words.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::node::{NetworkCondition, NodeView, PrunedNode, keys};
use crate::runtime::api::{ApiServer, Error, Priority};

/// A network plugin's own word that the network works is never overruled.
pub fn is_due(node: &NodeView, is_routed: bool) -> bool {
    match node.network {
        NetworkCondition::Unset => true,
        NetworkCondition::Routed => !is_routed,
        NetworkCondition::Unavailable => is_routed,
        NetworkCondition::VouchedFor => false,
    }
}

/// `version` guards it, so that a plugin's word which came meanwhile stands.
pub async fn write(
    api: &ApiServer,
    node: &NodeView,
    version: &str,
    is_routed: bool,
) -> Result<PrunedNode, Error> {
    let (status, reason, message) = if is_routed {
        ("False", "RouteCreated", "RouteController created a route")
    } else {
        ("True", "NoRouteCreated", "RouteController failed to create a route")
    };
    let now = format!("{:.0}", Timestamp::now());
    let patch = Patch::Strategic(json!({
        "metadata": {"uid": node.uid, "resourceVersion": version},
        "status": {"conditions": [{
            "type": keys::NETWORK_CONDITION, "status": status, "reason": reason, "message": message,
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        }]},
    }));
    let send =
        async |client| kube::Api::all(client).patch_status(&node.name, &PatchParams::default(), &patch).await;
    api.write(Priority::Routine, send).await
}
