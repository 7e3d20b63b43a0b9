//! Where a new load balancer gets its own addresses.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::Context;
use crate::openstack::Subnet;
use crate::service::view::Family;
use crate::service::{Failure, refuse};

/// The fields of the create, and the families that they give.
pub fn place(context: &Context<'_>) -> Result<(Map<String, Value>, Vec<Family>), Failure> {
    let Context { desired, service, observed, .. } = *context;
    let first = service.families.first().copied().unwrap_or(Family::IPv4);
    let mut fields = Map::new();
    if let Some(ip) =
        desired.requested_ip.filter(|ip| Family::of(*ip) == first && (desired.is_internal || ip.is_ipv6()))
    {
        fields.insert("vip_address".into(), json!(ip));
    }
    if let Some(port) = desired.vip_port {
        fields.insert("vip_port_id".into(), json!(port));
        return Ok((fields, vec![first]));
    }
    let named = desired.placement.subnet.map(|id| observed.subnets.get(&id).ok_or(id));
    let named =
        named.transpose().or_else(|id| refuse(format!("subnet-id: this project can see no subnet {id}")))?;
    let detected = || busiest(context, first, None).map(|subnet| subnet.network_id);
    let Some(network) = desired.placement.network.or(named.map(|subnet| subnet.network_id)).or_else(detected)
    else {
        return refuse(format!(
            "no Node has an {first} address on a subnet that this project can see; set subnet-id"
        ));
    };
    let is_of = |subnet: &Subnet, family| Family::of(subnet.cidr.addr()) == family;
    let subnet_for = |family| {
        let on_network =
            || observed.subnets.values().find(|subnet| subnet.network_id == network && is_of(subnet, family));
        named
            .filter(|subnet| is_of(subnet, family))
            .or_else(|| busiest(context, family, Some(network)))
            .or_else(on_network)
    };
    fields.extend(desired.placement.network.map(|id| ("vip_network_id".into(), json!(id))));
    // Given only a network, Octavia picks an IPv4 subnet that has room, or the one with the address.
    let leaves_it_to_octavia = named.is_none()
        && desired.placement.network.is_some()
        && (first == Family::IPv4 || fields.contains_key("vip_address"));
    match subnet_for(first) {
        _ if leaves_it_to_octavia => {}
        Some(subnet) => _ = fields.insert("vip_subnet_id".into(), json!(subnet.id)),
        None => return refuse(format!("the Service is {first}, and network {network} has no such subnet")),
    }
    let second = service.families.get(1).copied().filter(|_| context.features.further_vips());
    let second = second.and_then(|family| Some((family, subnet_for(family)?)));
    fields.extend(second.map(|(_, subnet)| ("additional_vips".into(), json!([{"subnet_id": subnet.id}]))));
    Ok((fields, [first].into_iter().chain(second.map(|(family, _)| family)).collect()))
}

/// The subnet that has the most Nodes.
fn busiest<'a>(context: &Context<'a>, family: Family, network: Option<Uuid>) -> Option<&'a Subnet> {
    let mut counts = BTreeMap::<Uuid, usize>::new();
    for (subnet, _) in context.desired.targets.iter().filter_map(|target| target.endpoint(family)?.wiring) {
        *counts.entry(subnet).or_default() += 1;
    }
    let subnets =
        counts.into_iter().filter_map(|(id, count)| Some((context.observed.subnets.get(&id)?, count)));
    let on_network = subnets.filter(|(subnet, _)| network.is_none_or(|network| subnet.network_id == network));
    on_network.max_by_key(|&(_, count)| count).map(|(subnet, _)| subnet)
}
