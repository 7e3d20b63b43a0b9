//! A listener for each port of the Service. One is created, or switched to another pool, only when that
//! pool is ready.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::members::{self, Backend};
use super::step::changes;
use super::{Context, Draft, features, pools};
use crate::openstack::Write;
use crate::openstack::octavia::{Listener, ListenerSettings};
use crate::service::tree::{self, FullPool, Tree};
use crate::service::view::{Family, Port, Transport};
use crate::service::{Failure, refuse};

const FORWARDED_FOR: &str = "X-Forwarded-For";
const USUAL_TIMEOUTS: [u32; 4] = [50_000, 5000, 50_000, 0];

/// One port of the Service, with its place among them.
#[derive(Clone, Copy)]
pub struct Front {
    pub index: usize,
    pub port: Port,
}

impl std::fmt::Display for Front {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} port {}", self.port.transport, self.port.number)
    }
}

impl Front {
    pub fn protocol(self, Context { desired, .. }: &Context<'_>) -> &'static str {
        match self.port.transport {
            Transport::Tcp if desired.options.tls_reference.is_some() => "TERMINATED_HTTPS",
            Transport::Tcp if desired.forwards_for => "HTTP",
            other => other.into(),
        }
    }

    fn is_taken_by(self, listener: &Listener) -> bool {
        tree::listens_on(listener, self.port)
    }

    /// The Service's listener on this port.
    pub fn find_own_listener<'a>(self, context: &Context<'a>, tree: &'a Tree) -> Option<&'a Listener> {
        tree.own_listeners(context.names, context.service).find(|listener| self.is_taken_by(listener))
    }
}

pub fn fronts(context: &Context<'_>) -> impl Iterator<Item = Front> {
    context.service.ports.iter().enumerate().map(|(index, &port)| Front { index, port })
}

/// For the create of a whole load balancer.
pub fn populated(context: &Context<'_>, backends: &[Backend], draft: &mut Draft) -> Value {
    let listener = |front| {
        Value::from(fields(context, front, "default_pool", pools::populated(context, front, backends, draft)))
    };
    fronts(context).map(listener).collect()
}

pub fn check_ports_are_free(context: &Context<'_>, tree: &Tree) -> Result<(), Failure> {
    let is_own = |listener: &Listener| tree.is_own_listener(listener, context.names, context.service);
    for listener in tree.listeners.iter().filter(|listener| !is_own(listener)) {
        if let Some(front) = fronts(context).find(|front| front.is_taken_by(listener)) {
            return refuse(format!(
                "{front} is taken by listener {} ({:?}), which is not this Service's",
                listener.id, listener.settings.name
            ));
        }
    }
    Ok(())
}

/// A change of protocol replaces the listener or its pool, which must not delete an operator's settings.
pub fn check_replaceable(context: &Context<'_>, tree: &Tree) -> Result<(), Failure> {
    for listener in tree.own_listeners(context.names, context.service) {
        let Some(front) = fronts(context).find(|front| front.is_taken_by(listener)) else { continue };
        let lost_setting = if listener.protocol == front.protocol(context) {
            let replaced_pool =
                tree.pool_of(listener).filter(|full| full.pool.protocol != pools::protocol(context, front));
            replaced_pool.and_then(FullPool::find_foreign_setting)
        } else {
            tree.find_foreign_setting(listener)
        };
        if let Some(setting) = lost_setting {
            return refuse(format!(
                "changing the protocol of {front} would delete {setting}, which the controller did not create. \
                 Remove that first"
            ));
        }
    }
    Ok(())
}

/// For a cluster that has a new name. Returns whether any listener had the old one.
pub fn rename(context: &Context<'_>, tree: &Tree, draft: &mut Draft) -> bool {
    let (names, before) = (context.names, draft.steps.len());
    for listener in &tree.listeners {
        let renamed =
            |tag: &String| if names.is_mine(tag, &tree.balancer) { names.name.clone() } else { tag.clone() };
        let tags: BTreeSet<_> = listener.settings.tags.iter().map(renamed).collect();
        if !listener.settings.tags.iter().all(|tag| tags.contains(tag)) {
            draft.change(
                &tree.balancer,
                format!("retag listener {}", listener.id),
                Write::update::<Listener>(listener.id, json!({"tags": tags})),
            );
        }
    }
    draft.steps.len() > before
}

/// With no `backends`, pools keep the members that they have.
pub fn keep(
    context: &Context<'_>,
    tree: &Tree,
    backends: Option<&[Backend]>,
    draft: &mut Draft,
) -> Result<(), Failure> {
    let mut in_use = Vec::new();
    let is_free = check_ports_are_free(context, tree);
    for front in fronts(context) {
        let listener = front.find_own_listener(context, tree);
        if listener.is_none() && is_free.is_err() {
            continue;
        }
        let attached = listener.and_then(|listener| tree.pool_of(listener));
        let name = context.names.part("pool", front.index);
        let spare = tree.spare_pools(context.names).filter(|full| full.pool.settings.name == name);
        let pool = attached
            .into_iter()
            .chain(spare)
            .find(|full| full.pool.protocol == pools::protocol(context, front));
        in_use.extend(pool.map(|full| full.pool.id));
        let ready = pools::keep(context, tree, front, pool, backends, draft);
        if let Some(replaced) = attached.filter(|old| ready.is_some_and(|new| new != old.pool.id)) {
            pools::make_recognisable(context, &tree.balancer, front, replaced, draft);
        }
        keep_one(context, tree, front, listener, ready, draft);
    }
    for listener in tree
        .own_listeners(context.names, context.service)
        .filter(|listener| !fronts(context).any(|front| front.is_taken_by(listener)))
    {
        remove(context, tree, listener, draft);
    }
    for spare in tree.spare_pools(context.names).filter(|full| !in_use.contains(&full.pool.id)) {
        pools::remove(context, &tree.balancer, spare, draft);
    }
    is_free
}

/// For a Service that asks for something wrong. Its traffic must still follow the Nodes, and its ranges.
pub fn keep_the_least(context: &Context<'_>, tree: &Tree, backends: Option<&[Backend]>, draft: &mut Draft) {
    for listener in tree.own_listeners(context.names, context.service) {
        if let Some(ranges) =
            enforced_ranges(context).filter(|ranges| *ranges != listener.settings.allowed_cidrs)
        {
            let write = Write::update::<Listener>(listener.id, json!({"allowed_cidrs": ranges}));
            draft.change(&tree.balancer, format!("set allowed_cidrs of listener {}", listener.id), write);
        }
        if let (Some(front), Some(full), Some(backends)) =
            (fronts(context).find(|front| front.is_taken_by(listener)), tree.pool_of(listener), backends)
        {
            let monitor_port = full.members.iter().find_map(|member| member.monitor_port);
            members::keep(context, &tree.balancer, front, full, backends, monitor_port, draft);
        }
    }
}

/// Never empty, which to Octavia means anyone.
fn enforced_ranges(context: &Context<'_>) -> Option<BTreeSet<IpNet>> {
    let ranges = context
        .desired
        .source_ranges
        .iter()
        .copied()
        .filter(|range| context.families.contains(&Family::of(range.addr())));
    Some(ranges.collect::<BTreeSet<_>>()).filter(|ranges| {
        !ranges.is_empty() && context.features.allowed_cidrs() && features::is_restricted(context)
    })
}

fn keep_one(
    context: &Context<'_>,
    tree: &Tree,
    front: Front,
    listener: Option<&Listener>,
    ready_pool: Option<Uuid>,
    draft: &mut Draft,
) {
    let balancer = &tree.balancer;
    match (listener, ready_pool) {
        (Some(listener), _) if listener.protocol == front.protocol(context) => {
            let old = &listener.settings;
            let new = ListenerSettings {
                default_pool_id: ready_pool.or(old.default_pool_id),
                ..settings(context, front, old)
            };
            draft.update(balancer, &format!("the listener of {front}"), listener, &new);
        }
        (_, None) => {}
        (old, Some(pool)) => {
            if let Some(old) = old {
                draft.change(
                    balancer,
                    format!("delete the {} listener of {front}", old.protocol),
                    Write::delete::<Listener>(old.id),
                );
            }
            let mut fields = fields(context, front, "default_pool_id", json!(pool));
            fields.insert("loadbalancer_id".into(), json!(balancer.id));
            draft.change(
                balancer,
                format!("create the listener of {front}"),
                Write::create::<Listener>(fields),
            );
        }
    }
}

fn fields(context: &Context<'_>, front: Front, pool_key: &str, pool: Value) -> Map<String, Value> {
    let blank = ListenerSettings::default();
    let named = ListenerSettings {
        name: context.names.part("listener", front.index),
        ..settings(context, front, &blank)
    };
    let mut fields = changes(&blank, &named);
    let fixed = [
        ("protocol", json!(front.protocol(context))),
        ("protocol_port", json!(front.port.number)),
        (pool_key, pool),
    ];
    fields.extend(fixed.map(|(key, value)| (key.into(), value)));
    fields
}

/// `old`, with what the Service has a say in. Others' tags and headers stay.
fn settings(context: &Context<'_>, front: Front, old: &ListenerSettings) -> ListenerSettings {
    let Context { desired, names, features, .. } = *context;
    let is_tcp = front.port.transport == Transport::Tcp;
    let has_own_groups =
        context.observed.found.tree.as_ref().is_some_and(|tree| !tree.balancer.vip_sg_ids.is_empty());
    let mut new = old.clone();
    if !new.tags.contains(&names.name) {
        new.tags.retain(|tag| !tag.is_empty());
        new.tags.push(names.name.clone());
    }
    new.connection_limit = Some(desired.connection_limit);
    new.default_tls_container_ref = desired.options.tls_reference.clone().filter(|_| is_tcp);
    if desired.forwards_for && is_tcp {
        new.insert_headers.insert(FORWARDED_FOR.into(), json!("true"));
    } else {
        new.insert_headers.remove(FORWARDED_FOR);
    }
    if !features.is_ovn {
        let timeouts = [
            &mut new.timeout_client_data,
            &mut new.timeout_member_connect,
            &mut new.timeout_member_data,
            &mut new.timeout_tcp_inspect,
        ];
        for ((timeout, annotated), usual) in timeouts.into_iter().zip(desired.timeouts).zip(USUAL_TIMEOUTS) {
            *timeout = Some(annotated.unwrap_or(usual));
        }
    }
    if let Some(ranges) = enforced_ranges(context) {
        new.allowed_cidrs = ranges;
    } else if features.allowed_cidrs()
        && !has_own_groups
        && (old.name.is_empty() || !old.allowed_cidrs.is_empty())
    {
        // Upstream spells out "anyone", and would otherwise rewrite the listener.
        new.allowed_cidrs = context.families.iter().map(|family| family.everyone()).collect();
        if new.allowed_cidrs.len() > 1
            && !features.ranges_of_two_families()
            && new.allowed_cidrs != old.allowed_cidrs
        {
            new.allowed_cidrs.clear();
        }
    }
    new
}

/// The pool goes first, since only its listener may show whose it is.
fn remove(context: &Context<'_>, tree: &Tree, listener: &Listener, draft: &mut Draft) {
    if let Some(full) = tree.pool_of(listener).filter(|full| tree.listeners_of(full.pool.id).count() == 1) {
        pools::remove(context, &tree.balancer, full, draft);
    }
    if let Some(setting) = tree.find_foreign_setting(listener) {
        return draft.warn_retained(&format!("The listener of port {}", listener.protocol_port), &setting);
    }
    let summary = format!("delete the listener of {} port {}", listener.protocol, listener.protocol_port);
    draft.change(&tree.balancer, summary, Write::delete::<Listener>(listener.id));
}

pub fn remove_own(context: &Context<'_>, tree: &Tree, draft: &mut Draft) {
    tree.own_listeners(context.names, context.service)
        .for_each(|listener| remove(context, tree, listener, draft));
    tree.spare_pools(context.names).for_each(|full| pools::remove(context, &tree.balancer, full, draft));
}

pub fn remove_all(context: &Context<'_>, tree: &Tree, draft: &mut Draft) {
    tree.listeners.iter().for_each(|listener| remove(context, tree, listener, draft));
    let is_left = |full: &&FullPool| tree.listeners_of(full.pool.id).count() != 1;
    tree.pools.iter().filter(is_left).for_each(|full| pools::remove(context, &tree.balancer, full, draft));
}
