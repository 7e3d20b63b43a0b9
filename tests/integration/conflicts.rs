//! Other writers of the same Nodes and Services.

use serde_json::{Value, json};
use testbed::cloud::OTHER_PROJECT;
use testbed::{Registration, Service, UNINITIALIZED, assert_has, until};

use crate::Bed;

const OTHER_LOGIN: &str = "username=other\ntenant-name=other";
const FOREIGN_NODES: &str = r#"openstack_ccm_nodes{reason="Verified",state="foreign"}"#;

#[tokio::test]
async fn controllers_of_two_projects_do_not_write_each_others_nodes() {
    let bed = Bed::new().await;
    let first = bed.launch().hurried().spawn();
    bed.join("ours").await;
    let server = bed.cloud.world().boot("theirs");
    {
        let mut world = bed.cloud.world();
        let port = world.first_port(server).id;
        world.servers[&server].project = OTHER_PROJECT.into();
        world.ports.get_mut(&port).unwrap().project = OTHER_PROJECT.into();
    }
    bed.cluster.register(Registration::named("theirs").on(server).claiming(server)).await;
    bed.cluster.verdict("theirs", "InstanceNotFound").await;

    bed.cluster.forget_requests();
    let second = bed.launch_with(OTHER_LOGIN).hurried().spawn();
    bed.cluster.initialised("theirs").await;
    bed.two_full_reads().await;
    assert_eq!(bed.successful_writes(), ["patch nodes/status theirs", "patch nodes theirs"]);
    for controller in [first, second] {
        controller.metric_is(FOREIGN_NODES, 1.0).await;
    }
    assert!(bed.launch().args(["check"]).finish().await.0.success());
}

#[tokio::test]
async fn controller_without_any_node_stops_writing_once_it_is_reverted() {
    let bed = Bed::new().await;
    let _first = bed.launch().hurried().spawn();
    bed.join("ours").await;
    bed.cluster.forget_requests();
    let second = bed.launch_with("region=RegionTwo").hurried().spawn();
    until("the condition is written and reverted", async || bed.successful_writes().len() >= 2).await;
    second.metric_is(FOREIGN_NODES, 1.0).await;
    bed.two_full_reads().await;
    assert_eq!(bed.successful_writes().len(), 2);
}

#[tokio::test]
async fn each_reverted_field_of_a_node_is_rate_limited() {
    let bed = Bed::new().await;
    let router = bed.cloud.world().add_router();
    let launch =
        bed.launch_with(&format!("[Route]\nrouter-id={router}")).args(["--cluster-cidr=10.244.0.0/16"]);
    let _controller = launch.hurried().spawn();
    let set_condition =
        |kind| json!({"status": {"conditions": [{"type": kind, "status": "Unknown", "reason": "Other"}]}});
    let cases = [
        ("condition", "/status", set_condition("CloudIdentity"), "condition CloudIdentity"),
        ("network", "/status", set_condition("NetworkUnavailable"), "condition NetworkUnavailable"),
        ("seen", "", json!({"metadata": {"annotations": {"node.openstack.org/seen": null}}}), "annotation"),
        (
            "taint",
            "",
            json!({"spec": {"taints": [{"key": UNINITIALIZED, "effect": "NoSchedule"}]}}),
            "taints",
        ),
    ];
    for (index, (name, subresource, revert, expected)) in cases.iter().enumerate() {
        let server = bed.cloud.world().boot(name);
        let node = Registration::named(name).on(server).claiming(server);
        bed.cluster.register(node.pod_cidrs(&format!("10.244.{index}.0/24"))).await;
        let is_correct = |node: &testbed::Node| {
            node.is_initialised()
                && node.is_routed()
                && node.reason() == "Verified"
                && node.0["metadata"]["annotations"]["node.openstack.org/seen"].is_string()
        };
        // The write at initialisation counts only for these two.
        let write_count = if ["network", "taint"].contains(name) { 3 } else { 4 };
        for _ in 0..write_count {
            bed.cluster.wait(name, is_correct).await;
            bed.cluster.patch(&format!("{name}{subresource}"), revert.clone()).await;
        }
        assert_has(&bed.cluster.warning(name, "Contested").await, &[expected]);
    }
    bed.cluster.forget_requests();
    bed.two_full_reads().await;
    assert_eq!(bed.successful_writes(), Vec::<String>::new());
}

#[tokio::test]
async fn stripped_finalizer_and_annotation_are_written_three_times_and_the_service_is_served() {
    let bed = Bed::new().await;
    let proxy = testbed::ApiProxy::to(&bed.cluster).await;
    // Like a mutating webhook, this takes effect before the API server stores the Service.
    proxy.rewrite_bodies(|body: &mut Value| {
        if let Some(metadata) =
            body["metadata"].as_object_mut().filter(|metadata| metadata.contains_key("uid"))
        {
            metadata.remove("finalizers");
            metadata.remove("annotations");
        }
    });
    let controller = bed.launch().spawn();
    bed.join("worker").await;
    drop(controller);
    let _controller = bed.launch().kubeconfig(&proxy.kubeconfig()).hurried().spawn();
    assert!(!bed.cluster.expose(Service::new("web", &["80"])).await.has_finalizer());
    for field in ["finalizer", "annotations"] {
        assert_has(&bed.cluster.warning("web", &format!("Service's {field}")).await, &["Contested"]);
    }
    bed.two_full_reads().await;
    assert_eq!(
        bed.cluster.requests().iter().filter(|request| request.resource == "services/status").count(),
        6
    );
    assert_eq!(bed.demo().await.balancers().await.len(), 1);
}
