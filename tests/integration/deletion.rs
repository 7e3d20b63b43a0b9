//! Removing dead Nodes, and sparing live ones.

use serde_json::json;
use testbed::cloud::{Fault, OTHER_PROJECT, PROJECT};
use testbed::{ApiProxy, Node, Registration, SHUTDOWN, assert_has, timed, until};
use uuid::Uuid;

use crate::Bed;

const KEEP: &str = "node.openstack.org/keep";
const SEEN: &str = "node.openstack.org/seen";

impl Bed {
    /// Working Nodes named `node-0` and so on, which the running controller has verified.
    pub async fn fleet(&self, count: usize, ready: &str) -> Vec<Uuid> {
        let servers = self.cloud.world().boot_many("node", count);
        let node = |(number, &server)| Registration::named(&format!("node-{number}")).on(server).ready(ready);
        self.cluster.register_all(servers.iter().enumerate().map(node)).await;
        self.cluster.wait_for_all("all are initialised", Node::is_initialised).await;
        servers
    }

    fn deletes(&self) -> Vec<u64> {
        self.cluster
            .node_writes()
            .iter()
            .filter(|write| write.verb == "delete")
            .map(|write| write.code)
            .collect()
    }

    async fn kept(&self, name: &str, because: &str) {
        let node = self.cluster.wait(name, |node| node.message().contains(because)).await;
        assert_eq!(node.reason(), "InstanceNotFound");
        let has_the_evidence = |event: &serde_json::Value| event["message"] == node.message();
        until("an event says so", async || {
            self.cluster.events(name, "InstanceNotFound").await.iter().any(has_the_evidence)
        })
        .await;
    }
}

#[tokio::test]
async fn on_novas_record_any_number_go_under_default_flags() {
    let bed = Bed::new().await;
    let controller = bed.launch().spawn();
    let servers = bed.fleet(101, "Unknown").await;
    bed.cloud.use_measured_latency(std::time::Duration::ZERO);
    bed.cloud.world().delete(servers[100]);
    timed("one Node removed", bed.cluster.gone("node-100")).await;
    let event = bed.cluster.event("node-100", "DeletingNode").await;
    assert_has(event["message"].as_str().unwrap(), &["this project deleted", &servers[100].to_string()]);
    assert_eq!(event["source"]["component"], "cloud-node-lifecycle-controller");

    for &server in &servers[..60] {
        bed.cloud.world().delete(server);
    }
    let deleted = r#"openstack_ccm_node_deletions_total{evidence="deletion_record"}"#;
    timed("60 of 100 Nodes removed", controller.metric_is(deleted, 61.0)).await;
    let left = bed.cluster.nodes().await;
    assert!(left.len() == 40 && left.iter().all(|node| servers[60..].contains(&node.server().unwrap())));
}

#[tokio::test]
async fn a_nova_without_instance_actions_proves_a_deletion_by_its_list_of_changes() {
    let bed = Bed::new().await;
    bed.cloud.world().microversion = 1;
    let controller = bed.launch().args(["--node-monitor-period=200ms"]).spawn();
    for server in bed.fleet(3, "Unknown").await {
        // The first poll with a new token must know which list to ask for.
        let mut world = bed.cloud.world();
        world.tokens.clear();
        world.delete(server);
    }
    controller.metric_is(r#"openstack_ccm_node_deletions_total{evidence="deletion_record"}"#, 3.0).await;
}

#[tokio::test]
async fn without_a_record_one_goes_and_sixty_trip_the_stop_even_after_a_restart() {
    let bed = Bed::new().await;
    let controller = bed.launch().hurried().spawn();
    let servers = bed.fleet(101, "Unknown").await;
    bed.cloud.world().delete_and_archive(servers[100]);
    bed.cluster.gone("node-100").await;
    assert_has(
        bed.cluster.event("node-100", "DeletingNode").await["message"].as_str().unwrap(),
        &["seen earlier"],
    );

    {
        let mut world = bed.cloud.world();
        servers[..60].iter().for_each(|&server| world.delete_and_archive(server));
    }
    let stopped = r#"openstack_ccm_nodes_kept{cause="too_many"}"#;
    controller.metric_is(stopped, 60.0).await;
    controller.metric_is(r#"openstack_ccm_node_deletion_refusals_total{cause="too_many"}"#, 60.0).await;
    bed.kept("node-0", "60 of 100 Nodes").await;
    drop(controller);
    bed.launch().hurried().spawn().metric_is(stopped, 60.0).await;
    assert_eq!((bed.cluster.nodes().await.len(), bed.deletes()), (100, vec![200]));
}

#[tokio::test]
async fn the_stop_counts_servers_that_cannot_be_read_and_nodes_that_are_still_ready() {
    for others_fail in [true, false] {
        let bed = Bed::new().await;
        let _controller = bed.launch().spawn();
        let servers = bed.fleet(5, "True").await;
        let other = servers[1];
        if others_fail {
            bed.cloud.inject(Fault::Own(500), move |request| request.path.ends_with(&other.to_string()));
        } else {
            bed.cloud.world().delete_and_archive(other);
        }
        bed.cloud.world().delete_and_archive(servers[0]);
        bed.cluster.set_ready("node-0", "Unknown").await;
        bed.kept("node-0", "2 of 5 Nodes").await;
    }
}

#[tokio::test]
async fn a_login_that_changes_project_in_the_middle_of_a_lookup_leaves_no_false_record() {
    let bed = Bed::new().await;
    let server = bed.cloud.world().boot("db");
    bed.cluster.register(Registration::named("db").claiming(server).ready("True")).await;
    bed.cloud.world().rescope(OTHER_PROJECT);
    // Unhurried, so that no poll is first to meet the change.
    let _controller = bed.launch().spawn();
    bed.cluster.verdict("db", "InstanceNotFound").await;
    bed.cloud.world().rescope(PROJECT);
    bed.cluster.set_ready("db", "Unknown").await;
    let Node(node) = bed.cluster.initialised("db").await;
    assert_has(node["metadata"]["annotations"][SEEN].as_str().unwrap(), &[PROJECT]);
}

#[tokio::test]
async fn a_node_that_is_ready_or_annotated_or_never_seen_is_kept_and_says_why() {
    let bed = Bed::new().await;
    let controller = bed.launch().hurried().spawn();
    let servers = bed.fleet(2, "True").await;
    bed.cluster.patch("node-1", json!({"metadata": {"annotations": {KEEP: "true"}}})).await;
    bed.cluster.set_ready("node-1", "False").await;
    for server in servers {
        bed.cloud.world().delete(server);
    }
    bed.cluster.register(Registration::named("stranger").claiming(Uuid::new_v4()).ready("Unknown")).await;
    for (name, because, cause) in [
        ("node-0", "because it is Ready", "ready"),
        ("node-1", KEEP, "keep_annotation"),
        ("stranger", "nothing shows that the server was ever there", "no_proof"),
    ] {
        bed.kept(name, because).await;
        controller.metric_is(&format!("openstack_ccm_nodes_kept{{cause=\"{cause}\"}}"), 1.0).await;
    }
    assert_eq!(bed.deletes(), [0; 0]);

    bed.cluster.set_ready("node-0", "Unknown").await;
    bed.cluster.patch("node-1", json!({"metadata": {"annotations": {KEEP: null}}})).await;
    bed.cluster.gone("node-0").await;
    bed.cluster.gone("node-1").await;
}

/// The annotation is spelled out, since every later release must still read this one.
#[tokio::test]
async fn the_record_on_a_node_counts_only_for_its_own_cloud_region_project_and_server() {
    let bed = Bed::new().await;
    let cloud = bed.cloud.url.trim_start_matches("http://");
    for field in ["none", "server", "project", "region", "cloud"] {
        let server = Uuid::new_v4();
        let mut seen = json!({"server": server, "project": testbed::cloud::PROJECT, "region": "RegionOne", "cloud": cloud});
        seen[field] = json!(Uuid::max());
        let node = Registration::named(field).claiming(server).untainted().ready("Unknown");
        bed.cluster.register(node.annotated(SEEN, &seen.to_string())).await;
    }
    let controller = bed.launch().spawn();
    bed.cluster.gone("none").await;
    controller.metric_is(r#"openstack_ccm_nodes_kept{cause="no_proof"}"#, 4.0).await;
}

#[tokio::test]
async fn a_remembered_absence_deletes_nothing() {
    let bed = Bed::new().await;
    let _controller =
        bed.launch().args(["--node-status-update-frequency=10h", "--node-monitor-period=1h"]).spawn();
    let server = bed.fleet(1, "True").await[0];
    bed.cluster.patch("node-0", json!({"metadata": {"annotations": {KEEP: "true"}}})).await;
    let record = bed.cloud.world().servers.shift_remove(&server).unwrap();
    bed.cluster.set_ready("node-0", "Unknown").await;
    bed.kept("node-0", KEEP).await;

    bed.cloud.world().servers.insert(server, record);
    bed.cluster.patch("node-0", json!({"metadata": {"annotations": {KEEP: null}}})).await;
    bed.cluster.verdict("node-0", "Verified").await;
}

#[tokio::test]
async fn a_node_that_is_recreated_or_turns_ready_during_its_deletion_survives() {
    let bed = Bed::new().await;
    let proxy = ApiProxy::to(&bed.cluster).await;
    let _controller = bed.launch().hurried().kubeconfig(&proxy.kubeconfig()).spawn();
    let servers = bed.fleet(2, "Unknown").await;
    let deletes = ["node-0", "node-1"].map(|name| proxy.hold("DELETE", &format!("/api/v1/nodes/{name}")));
    for server in servers {
        bed.cloud.world().delete(server);
    }
    let held = futures::future::join_all(deletes).await;
    bed.cluster.delete("node-0").await;
    let (_, namesake) = bed.join("node-0").await;
    bed.cluster.set_ready("node-1", "True").await;
    drop(held);

    until("both are answered", async || bed.deletes().len() == 2).await;
    assert_eq!(bed.deletes(), [409, 409]);
    bed.kept("node-1", "because it is Ready").await;
    assert_eq!(bed.cluster.node("node-0").await.unwrap().uid(), namesake.uid());
}

#[tokio::test]
async fn a_node_inherited_by_a_replacement_server_survives_being_not_ready() {
    let bed = Bed::new().await;
    let controller = bed.launch().hurried().spawn();
    let (old, _) = bed.join("db").await;
    bed.cloud.world().delete(old);
    let replacement = bed.cloud.world().boot("db");
    bed.cluster.patch_status("db", json!({"nodeInfo": {"systemUUID": replacement}})).await;
    let node = bed.cluster.verdict("db", "InstanceMismatch").await;
    assert_has(node.message(), &[&old.to_string(), &replacement.to_string(), "delete this Node"]);

    bed.cluster.set_ready("db", "Unknown").await;
    bed.two_full_reads().await;
    drop(controller);
    let unreadable = replacement.to_string();
    bed.cloud.inject(Fault::Own(500), move |request| request.path.ends_with(&unreadable));
    let _controller = bed.launch().hurried().spawn();
    bed.two_full_reads().await;
    assert_eq!((bed.cluster.node("db").await.unwrap().reason(), bed.deletes()), ("InstanceMismatch", vec![]));

    bed.cloud.heal();
    bed.cloud.world().delete(replacement);
    bed.cluster.gone("db").await;
}

#[tokio::test]
async fn a_not_ready_node_is_tainted_while_its_server_is_not_running() {
    let bed = Bed::new().await;
    let _controller = bed.launch().hurried().spawn();
    let off = ["SHUTOFF", "SHELVED", "SHELVED_OFFLOADED", "SUSPENDED", "PAUSED", "SOFT_DELETED"];
    let servers = bed.fleet(off.len(), "Unknown").await;
    let is_tainted = |node: &Node| node.taints().contains(&SHUTDOWN);
    for (&server, status) in servers.iter().zip(off) {
        bed.cloud.world().set_status(server, status);
    }
    bed.cluster.wait_for_all("all are tainted", is_tainted).await;
    bed.cluster.event("node-0", "ServerShutDown").await;

    bed.cluster.set_ready("node-0", "True").await;
    for &server in &servers[1..] {
        bed.cloud.world().set_status(server, "ACTIVE");
    }
    assert_eq!(bed.cluster.wait_for_all("none is tainted", |node| !is_tainted(node)).await.len(), off.len());
}

#[tokio::test]
async fn nodes_that_are_not_ours_are_not_written_and_are_looked_up_only_for_routes_and_pools() {
    let bed = Bed::new().await;
    let dead = bed.cloud.world().boot("dead");
    bed.cloud.world().delete(dead);
    let unmanaged = Registration::named("unmanaged").claiming(dead);
    let nodes = [
        Registration::named("aws").provider_id("aws:///zone/i-1"),
        Registration::named("west").provider_id(&format!("openstack://west/{dead}")),
        unmanaged.labelled("node-restriction.kubernetes.io/openstack-unmanaged", "true"),
    ];
    bed.cluster.register_all(nodes.map(|node| node.on(dead).ready("Unknown"))).await;
    let controller = bed.launch().hurried().args(["--controllers=cloud-node,cloud-node-lifecycle"]).spawn();
    assert_eq!(bed.cluster.initialised("unmanaged").await.reason(), "");
    controller.metric_is(r#"openstack_ccm_nodes{reason="None",state="foreign"}"#, 2.0).await;
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    assert_eq!(bed.successful_writes(), ["patch nodes unmanaged"]);
    assert_eq!(bed.cloud.served().len(), bed.cloud.logins());

    drop(controller);
    let _controller = bed.launch().hurried().spawn();
    bed.two_full_reads().await;
    assert_eq!(bed.successful_writes(), ["patch nodes unmanaged"]);
}

#[tokio::test]
async fn an_untainted_node_is_bound_by_uuid_or_by_name_and_address_and_then_goes_with_its_server() {
    let bed = Bed::new().await;
    let servers = bed.cloud.world().boot_many("node", 3);
    let ip = bed.cloud.world().fixed_ips(servers[1]).remove(0);
    let nodes = [
        Registration::named("node-0").on(servers[0]),
        Registration::named("node-1").node_ip(&ip),
        Registration::named("node-2"),
    ];
    bed.cluster.register_all(nodes.map(|node| node.untainted().ready("Unknown"))).await;
    let _controller = bed.launch().hurried().spawn();
    for (name, server) in [("node-0", servers[0]), ("node-1", servers[1])] {
        bed.cluster.wait(name, |node| node.server() == Some(server)).await;
        bed.cloud.world().delete(server);
        bed.cluster.gone(name).await;
    }
    assert_eq!(bed.cluster.verdict("node-2", "InstanceNotFound").await.provider_id(), None);
    bed.cloud.world().delete(servers[2]);
    bed.two_full_reads().await;
    assert!(bed.cluster.node("node-2").await.is_some(), "it may be any machine of that name");
}

#[tokio::test]
async fn a_namesake_without_the_nodes_address_neither_binds_it_nor_takes_it_along() {
    let bed = Bed::new().await;
    let [own, namesake, other] = ["db", "db", "web"].map(|name| bed.cloud.world().boot(name));
    bed.cloud.world().update(own, |server| server.name = "renamed".into());
    let ip = bed.cloud.world().fixed_ips(own).remove(0);
    let nodes = [Registration::named("db").node_ip(&ip), Registration::named("web").node_ip("192.0.2.1")];
    bed.cluster.register_all(nodes.map(|node| node.ready("False"))).await;
    let _controller = bed.launch().hurried().spawn();
    assert_eq!(bed.cluster.initialised("db").await.server(), Some(own), "not {namesake}");

    bed.cluster.verdict("web", "NodeIPMismatch").await;
    bed.cloud.world().delete(other);
    bed.cluster.verdict("web", "InstanceNotFound").await;
}

#[tokio::test]
async fn a_restored_servers_earlier_deletion_is_no_proof() {
    let bed = Bed::new().await;
    let server = bed.cloud.world().boot("db");
    bed.cloud.world().servers[&server].actions.extend(["delete", "restore"]);
    let lost = Fault::Json(
        404,
        json!({"itemNotFound": {"message": format!("Instance {server} could not be found.")}}),
    );
    bed.cloud.inject(lost, move |request| request.path.ends_with(&server.to_string()));
    bed.cluster.register(Registration::named("db").claiming(server).ready("Unknown")).await;
    let _controller = bed.launch().spawn();
    bed.kept("db", "nothing shows").await;
}

#[tokio::test]
async fn a_login_that_may_not_read_instance_actions_is_no_outage() {
    // An access rule of an application credential answers 401, and a policy 403.
    for status in [401, 403] {
        let bed = Bed::new().await;
        let controller = bed.launch().args(["--node-monitor-period=200ms"]).spawn();
        let servers = bed.fleet(30, "Unknown").await;
        bed.cloud.inject(Fault::Own(status), |request| request.path.ends_with("/os-instance-actions"));
        servers[..5].iter().for_each(|&server| bed.cloud.world().delete(server));
        controller.metric_is(r#"openstack_ccm_node_deletions_total{evidence="seen_before"}"#, 5.0).await;
        assert!(bed.cloud.logins() == 1 && !controller.log().contains("failing"), "{}", controller.log());
    }
}

#[tokio::test]
async fn a_down_cells_not_found_deletes_nothing_with_or_without_instance_actions() {
    for may_read_actions in [true, false] {
        let bed = Bed::new().await;
        let _controller = bed.launch().hurried().spawn();
        let server = bed.fleet(2, "Unknown").await[0];
        if !may_read_actions {
            bed.cloud.inject(Fault::Own(401), |request| request.path.ends_with("/os-instance-actions"));
        }
        // As for a server that has no request spec.
        let lost = json!({"itemNotFound": {"message": format!("Instance {server} could not be found.")}});
        bed.cloud.inject(Fault::Json(404, lost), move |request| {
            let version = request.header("x-openstack-nova-api-version");
            request.path.ends_with(&server.to_string()) && version.is_some_and(|version| version != "2.1")
        });
        bed.cloud.world().servers[&server].in_down_cell = true;
        let asked = || bed.cloud.count(|request| request.path.ends_with("/os-instance-actions"));
        until("it has asked again and again", async || asked() >= 4 || !bed.deletes().is_empty()).await;
        assert_eq!(bed.cluster.nodes().await.len(), 2);
    }
}

#[tokio::test]
async fn a_cell_that_is_down_holds_up_no_node_of_another() {
    for microversion in [79, 104] {
        let bed = Bed::new().await;
        bed.cloud.world().microversion = microversion;
        let controller = bed.launch().hurried().spawn();
        let servers = bed.fleet(8, "Unknown").await;
        servers[1..].iter().for_each(|server| bed.cloud.world().servers[server].in_down_cell = true);
        bed.two_full_reads().await;
        bed.cloud.world().delete(servers[0]);
        bed.cluster.gone("node-0").await;
        assert!(bed.cluster.nodes().await.len() == 7 && !controller.log().contains("failing"));
    }
}
