//! A controller as a black box, measured from the servers' side and from `/proc`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use testbed::{Cloud, Cluster, Controller, Launch, Registration};
use uuid::Uuid;

const IMAGES: usize = 25;
const PATIENCE: Duration = Duration::from_secs(900);

/// Each with what it measures.
pub type Figures = Vec<(&'static str, f64)>;

pub struct Contender {
    pub title: &'static str,
    pub binary: String,
    pub flags: &'static [&'static str],
}

impl Contender {
    pub fn start(&self, cluster: &Cluster, conf: &str) -> Controller {
        self.start_with(cluster, conf, &[])
    }

    pub fn start_with(&self, cluster: &Cluster, conf: &str, more: &[&str]) -> Controller {
        let flags = [
            "--cloud-provider=openstack",
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=cloud-node,cloud-node-lifecycle",
        ];
        let launch = Launch::bare(&self.binary).args(flags).args(self.flags).args(more).conf(conf);
        launch.kubeconfig(&cluster.file("controller.kubeconfig")).spawn()
    }
}

pub struct Bed {
    pub cloud: Cloud,
    pub cluster: Cluster,
    /// The project's servers with their names, shuffled, since Nodes do not join in Nova's order.
    pub servers: Vec<(String, Uuid)>,
}

impl Bed {
    pub async fn new(servers: usize) -> Self {
        let cloud = Cloud::start().await;
        cloud.use_measured_latency(Duration::ZERO);
        let ids = cloud.world().boot_many("node", servers);
        let mut servers: Vec<_> =
            ids.into_iter().enumerate().map(|(number, id)| (format!("node-{number}"), id)).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut servers);
        Self { cloud, cluster: Cluster::private().await, servers }
    }

    /// Returns once it has initialised a Node, and so is watching.
    pub async fn warmed_up(&self, contender: &Contender) -> Controller {
        let controller = contender.start(&self.cluster, &self.cloud.conf());
        let server = self.cloud.world().boot_many("first", 1)[0];
        join(&self.cluster, vec![node("first-0", server)]).await;
        self.cluster.delete("first-0").await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        self.cloud.forget_requests();
        controller
    }

    pub fn cloud_load(&self) -> Figures {
        vec![
            ("cloud requests", self.cloud.count(|_| true) as f64),
            ("cloud work, s", self.cloud.work().as_secs_f64()),
        ]
    }

    pub async fn check_addresses(&self) {
        let ids: HashMap<_, _> = self.servers.iter().cloned().collect();
        for node in self.cluster.nodes().await {
            let server = ids[node.name()];
            let addresses = node.addresses("InternalIP");
            let has_all =
                self.cloud.world().fixed_ips(server).iter().all(|ip| addresses.contains(&ip.as_str()));
            assert!(node.is_initialised() && node.server() == Some(server) && has_all, "{node:?}");
        }
    }
}

pub fn node(name: &str, server: Uuid) -> Registration {
    Registration::named(name).on(server).with_images(IMAGES)
}

/// Half of them with a provider ID.
pub fn new_nodes(servers: &[(String, Uuid)]) -> Vec<Registration> {
    let new = |(number, (name, id)): (usize, &(String, Uuid))| {
        if number % 2 == 0 { node(name, *id).claiming(*id) } else { node(name, *id) }
    };
    servers.iter().enumerate().map(new).collect()
}

/// Seconds from the first create until each Node has had its spec and its status written.
pub async fn join(cluster: &Cluster, nodes: Vec<Registration>) -> f64 {
    let (count, began) = (nodes.len(), Timestamp::now());
    cluster.forget_requests();
    cluster.register_all(nodes).await;
    written(cluster, count, began).await
}

/// By the API server's own log, so that waiting takes nothing from what is measured.
pub async fn written(cluster: &Cluster, nodes: usize, began: Timestamp) -> f64 {
    loop {
        tokio::time::sleep(Duration::from_millis(200 + nodes as u64 / 2)).await;
        let mut first = HashMap::new();
        for write in cluster.node_writes().into_iter().filter(|write| write.code == 200) {
            first.entry((write.name, write.resource)).or_insert(write.at);
        }
        if first.len() == 2 * nodes {
            return first.values().max().unwrap().duration_since(began).as_secs_f64();
        }
        assert!(
            Timestamp::now() < began + PATIENCE,
            "only {} of {nodes} Nodes were written",
            first.len() / 2
        );
    }
}

/// Seconds until `holds`, which is asked `every` so many milliseconds.
pub async fn seconds_until(began: Instant, every: u64, mut holds: impl AsyncFnMut() -> bool) -> f64 {
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "it never finished");
        tokio::time::sleep(Duration::from_millis(every)).await;
    }
    began.elapsed().as_secs_f64()
}

pub fn cpu_seconds(controller: &Controller) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", controller.pid())).unwrap();
    let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

pub fn peak_memory(controller: &Controller) -> (&'static str, f64) {
    ("peak memory, MiB", controller.memory("VmHWM"))
}
