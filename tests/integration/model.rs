//! Random histories, against a model of which Node is which server.
//!
//! `MODEL_SEED` and `MODEL_STEPS` choose another history, or a longer one.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use testbed::cloud::{Fault, Service};
use testbed::{Controller, Node, Registration, SHUTDOWN};
use uuid::Uuid;

use crate::Bed;

/// Few, so that namesakes are common.
const NAMES: [&str; 5] = ["db", "Db", "web_1", "web-1", "a.b"];

struct Model {
    bed: Bed,
    random: Rng,
    controller: Option<Controller>,
    live: Vec<Uuid>,
    /// By the Node's name, its server.
    joined: BTreeMap<String, Uuid>,
    /// Dead servers whose Node may stay, as nothing proves the deletion or ties the Node to it.
    unproven: Vec<Uuid>,
}

#[tokio::test]
async fn no_history_deletes_or_misbinds_a_live_servers_node_and_each_converges() {
    let option = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, steps) = (option("MODEL_SEED", 1), option("MODEL_STEPS", 300));
    let (controller, live, joined, unproven) = Default::default();
    let mut model =
        Model { bed: Bed::new().await, random: Rng::with_seed(seed), controller, live, joined, unproven };
    model.restart();
    for number in 0..steps {
        println!("seed {seed}, step {number}: {}", model.step().await);
        tokio::time::sleep(Duration::from_millis(model.random.u64(..120))).await;
        model.check(&model.bed.cluster.nodes().await);
    }
    model.converge().await;
}

impl Model {
    fn restart(&mut self) {
        self.controller = None;
        self.controller = Some(self.bed.launch_with("[Metadata]\nrequest-timeout=2s").hurried().spawn());
    }

    async fn step(&mut self) -> String {
        let (cloud, name) = (&self.bed.cloud, self.random.choice(NAMES).unwrap());
        let node = self.random.choice(self.joined.keys()).cloned();
        let action = self.random.u8(..if self.live.len() < 3 { 10 } else { 100 });
        let server = self.random.choice(&self.live).copied().unwrap_or_default();
        match action {
            0..12 => self.live.push(cloud.world().boot(name)),
            12..36 => self.join().await,
            36..44 => cloud.world().update(server, |server| server.name = name.into()),
            44..50 => {
                let mut world = cloud.world();
                let network = world.network("storage");
                let port = world.add_port(network);
                world.attach(server, port);
            }
            50..58 => {
                cloud.world().set_status(server, self.random.choice(["SHUTOFF", "PAUSED", "ACTIVE"]).unwrap())
            }
            58..68 => {
                self.live.retain(|&other| other != server);
                if action < 65 {
                    cloud.world().delete(server);
                } else {
                    // A kubelet is found silent long before its server's records are archived.
                    for (name, _) in self.joined.iter().filter(|(_, other)| **other == server) {
                        self.set_ready(name, "Unknown").await;
                    }
                    cloud.world().delete_and_archive(server);
                    self.unproven.push(server);
                }
            }
            68..80 => {
                let ready = self.random.choice(["True", "False", "Unknown"]).unwrap();
                if let Some(name) = node.as_ref().filter(|name| self.live.contains(&self.joined[*name])) {
                    self.set_ready(name, ready).await;
                }
            }
            80..85 => {
                let faults = [
                    Fault::Html(404),
                    Fault::Own(500),
                    Fault::Own(401),
                    Fault::Hang,
                    Fault::EmptyLists,
                    Fault::Garbage,
                ];
                let service = self.random.choice([Service::Nova, Service::Neutron]).unwrap();
                cloud.inject(self.random.choice(faults).unwrap(), move |request| request.service == service);
            }
            85..87 => cloud.world().servers[&server].in_down_cell = true,
            87..96 => self.heal(),
            _ => self.restart(),
        }
        format!("action {action} with {server}, {name:?}, {node:?}")
    }

    async fn join(&mut self) {
        let has_no_node = |server: &&Uuid| !self.joined.values().any(|other| other == *server);
        let Some(&server) = self.live.iter().rfind(has_no_node) else { return };
        let hostname = self.bed.cloud.world().servers[&server].hostname.clone();
        let ip = self.bed.cloud.world().fixed_ips(server).remove(0);
        let taken = self.bed.cluster.node(&hostname).await.is_some();
        let name = if taken { format!("{hostname}.d{:.8}", server.to_string()) } else { hostname };
        let node = Registration::named(&name).ready(self.random.choice(["True", "False"]).unwrap());
        let node = match self.random.u8(..3) {
            0 => node.claiming(server),
            1 => node.on(server),
            _ => {
                self.unproven.push(server);
                node.node_ip(&ip)
            }
        };
        self.bed.cluster.register(node).await;
        self.joined.insert(name, server);
    }

    /// The Node may just have been deleted.
    async fn set_ready(&self, name: &str, status: &str) {
        let patch = serde_json::json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        let outcome = self.bed.cluster.call("PATCH", &format!("/api/v1/nodes/{name}/status"), patch).await;
        assert!(outcome.as_ref().err().is_none_or(|status| status.is_not_found()), "{outcome:?}");
    }

    fn heal(&self) {
        self.bed.cloud.heal();
        self.bed.cloud.world().servers.values_mut().for_each(|server| server.in_down_cell = false);
    }

    fn check(&self, nodes: &[Node]) {
        for (name, server) in &self.joined {
            match nodes.iter().find(|node| node.name() == name) {
                Some(node) => {
                    assert!(node.server().is_none_or(|bound| bound == *server), "{node:?} is {server}")
                }
                None => assert!(!self.live.contains(server), "{name} was deleted, and {server} lives"),
            }
        }
    }

    async fn converge(&self) {
        self.heal();
        for (name, _) in self.joined.iter().filter(|(_, server)| !self.live.contains(server)) {
            self.set_ready(name, "Unknown").await;
        }
        let is_settled = |node: &Node| {
            let (world, server) = (self.bed.cloud.world(), self.joined[node.name()]);
            if !self.live.contains(&server) {
                return self.unproven.contains(&server)
                    && node.condition("CloudIdentity", "status") == "False";
            }
            let mut ips = world.fixed_ips(server);
            if node.0["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"].is_string() {
                ips.truncate(1);
            }
            let shut_down =
                node.condition("Ready", "status") != "True" && world.servers[&server].status != "ACTIVE";
            (node.is_initialised(), node.server(), node.reason()) == (true, Some(server), "Verified")
                && node.addresses("InternalIP") == ips
                && node.taints().contains(&SHUTDOWN) == shut_down
        };
        let nodes = self.bed.cluster.wait_for_all("all have converged", is_settled).await;
        self.check(&nodes);
        let deleted = self.bed.cluster.node_writes().iter().filter(|write| write.verb == "delete").count();
        println!("{} Nodes are left, and {deleted} were deleted", nodes.len());
        assert!(deleted > 0 && !nodes.is_empty(), "the history tested nothing");
    }
}
