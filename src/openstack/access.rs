//! What a port lets through: its address pairs and security groups.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::client::Cloud;
use super::error::Error;
use super::lenient::{if_parsable, or_default};
use super::neutron::{FixedIp, Port, unless_no_such_api};
use super::resource::{Kind, Resource};
use super::write::Write;
use crate::backoff::Backoff;

const EDIT_ATTEMPTS: usize = 6;

/// A port, with what it takes to change it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct PortAccess {
    pub id: Uuid,
    pub fixed_ips: Vec<FixedIp>,
    pub revision_number: Option<u64>,
    #[serde(default, deserialize_with = "or_default")]
    pub port_security_enabled: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub allowed_address_pairs: Vec<AddressPair>,
    #[serde(default, deserialize_with = "or_default")]
    pub security_groups: Vec<Uuid>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
}

/// Kept as text, since those that are not ours are written back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressPair {
    pub ip_address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac_address: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct SecurityGroup {
    pub id: Uuid,
    pub name: String,
    pub security_group_rules: Vec<SecurityGroupRule>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SecurityGroupRule {
    pub id: Uuid,
    pub direction: String,
    pub ethertype: String,
    pub protocol: Option<String>,
    pub port_range_min: Option<u16>,
    pub port_range_max: Option<u16>,
    pub remote_ip_prefix: Option<String>,
    #[serde(default, deserialize_with = "if_parsable")]
    pub remote_group_id: Option<Uuid>,
    #[serde(default, deserialize_with = "if_parsable")]
    pub remote_address_group_id: Option<Uuid>,
}

impl Resource for PortAccess {
    const KIND: Kind = Port::KIND;
    const FIELDS: &'static [&'static str] = &[
        "id",
        "fixed_ips",
        "revision_number",
        "port_security_enabled",
        "allowed_address_pairs",
        "security_groups",
        "tags",
    ];
}

impl Resource for SecurityGroup {
    const KIND: Kind = Kind::neutron("security-groups", "security_group");
}

impl Resource for SecurityGroupRule {
    const KIND: Kind = Kind::neutron("security-group-rules", "security_group_rule");
}

impl AddressPair {
    pub fn cidr(&self) -> Option<IpNet> {
        self.ip_address.parse().ok()
    }
}

impl SecurityGroupRule {
    /// Whether it admits TCP to `port` from every address of `source`, whose ports have `source_groups`.
    pub fn admits_tcp(&self, port: u16, source: IpNet, source_groups: &[Uuid]) -> bool {
        let ethertype = if source.addr().is_ipv4() { "IPv4" } else { "IPv6" };
        let is_tcp = |protocol: &String| ["tcp", "6", "0", "any"].contains(&protocol.to_lowercase().as_str());
        let has_source = |prefix: &String| prefix.parse().is_ok_and(|prefix: IpNet| prefix.contains(&source));
        self.direction == "ingress"
            && self.ethertype == ethertype
            && self.protocol.as_ref().is_none_or(is_tcp)
            && (self.port_range_min.unwrap_or(0)..=self.port_range_max.unwrap_or(u16::MAX)).contains(&port)
            && self.remote_ip_prefix.as_ref().is_none_or(has_source)
            && self.remote_group_id.is_none_or(|group| source_groups.contains(&group))
            && self.remote_address_group_id.is_none()
    }
}

impl PortAccess {
    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.fixed_ips.iter().any(|fixed| fixed.ip == ip)
    }

    pub fn has_pair(&self, cidr: IpNet) -> bool {
        self.allowed_address_pairs.iter().any(|pair| pair.cidr() == Some(cidr))
    }
}

impl Write {
    pub fn port_tag(port: Uuid, tag: &str, is_wanted: bool) -> Self {
        let (method, verb) =
            if is_wanted { (Method::PUT, "tag_create") } else { (Method::DELETE, "tag_delete") };
        let mut request = Port::KIND.request(verb, Some(port));
        request.path.extend(["tags".into(), tag.into()]);
        Self::new(method, request, None)
    }
}

impl Cloud {
    /// Writes the fields that `edit` gives, if any, and loses no other writer's change. A port that is
    /// gone needs no edit.
    pub async fn edit_port(
        &self,
        mut port: PortAccess,
        edit: impl Fn(&PortAccess) -> Option<Value>,
    ) -> Result<(), Error> {
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
        let mut attempts = 0;
        while let Some(fields) = edit(&port) {
            attempts += 1;
            match self.write(&Write::update::<Port>(port.id, fields).guarded(port.revision_number)).await {
                Err(error)
                    if attempts < EDIT_ATTEMPTS
                        && (error.is_overtaken() || error.is_about_something_gone()) =>
                {
                    tokio::time::sleep(backoff.next_wait()).await;
                    let Some(newer) = self.show(port.id).await? else { break };
                    port = newer;
                }
                outcome => return outcome,
            }
        }
        Ok(())
    }

    pub async fn security_groups_named(&self, names: &[String]) -> Result<Vec<SecurityGroup>, Error> {
        let mut groups: Vec<SecurityGroup> = unless_no_such_api(self.find("name", names).await, Vec::new())?;
        groups.retain(|group| names.contains(&group.name));
        groups.sort_by_key(|group| group.id);
        Ok(groups)
    }
}
