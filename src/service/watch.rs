//! Follows the cluster's Services and Nodes, and keeps one reconciler running for each Service that needs one.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinError;

use super::decode::PrunedService;
use super::drift::{self, Overview};
use super::execute::Turns;
use super::observe::Observer;
use super::reconcile::Reconciler;
use super::view::ServiceView;
use super::{Controller, targets};
use crate::node::{Machine, Roster};
use crate::openstack::Lane;
use crate::runtime::health::{Health, Part};
use crate::runtime::tasks::{self, Tracked};
use crate::runtime::watch::{Watch, is_older};

/// How long a change of one Node waits for those of others.
const LINGER: Duration = Duration::from_millis(200);

/// What all reconcilers share.
pub struct Shared {
    pub controller: Controller,
    pub observer: Observer,
    pub turns: Turns,
    /// By UID, the Services that exist and have a reconciler.
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    /// `None` until every Node is known.
    pub machines: watch::Sender<Option<Arc<[Machine]>>>,
    needs_machines: Notify,
    pub overviews: watch::Sender<Option<Arc<Overview>>>,
}

/// The newest known version of one Service. It is `None` if that has vanished with no word of its deletion.
pub struct Slot {
    pub view: watch::Sender<Option<Arc<ServiceView>>>,
    version: Mutex<String>,
}

impl Slot {
    fn wants_balancer(&self) -> bool {
        self.view.borrow().as_ref().is_some_and(|view| view.wants_balancer)
    }

    /// `may_go_back` is for a list, which does that if etcd was restored.
    pub fn offer(&self, service: PrunedService, may_go_back: bool) {
        let (mut version, offered) =
            (self.version.lock(), service.metadata.resource_version.clone().unwrap_or_default());
        let is_gone = self.view.borrow().as_ref().is_some_and(|view| view.is_gone);
        if !is_gone && (may_go_back || !is_older(&offered, &version)) {
            *version = offered;
            let new = Some(Arc::new(service.view));
            self.view.send_if_modified(|view| std::mem::replace(view, new) != *view);
        }
    }
}

impl Shared {
    pub async fn known_machines(&self) -> Arc<[Machine]> {
        self.needs_machines.notify_one();
        let mut machines = self.machines.subscribe();
        machines.wait_for(Option::is_some).await.ok().and_then(|known| known.clone()).unwrap_or_default()
    }

    pub fn services(&self) -> HashMap<String, bool> {
        self.slots.lock().iter().map(|(uid, slot)| (uid.clone(), slot.wants_balancer())).collect()
    }

    pub fn list_pinned_ips(&self) -> HashSet<IpAddr> {
        self.slots.lock().values().filter_map(|slot| slot.view.borrow().as_ref()?.get_pinned_ip()).collect()
    }

    /// For a reconciler whose Service is released. Says no if that wants a load balancer again.
    pub fn forget(&self, slot: &Arc<Slot>) -> bool {
        let mut slots = self.slots.lock();
        let is_done = !slot.wants_balancer();
        slots.retain(|_, other| !(is_done && Arc::ptr_eq(other, slot)));
        is_done
    }
}

pub async fn run(controller: Controller, roster: Roster, health: Health) -> JoinError {
    let watch = Watch::new(controller.api.reader(), health, Part::Services);
    let observer = Observer::new(controller.cloud.in_lane(Lane::LoadBalancers), controller.config.clone());
    let (turns, slots, machines, needs_machines, overviews) = Default::default();
    let shared = Arc::new(Shared { controller, observer, turns, slots, machines, needs_machines, overviews });
    tokio::select! {
        panic = tasks::run(shared.clone(), watch) => panic,
        never = follow_nodes(roster, &shared) => never,
        never = drift::poll(&shared.observer.cloud, shared.controller.period, &shared.overviews) => never,
    }
}

/// Does no work until there is such a Service.
async fn follow_nodes(mut roster: Roster, shared: &Shared) -> ! {
    shared.needs_machines.notified().await;
    roster.filled().await;
    loop {
        let new = roster.machines();
        shared.machines.send_if_modified(|known| {
            let is_same = known.as_ref().is_some_and(|old| {
                old.len() == new.len() && old.iter().zip(&new).all(|(a, b)| targets::is_same(a, b))
            });
            *known = Some(new.into());
            !is_same
        });
        roster.changed(LINGER).await;
    }
}

impl Tracked for Shared {
    type Object = PrunedService;
    type Slot = Arc<Slot>;

    fn key(metadata: &ObjectMeta) -> String {
        metadata.uid.clone().unwrap_or_default()
    }

    fn apply(&self, service: PrunedService, is_listed: bool) -> Option<Arc<Slot>> {
        let (uid, mut slots) = (Self::key(&service.metadata), self.slots.lock());
        if let Some(slot) = slots.get(&uid) {
            slot.offer(service, is_listed);
            return None;
        }
        let slot = Arc::new(Slot { view: watch::Sender::default(), version: Mutex::default() });
        slot.offer(service, true);
        let needs_us = slot.view.borrow().as_ref().is_some_and(|view| view.needs_us());
        needs_us.then(|| slots.entry(uid).or_insert(slot).clone())
    }

    /// If its finalizer was removed by force, its load balancer has yet to go.
    fn delete(&self, service: PrunedService) {
        let last = ServiceView { wants_balancer: false, is_gone: true, ..service.view };
        if let Some(slot) = self.slots.lock().remove(&last.uid) {
            slot.view.send_replace(Some(last.into()));
        }
    }

    fn remove(&self, uid: &str) {
        if let Some(slot) = self.slots.lock().remove(uid) {
            slot.view.send_replace(None);
        }
    }

    fn keep_only(&self, listed: &HashSet<String>) {
        for (_, slot) in self.slots.lock().extract_if(|uid, _| !listed.contains(uid)) {
            slot.view.send_replace(None);
        }
    }

    fn task(self: Arc<Self>, slot: Arc<Slot>) -> impl Future<Output = ()> + Send + 'static {
        Reconciler::new(self, slot).run()
    }
}
