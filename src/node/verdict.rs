//! The `CloudIdentity` condition: what is wrong with a Node, in words that say what to do.
//!
//! A message holds nothing that changes while the cause stays, or each pass would be a write.

use uuid::Uuid;

use super::keys;
use super::matching::identity;
use super::view::{Condition, NodeView};
use crate::inventory::Instance;
use crate::naming::Policy;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr, strum::EnumIter)]
pub enum Reason {
    Verified,
    NameConflict,
    DuplicateInstance,
    InstanceMismatch,
    InstanceNotFound,
    AmbiguousInstance,
    NodeIPMismatch,
    InvalidProviderID,
    CloudUnreachable,
}

impl Reason {
    pub fn status(self) -> &'static str {
        match self {
            Self::Verified => "True",
            Self::CloudUnreachable => "Unknown",
            _ => "False",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Verdict {
    pub reason: Reason,
    pub message: String,
}

const REJOIN: &str = "stop the kubelet, remove its kubeconfig and client certificate, and join again";

/// A server as operators know it. Its name is quoted and escaped, being anybody's text.
pub fn describe(instance: &Instance) -> String {
    format!("{} ({:?})", instance.id(), instance.server.name)
}

impl Verdict {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn is_shown_by(&self, condition: &Condition) -> bool {
        *condition == Condition::new(Some(self.reason), &self.message)
    }

    pub fn verified(id: Uuid) -> Self {
        Self::new(Reason::Verified, format!("The Node is server {id}."))
    }

    pub fn name_conflict(node: &NodeView, instance: &Instance, policy: &Policy, held: bool) -> Self {
        let identity = identity(instance);
        let source = policy.source.name();
        let (has, server) = (&node.name, describe(instance));
        let gives = match identity.node_name(policy) {
            Some(name) => format!("names it {name:?} (source = {source})"),
            None => format!(
                "knows no domain for it (source = {source}): set its network's dns_domain, or list a [NodeName] domain"
            ),
        };
        let fix = format!(
            "{REJOIN} under the cloud's name: start the kubelet through `{} kubelet --source={source}`, or pass that name as --hostname-override",
            crate::NAME
        );
        let outcome = if held {
            format!(
                "It is held, so nothing is scheduled on it. To fix this, {fix}. This Node is then removed."
            )
        } else {
            format!("It goes on working. To rename it, drain and delete it, {fix}.")
        };
        Self::new(
            Reason::NameConflict,
            format!("The Node is named {has:?}, but it is server {server} and the cloud {gives}. {outcome}"),
        )
    }

    pub fn duplicate(instance: &Instance, rival: &NodeView, held: bool) -> Self {
        let outcome = if held {
            "This one is held. If the server was rejoined under this name, delete the other Node; otherwise stop this kubelet and delete this one."
        } else {
            "Delete this one once its pods have moved."
        };
        Self::new(
            Reason::DuplicateInstance,
            format!("Server {} is the Node {:?}. {outcome}", describe(instance), rival.name),
        )
    }

    pub fn mismatch(claimed: Uuid, machine: &Instance) -> Self {
        let message = format!(
            "The provider ID names server {claimed}, but the kubelet runs on server {}. A provider ID cannot be \
             changed: delete this Node, correct any --provider-id, and restart the kubelet.",
            describe(machine)
        );
        Self::new(Reason::InstanceMismatch, message)
    }

    pub fn no_match(node: &NodeView, rejected: Option<Uuid>) -> Self {
        let cause = match rejected {
            Some(id) => format!(
                "Server {id} answers to the name {:?}, but has none of the addresses that the Node reports",
                node.name
            ),
            None => format!(
                "No server of this project has the Node's system UUID or answers to the name {:?}",
                node.name
            ),
        };
        let message = format!(
            "{cause}. Check that cloud.conf names the server's project and region, or give the kubelet \
             --provider-id=openstack:///<server ID>. For a machine outside OpenStack, label the Node {}=true.",
            keys::UNMANAGED
        );
        Self::new(Reason::InstanceNotFound, message)
    }

    pub fn ambiguous(node: &NodeView, ids: &[Uuid]) -> Self {
        const SHOWN: usize = 5;
        let more = if ids.len() > SHOWN { " and more" } else { "" };
        let message = format!(
            "Several servers answer to the name {:?}: {:?}{more}. Give the kubelet --provider-id or a --node-ip \
             that only one has, or rename the others.",
            node.name,
            ids.iter().take(SHOWN).collect::<Vec<_>>()
        );
        Self::new(Reason::AmbiguousInstance, message)
    }

    pub fn invalid_provider_id(node: &NodeView) -> Self {
        let text: String = node.provider_id.iter().flat_map(|text| text.chars()).take(100).collect();
        let message = format!(
            "The provider ID {text:?} is not openstack:///<server ID>. It cannot be changed: delete this Node, \
             correct the kubelet's --provider-id, and restart it."
        );
        Self::new(Reason::InvalidProviderID, message)
    }
}
