//! The members of a pool. With no eligible Node, a pool keeps those whose server still exists.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::listeners::{Front, fronts};
use super::member_writes::{DesiredMember, MemberWriter, omit_nulls};
use super::{Context, Draft};
use crate::node::keys;
use crate::openstack::octavia::{LoadBalancer, Member, Status};
use crate::service::Failure;
use crate::service::targets::Endpoint;
use crate::service::tree::{FullPool, Tree};
use crate::service::view::Family;

/// One address of a Node, which is a member of each pool.
#[derive(Debug)]
pub struct Backend {
    pub name: String,
    pub ip: IpAddr,
    /// From where the load balancer reaches it. Without one, from its own subnet.
    pub subnet: Option<Uuid>,
    /// The subnet and the port that have `ip`, if it is a fixed address.
    pub own_subnet: Option<Uuid>,
    pub port: Option<Uuid>,
}

/// A member that is there already keeps its subnet, which Octavia cannot change.
pub fn backends(context: &Context<'_>, tree: Option<&Tree>) -> Result<Vec<Backend>, Failure> {
    let members = tree.into_iter().flat_map(|tree| tree.own_members(context.names, context.service));
    let present: BTreeMap<_, _> = members.map(|member| (member.address, member.subnet_id)).collect();
    // A load balancer of the other family can still reach the Nodes in the Service's.
    let shared: Vec<_> =
        context.families.iter().copied().filter(|family| context.service.families.contains(family)).collect();
    let families = if shared.is_empty() { &context.service.families } else { &shared };
    let (mut backends, mut seen) = (Vec::new(), BTreeSet::new());
    for target in &context.desired.targets {
        for &family in families {
            let kept = || {
                target.may_keep.iter().copied().find(|&ip| {
                    Family::of(ip) == family
                        && present.contains_key(&ip)
                        && !context.observed.stale_addresses.contains(&ip)
                })
            };
            let endpoint = target.endpoint(family).or_else(|| Some(Endpoint { ip: kept()?, wiring: None }));
            backends.extend(endpoint.filter(|endpoint| seen.insert(endpoint.ip)).map(|endpoint| Backend {
                name: target.name.clone(),
                ip: endpoint.ip,
                subnet: present.get(&endpoint.ip).copied().unwrap_or_else(|| subnet_for(context, endpoint)),
                own_subnet: endpoint.wiring.map(|(subnet, _)| subnet),
                port: endpoint.wiring.map(|(_, port)| port),
            }));
        }
    }
    if !backends.is_empty() {
        return Ok(backends);
    }
    let why = match (context.desired.targets.is_empty(), context.desired.options.selector.0.is_empty()) {
        (true, false) => "no eligible Node matches node-selector",
        (true, true) => "every Node is held, excluded or being removed",
        (false, _) if context.desired.targets.iter().all(|target| target.is_external) => {
            "no Node is a server of this project, or has an address in `trusted-node-cidr`"
        }
        (false, _) => "no Node has an address of the Service's family that the cloud confirms",
    };
    Err(Failure::NoNodes(format!(
        "{why}, so no member is added, and only those of deleted servers are removed"
    )))
}

pub fn note_subnets(context: &Context<'_>, backends: &[Backend], draft: &mut Draft) {
    let named = context.desired.placement.member_subnet;
    let differs = |backend: &Backend| {
        subnet_for(context, Endpoint { ip: backend.ip, wiring: None }) == named && backend.subnet != named
    };
    if named.is_some() && backends.iter().any(differs) {
        draft.ignore("member-subnet-id differs from the subnet of some members. Delete those, and they are added again with it");
    }
}

pub fn warn_about_external_nodes(context: &Context<'_>, backends: &[Backend], draft: &mut Draft) {
    let mut untrusted =
        context.desired.targets.iter().filter(|target| target.is_external && target.endpoints.is_empty());
    if let Some(target) = untrusted.next().filter(|_| !backends.is_empty()) {
        let others = if untrusted.next().is_some() { " and others" } else { "" };
        draft.ignore(&format!(
            "no member is added for Node {}{others}, which this project has no server for. List the addresses of \
             such Nodes in `trusted-node-cidr`, or label them {}",
            target.name,
            keys::NOT_FOR_LOAD_BALANCERS
        ));
    }
}

/// As upstream, but where nothing is configured, each Node's own.
fn subnet_for(context: &Context<'_>, endpoint: Endpoint) -> Option<Uuid> {
    let Context { desired, config, observed, .. } = *context;
    let is_of_its_family = |id: &Uuid| {
        observed.subnets.get(id).is_none_or(|subnet| subnet.cidr.addr().is_ipv4() == endpoint.ip.is_ipv4())
    };
    let own = endpoint.wiring.map(|(subnet, _)| subnet);
    match desired.placement.member_subnet.or(config.placement.subnet).or(desired.placement.subnet) {
        _ if config.is_serial => None,
        Some(named) => Some(named).filter(is_of_its_family).or(own),
        None if desired.placement.network.is_some() => None,
        None => own,
    }
}

pub fn fields(
    context: &Context<'_>,
    front: Front,
    backends: &[Backend],
    monitor_port: Option<u16>,
) -> Vec<Value> {
    let member =
        |backend| Some(omit_nulls(member_fields(context, backend, front.port.node_port?, monitor_port)));
    backends.iter().filter_map(member).collect()
}

fn member_fields(
    context: &Context<'_>,
    Backend { name, ip, subnet, .. }: &Backend,
    port: u16,
    monitor_port: Option<u16>,
) -> Map<String, Value> {
    let name = if context.config.is_serial {
        format!("{:.255}", format!("member_{name}_{ip}_{port}"))
    } else {
        name.clone()
    };
    let fields = [
        ("name", json!(name)),
        ("address", json!(ip)),
        ("protocol_port", json!(port)),
        ("monitor_port", json!(monitor_port)),
        ("subnet_id", json!(subnet)),
    ];
    fields.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

pub fn keep(
    context: &Context<'_>,
    balancer: &LoadBalancer,
    front: Front,
    full: &FullPool,
    backends: &[Backend],
    monitor_port: Option<u16>,
    draft: &mut Draft,
) {
    let Some(port) = front.port.node_port else { return };
    let mut others: BTreeMap<_, _> =
        full.members.iter().map(|member| ((member.address, member.protocol_port), member)).collect();
    let matched: Vec<_> =
        backends.iter().map(|backend| (backend, others.remove(&(backend.ip, port)))).collect();
    let is_current = |&(backend, member): &(&Backend, Option<&Member>)| {
        member.is_some_and(|member| {
            member.monitor_port == monitor_port
                && member.provisioning_status != Status::Error
                && (context.config.is_serial || member.name == backend.name)
        })
    };
    if others.is_empty() && matched.iter().all(is_current) {
        return;
    }
    let build_entry = |pair @ &(backend, existing): &(&Backend, _)| DesiredMember {
        address: backend.ip,
        fields: member_fields(context, backend, port, monitor_port),
        existing,
        is_current: is_current(pair),
    };
    let desired: Vec<_> = matched.iter().map(build_entry).collect();
    let surplus: Vec<_> = others.into_values().collect();
    MemberWriter { context, balancer, pool: full.pool.id, label: front.to_string() }
        .write(&desired, &surplus, draft);
}

/// Removes the members of deleted servers from the pools that `keep` does not update.
pub fn remove_stale(context: &Context<'_>, tree: &Tree, backends: &[Backend], draft: &mut Draft) {
    for front in fronts(context).filter(|front| backends.is_empty() || front.port.node_port.is_none()) {
        let listener = front.find_own_listener(context, tree);
        let Some(full) = listener.and_then(|listener| tree.pool_of(listener)) else { continue };
        let (stale, remaining): (Vec<_>, Vec<_>) = full
            .members
            .iter()
            .partition(|member| context.observed.stale_addresses.contains(&member.address));
        MemberWriter { context, balancer: &tree.balancer, pool: full.pool.id, label: front.to_string() }
            .remove(&stale, &remaining, draft);
    }
}
