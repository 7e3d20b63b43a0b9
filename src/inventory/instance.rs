//! What we know of one server.

use std::net::IpAddr;
use std::sync::Arc;

use uuid::Uuid;

use crate::openstack::{FixedIp, FloatingIp, Network, Port, Scope, Server};

/// Nova's word on a server. Not being able to tell is an error, never one of these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    Present(Arc<Instance>),
    /// Nova shows that this project deleted it.
    Deleted,
    /// Not in this scope: deleted long ago, or alive in another project or region.
    NotFound(Option<Arc<Scope>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    /// Without the addresses that Neutron shows to be out of date.
    pub server: Server,
    pub wiring: Wiring,
    /// Where it was seen.
    pub scope: Option<Arc<Scope>>,
}

/// Neutron's view of a server. Ports and floating IPs that another project owns are not in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wiring {
    pub nics: Vec<Nic>,
    /// Neutron showed no port in the whole project, so the lack of these means nothing.
    pub unconfirmed: bool,
    /// By MAC, what Nova's cache still lists and Neutron has shown to be gone.
    pub withdrawn: Vec<(String, IpAddr)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nic {
    pub port: Port,
    pub network: Arc<Network>,
    pub floating: Vec<FloatingIp>,
    /// For a subport of a trunk, the port that carries it.
    pub parent: Option<Uuid>,
}

impl Instance {
    pub fn id(&self) -> Uuid {
        self.server.id
    }

    /// Without subports. Only Nova knows this order; ports that it has yet to hear of go last.
    pub fn nics_as_attached(&self) -> Vec<&Nic> {
        let position = |nic: &Nic| {
            self.server.addresses.iter().position(|cached| cached.mac.eq_ignore_ascii_case(&nic.port.mac))
        };
        let mut nics: Vec<_> = self.wiring.nics.iter().filter(|nic| nic.parent.is_none()).collect();
        nics.sort_by_key(|nic| (position(nic).unwrap_or(usize::MAX), nic.port.id));
        nics
    }

    /// Each fixed address with its port, in the order of attachment and with subports last.
    pub fn fixed_ips(&self) -> impl Iterator<Item = (&FixedIp, &Port)> {
        let subports = self.wiring.nics.iter().filter(|nic| nic.parent.is_some());
        let nics = self.nics_as_attached().into_iter().chain(subports);
        nics.flat_map(|nic| nic.port.fixed_ips.iter().map(|fixed| (fixed, &nic.port)))
    }

    /// Whether the cloud gives the server this address, in any role.
    pub fn has_address(&self, ip: IpAddr) -> bool {
        let on_nic = |nic: &Nic| {
            nic.port.fixed_ips.iter().any(|fixed| fixed.ip == ip)
                || nic.floating.iter().any(|floating| floating.ip == ip)
        };
        self.wiring.nics.iter().any(on_nic) || self.server.addresses.iter().any(|cached| cached.ip == ip)
    }
}
