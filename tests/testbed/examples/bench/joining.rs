//! Scenarios in which Nodes join.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::json;
use testbed::cloud::World;
use testbed::lab::{AUTH_URL, Lab, PASSWORD};
use testbed::tenant::{id, text};
use testbed::{Cluster, Tenant};

use crate::bed::{self, Bed, Contender, Figures, cpu_seconds, join, new_nodes, peak_memory};

#[derive(Clone, Copy)]
pub struct Shape {
    nodes: usize,
    servers: usize,
    delay: Duration,
    has_system_uuids: bool,
    prepare: fn(&mut World),
}

impl Shape {
    pub fn of(nodes: usize) -> Self {
        Self { nodes, servers: nodes * 6 / 5, delay: Duration::ZERO, has_system_uuids: true, prepare: |_| {} }
    }

    pub fn untuned() -> [(&'static str, Self); 10] {
        let usual = Self::of(500);
        let add_trunks = |world: &mut World| {
            for port in world.ports.keys().copied().collect::<Vec<_>>() {
                world.add_subport(port, "storage");
            }
        };
        [
            ("3 Nodes join", Self::of(3)),
            ("50 Nodes join", Self::of(50)),
            ("500 Nodes join", usual),
            ("5,000 Nodes join", Self::of(5000)),
            ("500 join, in a project of 5,000", Self { servers: 5000, ..usual }),
            ("500 join, each with a trunk", Self { prepare: add_trunks, ..usual }),
            ("500 join, Nova at 2.1", Self { prepare: |world| world.microversion = 1, ..usual }),
            ("500 join, `max_limit` 100", Self { prepare: |world| world.max_limit = 100, ..usual }),
            ("500 join, 100 ms from the cloud", Self { delay: Duration::from_millis(100), ..usual }),
            ("500 join, no system UUIDs", Self { has_system_uuids: false, ..usual }),
        ]
    }
}

pub async fn storm(contender: &Contender, shape: Shape) -> Figures {
    let bed = Bed::new(shape.servers).await;
    (shape.prepare)(&mut bed.cloud.world());
    bed.cloud.use_measured_latency(shape.delay);
    let controller = bed.warmed_up(contender).await;
    let mut nodes = new_nodes(&bed.servers[..shape.nodes]);
    for node in nodes.iter_mut().filter(|_| !shape.has_system_uuids) {
        node.0["status"]["nodeInfo"]["systemUUID"] = json!("");
    }
    let before = cpu_seconds(&controller);
    let seconds = join(&bed.cluster, nodes).await;
    let load = bed.cloud_load();
    // Events may be sent later, and their cost counts.
    bed.cluster.wait_for_events().await;
    let process = vec![("CPU, s", cpu_seconds(&controller) - before), peak_memory(&controller)];
    bed.check_addresses().await;
    [vec![("time, s", seconds)], load, process].concat()
}

/// The same creates, and two patches each, from a client that has nothing to find out.
pub async fn floor(count: usize) -> Figures {
    let bed = Bed::new(count).await;
    let controller = bed.cluster.as_controller().await;
    let (nodes, began) = (new_nodes(&bed.servers), Timestamp::now());
    let patch = async |node: testbed::Node| {
        let path = format!("/api/v1/nodes/{}", node.name());
        let addresses = [json!({"type": "InternalIP", "address": "10.0.0.1"}), json!({"$patch": "replace"})];
        let status = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "az-a"}}, "status": {"addresses": addresses}});
        controller.call("PATCH", &format!("{path}/status"), status).await.unwrap();
        controller.call("PATCH", &path, json!({"spec": {"taints": []}})).await.unwrap();
    };
    stream::iter(nodes)
        .map(|node| bed.cluster.register(node))
        .buffer_unordered(16)
        .for_each_concurrent(16, patch)
        .await;
    vec![("time, s", bed::written(&bed.cluster, count, began).await)]
}

pub async fn one_at_a_time(contender: &Contender) -> Figures {
    let bed = Bed::new(1200).await;
    let _controller = bed.warmed_up(contender).await;
    let mut times = Vec::new();
    for node in new_nodes(&bed.servers[..31]) {
        times.push(join(&bed.cluster, vec![node]).await);
    }
    times.sort_by(f64::total_cmp);
    bed.check_addresses().await;
    vec![("median, ms", times[times.len() / 2] * 1000.0)]
}

pub async fn few_among_many(contender: &Contender) -> Figures {
    let bed = Bed::new(5000).await;
    let _controller = contender.start(&bed.cluster, &bed.cloud.conf());
    join(&bed.cluster, new_nodes(&bed.servers[..5])).await;
    tokio::time::sleep(Duration::from_secs(45)).await;
    vec![("cloud work from start until 45 s after, s", bed.cloud.work().as_secs_f64())]
}

pub async fn in_the_lab(contender: &Contender) -> Figures {
    let listed = Tenant::log_in(AUTH_URL, "demo", PASSWORD).await.nova(1, "/servers", &[]).await.ok();
    let servers: Vec<_> =
        listed["servers"].as_array().unwrap().iter().map(|it| (text(&it["name"]), id(it))).collect();
    let cluster = Cluster::private().await;
    let _controller = contender.start(&cluster, &std::fs::read_to_string(Lab::file("cloud.conf")).unwrap());
    join(&cluster, new_nodes(&servers[..1])).await;
    cluster.delete(&servers[0].0).await;
    vec![("Nodes", servers.len() as f64), ("time, s", join(&cluster, new_nodes(&servers)).await)]
}
