//! What the cluster and the cloud should hold, and the everyday changes to them.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use indexmap::IndexMap;
use testbed::cloud::Delays;
use testbed::{Cloud, Cluster, Registration, Service};
use uuid::Uuid;

pub const CLUSTER_CIDR: &str = "10.128.0.0/9";
/// Each Service but the first takes the Nodes of one group.
const GROUPS: usize = 20;
/// Enough that they share lists after a start.
const SERVICES: usize = 20;

pub struct Model {
    pub cloud: Cloud,
    pub cluster: Cluster,
    pub random: Rng,
    pub router: Uuid,
    /// By name, the Nodes whose server lives.
    pub machines: IndexMap<String, Machine>,
    pub services: IndexMap<String, Exposed>,
    pub counts: BTreeMap<&'static str, usize>,
    size: usize,
    joined: usize,
    created: usize,
}

#[derive(Clone)]
pub struct Machine {
    pub server: Uuid,
    pub ip: String,
    pub cidr: String,
    pub group: usize,
    pub is_ready: bool,
    pub floating: Option<(Uuid, String)>,
    pub was_initialised: bool,
}

pub struct Exposed {
    pub group: Option<usize>,
    pub ports: &'static [&'static str],
}

impl Model {
    pub async fn new(size: usize, seed: u64) -> Self {
        let (cloud, cluster) = (Cloud::start().await, Cluster::private().await);
        cloud.use_measured_latency(Duration::ZERO);
        let router = {
            let mut world = cloud.world();
            (world.max_routes, world.token_lifetime) = (usize::MAX, Duration::from_mins(5));
            world.octavia().delays = Delays::MEASURED;
            world.add_router()
        };
        let (machines, services, counts, joined, created) = Default::default();
        let random = Rng::with_seed(seed);
        let mut model =
            Self { cloud, cluster, random, router, machines, services, counts, size, joined, created };
        let nodes: Vec<_> = (0..size).map(|_| model.boot()).collect();
        model.cluster.register_all(nodes).await;
        for _ in 0..SERVICES {
            model.expose().await;
        }
        model
    }

    pub fn conf(&self) -> String {
        let rest = "[Metadata]\nrequest-timeout=15s\n[LoadBalancer]\nmanage-security-groups=true";
        format!("{}{rest}\n[Route]\nrouter-id={}\n", self.cloud.conf(), self.router)
    }

    pub async fn step(&mut self) {
        let (name, machine) = self.machines.get_index(self.random.usize(..self.machines.len())).unwrap();
        let (name, machine) = (name.clone(), machine.clone());
        let action = match self.random.u8(..100) {
            0..50 if self.machines.len() < self.size => {
                let node = self.boot();
                self.cluster.register(node).await;
                "joined"
            }
            0..50 => self.remove(&name).await,
            50..70 => self.stop_or_start(&name).await,
            70..80 => {
                self.cloud.world().resize(machine.server, self.random.choice(["small", "large"]).unwrap());
                "resized"
            }
            80..94 => {
                let mut world = self.cloud.world();
                let port = world.first_port(machine.server).id;
                self.machines[&name].floating = match machine.floating {
                    Some((id, _)) => {
                        world.disassociate(id);
                        None
                    }
                    None => Some(world.add_floating_ip(port)).map(|(id, ip)| (id, ip.to_string())),
                };
                "floating IP changed"
            }
            94..97 => {
                let (name, exposed) = self.services.get_index_mut(self.random.usize(1..SERVICES)).unwrap();
                exposed.ports =
                    self.random.choice([&["80"][..], &["80", "443"], &["53/UDP", "443"]]).unwrap();
                self.cluster.set_ports(name, exposed.ports).await;
                "Service edited"
            }
            97 => {
                let (name, _) = self.services.shift_remove_index(self.random.usize(1..SERVICES)).unwrap();
                self.cluster.ask_to_delete_service(&name).await;
                self.expose().await;
                "Service replaced"
            }
            _ => return,
        };
        *self.counts.entry(action).or_default() += 1;
    }

    fn boot(&mut self) -> Registration {
        let (number, mut world) = (self.joined, self.cloud.world());
        self.joined += 1;
        let name = format!("node-{number}");
        let server = world.boot(&name);
        let (cidr, group) = (format!("10.{}.{}.0/24", 128 + number / 256, number % 256), number % GROUPS);
        let node =
            Registration::named(&name).on(server).pod_cidrs(&cidr).labelled("group", &group.to_string());
        let ip = world.fixed_ips(server).remove(0);
        let machine =
            Machine { server, ip, cidr, group, is_ready: true, floating: None, was_initialised: false };
        self.machines.insert(name, machine);
        if number.is_multiple_of(2) { node.claiming(server) } else { node }
    }

    async fn remove(&mut self, name: &str) -> &'static str {
        let machine = self.machines.swap_remove(name).unwrap();
        let kind = self.random.u8(..4);
        if kind == 0 {
            self.cluster.delete(name).await;
            self.cloud.world().delete(machine.server);
            return "drained";
        }
        self.cluster.set_ready(name, "Unknown").await;
        // With no record left, only a Node that was initialised has proof of where its server was.
        if kind == 1 && machine.was_initialised {
            self.cloud.world().delete_and_archive(machine.server);
            return "vanished";
        }
        self.cloud.world().delete(machine.server);
        "deleted"
    }

    /// These are the Nodes that a careless controller would delete: not Ready, with a live server.
    async fn stop_or_start(&mut self, name: &str) -> &'static str {
        let down = || self.machines.iter().filter(|(_, machine)| !machine.is_ready);
        let is_enough = down().count() * 10 >= self.size;
        let name = down().next().filter(|_| is_enough).map_or(name, |(name, _)| name).to_owned();
        let machine = &mut self.machines[&name];
        machine.is_ready ^= true;
        let is_off = !machine.is_ready && self.random.bool();
        self.cloud.world().set_status(machine.server, if is_off { "SHUTOFF" } else { "ACTIVE" });
        self.cluster.set_ready(&name, if machine.is_ready { "True" } else { "Unknown" }).await;
        if machine.is_ready { "recovered" } else { "went silent" }
    }

    async fn expose(&mut self) {
        let (name, group) =
            (format!("web-{}", self.created), (self.created > 0).then_some(self.created % GROUPS));
        self.created += 1;
        let service = Service::new(&name, &["80"]);
        let selector = group.map(|group| format!("group={group}")).unwrap_or_default();
        self.cluster.create_service(service.annotated("node-selector", selector)).await;
        self.services.insert(name, Exposed { group, ports: &["80"] });
    }
}
