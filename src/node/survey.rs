//! The controller's decision about each Node, taken once and not carried out.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::join_all;
use serde::Serialize;
use uuid::Uuid;

use super::census::CensusTaker;
use super::decide::{Observation, Rules, decide};
use super::lifecycle::Removal;
use super::matching::{Evidence, Finding, identity};
use super::plan::{Plan, State};
use super::seen::Seen;
use super::store::{Slot, Store};
use super::verdict::Reason;
use super::view::{Address, NodeView, PrunedNode};
use super::{Machine, Standing, keys, labels, observe};
use crate::config::Enforce;
use crate::inventory::{Inventory, Terms};
use crate::openstack::Scope;
use crate::runtime::api::Error;
use crate::runtime::watch;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub server: Option<Uuid>,
    pub server_name: Option<String>,
    /// What the cloud would name the Node.
    pub cloud_name: Option<String>,
    /// Where it would stand afterwards.
    pub state: State,
    pub reason: Option<Reason>,
    pub message: Option<String>,
    pub problem: bool,
    pub changes: Vec<Change>,
    /// The Warning events that it would get, besides the verdict's.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub kind: &'static str,
    pub detail: String,
}

pub struct Survey {
    store: Store,
    slots: Vec<Arc<Slot>>,
    rules: Rules,
    /// Where the Nodes' servers were last seen.
    seen_scopes: HashSet<Scope>,
    /// One for each Node that could not be decoded.
    pub decode_errors: Vec<String>,
}

impl Survey {
    /// Reads every Node, since a decision about one depends on its peers.
    pub async fn read(client: kube::Client, rules: Rules) -> Result<Self, Error> {
        let (store, mut slots) = (Store::new(rules.config.region.clone()), Vec::new());
        let decode_errors =
            watch::list(client, |node: PrunedNode| slots.extend(store.apply(&node, true))).await?;
        let seen_scopes =
            slots.iter().filter_map(|slot| slot.view().seen.as_ref().map(Seen::scope)).collect();
        Ok(Self { store, slots, rules, seen_scopes, decode_errors })
    }

    /// With each Node as the other controllers would then see it, by name.
    pub async fn rows(&self, inventory: &Arc<Inventory>, only: Option<&str>) -> (Vec<Row>, Vec<Machine>) {
        let census = CensusTaker::default();
        let wanted = self.slots.iter().filter(|slot| only.is_none_or(|name| slot.view().name == name));
        let (rows, mut machines): (_, Vec<Machine>) =
            join_all(wanted.map(|slot| self.row(slot, inventory, &census))).await.into_iter().unzip();
        machines.sort_unstable_by(|a, b| a.node.name.cmp(&b.node.name));
        (rows, machines)
    }

    async fn row(
        &self,
        slot: &Arc<Slot>,
        inventory: &Arc<Inventory>,
        census: &CensusTaker,
    ) -> (Row, Machine) {
        let (node, config) = (slot.view(), &self.rules.config);
        let inquiry = inventory.inquiry(Arc::default(), Terms { urgent: true, not_before: None });
        let finding = observe::find(&node, None, &inquiry, &self.rules).await;
        let peers = self.store.peers(slot, finding.server_id());
        let may_have_other_controller = matches!(
            &finding,
            Finding::Absent { evidence: Evidence::NotFound(Some(scope)), .. } if self.seen_scopes.contains(scope)
        );
        let mut observation = Observation { finding, peers, census: None, may_have_other_controller };
        let mut plan = decide(&node, &observation, &self.rules);
        if matches!(plan.removal, Some(Removal::SeenBefore(_))) {
            observation.census = Some(census.take(&self.store, inventory).await);
            plan = decide(&node, &observation, &self.rules);
        }
        let machine = Machine::new(
            Arc::new(plan.applied_to(&node)),
            Standing::Unread.after(&node, &observation.finding, &plan),
        );
        let (reason, message) = match (&observation.finding, &plan.removal) {
            (Finding::Unknown(error), _) => (Some(Reason::CloudUnreachable), Some(error.to_string())),
            (_, Some(removal)) => {
                (None, Some(format!("It would be deleted, because {}.", removal.evidence())))
            }
            _ => plan.verdict.clone().map(|verdict| (verdict.reason, verdict.message)).unzip(),
        };
        let instance = match observation.finding.get_lookup_result() {
            Finding::Server(instance) => Some(instance),
            _ => None,
        };
        let row = Row {
            name: node.name.clone(),
            server: observation.finding.server_id(),
            server_name: instance.map(|instance| instance.server.name.clone()),
            cloud_name: instance.and_then(|instance| identity(instance).node_name(&config.names)),
            state: plan.state,
            problem: match reason {
                None | Some(Reason::Verified) => false,
                Some(Reason::NameConflict) => config.enforce == Enforce::Hold,
                Some(_) => true,
            },
            warnings: plan
                .status
                .notices
                .iter()
                .filter(|it| it.is_warning && Some(it.reason) != reason.map(Into::into))
                .map(|it| it.message.to_string())
                .collect(),
            reason,
            message,
            changes: changes(&node, &plan),
        };
        (row, machine)
    }
}

fn changes(node: &NodeView, Plan { status, spec, removal, .. }: &Plan) -> Vec<Change> {
    let list = |addresses: &[Address]| {
        let items = addresses.iter().map(|item| format!("{}={}", item.kind, item.address));
        format!("[{}]", items.collect::<Vec<_>>().join(" ").escape_debug())
    };
    let taint = |key: &str| {
        let wanted = spec.taints.as_ref()?.iter().any(|taint| taint.key == key);
        (wanted != node.has_taint(key)).then(|| format!("{} {key}", if wanted { "add" } else { "remove" }))
    };
    [
        ("delete", removal.as_ref().map(Removal::evidence)),
        ("initialise", taint(keys::UNINITIALIZED_TAINT)),
        ("shutdown-taint", taint(keys::SHUTDOWN_TAINT)),
        ("provider-id", spec.provider_id.clone()),
        (
            "addresses",
            status.addresses.as_ref().map(|new| format!("{} to {}", list(&node.addresses), list(new))),
        ),
        ("labels", labels::describe(&status.labels)),
        ("condition", status.condition.as_ref().map(|verdict| <&str>::from(verdict.reason).into())),
        ("annotation", status.seen.as_ref().map(|seen| format!("{}={}", keys::SEEN, seen.annotation()))),
    ]
    .into_iter()
    .filter_map(|(kind, detail)| Some(Change { kind, detail: detail? }))
    .collect()
}
