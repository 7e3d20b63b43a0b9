//! The security groups of the Nodes' ports, which decide whether a health monitor can reach the members.

use std::collections::BTreeSet;

use super::{Found, Subject};
use crate::config::LoadBalancerConfig;
use crate::openstack::octavia::Status;
use crate::openstack::{Cloud, Error, PortAccess, SecurityGroup};
use crate::service::desired::{Desired, MonitorPolicy};
use crate::service::tree::Tree;

#[derive(Debug, Default)]
pub struct Firewalls {
    pub ports: Vec<PortAccess>,
    /// Without those that the project cannot see.
    pub groups: Vec<SecurityGroup>,
}

/// Whether the next plan may give a new pool a health monitor that was not requested.
pub fn may_add_monitor(desired: &Desired, found: &Found) -> bool {
    let has_new_pool = |tree: &Tree| {
        tree.balancer.provisioning_status == Status::Error
            || tree.spare_pools(&desired.names).any(|full| full.monitor.is_none())
    };
    desired.monitor_policy == MonitorPolicy::Automatic && found.tree.as_ref().is_none_or(has_new_pool)
}

pub async fn read(
    cloud: &Cloud,
    Subject { service, desired, .. }: Subject<'_>,
    config: &LoadBalancerConfig,
    found: &Found,
) -> Result<Firewalls, Error> {
    // The managed security group admits the health checks.
    if !service.wants_balancer || config.manages_security_groups || !may_add_monitor(desired, found) {
        return Ok(Firewalls::default());
    }
    let endpoints = desired.targets.iter().flat_map(|target| &target.endpoints);
    let port_ids: BTreeSet<_> = endpoints.filter_map(|endpoint| Some(endpoint.wiring?.1)).collect();
    let ports: Vec<PortAccess> = cloud.find("id", &Vec::from_iter(port_ids)).await?;
    let group_ids: BTreeSet<_> = ports.iter().flat_map(|port| port.security_groups.iter().copied()).collect();
    let groups = cloud.find("id", &Vec::from_iter(group_ids)).await?;
    Ok(Firewalls { ports, groups })
}
