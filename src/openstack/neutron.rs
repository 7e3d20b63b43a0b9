//! Neutron's ports, networks and floating IPs, as far as we read them.

use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::StatusCode;
use serde::{Deserialize, Deserializer};
use uuid::Uuid;

use super::access::AddressPair;
use super::client::Cloud;
use super::error::{Error, Service};
use super::lenient::{if_parsable, or_default};
use super::pager::Span;
use super::resource::{Kind, Resource};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Port {
    pub id: Uuid,
    #[serde(rename = "device_id", default, deserialize_with = "if_parsable")]
    pub server: Option<Uuid>,
    pub network_id: Uuid,
    #[serde(rename = "mac_address")]
    pub mac: String,
    pub fixed_ips: Box<[FixedIp]>,
    #[serde(default, deserialize_with = "or_default")]
    pub dns_name: String,
    #[serde(rename = "dns_assignment", default, deserialize_with = "distinct_fqdns")]
    pub fqdns: Box<[String]>,
    /// If this is the parent of a trunk, by segmentation ID.
    #[serde(rename = "trunk_details", default, deserialize_with = "subport_ids")]
    pub subports: Box<[Uuid]>,
    #[serde(default, deserialize_with = "or_default")]
    pub port_security_enabled: bool,
    #[serde(rename = "allowed_address_pairs", default, deserialize_with = "paired_cidrs")]
    pub pairs: Box<[IpNet]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct FixedIp {
    #[serde(rename = "ip_address")]
    pub ip: IpAddr,
    #[serde(default)]
    pub subnet_id: Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct FloatingIp {
    pub id: Uuid,
    #[serde(rename = "floating_ip_address")]
    pub ip: IpAddr,
    #[serde(default, deserialize_with = "if_parsable")]
    pub port_id: Option<Uuid>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Network {
    pub id: Uuid,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub dns_domain: String,
}

/// A floating IP, with what it takes to tell whose it is.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct DescribedFloatingIp {
    #[serde(flatten)]
    pub floating: FloatingIp,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    pub floating_network_id: Uuid,
}

/// A port, with the kind of device that it is attached to.
#[derive(Debug, Deserialize)]
pub struct PortAttachment {
    pub fixed_ips: Vec<FixedIp>,
    #[serde(default, deserialize_with = "or_default")]
    device_owner: String,
}

impl PortAttachment {
    pub fn is_on_server(&self) -> bool {
        ["compute:", "baremetal:", "trunk:"].iter().any(|prefix| self.device_owner.starts_with(prefix))
    }
}

impl Resource for PortAttachment {
    const KIND: Kind = Port::KIND;
    const FIELDS: &'static [&'static str] = &["id", "fixed_ips", "device_owner"];
}

impl Resource for Port {
    const KIND: Kind = Kind::neutron("ports", "port");
    const FIELDS: &'static [&'static str] = &[
        "id",
        "device_id",
        "network_id",
        "mac_address",
        "fixed_ips",
        "dns_name",
        "dns_assignment",
        "trunk_details",
        "port_security_enabled",
        "allowed_address_pairs",
    ];
    const IS_LENIENT: bool = true;
}

impl Resource for FloatingIp {
    const KIND: Kind = Kind::neutron("floatingips", "floating_ip");
    const FIELDS: &'static [&'static str] = &["id", "floating_ip_address", "port_id"];
    const IS_LENIENT: bool = true;
}

impl Resource for DescribedFloatingIp {
    const KIND: Kind = FloatingIp::KIND;
}

impl Resource for Network {
    const KIND: Kind = Kind::neutron("networks", "network");
    const FIELDS: &'static [&'static str] = &["id", "name", "dns_domain"];
    const IS_LENIENT: bool = true;
}

/// A cloud with provider networks only has no floating IP API.
pub(super) fn unless_no_such_api<T>(outcome: Result<T, Error>, nothing: T) -> Result<T, Error> {
    let has_none = |error: &Error| {
        error.fault(Service::Neutron, StatusCode::NOT_FOUND).is_some_and(|fault| fault.kind == "HTTPNotFound")
    };
    outcome.or_else(|error| if has_none(&error) { Ok(nothing) } else { Err(error) })
}

impl Cloud {
    pub async fn floating_ips<R: Resource>(
        &self,
        field: &'static str,
        values: &[impl ToString],
    ) -> Result<Vec<R>, Error> {
        unless_no_such_api(self.find(field, values).await, Vec::new())
    }

    /// `None` if there are more than `limit`.
    pub async fn all_floating_ips(&self, limit: usize) -> Result<Option<Vec<FloatingIp>>, Error> {
        let listing = self.page(Span { after: None, limit: Some(limit) }).await;
        unless_no_such_api(listing.map(|listing| listing.complete.then_some(listing.items)), Some(Vec::new()))
    }

    pub async fn ports_with_address<R: Resource>(&self, ips: &[IpAddr]) -> Result<Vec<R>, Error> {
        self.find("fixed_ips", &ips.iter().map(|ip| format!("ip_address={ip}")).collect::<Vec<_>>()).await
    }

    pub async fn external_networks(&self) -> Result<Vec<Network>, Error> {
        self.find("router:external", &[true]).await
    }

    pub async fn shows_any_port(&self) -> Result<bool, Error> {
        Ok(!self.page::<Port>(Span { after: None, limit: Some(1) }).await?.items.is_empty())
    }
}

fn paired_cidrs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<[IpNet]>, D::Error> {
    let pairs: Vec<AddressPair> = or_default(deserializer)?;
    let cidrs: std::collections::BTreeSet<_> = pairs.iter().filter_map(AddressPair::cidr).collect();
    Ok(cidrs.into_iter().collect())
}

fn distinct_fqdns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<[String]>, D::Error> {
    #[derive(Deserialize)]
    struct Assignment {
        #[serde(default, deserialize_with = "or_default")]
        fqdn: String,
    }

    let assignments: Vec<Assignment> = or_default(deserializer)?;
    let fqdns: std::collections::BTreeSet<_> =
        assignments.into_iter().map(|assignment| assignment.fqdn).collect();
    Ok(fqdns.into_iter().collect())
}

fn subport_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<[Uuid]>, D::Error> {
    #[derive(Default, Deserialize)]
    struct Trunk {
        #[serde(default, deserialize_with = "or_default")]
        sub_ports: Vec<Subport>,
    }
    #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Subport {
        segmentation_id: Option<u64>,
        port_id: Uuid,
    }

    let Trunk { mut sub_ports } = or_default(deserializer)?;
    sub_ports.sort();
    Ok(sub_ports.into_iter().map(|subport| subport.port_id).collect())
}
