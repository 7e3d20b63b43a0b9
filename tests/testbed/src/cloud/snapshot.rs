//! Saves and restores the project's resources, for fixtures of what a release left in the cloud.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::octavia::{KINDS, Record};
use super::world::{FloatingIp, Port, World};

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// By name. They are those that every simulated cloud starts with.
    networks: BTreeMap<String, SavedNetwork>,
    servers: BTreeMap<Uuid, String>,
    ports: Vec<Port>,
    floating_ips: Vec<FloatingIp>,
    routers: BTreeMap<Uuid, Value>,
    security_groups: BTreeMap<Uuid, Value>,
    octavia: Vec<SavedRecord>,
}

#[derive(Serialize, Deserialize)]
struct SavedNetwork {
    id: Uuid,
    allocated: usize,
}

#[derive(Serialize, Deserialize)]
struct SavedRecord {
    kind: String,
    balancer: Uuid,
    pool: Option<Uuid>,
    fields: Value,
}

impl World {
    pub fn save_snapshot(&mut self) -> Snapshot {
        let records = self.octavia().records.values().cloned();
        let save_record = |Record { kind, balancer, pool, fields, .. }| SavedRecord {
            kind: kind.into(),
            balancer,
            pool,
            fields,
        };
        let octavia = records.map(save_record).collect();
        let networks = self.networks.values();
        Snapshot {
            networks: networks
                .map(|network| {
                    (network.name.clone(), SavedNetwork { id: network.id, allocated: network.allocated })
                })
                .collect(),
            servers: self.servers.values().map(|server| (server.id, server.name.clone())).collect(),
            ports: self.ports.values().cloned().collect(),
            floating_ips: self.floating_ips.values().cloned().collect(),
            routers: self.routers.clone(),
            security_groups: self.security_groups.clone(),
            octavia,
        }
    }

    /// For a cloud that is still as it started.
    pub fn restore_snapshot(&mut self, snapshot: Snapshot) {
        // With the usual seed, new IDs would repeat those of the snapshot.
        self.random = fastrand::Rng::with_seed(2);
        for mut network in std::mem::take(&mut self.networks).into_values() {
            let saved = &snapshot.networks[&network.name];
            network.id = saved.id;
            network.allocated = saved.allocated;
            self.networks.insert(network.id, network);
        }
        self.ports = snapshot.ports.into_iter().map(|port| (port.id, port)).collect();
        self.floating_ips =
            snapshot.floating_ips.into_iter().map(|floating_ip| (floating_ip.id, floating_ip)).collect();
        self.routers = snapshot.routers;
        self.security_groups = snapshot.security_groups;
        for (id, name) in snapshot.servers {
            let ports: Vec<_> =
                self.ports.values().filter(|port| port.server == Some(id)).map(|port| port.id).collect();
            self.boot_with_id(id, &name, None, &ports);
        }
        for SavedRecord { kind, balancer, pool, fields } in snapshot.octavia {
            let kind = KINDS.into_iter().find(|known| *known == kind).unwrap();
            let id = crate::tenant::id(&fields);
            self.octavia().records.insert(id, Record { kind, balancer, pool, fields, settles: None });
        }
    }
}
