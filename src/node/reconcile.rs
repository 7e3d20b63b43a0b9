//! The task that owns one Node: observe, decide, write, and sleep until something changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until};

use super::conflict::ConflictDetector;
use super::decide::{Observation, decide};
use super::lifecycle::{Census, Removal};
use super::matching::Finding;
use super::pacing::{Pacing, Trouble};
use super::plan::{Plan, State};
use super::store::{Current, Slot};
use super::verdict::Reason;
use super::view::{NodeView, PrunedNode};
use super::{Controller, Standing, labels, observe};
use crate::inventory::{Inquiry, Terms};
use crate::metrics::Counted;
use crate::runtime::api::Error;
use crate::runtime::events::Notice;

/// The oldest answer on which a Node is initialised, or left alone after turning not Ready.
const RECENT: Duration = Duration::from_secs(10);
/// Two writes suffice, so this many means a rival writer that always comes first.
const MAX_STEPS: usize = 8;

pub struct Reconciler {
    controller: Arc<Controller>,
    slot: Arc<Slot>,
    first_seen: Instant,
    /// The version that the last decision was about.
    decided: Option<Arc<NodeView>>,
    /// Kept so that the inventory goes on waking us.
    inquiry: Option<Inquiry>,
    counted: [Option<Counted>; 2],
    pacing: Pacing,
    conflicts: ConflictDetector,
    has_written_not_found: bool,
    /// The worst that has been reported of the present run of failed writes.
    reported: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Failure {
    Passing,
    Refused,
}

impl Reconciler {
    pub fn new(controller: Arc<Controller>, slot: Arc<Slot>) -> Self {
        let node = slot.view();
        let counted = controller.metrics.count(&node, &Plan::nothing(&node));
        Self {
            controller,
            slot,
            first_seen: Instant::now(),
            decided: None,
            inquiry: None,
            counted,
            pacing: Pacing::default(),
            conflicts: ConflictDetector::default(),
            has_written_not_found: false,
            reported: None,
        }
    }

    /// By reference, since an `async fn` keeps two copies of an argument.
    pub async fn run(&mut self) {
        while !self.slot.current().gone {
            // Boxed one after the other, so that thousands of tasks stay small while they wait.
            let observed = self.slot.view();
            let finding = Box::pin(self.observe(&observed)).await;
            let turn = self.turn_to_write(&finding).await;
            let retry = match Box::pin(self.act(observed, finding)).await {
                Ok(retry) => retry,
                Err(error) => Some(self.failed(&error)),
            };
            drop(turn);
            self.idle(retry).await;
        }
    }

    async fn idle(&self, retry: Option<Instant>) {
        let timer = async {
            match retry {
                Some(at) => Box::pin(sleep_until(at)).await,
                None => std::future::pending().await,
            }
        };
        let edited = async {
            // Our own writes come back through the watch, and are no news.
            while !self.slot.current().gone && self.decided == Some(self.slot.view()) {
                self.slot.changed.notified().await;
            }
        };
        tokio::select! {
            () = timer => {}
            () = edited => {}
            () = self.slot.wake.notified() => {}
        }
    }

    fn observe(&mut self, node: &NodeView) -> impl Future<Output = Finding> {
        let turned_not_ready =
            !node.is_ready() && self.decided.as_ref().is_some_and(|earlier| earlier.is_ready());
        let recent = Instant::now().checked_sub(if turned_not_ready { Duration::ZERO } else { RECENT });
        self.find(node, recent.filter(|_| node.is_waiting() || turned_not_ready))
    }

    /// Queues without a plan, which would take memory, and be stale by the time it could be written.
    fn turn_to_write(&self, finding: &Finding) -> impl Future<Output = Option<OwnedSemaphorePermit>> + use<> {
        let node = self.slot.view();
        let plan = self.plan(&node, finding, None);
        let turns =
            (!plan.status.is_empty() || !plan.spec.is_empty()).then(|| self.controller.writer.turns(&node));
        async { turns?.acquire_owned().await.ok() }
    }

    /// Returns when to look again, if nothing is to be waited for.
    async fn act(&mut self, observed: Arc<NodeView>, mut finding: Finding) -> Result<Option<Instant>, Error> {
        let (mut census, mut confirmed) = (None, false);

        for _ in 0..MAX_STEPS {
            let current = self.slot.current();
            let node = &*current.view;
            if current.gone || !observe::holds_for(&observed, node, &finding) {
                self.decided = None;
                return Ok(None);
            }
            self.decided = Some(current.view.clone());
            let mut plan = self.plan(node, &finding, census);
            let deferred = self.conflicts.defer_contested_fields(node, &mut plan);
            let step = match &plan.removal {
                Some(Removal::SeenBefore(_)) if census.is_none() => {
                    census = Some(
                        self.controller.census.take(&self.controller.store, &self.controller.inventory).await,
                    );
                    continue;
                }
                // A cached answer never deletes a Node.
                Some(_) if !confirmed => {
                    (finding, confirmed) = (self.find(&observed, Some(Instant::now())).await, true);
                    continue;
                }
                Some(removal) => match self.delete(&current, removal).await {
                    Ok(()) => return Ok(None),
                    failed => failed,
                },
                None if !plan.status.is_empty() => self.write_status(node, &plan).await,
                None if !plan.spec.is_empty() => self.write_spec(&current, &plan).await,
                None => {
                    (self.counted, self.reported) = (self.controller.metrics.count(node, &plan), None);
                    return Ok(self.settle(node, &finding, &plan, deferred));
                }
            };
            match step {
                Err(error) if error.is_conflict() => self.accept(&self.controller.writer.read(node).await?),
                other => other?,
            }
        }
        Ok(Some(self.pacing.after(Trouble::ApiServer)))
    }

    async fn find(&mut self, node: &NodeView, not_before: Option<Instant>) -> Finding {
        let terms = Terms { urgent: node.is_waiting(), not_before };
        let inquiry = self.controller.inventory.inquiry(self.slot.wake.clone(), terms);
        let last_server = match self.slot.current().standing {
            Standing::Confirmed(instance) => Some(instance.id()),
            _ => None,
        };
        let finding = observe::find(node, last_server, &inquiry, &self.controller.rules).await;
        self.inquiry = Some(inquiry);
        if node.provider_id.is_none() {
            self.controller.store.claim(&self.slot, finding.server_id());
        }
        finding
    }

    fn plan(&self, node: &NodeView, finding: &Finding, census: Option<Census>) -> Plan {
        let peers = self.controller.store.peers(&self.slot, finding.server_id());
        let was_reverted =
            self.has_written_not_found && node.shown_reason() != Some(Reason::InstanceNotFound);
        let may_have_other_controller = was_reverted || !self.controller.store.has_no_own_node();
        let observation = Observation { finding: finding.clone(), peers, census, may_have_other_controller };
        let plan = decide(node, &observation, &self.controller.rules);
        self.controller.store.rank(&self.slot, finding, &plan);
        plan
    }

    fn settle(
        &mut self,
        node: &NodeView,
        finding: &Finding,
        plan: &Plan,
        deferred: Option<Instant>,
    ) -> Option<Instant> {
        tracing::trace!(node = node.name, state = ?plan.state, "decided");
        if let Finding::Unknown(error) = finding.get_lookup_result() {
            tracing::debug!(node = node.name, %error, "cannot read the server");
        }
        if let Some(inquiry) = &self.inquiry {
            inquiry.set_anxious(plan.state != State::Foreign && (!node.is_ready() || node.is_waiting()));
        }
        self.pacing.after_pass(node, finding, plan).into_iter().chain(deferred).min()
    }

    async fn write_status(&mut self, node: &NodeView, plan: &Plan) -> Result<(), Error> {
        let change = &plan.status;
        self.accept(&self.controller.writer.status(node, change).await?);
        if !node.is_waiting() && (change.addresses.is_some() || !change.labels.is_empty()) {
            let addresses = change
                .addresses
                .as_ref()
                .map(|list| list.iter().map(|item| &item.address).collect::<Vec<_>>());
            tracing::info!(
                node = node.name,
                addresses = addresses.map(debug),
                labels = labels::describe(&change.labels),
                "updated"
            );
        }
        if let Some(refusal) = plan.refusal.filter(|_| change.condition.is_some()) {
            self.controller.metrics.refused(refusal);
        }
        if let Some(verdict) = &change.condition {
            self.has_written_not_found = verdict.reason == Reason::InstanceNotFound;
        }
        let contested = self.conflicts.record_status_write(node, change);
        self.announce(node, change.notices.iter().cloned().chain(contested));
        Ok(())
    }

    async fn write_spec(&mut self, current: &Current, plan: &Plan) -> Result<(), Error> {
        let written = self.controller.writer.spec(current, &plan.spec).await?;
        self.accept(&written);
        if current.view.is_waiting() && !written.view.is_waiting() {
            self.controller.metrics.initialised(&current.view, self.first_seen.elapsed());
        }
        let contested = self.conflicts.record_spec_write(&plan.spec);
        self.announce(&current.view, plan.spec.notices.iter().cloned().chain(contested));
        Ok(())
    }

    async fn delete(&mut self, current: &Current, removal: &Removal) -> Result<(), Error> {
        let node = &current.view;
        let outcome = self.controller.writer.delete(current).await;
        match &outcome {
            Ok(()) => {
                self.controller.metrics.deleted(removal);
                let message = format!("Deleting node {} because {}.", node.name, removal.evidence());
                self.announce(node, [Notice::normal("DeletingNode", message).about_lifecycle()]);
            }
            Err(error) if error.is_conflict() || error.is_not_found() || !self.is_news(error) => {}
            Err(error) => {
                let message = format!("Cannot delete the Node: {error}");
                self.announce(node, [Notice::warning("DeletingNodeFailed", message).about_lifecycle()]);
            }
        }
        outcome
    }

    fn accept(&self, node: &PrunedNode) {
        self.controller.store.offer(&self.slot, node);
    }

    fn announce(&self, node: &NodeView, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            self.controller.events.about_node(&node.name, &node.uid, notice);
        }
    }

    /// Takes it as reported from now on.
    fn is_news(&mut self, error: &Error) -> bool {
        let failure = Some(if error.is_passing() { Failure::Passing } else { Failure::Refused });
        let is_worse = failure > self.reported;
        self.reported = self.reported.max(failure);
        is_worse
    }

    fn failed(&mut self, error: &Error) -> Instant {
        // The watch is about to say that the Node is gone.
        if !error.is_not_found() {
            self.controller.metrics.write_failed();
            if self.is_news(error) {
                let node = self.slot.view();
                if error.is_passing() {
                    tracing::warn!(node = node.name, %error, "cannot write the Node; trying again");
                } else {
                    let message = format!("Cannot write the Node: {error}");
                    self.announce(&node, [Notice::warning("UpdatingNodeFailed", message)]);
                }
            }
        }
        self.pacing.after(Trouble::ApiServer)
    }
}
