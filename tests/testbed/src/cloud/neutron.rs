//! Neutron's reads.

use std::collections::HashSet;

use serde_json::{Value, json};
use uuid::Uuid;

use super::exchange::{Request, Response, next_link};
use super::nova::uuid_in;
use super::world::{FloatingIp, Network, PROJECT, Port, World};

const NOUNS: [(&str, &str); 6] = [
    ("ports", "Port"),
    ("networks", "Network"),
    ("floatingips", "FloatingIP"),
    ("routers", "Router"),
    ("subnets", "Subnet"),
    ("security-groups", "SecurityGroup"),
];

pub fn fault(status: u16, kind: &str, message: impl Into<String>) -> Response {
    Response::json(status, json!({"NeutronError": {"type": kind, "message": message.into(), "detail": ""}}))
        .costing(12.0)
}

pub fn no_such_path() -> Response {
    fault(404, "HTTPNotFound", "The resource could not be found.")
}

pub fn answer(world: &mut World, request: &Request, project: &str) -> Response {
    let body = &request.body;
    let is_read = |kind: &str| NOUNS.iter().any(|(known, _)| *known == kind);
    match (request.method.as_str(), &request.segments()[..]) {
        (_, [_, "floatingips", ..]) if !world.has_floating_ips => no_such_path(),
        ("GET", ["v2.0", "extensions"]) => {
            let extensions: Vec<_> = world.extensions.iter().map(|alias| json!({"alias": alias})).collect();
            Response::json(200, json!({"extensions": extensions})).costing(18.0)
        }
        ("GET", ["v2.0", kind]) if is_read(kind) => list(world, request, project, kind),
        ("GET", ["v2.0", kind, id]) if is_read(kind) => show(world, project, kind, id),
        ("POST", ["v2.0", "trunks"]) => {
            let subports = body["trunk"]["sub_ports"]
                .as_array()
                .unwrap()
                .iter()
                .map(|subport| uuid_in(&subport["port_id"]));
            world.ports.get_mut(&uuid_in(&body["trunk"]["port_id"])).unwrap().subports.extend(subports);
            Response::json(201, json!({}))
        }
        _ => super::neutron_writes::answer(world, request, project),
    }
}

pub fn versions(base: &str) -> Response {
    let links = [json!({"rel": "self", "href": format!("{base}/network/v2.0/")})];
    Response::json(200, json!({"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}))
        .costing(4.0)
}

/// Filters are applied before anything is rendered, so that large clouds stay quick.
type Filter<'a> = &'a dyn Fn(&str, &dyn Fn() -> String) -> bool;

fn device(port: &Port) -> String {
    or_empty(port.server) + &port.device
}

fn or_empty(id: Option<Uuid>) -> String {
    id.map(|id| id.to_string()).unwrap_or_default()
}

fn select(world: &World, project: &str, kind: &str, wanted: Filter<'_>) -> Vec<Value> {
    let ours = |id: Uuid, owner: &str| {
        owner == project && wanted("id", &|| id.to_string()) && wanted("project_id", &|| owner.into())
    };
    match kind {
        "ports" => {
            let ports = world
                .ports
                .values()
                .filter(|port| wanted("device_id", &|| device(port)) && ours(port.id, &port.project));
            ports
                .filter(|port| port.ips.iter().any(|ip| wanted("fixed_ips", &|| format!("ip_address={ip}"))))
                .map(|it| port(world, it))
                .collect()
        }
        "networks" => {
            let networks = world.networks.values().filter(|network| ours(network.id, project));
            networks.map(|it| network(world, it)).collect()
        }
        "subnets" => {
            let subnet = |(id, cidr, network): (Uuid, ipnet::IpNet, &Network)| {
                let (version, name) =
                    (if cidr.addr().is_ipv4() { 4 } else { 6 }, format!("{}-{}", network.name, cidr.addr()));
                json!({"id": id, "cidr": cidr.to_string(), "network_id": network.id, "ip_version": version, "name": name, "tags": []})
            };
            world.subnets().filter(|(id, ..)| ours(*id, project)).map(subnet).collect()
        }
        "routers" | "security-groups" => {
            let all = if kind == "routers" { &world.routers } else { &world.security_groups };
            all.iter().filter(|(id, _)| ours(**id, PROJECT)).map(|(_, record)| record.clone()).collect()
        }
        _ => {
            let all = world
                .floating_ips
                .values()
                .filter(|it| wanted("port_id", &|| or_empty(it.port)) && ours(it.id, &it.project));
            all.filter(|it| wanted("floating_ip_address", &|| it.ip.to_string())).map(floating_ip).collect()
        }
    }
}

fn list(world: &World, request: &Request, project: &str, kind: &str) -> Response {
    let known = [
        "id",
        "project_id",
        "device_id",
        "port_id",
        "fixed_ips",
        "floating_ip_address",
        "fields",
        "limit",
        "marker",
    ];
    let by_record = ["name", "network_id", "description", "tags", "security_groups", "router:external"];
    if let Some((key, _)) = request
        .query
        .iter()
        .find(|(key, _)| !known.contains(&key.as_str()) && !by_record.contains(&key.as_str()))
    {
        return fault(400, "HTTPBadRequest", format!("['{key}'] is invalid attribute for filtering"));
    }
    let keys: HashSet<_> = request.query.iter().map(|(key, _)| key.as_str()).collect();
    let filters: Vec<(_, HashSet<_>)> =
        keys.into_iter().map(|key| (key, request.params(key).into_iter().collect())).collect();
    let wanted = |field: &str, value: &dyn Fn() -> String| {
        filters.iter().all(|(key, values)| *key != field || values.contains(value().as_str()))
    };
    let mut items = select(world, project, kind, &wanted);
    for (key, values) in filters.iter().filter(|(key, _)| by_record.contains(key)) {
        let is_wanted = |value: &Value| values.contains(value.as_str().unwrap_or(&value.to_string()));
        items.retain(|item| {
            item[key].as_array().map_or_else(|| is_wanted(&item[key]), |list| list.iter().any(is_wanted))
        });
    }
    let kind = &kind.replace('-', "_");
    if let Some(marker) = request.param("marker") {
        items.retain(|item| item["id"].as_str() > Some(marker));
    }
    let limit = request.param("limit").map_or(usize::MAX, |text| text.parse().unwrap());
    items.truncate(limit);

    let mut body = json!({});
    if let Some(last) = items.last().filter(|_| items.len() == limit) {
        body[format!("{kind}_links")] = next_link(request, last["id"].as_str().unwrap());
    }
    let fields = request.params("fields");
    for item in items.iter_mut().filter(|_| !fields.is_empty()) {
        item.as_object_mut().unwrap().retain(|key, _| fields.contains(&key.as_str()));
    }
    let cost = 18.0 + 0.55 * items.len() as f64;
    body[kind] = Value::Array(items);
    Response::json(200, body).costing(cost)
}

pub fn show(world: &World, project: &str, kind: &str, id: &str) -> Response {
    let (_, noun) = NOUNS.iter().find(|(known, _)| *known == kind).unwrap();
    match select(world, project, kind, &|field, value| field != "id" || value() == id).pop() {
        Some(item) => {
            Response::json(200, json!({kind.trim_end_matches('s').replace('-', "_"): item})).costing(18.0)
        }
        None => fault(404, &format!("{noun}NotFound"), format!("{noun} {id} could not be found")),
    }
}

fn port(world: &World, port: &Port) -> Value {
    let fixed_ips: Vec<_> = port
        .ips
        .iter()
        .map(|ip| json!({"subnet_id": world.networks[&port.network].subnet_of(*ip), "ip_address": ip}))
        .collect();
    let mut record = json!({
        "id": port.id, "name": "", "network_id": port.network, "project_id": port.project, "tenant_id": port.project,
        "mac_address": port.mac, "admin_state_up": true, "status": if port.server.is_some() { "ACTIVE" } else { "DOWN" },
        "device_id": device(port), "device_owner": port.server.map_or("", |_| "compute:az-a"),
        "fixed_ips": fixed_ips, "allowed_address_pairs": port.pairs, "security_groups": port.groups, "tags": port.tags,
        "revision_number": port.revision, "port_security_enabled": port.has_security,
    });
    if world.has_dns_extension {
        let assignment = |ip| json!({"ip_address": ip, "hostname": port.dns_name, "fqdn": format!("{}.lab.example.", port.dns_name)});
        record["dns_name"] = json!(port.dns_name);
        record["dns_assignment"] = port.ips.iter().map(assignment).collect();
    }
    if !port.subports.is_empty() {
        let subport = |(tag, id)| json!({"segmentation_id": tag, "segmentation_type": "vlan", "port_id": id, "mac_address": world.ports[id].mac});
        record["trunk_details"] = json!({"trunk_id": port.id, "sub_ports": (101..).zip(&port.subports).map(subport).collect::<Value>()});
    }
    record
}

fn network(world: &World, network: &Network) -> Value {
    let mut record = json!({"id": network.id, "name": network.name, "status": "ACTIVE", "router:external": network.is_external, "project_id": network.project});
    if world.has_dns_extension {
        record["dns_domain"] = json!(network.dns_domain);
    }
    record
}

fn floating_ip(floating: &FloatingIp) -> Value {
    json!({
        "id": floating.id, "floating_ip_address": floating.ip, "port_id": floating.port, "project_id": floating.project,
        "status": "DOWN", "floating_network_id": floating.network, "description": floating.description,
    })
}
