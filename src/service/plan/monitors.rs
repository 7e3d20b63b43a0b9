//! A pool's health monitor. One that cannot reach the members takes all of them down, so a pool that is
//! serving gets one only on request.

use std::collections::HashMap;

use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::listeners::Front;
use super::members::Backend;
use super::step::changes;
use super::{Context, Draft};
use crate::openstack::octavia::{LoadBalancer, Monitor, MonitorSettings};
use crate::openstack::{PortAccess, Write};
use crate::runtime::events::Notice;
use crate::service::desired::MonitorPolicy;
use crate::service::tree::{FullPool, Tree};
use crate::service::view::{Family, Transport};

const ANNOTATION: &str = "loadbalancer.openstack.org/enable-health-monitor";

/// The monitor that one pool is to have. `member_port` is the members' `monitor_port`.
#[derive(Clone, Copy)]
pub enum DesiredMonitor {
    Absent,
    Managed {
        kind: &'static str,
        member_port: Option<u16>,
    },
    /// The existing one stays as it is.
    Unmanaged {
        member_port: Option<u16>,
    },
}

pub fn select(
    context: &Context<'_>,
    tree: &Tree,
    front: Front,
    pool: &FullPool,
    backends: &[Backend],
    draft: &mut Draft,
) -> DesiredMonitor {
    let policy = context.desired.monitor_policy;
    let is_serving = tree.listeners_of(pool.pool.id).next().is_some();
    let managed = build_managed(context, front);
    let DesiredMonitor::Managed { kind, .. } = managed else { return managed };
    match (policy, &pool.monitor) {
        (MonitorPolicy::Automatic | MonitorPolicy::KeepExisting, Some(existing)) => {
            if policy == MonitorPolicy::KeepExisting {
                draft.ignore(&format!(
                    "`create-monitor = false` does not delete an existing health monitor under externalTrafficPolicy: \
                     Local. Set the annotation {ANNOTATION} to false to delete it, or to true to keep it"
                ));
            }
            let member_port = pool.members.iter().find_map(|member| member.monitor_port);
            if existing.kind == kind { managed } else { DesiredMonitor::Unmanaged { member_port } }
        }
        (MonitorPolicy::Automatic, None) if is_serving => {
            warn_skipped(front, "a pool that is already serving gets one only on request", draft);
            DesiredMonitor::Absent
        }
        _ => select_for_new_pool(context, front, backends, draft),
    }
}

pub fn select_for_new_pool(
    context: &Context<'_>,
    front: Front,
    backends: &[Backend],
    draft: &mut Draft,
) -> DesiredMonitor {
    let managed = build_managed(context, front);
    match (context.desired.monitor_policy, managed) {
        (MonitorPolicy::Required, _) => managed,
        (MonitorPolicy::Automatic, DesiredMonitor::Managed { member_port, .. }) => {
            let cause = if context.features.is_ovn {
                find_member_on_other_network(context, backends)
            } else {
                member_port.and_then(|port| find_blocked_member(context, backends, port))
            };
            let Some(cause) = cause else { return managed };
            warn_skipped(front, &cause, draft);
            DesiredMonitor::Absent
        }
        _ => DesiredMonitor::Absent,
    }
}

fn build_managed(context: &Context<'_>, front: Front) -> DesiredMonitor {
    let transport = front.port.transport;
    if context.desired.monitor_policy == MonitorPolicy::Disabled || !context.features.monitors(transport) {
        return DesiredMonitor::Absent;
    }
    // On this port, kube-proxy reports whether its Node has a pod.
    let can_use_health_port =
        context.service.is_local && context.features.http_monitors(transport == Transport::Tcp);
    let member_port = context.service.health_port.filter(|_| can_use_health_port);
    let kind = match transport {
        _ if member_port.is_some() => "HTTP",
        Transport::Udp => "UDP-CONNECT",
        other => other.into(),
    };
    DesiredMonitor::Managed { kind, member_port }
}

fn warn_skipped(front: Front, cause: &str, draft: &mut Draft) {
    let message = format!(
        "The pool of {front} has no health monitor, because {cause}. Under externalTrafficPolicy: Local, a Node \
         without a pod then drops its share of the traffic. Once the load balancer can reach the health check port \
         of every Node, set the annotation {ANNOTATION} to true. Setting it to false ends this warning."
    );
    draft.notices.push(Notice::warning("LoadBalancerMonitorSkipped", message));
}

/// ovn's checks bypass security groups. It looks for a member's port on the network of the member's subnet,
/// and sends no traffic to a monitored member that it does not find there.
fn find_member_on_other_network(context: &Context<'_>, backends: &[Backend]) -> Option<String> {
    let get_network = |subnet| context.observed.subnets.get(&subnet).map(|subnet| subnet.network_id);
    let backend = backends.iter().find(|backend| match (backend.subnet, backend.own_subnet) {
        (Some(subnet), Some(own_subnet)) => get_network(subnet) != get_network(own_subnet),
        (_, own_subnet) => own_subnet.is_none(),
    })?;
    Some(format!(
        "the provider ovn cannot check Node {}, which has no port on the members' network",
        backend.name
    ))
}

/// A port or a security group that the project cannot see is assumed to admit the checks.
fn find_blocked_member(context: &Context<'_>, backends: &[Backend], health_port: u16) -> Option<String> {
    let firewalls = &context.observed.firewalls;
    let ports: HashMap<_, _> = firewalls.ports.iter().map(|port| (port.id, port)).collect();
    let source_groups =
        context.observed.found.tree.as_ref().map_or(&[][..], |tree| &tree.balancer.vip_sg_ids);
    let is_admitted = |port: &PortAccess, source: IpNet| {
        !port.port_security_enabled
            || port.security_groups.iter().any(|id| {
                firewalls.groups.iter().find(|group| group.id == *id).is_none_or(|group| {
                    group
                        .security_group_rules
                        .iter()
                        .any(|rule| rule.admits_tcp(health_port, source, source_groups))
                })
            })
    };
    backends.iter().find_map(|backend| {
        let source = find_source_cidr(context, backend);
        (!is_admitted(ports.get(&backend.port?)?, source)).then(|| {
            format!(
                "the security groups of Node {} do not admit TCP port {health_port} from {source}",
                backend.name
            )
        })
    })
}

/// The subnet from which the load balancer reaches `backend`.
fn find_source_cidr(context: &Context<'_>, backend: &Backend) -> IpNet {
    let subnets = &context.observed.subnets;
    let vip_subnets =
        context.observed.found.tree.iter().flat_map(|tree| tree.balancer.vips()).filter_map(|(_, id)| id);
    let placed_subnets =
        subnets.values().filter(|subnet| Some(subnet.network_id) == context.desired.placement.network);
    let candidates = backend
        .subnet
        .into_iter()
        .chain(vip_subnets)
        .chain(placed_subnets.map(|subnet| subnet.id))
        .chain(backend.own_subnet);
    let mut cidrs = candidates.filter_map(|id| subnets.get(&id)).map(|subnet| subnet.cidr);
    cidrs.find(|cidr| Family::of(cidr.addr()) == Family::of(backend.ip)).unwrap_or(backend.ip.into())
}

impl DesiredMonitor {
    pub fn get_member_port(self) -> Option<u16> {
        match self {
            Self::Absent => None,
            Self::Managed { member_port, .. } | Self::Unmanaged { member_port } => member_port,
        }
    }

    /// Deletes the pool's monitor if it is not to stay. Returns whether it did.
    pub fn remove_other_type(
        self,
        balancer: &LoadBalancer,
        front: Front,
        pool: &FullPool,
        draft: &mut Draft,
    ) -> bool {
        let Some(existing) = &pool.monitor else { return false };
        let stays = match self {
            Self::Absent => false,
            Self::Managed { kind, .. } => existing.kind == kind,
            Self::Unmanaged { .. } => true,
        };
        if !stays {
            let summary = format!("delete the {} monitor of {front}", existing.kind);
            draft.change(balancer, summary, Write::delete::<Monitor>(existing.id));
        }
        !stays
    }

    pub fn ensure(
        self,
        context: &Context<'_>,
        balancer: &LoadBalancer,
        front: Front,
        pool: &FullPool,
        draft: &mut Draft,
    ) {
        let Some(mut fields) = self.build_create_fields(context, front) else { return };
        if let Some(existing) = &pool.monitor {
            let settings = self.build_settings(context, &existing.settings);
            draft.update(balancer, &format!("the monitor of {front}"), existing, &settings);
        } else {
            fields.insert("pool_id".into(), json!(pool.pool.id));
            draft.change(
                balancer,
                format!("create the monitor of {front}"),
                Write::create::<Monitor>(fields),
            );
        }
    }

    /// `None` unless it is managed.
    pub fn build_create_fields(self, context: &Context<'_>, front: Front) -> Option<Map<String, Value>> {
        let Self::Managed { kind, .. } = self else { return None };
        let blank = MonitorSettings::default();
        let settings = MonitorSettings {
            name: context.names.part("monitor", front.index),
            ..self.build_settings(context, &blank)
        };
        let mut fields = changes(&blank, &settings);
        fields.insert("type".into(), json!(kind));
        Some(fields)
    }

    fn build_settings(self, context: &Context<'_>, old: &MonitorSettings) -> MonitorSettings {
        let timing = context.desired.monitor_timing;
        let if_http = |ours: &str, old: &Option<String>| {
            self.get_member_port().map(|_| ours.to_owned()).or_else(|| old.clone())
        };
        MonitorSettings {
            name: old.name.clone(),
            delay: Some(timing.delay),
            timeout: Some(timing.timeout),
            max_retries: Some(timing.max_retries),
            max_retries_down: Some(timing.max_retries_down),
            http_method: if_http("GET", &old.http_method),
            url_path: if_http("/healthz", &old.url_path),
            expected_codes: if_http("200", &old.expected_codes),
        }
    }
}
