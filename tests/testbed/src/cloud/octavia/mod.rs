//! Octavia. A write shows at once, and leaves its load balancer pending for a while.

mod rules;
mod writes;

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde_json::{Value, json};
use uuid::Uuid;

use super::exchange::{Request, Response};
use super::world::World;

pub const KINDS: [&str; 6] =
    ["loadbalancers", "listeners", "pools", "members", "healthmonitors", "l7policies"];

pub struct Octavia {
    /// Load balancers and all their parts, oldest first.
    pub records: IndexMap<Uuid, Record>,
    /// The minor part of the newest version.
    pub version: u16,
    pub delays: Delays,
    /// So many of the next load balancers end in ERROR.
    pub failing_builds: usize,
    /// The operator has set `allow_filtering = False`.
    pub ignores_filters: bool,
    /// As for an administrator's login.
    pub lists_all_projects: bool,
    pub max_request_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Delays {
    pub bare_create: Duration,
    pub populated_create: Duration,
    pub update: Duration,
    pub delete: Duration,
}

#[derive(Clone)]
pub struct Record {
    /// As in a URL.
    pub kind: &'static str,
    /// Nil for a part that has lost its load balancer.
    pub balancer: Uuid,
    /// Of a member or a monitor.
    pub pool: Option<Uuid>,
    pub fields: Value,
    /// When a load balancer stops being pending, and its status then.
    pub settles: Option<(Instant, &'static str)>,
}

impl Default for Octavia {
    fn default() -> Self {
        let moment = Duration::from_millis(60);
        let delays = Delays { bare_create: moment, populated_create: moment, update: moment, delete: moment };
        Self {
            records: IndexMap::new(),
            version: 30,
            delays,
            failing_builds: 0,
            ignores_filters: false,
            lists_all_projects: false,
            max_request_bytes: 114_688,
        }
    }
}

impl Delays {
    /// What the real one took, on a busy machine.
    pub const MEASURED: Self = Self {
        bare_create: Duration::from_secs(7),
        populated_create: Duration::from_secs(26),
        update: Duration::from_millis(1500),
        delete: Duration::from_secs(7),
    };
}

impl Octavia {
    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Record> {
        self.records.values().filter(move |record| record.kind == kind)
    }

    pub fn set_status(&mut self, id: Uuid, status: &str) {
        (self.records[&id].fields["provisioning_status"], self.records[&id].settles) = (json!(status), None);
    }

    fn shown(&self, record: &Record) -> Value {
        let (mut fields, id) = (record.fields.clone(), &record.fields["id"]);
        let ids = |kind, which: &dyn Fn(&Record) -> bool| -> Value {
            self.of_kind(kind)
                .filter(|other| which(other))
                .map(|other| json!({"id": other.fields["id"]}))
                .collect()
        };
        let is_in_the_pool = |other: &Record| json!(other.pool) == *id;
        if matches!(record.kind, "listeners" | "pools") {
            let parent = Some(record.balancer).filter(|id| !id.is_nil());
            fields["loadbalancers"] = parent.map(|id| json!({"id": id})).into_iter().collect();
        }
        match record.kind {
            "loadbalancers" => {
                for kind in ["listeners", "pools"] {
                    fields[kind] = ids(kind, &|other| other.balancer == record.balancer);
                }
            }
            "listeners" => {
                fields["l7policies"] = ids("l7policies", &|policy| policy.fields["listener_id"] == *id)
            }
            "pools" => {
                fields["listeners"] = ids("listeners", &|listener| listener.fields["default_pool_id"] == *id);
                fields["members"] = ids("members", &is_in_the_pool);
                fields["healthmonitor_id"] = ids("healthmonitors", &is_in_the_pool)[0]["id"].clone();
            }
            _ => {}
        }
        fields
    }
}

fn to_singular(kind: &str) -> &str {
    if kind == "l7policies" { "l7policy" } else { kind.trim_end_matches('s') }
}

fn fault(status: u16, text: impl Into<String>) -> Response {
    Response::json(status, json!({"faultcode": "Client", "faultstring": text.into(), "debuginfo": null}))
        .costing(15.0)
}

pub fn settle(world: &mut World) {
    let (now, Some(octavia)) = (world.now(), &mut world.octavia) else { return };
    let mut deleted = Vec::new();
    for record in octavia.records.values_mut() {
        if let Some((_, status)) = record.settles.take_if(|(at, _)| *at <= Instant::now()) {
            (record.fields["provisioning_status"], record.fields["updated_at"]) =
                (json!(status), json!(now.strftime("%FT%T").to_string()));
            deleted.extend((status == "DELETED").then_some(record.balancer));
        }
    }
    for id in deleted {
        world.octavia().records.retain(|_, record| record.balancer != id);
        let ports: Vec<_> = world
            .ports
            .values()
            .filter(|port| port.device == format!("lb-{id}"))
            .map(|port| port.id)
            .collect();
        ports.into_iter().for_each(|port| world.delete_port(port));
    }
}

pub fn versions(world: &World) -> Response {
    let newest = world.octavia.as_ref().unwrap().version;
    let links = [json!({"rel": "self", "href": format!("{}/load-balancer/v2", world.catalog_url)})];
    let version = |minor| json!({"id": format!("v2.{minor}"), "status": if minor == newest { "CURRENT" } else { "SUPPORTED" }, "links": links});
    Response::json(200, json!({"versions": (0..=newest).map(version).collect::<Value>()})).costing(4.0)
}

pub fn answer(world: &mut World, request: &Request, project: &str) -> Response {
    let body_bytes = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    if body_bytes > world.octavia().max_request_bytes {
        return Response::text(413, "413 Request Entity Too Large");
    }
    let segments = request.segments();
    let (pool, kind, id) = match segments[..] {
        [_, "lbaas", "providers"] => {
            let providers =
                ["amphora", "octavia", "ovn"].map(|name| json!({"name": name, "description": ""}));
            return Response::json(200, json!({"providers": providers})).costing(15.0);
        }
        [_, "lbaas", "pools", pool, "members", ref id @ ..] => (Some(pool), "members", id.first()),
        [_, "lbaas", kind, ref id @ ..] => (None, kind, id.first()),
        _ => return fault(404, "Not Found"),
    };
    let Some(kind) = KINDS.into_iter().find(|&known| known == kind) else {
        return fault(404, "Not Found");
    };
    let (pool, id): (Option<Uuid>, Option<Uuid>) =
        (pool.map(|id| id.parse().unwrap()), id.map(|id| id.parse().unwrap()));
    for id in pool.into_iter().chain(id) {
        match world.octavia().records.get(&id) {
            None => return fault(404, format!("Resource {id} not found.")),
            Some(record) if record.fields["project_id"] != project => {
                return fault(403, "Policy does not allow this request to be performed.");
            }
            Some(_) => {}
        }
    }
    let (status, id, cost) = match (request.method.as_str(), id) {
        ("GET", None) => return list(world.octavia(), request, kind, pool, project),
        ("GET", Some(id)) => (200, id, 30.0),
        (method, _) => {
            let before = world.octavia().records.clone();
            match (writes::Call { world, project, kind, pool, id }.write(request), method) {
                (Ok(Some(id)), "POST") => (201, id, 600.0),
                (Ok(Some(id)), _) => (200, id, 150.0),
                (Ok(None), _) => {
                    return Response::text(if method == "PUT" { 202 } else { 204 }, "").costing(150.0);
                }
                (Err((status, text)), _) => {
                    world.octavia().records = before;
                    return fault(status, text);
                }
            }
        }
    };
    let octavia = world.octavia();
    Response::json(status, json!({to_singular(kind): octavia.shown(&octavia.records[&id])})).costing(cost)
}

fn list(octavia: &Octavia, request: &Request, kind: &str, pool: Option<Uuid>, project: &str) -> Response {
    let mut records: Vec<_> = octavia
        .of_kind(kind)
        .filter(|it| octavia.lists_all_projects || it.fields["project_id"] == project)
        .filter(|it| pool.is_none() || it.pool == pool)
        .collect();
    for (key, value) in request.query.iter().filter(|_| !octavia.ignores_filters) {
        match key.as_str() {
            "name" | "project_id" => records.retain(|record| record.fields[key] == **value),
            "tags" => {
                records.retain(|record| record.fields["tags"].as_array().unwrap().contains(&json!(value)))
            }
            "loadbalancer_id" => records.retain(|record| record.balancer.to_string() == *value),
            "limit" => {}
            _ => return fault(400, format!("Supplied filter argument '{key}' is not valid.")),
        }
    }
    let cost = 30.0 + 3.0 * records.len() as f64;
    let shown: Vec<_> = records.into_iter().map(|record| octavia.shown(record)).collect();
    Response::json(200, json!({kind: shown, format!("{kind}_links"): []})).costing(cost)
}
