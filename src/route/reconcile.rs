//! The loop: a pass when a Node has changed, and a slow one for what others have done to the router.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

use super::apply::{Failures, apply};
use super::hosts::{self, Host};
use super::observe::Observer;
use super::plan::{self, Memory, Obstacle, Plan, Situation};
use super::{Controller, Error, condition};
use crate::backoff::Backoff;
use crate::metrics::UNLABELLED;
use crate::openstack::{Lane, Route};
use crate::runtime::contest::Contest;
use crate::runtime::events::Notice;
use crate::runtime::health::Part;

const LINGER: Duration = Duration::from_millis(50);
/// The least time from one write to the router to the next, in which further Nodes gather.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);

const CONTESTED: &str = "Another writer keeps reverting the Node's condition NetworkUnavailable, so that write \
    is now repeated only every five minutes. Check the network plugin, and that no other route controller runs.";

/// What the last pass knew.
#[derive(Default)]
struct State {
    memory: Memory,
    /// By the Node's UID, why it is not routed, if it is not.
    verdicts: HashMap<String, Option<String>>,
    foreign: Vec<Route>,
    /// No pass starts before this.
    resting_until: Option<Instant>,
    /// By the Node's UID, the writes of `NetworkUnavailable`.
    condition_writes: HashMap<String, Contest<()>>,
}

/// When the next pass is due, if no Node changes.
enum NextPass {
    Immediately,
    AfterBackoff,
    AfterPeriod,
}

impl Controller {
    pub async fn run(mut self) -> ! {
        let mut observer =
            Observer::new(self.cloud.in_lane(Lane::Routes), self.api.reader(), self.config.clone());
        let mut backoff =
            Backoff::new(Duration::from_secs(1), self.config.period.max(Duration::from_secs(2)));
        let (mut state, mut last, mut due) = (State::default(), Vec::new(), Instant::now());
        self.health.expect(Part::Router);
        self.roster.filled().await;
        loop {
            let hosts = hosts::of(&self.roster.machines());
            if hosts != last || due <= Instant::now() {
                let present: HashSet<_> = hosts.iter().map(|host| &host.uid).collect();
                let departed = last
                    .iter()
                    .filter(|host: &&Host| !present.contains(&host.uid))
                    .flat_map(plan::possible_routes);
                state.memory.extend(departed.filter(|(route, _)| self.config.contains(route.destination)));
                let outcome = self.pass(&mut observer, &hosts, &mut state).await;
                self.health.report(Part::Router, outcome.as_ref().err().map(ToString::to_string));
                let delay = match outcome {
                    Ok(NextPass::Immediately) => Duration::ZERO,
                    Ok(NextPass::AfterPeriod) => {
                        backoff.reset();
                        self.config.period
                    }
                    Ok(NextPass::AfterBackoff) | Err(_) => {
                        observer.forget();
                        backoff.next_wait()
                    }
                };
                due = Instant::now() + delay;
                last = hosts;
            }
            let retry = (!self.show(&mut state).await).then(|| Instant::now() + Duration::from_secs(2));
            tokio::select! {
                () = self.roster.changed(LINGER) => {}
                () = sleep_until(retry.map_or(due, |retry| retry.min(due))) => {}
            }
            if let Some(until) = state.resting_until.take() {
                sleep_until(until).await;
            }
        }
    }

    async fn pass(
        &self,
        neutron: &mut Observer,
        hosts: &[Host],
        state: &mut State,
    ) -> Result<NextPass, Error> {
        self.metrics.passes.with_label_values(UNLABELLED).inc();
        let observed = neutron.observe(hosts, &state.memory).await?;
        let plan =
            Situation { config: &self.config, hosts, memory: &state.memory, observed: &observed }.plan();
        if !plan.add.is_empty() || !plan.remove.is_empty() {
            state.resting_until = Some(Instant::now() + WRITE_INTERVAL);
        }
        let failures = apply(&neutron.cloud, &plan, &observed, &plan::mark(&self.config)).await;
        neutron.may_find_marks = false;
        neutron.tagged_ports.retain(|port| !plan.untag.contains(port));
        neutron.tagged_ports.extend(plan.tag.difference(&failures.untagged_ports));
        if plan.pods.iter().any(|pods| pods.way == Err(Obstacle::NoNextHop)) {
            neutron.doubt_interfaces();
        }

        let removable = plan.pods.iter().filter(|pods| self.config.contains(pods.cidr));
        state.memory.extend(removable.filter_map(|pods| pods.way.clone().ok()));
        match &failures.left_over {
            Some(error) => tracing::warn!(%error, "cannot tidy routes and address pairs; trying again"),
            None => plan.retired.iter().for_each(|route| _ = state.memory.remove(route)),
        }
        for route in plan.foreign.iter().filter(|route| !state.foreign.contains(route)) {
            tracing::warn!(%route, "leaving a route that overlaps --cluster-cidr, since it may not be this cluster's");
        }
        self.judge(hosts, &plan, &failures, state);
        state.foreign = plan.foreign;
        Ok(if plan.has_untagged_ports && failures.untagged_ports.is_empty() && failures.unrouted.is_empty() {
            NextPass::Immediately
        } else if failures.unrouted.is_empty() && failures.left_over.is_none() && !plan.has_sequel {
            NextPass::AfterPeriod
        } else {
            NextPass::AfterBackoff
        })
    }

    fn judge(&self, hosts: &[Host], plan: &Plan, failures: &Failures, state: &mut State) {
        let (mut by_host, mut failed) = (BTreeMap::<usize, Option<String>>::new(), 0);
        for pods in &plan.pods {
            let obstacle = pods.way.as_ref().err().map(ToString::to_string);
            let cause = obstacle.or_else(|| failures.unrouted.get(&pods.cidr).map(ToString::to_string));
            failed += usize::from(cause.is_some());
            let problem = by_host.entry(pods.host).or_default();
            *problem = problem
                .take()
                .or(cause.map(|cause| format!("Could not create a route for {}: {cause}.", pods.cidr)));
        }
        self.metrics.count(plan.pods.len() - failed, failed, plan.foreign.len());
        let earlier = std::mem::take(&mut state.verdicts);
        for (host, problem) in
            by_host.into_iter().filter_map(|(index, problem)| Some((hosts.get(index)?, problem)))
        {
            if let Some(message) = problem.clone().filter(|_| earlier.get(&host.uid) != Some(&problem)) {
                let notice = Notice::warning("FailedToCreateRoute", message).by("route_controller");
                self.events.about_node(&host.name, &host.uid, notice);
            }
            state.verdicts.insert(host.uid.clone(), problem);
        }
    }

    /// Writes the conditions that are out of date. Returns whether all were written.
    async fn show(&self, state: &mut State) -> bool {
        // A copy, so that the changes since the pass still count as unseen.
        let machines = self.roster.clone().machines();
        state.condition_writes.retain(|uid, _| state.verdicts.contains_key(uid));
        let due: Vec<_> = machines
            .into_iter()
            .filter_map(|machine| Some((state.verdicts.get(&machine.node.uid)?.is_none(), machine.node)))
            .filter(|(is_routed, node)| condition::is_due(node, *is_routed))
            .filter(|(is_routed, node)| {
                state
                    .condition_writes
                    .get(&node.uid)
                    .is_none_or(|writes| writes.defers((), is_routed).is_none())
            })
            .collect();
        let writes = stream::iter(due).map(|(is_routed, node)| async move {
            // A Node that has changed wakes the loop anyway.
            let version = self.roster.version_of(&node)?;
            let result = condition::write(&self.api, &node, &version, is_routed).await;
            Some(result.inspect(|written| self.roster.accept(written)).map(|_| (is_routed, node)))
        });
        let results: Vec<_> = writes.buffer_unordered(4).filter_map(std::future::ready).collect().await;
        let mut failures = Vec::new();
        for result in results {
            match result {
                Ok((is_routed, node)) => {
                    if state.condition_writes.entry(node.uid.clone()).or_default().wrote((), is_routed) {
                        let notice = Notice::warning("Contested", CONTESTED).by("route_controller");
                        self.events.about_node(&node.name, &node.uid, notice);
                    }
                }
                Err(error) => failures.push(error),
            }
        }
        if let Some(error) = failures.iter().find(|error| !error.is_not_found() && !error.is_conflict()) {
            tracing::warn!(%error, "cannot set NetworkUnavailable; trying again");
        }
        failures.is_empty()
    }
}
