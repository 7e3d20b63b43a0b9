//! The task that owns one Service: sync, tell, and sleep until something changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::conflict::ConflictDetector;
use super::desired::Desired;
use super::drift::Watchpoint;
use super::execute::{Executor, Progress};
use super::login::Login;
use super::metrics::{Operation, State};
use super::observe::{Found, Subject};
use super::ownership::Cluster;
use super::plan::Outcome;
use super::targets;
use super::view::ServiceView;
use super::watch::{Shared, Slot};
use super::{Controller, Failure, write};
use crate::backoff::Backoff;
use crate::metrics::Counted;
use crate::node::Machine;
use crate::openstack::Service;
use crate::runtime::events::Notice;

/// The API server drops an event after an hour.
const REPEAT_AFTER: Duration = Duration::from_mins(30);
/// Polls between full syncs. A poll does not show a security group, and can miss a change within a second
/// of ours.
const POLLS_WITH_GROUPS: u32 = 5;
const POLLS_WITHOUT: u32 = 60;

pub struct Reconciler {
    shared: Arc<Shared>,
    slot: Arc<Slot>,
    backoff: Backoff,
    /// When each warning was last given, by whether it is of a failure and by its text.
    warned: HashMap<(bool, String), Instant>,
    counted: Counted,
    is_failing: bool,
    conflicts: ConflictDetector,
}

/// One sync, and what its events depend on.
struct Sync<'a> {
    reconciler: &'a mut Reconciler,
    service: Arc<ServiceView>,
    operation: Operation,
    has_written: bool,
    /// When to write a field again that another writer keeps reverting.
    deferred: Option<Instant>,
}

impl Reconciler {
    pub fn new(shared: Arc<Shared>, slot: Arc<Slot>) -> Self {
        let counted = shared.controller.metrics.count(State::Syncing);
        Self {
            shared,
            slot,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_mins(5)),
            warned: HashMap::new(),
            counted,
            is_failing: false,
            conflicts: ConflictDetector::default(),
        }
    }

    pub async fn run(mut self) {
        let (shared, mut operation) = (self.shared.clone(), Operation::Ensure);
        let Controller { metrics, config, period, .. } = &shared.controller;
        loop {
            let machines = shared.known_machines().await;
            let Some(service) = self.current() else { break };
            let (began, desired) = (Instant::now(), Desired::new(&service, config, &machines));
            operation = if service.wants_balancer { operation } else { Operation::Delete };
            let mut sync =
                Sync { reconciler: &mut self, service, operation, has_written: false, deferred: None };
            let outcome = Box::pin(sync.run(&desired, &machines)).await;
            if matches!(outcome, Err(Failure::Outdated)) {
                operation = Operation::Ensure;
                continue;
            }
            sync.tell(outcome.as_ref().err());
            let Sync { service, deferred, .. } = sync;
            metrics.synced(operation, began.elapsed(), outcome.is_err());
            self.counted = metrics.count(if outcome.is_ok() { State::Ready } else { State::Failing });
            let wait = match &outcome {
                Ok(_) if !service.wants_balancer && shared.forget(&self.slot) => break,
                Ok(_) => {
                    self.backoff.reset();
                    *period * if config.manages_security_groups { POLLS_WITH_GROUPS } else { POLLS_WITHOUT }
                }
                Err(_) => self.backoff.next_wait(),
            };
            let synced_membership = targets::hash_membership(&desired.targets, &machines);
            let selector = desired.options.selector;
            drop((machines, desired.targets));
            let has_other_targets = |machines: &[Machine]| {
                let targets = targets::select(machines, &selector, &config.trusted_node_cidrs);
                targets::hash_membership(&targets, machines) != synced_membership
            };
            let until = deferred.into_iter().fold(Instant::now() + wait, Instant::min);
            operation = self.idle(&service, has_other_targets, outcome.ok().flatten(), until).await;
        }
    }

    fn current(&self) -> Option<Arc<ServiceView>> {
        self.slot.view.borrow().clone()
    }

    async fn idle(
        &mut self,
        synced: &Arc<ServiceView>,
        has_other_targets: impl Fn(&[Machine]) -> bool,
        watchpoint: Option<Watchpoint>,
        until: Instant,
    ) -> Operation {
        let (mut views, mut machines) = (self.slot.view.subscribe(), self.shared.machines.subscribe());
        let drifted = async {
            let Some(watchpoint) = watchpoint else { return std::future::pending().await };
            _ = self
                .shared
                .overviews
                .subscribe()
                .wait_for(|overview| overview.as_ref().is_some_and(|it| watchpoint.has_drifted(it)))
                .await;
        };
        tokio::select! {
            biased;
            _ = views.wait_for(|view| view.as_ref() != Some(synced)) => self.backoff.reset(),
            _ = machines.wait_for(|machines| machines.as_deref().is_some_and(&has_other_targets)) => return Operation::Update,
            () = drifted => {}
            () = sleep_until(until) => {}
        }
        Operation::Ensure
    }
}

impl Sync<'_> {
    async fn run(&mut self, desired: &Desired, machines: &[Machine]) -> Result<Option<Watchpoint>, Failure> {
        let shared = self.reconciler.shared.clone();
        let cloud = shared.observer.cloud.pin().await?;
        let login = Login::judge(cloud.pinned_scope(), machines);
        let has_nothing_to_remove = !self.service.wants_balancer
            && self.service.ingress.is_empty()
            && self.service.annotated_id().is_none();
        // Before the finalizer, which a cloud with no Octavia could not honour.
        let (outcome, watchpoint) = match shared.observer.version().await {
            Err(_) if has_nothing_to_remove && !cloud.offers(Service::Octavia).await? => {
                login.vouch_for(&Found::default(), &self.service)?;
                (Outcome::Released { is_id_stale: false }, None)
            }
            Err(failure) => return Err(failure),
            Ok(_) => {
                if self.service.wants_balancer {
                    self.add_finalizer().await?;
                }
                let (service, services) = (self.service.clone(), shared.services());
                let pinned_ips = shared.list_pinned_ips();
                let subject = Subject {
                    service: &service,
                    desired,
                    cluster: Cluster {
                        machines,
                        services: &services,
                        pinned_ips: &pinned_ips,
                        login: &login,
                    },
                    lists_duplicates: matches!(self.operation, Operation::Ensure),
                };
                let mut executor = Executor {
                    observer: &shared.observer,
                    cloud: &cloud,
                    turns: &shared.turns,
                    progress: self,
                    last_wait: Duration::ZERO,
                };
                executor.converge(subject).await.map(|(outcome, watchpoint)| (outcome, Some(watchpoint)))?
            }
        };
        if self.is_outdated() {
            return Err(Failure::Outdated);
        }
        self.publish(write::after(&self.service, &outcome, desired, &shared.controller.config)).await?;
        Ok(watchpoint)
    }

    async fn publish(&mut self, mut after: ServiceView) -> Result<(), Failure> {
        self.defer_contested_fields(&mut after);
        if after != *self.service && !self.service.is_gone {
            self.is_about_to_write();
            self.write(after).await?;
        }
        Ok(())
    }

    async fn add_finalizer(&mut self) -> Result<(), Failure> {
        let mut new = ServiceView { has_finalizer: true, ..(*self.service).clone() };
        self.defer_contested_fields(&mut new);
        self.write(new).await
    }

    fn defer_contested_fields(&mut self, new: &mut ServiceView) {
        let due = self.reconciler.conflicts.defer_contested_fields(&self.service, new);
        self.deferred = self.deferred.into_iter().chain(due).min();
    }

    async fn write(&mut self, new: ServiceView) -> Result<(), Failure> {
        if new == *self.service {
            return Ok(());
        }
        match write::patch(&self.reconciler.shared.controller.api, &self.service, &new).await {
            Ok(written) => self.reconciler.slot.offer(written, false),
            Err(error) if error.is_not_found() && !new.has_finalizer => {}
            Err(error) => return Err(error.into()),
        }
        for warning in self.reconciler.conflicts.record_write(&self.service, &new) {
            self.notice(warning);
        }
        self.service = new.into();
        Ok(())
    }

    fn tell(&mut self, failure: Option<&Failure>) {
        let had_failed = std::mem::replace(&mut self.reconciler.is_failing, failure.is_some());
        let cause = failure.map_or_default(|failure| format!("{:.900}", failure.to_string()));
        let notice = match (failure, self.operation) {
            (Some(Failure::NoNodes(_)), _) => {
                Notice::warning("UnAvailableLoadBalancer", format!("There are no available nodes: {cause}."))
            }
            (Some(_), Operation::Delete) => {
                Notice::warning("DeleteLoadBalancerFailed", format!("Error deleting load balancer: {cause}."))
            }
            (Some(_), Operation::Update) if !had_failed => {
                Notice::warning("UpdateLoadBalancerFailed", format!("Error updating load balancer: {cause}."))
            }
            (Some(_), _) => {
                Notice::warning("SyncLoadBalancerFailed", format!("Error syncing load balancer: {cause}."))
            }
            (None, _) if !self.has_written && !had_failed => return,
            (None, Operation::Ensure) => Notice::normal("EnsuredLoadBalancer", "Ensured load balancer"),
            (None, Operation::Update) => {
                Notice::normal("UpdatedLoadBalancer", "Updated load balancer with new hosts")
            }
            (None, Operation::Delete) => Notice::normal("DeletedLoadBalancer", "Deleted load balancer"),
        };
        if failure.is_none() {
            self.reconciler.warned.retain(|(is_of_a_failure, _), _| !is_of_a_failure);
        }
        self.record(notice.by("service-controller"), failure.is_some());
    }

    /// A warning is given once for as long as its cause lasts.
    fn record(&mut self, notice: Notice, is_of_a_failure: bool) {
        let key = (is_of_a_failure, notice.message.to_string());
        let warned = &mut self.reconciler.warned;
        warned.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        if notice.is_warning && warned.contains_key(&key) {
            return;
        }
        warned.extend(notice.is_warning.then(|| (key, Instant::now())));
        let ServiceView { namespace, name, uid, .. } = &*self.service;
        self.reconciler.shared.controller.events.about_service(namespace, name, uid, notice);
    }
}

impl Progress for Sync<'_> {
    fn notice(&mut self, notice: Notice) {
        self.record(notice.by("cloud-provider-openstack"), false);
    }

    fn is_about_to_write(&mut self) {
        if std::mem::replace(&mut self.has_written, true) || self.reconciler.is_failing {
            return;
        }
        let notice = match self.operation {
            Operation::Ensure => Notice::normal("EnsuringLoadBalancer", "Ensuring load balancer"),
            Operation::Delete => Notice::normal("DeletingLoadBalancer", "Deleting load balancer"),
            Operation::Update => return,
        };
        self.record(notice.by("service-controller"), false);
    }

    fn is_outdated(&self) -> bool {
        self.reconciler.current().as_ref() != Some(&self.service)
    }
}
