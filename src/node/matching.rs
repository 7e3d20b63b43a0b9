//! Which server is a Node's. A provider ID cannot be changed, so nothing here guesses.

use std::sync::Arc;

use uuid::Uuid;

use super::view::{NodeView, Readiness};
use crate::inventory::Instance;
use crate::naming::{Identity, PortNames};
use crate::openstack::{Error, Scope};

#[derive(Clone, Debug)]
pub enum Finding {
    /// It has another provider's ID, or another region's, so it is never written. The result of the lookup
    /// serves only routes and pools.
    Foreign(Box<Finding>),
    Unmanaged,
    InvalidProviderId,
    Server(Arc<Instance>),
    /// The provider ID names one server, and the kubelet runs on another.
    Mismatch {
        claimed: Uuid,
        machine: Arc<Instance>,
    },
    Absent {
        id: Uuid,
        evidence: Evidence,
    },
    /// `rejected` has the name, but none of the Node's addresses.
    NoMatch {
        rejected: Option<Uuid>,
    },
    Ambiguous(Vec<Uuid>),
    Unknown(Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Nova shows that this project deleted it.
    Deleted,
    /// Nova only says that it is not in this scope.
    NotFound(Option<Arc<Scope>>),
}

impl Finding {
    /// The finding itself, or that of a foreign Node's server.
    pub fn get_lookup_result(&self) -> &Self {
        match self {
            Self::Foreign(result) => result,
            other => other,
        }
    }

    pub fn server_id(&self) -> Option<Uuid> {
        match self.get_lookup_result() {
            Self::Server(instance) => Some(instance.id()),
            Self::Absent { id, .. } | Self::Mismatch { claimed: id, .. } => Some(*id),
            _ => None,
        }
    }
}

pub fn identity(instance: &Instance) -> Identity<'_> {
    Identity {
        id: instance.id(),
        display_name: &instance.server.name,
        hostname: instance.server.hostname.as_deref(),
        ports: instance
            .nics_as_attached()
            .into_iter()
            .map(|nic| PortNames {
                dns_name: &nic.port.dns_name,
                fqdns: &nic.port.fqdns,
                network_domain: &nic.network.dns_domain,
            })
            .collect(),
    }
}

/// Among the servers whose display name is the Node's name.
pub fn by_display_name(node: &NodeView, mut servers: Vec<Arc<Instance>>) -> Finding {
    servers.retain(|instance| instance.server.name == node.name);
    choose(node, servers, false)
}

/// Among the servers that have the Node's name in another spelling.
pub fn by_other_name(node: &NodeView, mut servers: Vec<Arc<Instance>>) -> Finding {
    servers.retain(|instance| identity(instance).answers_to(&node.name));
    choose(node, servers, node.reported_ips().next().is_some())
}

/// Among the servers that have a port with one of the Node's addresses. The name must match too if networks
/// overlap, or if the Node's own server may be deleted and its address reassigned.
pub fn match_by_address(node: &NodeView, mut servers: Vec<Arc<Instance>>) -> Finding {
    if servers.len() > 1 || !node.is_ready() {
        servers.retain(|instance| identity(instance).answers_to(&node.name));
    }
    choose(node, servers, true)
}

pub fn shares_an_address(node: &NodeView, instance: &Instance) -> bool {
    node.reported_ips().any(|ip| instance.has_address(ip))
}

/// Whether the Node reports addresses, and the server has none of them.
pub fn lacks_its_address(node: &NodeView, instance: &Instance) -> bool {
    node.reported_ips().next().is_some() && !shares_an_address(node, instance)
}

fn choose(node: &NodeView, servers: Vec<Arc<Instance>>, needs_address: bool) -> Finding {
    // An untainted Node may be any machine that happens to share a server's name.
    // A silent one whose UUID Nova lacks is more likely a dead server's than bare metal.
    let may_be_dead = node.system_uuid.is_some() && node.readiness == Readiness::Silent;
    let needs_address = needs_address || !node.is_waiting() || may_be_dead;
    let first = servers.first().map(|instance| instance.id());
    let (matching, others): (Vec<_>, Vec<_>) =
        servers.into_iter().partition(|instance| shares_an_address(node, instance));
    let candidates = if matching.is_empty() && !needs_address { others } else { matching };
    match candidates.as_slice() {
        [] => Finding::NoMatch { rejected: first },
        [only] => Finding::Server(only.clone()),
        several => {
            let mut ids: Vec<_> = several.iter().map(|instance| instance.id()).collect();
            ids.sort_unstable();
            Finding::Ambiguous(ids)
        }
    }
}
