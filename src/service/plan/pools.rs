//! A port's pool.

use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::listeners::Front;
use super::member_writes::MemberWriter;
use super::members::{self, Backend};
use super::step::changes;
use super::{Context, Draft, monitors};
use crate::openstack::Write;
use crate::openstack::octavia::{LoadBalancer, Monitor, Persistence, Pool, PoolSettings};
use crate::service::tree::{FullPool, Tree};
use crate::service::view::Transport;

const BY_CLIENT: &str = "SOURCE_IP";

pub fn protocol(context: &Context<'_>, front: Front) -> &'static str {
    match (context.desired.proxy_protocol, front.protocol(context)) {
        (Some(proxy), _) if front.port.transport == Transport::Tcp => proxy,
        (_, "TERMINATED_HTTPS") => "HTTP",
        (_, same) => same,
    }
}

/// For the create of a whole load balancer.
pub fn populated(context: &Context<'_>, front: Front, backends: &[Backend], draft: &mut Draft) -> Value {
    let monitor = monitors::select_for_new_pool(context, front, backends, draft);
    let mut pool = fields(context, front);
    pool.insert(
        "members".into(),
        members::fields(context, front, backends, monitor.get_member_port()).into(),
    );
    pool.extend(
        monitor.build_create_fields(context, front).map(|fields| ("healthmonitor".into(), fields.into())),
    );
    pool.into()
}

/// Returns the pool once it can take traffic.
pub fn keep(
    context: &Context<'_>,
    tree: &Tree,
    front: Front,
    pool: Option<&FullPool>,
    backends: Option<&[Backend]>,
    draft: &mut Draft,
) -> Option<Uuid> {
    let balancer = &tree.balancer;
    let Some(full @ FullPool { pool, .. }) = pool else {
        let mut fields = fields(context, front);
        fields.insert("loadbalancer_id".into(), json!(balancer.id));
        if backends.is_some() {
            draft.change(balancer, format!("create the pool of {front}"), Write::create::<Pool>(fields));
        }
        return None;
    };
    draft.update(balancer, &format!("the pool of {front}"), pool, &settings(context, &pool.settings));
    // A monitor that checks the wrong port takes every member down. So the old one goes before the members
    // change, and the new one comes after.
    let monitor = monitors::select(context, tree, front, full, backends.unwrap_or_default(), draft);
    if monitor.remove_other_type(balancer, front, full, draft) {
        return None;
    }
    let before = draft.steps.len();
    members::keep(context, balancer, front, full, backends?, monitor.get_member_port(), draft);
    let has_its_members = draft.steps.len() == before;
    if has_its_members || full.monitor.is_some() {
        monitor.ensure(context, balancer, front, full, draft);
    }
    has_its_members.then_some(pool.id)
}

/// Once its listener has let go of it, only its name shows whose a pool is.
pub fn make_recognisable(
    context: &Context<'_>,
    balancer: &LoadBalancer,
    front: Front,
    FullPool { pool, .. }: &FullPool,
    draft: &mut Draft,
) {
    if !context.names.is_my_pool(&pool.settings.name) {
        let write = Write::update::<Pool>(pool.id, json!({"name": context.names.part("pool", front.index)}));
        draft.change(balancer, format!("rename the old pool of {front}"), write);
    }
}

/// A pool that an operator's setting depends on is only emptied, since its node port can go to another Service.
pub fn remove(context: &Context<'_>, balancer: &LoadBalancer, full: &FullPool, draft: &mut Draft) {
    let FullPool { pool, monitor, members, .. } = full;
    if full.find_foreign_setting().is_some() {
        let writer = MemberWriter { context, balancer, pool: pool.id, label: format!("pool {}", pool.id) };
        return writer.remove(&members.iter().collect::<Vec<_>>(), &[], draft);
    }
    if let Some(monitor) = monitor {
        draft.change(
            balancer,
            format!("delete monitor {}", monitor.id),
            Write::delete::<Monitor>(monitor.id),
        );
    }
    draft.change(balancer, format!("delete pool {}", pool.id), Write::delete::<Pool>(pool.id));
}

fn fields(context: &Context<'_>, front: Front) -> Map<String, Value> {
    let blank = PoolSettings::default();
    let mut fields = changes(
        &blank,
        &PoolSettings { name: context.names.part("pool", front.index), ..settings(context, &blank) },
    );
    fields.insert("protocol".into(), json!(protocol(context, front)));
    fields
}

/// Persistence by cookie can only have been set by hand, and stays.
fn settings(context: &Context<'_>, old: &PoolSettings) -> PoolSettings {
    let usual = if context.features.is_ovn { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" };
    let by_hand = old.session_persistence.clone().filter(|persistence| persistence.kind != BY_CLIENT);
    PoolSettings {
        name: old.name.clone(),
        lb_algorithm: context.desired.options.method.unwrap_or(usual).into(),
        session_persistence: context
            .service
            .is_sticky
            .then(|| Persistence { kind: BY_CLIENT.into() })
            .or(by_hand),
    }
}
