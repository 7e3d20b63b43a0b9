//! The newest known version of every Node, and which Nodes share a server.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use uuid::Uuid;

use super::matching::Finding;
use super::plan::Plan;
use super::roster::{Machine, Standing};
use super::view::{NodeView, PrunedNode};
use crate::naming::ProviderId;
use crate::runtime::watch::is_older;

pub struct Store {
    region: Option<String>,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    claims: Mutex<HashMap<Uuid, Vec<Weak<Slot>>>>,
    own_nodes: Mutex<OwnNodes>,
    /// Sent for each change to the roster. It is true once every Node has been listed.
    pub changes: watch::Sender<bool>,
}

/// Whether any Node is a server of the project and region that this controller has credentials for.
#[derive(Clone, Copy, Default, PartialEq)]
enum OwnNodes {
    /// Some Nodes have not been looked up yet.
    #[default]
    Pending,
    NotFound,
    Found,
}

/// One Node, from its creation to its deletion. A namesake gets a new slot.
pub struct Slot {
    current: Mutex<Current>,
    /// Notified for anything but a change of the Node itself, such as one of its server or a peer.
    pub wake: Arc<Notify>,
    pub changed: Notify,
}

#[derive(Clone)]
pub struct Current {
    pub view: Arc<NodeView>,
    pub resource_version: String,
    pub gone: bool,
    pub standing: Standing,
    claim: Option<Uuid>,
}

impl Slot {
    pub fn current(&self) -> Current {
        self.current.lock().clone()
    }

    pub fn view(&self) -> Arc<NodeView> {
        self.current.lock().view.clone()
    }
}

impl Store {
    pub fn new(region: Option<String>) -> Self {
        Self {
            region,
            slots: Mutex::default(),
            claims: Mutex::default(),
            own_nodes: Mutex::default(),
            changes: watch::Sender::default(),
        }
    }

    /// Takes a Node from the watch. Returns its slot if that is new.
    pub fn apply(&self, node: &PrunedNode, relisted: bool) -> Option<Arc<Slot>> {
        if let Some(slot) = self.slot(&node.view.name).filter(|slot| slot.view().uid == node.view.uid) {
            // A list may go back in time, if etcd was restored.
            self.update(&slot, node, relisted);
            return None;
        }
        self.remove(&node.view.name);
        let current = Current {
            view: node.view.clone(),
            resource_version: node.resource_version().into(),
            gone: false,
            standing: Standing::Unread,
            claim: None,
        };
        let slot = Arc::new(Slot { current: current.into(), wake: Arc::default(), changed: Notify::new() });
        self.slots.lock().insert(node.view.name.clone(), slot.clone());
        self.claim(&slot, self.provider_server(&node.view));
        self.announce();
        Some(slot)
    }

    pub fn slot(&self, name: &str) -> Option<Arc<Slot>> {
        self.slots.lock().get(name).cloned()
    }

    /// Takes the API server's answer to a request of ours, which may be ahead of the watch.
    pub fn offer(&self, slot: &Arc<Slot>, node: &PrunedNode) {
        if slot.view().uid == node.view.uid {
            self.update(slot, node, false);
        }
    }

    fn update(&self, slot: &Arc<Slot>, node: &PrunedNode, even_if_older: bool) {
        let mut current = slot.current.lock();
        if !even_if_older && is_older(node.resource_version(), &current.resource_version) {
            return;
        }
        node.resource_version().clone_into(&mut current.resource_version);
        if current.view == node.view {
            return;
        }
        let before = std::mem::replace(&mut current.view, node.view.clone());
        let claim = self.provider_server(&node.view).or(current.claim);
        drop(current);
        slot.changed.notify_one();
        self.announce();
        self.claim(slot, claim);
        let as_a_peer = |view: &NodeView| {
            (view.is_ready(), view.is_waiting(), view.provider_id.is_some(), view.unmanaged)
        };
        if as_a_peer(&before) != as_a_peer(&node.view) {
            self.wake_peers(slot, claim);
        }
    }

    pub fn remove(&self, name: &str) {
        let Some(slot) = self.slots.lock().remove(name) else { return };
        slot.current.lock().gone = true;
        slot.changed.notify_one();
        self.claim(&slot, None);
        self.announce();
        self.finish_first_lookups();
    }

    fn announce(&self) {
        self.changes.send_modify(|_| {});
    }

    /// Records what a decision has shown of the Node.
    pub fn rank(&self, slot: &Slot, finding: &Finding, plan: &Plan) {
        let mut current = slot.current.lock();
        let standing = current.standing.after(&current.view, finding, plan);
        if matches!(standing, Standing::Confirmed(_)) {
            *self.own_nodes.lock() = OwnNodes::Found;
        }
        // An equal one is not taken, since it may be a second copy of what the inventory keeps.
        if standing != current.standing {
            current.standing = standing;
            drop(current);
            self.announce();
            self.finish_first_lookups();
        }
    }

    /// Whether every Node was looked up and none was found, as with credentials for the wrong project.
    pub fn has_no_own_node(&self) -> bool {
        *self.own_nodes.lock() == OwnNodes::NotFound
    }

    /// Wakes every Node when `has_no_own_node` becomes true.
    fn finish_first_lookups(&self) {
        if *self.own_nodes.lock() != OwnNodes::Pending || !*self.changes.borrow() {
            return;
        }
        let slots = self.slots.lock();
        if slots.values().all(|slot| slot.current.lock().standing != Standing::Unread) {
            *self.own_nodes.lock() = OwnNodes::NotFound;
            slots.values().for_each(|slot| slot.wake.notify_one());
        }
    }

    pub fn machines(&self) -> Vec<Machine> {
        let machine = |slot: &Arc<Slot>| {
            let current = slot.current.lock();
            Machine::new(current.view.clone(), current.standing.clone())
        };
        let mut machines: Vec<_> = self.slots.lock().values().map(machine).collect();
        machines.sort_unstable_by(|a, b| a.node.name.cmp(&b.node.name));
        machines
    }

    pub fn views(&self) -> Vec<Arc<NodeView>> {
        self.slots.lock().values().map(|slot| slot.view()).collect()
    }

    /// Records which server a Node is, so that it is woken when another Node of that server changes.
    pub fn claim(&self, slot: &Arc<Slot>, server: Option<Uuid>) {
        let mut claims = self.claims.lock();
        let (earlier, server) = {
            let mut current = slot.current.lock();
            let server = server.filter(|_| !current.gone);
            (std::mem::replace(&mut current.claim, server), server)
        };
        if earlier == server {
            return;
        }
        if let Some((id, mut slots)) = earlier.and_then(|id| claims.remove_entry(&id)) {
            slots.retain(|other| other.as_ptr() != Arc::as_ptr(slot));
            claims.extend((!slots.is_empty()).then_some((id, slots)));
        }
        if let Some(id) = server {
            claims.entry(id).or_insert_with(|| Vec::with_capacity(1)).push(Arc::downgrade(slot));
        }
        drop(claims);
        // Only a Node with a provider ID is anyone's peer.
        if slot.view().provider_id.is_some() {
            self.wake_peers(slot, earlier);
            self.wake_peers(slot, server);
        }
    }

    /// The other initialised Nodes whose provider ID names `server`, by name.
    pub fn peers(&self, slot: &Arc<Slot>, server: Option<Uuid>) -> Vec<Arc<NodeView>> {
        let is_peer = |view: &Arc<NodeView>| !view.is_waiting() && self.provider_server(view) == server;
        let mut peers: Vec<_> =
            self.others(slot, server).iter().map(|other| other.view()).filter(is_peer).collect();
        peers.sort_by(|a, b| a.name.cmp(&b.name));
        peers
    }

    fn others(&self, slot: &Arc<Slot>, server: Option<Uuid>) -> Vec<Arc<Slot>> {
        let claims = self.claims.lock();
        let claimants = server.and_then(|id| claims.get(&id)).into_iter().flatten().filter_map(Weak::upgrade);
        claimants.filter(|other| !Arc::ptr_eq(other, slot)).collect()
    }

    fn wake_peers(&self, slot: &Arc<Slot>, server: Option<Uuid>) {
        self.others(slot, server).iter().for_each(|other| other.wake.notify_one());
    }

    /// The server that a managed Node's provider ID names.
    pub fn provider_server(&self, node: &NodeView) -> Option<Uuid> {
        match ProviderId::parse(node.provider_id.as_deref()?, self.region.as_deref()) {
            ProviderId::Ours(id) if !node.unmanaged => Some(id),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests;
