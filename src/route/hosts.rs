//! All that a route depends on of a Node, so that no other change of it causes a request.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use uuid::Uuid;

use crate::node::{Address, Machine};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub cidrs: Vec<IpNet>,
    /// Each InternalIP before the others. Absent while the cloud does not vouch for the Node.
    pub outlets: Option<Vec<Outlet>>,
}

/// A fixed address of the Node's server.
#[derive(Clone, Debug, PartialEq)]
pub struct Outlet {
    pub ip: IpAddr,
    pub subnet: Uuid,
    pub port: Uuid,
    pub is_internal: bool,
    /// The pod CIDRs that the port would have dropped when it was last polled.
    pub blocked: Vec<IpNet>,
}

pub fn of(machines: &[Machine]) -> Vec<Host> {
    let host = |machine: &Machine| Host {
        name: machine.node.name.clone(),
        uid: machine.node.uid.clone(),
        created: machine.node.created,
        cidrs: machine.node.pod_cidrs.to_vec(),
        outlets: outlets(machine),
    };
    machines.iter().filter(|machine| !machine.standing.is_excluded()).map(host).collect()
}

fn outlets(machine: &Machine) -> Option<Vec<Outlet>> {
    let rank = |ip| machine.node.ips(Address::INTERNAL).position(|internal| internal == ip);
    let mut outlets: Vec<_> = machine
        .instance()?
        .fixed_ips()
        .map(|(fixed, port)| Outlet {
            ip: fixed.ip,
            subnet: fixed.subnet_id,
            port: port.id,
            is_internal: rank(fixed.ip).is_some(),
            blocked: machine
                .node
                .pod_cidrs
                .iter()
                .copied()
                .filter(|cidr| port.port_security_enabled && !port.pairs.contains(cidr))
                .collect(),
        })
        .collect();
    outlets.sort_by_key(|outlet| rank(outlet.ip).unwrap_or(usize::MAX));
    Some(outlets)
}
