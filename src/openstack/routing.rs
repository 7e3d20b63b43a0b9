//! Neutron's routers and subnets, and which of its extensions it has.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::error::Error;
use super::lenient::or_default;
use super::resource::{Kind, Resource};
use super::write::Write;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Router {
    pub id: Uuid,
    pub revision_number: Option<u64>,
    /// As they are spelled, since Neutron compares the text.
    #[serde(default, deserialize_with = "or_default")]
    routes: Vec<Value>,
    pub external_gateway_info: Option<Gateway>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Gateway {
    pub network_id: Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Route {
    pub destination: IpNet,
    pub nexthop: IpAddr,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Subnet {
    pub id: Uuid,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub network_id: Uuid,
    pub cidr: IpNet,
}

#[derive(Debug, Deserialize)]
pub struct NetworkOwner {
    pub id: Uuid,
    #[serde(default, deserialize_with = "or_default")]
    pub project_id: String,
}

#[derive(Debug, Deserialize)]
pub struct Extension {
    pub alias: String,
}

impl Resource for Router {
    const KIND: Kind = Kind::neutron("routers", "router");
}

impl Resource for Subnet {
    const KIND: Kind = Kind::neutron("subnets", "subnet");
}

impl Resource for NetworkOwner {
    const KIND: Kind = super::Network::KIND;
}

impl Resource for Extension {
    const KIND: Kind = Kind::neutron("extensions", "network_extension");
}

impl std::fmt::Display for Route {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} via {}", self.destination, self.nexthop)
    }
}

impl Router {
    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.routes.iter().filter_map(|route| Route::deserialize(route).ok())
    }

    /// Needs the extension `extraroute-atomic`, as `remove_routes` does.
    pub fn add_routes(&self, routes: &[Route]) -> Write {
        self.act("add_extraroutes", &json!(routes))
    }

    pub fn remove_routes(&self, routes: &[Route]) -> Write {
        self.act(
            "remove_extraroutes",
            &self.routes.iter().filter(|spelled| is_among(spelled, routes)).cloned().collect(),
        )
    }

    /// The whole list in one write, which fails if the router has changed since it was read.
    pub fn rewrite_routes(&self, remove: &[Route], add: &[Route]) -> Write {
        let kept = self
            .routes
            .iter()
            .filter(|spelled| !is_among(spelled, remove) && !is_among(spelled, add))
            .cloned();
        let routes: Value = kept.chain(add.iter().map(|route| json!(route))).collect();
        Write::update::<Self>(self.id, json!({"routes": routes})).guarded(self.revision_number)
    }

    fn act(&self, action: &str, routes: &Value) -> Write {
        let mut write = Write::update::<Self>(self.id, json!({"routes": routes}));
        write.0.path.push(action.into());
        write
    }
}

fn is_among(spelled: &Value, routes: &[Route]) -> bool {
    Route::deserialize(spelled).is_ok_and(|route| routes.contains(&route))
}

impl Error {
    /// By default a router holds 30 routes: by a quota from 2026.2, and by `max_routes` before.
    pub fn is_router_full(&self) -> bool {
        self.refusal()
            .and_then(|refusal| refusal.fault.as_ref())
            .is_some_and(|fault| matches!(fault.kind.as_str(), "OverQuota" | "RoutesExhausted"))
    }
}
