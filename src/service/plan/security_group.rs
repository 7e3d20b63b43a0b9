//! The security group that lets a load balancer's traffic into the Nodes' ports.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::json;

use super::members::Backend;
use super::{Action, Context, Draft, features};
use crate::openstack::{PortAccess, SecurityGroup, SecurityGroupRule, Write};
use crate::service::tree::Tree;
use crate::service::view::{Family, Transport};
use crate::service::{Failure, refuse};

/// Always ingress, to one port.
type Rule = (Transport, u16, IpNet);

/// With no `backends`, a group stays as it is.
pub fn keep(
    context: &Context<'_>,
    tree: &Tree,
    backends: &[Backend],
    draft: &mut Draft,
) -> Result<(), Failure> {
    let Context { names, observed, .. } = *context;
    if !context.config.manages_security_groups {
        remove(context, &observed.groups, draft);
        return Ok(());
    }
    let is_target = targets(backends);
    let must_filter = context.features.is_ovn && features::is_restricted(context);
    if let Some(open) =
        observed.ports.iter().find(|port| must_filter && is_target(port) && !port.port_security_enabled)
    {
        return refuse(format!(
            "the source ranges cannot be enforced: port {} has port security off",
            open.id
        ));
    }
    let name = names.security_group(&names.uid);
    let (group, others) = match observed.groups.split_first() {
        _ if backends.is_empty() => return Ok(()),
        Some((group, others)) if group.name == name => (group, others),
        _ => {
            let fields = json!({"name": name, "description": names.security_group_description()});
            draft.send("create the security group", Write::create::<SecurityGroup>(fields));
            return Ok(());
        }
    };
    keep_rules(group, rules(context, tree, backends)?, draft);
    keep_attached(context, tree, backends, draft);
    if draft.steps.is_empty() {
        remove(context, others, draft);
    }
    Ok(())
}

/// A port gets the group before its Node enters a pool, and loses it after that has left the last.
pub fn keep_attached(context: &Context<'_>, tree: &Tree, backends: &[Backend], draft: &mut Draft) {
    let name = context.names.security_group(&context.names.uid);
    let Some(group) =
        context.observed.groups.first().filter(|group| group.name == name && !backends.is_empty())
    else {
        return;
    };
    let (is_target, has_it) =
        (targets(backends), |port: &PortAccess| port.security_groups.contains(&group.id));
    attach(
        context,
        group,
        true,
        |port| is_target(port) && port.port_security_enabled && !has_it(port),
        draft,
    );
    let mut members: BTreeSet<_> =
        tree.own_members(context.names, context.service).map(|member| member.address).collect();
    // One that is not confirmed may have been about to enter.
    let unconfirmed = context.desired.targets.iter().filter(|target| target.endpoints.is_empty());
    members.extend(unconfirmed.flat_map(|target| &target.may_keep));
    let is_member =
        |port: &PortAccess| is_target(port) || port.fixed_ips.iter().any(|fixed| members.contains(&fixed.ip));
    attach(context, group, false, |port| has_it(port) && !is_member(port), draft);
}

fn targets(backends: &[Backend]) -> impl Fn(&PortAccess) -> bool {
    let ports: BTreeSet<_> = backends.iter().filter_map(|backend| backend.port).collect();
    move |port| ports.contains(&port.id)
}

pub fn remove(context: &Context<'_>, groups: &[SecurityGroup], draft: &mut Draft) {
    for group in groups {
        // Old releases of upstream found a group's ports by this tag.
        let tag = group.id.to_string();
        for port in context.observed.ports.iter().filter(|port| port.tags.contains(&tag)) {
            draft.send(format!("untag port {}", port.id), Write::port_tag(port.id, &tag, false));
        }
        attach(context, group, false, |port| port.security_groups.contains(&group.id), draft);
        draft.send(format!("delete security group {}", group.id), Write::delete::<SecurityGroup>(group.id));
    }
}

fn attach(
    context: &Context<'_>,
    group: &SecurityGroup,
    is_wanted: bool,
    which: impl Fn(&PortAccess) -> bool,
    draft: &mut Draft,
) {
    let ports: Vec<_> = context.observed.ports.iter().filter(|port| which(port)).cloned().collect();
    if !ports.is_empty() {
        let (verb, preposition) = if is_wanted { ("add", "to") } else { ("remove", "from") };
        let summary = format!("{verb} security group {} {preposition} {} ports", group.id, ports.len());
        draft.push(summary, Action::Group { group: group.id, ports, is_wanted });
    }
}

/// With ovn, packets keep the client's address. Otherwise they come from the load balancer's.
fn rules(context: &Context<'_>, tree: &Tree, backends: &[Backend]) -> Result<BTreeSet<Rule>, Failure> {
    let own_subnet = |ip| {
        tree.balancer
            .vips()
            .find(|&(vip, _)| Family::of(vip) == Family::of(ip))
            .and_then(|(_, subnet)| subnet)
    };
    let subnets: BTreeSet<_> =
        backends.iter().filter_map(|backend| backend.subnet.or_else(|| own_subnet(backend.ip))).collect();
    let cidrs = subnets.iter().map(|id| context.observed.subnets.get(id).map(|subnet| subnet.cidr).ok_or(id));
    let cidrs: Vec<_> = cidrs.collect::<Result<_, _>>().or_else(|id| {
        refuse(format!("this project can see no subnet {id}, from which the members are reached"))
    })?;
    let sources = match context.features.is_ovn {
        true if features::is_restricted(context) => context.desired.source_ranges.iter().copied().collect(),
        true => context.families.iter().map(|family| family.everyone()).collect(),
        false => cidrs.clone(),
    };
    let traffic = context.service.ports.iter().filter_map(|port| Some((port.transport, port.node_port?)));
    let traffic =
        traffic.flat_map(|(transport, port)| sources.iter().map(move |&source| (transport, port, source)));
    let health = context
        .service
        .health_port
        .into_iter()
        .flat_map(|port| cidrs.iter().map(move |&cidr| (Transport::Tcp, port, cidr)));
    Ok(traffic.chain(health).collect())
}

fn keep_rules(group: &SecurityGroup, mut missing: BTreeSet<Rule>, draft: &mut Draft) {
    let others: Vec<_> = group
        .security_group_rules
        .iter()
        .filter(|rule| !meaning(rule).is_some_and(|rule| missing.remove(&rule)))
        .collect();
    let fields = |&(transport, port, source): &Rule| {
        json!({
            "security_group_id": group.id, "direction": "ingress", "ethertype": Family::of(source.addr()).to_string(),
            "protocol": transport.to_string().to_lowercase(), "port_range_min": port, "port_range_max": port, "remote_ip_prefix": source,
        })
    };
    if !missing.is_empty() {
        let rules: Vec<_> = missing.iter().map(fields).collect();
        draft.send(
            format!("add {} rules to the security group", rules.len()),
            Write::create_all::<SecurityGroupRule>(&rules),
        );
    }
    for rule in others {
        draft.send(
            format!("delete security group rule {}", rule.id),
            Write::delete::<SecurityGroupRule>(rule.id),
        );
    }
}

fn meaning(rule: &SecurityGroupRule) -> Option<Rule> {
    let transport = [Transport::Tcp, Transport::Udp, Transport::Sctp]
        .into_iter()
        .find(|it| rule.protocol.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(it.into())))?;
    let family = if rule.ethertype == "IPv6" { Family::IPv6 } else { Family::IPv4 };
    let source = rule.remote_ip_prefix.as_ref().map_or(Some(family.everyone()), |text| text.parse().ok())?;
    (rule.direction == "ingress" && rule.port_range_min == rule.port_range_max).then_some((
        transport,
        rule.port_range_min?,
        source,
    ))
}
