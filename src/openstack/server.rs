//! A server, as far as we read it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use uuid::Uuid;

use super::lenient::{if_parsable, or_default};

/// `name` and `addresses` are required: a record without them is a stub, not a server with none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Server {
    pub id: Uuid,
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(rename = "OS-EXT-SRV-ATTR:hostname")]
    pub hostname: Option<String>,
    pub status: String,
    #[serde(rename = "OS-EXT-AZ:availability_zone", default, deserialize_with = "or_default")]
    pub zone: String,
    #[serde(rename = "hostId", default, deserialize_with = "or_default")]
    pub host_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub flavor: Flavor,
    #[serde(rename = "accessIPv4", default, deserialize_with = "if_parsable")]
    pub access_ipv4: Option<IpAddr>,
    #[serde(rename = "accessIPv6", default, deserialize_with = "if_parsable")]
    pub access_ipv6: Option<IpAddr>,
    /// Nova's cache of the addresses, in the order in which the networks were attached.
    #[serde(deserialize_with = "in_attachment_order")]
    pub addresses: Vec<CachedAddress>,
    #[serde(default, deserialize_with = "text_values")]
    pub metadata: Vec<(String, String)>,
}

/// A server's record has the ID up to microversion 2.46, and the name after.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Flavor {
    pub id: Option<String>,
    #[serde(rename = "original_name")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedAddress {
    pub network: String,
    pub mac: String,
    pub ip: IpAddr,
    pub floating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    Off,
    /// `ERROR`, `RESIZE` and the like are shown for running and stopped servers alike.
    Unclear,
}

impl Server {
    pub fn power(&self) -> Power {
        match self.status.as_str() {
            "ACTIVE" => Power::Running,
            "SHUTOFF" | "SHELVED" | "SHELVED_OFFLOADED" | "SUSPENDED" | "PAUSED" | "SOFT_DELETED" => {
                Power::Off
            }
            _ => Power::Unclear,
        }
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

fn in_attachment_order<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<CachedAddress>, D::Error> {
    #[derive(Deserialize)]
    struct Entry {
        addr: IpAddr,
        #[serde(rename = "OS-EXT-IPS:type", default, deserialize_with = "or_default")]
        kind: String,
        #[serde(rename = "OS-EXT-IPS-MAC:mac_addr", default, deserialize_with = "or_default")]
        mac: String,
    }

    let networks: IndexMap<String, Vec<Entry>> = or_default(deserializer)?;
    let mut addresses = Vec::with_capacity(networks.values().map(Vec::len).sum());
    for (network, entries) in networks {
        addresses.extend(entries.into_iter().map(|entry| CachedAddress {
            network: network.clone(),
            mac: entry.mac,
            ip: entry.addr,
            floating: entry.kind == "floating",
        }));
    }
    Ok(addresses)
}

fn text_values<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, String)>, D::Error> {
    let values: BTreeMap<String, serde_json::Value> = or_default(deserializer)?;
    Ok(values.into_iter().filter_map(|(key, value)| Some((key, value.as_str()?.to_owned()))).collect())
}
