//! Scenarios of the service controller.

use std::time::{Duration, Instant};

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use testbed::cloud::{Delays, SECRET};
use testbed::tenant::id;
use testbed::{Controller, Service, Tenant};

use crate::bed::{Bed, Contender, Figures, join, new_nodes, node, seconds_until};

const PORTS: [&str; 10] = ["80", "81", "82", "83", "84", "85", "86", "87", "88", "89"];

async fn with_ten_nodes(contender: &Contender) -> (Bed, Controller) {
    let bed = Bed::new(12).await;
    let controller = contender.start_with(&bed.cluster, &bed.cloud.conf(), &["--controllers=service"]);
    join(&bed.cluster, new_nodes(&bed.servers[..10])).await;
    (bed, controller)
}

pub async fn twenty_services(contender: &Contender) -> Figures {
    let (bed, _controller) = with_ten_nodes(contender).await;
    bed.cloud.world().octavia().delays = Delays::MEASURED;
    bed.cloud.forget_requests();
    let (began, cluster) = (Instant::now(), &bed.cluster);
    let serve = async |name: String| {
        cluster.create_service(Service::new(&name, &["80", "443"])).await;
        seconds_until(began, 500, async || !cluster.service(&name).await.unwrap().addresses().is_empty())
            .await
    };
    let times = join_all((0..20).map(|number| serve(format!("web-{number}")))).await;
    let requests = bed.cloud.count(|request| request.service != testbed::cloud::Service::Nova);
    vec![
        ("time, s", times.into_iter().fold(0.0, f64::max)),
        ("requests to Octavia and Neutron", requests as f64),
    ]
}

/// From the Node's create until every pool has it and the load balancer is active again.
pub async fn node_change(contender: &Contender) -> Figures {
    let (bed, _controller) = with_ten_nodes(contender).await;
    let balancer = bed.cluster.expose(Service::new("web", &PORTS)).await.balancer();
    tokio::time::sleep(Duration::from_secs(5)).await;
    bed.cloud.world().octavia().delays = Delays::MEASURED;
    let (name, server) = &bed.servers[10];
    // With its address from the start, since the peer misses one that comes later.
    let ip = bed.cloud.world().fixed_ips(*server).remove(0);
    let began = Instant::now();
    bed.cluster.register(node(name, *server).claiming(*server).node_ip(&ip)).await;
    let has_landed = async || {
        let mut world = bed.cloud.world();
        let octavia = world.octavia();
        octavia.of_kind("members").count() == 110
            && octavia.records[&balancer].settles.is_none_or(|(at, _)| at <= Instant::now())
    };
    vec![("time, s", seconds_until(began, 10, has_landed).await)]
}

/// The same ten writes, from a client that polls without a pause.
pub async fn floor() -> Figures {
    let bed = Bed::new(0).await;
    let demo = Tenant::log_in(&bed.cloud.auth_url(), "demo", SECRET).await;
    let pool = json!({"protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"});
    let balancer = id(&demo
        .build_balancer(
            json!({"listeners": [{"protocol": "TCP", "protocol_port": 80, "default_pool": pool}]}),
        )
        .await);
    let members = format!("/pools/{}/members", id(&demo.balancer(balancer).await.listener(80)["pool"]));
    bed.cloud.world().octavia().delays = Delays::MEASURED;
    let began = Instant::now();
    for _ in PORTS {
        demo.octavia(
            Method::PUT,
            &members,
            json!({"members": [{"address": "10.0.9.9", "protocol_port": 30080}]}),
        )
        .await
        .ok();
        let status =
            async || demo.octavia(Method::GET, &format!("/loadbalancers/{balancer}"), Value::Null).await.ok();
        seconds_until(began, 0, async || status().await["loadbalancer"]["provisioning_status"] == "ACTIVE")
            .await;
    }
    vec![("time, s", began.elapsed().as_secs_f64())]
}
