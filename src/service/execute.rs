//! The one executor: observes, plans and applies, round after round, until a plan has no step.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::drift::Watchpoint;
use super::observe::{Observer, Subject};
use super::plan::{Action, Outcome, Plan, Step, plan};
use super::view::ServiceView;
use super::{Failure, refuse};
use crate::openstack::octavia::{LoadBalancer, Status};
use crate::openstack::{Cloud, Error, PortAccess};
use crate::runtime::events::Notice;

/// Several times what the longest chain of steps needs, so only a rival writer uses them up.
const MAX_ROUNDS: usize = 30;
const PENDING_PATIENCE: Duration = Duration::from_mins(5);
const SHORTEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(2);

/// What Services take turns at.
#[derive(Default)]
pub struct Turns {
    balancers: parking_lot::Mutex<HashMap<Uuid, Weak<Mutex<()>>>>,
    /// Every Service's group goes on the same ports.
    ports: Mutex<()>,
}

impl Turns {
    async fn at(&self, balancer: Option<Uuid>) -> Option<OwnedMutexGuard<()>> {
        let lock = {
            let mut locks = self.balancers.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&balancer?).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(balancer?, Arc::downgrade(&lock));
            lock
        };
        Some(lock.lock_owned().await)
    }
}

/// The Service's task, as a sync sees it.
pub trait Progress: Send {
    fn notice(&mut self, notice: Notice);
    fn is_about_to_write(&mut self);
    fn is_outdated(&self) -> bool;
}

/// What became of the steps of one sync.
#[derive(Default)]
struct History {
    done: Vec<Step>,
    refused: Vec<(Step, Error)>,
}

impl History {
    /// Fails if the plan has steps, and each was refused or done before.
    fn still_to_try(&self, planned: Vec<Step>) -> Result<Vec<Step>, Failure> {
        if planned.is_empty() {
            return Ok(planned);
        }
        let refusal = |step: &Step| self.refused.iter().find(|(earlier, _)| earlier == step);
        let (refused, steps): (Vec<_>, Vec<_>) =
            planned.into_iter().partition(|step| refusal(step).is_some());
        if steps.iter().any(|step| !self.done.contains(step)) {
            return Ok(steps);
        }
        if let Some((step, source)) = refused.first().and_then(refusal) {
            return Err(Failure::Step { step: step.summary.clone(), source: source.clone() });
        }
        let since = self.done.iter().skip_while(|step| !steps.contains(step));
        let summaries: Vec<_> = since.take(3).map(|step| step.summary.as_str()).collect();
        refuse(format!("these steps had no lasting effect: {}", summaries.join("; ")))
    }
}

pub struct Executor<'a> {
    pub observer: &'a Observer,
    pub cloud: &'a Cloud,
    pub turns: &'a Turns,
    pub progress: &'a mut dyn Progress,
    /// How long the last change kept the load balancer pending.
    pub last_wait: Duration,
}

impl Executor<'_> {
    pub async fn converge(&mut self, mut subject: Subject<'_>) -> Result<(Outcome, Watchpoint), Failure> {
        let mut held = subject.service.annotated_id();
        let mut turn = self.turns.at(held).await;
        let mut history = History::default();
        for _ in 0..MAX_ROUNDS {
            let began = Instant::now();
            let observed = Box::pin(self.observer.observe(self.cloud, subject)).await?;
            let found = observed.found.tree.as_ref().map(|tree| tree.balancer.id);
            if found.is_some() && found != held {
                drop(turn);
                (held, turn) = (found, self.turns.at(found).await);
                continue;
            }
            let (Plan { draft, outcome }, watchpoint) =
                (plan(subject, &self.observer.config, &observed), Watchpoint::of(&observed, began));
            drop(observed);
            subject.lists_duplicates = false;
            draft.notices.into_iter().for_each(|notice| self.progress.notice(notice));
            let steps = history.still_to_try(draft.steps)?;
            if steps.is_empty() {
                return Ok((outcome?, watchpoint));
            }
            self.round(subject.service, steps, &mut history).await?;
        }
        refuse("something else keeps changing the load balancer")
    }

    async fn round(
        &mut self,
        service: &ServiceView,
        steps: Vec<Step>,
        history: &mut History,
    ) -> Result<(), Failure> {
        let mut queue = VecDeque::from(steps);
        while let Some(step) = queue.pop_front() {
            if self.progress.is_outdated() {
                return Err(Failure::Outdated);
            }
            if let Action::Wait(id) = step.action {
                self.settle(id, Duration::ZERO).await?;
                continue;
            }
            self.progress.is_about_to_write();
            match self.apply(&step.action).await {
                Ok(()) => tracing::info!(
                    service = format!("{}/{}", service.namespace, service.name),
                    step = step.summary,
                    "done"
                ),
                Err(error) if error.is_overtaken() => return Ok(()),
                Err(error) if error.is_request_too_large() && self.lower_request_limit(&step.action) => {
                    return Ok(());
                }
                Err(error) if error.is_rejection() => {
                    queue.extend(step.fallback.iter().cloned());
                    history.refused.push((step, error));
                    continue;
                }
                Err(source) => return Err(Failure::Step { step: step.summary, source }),
            }
            if let Action::Change(id, _) = step.action {
                self.last_wait = self.settle(id, self.last_wait.mul_f32(0.85).min(LONGEST_POLL)).await?;
            }
            history.done.push(step);
        }
        Ok(())
    }

    /// Returns whether the next plan may have a smaller request in place of `action`.
    fn lower_request_limit(&self, action: &Action) -> bool {
        let write = match action {
            Action::Change(_, write) => Some(write),
            Action::Send(writes) => writes.first(),
            Action::Wait(_) | Action::Group { .. } => None,
        };
        write.is_some_and(|write| self.observer.lower_request_limit(write.count_body_bytes()))
    }

    async fn apply(&mut self, action: &Action) -> Result<(), Error> {
        let cloud = self.cloud;
        match action {
            Action::Wait(_) => Ok(()),
            Action::Change(_, write) => cloud.write(write).await,
            Action::Send(writes) => {
                let mut outcome = Ok(());
                for write in writes {
                    outcome = cloud.write(write).await;
                    // Octavia drops the connection after a 413, so a write that followed at once could be lost.
                    if !outcome
                        .as_ref()
                        .is_err_and(|error| error.is_rejection() && !error.is_request_too_large())
                    {
                        break;
                    }
                }
                outcome
            }
            Action::Group { group, ports, is_wanted } => {
                let edit = |port: &PortAccess| {
                    let others = port.security_groups.iter().filter(|&other| other != group);
                    let groups: Vec<_> = others.chain(is_wanted.then_some(group)).collect();
                    (port.security_groups.contains(group) != *is_wanted)
                        .then(|| json!({"security_groups": groups}))
                };
                let edits: Vec<_> =
                    ports.iter().map(|port| Box::pin(cloud.edit_port(port.clone(), edit))).collect();
                let _turn = self.turns.ports.lock().await;
                join_all(edits).await.into_iter().collect()
            }
        }
    }

    /// Waits until it takes writes again, or is gone. The polls add at most a tenth to that.
    async fn settle(&mut self, id: Uuid, expected: Duration) -> Result<Duration, Failure> {
        let began = Instant::now();
        sleep(expected).await;
        loop {
            let waited = began.elapsed();
            let status =
                self.cloud.show::<LoadBalancer>(id).await?.map(|balancer| balancer.provisioning_status);
            match status.filter(|status| status.is_pending()) {
                None => return Ok(waited),
                Some(_) if self.progress.is_outdated() => return Err(Failure::Outdated),
                Some(status) if waited > PENDING_PATIENCE => {
                    return refuse(format!(
                        "load balancer {id} has been {status} for over five minutes, and Octavia takes no change to it meanwhile. If that lasts, only the cloud's operator can end it"
                    ));
                }
                Some(status) => {
                    let shortest =
                        if status == Status::PendingCreate { SHORTEST_POLL * 10 } else { SHORTEST_POLL };
                    sleep((waited / 10).clamp(shortest, LONGEST_POLL)).await;
                }
            }
        }
    }
}
