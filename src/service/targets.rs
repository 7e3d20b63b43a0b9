//! The Nodes that a Service's traffic goes to.

use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;

use super::view::Family;
use crate::config::load_balancers::Selector;
use crate::fingerprint;
use crate::inventory::Instance;
use crate::naming::ProviderId;
use crate::node::{Address, Machine, NodeView, Standing, keys};

#[derive(Clone, Debug, Default, Hash)]
pub struct Target {
    pub name: String,
    /// At most one of each family, and only what the cloud confirms or the operator trusts.
    pub endpoints: Vec<Endpoint>,
    /// In a family with no endpoint, a member that has one of these stays.
    pub may_keep: Vec<IpAddr>,
    /// It is not a server of this project.
    pub is_external: bool,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Endpoint {
    pub ip: IpAddr,
    /// Its subnet and its port, if it is a fixed address.
    pub wiring: Option<(Uuid, Uuid)>,
}

pub fn select(machines: &[Machine], selector: &Selector, trusted_cidrs: &[IpNet]) -> Vec<Target> {
    let is_selected = |node: &NodeView| {
        selector.0.iter().all(|(key, wanted)| {
            node.label(key).is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        })
    };
    machines
        .iter()
        .filter(|machine| is_eligible(machine) && is_selected(&machine.node))
        .map(|machine| target(machine, trusted_cidrs))
        .collect()
}

/// Whether every Service would get the same targets from both.
pub fn is_same(a: &Machine, b: &Machine) -> bool {
    fn parts(machine: &Machine) -> impl PartialEq {
        (
            &machine.node.name,
            &machine.node.labels,
            &machine.node.addresses,
            &machine.standing,
            is_eligible(machine),
        )
    }
    parts(a) == parts(b)
}

/// A Node that is not Ready stays, as it does upstream: the health monitor is for that.
fn is_eligible(Machine { node, standing }: &Machine) -> bool {
    let is_false = |value| ["false", "False", "FALSE", "f", "F", "0"].contains(&value);
    !standing.is_excluded()
        && *standing != Standing::Duplicate
        && !node.terminating
        && !node.has_taint(keys::SCALING_DOWN_TAINT)
        && node.label(keys::NOT_FOR_LOAD_BALANCERS).is_none_or(is_false)
}

fn target(machine: &Machine, trusted_cidrs: &[IpNet]) -> Target {
    let node = &machine.node;
    let instance = machine.instance();
    let is_external = machine.standing == Standing::External;
    let is_usable = |ip: IpAddr| match instance {
        Some(instance) => instance.has_address(ip),
        None => is_external && trusted_cidrs.iter().any(|cidr| cidr.contains(&ip)),
    };
    let fixed_ips = || instance.map(Instance::fixed_ips).into_iter().flatten();
    let endpoint = |family| {
        let mut listed = node.ips(Address::INTERNAL).chain(node.ips(Address::EXTERNAL));
        let ip = listed.find(|&ip| Family::of(ip) == family && is_usable(ip))?;
        let wiring =
            fixed_ips().find(|(fixed, _)| fixed.ip == ip).map(|(fixed, port)| (fixed.subnet_id, port.id));
        Some(Endpoint { ip, wiring })
    };
    // The Node controller does not correct the addresses of these Nodes.
    let keeps_reported_ips =
        instance.is_none() || node.provider_id.as_deref().is_some_and(|id| !ProviderId::is_openstack(id));
    let reported_ips = node.reported_ips().filter(|_| keeps_reported_ips);
    Target {
        name: node.name.clone(),
        endpoints: [Family::IPv4, Family::IPv6].into_iter().filter_map(endpoint).collect(),
        may_keep: fixed_ips().map(|(fixed, _)| fixed.ip).chain(reported_ips).collect(),
        is_external,
    }
}

/// Changes when a Service with these `targets` needs a sync. A Node that is not a target can still be a member
/// of its pools, which it must leave when its server is deleted.
pub fn hash_membership(targets: &[Target], machines: &[Machine]) -> u64 {
    let has_endpoint = targets.iter().any(|target| !target.endpoints.is_empty());
    let relevant = machines.iter().filter(|machine| !has_endpoint || machine.standing == Standing::Missing);
    let standings: Vec<_> =
        relevant.map(|machine| (&machine.node.name, std::mem::discriminant(&machine.standing))).collect();
    fingerprint((targets, standings))
}

impl Target {
    pub fn endpoint(&self, family: Family) -> Option<Endpoint> {
        self.endpoints.iter().copied().find(|endpoint| Family::of(endpoint.ip) == family)
    }
}
