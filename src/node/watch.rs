//! Takes the cluster's Nodes into the store, and starts a reconciler for each.

use std::collections::HashSet;
use std::sync::Arc;

use kube::api::ObjectMeta;

use super::Controller;
use super::reconcile::Reconciler;
use super::store::Slot;
use super::view::PrunedNode;
use crate::runtime::tasks::Tracked;

impl Tracked for Controller {
    type Object = PrunedNode;
    type Slot = Arc<Slot>;

    fn key(metadata: &ObjectMeta) -> String {
        metadata.name.clone().unwrap_or_default()
    }

    fn apply(&self, node: PrunedNode, is_listed: bool) -> Option<Arc<Slot>> {
        self.store.apply(&node, is_listed)
    }

    fn delete(&self, node: PrunedNode) {
        self.store.remove(&node.view.name);
    }

    fn remove(&self, name: &str) {
        self.store.remove(name);
    }

    fn keep_only(&self, listed: &HashSet<String>) {
        for node in self.store.views().iter().filter(|node| !listed.contains(&node.name)) {
            self.store.remove(&node.name);
        }
        self.store.changes.send_replace(true);
    }

    fn task(self: Arc<Self>, slot: Arc<Slot>) -> impl Future<Output = ()> + Send + 'static {
        let mut reconciler = Reconciler::new(self, slot);
        async move { reconciler.run().await }
    }
}
