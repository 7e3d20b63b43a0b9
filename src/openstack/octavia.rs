//! What we ask of Octavia, and its resources as far as we read them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::client::{Cloud, Request};
use super::error::{Error, Service};
use super::lenient::{if_parsable, or_default};
use super::resource::{Kind, Resource, list_of};
use super::write::Write;

/// Octavia's default `max_request_body_size`.
pub const DEFAULT_MAX_REQUEST_BYTES: usize = 112 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct LoadBalancer {
    pub id: Uuid,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    pub project_id: Option<String>,
    pub provisioning_status: Status,
    #[serde(default, deserialize_with = "or_default")]
    pub provider: String,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
    #[serde(default, deserialize_with = "if_parsable")]
    pub vip_address: Option<IpAddr>,
    #[serde(default, deserialize_with = "if_parsable")]
    pub vip_port_id: Option<Uuid>,
    #[serde(default, deserialize_with = "if_parsable")]
    pub vip_subnet_id: Option<Uuid>,
    #[serde(default, deserialize_with = "if_parsable")]
    pub vip_network_id: Option<Uuid>,
    #[serde(default, deserialize_with = "or_default")]
    pub additional_vips: Vec<Vip>,
    /// With any, its listeners can have no `allowed_cidrs`.
    #[serde(default, deserialize_with = "or_default")]
    pub vip_sg_ids: Vec<Uuid>,
    #[serde(default, deserialize_with = "if_parsable")]
    pub flavor_id: Option<Uuid>,
    pub availability_zone: Option<String>,
    pub created_at: Option<String>,
    /// A change to any of its parts moves it.
    pub updated_at: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Vip {
    pub subnet_id: Option<Uuid>,
    #[serde(default, deserialize_with = "if_parsable")]
    pub ip_address: Option<IpAddr>,
    /// With ovn, each address has a port of its own.
    #[serde(default, deserialize_with = "if_parsable")]
    pub port_id: Option<Uuid>,
}

/// The load balancers that a part says it belongs to.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Parents {
    #[serde(default, deserialize_with = "or_default")]
    loadbalancers: Vec<Reference>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Reference {
    pub id: Uuid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    #[default]
    Active,
    Error,
    Deleted,
    PendingCreate,
    PendingDelete,
    #[serde(other)]
    PendingUpdate,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Listener {
    pub id: Uuid,
    pub protocol: String,
    pub protocol_port: u16,
    pub provisioning_status: Status,
    #[serde(default, deserialize_with = "or_default")]
    pub l7policies: Vec<Reference>,
    #[serde(default, deserialize_with = "or_default")]
    pub sni_container_refs: Vec<String>,
    pub client_ca_tls_container_ref: Option<String>,
    #[serde(flatten)]
    pub parents: Parents,
    #[serde(flatten)]
    pub settings: ListenerSettings,
}

/// Each `Settings` holds the fields that an update can change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ListenerSettings {
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
    pub default_pool_id: Option<Uuid>,
    pub connection_limit: Option<i32>,
    #[serde(default, deserialize_with = "or_default")]
    pub insert_headers: BTreeMap<String, Value>,
    pub default_tls_container_ref: Option<String>,
    pub timeout_client_data: Option<u32>,
    pub timeout_member_connect: Option<u32>,
    pub timeout_member_data: Option<u32>,
    pub timeout_tcp_inspect: Option<u32>,
    /// If empty, anyone.
    #[serde(default, deserialize_with = "or_default")]
    pub allowed_cidrs: BTreeSet<IpNet>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Pool {
    pub id: Uuid,
    pub protocol: String,
    pub provisioning_status: Status,
    #[serde(default, deserialize_with = "if_parsable")]
    pub healthmonitor_id: Option<Uuid>,
    pub tls_container_ref: Option<String>,
    pub ca_tls_container_ref: Option<String>,
    #[serde(flatten)]
    pub parents: Parents,
    #[serde(flatten)]
    pub settings: PoolSettings,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PoolSettings {
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub lb_algorithm: String,
    pub session_persistence: Option<Persistence>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Persistence {
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Monitor {
    pub id: Uuid,
    #[serde(rename = "type")]
    pub kind: String,
    pub provisioning_status: Status,
    #[serde(flatten)]
    pub settings: MonitorSettings,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MonitorSettings {
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub delay: Option<u32>,
    pub timeout: Option<u32>,
    pub max_retries: Option<u32>,
    pub max_retries_down: Option<u32>,
    pub http_method: Option<String>,
    pub url_path: Option<String>,
    pub expected_codes: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Member {
    pub id: Uuid,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub address: IpAddr,
    pub protocol_port: u16,
    pub monitor_port: Option<u16>,
    #[serde(default, deserialize_with = "if_parsable")]
    pub subnet_id: Option<Uuid>,
    pub provisioning_status: Status,
    #[serde(flatten)]
    pub tuning: MemberTuning,
}

/// What is set only by hand, as to drain a member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberTuning {
    weight: Option<u16>,
    admin_state_up: Option<bool>,
    backup: Option<bool>,
    monitor_address: Option<String>,
}

impl MemberTuning {
    /// What a batch update gives each member for which it is silent.
    pub const USUAL: Self =
        Self { weight: Some(1), admin_state_up: Some(true), backup: Some(false), monitor_address: None };
}

impl Resource for LoadBalancer {
    const KIND: Kind = Kind::octavia("loadbalancers", "loadbalancer");
}

impl Resource for Listener {
    const KIND: Kind = Kind::octavia("listeners", "loadbalancer_listener");
}

#[derive(Debug, Deserialize)]
pub struct L7Policy {
    pub id: Uuid,
    pub redirect_pool_id: Option<Uuid>,
}

impl Resource for L7Policy {
    const KIND: Kind = Kind::octavia("l7policies", "loadbalancer_l7policy");
}

impl Resource for Pool {
    const KIND: Kind = Kind::octavia("pools", "loadbalancer_pool");
}

impl Resource for Monitor {
    const KIND: Kind = Kind::octavia("healthmonitors", "loadbalancer_healthmonitor");
}

impl Resource for Member {
    const KIND: Kind = Kind::octavia("members", "loadbalancer_member");
}

/// A part of a load balancer that is updated by its settings.
pub trait Part: Resource {
    type Settings: Serialize;

    fn state(&self) -> (Uuid, Status, &Self::Settings);
}

macro_rules! parts {
    ($($part:ty: $settings:ty),*) => {$(
        impl Part for $part {
            type Settings = $settings;

            fn state(&self) -> (Uuid, Status, &$settings) {
                (self.id, self.provisioning_status, &self.settings)
            }
        }
    )*};
}

parts!(Listener: ListenerSettings, Pool: PoolSettings, Monitor: MonitorSettings);

impl Status {
    /// Meanwhile, Octavia refuses every write to the load balancer and its parts.
    pub fn is_pending(self) -> bool {
        matches!(self, Self::PendingCreate | Self::PendingUpdate | Self::PendingDelete)
    }
}

impl Parents {
    pub(super) fn are(&self, balancer: Uuid) -> bool {
        self.loadbalancers.iter().all(|parent| parent.id == balancer)
    }

    pub(super) fn are_named(&self) -> bool {
        !self.loadbalancers.is_empty()
    }
}

impl LoadBalancer {
    /// The port of its IPv4 address, which is where a floating IP goes.
    pub fn floating_port(&self) -> Option<Uuid> {
        let further = self.additional_vips.iter().find(|vip| vip.ip_address.is_some_and(|ip| ip.is_ipv4()));
        further
            .filter(|_| self.vip_address.is_some_and(|ip| ip.is_ipv6()))
            .and_then(|vip| vip.port_id)
            .or(self.vip_port_id)
    }

    /// Each address with its subnet, the main one first.
    pub fn vips(&self) -> impl Iterator<Item = (IpAddr, Option<Uuid>)> {
        let further = self.additional_vips.iter().map(|vip| (vip.ip_address, vip.subnet_id));
        [(self.vip_address, self.vip_subnet_id)]
            .into_iter()
            .chain(further)
            .filter_map(|(ip, subnet)| Some((ip?, subnet)))
    }
}

fn in_pool(pool: Uuid, mut request: Request) -> Request {
    request.path.splice(0..0, [Pool::KIND.collection.into(), pool.to_string()]);
    request
}

impl Write {
    /// For a write of one member.
    pub fn in_pool(self, pool: Uuid) -> Self {
        Self(in_pool(pool, self.0))
    }

    pub fn replace_members(pool: Uuid, members: &[Value]) -> Self {
        let request =
            Request::new(Service::Octavia, "loadbalancer_members_update", &[Member::KIND.collection]);
        Self::new(Method::PUT, request, Some(json!({"members": members}))).in_pool(pool)
    }

    /// Creates or updates `members`, and deletes none. Needs API 2.11.
    pub fn upsert_members(pool: Uuid, members: &[Value]) -> Self {
        Self(Self::replace_members(pool, members).0.with("additive_only", true))
    }

    /// For the deletion of a load balancer: with all its parts.
    pub fn cascading(self) -> Self {
        Self(self.0.with("cascade", true))
    }
}

impl Cloud {
    /// The minor part of the newest version of the API.
    pub async fn octavia_version(&self) -> Result<u16, Error> {
        #[derive(Deserialize)]
        struct Body {
            versions: Vec<Version>,
        }
        #[derive(Deserialize)]
        struct Version {
            id: String,
        }
        let reply = self.call::<Body>(&Request::new(Service::Octavia, "version_list", &[])).await?;
        let minors = reply
            .body
            .versions
            .into_iter()
            .filter_map(|version| version.id.strip_prefix("v2.")?.parse().ok());
        minors.max().ok_or_else(|| Error::malformed(Service::Octavia, "it lists no version 2"))
    }

    pub async fn octavia_providers(&self) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Body {
            providers: Vec<Provider>,
        }
        #[derive(Deserialize)]
        struct Provider {
            name: String,
        }
        let request = Request::new(Service::Octavia, "provider_list", &["providers"]);
        Ok(self.call::<Body>(&request).await?.body.providers.into_iter().map(|it| it.name).collect())
    }

    pub async fn members(&self, pool: Uuid) -> Result<Vec<Member>, Error> {
        self.whole_list(in_pool(pool, list_of::<Member>())).await
    }

    /// `collection` is `containers` or `secrets`. Only the record is read, never its content.
    pub async fn check_in_barbican(&self, collection: &'static str, id: Uuid) -> Result<(), Error> {
        let kind = Kind { service: Service::Barbican, collection, label: "secret" };
        self.call::<IgnoredAny>(&kind.request("get", Some(id))).await.map(drop)
    }
}
