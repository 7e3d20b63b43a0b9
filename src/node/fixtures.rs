//! Small Nodes and servers for the tests of the pure functions.

use std::sync::Arc;

use uuid::Uuid;

use super::keys;
use super::view::{NodeView, Readiness, Taint};
use crate::inventory::{Instance, Nic, Wiring};
use crate::openstack::{CachedAddress, FixedIp, FloatingIp, Network, Port, Scope, Server};

pub const ID: Uuid = Uuid::from_u128(0xd0);

pub fn scope(project: &str) -> Arc<Scope> {
    Arc::new(Scope { cloud: "keystone:5000".into(), region: "east".into(), project: project.into() })
}

pub fn taint(key: &str) -> Taint {
    Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() }
}

/// Just registered, and Ready.
pub fn new_node(name: &str) -> NodeView {
    NodeView {
        name: name.into(),
        taints: vec![taint(keys::UNINITIALIZED_TAINT)],
        readiness: Readiness::Ready,
        ..NodeView::default()
    }
}

pub fn network_id(name: &str) -> Uuid {
    Uuid::from_u128(name.bytes().map(u128::from).sum())
}

/// A floating address is written with a `+` before it.
pub fn nic(number: u8, network: &str, ips: &[&str]) -> Nic {
    // Against the order of attachment, as Neutron's order may well be.
    let id = Uuid::from_u128(u128::from(u8::MAX - number));
    let floating =
        |ip: &&str| Some(FloatingIp { id, ip: ip.strip_prefix('+')?.parse().unwrap(), port_id: Some(id) });
    let fixed_ips = ips
        .iter()
        .filter_map(|ip| ip.parse().ok())
        .map(|ip| FixedIp { ip, subnet_id: network_id(network) })
        .collect();
    Nic {
        port: Port {
            id,
            server: Some(ID),
            network_id: network_id(network),
            mac: format!("fa:{number:02x}"),
            fixed_ips,
            ..Port::default()
        },
        network: Arc::new(Network {
            id: network_id(network),
            name: network.into(),
            dns_domain: String::new(),
        }),
        floating: ips.iter().filter_map(floating).collect(),
        parent: None,
    }
}

/// The server `db`, with these NICs attached in order and Nova's cache up to date.
pub fn instance(nics: &[(&str, &[&str])]) -> Instance {
    let nics: Vec<_> = (0..).zip(nics).map(|(number, (network, ips))| nic(number, network, ips)).collect();
    let mut addresses = Vec::new();
    for nic in &nics {
        let fixed = nic.port.fixed_ips.iter().map(|fixed| (fixed.ip, false));
        let all = fixed.chain(nic.floating.iter().map(|floating| (floating.ip, true)));
        addresses.extend(all.map(|(ip, floating)| CachedAddress {
            network: nic.network.name.clone(),
            mac: nic.port.mac.clone(),
            ip,
            floating,
        }));
    }
    let server = Server {
        id: ID,
        name: "db".into(),
        hostname: Some("db".into()),
        status: "ACTIVE".into(),
        zone: "az-a".into(),
        addresses,
        ..Server::default()
    };
    Instance { server, wiring: Wiring { nics, ..Wiring::default() }, scope: Some(scope("demo")) }
}
