//! Neutron's writes.

use std::net::IpAddr;

use serde_json::{Value, json};
use uuid::Uuid;

use super::exchange::{Request, Response};
use super::neutron::{fault, no_such_path, show};
use super::nova::uuid_in;
use super::world::{FloatingIp, World};

type Outcome = Result<Uuid, Response>;

pub fn answer(world: &mut World, request: &Request, project: &str) -> Response {
    let (method, segments) = (request.method.as_str(), request.segments());
    let (["v2.0", kind, rest @ ..], false) = (&segments[..], method == "GET") else { return no_such_path() };
    let fields = &request.body[kind.trim_end_matches('s').replace('-', "_")];
    let id = rest.first().map(|id| id.parse().unwrap()).unwrap_or_default();
    if let Some(text) = rest.first().filter(|_| *kind != "security-group-rules") {
        let current = show(world, project, kind, text);
        let record: Value = serde_json::from_str(&current.body).unwrap();
        let revision = format!(
            "revision_number={}",
            record.as_object().unwrap().values().next().unwrap()["revision_number"]
        );
        if current.status != 200 {
            return current;
        } else if request.header("if-match").is_some_and(|wanted| wanted != revision) {
            return fault(412, "RevisionNumberConstraintFailed", "Constrained to another revision");
        }
    }
    let (outcome, cost) = match (method, *kind, rest) {
        ("POST", "ports", []) => (Ok(world.add_port(uuid_in(&fields["network_id"]))), 300.0),
        ("PUT", "ports", [_]) => (update_port(world, id, fields), 250.0),
        (_, "ports", [_, "tags", tag]) => {
            let tags = &mut world.ports.get_mut(&id).unwrap().tags;
            tags.retain(|other| other != tag);
            tags.extend((method == "PUT").then(|| tag.to_string()));
            world.ports.get_mut(&id).unwrap().revision += 1;
            return Response::text(if method == "PUT" { 201 } else { 204 }, "");
        }
        ("PUT", "routers", [_, action @ ..]) => {
            (update_router(world, id, action.first().copied(), fields), 200.0)
        }
        ("POST", "floatingips", []) => (allocate(world, project, fields), 700.0),
        ("PUT", "floatingips", [_]) => (update_floating_ip(world, id, fields), 300.0),
        ("DELETE", "floatingips", [_]) => {
            world.disassociate(id);
            (world.floating_ips.remove(&id).map(|_| id).ok_or_else(no_such_path), 400.0)
        }
        ("POST", "security-groups", []) => (Ok(create_group(world, fields)), 100.0),
        ("DELETE", "security-groups", [_]) => (delete_group(world, id), 100.0),
        ("POST", "security-group-rules", []) => {
            let rules = request.body["security_group_rules"]
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![fields.clone()]);
            rules.into_iter().for_each(|rule| add_rule(world, rule));
            return Response::json(201, json!({"security_group_rule": {}})).costing(100.0);
        }
        ("DELETE", "security-group-rules", [_]) => {
            let lists = world
                .security_groups
                .values_mut()
                .map(|group| group["security_group_rules"].as_array_mut().unwrap());
            lists.for_each(|rules| rules.retain(|rule| rule["id"] != json!(id)));
            (Ok(id), 50.0)
        }
        _ => return no_such_path(),
    };
    match outcome {
        Ok(_) if method == "DELETE" => Response::text(204, "").costing(cost),
        Ok(id) => Response {
            status: if method == "POST" { 201 } else { 200 },
            ..show(world, project, kind, &id.to_string())
        }
        .costing(cost),
        Err(refusal) => refusal,
    }
}

fn update_port(world: &mut World, id: Uuid, fields: &Value) -> Outcome {
    let port = world.ports.get_mut(&id).unwrap();
    if let Some(pairs) = fields["allowed_address_pairs"].as_array() {
        if pairs.len() > 10 {
            return Err(fault(
                400,
                "AllowedAddressPairExhausted",
                "The number of allowed address pair exceeds the maximum 10.",
            ));
        }
        let with_mac = |pair: &Value| json!({"ip_address": pair["ip_address"], "mac_address": pair["mac_address"].as_str().unwrap_or(&port.mac)});
        port.pairs = pairs.iter().map(with_mac).collect();
    }
    if let Some(groups) = fields["security_groups"].as_array() {
        port.groups.clone_from(groups);
    }
    port.revision += 1;
    Ok(id)
}

fn update_router(world: &mut World, id: Uuid, action: Option<&str>, fields: &Value) -> Outcome {
    let (mut routes, given) =
        (world.routers[&id]["routes"].as_array().unwrap().clone(), fields["routes"].as_array().unwrap());
    if action.is_some() && !world.extensions.contains(&"extraroute-atomic") {
        return Err(no_such_path());
    }
    routes.retain(|route| action.is_some() && !given.contains(route));
    routes.extend(given.iter().filter(|_| action != Some("remove_extraroutes")).cloned());
    let interfaces = world.ports.values().filter(|port| port.device == id.to_string());
    let subnets: Vec<_> = interfaces.flat_map(|port| &world.networks[&port.network].subnets).collect();
    let is_connected = |route: &Value| {
        subnets
            .iter()
            .any(|cidr| cidr.contains(&route["nexthop"].as_str().unwrap().parse::<IpAddr>().unwrap()))
    };
    if routes.len() > world.max_routes {
        return Err(fault(409, "OverQuota", "Quota exceeded for resources: ['router_route']."));
    } else if !routes.iter().all(is_connected) {
        return Err(fault(
            400,
            "InvalidRoutes",
            "Invalid format for routes: the nexthop is not connected with router",
        ));
    }
    let router = world.routers.get_mut(&id).unwrap();
    (router["routes"], router["revision_number"]) =
        (routes.into(), json!(router["revision_number"].as_u64().unwrap() + 1));
    Ok(id)
}

fn allocate(world: &mut World, project: &str, fields: &Value) -> Outcome {
    let network = uuid_in(&fields["floating_network_id"]);
    if fields.get("floating_ip_address").is_some() {
        return Err(fault(
            403,
            "PolicyNotAuthorized",
            "(rule:create_floatingip:floating_ip_address) is disallowed by policy",
        ));
    } else if !world.networks.get(&network).is_some_and(|network| network.is_external) {
        return Err(fault(404, "NetworkNotFound", format!("Network {network} could not be found.")));
    }
    let subnet = (0..world.networks[&network].subnets.len())
        .find(|&index| fields["subnet_id"] == json!(world.networks[&network].subnet_id(index)));
    let (id, ip) = (world.new_id(), world.allocate(network)[subnet.unwrap_or_default()]);
    world.floating_ips.insert(
        id,
        FloatingIp { id, project: project.into(), ip, port: None, network, description: String::new() },
    );
    update_floating_ip(world, id, fields).inspect_err(|_| _ = world.floating_ips.remove(&id))
}

fn update_floating_ip(world: &mut World, id: Uuid, fields: &Value) -> Outcome {
    if let Some(port) = fields.get("port_id").map(|port| port.is_string().then(|| uuid_in(port))) {
        if port.is_some() && world.floating_ips.values().any(|other| other.id != id && other.port == port) {
            return Err(fault(
                409,
                "FloatingIPPortAlreadyAssociated",
                "That fixed IP already has a floating IP.",
            ));
        }
        world.disassociate(id);
        world.floating_ips.get_mut(&id).unwrap().port = port;
        world.notify_nova(port);
    }
    if let Some(description) = fields["description"].as_str() {
        world.floating_ips.get_mut(&id).unwrap().description = description.into();
    }
    Ok(id)
}

fn create_group(world: &mut World, fields: &Value) -> Uuid {
    let id = world.new_id();
    world.security_groups.insert(id, json!({"id": id, "name": fields["name"], "description": fields["description"], "security_group_rules": []}));
    for ethertype in ["IPv4", "IPv6"] {
        add_rule(world, json!({"security_group_id": id, "direction": "egress", "ethertype": ethertype}));
    }
    id
}

fn add_rule(world: &mut World, mut rule: Value) {
    rule["id"] = json!(world.new_id());
    let group = world.security_groups.get_mut(&uuid_in(&rule["security_group_id"])).unwrap();
    group["security_group_rules"].as_array_mut().unwrap().push(rule);
}

fn delete_group(world: &mut World, id: Uuid) -> Outcome {
    if world.ports.values().any(|port| port.groups.contains(&json!(id))) {
        return Err(fault(409, "SecurityGroupInUse", format!("Security Group {id} in use.")));
    }
    world.security_groups.remove(&id);
    Ok(id)
}
