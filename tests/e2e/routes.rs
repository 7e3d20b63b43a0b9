//! Routes on the real Neutron.

use std::collections::BTreeSet;

use serde_json::json;
use testbed::lab::Lab;
use testbed::tenant::{fixed_ips, id};
use testbed::{Node, Registration, timed, until_it_holds};

use crate::launch;

const CIDRS: [&str; 2] = ["10.244.1.0/24", "fd00:244:0:1::/64"];

#[tokio::test]
async fn routes_and_pairs_come_are_repaired_and_go_and_those_of_others_stay() {
    let lab = Lab::empty().await;
    let (demo, cluster) = (&lab.demo, &lab.cluster);
    let (server, stranger) =
        (demo.boot("worker", &["storage", "private"]).await, demo.port_on("private").await);
    let port = demo.port_of(server, "private").await;
    let foreign =
        [format!("10.244.9.0/24 via {}", fixed_ips(&stranger)[0]), "10.0.0.0/8 via 10.0.15.250".into()];
    demo.change_routes("add", &[&foreign[0], &foreign[1], "10.244.8.0/24 via 10.0.15.250"]).await.ok();
    let only_the_users_pair = async || {
        demo.update(
            "port",
            id(&port),
            json!({"allowed_address_pairs": [{"ip_address": "10.244.0.0/16"}]}),
            None,
        )
        .await
        .ok();
    };
    only_the_users_pair().await;
    let conf = format!("[Route]\nrouter-id={}", id(&demo.router().await));
    let _controller = launch(&lab, &conf)
        .args([
            "--cluster-cidr=10.244.0.0/16,fd00:244::/48",
            "--route-reconciliation-period=500ms",
            "--node-status-update-frequency=30s",
        ])
        .spawn();
    let becomes = async |ours: &[String], pairs: &[&str]| {
        let routes: BTreeSet<_> = foreign.iter().chain(ours).cloned().collect();
        let wanted = (
            routes,
            pairs.iter().chain(&["10.244.0.0/16"]).map(ToString::to_string).collect::<BTreeSet<_>>(),
        );
        until_it_holds(
            "routes and pairs",
            async || (demo.routes().await, demo.pairs(server).await),
            |found| *found == wanted,
        )
        .await;
    };
    becomes(&[], &[]).await;

    let node = || Registration::named("worker").on(server).pod_cidrs(&CIDRS.join(","));
    cluster.register(node()).await;
    timed("a new Node is routed", cluster.wait("worker", Node::is_routed)).await;
    let ours: Vec<_> =
        CIDRS.iter().zip(fixed_ips(&port)).map(|(cidr, ip)| format!("{cidr} via {ip}")).collect();
    becomes(&ours, &CIDRS).await;

    demo.change_routes("remove", &[&ours[0], &ours[1]]).await.ok();
    becomes(&ours, &CIDRS).await;
    only_the_users_pair().await;
    becomes(&ours, &CIDRS).await;

    cluster.delete("worker").await;
    timed("its routes go", becomes(&[], &[])).await;
    until_it_holds(
        "the port",
        async || demo.port_of(server, "private").await,
        |port| port["tags"] == json!([]),
    )
    .await;
    demo.change_routes("remove", &[&foreign[0], &foreign[1]]).await.ok();
}
