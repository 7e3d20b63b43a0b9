//! Scenarios in which the Nodes are settled.

use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::json;
use testbed::Registration;
use testbed::cloud::{Fault, Service};
use tokio::time::sleep;

use crate::bed::{Bed, Contender, Figures, cpu_seconds, node, peak_memory};

const WARM_UP: Duration = Duration::from_secs(40);
const CYCLE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Large,
    Small,
    Stray,
    Outage,
}

/// With Nodes as upstream leaves them. The first `not_ready` have a silent kubelet.
async fn settled(nodes: usize, not_ready: usize) -> Bed {
    let bed = Bed::new(nodes * 6 / 5).await;
    let settle = |(number, (name, id)): (usize, &(String, uuid::Uuid))| {
        let mut node = node(name, *id).claiming(*id).untainted().ready(if number < not_ready {
            "Unknown"
        } else {
            "True"
        });
        let ips = bed
            .cloud
            .world()
            .fixed_ips(*id)
            .into_iter()
            .map(|ip| json!({"type": "InternalIP", "address": ip}));
        node.0["status"]["addresses"].as_array_mut().unwrap().splice(0..0, ips);
        node
    };
    bed.cluster.register_all(bed.servers[..nodes].iter().enumerate().map(settle)).await;
    bed
}

pub async fn restart(contender: &Contender) -> Figures {
    let bed = settled(5000, 0).await;
    // A first run, until it has marked the Nodes as it likes, or has shown that it never stops writing.
    let first = contender.start(&bed.cluster, &bed.cloud.conf());
    let (started, mut writes) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(45) {
        sleep(Duration::from_secs(5)).await;
        let now = bed.cluster.node_writes().len();
        if now > 0 && now == std::mem::replace(&mut writes, now) {
            break;
        }
    }
    let first_peak = peak_memory(&first).1;
    drop(first);
    bed.cloud.forget_requests();
    bed.cluster.forget_requests();
    let controller = contender.start(&bed.cluster, &bed.cloud.conf());
    sleep(Duration::from_secs(60)).await;
    let (title, peak) = peak_memory(&controller);
    let rest =
        vec![("Node writes", bed.cluster.node_writes().len() as f64), ("CPU, s", cpu_seconds(&controller))];
    let load = bed.cloud_load();
    drop(controller);
    let hurried =
        contender.start_with(&bed.cluster, &bed.cloud.conf(), &["--node-status-update-frequency=20s"]);
    sleep(Duration::from_secs(60)).await;
    [
        vec![(title, peak.max(first_peak)), ("the same, refreshing every 20 s", peak_memory(&hurried).1)],
        load,
        rest,
    ]
    .concat()
}

/// Sets the clusters up. The future starts the controllers, and measures them.
pub async fn whole_cycles(
    contenders: &[Contender],
) -> impl Future<Output = Vec<(&'static str, &'static str, Figures)>> {
    let cases = [
        ("1,000 settled Nodes, 100 not Ready, per minute", Case::Large),
        ("3 settled Nodes, per minute", Case::Small),
        ("3 settled Nodes and one that matches no server, per minute", Case::Stray),
        ("3 settled Nodes while Nova and Neutron answer 503, per minute", Case::Outage),
    ];
    let mut runs = Vec::new();
    for (title, case) in cases {
        for contender in contenders {
            let bed = if case == Case::Large { settled(1000, 100).await } else { settled(3, 0).await };
            runs.push(async move { (title, contender.title, whole_cycle(&bed, contender, case).await) });
        }
    }
    join_all(runs)
}

async fn whole_cycle(bed: &Bed, contender: &Contender, case: Case) -> Figures {
    let _controller = contender.start(&bed.cluster, &bed.cloud.conf());
    if case == Case::Stray {
        bed.cluster.register(Registration::named("stray").ready("False")).await;
    }
    sleep(WARM_UP).await;
    bed.cloud.forget_requests();
    bed.cluster.forget_requests();
    let began = Instant::now();
    let mut figures = Figures::new();
    match case {
        Case::Outage => bed.cloud.inject(Fault::Html(503), |request| request.service != Service::Keystone),
        Case::Small => figures.push(("until a floating IP reaches one, s", floating_ip(bed).await)),
        _ => {}
    }
    sleep(CYCLE.saturating_sub(began.elapsed())).await;
    let mut totals = bed.cloud_load();
    totals.truncate(if case == Case::Large { 2 } else { 1 });
    totals.extend((case == Case::Large).then(|| ("Node writes", bed.cluster.node_writes().len() as f64)));
    let minutes = began.elapsed().as_secs_f64() / 60.0;
    totals.into_iter().map(|(title, total)| (title, total / minutes)).chain(figures).collect()
}

async fn floating_ip(bed: &Bed) -> f64 {
    let (name, server) = &bed.servers[0];
    let port = bed.cloud.world().first_port(*server).id;
    let (ip, began) = (bed.cloud.world().add_floating_ip(port).1.to_string(), Instant::now());
    while bed.cluster.node(name).await.unwrap().addresses("ExternalIP") != [&ip] {
        assert!(began.elapsed() < CYCLE * 2, "the floating IP never came");
        sleep(Duration::from_millis(500)).await;
    }
    began.elapsed().as_secs_f64()
}
