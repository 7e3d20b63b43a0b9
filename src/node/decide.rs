//! The one decision about a Node. Initialisation, refresh and deletion are its outcomes.

use std::cmp::Reverse;
use std::sync::Arc;

use super::lifecycle::{self, Census};
use super::matching::{Finding, identity, lacks_its_address};
use super::plan::{Plan, SpecChange, State, StatusChange};
use super::seen::Seen;
use super::verdict::{Reason, Verdict, describe};
use super::view::{Address, NodeView, Taint};
use super::{addresses, keys, labels};
use crate::config::flags::Controllers;
use crate::config::{Enforce, NodeConfig};
use crate::inventory::Instance;
use crate::naming::ProviderId;
use crate::runtime::events::Notice;

#[derive(Clone, Debug)]
pub struct Rules {
    pub config: NodeConfig,
    pub controllers: Controllers,
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub finding: Finding,
    /// The other initialised Nodes whose provider ID names the same server.
    pub peers: Vec<Arc<NodeView>>,
    pub census: Option<Census>,
    /// Whether a Node that was last seen in another project or region may have a controller there. If not,
    /// such a Node points to wrong credentials.
    pub may_have_other_controller: bool,
}

pub fn decide(node: &NodeView, observation: &Observation, rules: &Rules) -> Plan {
    let mut plan = Plan::nothing(node);
    let mut power = None;
    plan.verdict = match &observation.finding {
        Finding::Foreign(_) => return Plan { state: State::Foreign, ..plan },
        Finding::Absent { id, evidence }
            if observation.may_have_other_controller
                && lifecycle::was_seen_elsewhere(node, *id, evidence) =>
        {
            return Plan { state: State::Foreign, ..plan };
        }
        Finding::Unmanaged => {
            let lift = node.is_waiting() && rules.controllers.node;
            let taints = lift.then(|| without(&node.taints, keys::UNINITIALIZED_TAINT));
            return Plan {
                state: State::Unmanaged,
                spec: SpecChange { taints, ..SpecChange::default() },
                ..plan
            };
        }
        Finding::Server(instance) => {
            power = Some(instance.server.power());
            Some(with_server(node, instance, &observation.peers, rules, &mut plan))
        }
        Finding::Absent { id, evidence } => {
            let outcome = lifecycle::of_absent_server(
                node,
                *id,
                evidence,
                observation.census,
                rules.controllers.lifecycle,
            );
            (plan.removal, plan.refusal) = (outcome.clone().ok(), outcome.err());
            plan.refusal.map(|refusal| lifecycle::explain(node, *id, evidence, refusal))
        }
        Finding::InvalidProviderId => Some(Verdict::invalid_provider_id(node)),
        Finding::Mismatch { claimed, machine } => Some(Verdict::mismatch(*claimed, machine)),
        Finding::NoMatch { rejected } => Some(Verdict::no_match(node, *rejected)),
        Finding::Ambiguous(ids) => Some(Verdict::ambiguous(node, ids)),
        Finding::Unknown(error) => {
            // An earlier verdict says more than an outage does.
            let has_verdict = node.shown_reason().is_some_and(|reason| reason.status() == "False");
            let message = format!("The Node cannot be initialised yet: {error}.");
            (node.is_waiting() && !has_verdict).then(|| Verdict::new(Reason::CloudUnreachable, message))
        }
    };
    if node.terminating {
        // Routes and pools must still know that it is a duplicate.
        let verdict = plan.verdict.filter(|verdict| verdict.reason == Reason::DuplicateInstance);
        return Plan { verdict, ..Plan::nothing(node) };
    }
    if plan.removal.is_some() {
        return Plan { removal: plan.removal, ..Plan::nothing(node) };
    }
    show_verdict(node, &mut plan);
    if !rules.controllers.node {
        plan = Plan { verdict: plan.verdict, refusal: plan.refusal, ..Plan::nothing(node) };
    }
    if let Some(shut_down) = lifecycle::is_shut_down(node, power).filter(|_| rules.controllers.lifecycle) {
        set_shutdown_taint(node, shut_down, &mut plan.spec);
    }
    plan
}

fn with_server(
    node: &NodeView,
    instance: &Instance,
    peers: &[Arc<NodeView>],
    rules: &Rules,
    plan: &mut Plan,
) -> Verdict {
    let config = &rules.config;
    let rival = peers
        .iter()
        .find(|peer| if node.is_waiting() { peer.is_ready() } else { standing(peer) > standing(node) });
    let misnamed = !identity(instance).accepts(&node.name, &config.names);
    let held = node.is_waiting() && (rival.is_some() || (misnamed && config.enforce == Enforce::Hold));
    if held {
        plan.removal =
            lifecycle::of_held_node(node, instance, peers, &config.names, rules.controllers.lifecycle);
    }
    if let Some(rival) = rival.filter(|_| held) {
        return Verdict::duplicate(instance, rival, true);
    }

    let addresses = addresses::desired(node, instance, &config.networking);
    if node.is_waiting() && addresses == Ok(None) && instance.server.status == "BUILD" {
        return Verdict::new(
            Reason::CloudUnreachable,
            format!("Server {} is being built, and has no address yet.", describe(instance)),
        );
    }
    plan.status = describe_node(node, instance, addresses.clone().ok().flatten(), config);
    // The record would let the Node be deleted with what may be a mere namesake.
    let by_name_alone = node.provider_id.is_none() && node.system_uuid != Some(instance.id());
    plan.status.seen.take_if(|_| by_name_alone && lacks_its_address(node, instance));
    if !held && rival.is_none() && (addresses.is_ok() || !node.is_waiting()) {
        plan.state = State::Initialised;
        plan.spec = initialise(node, instance, config);
    }
    match (rival, addresses) {
        (Some(rival), _) => Verdict::duplicate(instance, rival, false),
        (_, Err(problem)) if !held => Verdict::new(
            Reason::NodeIPMismatch,
            format!("The Node is server {}, but {problem}.", describe(instance)),
        ),
        _ if misnamed => Verdict::name_conflict(node, instance, &config.names, held),
        _ => Verdict::verified(instance.id()),
    }
}

/// Of several Nodes of one server, the true one is the oldest that is Ready, or else the newest.
fn standing(node: &NodeView) -> impl Ord {
    let age = node.created.as_second();
    (node.is_ready(), if node.is_ready() { -age } else { age }, Reverse(node.name.as_str()))
}

fn describe_node(
    node: &NodeView,
    instance: &Instance,
    addresses: Option<Vec<Address>>,
    config: &NodeConfig,
) -> StatusChange {
    let addresses = addresses.filter(|addresses| *addresses != node.addresses);
    let labels = labels::changes(node, &instance.server, config);
    let seen = instance.scope.as_deref().map(|scope| Seen::new(instance.id(), scope));

    let mut notices = Vec::new();
    let [zone, _] = keys::ZONE;
    if let (Some(old), Some(Some(new))) = (node.label(zone), labels.get(zone)) {
        let message =
            format!("The zone changed from {old} to {new}. Volumes that are bound to {old} may not follow.");
        notices.push(Notice::warning("ZoneChanged", message));
    }
    if addresses.as_ref().is_some_and(|list| !list.iter().any(|item| item.kind == Address::INTERNAL)) {
        let message = format!(
            "The Node has no InternalIP. Its server is on the networks {:?}: correct the [Networking] section of cloud.conf.",
            addresses::networks(instance)
        );
        notices.push(Notice::warning("NoInternalIP", message));
    }
    // Whichever cloud controller initialised a Node has left one of these.
    let [instance_type, _] = keys::INSTANCE_TYPE;
    if !node.is_waiting() && node.identity.is_none() && node.label(instance_type).is_none() {
        let message = "The Node registered without the uninitialized taint, so it took pods before it had its zone, \
            and its kubelet may overwrite its addresses. Give the kubelet --cloud-provider=external, and restart it.";
        notices.push(Notice::warning("RegisteredWithoutTaint", message));
    }
    StatusChange {
        addresses,
        labels,
        seen: seen.filter(|seen| node.seen.as_ref() != Some(seen)),
        condition: None,
        notices,
    }
}

fn initialise(node: &NodeView, instance: &Instance, config: &NodeConfig) -> SpecChange {
    let region = config.region.as_deref().filter(|_| config.regional_provider_ids);
    let provider_id = node.provider_id.is_none().then(|| ProviderId::format(instance.id(), region));
    let taints = node.is_waiting().then(|| without(&node.taints, keys::UNINITIALIZED_TAINT));
    let notice = match (&taints, &provider_id) {
        // Upstream's words, which scripts wait for.
        (Some(_), _) => Some(Notice::normal("Synced", "Node synced successfully")),
        (None, Some(id)) => Some(Notice::normal("ProviderIDSet", format!("The provider ID is now {id}."))),
        (None, None) => None,
    };
    SpecChange { provider_id, taints, notices: notice.into_iter().collect() }
}

fn show_verdict(node: &NodeView, plan: &mut Plan) {
    let is_shown =
        |verdict: &Verdict| node.identity.as_ref().is_some_and(|condition| verdict.is_shown_by(condition));
    let Some(verdict) = plan.verdict.clone().filter(|verdict| !is_shown(verdict)) else { return };
    if verdict.reason != Reason::Verified {
        plan.status.notices.push(Notice::warning(verdict.reason.into(), verdict.message.clone()));
    }
    plan.status.condition = Some(verdict);
}

fn set_shutdown_taint(node: &NodeView, shut_down: bool, spec: &mut SpecChange) {
    if shut_down == node.has_taint(keys::SHUTDOWN_TAINT) {
        return;
    }
    let mut taints = without(spec.taints.as_ref().unwrap_or(&node.taints), keys::SHUTDOWN_TAINT);
    if shut_down {
        taints.push(Taint {
            key: keys::SHUTDOWN_TAINT.into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        });
        spec.notices.push(
            Notice::normal("ServerShutDown", "The Node is not Ready and its server is not running.")
                .about_lifecycle(),
        );
    }
    spec.taints = Some(taints);
}

fn without(taints: &[Taint], key: &str) -> Vec<Taint> {
    taints.iter().filter(|taint| taint.key != key).cloned().collect()
}

#[cfg(test)]
mod tests;
