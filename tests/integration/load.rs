//! How much is asked of the cloud and the API server. These counts do not depend on the machine.

use std::time::Duration;

use testbed::cloud::Request;
use testbed::{Node, Registration, until};

use crate::Bed;

const VERIFIED: &str = r#"openstack_ccm_nodes{reason="Verified",state="initialised"}"#;

/// The default periods, a tenth as long, so that 60 polls of Nova make one cycle.
const TENFOLD: [&str; 2] = ["--node-status-update-frequency=30s", "--node-monitor-period=500ms"];

#[tokio::test]
async fn a_thousand_nodes_cost_little_to_initialise_and_little_to_keep() {
    let bed = Bed::new().await;
    bed.cloud.use_measured_latency(Duration::ZERO);
    let mut servers: Vec<_> = bed.cloud.world().boot_many("node", 1200).into_iter().enumerate().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut servers);
    let node = |&(number, server)| {
        let node = Registration::named(&format!("node-{number}")).on(server);
        let node = node.ready(if number % 10 == 0 { "Unknown" } else { "True" });
        if number % 2 == 0 { node.claiming(server) } else { node }
    };
    bed.cluster.register_all(servers[..1000].iter().map(node)).await;
    let load = || (bed.cloud.count(|request| !request.is_poll()), bed.cloud.work().as_secs_f64());

    let joining =
        bed.launch().args(["--node-status-update-frequency=10h", "--node-monitor-period=1h"]).spawn();
    joining.metric_is(VERIFIED, 1000.0).await;
    let (requests, work) = load();
    println!("measured: joining: {requests} requests, {work:.1} s of work");
    assert!(requests <= 100 && work <= 15.0, "{requests} requests, {work} s");
    assert_eq!(bed.cluster.node_writes().len(), 2000);
    drop(joining);

    bed.cluster.forget_requests();
    let resting = bed.launch().args(TENFOLD).spawn();
    resting.metric_is(VERIFIED, 1000.0).await;
    let (_, server) = servers[0];
    // Only a full read finds this, so from one to the next is a whole cycle.
    let full_read = async |zone: &str| {
        bed.cloud.world().servers[&server].zone = zone.into();
        let is_moved = |node: &Node| node.label("topology.kubernetes.io/zone") == Some(zone);
        bed.cluster.wait(&format!("node-{}", servers[0].0), is_moved).await;
    };
    full_read("az-b").await;
    bed.cloud.forget_requests();
    full_read("az-c").await;
    let (requests, work) = (load().0 + bed.cloud.count(Request::is_poll).min(60), load().1);
    println!("measured: a cycle: {requests} requests, {work:.1} s of work");
    assert!(requests <= 30 * 5 && work <= 6.5 * 5.0, "{requests} requests, {work} s");
    assert_eq!(bed.cluster.node_writes().len(), 2, "the two moves");
}

#[tokio::test]
async fn five_nodes_in_a_project_of_thousands_cost_under_two_seconds_of_work() {
    let bed = Bed::new().await;
    let servers = bed.cloud.world().boot_many("node", 5000);
    let node = |number: usize| Registration::named(&format!("node-{}", number * 999));
    bed.cluster.register_all((0..5).map(node).map(|node| node.ready("False"))).await;
    let controller =
        bed.launch().args(["--node-status-update-frequency=10h", "--node-monitor-period=200ms"]).spawn();
    controller.metric_is(VERIFIED, 5.0).await;
    until("it has polled", async || bed.cloud.count(Request::is_poll) > 0).await;
    let served = bed.cloud.served().into_iter().filter(|served| !served.request.is_poll());
    assert!(served.map(|served| served.cost).sum::<Duration>() < Duration::from_millis(1500));
    assert_eq!(bed.cluster.node("node-999").await.unwrap().server(), Some(servers[999]));
}

#[tokio::test]
async fn polling_finds_an_address_whether_the_project_is_mostly_ours_or_mostly_not() {
    for others in [0, 2000] {
        let bed = Bed::new().await;
        bed.cloud.world().boot_many("other", others);
        let _controller = bed.launch().args(["--node-status-update-frequency=40s"]).spawn();
        let servers = bed.fleet(160, "True").await;
        let port = bed.cloud.world().first_port(servers[7]).id;
        bed.cloud.world().neutron_notifies_nova = false;
        let subport = bed.cloud.world().add_subport(port, "storage").to_string();
        bed.cluster.wait("node-7", |node| node.addresses("InternalIP").contains(&&*subport)).await;
        let floating = bed.cloud.world().add_floating_ip(port).1.to_string();
        bed.cluster.wait("node-7", |node| node.addresses("ExternalIP") == [&floating]).await;
        let unfiltered = |request: &Request| {
            request.path.ends_with("/ports")
                && request.query.iter().all(|(key, _)| key == "fields" || key == "limit")
        };
        assert_eq!(
            bed.cloud.count(unfiltered) > 1,
            others == 0,
            "one look shows that the project is too large"
        );
    }
}

#[tokio::test]
async fn a_cluster_that_grows_to_fill_its_project_is_then_polled_whole() {
    let bed = Bed::new().await;
    let servers = bed.cloud.world().boot_many("node", 400);
    let _controller = bed.launch().args(["--node-status-update-frequency=20s"]).spawn();
    let looks_at_all =
        |request: &Request| request.path.ends_with("/ports") && request.param("device_id").is_none();
    let lists_all_floating_ips =
        |request: &Request| request.path.ends_with("/floatingips") && request.param("limit").is_some();
    let node = |number: usize| Registration::named(&format!("node-{number}")).on(servers[number]);
    bed.cluster.register_all((0..160).map(node)).await;
    until("it has found the project too large", async || bed.cloud.count(looks_at_all) > 0).await;
    assert_eq!(bed.cloud.count(lists_all_floating_ips), 0);
    bed.cluster.register_all((160..300).map(node)).await;
    until("it polls the whole project", async || bed.cloud.count(lists_all_floating_ips) > 0).await;
}

#[tokio::test]
async fn foreign_nodes_are_searched_by_address_only_once() {
    let bed = Bed::new().await;
    let server = bed.cloud.world().boot("inside");
    let address = bed.cloud.world().fixed_ips(server).remove(0);
    for (name, address) in [("inside", &*address), ("outside", "192.0.2.7")] {
        let node = Registration::named(name).provider_id(&format!("k3s://{name}")).node_ip(address);
        bed.cluster.register(node.untainted()).await;
    }
    let _controller = bed.launch().hurried().spawn();
    bed.two_full_reads().await;
    assert_eq!(bed.cloud.count(|request| request.param("fixed_ips").is_some()), 2);
}
