//! The difference between what a Service asks for and what the cloud holds, as steps. One module for
//! each kind of resource.

mod balancer;
mod features;
mod floating_ip;
mod listeners;
mod member_writes;
mod members;
mod monitors;
mod pools;
mod security_group;
mod step;
mod vip;

use std::net::IpAddr;

use uuid::Uuid;

use features::Features;
pub use step::{Action, Draft, Step};

use super::desired::Desired;
use super::names::Names;
use super::observe::{Observed, Subject};
use super::ownership::{Claim, Cluster};
use super::tree::{self, Tree};
use super::view::{Family, ServiceView};
use super::{Failure, annotations, names, refuse};
use crate::config::LoadBalancerConfig;
use crate::openstack::octavia::Status;
use crate::runtime::events::Notice;

pub struct Plan {
    pub draft: Draft,
    /// It stands only once no step is left.
    pub outcome: Result<Outcome, Failure>,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Unfinished,
    Serving {
        id: Uuid,
        addresses: Vec<IpAddr>,
    },
    /// Nothing of the Service's is left.
    Released {
        is_id_stale: bool,
    },
}

#[derive(Clone)]
struct Context<'a> {
    service: &'a ServiceView,
    desired: &'a Desired,
    names: &'a Names,
    cluster: Cluster<'a>,
    config: &'a LoadBalancerConfig,
    observed: &'a Observed,
    features: Features,
    /// Those in which the Service is served.
    families: Vec<Family>,
}

pub fn plan(subject: Subject<'_>, config: &LoadBalancerConfig, observed: &Observed) -> Plan {
    let Subject { service, desired, cluster, .. } = subject;
    let balancer = observed.found.tree.as_ref().map(|tree| &tree.balancer);
    let features = Features::of(observed.version, balancer.map_or(&config.provider, |it| &it.provider));
    let families = balancer
        .map_or_else(|| service.families.clone(), |it| it.vips().map(|(ip, _)| Family::of(ip)).collect());
    let context =
        Context { service, desired, names: &desired.names, cluster, config, observed, features, families };
    let mut draft = Draft::default();
    let outcome = cluster.login.vouch_for(&observed.found, service).and_then(|()| {
        if service.wants_balancer { serve(&context, &mut draft) } else { release(&context, &mut draft) }
    });
    Plan { draft, outcome }
}

fn serve(context: &Context<'_>, draft: &mut Draft) -> Result<Outcome, Failure> {
    let found = &context.observed.found;
    context.desired.report.warnings.iter().for_each(|warning| draft.ignore(warning));
    if let Some((id, claim)) = &found.obstacle {
        return refuse(explain(*id, claim));
    }
    warn_about_reclaiming(context, draft);
    let Some(tree) = &found.tree else {
        return balancer::create(context, found.vanished, draft);
    };

    let problems = features::problems(context, draft);
    // Closing comes first, whatever state the rest is in.
    let closing = floating_ip::close(context, tree, draft);
    match tree.balancer.provisioning_status {
        Status::Error => return balancer::recover(context, tree, draft),
        status if status.is_pending() => return Ok(draft.wait_for(&tree.balancer)),
        _ => {}
    }
    let is_sound = match problems.and(closing).and_then(|()| listeners::check_replaceable(context, tree)) {
        Err(failure) if !balancer::is_user(context, &tree.balancer) => return Err(failure),
        is_sound => is_sound,
    };
    if balancer::join(context, tree, draft)? {
        return Ok(Outcome::Unfinished);
    }
    let backends = members::backends(context, Some(tree));
    let known = backends.as_deref().unwrap_or_default();
    members::remove_stale(context, tree, known, draft);
    if let Err(failure) = is_sound.and_then(|()| security_group::keep(context, tree, known, draft)) {
        security_group::keep_attached(context, tree, known, draft);
        listeners::keep_the_least(context, tree, backends.as_deref().ok(), draft);
        return Err(failure);
    }
    members::note_subnets(context, known, draft);
    members::warn_about_external_nodes(context, known, draft);
    listeners::keep(context, tree, backends.as_deref().ok(), draft)?;
    backends?;
    balancer::note_fixed_settings(context, &tree.balancer, draft);
    // An address is opened only to listeners that are as they should be.
    if !draft.steps.is_empty() {
        return Ok(Outcome::Unfinished);
    }
    let floating = floating_ip::open(context, tree, draft)?;
    if draft.steps.is_empty() {
        balancer::tidy(context, tree, draft);
    }
    let shown = |(ip, _): (IpAddr, _)| floating.filter(|_| ip.is_ipv4()).unwrap_or(ip);
    Ok(Outcome::Serving { id: tree.balancer.id, addresses: tree.balancer.vips().map(shown).collect() })
}

fn release(context: &Context<'_>, draft: &mut Draft) -> Result<Outcome, Failure> {
    let found = &context.observed.found;
    let used = found.tree.as_ref().filter(|tree| balancer::is_user(context, &tree.balancer));
    match &found.obstacle {
        Some((id, claim @ Claim::Unproven)) => return refuse(explain(*id, claim)),
        Some((id, _)) => draft.ignore(&format!("load balancer {id} is not this cluster's, and stays")),
        None => {}
    }
    let is_last = |Tree { balancer, .. }: &Tree| {
        // None of them can take its tag off one in ERROR.
        let is_leaving = |uid: &&str| {
            *uid != context.names.uid
                && balancer.provisioning_status == Status::Error
                && context.cluster.services.get(*uid) == Some(&false)
        };
        let leaving = balancer.tags.iter().filter_map(|tag| names::uid_in(tag)).filter(is_leaving).count();
        tree::is_disposable(balancer, context.names) && tree::sharers(balancer, context.names) <= leaving
    };
    let foreign_child = used.and_then(|tree| tree.find_foreign_child(context.names, context.service));
    floating_ip::release(context, used.filter(|tree| !is_last(tree) || foreign_child.is_some()), draft);
    if !draft.steps.is_empty() {
        return Ok(Outcome::Unfinished);
    }
    balancer::delete_surplus(context, draft);
    match used {
        Some(_) if !draft.steps.is_empty() => {}
        Some(tree) if tree.balancer.provisioning_status.is_pending() => _ = draft.wait_for(&tree.balancer),
        Some(tree) if is_last(tree) => match &foreign_child {
            Some(child) => balancer::retain(context, tree, child, draft)?,
            None => balancer::dismantle(context, tree, draft),
        },
        Some(tree) => balancer::leave(context, tree, draft)?,
        None => security_group::remove(context, &context.observed.groups, draft),
    }
    Ok(Outcome::Released { is_id_stale: found.vanished.is_some() && found.tree.is_none() })
}

fn warn_about_reclaiming(Context { desired, observed, .. }: &Context<'_>, draft: &mut Draft) {
    let found = &observed.found;
    for (id, keys) in &found.duplicates {
        let message = format!(
            "Load balancer {id} has this Service's name, but belongs to another cluster or to an earlier Service, \
             so this Service uses a separate one. If this Service was restored or recreated, make sure that the old \
             cluster is stopped, and take over the old load balancer and its address with the annotation {}={}.",
            annotations::RECLAIM,
            format_reclaim_keys(keys)
        );
        draft.notices.push(Notice::warning("LoadBalancerNameInUse", message));
    }
    let Some(key) = desired.reclaims else { return };
    if let Some(error) = &found.reclaim_error {
        draft.ignore(&format!("the annotation {}: {error}", annotations::RECLAIM));
    } else if found.tree.is_none() || !found.duplicates.is_empty() {
        draft.ignore(&format!(
            "the annotation {}: {key} matches no load balancer that this Service could reclaim",
            annotations::RECLAIM
        ));
    }
}

fn format_reclaim_keys(keys: &[String]) -> String {
    keys.join(" or ") + if keys.len() > 1 { ", whichever was its UID" } else { "" }
}

fn explain(id: Uuid, claim: &Claim) -> String {
    let (why, key) = match claim {
        Claim::Foreign(keys) => {
            ("belongs to another cluster, by its tags or its members", format_reclaim_keys(keys))
        }
        _ => ("has members that the cloud does not confirm to be this cluster's Nodes", id.to_string()),
    };
    format!(
        "load balancer {id} {why}. If this Service is a copy, remove the annotation {}. If the load balancer \
         is its own, as after a restore, annotate it with {}={key}",
        annotations::ID,
        annotations::RECLAIM
    )
}

#[cfg(test)]
mod tests;
