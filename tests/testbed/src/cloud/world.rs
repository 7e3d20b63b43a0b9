//! What the simulated cloud holds. It starts out as `hack/lab/openstack.sh` leaves the real one.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use ipnet::IpNet;
use jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::octavia::Octavia;

pub const PROJECT: &str = "ac8b03ceb6de4519a1ed66b7a178fea0";
pub const OTHER_PROJECT: &str = "5f1e0c7d22b94f0e8d3a6b1c9e7f4a20";

pub struct World {
    /// Oldest first. A deleted server stays until it is archived.
    pub servers: IndexMap<Uuid, Server>,
    pub ports: BTreeMap<Uuid, Port>,
    pub networks: BTreeMap<Uuid, Network>,
    pub floating_ips: BTreeMap<Uuid, FloatingIp>,
    /// These two are kept as Neutron shows them.
    pub routers: BTreeMap<Uuid, Value>,
    pub security_groups: BTreeMap<Uuid, Value>,
    pub extensions: Vec<&'static str>,
    pub max_routes: usize,
    /// Without one, it is not in the catalog.
    pub octavia: Option<Octavia>,
    /// The IDs of Barbican's secrets.
    pub certificates: Vec<Uuid>,
    /// Names by ID.
    pub flavors: BTreeMap<String, String>,
    /// By token, its project and expiry.
    pub tokens: HashMap<String, (String, Instant)>,
    /// The password of every user, and the secret of every application credential.
    pub secret: String,
    pub token_lifetime: Duration,
    /// Tokens are shown with a null `expires_at`.
    pub hides_expiry: bool,
    /// The project that a login to `demo` gets.
    pub demo_project: &'static str,
    /// What the catalog's URLs begin with.
    pub catalog_url: String,
    /// The minor part of the newest microversion.
    pub microversion: u16,
    pub max_limit: usize,
    /// Nova up to 22.
    pub hostnames_keep_dots: bool,
    pub dhcp_domain: String,
    pub has_dns_extension: bool,
    pub has_floating_ips: bool,
    /// Whether Nova's address cache follows Neutron.
    pub neutron_notifies_nova: bool,
    /// How far Nova's clock is ahead.
    pub clock_skew: jiff::SignedDuration,
    pub(super) random: fastrand::Rng,
}

#[derive(Clone, Default)]
pub struct Server {
    pub id: Uuid,
    pub project: String,
    pub name: String,
    pub hostname: String,
    pub status: &'static str,
    pub zone: String,
    pub flavor: (String, String),
    pub access_ipv4: String,
    pub metadata: BTreeMap<String, String>,
    pub updated: Timestamp,
    pub in_down_cell: bool,
    /// In the order of attachment.
    pub ports: Vec<Uuid>,
    /// By network name: address, type and MAC.
    pub address_cache: IndexMap<String, Vec<(IpAddr, &'static str, String)>>,
    /// Oldest first.
    pub actions: Vec<&'static str>,
    /// Fields to put in its record in place of the usual ones.
    pub oddities: BTreeMap<&'static str, Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    pub id: Uuid,
    pub project: String,
    pub network: Uuid,
    pub server: Option<Uuid>,
    pub mac: String,
    pub ips: Vec<IpAddr>,
    pub dns_name: String,
    pub subports: Vec<Uuid>,
    /// A router or a load balancer.
    pub device: String,
    pub has_security: bool,
    pub pairs: Vec<Value>,
    pub groups: Vec<Value>,
    pub tags: Vec<String>,
    pub revision: u64,
}

pub struct Network {
    pub id: Uuid,
    pub name: String,
    pub dns_domain: String,
    pub is_external: bool,
    pub project: &'static str,
    pub subnets: Vec<IpNet>,
    pub(super) allocated: usize,
}

impl Network {
    pub fn subnet_id(&self, index: usize) -> Uuid {
        Uuid::from_u128(self.id.as_u128() ^ (index as u128 + 1))
    }

    pub fn subnet_of(&self, ip: IpAddr) -> Uuid {
        self.subnet_id(self.subnets.iter().position(|cidr| cidr.contains(&ip)).unwrap_or_default())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FloatingIp {
    pub id: Uuid,
    pub project: String,
    pub ip: IpAddr,
    pub port: Option<Uuid>,
    pub network: Uuid,
    pub description: String,
}

impl Default for World {
    fn default() -> Self {
        let mut world = Self {
            servers: IndexMap::new(),
            ports: BTreeMap::new(),
            networks: BTreeMap::new(),
            floating_ips: BTreeMap::new(),
            routers: BTreeMap::new(),
            security_groups: BTreeMap::new(),
            extensions: vec!["extraroute", "extraroute-atomic", "allowed-address-pairs", "standard-attr-tag"],
            max_routes: 30,
            octavia: Some(Octavia::default()),
            certificates: Vec::new(),
            flavors: [("small", "m1.small"), ("large", "m1.large")]
                .map(|(id, name)| (id.into(), name.into()))
                .into(),
            tokens: HashMap::new(),
            secret: super::SECRET.into(),
            token_lifetime: Duration::from_secs(3600),
            hides_expiry: false,
            demo_project: PROJECT,
            catalog_url: String::new(),
            microversion: 104,
            max_limit: 1000,
            hostnames_keep_dots: false,
            dhcp_domain: "novalocal".into(),
            has_dns_extension: true,
            has_floating_ips: true,
            neutron_notifies_nova: true,
            clock_skew: jiff::SignedDuration::ZERO,
            random: fastrand::Rng::with_seed(1),
        };
        world.add_network("public", &["198.18.0.0/16"], "");
        world.add_network("private", &["10.0.0.0/16", "fd00:10::/64"], "");
        world.add_network("storage", &["10.1.0.0/16"], "");
        world
    }
}

impl World {
    pub fn new_id(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes()).into_uuid()
    }

    /// Nova keeps whole seconds.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_second((Timestamp::now() + self.clock_skew).as_second()).unwrap()
    }

    pub fn add_network(&mut self, name: &str, cidrs: &[&str], dns_domain: &str) -> Uuid {
        let (id, subnets) = (self.new_id(), cidrs.iter().map(|cidr| cidr.parse().unwrap()).collect());
        self.networks.insert(
            id,
            Network {
                id,
                name: name.into(),
                dns_domain: dns_domain.into(),
                is_external: name.starts_with("public"),
                project: PROJECT,
                subnets,
                allocated: 0,
            },
        );
        id
    }

    pub fn network(&self, name: &str) -> Uuid {
        self.networks.values().find(|network| network.name == name).expect("no such network").id
    }

    /// Each with its network.
    pub fn subnets(&self) -> impl Iterator<Item = (Uuid, IpNet, &Network)> {
        self.networks.values().flat_map(|network| {
            network
                .subnets
                .iter()
                .enumerate()
                .map(move |(index, cidr)| (network.subnet_id(index), *cidr, network))
        })
    }

    /// From `private` to `public`. The real lab has it from the start.
    pub fn add_router(&mut self) -> Uuid {
        let (id, port) = (self.new_id(), self.add_port(self.network("private")));
        self.ports.get_mut(&port).unwrap().device = id.to_string();
        let gateway = json!({"network_id": self.network("public")});
        self.routers.insert(id, json!({"id": id, "name": "router", "routes": [], "revision_number": 1, "external_gateway_info": gateway}));
        id
    }

    pub fn octavia(&mut self) -> &mut Octavia {
        self.octavia.as_mut().unwrap()
    }

    pub(super) fn allocate(&mut self, network: Uuid) -> Vec<IpAddr> {
        let network = self.networks.get_mut(&network).unwrap();
        network.allocated += 1;
        network.subnets.iter().map(|subnet| subnet.hosts().nth(network.allocated + 9).unwrap()).collect()
    }

    pub fn add_port(&mut self, network: Uuid) -> Uuid {
        let (id, ips) = (self.new_id(), self.allocate(network));
        let [.., a, b, c] = (self.random.u32(..)).to_be_bytes();
        let mac = format!("fa:16:3e:{a:02x}:{b:02x}:{c:02x}");
        let port = Port {
            id,
            project: PROJECT.into(),
            network,
            mac,
            ips,
            has_security: true,
            revision: 1,
            ..Port::default()
        };
        self.ports.insert(id, port);
        id
    }

    /// On the network `private`.
    pub fn boot(&mut self, name: &str) -> Uuid {
        self.boot_on(name, &["private"])
    }

    pub fn boot_on(&mut self, name: &str, networks: &[&str]) -> Uuid {
        let ports: Vec<_> = networks.iter().map(|network| self.add_port(self.network(network))).collect();
        self.boot_with(name, None, &ports)
    }

    pub fn boot_with(&mut self, name: &str, hostname: Option<&str>, ports: &[Uuid]) -> Uuid {
        let id = self.new_id();
        self.boot_with_id(id, name, hostname, ports);
        id
    }

    pub(super) fn boot_with_id(&mut self, id: Uuid, name: &str, hostname: Option<&str>, ports: &[Uuid]) {
        let server = Server {
            id,
            project: PROJECT.into(),
            name: name.into(),
            hostname: hostname.map_or_else(|| self.hostname_for(name, id), Into::into),
            status: "ACTIVE",
            zone: "az-a".into(),
            flavor: ("small".into(), "m1.small".into()),
            updated: self.now(),
            actions: vec!["create"],
            ..Server::default()
        };
        self.servers.insert(id, server);
        ports.iter().for_each(|&port| self.attach(id, port));
    }

    /// Servers that were last changed long ago, named `<prefix>-0` and so on.
    pub fn boot_many(&mut self, prefix: &str, count: usize) -> Vec<Uuid> {
        let ids: Vec<_> = (0..count).map(|number| self.boot(&format!("{prefix}-{number}"))).collect();
        ids.iter().for_each(|id| self.servers[id].updated -= Duration::from_secs(3600));
        ids
    }

    fn hostname_for(&self, name: &str, id: Uuid) -> String {
        static WIDE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[^\x00-\xff]").unwrap());
        static ODD: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[^-.0-9A-Za-zÀ-ÖØ-öø-ÿª²³µ¹º¼½¾]").unwrap());
        let cut = format!("{:.63}", WIDE.replace_all(name, ""));
        let separators: &[char] = if self.hostnames_keep_dots { &[' ', '_'] } else { &[' ', '_', '.'] };
        let cleaned = ODD.replace_all(&cut.replace(separators, "-"), "").to_lowercase();
        Some(cleaned.trim_matches(['.', '-']))
            .filter(|rest| !rest.is_empty())
            .map_or(format!("Server-{id}"), Into::into)
    }

    /// A change that `changes-since` shows.
    pub fn update(&mut self, id: Uuid, change: impl FnOnce(&mut Server)) {
        let now = self.now();
        change(&mut self.servers[&id]);
        self.servers[&id].updated = now;
    }

    pub fn set_status(&mut self, id: Uuid, status: &'static str) {
        self.update(id, |server| server.status = status);
    }

    pub fn resize(&mut self, id: Uuid, flavor: &str) {
        let flavor = (flavor.to_owned(), self.flavors[flavor].clone());
        self.update(id, |server| server.flavor = flavor);
    }

    pub fn delete(&mut self, id: Uuid) {
        for port in self.servers[&id].ports.clone() {
            self.delete_port(port);
        }
        self.update(id, |server| {
            server.status = "DELETED";
            server.actions.push("delete");
            server.address_cache.clear();
        });
    }

    /// Deletes a server, and with it every record that it ever was.
    pub fn delete_and_archive(&mut self, id: Uuid) {
        self.delete(id);
        self.servers.shift_remove(&id);
    }

    pub fn attach(&mut self, server: Uuid, port: Uuid) {
        let attached = self.ports.get_mut(&port).unwrap();
        (attached.server, attached.dns_name) = (Some(server), self.servers[&server].hostname.to_lowercase());
        self.servers[&server].ports.push(port);
        self.notify_nova(Some(port));
    }

    pub fn delete_port(&mut self, id: Uuid) {
        self.floating_ips
            .values_mut()
            .filter(|floating| floating.port == Some(id))
            .for_each(|floating| floating.port = None);
        if let Some(server) = self.ports.remove(&id).unwrap().server {
            self.servers[&server].ports.retain(|&port| port != id);
            self.refresh_cache(server);
        }
    }

    /// The same settings come to mean `project`, as when a name is given to another.
    pub fn rescope(&mut self, project: &'static str) {
        if std::mem::replace(&mut self.demo_project, project) != project {
            self.tokens.clear();
        }
    }

    pub fn first_port(&self, server: Uuid) -> &Port {
        &self.ports[&self.servers[&server].ports[0]]
    }

    /// The fixed addresses of a server, in the order of attachment, IPv4 first.
    pub fn fixed_ips(&self, server: Uuid) -> Vec<String> {
        self.servers[&server]
            .ports
            .iter()
            .flat_map(|port| &self.ports[port].ips)
            .map(ToString::to_string)
            .collect()
    }

    pub fn add_floating_ip(&mut self, port: Uuid) -> (Uuid, IpAddr) {
        let (id, ip) = (self.new_id(), self.allocate(self.network("public"))[0]);
        self.floating_ips.insert(
            id,
            FloatingIp {
                id,
                project: PROJECT.into(),
                ip,
                port: Some(port),
                network: self.network("public"),
                description: String::new(),
            },
        );
        self.notify_nova(Some(port));
        (id, ip)
    }

    pub fn disassociate(&mut self, floating_ip: Uuid) {
        let port = self.floating_ips.get_mut(&floating_ip).unwrap().port.take();
        self.notify_nova(port);
    }

    pub fn add_subport(&mut self, parent: Uuid, network: &str) -> IpAddr {
        let subport = self.add_port(self.network(network));
        self.ports.get_mut(&parent).unwrap().subports.push(subport);
        self.ports[&subport].ips[0]
    }

    pub(super) fn notify_nova(&mut self, port: Option<Uuid>) {
        if let Some(server) = port.and_then(|port| self.ports[&port].server) {
            self.refresh_cache(server);
        }
    }

    fn refresh_cache(&mut self, server: Uuid) {
        if !self.neutron_notifies_nova {
            return;
        }
        let mut cache = IndexMap::<_, Vec<_>>::new();
        for port in self.servers[&server].ports.iter().map(|port| &self.ports[port]) {
            // On some clouds IPv6 comes first, so here it always does.
            let fixed = port.ips.iter().rev().map(|&ip| (ip, "fixed"));
            let floating = self
                .floating_ips
                .values()
                .filter(|floating| floating.port == Some(port.id))
                .map(|floating| (floating.ip, "floating"));
            let entries = fixed.chain(floating).map(|(ip, kind)| (ip, kind, port.mac.clone()));
            cache.entry(self.networks[&port.network].name.clone()).or_default().extend(entries);
        }
        self.servers[&server].address_cache = cache;
    }

    pub fn project_of(&self, token: Option<&str>) -> Option<String> {
        self.tokens
            .get(token?)
            .filter(|(_, expiry)| *expiry > Instant::now())
            .map(|(project, _)| project.clone())
    }
}
