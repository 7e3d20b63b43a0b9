//! The load balancer itself: creating, joining, replacing, leaving and deleting it.

use serde_json::json;
use uuid::Uuid;

use super::{Action, Context, Draft, Outcome, features, floating_ip, listeners, members, vip};
use crate::openstack::Write;
use crate::openstack::octavia::{LoadBalancer, Status};
use crate::runtime::events::Notice;
use crate::service::tree::{self, Tree};
use crate::service::view::Family;
use crate::service::{Failure, annotations, names, refuse};

/// Whether the Service has any part in it yet.
pub fn is_user(Context { names, .. }: &Context<'_>, balancer: &LoadBalancer) -> bool {
    tree::is_owned(balancer, names) || balancer.tags.iter().any(|tag| is_my_tag(tag, names, balancer))
}

fn is_my_tag(tag: &str, names: &names::Names, balancer: &LoadBalancer) -> bool {
    names.is_mine(tag, balancer) || names::uid_in(tag) == Some(&names.uid)
}

/// If it can be, in one request with all its parts. `replaced` is one that has failed or vanished.
pub fn create(context: &Context<'_>, replaced: Option<Uuid>, draft: &mut Draft) -> Result<Outcome, Failure> {
    let Context { desired, service, config, names, .. } = *context;
    let has_worked = service.annotation(annotations::ADDRESS).is_some() || !service.ingress.is_empty();
    if let Some(id) =
        context.observed.found.vanished.filter(|_| !has_worked && context.observed.found.tree.is_none())
    {
        return refuse(format!("the annotation {}: Octavia has no load balancer {id}", annotations::ID));
    }
    if !desired.creation_errors.is_empty() {
        return refuse(desired.creation_errors.join("; "));
    }
    let with = |families| Context {
        families,
        features: super::Features::of(context.observed.version, &config.provider),
        ..context.clone()
    };
    let placed = vip::place(&with(service.families.clone()));
    let context =
        &with(placed.as_ref().map_or_else(|_| service.families.clone(), |(_, families)| families.clone()));
    features::problems(context, draft)?;
    let mut backends = members::backends(context, context.observed.found.tree.as_ref())?;
    // Before 2024.1, ovn drops a further address in silence, and then refuses the members of its family.
    backends.retain(|backend| {
        !context.features.is_ovn || Some(&Family::of(backend.ip)) == context.families.first()
    });
    let (mut fields, _) = placed?;
    let tags =
        [names.name.clone(), names::uid_tag(&names.uid)].into_iter().chain(replaced.map(names::replaces_tag));
    let all = [
        ("name", json!(names.name)),
        ("description", json!(names.description())),
        ("provider", json!(config.provider)),
        ("tags", tags.collect()),
        ("flavor_id", json!(desired.options.flavor.filter(|_| context.features.flavors()))),
        ("availability_zone", json!(desired.options.zone.as_ref().filter(|_| context.features.zones()))),
    ];
    fields.extend(
        all.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)),
    );
    if let Some(id) = replaced {
        let message = format!("Load balancer {id} has vanished or failed, so another is built in its place.");
        draft.notices.push(Notice::warning("LoadBalancerRebuilt", message));
    }
    // Each time that Octavia refuses a part, it leaks the port that it has made. A bare one is accepted, and
    // its parts can then be refused at no cost. A given address must not be lost with a port even once.
    let bare = Write::create::<LoadBalancer>(&fields);
    let may_populate =
        context.features.populated_creates() && !config.is_serial && !fields.contains_key("vip_address");
    let populated = may_populate.then(|| {
        fields.insert("listeners".into(), listeners::populated(context, &backends, draft));
        Write::create::<LoadBalancer>(fields)
    });
    let populated = populated.filter(|write| write.count_body_bytes() <= context.observed.max_request_bytes);
    draft.push("create the load balancer", Action::Send(populated.into_iter().chain([bare]).collect()));
    Ok(Outcome::Unfinished)
}

/// For one in ERROR. It takes no change but may still carry traffic, so it goes only once its floating IP
/// has moved to a replacement.
pub fn recover(context: &Context<'_>, tree: &Tree, draft: &mut Draft) -> Result<Outcome, Failure> {
    let Context { service, desired, names, observed, .. } = *context;
    let balancer = &tree.balancer;
    let is_ours_alone = tree::is_ours_alone(balancer, names);
    let has_floating_ip = observed.exposure.on(balancer).is_some();
    let published = service.published();
    let may_be_in_use = has_floating_ip
        || balancer.vips().any(|(ip, _)| published.contains(&ip))
        || published.len() < service.ingress.len();
    let deletable_surplus = list_deletable_surplus(context, draft);
    if !deletable_surplus.is_empty() {
        for surplus in deletable_surplus {
            delete_failed(context, surplus, draft);
        }
    } else if let Some(child) =
        tree.find_foreign_child(names, service).or_else(|| find_other_certificate(context, tree))
    {
        return refuse(format!(
            "load balancer {} is in ERROR, and cannot be replaced without loss: it has {child}, which is not this \
             Service's. Ask the cloud's operator to fail it over, or delete it, and it is rebuilt without that",
            balancer.id
        ));
    } else if is_ours_alone && !may_be_in_use {
        delete_failed(context, balancer, draft);
    } else if is_ours_alone && has_floating_ip && desired.vip_port.is_none() && balancer.vips().count() == 1 {
        create(context, Some(balancer.id), draft)?;
    } else {
        return refuse(format!(
            "load balancer {} is in ERROR, and cannot be replaced without loss. Ask the cloud's operator to \
             fail it over, or delete it, and it is rebuilt",
            balancer.id
        ));
    }
    Ok(Outcome::Unfinished)
}

fn delete_failed(context: &Context<'_>, balancer: &LoadBalancer, draft: &mut Draft) {
    // A Service that stays public attaches it again.
    if context.desired.is_internal {
        floating_ip::take_off(context, balancer, draft);
    }
    delete(balancer, "which Octavia failed to build", draft);
}

/// Describes a default certificate that a replacement would not get.
fn find_other_certificate(context: &Context<'_>, tree: &Tree) -> Option<String> {
    let listener = tree.listeners.iter().find(|listener| {
        let reference = &listener.settings.default_tls_container_ref;
        reference.is_some() && *reference != context.desired.options.tls_reference
    })?;
    Some(format!("a certificate on listener {}", listener.id))
}

/// Puts the Service's tags on it. Returns whether the rest has to wait for that.
pub fn join(context: &Context<'_>, tree: &Tree, draft: &mut Draft) -> Result<bool, Failure> {
    let (names, balancer) = (context.names, &tree.balancer);
    let is_new = !is_user(context, balancer);
    if is_new {
        let (id, limit) = (balancer.id, context.config.max_shared);
        if let Some(error) = context.config.errors.get("max-shared-lb") {
            return refuse(error);
        }
        if tree::sharers(balancer, names) >= limit {
            return refuse(format!(
                "load balancer {id} has all the {limit} Services that `max-shared-lb` allows"
            ));
        }
        floating_ip::check_sharing(context, balancer)?;
        listeners::check_ports_are_free(context, tree)?;
    }
    // Once the load balancer has the cluster's new name, a listener with the old one is a stranger's.
    if listeners::rename(context, tree, draft) {
        return Ok(true);
    }
    let is_kept = |tag: &&String| !tag.is_empty() && (!names.is_mine(tag, balancer) || **tag == names.name);
    let mut tags: Vec<_> = balancer.tags.iter().filter(is_kept).cloned().collect();
    // The write that tags a reclaimed load balancer also marks the surplus ones as replaced by it.
    let is_reclaimed = !tags.contains(&names::uid_tag(&names.uid));
    let replaced = context.observed.found.surplus.iter().filter(|_| is_reclaimed);
    let missing: Vec<_> = [names.name.clone(), names::uid_tag(&names.uid)]
        .into_iter()
        .chain(replaced.map(|surplus| names::replaces_tag(surplus.balancer.id)))
        .filter(|tag| !tags.contains(tag))
        .collect();
    let is_renamed = tree::is_owned(balancer, names) && balancer.name != names.name;
    if is_renamed {
        let message =
            format!("Load balancer {} is renamed from {:?} to {:?}.", balancer.id, balancer.name, names.name);
        draft.notices.push(Notice::warning("LoadBalancerRename", message));
    }
    if is_renamed || !missing.is_empty() {
        tags.extend(missing);
        let fields =
            if is_renamed { json!({"tags": tags, "name": names.name}) } else { json!({"tags": tags}) };
        draft.change(
            balancer,
            format!("tag load balancer {} as this Service's", balancer.id),
            Write::update::<LoadBalancer>(balancer.id, fields),
        );
    }
    Ok(is_new)
}

/// Once all else is right.
pub fn tidy(context: &Context<'_>, tree: &Tree, draft: &mut Draft) {
    delete_surplus(context, draft);
    if let Some(former) = context.observed.found.former_uid(context.desired) {
        untag(&tree.balancer, |tag| names::uid_in(tag) == Some(&former), draft);
    }
}

/// For a Service that is leaving, or whose own load balancer has its floating IP.
pub fn delete_surplus(context: &Context<'_>, draft: &mut Draft) {
    for surplus in list_deletable_surplus(context, draft) {
        floating_ip::take_off(context, surplus, draft);
        delete(surplus, "which is left over", draft);
    }
}

/// Warns about each surplus load balancer that must stay.
fn list_deletable_surplus<'a>(context: &Context<'a>, draft: &mut Draft) -> Vec<&'a LoadBalancer> {
    let mut deletable = Vec::new();
    for tree in &context.observed.found.surplus {
        match tree.find_foreign_child(context.names, context.service) {
            Some(child) => draft.warn_retained(&format!("Load balancer {}", tree.balancer.id), &child),
            None => deletable.push(&tree.balancer),
        }
    }
    deletable
}

/// Removes the last Service from a load balancer that has `foreign_child`. The tags stay, to identify that Service.
pub fn retain(
    context: &Context<'_>,
    tree: &Tree,
    foreign_child: &str,
    draft: &mut Draft,
) -> Result<(), Failure> {
    let id = tree.balancer.id;
    if tree.balancer.provisioning_status == Status::Error {
        return refuse(format!(
            "load balancer {id} has {foreign_child}, which is not this Service's, and is in ERROR, so the Service's \
             listeners cannot be removed from it. Ask the cloud's operator to fail it over, or delete it"
        ));
    }
    draft.warn_retained(&format!("Load balancer {id}"), foreign_child);
    listeners::remove_own(context, tree, draft);
    if draft.steps.is_empty() {
        super::security_group::remove(context, &context.observed.groups, draft);
    }
    Ok(())
}

/// For one that others use, or that a user made.
pub fn leave(context: &Context<'_>, tree: &Tree, draft: &mut Draft) -> Result<(), Failure> {
    listeners::remove_own(context, tree, draft);
    if draft.steps.is_empty() {
        untag(&tree.balancer, |tag| is_my_tag(tag, context.names, &tree.balancer), draft);
    }
    if draft.steps.is_empty() {
        super::security_group::remove(context, &context.observed.groups, draft);
    } else if tree.balancer.provisioning_status == Status::Error {
        draft.steps.clear();
        return refuse(format!(
            "load balancer {} is in ERROR, so the Service's listeners cannot be removed from it",
            tree.balancer.id
        ));
    }
    Ok(())
}

fn untag(balancer: &LoadBalancer, goes: impl Fn(&str) -> bool, draft: &mut Draft) {
    let tags: Vec<_> = balancer.tags.iter().filter(|tag| !goes(tag)).collect();
    if tags.len() < balancer.tags.len() {
        let write = Write::update::<LoadBalancer>(balancer.id, json!({"tags": tags}));
        draft.change(balancer, format!("untag load balancer {}", balancer.id), write);
    }
}

pub fn dismantle(context: &Context<'_>, tree: &Tree, draft: &mut Draft) {
    let balancer = &tree.balancer;
    if context.config.cascades || balancer.provisioning_status == Status::Error {
        return delete(balancer, "with its parts", draft);
    }
    listeners::remove_all(context, tree, draft);
    draft.change(
        balancer,
        format!("delete load balancer {}", balancer.id),
        Write::delete::<LoadBalancer>(balancer.id),
    );
}

/// Its floating IP stays allocated.
fn delete(balancer: &LoadBalancer, remark: &str, draft: &mut Draft) {
    if balancer.provisioning_status.is_pending() {
        draft.wait_for(balancer);
    } else {
        let write = Write::delete::<LoadBalancer>(balancer.id).cascading();
        draft.change(balancer, format!("delete load balancer {}, {remark}", balancer.id), write);
    }
}

/// What Octavia cannot change once it has built one.
pub fn note_fixed_settings(context: &Context<'_>, balancer: &LoadBalancer, draft: &mut Draft) {
    fn differs<T: PartialEq + Copy>(wanted: Option<T>, actual: Option<T>) -> bool {
        wanted.is_some_and(|wanted| Some(wanted) != actual)
    }
    let Context { desired, service, features, observed, .. } = *context;
    let placement = desired.vip_port.is_none().then_some(&desired.placement);
    let has_subnet = |id: Uuid| {
        let is_sibling = observed.subnets.get(&id).is_some_and(|it| {
            Some(it.network_id) == balancer.vip_network_id
                && !context.families.contains(&Family::of(it.cidr.addr()))
        });
        is_sibling || balancer.vips().any(|(_, subnet)| subnet == Some(id))
    };
    let fixed = [
        ("subnet-id", placement.and_then(|it| it.subnet).is_some_and(|id| !has_subnet(id))),
        ("network-id", differs(placement.and_then(|it| it.network), balancer.vip_network_id)),
        ("port-id", differs(desired.vip_port, balancer.vip_port_id)),
        ("flavor-id", features.flavors() && differs(desired.options.flavor, balancer.flavor_id)),
        (
            "availability-zone",
            features.zones() && differs(desired.options.zone.as_ref(), balancer.availability_zone.as_ref()),
        ),
        (
            "spec.loadBalancerIP",
            desired.requested_ip.is_some_and(|ip| {
                (desired.is_internal || ip.is_ipv6()) && balancer.vips().all(|(vip, _)| vip != ip)
            }),
        ),
        ("spec.ipFamilies", !service.families.iter().all(|family| context.families.contains(family))),
    ];
    for (name, _) in
        fixed.into_iter().filter(|&(_, differs)| differs && tree::is_owned(balancer, context.names))
    {
        draft.ignore(&format!(
            "{name} differs from what load balancer {} was built with, and only a new one can have it",
            balancer.id
        ));
    }
    if service
        .annotated_id()
        .is_some_and(|id| id != balancer.id && !balancer.tags.contains(&names::replaces_tag(id)))
    {
        draft.ignore(&format!("the annotation {} names another load balancer than {}, which the Service has, and is set back. To move the Service, recreate it", annotations::ID, balancer.id));
    }
}
