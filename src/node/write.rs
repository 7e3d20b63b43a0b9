//! The only code that changes a Node.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::keys;
use super::plan::{SpecChange, StatusChange};
use super::store::Current;
use super::view::{NodeView, PrunedNode};
use crate::runtime::api::{ApiServer, Error, Priority};

/// Enough to keep the API server's slots full.
const TURNS: usize = 32;

pub struct Writer {
    pub api: Arc<ApiServer>,
    new_nodes: Arc<Semaphore>,
    working_nodes: Arc<Semaphore>,
}

type Nodes = kube::Api<PrunedNode>;

fn priority(node: &NodeView) -> Priority {
    if node.is_waiting() { Priority::Urgent } else { Priority::Routine }
}

impl Writer {
    pub fn new(api: Arc<ApiServer>) -> Self {
        Self { api, new_nodes: Semaphore::new(TURNS).into(), working_nodes: Semaphore::new(TURNS).into() }
    }

    /// The queue in which this Node waits to be written.
    pub fn turns(&self, node: &NodeView) -> Arc<Semaphore> {
        if node.is_waiting() { &self.new_nodes } else { &self.working_nodes }.clone()
    }

    pub async fn read(&self, node: &NodeView) -> Result<PrunedNode, Error> {
        self.api.write(priority(node), async |client| Nodes::all(client).get(&node.name).await).await
    }

    /// Guarded by the UID alone: a kubelet writes its status often, and none of it is touched.
    pub async fn status(&self, node: &NodeView, change: &StatusChange) -> Result<PrunedNode, Error> {
        let patch = Patch::Strategic(status_patch(node, change, Timestamp::now()));
        let send =
            async |client| Nodes::all(client).patch_status(&node.name, &PatchParams::default(), &patch).await;
        self.api.write(priority(node), send).await
    }

    /// Guarded by the version too, or a taint that was added meanwhile would be lost.
    pub async fn spec(&self, current: &Current, change: &SpecChange) -> Result<PrunedNode, Error> {
        let node = &current.view;
        let patch = Patch::Strategic(json!({
            "metadata": {"uid": node.uid, "resourceVersion": current.resource_version},
            "spec": present([("providerID", json!(change.provider_id)), ("taints", json!(change.taints))]),
        }));
        let send = async |client| Nodes::all(client).patch(&node.name, &PatchParams::default(), &patch).await;
        self.api.write(priority(node), send).await
    }

    /// Fails if the Node has changed in any way since the decision, as by turning Ready.
    pub async fn delete(&self, current: &Current) -> Result<(), Error> {
        let node = &current.view;
        let preconditions = Preconditions {
            uid: Some(node.uid.clone()),
            resource_version: Some(current.resource_version.clone()),
        };
        let params = DeleteParams::default().preconditions(preconditions);
        self.api
            .write(Priority::Routine, async |client| {
                Nodes::all(client).delete(&node.name, &params).await.map(drop)
            })
            .await
    }
}

/// In a patch, `null` deletes.
fn present<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn status_patch(node: &NodeView, change: &StatusChange, now: Timestamp) -> Value {
    let now = format!("{now:.0}");
    // Without the directive, addresses are merged by type, which mixes up two InternalIPs.
    let addresses = change.addresses.as_ref().map(|addresses| {
        addresses
            .iter()
            .map(|address| json!(address))
            .chain([json!({"$patch": "replace"})])
            .collect::<Value>()
    });
    let conditions = change.condition.as_ref().map(|verdict| {
        let status = verdict.reason.status();
        let flips = node.shown_reason().is_none_or(|shown| shown.status() != status);
        [present([
            ("type", json!(keys::CONDITION)),
            ("status", json!(status)),
            ("reason", json!(verdict.reason)),
            ("message", json!(verdict.message)),
            ("lastHeartbeatTime", json!(now)),
            ("lastTransitionTime", json!(flips.then_some(&now))),
        ])]
    });
    json!({
        "metadata": present([
            ("uid", json!(node.uid)),
            ("labels", json!((!change.labels.is_empty()).then_some(&change.labels))),
            ("annotations", json!(change.seen.as_ref().map(|seen| json!({keys::SEEN: seen.annotation()})))),
        ]),
        "status": present([("addresses", json!(addresses)), ("conditions", json!(conditions))]),
    })
}
