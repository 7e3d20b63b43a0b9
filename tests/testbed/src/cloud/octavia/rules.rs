//! What Octavia refuses a load balancer to become.

use std::collections::HashSet;

use serde_json::Value;
use uuid::Uuid;

use super::writes::Outcome;
use crate::cloud::World;
use crate::cloud::nova::uuid_in;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_v6(address: &Value) -> bool {
    text(address).contains(':')
}

pub fn check(world: &World, id: Uuid) -> Outcome<()> {
    let octavia = world.octavia.as_ref().unwrap();
    let balancer = &octavia.records[&id].fields;
    let vips = balancer["additional_vips"].as_array().unwrap().iter().map(|vip| &vip["ip_address"]);
    let vips = vips.filter(|_| octavia.version >= 27);
    let families: Vec<_> = vips.chain([&balancer["vip_address"]]).map(is_v6).collect();
    let (is_ovn, mut taken) = (balancer["provider"] == "ovn", HashSet::new());
    let refuse = |status, why: &str| Err((status, why.to_owned()));
    for record in octavia.records.values().filter(|record| record.balancer == id) {
        let (fields, protocol) = (&record.fields, text(&record.fields["protocol"]));
        let pool = |id: Uuid| text(&octavia.records[&id].fields["protocol"]);
        let is_datagram = |protocol| ["UDP", "SCTP"].contains(&protocol);
        let cidrs = fields["allowed_cidrs"].as_array().map_or(&[][..], Vec::as_slice);
        let unique = match record.kind {
            "listeners" => format!(
                "{} {}",
                if is_datagram(protocol) { protocol } else { "TCP" },
                fields["protocol_port"]
            ),
            "members" => format!("{:?} {} {}", record.pool, fields["address"], fields["protocol_port"]),
            "healthmonitors" => format!("{:?}", record.pool),
            _ => fields["id"].to_string(),
        };
        let suits = |pool: &str| match protocol {
            "UDP" | "SCTP" => pool == protocol,
            _ => pool == "HTTP" || pool.starts_with("PROXY") || (pool, protocol) == ("TCP", "TCP"),
        };
        match record.kind {
            _ if !taken.insert(unique) => {
                return refuse(409, "Another one on this Load Balancer is already using that.");
            }
            "listeners"
                if fields["default_pool_id"].is_string()
                    && !suits(pool(uuid_in(&fields["default_pool_id"]))) =>
            {
                return refuse(400, "The pool protocol is invalid while the listener protocol is another.");
            }
            "listeners" if !cidrs.iter().all(|cidr| families.contains(&is_v6(cidr))) => {
                return refuse(400, "CIDR IP version incompatible with all VIPs");
            }
            "listeners" if !cidrs.is_empty() && balancer.get("vip_sg_ids").is_some() => {
                return refuse(400, "Allowed CIDRs are not allowed when using custom VIP Security Groups.");
            }
            "listeners" if !cidrs.is_empty() && (is_ovn || octavia.version < 12) => {
                return refuse(501, "The provider does not support allowed_cidrs");
            }
            "listeners"
                if fields["default_tls_container_ref"].is_string() != (protocol == "TERMINATED_HTTPS") =>
            {
                return refuse(400, "A certificate goes with TERMINATED_HTTPS.");
            }
            "listeners"
                if fields["insert_headers"].as_object().is_some_and(|it| !it.is_empty())
                    && !protocol.contains("HTTP") =>
            {
                return refuse(400, "insert-headers is not a valid option");
            }
            "l7policies"
                if fields["redirect_pool_id"].is_string()
                    && !octavia.records.contains_key(&uuid_in(&fields["redirect_pool_id"])) =>
            {
                return refuse(409, "Pool is in use by L7 policy");
            }
            "pools" if is_ovn && fields["lb_algorithm"] != "SOURCE_IP_PORT" => {
                return refuse(501, "OVN provider does not support that algorithm");
            }
            "healthmonitors" if is_ovn && !["TCP", "UDP-CONNECT"].contains(&text(&fields["type"])) => {
                return refuse(501, "OVN provider does not support that type of health monitor");
            }
            "healthmonitors"
                if ["UDP-CONNECT", "SCTP"].contains(&text(&fields["type"]))
                    && !is_datagram(pool(record.pool.unwrap())) =>
            {
                return refuse(400, "That type is only supported for UDP and SCTP pools.");
            }
            "healthmonitors" if fields["type"] == "UDP-CONNECT" && fields["delay"].as_u64() < Some(3) => {
                return refuse(400, "The request delay value should be larger than 3");
            }
            _ => {}
        }
    }
    Ok(())
}
