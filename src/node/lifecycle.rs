//! When a Node may be deleted, and when it is tainted as shut down.

use std::sync::Arc;

use uuid::Uuid;

use super::keys;
use super::matching::{Evidence, identity};
use super::seen::Seen;
use super::verdict::{Reason, Verdict};
use super::view::{NodeView, Readiness};
use crate::inventory::Instance;
use crate::naming::Policy;
use crate::openstack::{Power, Scope};

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Removal {
    DeletionRecord(Uuid),
    /// The weaker evidence: it stands only if a census allows it.
    SeenBefore(Uuid),
    Superseded {
        server: Uuid,
        by: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    Ready,
    KeepAnnotation,
    NoProof,
    TooMany(Census),
    ControllerOff,
}

/// How many of our Nodes have a server that is missing with no record of its deletion. The count
/// is exact if it stops deletion, and otherwise an upper bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Census {
    pub missing: usize,
    pub nodes: usize,
}

impl Census {
    /// So many at once is more likely a fault of the cloud, or of our view of it.
    pub fn stops_deletion(self) -> bool {
        self.missing > 1 && self.missing * 5 > self.nodes
    }
}

impl Removal {
    pub fn evidence(&self) -> String {
        match self {
            Self::DeletionRecord(id) => {
                format!("it is not Ready, and Nova shows that this project deleted its server {id}")
            }
            Self::SeenBefore(id) => format!(
                "it is not Ready, and Nova no longer has its server {id}, which was seen earlier in this project and region"
            ),
            Self::Superseded { server, by } => {
                format!("it is held and not Ready, and its server {server} has joined as {by:?}")
            }
        }
    }
}

/// The guards that hold whatever the evidence.
fn spared(node: &NodeView, enabled: bool) -> Result<(), Refusal> {
    match () {
        () if node.is_ready() => Err(Refusal::Ready),
        () if node.keep => Err(Refusal::KeepAnnotation),
        () if !enabled => Err(Refusal::ControllerOff),
        () => Ok(()),
    }
}

pub fn was_seen_in(node: &NodeView, id: Uuid, scope: Option<&Scope>) -> bool {
    scope.is_some_and(|scope| node.seen == Some(Seen::new(id, scope)))
}

/// Whether server `id`, which Nova does not have in this scope, was last seen in another project or region.
pub fn was_seen_elsewhere(node: &NodeView, id: Uuid, evidence: &Evidence) -> bool {
    let Evidence::NotFound(Some(scope)) = evidence else { return false };
    node.seen.as_ref().is_some_and(|seen| {
        seen.server == id && (*seen.project != scope.project || *seen.region != scope.region)
    })
}

pub fn of_absent_server(
    node: &NodeView,
    id: Uuid,
    evidence: &Evidence,
    census: Option<Census>,
    enabled: bool,
) -> Result<Removal, Refusal> {
    let removal = match evidence {
        Evidence::Deleted => Removal::DeletionRecord(id),
        Evidence::NotFound(scope) if was_seen_in(node, id, scope.as_deref()) => Removal::SeenBefore(id),
        Evidence::NotFound(_) => return Err(Refusal::NoProof),
    };
    spared(node, enabled)?;
    match census {
        Some(census) if removal == Removal::SeenBefore(id) && census.stops_deletion() => {
            Err(Refusal::TooMany(census))
        }
        _ => Ok(removal),
    }
}

/// Whether a held Node has been left behind by its server. A newcomer that is merely not Ready
/// yet has a live kubelet, which would not register again.
pub fn of_held_node(
    node: &NodeView,
    instance: &Instance,
    peers: &[Arc<NodeView>],
    policy: &Policy,
    enabled: bool,
) -> Option<Removal> {
    spared(node, enabled).ok()?;
    let took_over = |peer: &NodeView| {
        peer.created > node.created || (peer.is_ready() && node.readiness == Readiness::Silent)
    };
    let successor =
        peers.iter().find(|peer| took_over(peer) && identity(instance).accepts(&peer.name, policy))?;
    Some(Removal::Superseded { server: instance.id(), by: successor.name.clone() })
}

pub fn explain(node: &NodeView, id: Uuid, evidence: &Evidence, refusal: Refusal) -> Verdict {
    let fact = match evidence {
        Evidence::Deleted => format!("Nova shows that server {id} was deleted"),
        Evidence::NotFound(Some(scope)) => {
            format!("Nova has no server {id} in {scope}")
        }
        Evidence::NotFound(None) => format!("Nova has no server {id} for this login, which names no project"),
    };
    let why = match (refusal, node.seen.as_ref().filter(|seen| seen.server == id)) {
        (Refusal::Ready, _) => "it is Ready".to_owned(),
        (Refusal::KeepAnnotation, _) => format!("it is annotated {}=true", keys::KEEP),
        (Refusal::ControllerOff, _) => "--controllers leaves out cloud-node-lifecycle".to_owned(),
        (Refusal::NoProof, Some(seen)) => format!(
            "the server was last seen in {}. Check the credentials and region in cloud.conf",
            seen.scope()
        ),
        (Refusal::NoProof, None) => {
            "nothing shows that the server was ever there. Check the credentials and region in \
             cloud.conf; if the server is really gone, delete the Node"
                .to_owned()
        }
        (Refusal::TooMany(Census { missing, nodes }), _) => format!(
            "{missing} of {nodes} Nodes have lost their server with no record of a deletion, which is more than a \
             fifth. Check Nova; if the servers are really gone, delete the Nodes"
        ),
    };
    Verdict::new(Reason::InstanceNotFound, format!("{fact}. The Node is kept, because {why}."))
}

/// Whether the Node should have the shutdown taint, if that is known.
pub fn is_shut_down(node: &NodeView, power: Option<Power>) -> Option<bool> {
    match power {
        _ if node.is_ready() => Some(false),
        Some(Power::Running) => Some(false),
        Some(Power::Off) => Some(true),
        Some(Power::Unclear) | None => None,
    }
}
