//! Whether a load balancer that lacks a Service's UID tag may be taken by it.
//!
//! Names prove nothing: two clusters may have the same one, and an annotation can be copied.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use uuid::Uuid;

use super::desired::Desired;
use super::login::Login;
use super::names;
use super::tree::{self, FullPool, Tree};
use super::view::ServiceView;
use crate::node::Machine;
use crate::openstack::Subnet;
use crate::openstack::octavia::{LoadBalancer, Member};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    Granted,
    /// With the values by which it can be reclaimed.
    Foreign(Vec<String>),
    /// Its members have our Nodes' addresses, but the cloud has yet to confirm those.
    Unproven,
}

/// What is known of this cluster.
#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub machines: &'a [Machine],
    /// By the UID of each of its Services, whether that wants a load balancer.
    pub services: &'a HashMap<String, bool>,
    /// The `spec.loadBalancerIP` of each Service that wants a load balancer.
    pub pinned_ips: &'a HashSet<IpAddr>,
    pub login: &'a Login,
}

/// The UIDs on `balancer` that are of this cluster's Services, and the others.
fn partition_uids(balancer: &LoadBalancer, cluster: Cluster<'_>) -> (Vec<String>, Vec<String>) {
    // When a Service leaves under upstream, its name goes and its UID stays.
    let is_used = balancer.tags.iter().any(|tag| names::is_kubernetes(tag));
    let uids = balancer.tags.iter().filter_map(|tag| names::uid_in(tag)).filter(|_| is_used);
    uids.map(str::to_owned).partition(|uid| cluster.services.contains_key(uid))
}

/// The values of the reclaim annotation that take `balancer` over. There are none if it is already this
/// cluster's alone.
pub fn list_reclaim_keys(balancer: &LoadBalancer, cluster: Cluster<'_>) -> Vec<String> {
    let (local_uids, foreign_uids) = partition_uids(balancer, cluster);
    if local_uids.is_empty() && foreign_uids.is_empty() {
        vec![balancer.id.to_string()]
    } else {
        foreign_uids
    }
}

pub fn claim(
    tree: &Tree,
    service: &ServiceView,
    desired: &Desired,
    cluster: Cluster<'_>,
    subnets: &BTreeMap<Uuid, Subnet>,
) -> Claim {
    let Tree { balancer, .. } = tree;
    let is_used = balancer.tags.iter().any(|tag| names::is_kubernetes(tag));
    let (neighbours, strangers) = partition_uids(balancer, cluster);
    let keys = list_reclaim_keys(balancer, cluster);
    let is_reclaimed = desired.reclaims.is_some_and(|key| keys.contains(&key.to_string()));
    let is_a_users = !is_used && !tree::is_disposable(balancer, &desired.names);
    // If it has this Service's name already, a stranger's UID may be the one that goes with that.
    let is_shared =
        !neighbours.is_empty() && (strangers.is_empty() || !tree::is_tagged(balancer, &desired.names));
    if is_reclaimed || is_a_users || is_shared || balancer.name == desired.names.legacy() {
        return Claim::Granted;
    }
    let foreign = Claim::Foreign(keys);
    if !strangers.is_empty() {
        return foreign;
    }
    let filled: Vec<_> = tree.pools.iter().filter(|full| !full.members.is_empty()).collect();
    if filled.is_empty() {
        // Only a controller of this cluster gives a Service its status.
        let was_served = !service.ingress.is_empty()
            && service.annotated_id() == Some(balancer.id)
            && balancer.tags.contains(&desired.names.name);
        return if was_served { Claim::Granted } else { foreign };
    }
    let nodes = Nodes::of(cluster.machines);
    let is_confirmed = |member: &Member| {
        nodes.confirm(member, member.subnet_id.or(balancer.vip_subnet_id).and_then(|id| subnets.get(&id)))
    };
    // Upstream leaves stale members behind, so half will do.
    let all_are_mostly = |test: &dyn Fn(&Member) -> bool| {
        filled.iter().all(|FullPool { members, .. }| {
            members.iter().filter(|member| test(member)).count() * 2 >= members.len()
        })
    };
    match () {
        () if all_are_mostly(&is_confirmed) => Claim::Granted,
        () if all_are_mostly(&|member| {
            is_confirmed(member) || nodes.unconfirmed.contains(&member.address)
        }) =>
        {
            Claim::Unproven
        }
        () => foreign,
    }
}

#[derive(Default)]
struct Nodes {
    /// Each with its subnet, if it is a fixed address.
    confirmed: BTreeMap<IpAddr, Option<Uuid>>,
    unconfirmed: HashSet<IpAddr>,
}

impl Nodes {
    fn of(machines: &[Machine]) -> Self {
        let mut nodes = Self::default();
        for machine in machines {
            if let Some(instance) = machine.instance() {
                nodes.confirmed.extend(instance.server.addresses.iter().map(|cached| (cached.ip, None)));
                nodes
                    .confirmed
                    .extend(instance.fixed_ips().map(|(fixed, _)| (fixed.ip, Some(fixed.subnet_id))));
            } else {
                nodes.unconfirmed.extend(machine.node.reported_ips());
            }
        }
        nodes
    }

    /// Another network may have the same CIDR, and on it the same address is another machine.
    fn confirm(&self, member: &Member, reached_from: Option<&Subnet>) -> bool {
        let local = reached_from.filter(|subnet| subnet.cidr.contains(&member.address));
        self.confirmed
            .get(&member.address)
            .is_some_and(|own| own.zip(local).is_none_or(|(own, local)| own == local.id))
    }
}
