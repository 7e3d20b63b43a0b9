//! The floating IP. Only one that was allocated for this Service, or left to its load balancer, is released,
//! and never one that `spec.loadBalancerIP` has named.

use std::net::IpAddr;

use serde_json::{Value, json};
use uuid::Uuid;

use super::{Action, Context, Draft};
use crate::openstack::octavia::LoadBalancer;
use crate::openstack::{DescribedFloatingIp, FloatingIp, Write};
use crate::runtime::events::Notice;
use crate::service::observe::Supply;
use crate::service::tree::{self, Tree};
use crate::service::{Failure, names, refuse};

/// Whether it is for this Service to say if the load balancer is public: it is the owner, or that has left.
fn leads(context: &Context<'_>, balancer: &LoadBalancer) -> bool {
    tree::is_owned(balancer, context.names)
        || (tree::is_disposable(balancer, context.names) && !balancer.tags.contains(&balancer.name))
}

/// Upstream's description does not say which Service of that name it was for. So it counts only on that
/// Service's load balancer, or with the address in its status.
fn is_upstreams(context: &Context<'_>, it: &DescribedFloatingIp) -> bool {
    let is_on_ours = context.observed.found.list_load_balancers().any(|ours| {
        ours.floating_port() == it.floating.port_id
            && it.description == names::upstreams_floating_ip(&ours.description)
    });
    let was_shown = context.service.published().contains(&it.floating.ip);
    is_on_ours || (was_shown && it.description == names::upstreams_floating_ip(&context.names.description()))
}

fn is_allocated_for_us(context: &Context<'_>, it: &DescribedFloatingIp) -> bool {
    let found = &context.observed.found;
    let balancer_ids = found.list_load_balancers().map(|balancer| balancer.id).chain(found.vanished);
    let mut holders = balancer_ids.map(|id| id.to_string()).chain(found.uids(context.desired));
    names::holder_in(&it.description).is_some_and(|holder| holders.any(|ours| ours == holder))
        || is_upstreams(context, it)
}

/// Whether `spec.loadBalancerIP` of this Service or of another names it. A project member cannot allocate a
/// released address again.
fn is_pinned(context: &Context<'_>, ip: IpAddr) -> bool {
    context.desired.requested_ip == Some(ip) || context.cluster.pinned_ips.contains(&ip)
}

fn format_description(context: &Context<'_>, ip: Option<IpAddr>, holder: &str) -> String {
    let holder = if ip.is_some_and(|ip| is_pinned(context, ip)) { names::KEPT } else { holder };
    if holder == names::KEPT || context.desired.keeps_floating_ip {
        context.names.format_with_trailing_holder(holder)
    } else {
        context.names.floating_ip(holder)
    }
}

pub fn check_sharing(context: &Context<'_>, balancer: &LoadBalancer) -> Result<(), Failure> {
    let id = balancer.id;
    if context.desired.is_internal && tree::is_disposable(balancer, context.names) {
        return refuse(format!(
            "an internal Service cannot share load balancer {id}, which its owner could make public"
        ));
    }
    let could_have_one = !context.desired.is_internal && balancer.vips().any(|(ip, _)| ip.is_ipv4());
    if could_have_one
        && context.observed.exposure.on(balancer).is_none()
        && context.observed.found.vanished.is_none()
    {
        return refuse(no_floating_ip(id));
    }
    Ok(())
}

fn no_floating_ip(id: Uuid) -> String {
    format!("load balancer {id} has no floating IP, and only its owner may give it one")
}

/// For an internal Service.
pub fn close(context: &Context<'_>, Tree { balancer, .. }: &Tree, draft: &mut Draft) -> Result<(), Failure> {
    let Some(it) = context.observed.exposure.on(balancer).filter(|_| context.desired.is_internal) else {
        return Ok(());
    };
    if !leads(context, balancer)
        || tree::sharers(balancer, context.names) > 0
        || !super::balancer::is_user(context, balancer)
    {
        return refuse(format!(
            "the Service cannot be internal: load balancer {} is public at {}, and is not this Service's alone",
            balancer.id, it.floating.ip
        ));
    }
    let_go(context, it, draft);
    Ok(())
}

/// Returns the public address, if there is to be one.
pub fn open(
    context: &Context<'_>,
    Tree { balancer, .. }: &Tree,
    draft: &mut Draft,
) -> Result<Option<IpAddr>, Failure> {
    let Context { desired, observed, .. } = *context;
    let vip = balancer.vips().map(|(ip, _)| ip).find(IpAddr::is_ipv4).filter(|_| !desired.is_internal);
    let Some((vip, port)) = vip.zip(balancer.floating_port()) else { return Ok(None) };
    if let Some(it) = context.observed.exposure.on(balancer) {
        keep_marked(context, balancer, it, draft);
        if tree::is_owned(balancer, context.names) {
            note_fixed_settings(context, it, draft);
        }
        return Ok(Some(it.floating.ip));
    }
    let (all, requested) = (&observed.exposure.floating_ips, desired.requested_ip.filter(IpAddr::is_ipv4));
    let is_free = |it: &&DescribedFloatingIp| it.floating.port_id.is_none();
    let replaced =
        observed.found.surplus.iter().find_map(|surplus| context.observed.exposure.on(&surplus.balancer));
    let shown = all.iter().filter(is_free).find(|it| context.service.published().contains(&it.floating.ip));
    let earlier = shown.or_else(|| all.iter().filter(is_free).find(|it| is_allocated_for_us(context, it)));
    let existing = match replaced.or_else(|| all.iter().find(|it| Some(it.floating.ip) == requested)) {
        _ if !leads(context, balancer) => {
            Some(shown.map_or_else(|| refuse(no_floating_ip(balancer.id)), Ok)?)
        }
        Some(it) if replaced.is_none() && !is_free(&it) => {
            return refuse(format!("spec.loadBalancerIP: {} is in use on another port", it.floating.ip));
        }
        None if requested.is_none() => earlier,
        chosen => chosen,
    };
    let Some(it) = existing else { return allocate(context, port, vip, requested, draft).map(|()| None) };
    let mark = is_allocated_for_us(context, it).then(|| {
        ("description", json!(format_description(context, Some(it.floating.ip), &context.names.uid)))
    });
    let fields: Value =
        [("port_id", json!(port)), ("fixed_ip_address", json!(vip))].into_iter().chain(mark).collect();
    draft.send(
        format!("attach the floating IP {}", it.floating.ip),
        Write::update::<FloatingIp>(it.floating.id, fields),
    );
    Ok(None)
}

fn allocate(
    context: &Context<'_>,
    port: Uuid,
    vip: IpAddr,
    requested: Option<IpAddr>,
    draft: &mut Draft,
) -> Result<(), Failure> {
    if !context.desired.allocation_errors.is_empty() {
        return refuse(context.desired.allocation_errors.join("; "));
    }
    let (network, subnets) = match &context.observed.exposure.supply {
        Supply::NoNetwork if requested.is_some() => {
            return refuse("spec.loadBalancerIP: this project has no such floating IP");
        }
        Supply::NoNetwork => {
            let message =
                "The cloud has no external network, so the Service has only the load balancer's own address.";
            draft.notices.push(Notice::warning("LoadBalancerForcedInternal", message));
            return Ok(());
        }
        Supply::Ambiguous(networks) => {
            return refuse(format!(
                "there are several external networks, {networks:?}; set floating-network-id"
            ));
        }
        Supply::Network(network, Some(subnets)) if requested.is_none() => {
            (network, subnets.iter().map(|id| Some(("subnet_id", json!(id)))).collect())
        }
        Supply::Network(network, _) => {
            (network, vec![requested.map(|ip| ("floating_ip_address", json!(ip)))])
        }
    };
    if subnets.is_empty() {
        return refuse(format!(
            "no subnet of network {network} matches floating-subnet and floating-subnet-tags"
        ));
    }
    let description = format_description(context, requested, &context.names.uid);
    let fields = [
        ("floating_network_id", json!(network)),
        ("port_id", json!(port)),
        ("fixed_ip_address", json!(vip)),
        ("description", json!(description)),
    ];
    let write = |wish| Write::create::<FloatingIp>(fields.iter().cloned().chain(wish).collect::<Value>());
    let summary = requested.map_or_else(
        || "allocate a floating IP".into(),
        |ip| format!("allocate {ip}, the Service's loadBalancerIP"),
    );
    draft.push(summary, Action::Send(subnets.into_iter().map(write).collect()));
    Ok(())
}

/// The mark outlasts the load balancer, and a change of the cluster's name.
fn keep_marked(context: &Context<'_>, balancer: &LoadBalancer, it: &DescribedFloatingIp, draft: &mut Draft) {
    let holder = names::holder_in(&it.description);
    let balancer_id = balancer.id.to_string();
    let is_allocated_for_sharer = holder.is_some_and(|uid| balancer.tags.contains(&names::uid_tag(uid)));
    if is_pinned(context, it.floating.ip) {
        if is_allocated_for_us(context, it) || is_allocated_for_sharer {
            mark(context, it, names::KEPT, draft);
        }
    } else if tree::is_owned(balancer, context.names) {
        // With OVN, any update of a floating IP interrupts its traffic, so upstream's description is kept.
        let has_upstream_description =
            it.description == names::upstreams_floating_ip(&context.names.description());
        if is_allocated_for_us(context, it) && !has_upstream_description {
            mark(context, it, &context.names.uid, draft);
        }
    } else if holder == Some(&balancer_id)
        && names::parse_inner_holder(&it.description).is_none()
        && !context.desired.keeps_floating_ip
    {
        // Its owner has left, so a sharing Service moves the holder out of format version 1.
        mark(context, it, &balancer_id, draft);
    }
}

fn note_fixed_settings(context: &Context<'_>, it: &DescribedFloatingIp, draft: &mut Draft) {
    let (desired, ip) = (context.desired, it.floating.ip);
    let differs = [
        ("spec.loadBalancerIP", desired.requested_ip.is_some_and(|wanted| wanted.is_ipv4() && wanted != ip)),
        (
            "floating-network-id",
            desired.requested_ip.is_none()
                && desired.placement.floating_network.is_some_and(|id| id != it.floating_network_id),
        ),
        (
            "the choice of floating-subnet",
            desired.requested_ip.is_none() && context.observed.exposure.is_misplaced,
        ),
    ];
    for (name, _) in differs.into_iter().filter(|&(_, differs)| differs) {
        draft.ignore(&format!("{name} differs from the floating IP {ip}, which stays. If the setting is right, release that, and the Service gets another"));
    }
}

fn mark(context: &Context<'_>, it: &DescribedFloatingIp, holder: &str, draft: &mut Draft) {
    let description = format_description(context, Some(it.floating.ip), holder);
    if it.description != description {
        let write = Write::update::<FloatingIp>(it.floating.id, json!({"description": description}));
        draft.send(format!("mark the floating IP {}", it.floating.ip), write);
    }
}

fn let_go(context: &Context<'_>, it: &DescribedFloatingIp, draft: &mut Draft) {
    let FloatingIp { id, ip, port_id } = it.floating;
    if is_allocated_for_us(context, it) {
        if is_pinned(context, ip) {
            mark(context, it, names::KEPT, draft);
        } else if !context.desired.keeps_floating_ip {
            return draft.send(format!("release the floating IP {ip}"), Write::delete::<FloatingIp>(id));
        } else if let Some(holder) = names::parse_inner_holder(&it.description) {
            mark(context, it, holder, draft);
        }
    }
    if port_id.is_some() && context.service.wants_balancer {
        draft.send(
            format!("detach the floating IP {ip}"),
            Write::update::<FloatingIp>(id, json!({"port_id": null})),
        );
    }
}

/// From a load balancer that is about to be deleted, which would leave it allocated.
pub fn take_off(context: &Context<'_>, balancer: &LoadBalancer, draft: &mut Draft) {
    context.observed.exposure.on(balancer).inspect(|it| let_go(context, it, draft));
}

/// For a Service that is leaving. `staying` is its load balancer, if that goes on without it.
pub fn release(context: &Context<'_>, staying: Option<&Tree>, draft: &mut Draft) {
    let free = context.observed.exposure.floating_ips.iter().filter(|it| it.floating.port_id.is_none());
    let Some(Tree { balancer, .. }) = staying else {
        let used = context
            .observed
            .found
            .tree
            .iter()
            .filter(|tree| super::balancer::is_user(context, &tree.balancer));
        used.for_each(|tree| take_off(context, &tree.balancer, draft));
        return free.for_each(|it| let_go(context, it, draft));
    };
    // The others show its address, and attach it again if it is free.
    let is_mine = |it: &&DescribedFloatingIp| {
        is_allocated_for_us(context, it)
            && (tree::is_owned(balancer, context.names) || !is_upstreams(context, it))
    };
    let holder = balancer.id.to_string();
    for it in context.observed.exposure.on(balancer).into_iter().chain(free).filter(is_mine) {
        if names::parse_inner_holder(&it.description) != Some(&holder) {
            mark(context, it, if context.desired.keeps_floating_ip { names::KEPT } else { &holder }, draft);
        }
    }
}
