//! Finds the members whose server no longer exists. Neutron can give their addresses to another tenant, so
//! they are removed even if that empties the pool.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Found, Subject, read_subnets, subnets_in};
use crate::node::{Machine, Standing};
use crate::openstack::octavia::Member;
use crate::openstack::{Cloud, Error, PortAttachment};
use crate::service::tree::{self, Tree};

/// Omits members that the next update of their pool removes anyway.
pub async fn find_addresses(
    cloud: &Cloud,
    Subject { service, desired, cluster, .. }: Subject<'_>,
    found: &Found,
) -> Result<BTreeSet<IpAddr>, Error> {
    let Some(tree) = found.tree.as_ref().filter(|_| service.wants_balancer) else {
        return Ok(BTreeSet::new());
    };
    let has_endpoint = desired
        .targets
        .iter()
        .any(|target| service.families.iter().any(|&family| target.endpoint(family).is_some()));
    let has_lost_server =
        |machine: &Machine| matches!(machine.standing, Standing::Deleted | Standing::Missing);
    if has_endpoint && !cluster.machines.iter().any(has_lost_server) {
        return Ok(BTreeSet::new());
    }
    let collect_ips = |predicate: &dyn Fn(&Machine) -> bool| -> BTreeSet<IpAddr> {
        let machines = cluster.machines.iter().filter(|machine| predicate(machine));
        machines.flat_map(|machine| machine.node.reported_ips()).collect()
    };
    let deleted_ips = collect_ips(&|machine| machine.standing == Standing::Deleted);
    let missing_ips = collect_ips(&|machine| machine.standing == Standing::Missing);
    let other_ips = collect_ips(&|machine| !has_lost_server(machine));

    let mut stale = BTreeSet::new();
    let mut unverified = Vec::new();
    for listener in tree.own_listeners(&desired.names, service) {
        // Without a node port, the members are the user's, and need not be servers.
        let has_node_port =
            service.ports.iter().any(|&port| tree::listens_on(listener, port) && port.node_port.is_some());
        let members = tree.pool_of(listener).into_iter().flat_map(|full| &full.members);
        for member in members.filter(|member| !other_ips.contains(&member.address)) {
            if deleted_ips.contains(&member.address) {
                stale.insert(member.address);
            } else if missing_ips.contains(&member.address) || (has_node_port && !has_endpoint) {
                unverified.push(member);
            }
        }
    }
    stale.extend(find_unassigned_addresses(cloud, tree, unverified).await?);
    Ok(stale)
}

/// The addresses of those `members` that no server of the project has. This needs no Node, and no record in Nova.
async fn find_unassigned_addresses(
    cloud: &Cloud,
    tree: &Tree,
    members: Vec<&Member>,
) -> Result<Vec<IpAddr>, Error> {
    if members.is_empty() {
        return Ok(Vec::new());
    }
    let addresses: BTreeSet<_> = members.iter().map(|member| member.address).collect();
    let ports: Vec<PortAttachment> = cloud.ports_with_address(&Vec::from_iter(addresses)).await?;
    // Neutron omits what its policy denies, so an empty list needs a sign that ports are visible.
    if ports.is_empty() && !cloud.shows_any_port().await? {
        return Ok(Vec::new());
    }
    let subnets = read_subnets(cloud, subnets_in(tree)).await?;
    let assigned: Vec<_> =
        ports.iter().filter(|port| port.is_on_server()).flat_map(|port| &port.fixed_ips).collect();
    let is_assigned = |member: &Member| {
        // Another network may have the same CIDR.
        let subnet = member.subnet_id.or(tree.balancer.vip_subnet_id).and_then(|id| subnets.get(&id));
        let local_subnet = subnet.filter(|subnet| subnet.cidr.contains(&member.address));
        assigned.iter().any(|fixed| {
            fixed.ip == member.address && local_subnet.is_none_or(|subnet| subnet.id == fixed.subnet_id)
        })
    };
    Ok(members.into_iter().filter(|member| !is_assigned(member)).map(|member| member.address).collect())
}
