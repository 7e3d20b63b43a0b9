//! `check`.

use serde_json::{Value, json};
use testbed::cloud::{Fault, SECRET, Service};
use testbed::{Launch, Registration, assert_has};

use crate::{BINARY, Bed};

async fn check(launch: Launch, arguments: &[&str]) -> (Option<i32>, String) {
    let (status, process) = launch.args(["check"]).args(arguments).finish().await;
    (status.code(), process.stdout())
}

#[tokio::test]
async fn it_foretells_what_the_controller_does_and_writes_nothing() {
    let bed = Bed::new().await;
    let servers = bed.cloud.world().boot_many("node", 4);
    bed.cloud.world().delete(servers[3]);
    bed.cluster
        .register_all([
            Registration::named("node-0").on(servers[0]),
            Registration::named("ldm-new").on(servers[1]),
            Registration::named("ldm-old").claiming(servers[2]).untainted(),
            Registration::named("node-3").claiming(servers[3]).untainted().ready("Unknown"),
            Registration::named("elsewhere").provider_id("aws:///zone/i-1"),
        ])
        .await;
    let before = bed.cluster.nodes().await;

    let (code, text) = check(bed.launch(), &[]).await;
    assert_eq!(code, Some(1));
    assert_has(
        text.lines().next().unwrap(),
        &["2 of 5 Nodes", "NEW Nodes named this way will be held", "enforce = warn"],
    );
    assert_has(
        &text,
        &["microversion 2.90", "may do all", "upstream rejects this flag", "It would be deleted"],
    );
    let found: Value = serde_json::from_str(&check(bed.launch(), &["-o", "json"]).await.1).unwrap();
    assert_eq!(bed.cluster.nodes().await, before);
    for request in bed.cluster.requests() {
        assert!(request.verb == "list" || request.resource == "selfsubjectaccessreviews", "{request:?}");
    }
    assert_eq!(bed.cloud.count(|request| request.method != "GET"), bed.cloud.logins());

    let _controller = bed.launch().spawn();
    for row in found["nodes"].as_array().unwrap() {
        let name = row["name"].as_str().unwrap();
        match (&row["changes"][0]["kind"], row["reason"].as_str()) {
            (kind, _) if kind == "delete" => bed.cluster.gone(name).await,
            (_, None) => assert_eq!(
                (name, &row["state"], &row["changes"]),
                ("elsewhere", &json!("foreign"), &json!([]))
            ),
            (_, Some(reason)) => {
                let is_foretold = |node: &testbed::Node| {
                    node.reason() == reason && node.is_initialised() == (row["state"] == "initialised")
                };
                assert_eq!(bed.cluster.wait(name, is_foretold).await.message(), row["message"]);
            }
        }
    }
    let (code, text) = check(bed.launch(), &["node-0", "-o=json"]).await;
    assert_eq!(
        (code, &serde_json::from_str::<Value>(&text).unwrap()["nodes"][0]["changes"]),
        (Some(0), &json!([]))
    );
    assert_eq!(check(bed.launch_with("[NodeName]\nenforce=warn"), &[]).await.0, Some(0));
}

#[tokio::test]
async fn it_says_why_one_node_is_stuck_and_finds_the_cluster_as_kubectl_does() {
    let bed = Bed::new().await;
    let server = bed.add("db").await;
    bed.cluster.register(Registration::named("lost")).await;
    let launch = || {
        let kubeconfig = bed.cluster.file("admin.kubeconfig");
        Launch::bare(BINARY)
            .env("KUBECONFIG", kubeconfig.to_str().unwrap())
            .file("cloud.conf", bed.cloud.conf())
    };
    for (name, code, parts) in [
        ("lost", 1, &["InstanceNotFound", "No server of this project"][..]),
        ("db", 0, &[&format!("provider-id: openstack:///{server}"), "InternalIP=10.0.0.", "zone=az-a"]),
        ("typo", 1, &["there is no Node \"typo\""]),
    ] {
        let found = check(launch(), &[name, "--cloud-config", "cloud.conf"]).await;
        assert_eq!(found.0, Some(code), "{}", found.1);
        assert_has(&found.1, parts);
    }
    let nobody = json!({"metadata": {"name": "nobody"}});
    bed.cluster.call("POST", "/api/v1/namespaces/default/serviceaccounts", nobody).await.ok();
    for (account, code, part) in [
        ("kube-system/cloud-controller-manager", 0, "may do all"),
        ("kube-system/typo", 1, "there is no ServiceAccount kube-system/typo"),
        (
            "default/nobody",
            1,
            "patch nodes/status, create events, patch services/status, delete nodes, create leases in kube-system",
        ),
    ] {
        let found = check(launch(), &["db", "--cloud-config=cloud.conf", "--service-account", account]).await;
        assert_eq!(found.0, Some(code), "{}", found.1);
        assert_has(&found.1, &[part]);
    }
}

#[tokio::test]
async fn it_plans_routes_and_members_for_nodes_that_have_yet_to_be_initialised() {
    let bed = Bed::new().await;
    let router = bed.cloud.world().add_router();
    let server = bed.cloud.world().boot("db");
    bed.cluster.register(Registration::named("db").on(server).pod_cidrs("10.244.1.0/24").ready("True")).await;
    bed.cluster.create_service(testbed::Service::new("web", &["80"])).await;
    let launch =
        bed.launch_with(&format!("[Route]\nrouter-id={router}")).args(["--cluster-cidr=10.244.0.0/16"]);
    let (code, text) = check(launch, &[]).await;
    assert_eq!(code, Some(0), "{text}");
    assert_has(&text, &["pending: add the route 10.244.1.0/24", "pending: create"]);
}

#[tokio::test]
async fn it_names_the_step_that_fails() {
    let bed = Bed::new().await;
    let failed = async |more| {
        let (code, text) = check(bed.launch_with(more), &[]).await;
        assert!(code == Some(1) && !text.contains(SECRET), "{text}");
        text.lines().filter(|line| line.starts_with("FAILED")).collect::<String>()
    };
    assert_has(&failed("os-endpoint-type=private").await, &["configuration", "cloud.conf:8"]);
    assert_has(&failed("password=wrong").await, &["login", "401"]);
    assert_eq!(bed.cloud.logins(), 1, "a second try could lock the user");
    assert_has(&failed("region=Nowhere").await, &["catalog", "RegionOne"]);
    bed.cloud.inject(Fault::Html(502), |request| request.service == Service::Neutron);
    assert_has(&failed("").await, &["Neutron", "502"]);
}
