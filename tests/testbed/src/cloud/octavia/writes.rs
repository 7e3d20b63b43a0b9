//! Octavia's creates, updates and deletes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Instant;

use serde_json::{Value, json};
use uuid::Uuid;

use super::{Record, rules, to_singular};
use crate::cloud::nova::uuid_in;
use crate::cloud::{Request, World};

pub type Outcome<T> = Result<T, (u16, String)>;

pub struct Call<'a> {
    pub world: &'a mut World,
    pub project: &'a str,
    pub kind: &'static str,
    pub pool: Option<Uuid>,
    pub id: Option<Uuid>,
}

fn merge(into: &mut Value, from: &Value) {
    from.as_object().unwrap().iter().for_each(|(key, value)| into[key] = value.clone());
}

fn defaults(kind: &str) -> Value {
    match kind {
        "loadbalancers" => {
            json!({"description": "", "provider": "amphora", "flavor_id": null, "availability_zone": null})
        }
        "listeners" => json!({
            "connection_limit": -1, "default_pool_id": null, "insert_headers": {}, "default_tls_container_ref": null, "allowed_cidrs": null,
            "timeout_client_data": 50000, "timeout_member_connect": 5000, "timeout_member_data": 50000, "timeout_tcp_inspect": 0,
        }),
        "l7policies" => json!({}),
        "pools" => json!({"session_persistence": null}),
        "members" => {
            json!({"subnet_id": null, "monitor_port": null, "monitor_address": null, "weight": 1, "admin_state_up": true, "backup": false})
        }
        _ => json!({"max_retries_down": 3, "http_method": null, "url_path": null, "expected_codes": null}),
    }
}

impl Call<'_> {
    /// Returns what the answer shows.
    pub fn write(mut self, request: &Request) -> Outcome<Option<Uuid>> {
        let fields = &request.body[to_singular(self.kind)];
        let delays = self.world.octavia().delays;
        if (self.kind, self.id) == ("loadbalancers", None) {
            let id = self.create_balancer(fields)?;
            let octavia = self.world.octavia();
            let end = if octavia.failing_builds > 0 { "ERROR" } else { "ACTIVE" };
            octavia.failing_builds = octavia.failing_builds.saturating_sub(1);
            let delay =
                if fields["listeners"].is_array() { delays.populated_create } else { delays.bare_create };
            return self.commit(id, "PENDING_CREATE", (Instant::now() + delay, end)).map(|()| Some(id));
        }
        let named = ["loadbalancer_id", "pool_id", "listener_id"]
            .into_iter()
            .find_map(|key| fields[key].as_str()?.parse().ok());
        let known = self.id.or(self.pool).or(named).unwrap();
        let balancer = self
            .world
            .octavia()
            .records
            .get(&known)
            .ok_or((404, format!("Resource {known} not found.")))?
            .balancer;
        let is_its_end = (request.method.as_str(), self.kind) == ("DELETE", "loadbalancers");
        let status = self.world.octavia().records[&balancer].fields["provisioning_status"].clone();
        if status != "ACTIVE" && !(is_its_end && status == "ERROR") {
            return Err((409, format!("Load Balancer {balancer} is immutable and cannot be updated.")));
        }
        let records = &self.world.octavia().records;
        if let Some(pool) = records[&known].pool.or(self.id.is_none().then_some(known))
            && records[&pool].fields["provisioning_status"] == "ERROR"
        {
            return Err((409, format!("Pool {pool} is immutable and cannot be updated.")));
        }
        let shown = match (request.method.as_str(), self.id) {
            _ if is_its_end => {
                let has_parts = self
                    .world
                    .octavia()
                    .records
                    .values()
                    .filter(|record| record.balancer == balancer)
                    .count()
                    > 1;
                if has_parts && request.param("cascade") != Some("true") {
                    return Err((400, format!("Cannot delete Load Balancer {balancer} - it has children")));
                }
                return self
                    .commit(balancer, "PENDING_DELETE", (Instant::now() + delays.delete, "DELETED"))
                    .map(|()| None);
            }
            ("DELETE", Some(id)) => self.delete(id),
            ("PUT", Some(id)) => {
                let record = &mut self.world.octavia().records[&id].fields;
                merge(record, fields);
                record["provisioning_status"] = json!("ACTIVE");
                Some(id)
            }
            ("PUT", None) => self.update_members(balancer, request),
            _ => Some(self.add(
                self.kind,
                balancer,
                self.pool.or(named.filter(|_| self.kind == "healthmonitors")),
                fields,
            )),
        };
        self.commit(balancer, "PENDING_UPDATE", (Instant::now() + delays.update, "ACTIVE")).map(|()| shown)
    }

    fn commit(&mut self, balancer: Uuid, status: &str, settles: (Instant, &'static str)) -> Outcome<()> {
        rules::check(self.world, balancer)?;
        let record = &mut self.world.octavia().records[&balancer];
        (record.fields["provisioning_status"], record.settles) = (json!(status), Some(settles));
        Ok(())
    }

    fn create_balancer(&mut self, given: &Value) -> Outcome<Uuid> {
        let subnet = |id: &Value| {
            let found = self.world.subnets().find(|(subnet, ..)| json!(subnet) == *id);
            found.map(|(_, cidr, network)| (cidr, network.id)).ok_or((400, format!("Subnet {id} not found.")))
        };
        let main = given.get("vip_subnet_id").map(subnet).transpose()?;
        let further =
            given["additional_vips"].as_array().into_iter().flatten().map(|vip| subnet(&vip["subnet_id"]));
        let further: Vec<_> = further.collect::<Outcome<_>>()?;
        let id = self.world.new_id();
        let port = match given.get("vip_port_id") {
            Some(port) => uuid_in(port),
            None => {
                let port = self
                    .world
                    .add_port(main.map_or_else(|| uuid_in(&given["vip_network_id"]), |(_, network)| network));
                self.world.ports.get_mut(&port).unwrap().device = format!("lb-{id}");
                port
            }
        };
        let port = self.world.ports[&port].clone();
        let network = &self.world.networks[&port.network];
        let within = |cidr: ipnet::IpNet| *port.ips.iter().find(|ip| cidr.contains(*ip)).unwrap();
        let asked = given["vip_address"].as_str().map(|ip| ip.parse().unwrap());
        let ip: IpAddr = asked.or(main.map(|(cidr, _)| within(cidr))).unwrap_or(port.ips[0]);
        let (network_id, subnet_id) = (network.id, network.subnet_of(ip));
        let mut further: Vec<_> = further.into_iter().map(
            |(cidr, _)| json!({"ip_address": within(cidr), "subnet_id": network.subnet_of(within(cidr)), "port_id": port.id}),
        ).collect();
        for vip in further.iter_mut().filter(|_| given["provider"] == "ovn") {
            let own = self.world.add_port(network_id);
            let own = self.world.ports.get_mut(&own).unwrap();
            (own.device, own.ips) =
                (format!("lb-{id}"), vec![vip["ip_address"].as_str().unwrap().parse().unwrap()]);
            vip["port_id"] = json!(own.id);
        }
        let mut fields = given.clone();
        merge(
            &mut fields,
            &json!({
                "id": id, "vip_address": ip, "vip_port_id": port.id, "vip_network_id": network_id, "vip_subnet_id": subnet_id,
                "additional_vips": further, "created_at": self.world.now().strftime("%FT%T").to_string(),
            }),
        );
        self.add("loadbalancers", id, None, &fields);
        for listener in given["listeners"].as_array().into_iter().flatten() {
            let (mut listener, nested) = (listener.clone(), &listener["default_pool"]);
            let pool = self.add("pools", id, None, nested);
            nested["members"]
                .as_array()
                .into_iter()
                .flatten()
                .for_each(|member| _ = self.add("members", id, Some(pool), member));
            nested.get("healthmonitor").map(|monitor| self.add("healthmonitors", id, Some(pool), monitor));
            listener["default_pool_id"] = json!(pool);
            self.add("listeners", id, None, &listener);
        }
        Ok(id)
    }

    fn add(&mut self, kind: &'static str, balancer: Uuid, pool: Option<Uuid>, given: &Value) -> Uuid {
        let mut fields = json!({"id": self.world.new_id(), "name": "", "tags": [], "project_id": self.project, "provisioning_status": "ACTIVE"});
        merge(&mut fields, &defaults(kind));
        merge(&mut fields, given);
        fields.as_object_mut().unwrap().retain(|key, _| {
            !["listeners", "default_pool", "members", "healthmonitor"].contains(&key.as_str())
        });
        let (id, records) = (uuid_in(&fields["id"]), &mut self.world.octavia().records);
        if let Some(listener) = given.get("listener_id").filter(|_| kind == "pools") {
            records[&uuid_in(listener)].fields["default_pool_id"] = json!(id);
        }
        records.insert(id, Record { kind, balancer, pool, fields, settles: None });
        id
    }

    fn update_members(&mut self, balancer: Uuid, request: &Request) -> Option<Uuid> {
        let members = request.body["members"].as_array().unwrap();
        let pool = self.pool;
        let key = |member: &Value| format!("{} {}", member["address"], member["protocol_port"]);
        let old =
            self.world.octavia().records.extract_if(.., |_, it| it.kind == "members" && it.pool == pool);
        let mut old: HashMap<_, _> = old.map(|(_, it)| (key(&it.fields), it.fields)).collect();
        for member in members {
            let mut fields = old.remove(&key(member)).unwrap_or(json!({}));
            let subnet = fields["subnet_id"].take();
            merge(&mut fields, &defaults("members"));
            fields["subnet_id"] = subnet;
            merge(&mut fields, member);
            fields["provisioning_status"] = json!("ACTIVE");
            self.add("members", balancer, pool, &fields);
        }
        if request.param("additive_only") == Some("true") && self.world.octavia().version >= 11 {
            old.values().for_each(|fields| _ = self.add("members", balancer, pool, fields));
        }
        None
    }

    fn delete(&mut self, id: Uuid) -> Option<Uuid> {
        let records = &mut self.world.octavia().records;
        records.retain(|other, record| {
            *other != id
                && record.pool != Some(id)
                && !(record.kind == "l7policies" && record.fields["listener_id"] == json!(id))
        });
        let fronts = records.values_mut().filter(|record| record.fields["default_pool_id"] == json!(id));
        fronts.for_each(|listener| listener.fields["default_pool_id"] = Value::Null);
        None
    }
}
