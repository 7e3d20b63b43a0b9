//! Nova's compute API and its metadata service.

use indexmap::IndexMap;
use jiff::Timestamp;
use regex::{Regex, RegexBuilder};
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::exchange::{Request, Response, next_link};
use super::world::{Server, World};

const VERSION_HEADER: &str = "x-openstack-nova-api-version";
const FILTERS: [&str; 10] = [
    "sort_key",
    "sort_dir",
    "name",
    "hostname",
    "changes-since",
    "limit",
    "marker",
    "uuid",
    "status",
    "host",
];

fn fault(status: u16, kind: &str, message: impl Into<String>) -> Response {
    Response::json(status, json!({kind: {"code": status, "message": message.into()}})).costing(12.0)
}

fn not_found(id: &str) -> Response {
    fault(404, "itemNotFound", format!("Instance {id} could not be found."))
}

pub fn internal_error() -> Response {
    fault(
        500,
        "computeFault",
        "Unexpected API Error. Please contact the administrator\n<class 'nova.exception.NovaException'>",
    )
}

pub fn answer(world: &mut World, request: &Request, project: &str) -> Response {
    let version = request.header(VERSION_HEADER).map_or(1, |text| text[2..].parse().unwrap());
    let newest = world.microversion;
    if version > newest {
        let message = format!(
            "Version 2.{version} is not supported by the API. Minimum is 2.1 and maximum is 2.{newest}."
        );
        return fault(406, "computeFault", message);
    }
    let mut nova = Nova { world, request, project, version };
    let response = match (request.method.as_str(), &request.segments()[..]) {
        ("GET", ["v2.1"] | ["v2.1", ""]) => {
            let version = json!({"id": "v2.1", "status": "CURRENT", "version": format!("2.{newest}"), "min_version": "2.1"});
            Response::json(200, json!({"version": version})).costing(4.0)
        }
        ("GET", ["v2.1", "servers"]) => nova.list(false),
        ("GET", ["v2.1", "servers", "detail"]) => nova.list(true),
        ("GET", ["v2.1", "flavors", id]) => match nova.world.flavors.get(*id) {
            Some(name) => Response::json(200, json!({"flavor": {"id": id, "name": name}})).costing(15.0),
            None => fault(404, "itemNotFound", format!("Flavor {id} could not be found.")),
        },
        ("POST", ["v2.1", "servers"]) => nova.create(),
        (method, ["v2.1", "servers", id, rest @ ..]) => nova.one_server(method, id, rest),
        _ => {
            return Response::json(
                404,
                json!({"message": "The resource could not be found.", "code": "404 Not Found", "title": "Not Found"}),
            );
        }
    };
    let date = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&world.now()).unwrap();
    response.header(VERSION_HEADER, format!("2.{version}")).header("date", date)
}

pub fn meta_data(world: &World, id: Uuid) -> Value {
    let server = &world.servers[&id];
    let hostname = [server.hostname.as_str(), &world.dhcp_domain].join(".");
    json!({
        "uuid": id, "name": server.name, "hostname": hostname.strip_suffix('.').unwrap_or(&hostname),
        "availability_zone": server.zone, "project_id": server.project, "launch_index": 0, "devices": [],
    })
}

struct Nova<'a> {
    world: &'a mut World,
    request: &'a Request,
    project: &'a str,
    version: u16,
}

/// `addresses` is kept out of a `Value`, which would sort its keys.
#[derive(Serialize)]
struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    addresses: Option<IndexMap<String, Vec<Value>>>,
    #[serde(flatten)]
    rest: Value,
}

impl Nova<'_> {
    fn one_server(&mut self, method: &str, text: &str, rest: &[&str]) -> Response {
        let id = text.parse::<uuid::fmt::Hyphenated>().map(Uuid::from).unwrap_or_default();
        let shows_deleted = rest == ["os-instance-actions"] && self.version >= 21;
        let visible = |server: &&Server| {
            server.project == self.project && (server.status != "DELETED" || shows_deleted)
        };
        let Some(server) = self.world.servers.get(&id).filter(visible) else { return not_found(text) };
        let body = &self.request.body;
        match (method, rest) {
            ("GET", []) if server.in_down_cell && self.version >= 69 => {
                let stub = json!({"id": id, "status": "UNKNOWN", "flavor": self.flavor(server), "OS-EXT-AZ:availability_zone": "UNKNOWN"});
                return Response::json(200, json!({"server": stub})).costing(100.0);
            }
            _ if server.in_down_cell => return internal_error(),
            ("GET", []) => {
                return Response::json(200, IndexMap::from([("server", self.record(server))])).costing(100.0);
            }
            ("GET", ["os-instance-actions"]) => {
                let actions: Vec<_> = server
                    .actions
                    .iter()
                    .rev()
                    .map(|action| json!({"action": action, "instance_uuid": id}))
                    .collect();
                return Response::json(200, json!({"instanceActions": actions})).costing(30.0);
            }
            ("DELETE", []) => self.world.delete(id),
            ("PUT", []) => {
                self.world.update(id, |server| server.name = body["server"]["name"].as_str().unwrap().into())
            }
            ("POST", ["action"]) if body.get("os-stop").is_some() => self.world.set_status(id, "SHUTOFF"),
            ("POST", ["os-interface"]) => {
                let port = self.world.add_port(uuid_in(&body["interfaceAttachment"]["net_id"]));
                self.world.attach(id, port);
            }
            _ => panic!("the simulated Nova lacks {method} {rest:?}"),
        }
        Response::json(200, json!({}))
    }

    fn create(&mut self) -> Response {
        let wanted = &self.request.body["server"];
        let mut port =
            |nic: &Value| nic.get("port").map_or_else(|| self.world.add_port(uuid_in(&nic["uuid"])), uuid_in);
        let ports: Vec<_> = wanted["networks"].as_array().into_iter().flatten().map(&mut port).collect();
        let id = self.world.boot_with(wanted["name"].as_str().unwrap(), wanted["hostname"].as_str(), &ports);
        Response::json(202, json!({"server": {"id": id}}))
    }

    fn list(&self, detailed: bool) -> Response {
        let request = self.request;
        if self.version >= 75 && request.query.iter().any(|(key, _)| !FILTERS.contains(&key.as_str())) {
            return fault(
                400,
                "badRequest",
                "Invalid input for query parameters. Additional properties are not allowed",
            );
        }
        let (Ok(name), Ok(hostname)) = (
            pattern(request.param("name")),
            pattern(request.param("hostname").filter(|_| self.version >= 90)),
        ) else {
            return fault(400, "badRequest", "Invalid input for query parameters name.");
        };
        let since = request.param("changes-since").map(|text| text.parse::<Timestamp>().unwrap());
        let marked = match request.param("marker") {
            Some(marker) => {
                match marker.parse().ok().and_then(|id: Uuid| self.world.servers.get_index_of(&id)) {
                    None => return fault(400, "badRequest", format!("marker [{marker}] not found")),
                    position => position,
                }
            }
            None => None,
        };
        let all = &self.world.servers;
        let following: Box<dyn Iterator<Item = &Server>> = match request.param("sort_dir") {
            Some("asc") => Box::new(all[marked.map_or(0, |position| position + 1)..].values()),
            _ => Box::new(all[..marked.unwrap_or(all.len())].values().rev()),
        };
        let limit =
            request.param("limit").map_or(usize::MAX, |text| text.parse().unwrap()).min(self.world.max_limit);
        let shows_stubs = self.version >= 69 && request.query.is_empty();
        let listed = |server: &&Server| {
            server.project == self.project
                && (!server.in_down_cell || shows_stubs)
                && since.map_or(!server.status.ends_with("DELETED"), |since| server.updated >= since)
                && name.as_ref().is_none_or(|name| name.is_match(&server.name))
                && hostname.as_ref().is_none_or(|hostname| hostname.is_match(&server.hostname))
        };
        let page: Vec<_> = following.filter(listed).take(limit).collect();

        let item = |server: &&Server| match (server.in_down_cell, detailed) {
            (true, _) => Record { addresses: None, rest: json!({"id": server.id, "status": "UNKNOWN"}) },
            (_, true) => self.record(server),
            _ => Record {
                addresses: None,
                rest: json!({"id": server.id, "name": server.name, "links": links(server)}),
            },
        };
        #[derive(Serialize)]
        struct Page {
            servers: Vec<Record>,
            #[serde(skip_serializing_if = "Option::is_none")]
            servers_links: Option<Value>,
        }
        let servers_links =
            page.last().filter(|_| page.len() == limit).map(|last| next_link(request, last.id));
        let count = page.len() as f64;
        let cost = match self.version {
            _ if !detailed => 20.0 + 0.9 * count,
            _ if page.is_empty() => 35.0,
            ..47 => 115.0 + 4.6 * count,
            47..96 => 115.0 + 6.0 * count,
            96.. => 115.0 + 7.8 * count,
        };
        Response::json(200, Page { servers: page.iter().map(item).collect(), servers_links }).costing(cost)
    }

    fn flavor(&self, server: &Server) -> Value {
        let (id, name) = &server.flavor;
        if self.version < 47 {
            return json!({"id": id, "links": []});
        }
        json!({"original_name": name, "vcpus": 1, "ram": 128, "disk": 1, "ephemeral": 0, "swap": 0, "extra_specs": {}})
    }

    fn record(&self, server: &Server) -> Record {
        let address = |(ip, kind, mac): &(std::net::IpAddr, &str, String)| json!({"version": if ip.is_ipv4() { 4 } else { 6 }, "addr": ip, "OS-EXT-IPS:type": kind, "OS-EXT-IPS-MAC:mac_addr": mac});
        let addresses = server
            .address_cache
            .iter()
            .map(|(network, entries)| (network.clone(), entries.iter().map(address).collect()));
        let host: String = server.zone.bytes().cycle().take(28).map(|byte| format!("{byte:02x}")).collect();
        let mut rest = json!({
            "id": server.id, "name": server.name, "status": server.status, "tenant_id": server.project,
            "user_id": super::keystone::USER_ID, "hostId": host, "flavor": self.flavor(server), "metadata": server.metadata,
            "accessIPv4": server.access_ipv4, "accessIPv6": "", "created": "2026-01-02T16:22:22Z", "updated": server.updated,
            "image": {"id": Uuid::max(), "links": links(server)}, "links": links(server), "progress": 0, "config_drive": "",
            "key_name": null, "security_groups": [{"name": "default"}], "OS-DCF:diskConfig": "MANUAL",
            "OS-EXT-AZ:availability_zone": server.zone, "OS-EXT-STS:task_state": null, "OS-EXT-STS:power_state": 1,
            "OS-EXT-STS:vm_state": server.status.to_lowercase(), "OS-SRV-USG:launched_at": "2026-01-02T16:22:24.000000",
            "OS-SRV-USG:terminated_at": null, "os-extended-volumes:volumes_attached": [],
        });
        if self.version >= 90 {
            rest["OS-EXT-SRV-ATTR:hostname"] = json!(server.hostname);
        }
        server.oddities.iter().for_each(|(field, value)| rest[field] = value.clone());
        Record { addresses: (!server.oddities.contains_key("addresses")).then(|| addresses.collect()), rest }
    }
}

fn links(server: &Server) -> Value {
    json!(
        ["self", "bookmark"].map(
            |rel| json!({"rel": rel, "href": format!("http://backend.invalid/v2.1/servers/{}", server.id)})
        )
    )
}

pub fn uuid_in(value: &Value) -> Uuid {
    value.as_str().unwrap_or_else(|| panic!("{value} is no ID")).parse().unwrap()
}

/// As on MySQL, case is ignored, and Nova makes `|` literal.
fn pattern(text: Option<&str>) -> Result<Option<Regex>, regex::Error> {
    text.map(|text| RegexBuilder::new(&text.replace('|', r"\|")).case_insensitive(true).build()).transpose()
}
