//! Scenarios of the route controller.

use std::time::{Duration, Instant};

use testbed::Node;
use testbed::cloud::Request;
use tokio::time::sleep;

use crate::bed::{Bed, Contender, Figures, node, seconds_until};

/// The future goes on to measure it at rest.
pub async fn routes(contender: &Contender) -> (Figures, impl Future<Output = Figures> + use<>) {
    let bed = Bed::new(250).await;
    let router = bed.cloud.world().add_router().to_string();
    bed.cloud.world().max_routes = 1000;
    let conf = format!("{}[Route]\nrouter-id={router}", bed.cloud.conf());
    let controller =
        contender.start_with(&bed.cluster, &conf, &["--controllers=route", "--cluster-cidr=10.244.0.0/16"]);
    let new = |number: usize| {
        node(&bed.servers[number].0, bed.servers[number].1).pod_cidrs(&format!("10.244.{number}.0/24"))
    };

    let mut times = Vec::new();
    for number in 0..6 {
        // At different points of a peer's period of ten seconds.
        sleep(Duration::from_secs(2 * number as u64).saturating_sub(Duration::from_secs(1))).await;
        let began = Instant::now();
        let name = bed.cluster.register(new(number)).await.name().to_owned();
        times.push(
            seconds_until(began, 10, async || bed.cluster.node(&name).await.unwrap().is_routed()).await,
        );
    }
    // The first waited for the controller to start.
    times.remove(0);
    times.sort_by(f64::total_cmp);

    bed.cloud.forget_requests();
    let began = Instant::now();
    bed.cluster.register_all((6..206).map(new)).await;
    let has_all_pairs =
        || bed.cloud.world().ports.values().filter(|port| !port.pairs.is_empty()).count() == 206;
    let seconds = seconds_until(began, 100, async || {
        has_all_pairs() && bed.cluster.nodes().await.iter().all(Node::is_routed)
    })
    .await;
    let writes = bed.cloud.count(|request| request.is_write() && request.path.contains("/routers/"));
    let figures = vec![
        ("one Node, median, s", times[2]),
        ("one Node, longest, s", times[4]),
        ("200 Nodes, s", seconds),
        ("router writes for those", writes as f64),
    ];
    let at_rest = async move {
        let _controller = controller;
        sleep(Duration::from_secs(65)).await;
        bed.cloud.forget_requests();
        sleep(Duration::from_secs(300)).await;
        let is_for_routes =
            |request: &Request| request.path.contains(&router) || request.param("device_id") == Some(&router);
        vec![
            ("at rest, requests a minute for routes", bed.cloud.count(is_for_routes) as f64 / 5.0),
            ("and with those for Nodes", bed.cloud.count(|_| true) as f64 / 5.0),
        ]
    };
    (figures, at_rest)
}
