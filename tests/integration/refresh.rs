//! Keeping addresses and labels true.

use serde_json::json;
use testbed::cloud::{Fault, OTHER_PROJECT, Request};

use crate::{Bed, assert_has};

/// Polls every second.
const BRISK: [&str; 1] = ["--node-status-update-frequency=10s"];

#[tokio::test]
async fn addresses_follow_neutron_even_when_nova_never_hears_of_the_change() {
    let bed = Bed::new().await;
    let server = bed.cloud.world().boot_on("db", &["private", "storage"]);
    let ports = bed.cloud.world().servers[&server].ports.clone();
    let (moved, _) = bed.cloud.world().add_floating_ip(ports[0]);
    let (released, _) = bed.cloud.world().add_floating_ip(ports[0]);
    bed.cloud.world().neutron_notifies_nova = false;
    bed.cluster.register(testbed::Registration::named("db").on(server)).await;
    let controller = bed.launch().args(BRISK).spawn();
    assert_eq!(bed.cluster.initialised("db").await.addresses("ExternalIP").len(), 2);

    let (internal, external) = {
        let mut world = bed.cloud.world();
        world.disassociate(moved);
        world.floating_ips.remove(&released);
        world.delete_port(ports[1]);
        let storage = world.network("storage");
        let port = world.add_port(storage);
        world.attach(server, port);
        (world.fixed_ips(server), world.add_floating_ip(port).1.to_string())
    };
    bed.cluster
        .wait("db", |node| {
            node.addresses("InternalIP") == internal && node.addresses("ExternalIP") == [&external]
        })
        .await;
    let reads = || bed.cloud.count(|request| request.path.ends_with(&server.to_string()));
    let before = reads();
    testbed::until("the server is read again", async || reads() > before + 1).await;
    drop(controller);
    assert_eq!(bed.successful_writes().len(), 3, "what Nova still lists does not come back");
}

#[tokio::test]
async fn what_another_project_owns_is_taken_from_nova() {
    let bed = Bed::new().await;
    let server = bed.cloud.world().boot_on("db", &["storage", "private"]);
    let floating = {
        let mut world = bed.cloud.world();
        let ports = world.servers[&server].ports.clone();
        let (id, ip) = world.add_floating_ip(ports[1]);
        world.floating_ips.get_mut(&id).unwrap().project = OTHER_PROJECT.into();
        world.ports.get_mut(&ports[0]).unwrap().project = OTHER_PROJECT.into();
        (id, ip.to_string())
    };
    bed.cluster.register(testbed::Registration::named("db").on(server)).await;
    let _controller = bed.launch().hurried().spawn();
    let node = bed.cluster.initialised("db").await;
    assert_eq!(node.addresses("InternalIP"), bed.cloud.world().fixed_ips(server));
    assert_eq!(node.addresses("ExternalIP"), [floating.1]);

    bed.cloud.world().disassociate(floating.0);
    bed.cluster.wait("db", |node| node.addresses("ExternalIP").is_empty()).await;
}

#[tokio::test]
async fn labels_follow_the_server_and_are_restored() {
    let bed = Bed::new().await;
    let _controller = bed.launch_with("[NodeLabels]\nmetadata-key=role").hurried().spawn();
    let (server, before) = bed.join("db").await;
    bed.cloud.world().resize(server, "large");
    bed.cloud.world().update(server, |server| {
        server.zone = "az-b".into();
        server
            .metadata
            .extend([("role", "primary"), ("secret", "x")].map(|(key, value)| (key.into(), value.into())));
    });
    let node = bed.cluster.wait("db", |node| node.label("topology.kubernetes.io/zone") == Some("az-b")).await;
    assert_eq!(node.label("node.kubernetes.io/instance-type"), Some("m1.large"));
    assert_eq!(
        ["role", "secret"].map(|key| node.label(&format!("metadata.node.openstack.org/{key}"))),
        [Some("primary"), None]
    );
    assert_ne!(node.label("topology.openstack.org/host-id"), before.label("topology.openstack.org/host-id"));
    assert_has(bed.cluster.event("db", "ZoneChanged").await["message"].as_str().unwrap(), &["az-a to az-b"]);

    bed.cluster.patch("db", json!({"metadata": {"labels": {"topology.kubernetes.io/region": null}}})).await;
    bed.cluster.wait("db", |node| node.label("topology.kubernetes.io/region").is_some()).await;

    // Shelving empties the zone, and deleting a metadata key shows in no list of changes.
    bed.cloud.world().servers[&server].zone.clear();
    bed.cloud.world().servers[&server].metadata.clear();
    let node = bed.cluster.wait("db", |node| node.label("metadata.node.openstack.org/role").is_none()).await;
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("az-b"));
}

#[tokio::test]
async fn a_poll_finds_a_change_although_novas_clock_is_wrong() {
    for minutes in [-20, 20] {
        let bed = Bed::new().await;
        bed.cloud.world().clock_skew = jiff::SignedDuration::from_mins(minutes);
        let server = bed.cloud.world().boot_many("db", 1)[0];
        bed.cloud.inject(Fault::Html(503), Request::is_poll);
        let _controller =
            bed.launch().args(["--node-status-update-frequency=100h", "--node-monitor-period=200ms"]).spawn();
        bed.cluster.register(testbed::Registration::named("db-0").on(server).ready("False")).await;
        bed.cluster.initialised("db-0").await;
        bed.cloud.world().resize(server, "large");
        bed.cloud.heal();
        bed.cluster
            .wait("db-0", |node| node.label("node.kubernetes.io/instance-type") == Some("m1.large"))
            .await;
    }
}

#[tokio::test]
async fn a_cloud_without_floating_ips_or_dns_works() {
    let bed = Bed::new().await;
    bed.cloud.world().has_floating_ips = false;
    bed.cloud.world().has_dns_extension = false;
    let server = bed.cloud.world().boot("Db_1");
    bed.cluster.register(testbed::Registration::named("db-1")).await;
    let _controller = bed.launch().spawn();
    assert_eq!(
        bed.cluster.initialised("db-1").await.addresses("InternalIP"),
        bed.cloud.world().fixed_ips(server)
    );
}

#[tokio::test]
async fn a_kubelet_that_rewrites_the_addresses_starts_no_war() {
    let bed = Bed::new().await;
    let _controller = bed.launch().hurried().spawn();
    let (_, node) = bed.join("db").await;
    let overwrite = || {
        bed.cluster.patch_status(
            "db",
            json!({"addresses": [{"type": "Hostname", "address": "db"}, {"$patch": "replace"}]}),
        )
    };
    for _ in 0..3 {
        overwrite().await;
        bed.cluster.wait("db", |now| now.address_list() == node.address_list()).await;
    }
    assert_has(
        bed.cluster.event("db", "Contested").await["message"].as_str().unwrap(),
        &["--cloud-provider=external"],
    );
    bed.cluster.forget_requests();
    overwrite().await;
    bed.two_full_reads().await;
    assert_eq!(bed.successful_writes(), Vec::<String>::new());
}
