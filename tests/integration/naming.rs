//! The controller's authority over names.

use serde_json::json;
use testbed::{Node, Registration, UNINITIALIZED, assert_has};
use uuid::Uuid;

use crate::Bed;

#[tokio::test]
async fn the_usual_installers_names_are_initialised_with_any_nova_and_no_hint_of_the_server() {
    for (microversion, keeps_dots) in [(104, false), (88, false), (60, true)] {
        let bed = Bed::new().await;
        bed.cloud.world().microversion = microversion;
        bed.cloud.world().hostnames_keep_dots = keeps_dots;
        let _controller = bed.launch().spawn();
        for (display_name, name) in [
            ("Short_Host", "short-host"),
            ("worker-1", "worker-1.novalocal"),
            ("nodes-1.oma.k8s.local", "nodes-1.oma.k8s.local"),
            ("nodes-2.oma.k8s.local", "nodes-2-oma-k8s-local"),
            ("Upper.Case", "upper.case"),
            ("worker/925f", "worker925f"),
            ("節点", "server-ID"),
        ] {
            let server = bed.cloud.world().boot(display_name);
            let name = name.replace("ID", &server.to_string());
            bed.cluster.register(Registration::named(&name)).await;
            let node = bed.cluster.initialised(&name).await;
            assert_eq!((node.server(), node.reason()), (Some(server), "Verified"), "at 2.{microversion}");
        }
    }
}

#[tokio::test]
async fn a_misnamed_node_is_held_and_goes_once_its_server_has_joined_properly() {
    let bed = Bed::new().await;
    let controller = bed.launch().spawn();
    let server = bed.cloud.world().boot("Db_1");
    bed.cluster.register(Registration::named("ldm-0110069").on(server)).await;

    let held = bed.cluster.verdict("ldm-0110069", "NameConflict").await;
    let fix = "openstack-cloud-controller-manager kubelet";
    assert_has(held.message(), &["\"ldm-0110069\"", "names it \"db-1\"", &server.to_string(), fix]);
    assert_eq!(held.addresses("InternalIP"), bed.cloud.world().fixed_ips(server));
    assert_eq!(bed.cluster.event("ldm-0110069", "NameConflict").await["type"], "Warning");
    controller.metric_is(r#"openstack_ccm_nodes{reason="NameConflict",state="waiting"}"#, 1.0).await;

    // A kubelet may write its own conditions, so ours must decide nothing.
    let forged = json!({"type": "CloudIdentity", "status": "True", "reason": "Verified"});
    bed.cluster.patch_status("ldm-0110069", json!({"conditions": [forged]})).await;
    let held = bed.cluster.verdict("ldm-0110069", "NameConflict").await;
    assert!(held.taints().contains(&UNINITIALIZED) && held.provider_id().is_none());

    bed.cluster.register(Registration::named("db-1").on(server)).await;
    bed.cluster.initialised("db-1").await;
    bed.cluster.verdict("ldm-0110069", "DuplicateInstance").await;
    bed.cluster.set_ready("ldm-0110069", "Unknown").await;
    bed.cluster.gone("ldm-0110069").await;
    let event = bed.cluster.event("ldm-0110069", "DeletingNode").await;
    assert_has(event["message"].as_str().unwrap(), &["has joined as \"db-1\""]);
}

#[tokio::test]
async fn a_held_node_goes_with_its_server_and_is_released_by_warn() {
    let bed = Bed::new().await;
    let servers = bed.cloud.world().boot_many("node", 2);
    let holding = bed.launch().hurried().spawn();
    for (name, &server) in ["doomed", "released"].into_iter().zip(&servers) {
        bed.cluster.register(Registration::named(name).on(server).ready("Unknown")).await;
        bed.cluster.verdict(name, "NameConflict").await;
    }
    bed.cloud.world().delete(servers[0]);
    bed.cluster.gone("doomed").await;
    drop(holding);

    let _warning = bed.launch_with("[NodeName]\nenforce=warn").spawn();
    let node = bed.cluster.initialised("released").await;
    assert_eq!((node.server(), node.reason()), (Some(servers[1]), "NameConflict"));
    assert_has(node.message(), &["goes on working"]);
}

#[tokio::test]
async fn a_rename_or_another_source_never_harms_a_working_node() {
    let bed = Bed::new().await;
    let controller = bed.launch().hurried().spawn();
    let (server, _) = bed.join("db").await;
    bed.cluster.set_ready("db", "Unknown").await;
    bed.cloud.world().update(server, |server| (server.name, server.hostname) = ("new".into(), "new".into()));
    assert_has(bed.cluster.verdict("db", "NameConflict").await.message(), &["names it \"new\""]);
    bed.two_full_reads().await;
    assert_eq!(bed.cluster.events("db", "NameConflict").await.len(), 1);
    drop(controller);

    let controller = bed.launch_with("[NodeName]\nsource=uuid").hurried().spawn();
    bed.cluster.wait("db", |node| node.message().contains("source = uuid")).await;
    controller.metric_is(r#"openstack_ccm_nodes{reason="NameConflict",state="initialised"}"#, 1.0).await;
    bed.cluster.register(Registration::named(&server.to_string()).claiming(server)).await;
    bed.cluster.initialised(&server.to_string()).await;
    bed.cluster.verdict("db", "DuplicateInstance").await;
    bed.two_full_reads().await;
    assert!(bed.cluster.node("db").await.unwrap().is_initialised());
    let changes_the_spec = |write: &String| write.ends_with(" nodes db");
    assert_eq!(bed.successful_writes().into_iter().filter(changes_the_spec).count(), 1, "its initialisation");
}

#[tokio::test]
async fn a_claim_on_a_ready_nodes_server_gets_nothing() {
    let bed = Bed::new().await;
    let _controller = bed.launch().spawn();
    let (server, _) = bed.join("db").await;
    bed.cluster.register(Registration::named("db.novalocal").claiming(server)).await;
    let node = bed.cluster.verdict("db.novalocal", "DuplicateInstance").await;
    assert!(!node.is_initialised() && node.addresses("InternalIP").is_empty());
    assert_eq!(node.label("topology.kubernetes.io/zone"), None);
    assert_eq!(bed.cluster.node("db").await.unwrap().reason(), "Verified");

    bed.cluster.delete("db").await;
    bed.cluster.initialised("db.novalocal").await;
}

#[tokio::test]
async fn two_servers_with_one_name_never_get_each_others_provider_id() {
    let bed = Bed::new().await;
    let twins = ["twin"; 2].map(|name| bed.cloud.world().boot(name));
    let _controller = bed.launch().spawn();
    for server in twins {
        let ip = bed.cloud.world().fixed_ips(server).remove(0);
        for name in ["twin", "twin.novalocal"] {
            let node = || Registration::named(name);
            for (registration, expected) in [
                (node().on(server), Some(server)),
                (node().on(Uuid::new_v4()).node_ip(&ip), Some(server)),
                (node().on(Uuid::new_v4()), None),
                (node().node_ip("192.0.2.1"), None),
            ] {
                bed.cluster.register(registration).await;
                let decided = |node: &Node| {
                    node.is_initialised() || node.condition("CloudIdentity", "status") == "False"
                };
                assert_eq!(bed.cluster.wait(name, decided).await.server(), expected);
                bed.cluster.delete(name).await;
            }
        }
    }
}

#[tokio::test]
async fn a_renamed_bare_metal_server_is_found_by_its_hostname_or_its_address() {
    for microversion in [104, 88] {
        let bed = Bed::new().await;
        bed.cloud.world().microversion = microversion;
        let server = bed.cloud.world().boot("metal");
        bed.cloud.world().update(server, |server| server.name = "rack 7".into());
        let ip = bed.cloud.world().fixed_ips(server).remove(0);
        let node = Registration::named("metal").on(Uuid::new_v4());
        bed.cluster.register(if microversion < 90 { node.node_ip(&ip) } else { node }).await;
        let _controller = bed.launch().spawn();
        assert_eq!(bed.cluster.initialised("metal").await.server(), Some(server));
    }
}

#[tokio::test]
async fn the_silent_node_of_a_forgotten_server_is_not_bound_to_its_namesake() {
    let bed = Bed::new().await;
    let server = bed.cloud.world().boot("db");
    bed.cluster.register(Registration::named("db").on(Uuid::new_v4()).ready("Unknown")).await;
    let _controller = bed.launch().spawn();
    assert_eq!(bed.cluster.verdict("db", "InstanceNotFound").await.server(), None);
    bed.cluster.set_ready("db", "True").await;
    assert_eq!(bed.cluster.initialised("db").await.server(), Some(server), "it was bare metal after all");
}
