//! The floating IPs that a Service has or might take, and where a new one would come from.

use std::collections::BTreeSet;

use futures::future::try_join;
use uuid::Uuid;

use super::{Found, Subject};
use crate::config::placement::{Placement, SubnetChoice};
use crate::openstack::octavia::{LoadBalancer, Status};
use crate::openstack::{Cloud, DescribedFloatingIp, Error, PortAccess, Router, Subnet};

#[derive(Debug, Default)]
pub struct Exposure {
    /// Those on the Service's load balancers. If its own has none, or it is leaving, also those with
    /// its mark or one of its addresses.
    pub floating_ips: Vec<DescribedFloatingIp>,
    /// Read only when one may have to be allocated.
    pub supply: Supply,
    /// Whether the one that it has is known to be outside the subnets that it asks for.
    pub is_misplaced: bool,
}

impl Exposure {
    pub fn on(&self, balancer: &LoadBalancer) -> Option<&DescribedFloatingIp> {
        let port = Some(balancer.floating_port()?);
        self.floating_ips.iter().find(|it| it.floating.port_id == port)
    }
}

#[derive(Debug, Default)]
pub enum Supply {
    #[default]
    NoNetwork,
    Ambiguous(Vec<Uuid>),
    /// With the subnets that may be used, if a choice is configured.
    Network(Uuid, Option<Vec<Uuid>>),
}

pub async fn read(
    cloud: &Cloud,
    Subject { service, desired, .. }: Subject<'_>,
    found: &Found,
) -> Result<Exposure, Error> {
    let balancer = found.tree.as_ref().map(|tree| &tree.balancer);
    let ports: Vec<_> = found.list_load_balancers().filter_map(LoadBalancer::floating_port).collect();
    let mut exposure =
        Exposure { floating_ips: cloud.floating_ips("port_id", &ports).await?, ..Exposure::default() };
    let lacks_one = balancer.filter(|balancer| {
        service.wants_balancer
            && !desired.is_internal
            && exposure.on(balancer).is_none()
            && balancer.provisioning_status == Status::Active
            && balancer.vips().any(|(ip, _)| ip.is_ipv4())
    });
    if lacks_one.is_some() || !service.wants_balancer {
        let addresses: Vec<_> = service
            .published()
            .into_iter()
            .chain(desired.requested_ip)
            .filter(std::net::IpAddr::is_ipv4)
            .collect();
        let descriptions: Vec<_> = found
            .uids(desired)
            .flat_map(|uid| {
                [desired.names.floating_ip(&uid), desired.names.format_with_trailing_holder(&uid)]
            })
            .collect();
        let (by_address, by_mark) = try_join(
            cloud.floating_ips("floating_ip_address", &addresses),
            cloud.floating_ips("description", &descriptions),
        )
        .await?;
        exposure.floating_ips.extend([by_address, by_mark].concat());
    }
    exposure.floating_ips.sort_by_key(|it| it.floating.id);
    exposure.floating_ips.dedup();
    if let Some(balancer) = lacks_one.filter(|_| desired.allocation_errors.is_empty()) {
        exposure.supply = supply(cloud, &desired.placement, balancer).await?;
    }
    let attached = balancer.and_then(|balancer| exposure.on(balancer)).filter(|_| service.wants_balancer);
    if let Some((it, choice)) = attached.zip(desired.placement.floating_subnets.as_ref()) {
        let subnets = chosen_subnets(cloud, it.floating_network_id, choice).await?;
        exposure.is_misplaced =
            !subnets.is_empty() && !subnets.iter().any(|subnet| subnet.cidr.contains(&it.floating.ip));
    }
    Ok(exposure)
}

async fn supply(cloud: &Cloud, placement: &Placement, balancer: &LoadBalancer) -> Result<Supply, Error> {
    let networks = match placement.floating_network {
        Some(network) => vec![network],
        None => usable_networks(cloud, balancer).await?,
    };
    let (network, choice) = match (&networks[..], &placement.floating_subnets) {
        ([], _) => return Ok(Supply::NoNetwork),
        (&[network], None) => return Ok(Supply::Network(network, None)),
        (&[network], Some(choice)) => (network, choice),
        _ => return Ok(Supply::Ambiguous(networks)),
    };
    // An external subnet is often hidden from members, so a given ID is left to Neutron to check.
    if let Some(id) = choice.id {
        return Ok(Supply::Network(network, Some(vec![id])));
    }
    let subnets = chosen_subnets(cloud, network, choice).await?;
    Ok(Supply::Network(network, Some(subnets.iter().map(|subnet| subnet.id).collect())))
}

async fn chosen_subnets(cloud: &Cloud, network: Uuid, choice: &SubnetChoice) -> Result<Vec<Subnet>, Error> {
    let id = choice.id.map(|id| ("id", id.to_string()));
    let filters: Vec<_> =
        [("network_id", network.to_string())].into_iter().chain(id).chain(choice.tags.clone()).collect();
    let mut subnets: Vec<Subnet> = cloud.select(&filters).await?;
    subnets.retain(|subnet| {
        subnet.cidr.addr().is_ipv4() && choice.name.as_ref().is_none_or(|name| name.matches(&subnet.name))
    });
    Ok(subnets)
}

/// Of several external ones, those that a router of the load balancer's network leads to: no other could be used.
async fn usable_networks(cloud: &Cloud, balancer: &LoadBalancer) -> Result<Vec<Uuid>, Error> {
    let mut all: Vec<_> = cloud.external_networks().await?.iter().map(|network| network.id).collect();
    // Its subnets are often hidden, so only those that show can rule a network out.
    let subnets: Vec<Subnet> = cloud.find("network_id", &all).await?;
    all.retain(|&network| {
        let has = |is_ipv4| {
            subnets.iter().any(|it| it.network_id == network && it.cidr.addr().is_ipv4() == is_ipv4)
        };
        has(true) || !has(false)
    });
    let Some(network) = balancer.vip_network_id.filter(|_| all.len() > 1) else { return Ok(all) };
    let routers: Vec<Router> = cloud.select(&[]).await?;
    let mut reached = BTreeSet::new();
    for router in routers {
        let Some(gateway) = router.external_gateway_info else { continue };
        let filters = [("device_id", router.id.to_string()), ("network_id", network.to_string())];
        if !reached.contains(&gateway.network_id) && !cloud.select::<PortAccess>(&filters).await?.is_empty() {
            reached.insert(gateway.network_id);
        }
    }
    Ok(if reached.is_empty() { all } else { reached.into_iter().collect() })
}
