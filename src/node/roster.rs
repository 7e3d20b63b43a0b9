//! The Nodes as the route and service controllers see them: each with what the cloud says of it.
//!
//! A kubelet can write any address into its Node, so those two trust only the server's.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::lifecycle::was_seen_in;
use super::matching::{Evidence, Finding};
use super::plan::{Plan, State};
use super::seen::Seen;
use super::store::Store;
use super::verdict::Reason;
use super::view::{NodeView, PrunedNode};
use crate::inventory::Instance;
use crate::openstack::Scope;

/// How long the first look waits for the last server to be read.
const FIRST_READ: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub node: Arc<NodeView>,
    pub standing: Standing,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Standing {
    #[default]
    Unread,
    /// It is initialised, and is this server.
    Confirmed(Arc<Instance>),
    /// The cloud does not vouch for it, so it keeps what it has and gets nothing new.
    Unconfirmed,
    /// Its server has joined again under another name.
    Duplicate,
    /// It is held.
    Barred,
    /// Nova has a record of its server's deletion.
    Deleted,
    /// Its server was in this project, and Nova no longer has it there. It is otherwise `Unconfirmed`.
    Missing,
    /// It is not a server of this project, or it is unmanaged. It is otherwise `Unconfirmed`.
    External,
}

impl Standing {
    pub(super) fn after(&self, node: &NodeView, finding: &Finding, plan: &Plan) -> Self {
        match (finding.get_lookup_result(), plan.verdict.as_ref().map(|verdict| verdict.reason)) {
            (Finding::Unknown(_), _) if *self != Self::Unread => self.clone(),
            (Finding::Absent { evidence: Evidence::Deleted, .. }, _) => Self::Deleted,
            (_, Some(Reason::NameConflict | Reason::DuplicateInstance)) if plan.state == State::Waiting => {
                Self::Barred
            }
            (_, Some(Reason::DuplicateInstance)) => Self::Duplicate,
            (Finding::Server(instance), _) => Self::Confirmed(instance.clone()),
            (Finding::Absent { id, evidence: Evidence::NotFound(scope) }, _)
                if was_seen_in(node, *id, scope.as_deref()) =>
            {
                Self::Missing
            }
            (Finding::Mismatch { .. }, _) => Self::Missing,
            // A foreign Node has no `seen` annotation.
            (Finding::NoMatch { .. }, _)
                if matches!(self, Self::Confirmed(_) | Self::Missing | Self::Deleted) =>
            {
                Self::Missing
            }
            (Finding::Absent { .. } | Finding::NoMatch { .. } | Finding::Unmanaged, _) => Self::External,
            _ => Self::Unconfirmed,
        }
    }

    /// Whether the Node loses its routes and its pool members.
    pub fn is_excluded(&self) -> bool {
        matches!(self, Self::Barred | Self::Deleted)
    }
}

impl Machine {
    pub(super) fn new(node: Arc<NodeView>, standing: Standing) -> Self {
        let is_early = node.is_waiting() && !standing.is_excluded();
        Self { node, standing: if is_early { Standing::Unconfirmed } else { standing } }
    }

    pub fn instance(&self) -> Option<&Instance> {
        match &self.standing {
            Standing::Confirmed(instance) => Some(instance),
            _ => None,
        }
    }

    /// Where its server was last seen, by this process or an earlier one.
    pub fn last_scope(&self) -> Option<Scope> {
        match &self.standing {
            Standing::Confirmed(instance) => instance.scope.as_deref().cloned(),
            Standing::Barred | Standing::Deleted => None,
            _ => self.node.seen.as_ref().map(Seen::scope),
        }
    }
}

#[derive(Clone)]
pub struct Roster {
    store: Arc<Store>,
    changes: watch::Receiver<bool>,
}

impl Roster {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { changes: store.changes.subscribe(), store }
    }

    /// Returns once every Node has been listed, and as a rule, looked up.
    pub async fn filled(&mut self) {
        _ = self.changes.wait_for(|&is_listed| is_listed).await;
        let all_read = async {
            while self.machines().iter().any(|machine| machine.standing == Standing::Unread) {
                self.changed(Duration::from_millis(100)).await;
            }
        };
        _ = tokio::time::timeout(FIRST_READ, all_read).await;
    }

    /// Returns `linger` after the first change since `machines`, so that a burst is seen as one.
    pub async fn changed(&self, linger: Duration) {
        // The sender is in the store, which this keeps alive.
        _ = self.changes.clone().changed().await;
        tokio::time::sleep(linger).await;
    }

    /// By name.
    pub fn machines(&mut self) -> Vec<Machine> {
        self.changes.mark_unchanged();
        self.store.machines()
    }

    /// With which a write is refused if the Node is no longer as `node` shows it.
    pub fn version_of(&self, node: &NodeView) -> Option<String> {
        let current = self.store.slot(&node.name)?.current();
        (*current.view == *node).then_some(current.resource_version)
    }

    /// Takes the API server's answer to a write, which may be ahead of the watch.
    pub fn accept(&self, node: &PrunedNode) {
        self.store.slot(&node.view.name).inspect(|slot| self.store.offer(slot, node));
    }
}
