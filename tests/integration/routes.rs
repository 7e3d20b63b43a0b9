//! The route controller.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use testbed::cloud::{Fault, OTHER_PROJECT, Request, Service};
use testbed::{Launch, Node, Registration, Tenant, assert_has, timed, until, until_it_holds};
use uuid::Uuid;

use crate::Bed;

struct Routed {
    bed: Bed,
    demo: Tenant,
    router: Uuid,
}

fn cidrs(number: usize) -> [String; 2] {
    [format!("10.244.{number}.0/24"), format!("fd00:244:0:{:x}::/64", number + 1)]
}

fn is_router_write(request: &Request) -> bool {
    request.is_write() && request.path.contains("/routers/")
}

fn is_router_read(request: &Request) -> bool {
    !request.is_write() && request.path.contains("/routers/")
}

impl Routed {
    async fn new() -> Self {
        let bed = Bed::new().await;
        let router = bed.cloud.world().add_router();
        Self { demo: bed.demo().await, bed, router }
    }

    fn launch(&self) -> Launch {
        let launch = self.bed.launch_with(&format!("[Route]\nrouter-id={}", self.router)).hurried();
        launch.args(["--cluster-cidr=10.244.0.0/16,fd00:244::/48", "--route-reconciliation-period=50ms"])
    }

    fn node(&self, number: usize) -> (Uuid, Registration) {
        let name = format!("node-{number}");
        let server = self.bed.cloud.world().boot(&name);
        (server, Registration::named(&name).on(server).pod_cidrs(&cidrs(number).join(",")))
    }

    /// Returns its server, and the routes that it should get.
    async fn add(&self, number: usize) -> (Uuid, BTreeSet<String>) {
        let (server, node) = self.node(number);
        self.bed.cluster.register(node).await;
        (server, self.routes_of(number, server))
    }

    fn routes_of(&self, number: usize, server: Uuid) -> BTreeSet<String> {
        cidrs(number)
            .iter()
            .zip(self.bed.cloud.world().fixed_ips(server))
            .map(|(cidr, ip)| format!("{cidr} via {ip}"))
            .collect()
    }

    fn set_pairs(&self, server: Uuid, pairs: &[&str]) {
        let mut world = self.bed.cloud.world();
        let port = world.first_port(server).id;
        let port = world.ports.get_mut(&port).unwrap();
        port.pairs =
            pairs.iter().map(|ip| json!({"ip_address": ip, "mac_address": "fa:16:3e:00:00:01"})).collect();
        port.revision += 1;
    }

    async fn routes_become(&self, wanted: &BTreeSet<String>) {
        until_it_holds("the routes", async || self.demo.routes().await, |routes| routes == wanted).await;
    }

    async fn pairs_become(&self, server: Uuid, wanted: &[&str]) {
        let wanted: BTreeSet<_> = wanted.iter().map(ToString::to_string).collect();
        until_it_holds("the pairs", async || self.demo.pairs(server).await, |pairs| *pairs == wanted).await;
    }

    async fn a_few_passes(&self) {
        let before = self.bed.cloud.count(is_router_read);
        until("it has looked again", async || self.bed.cloud.count(is_router_read) > before + 3).await;
    }
}

#[tokio::test]
async fn routes_and_pairs_come_are_repaired_and_go_and_those_of_others_stay() {
    for is_atomic in [true, false] {
        let it = Routed::new().await;
        let neighbour = it.bed.cloud.world().boot("neighbour");
        let mut foreign = it.routes_of(200, neighbour);
        foreign.extend(["10.0.0.0/8 via 10.0.9.9", "192.0.2.0/24 via 10.0.9.9"].map(String::from));
        let by_hand: Vec<_> =
            foreign.iter().map(String::as_str).chain(["10.244.99.0/24 via 10.0.9.9"]).collect();
        it.demo.change_routes("add", &by_hand).await.ok();
        it.bed.cloud.world().extensions.retain(|&alias| is_atomic || alias != "extraroute-atomic");
        let controller = it.launch().spawn();
        it.routes_become(&foreign).await;

        let (server, node) = it.node(1);
        it.set_pairs(server, &["10.244.0.0/16"]);
        it.bed.cluster.register(node).await;
        let node = timed("a Node is routed", it.bed.cluster.wait("node-1", Node::is_routed)).await;
        assert_eq!(node.condition("NetworkUnavailable", "status"), "False");
        let ([v4, v6], all) = (cidrs(1), &foreign | &it.routes_of(1, server));
        assert_eq!((it.demo.routes().await, it.demo.pairs(server).await.len()), (all.clone(), 3));
        controller.metric_is(r#"openstack_ccm_routes{state="foreign"}"#, 3.0).await;

        it.set_pairs(server, &["10.244.0.0/16", &v6]);
        it.pairs_become(server, &["10.244.0.0/16", &v4, &v6]).await;
        it.bed.cloud.world().routers.get_mut(&it.router).unwrap()["routes"]
            .as_array_mut()
            .unwrap()
            .retain(|route| route["destination"] != *v4);
        it.routes_become(&all).await;

        it.bed.cluster.delete("node-1").await;
        it.routes_become(&foreign).await;
        it.pairs_become(server, &["10.244.0.0/16"]).await;
        assert_eq!(it.bed.cloud.world().first_port(server).pairs[0]["mac_address"], "fa:16:3e:00:00:01");
        let unguarded = |request: &Request| {
            request.body.get("port").is_some()
                || (!is_atomic && is_router_write(request) && !request.path.ends_with("routes"))
        };
        assert_eq!(
            it.bed.cloud.count(|request| unguarded(request) && request.header("if-match").is_none()),
            0
        );
    }
}

#[tokio::test]
async fn what_upstream_made_is_adopted_with_only_a_tag_and_rests_on_one_request_a_pass() {
    let it = Routed::new().await;
    let (server, mut node) = it.node(1);
    let vouched = json!({"type": "NetworkUnavailable", "status": "False", "reason": "CalicoIsUp"});
    node.0["status"]["conditions"].as_array_mut().unwrap().push(vouched);
    it.bed.cluster.register(node.claiming(server).untainted()).await;
    let routes = it.routes_of(1, server);
    it.demo.change_routes("add", &routes.iter().map(String::as_str).collect::<Vec<_>>()).await.ok();
    it.set_pairs(server, &[&cidrs(1)[0], &cidrs(1)[1]]);
    it.bed.cloud.forget_requests();

    let controller = it.launch().args(["--node-status-update-frequency=1h"]).spawn();
    controller.metric_is(r#"openstack_ccm_routes{state="routed"}"#, 2.0).await;
    it.bed.cluster.verdict("node-1", "Verified").await;
    it.a_few_passes().await;
    assert_eq!(it.bed.cloud.writes(), 1);
    let cluster_id = it.bed.cluster.service("kubernetes").await.unwrap().uid();
    assert_eq!(it.bed.cloud.world().first_port(server).tags, [format!("k8s-cluster-{cluster_id}")]);
    it.bed.cloud.forget_requests();
    it.a_few_passes().await;
    assert_eq!(it.bed.cloud.count(|request| !is_router_read(request)), 0);
    assert_eq!(
        it.bed.cluster.node("node-1").await.unwrap().condition("NetworkUnavailable", "reason"),
        "CalicoIsUp"
    );
}

#[tokio::test]
async fn two_hundred_nodes_take_a_few_router_writes() {
    let it = Routed::new().await;
    it.bed.cloud.world().max_routes = 1000;
    it.bed.cloud.use_measured_latency(std::time::Duration::ZERO);
    it.bed.cluster.register_all((0..200).map(|number| it.node(number).1)).await;
    let _controller = it.launch().args(["--node-status-update-frequency=5m"]).spawn();
    it.bed.cluster.wait_for_all("all are routed", Node::is_routed).await;
    assert_eq!(
        (it.demo.routes().await.len(), it.bed.cloud.count(|request| request.body.get("port").is_some())),
        (400, 200)
    );
    assert!(it.bed.cloud.count(is_router_write) <= 10);
}

#[tokio::test]
async fn killed_after_any_write_it_converges() {
    let it = Routed::new().await;
    let ((kept, staying), (leaving, routes)) = (it.add(1).await, it.add(2).await);
    let are_routed = async || it.bed.cluster.nodes().await.iter().all(Node::is_routed);
    assert!(it.bed.kill_after_each_write(|| it.launch(), are_routed).await >= 2);
    assert_eq!(it.demo.routes().await, &staying | &routes);

    let witness = it.launch().spawn();
    it.a_few_passes().await;
    let before = it.bed.cloud.writes();
    it.bed.cloud.inject(Fault::Hang, Request::is_write);
    it.bed.cluster.delete("node-2").await;
    until("it has begun", async || it.bed.cloud.writes() > before).await;
    drop(witness);
    let is_unmarked = async || it.bed.cloud.world().first_port(leaving).tags.is_empty();
    assert_eq!(it.bed.kill_after_each_write(|| it.launch(), is_unmarked).await, 2);
    assert_eq!(
        (it.demo.routes().await, it.demo.pairs(leaving).await.len(), it.demo.pairs(kept).await.len()),
        (staying, 0, 2)
    );
}

#[tokio::test]
async fn a_write_that_comes_between_our_read_and_ours_is_not_lost() {
    let it = Routed::new().await;
    it.bed.cloud.world().extensions.retain(|&alias| alias != "extraroute-atomic");
    let (server, mut routes) = it.add(1).await;
    // The last read of a first pass.
    let is_held_up = |request: &Request| request.param("tags").is_some();
    it.bed.cloud.inject_times(1, Fault::Delay(std::time::Duration::from_millis(1500)), is_held_up);
    let initialiser = it.bed.launch().spawn();
    it.bed.cluster.initialised("node-1").await;
    drop(initialiser);
    let _controller = it.launch().spawn();
    until("it has read both", async || it.bed.cloud.count(is_held_up) > 0).await;
    it.set_pairs(server, &["192.0.2.7"]);
    {
        let mut world = it.bed.cloud.world();
        let record = world.routers.get_mut(&it.router).unwrap();
        record["routes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"destination": "192.0.2.0/24", "nexthop": "10.0.9.9"}));
        record["revision_number"] = json!(100);
    }
    routes.insert("192.0.2.0/24 via 10.0.9.9".into());
    it.routes_become(&routes).await;
    it.pairs_become(server, &["192.0.2.7", &cidrs(1)[0], &cidrs(1)[1]]).await;
}

#[tokio::test]
async fn a_node_that_cannot_be_routed_says_why_and_holds_up_no_other() {
    let it = Routed::new().await;
    it.bed.cloud.world().max_routes = 5;
    let _controller = it.launch().spawn();
    let (cluster, boot) = (&it.bed.cluster, |name, network| it.bed.cloud.world().boot_on(name, &[network]));
    let crowded = boot("crowded", "private");
    it.set_pairs(crowded, &["192.0.2.1"; 10]);
    for (name, server, cidr, words) in [
        ("outside", boot("outside", "private"), "10.9.0.0/24", "outside --cluster-cidr"),
        (
            "apart",
            boot("apart", "storage"),
            "10.244.50.0/24",
            "no address of that family on a subnet of the router",
        ),
        ("crowded", crowded, "10.244.51.0/24", "exceeds the maximum 10"),
    ] {
        cluster.register(Registration::named(name).on(server).pod_cidrs(cidr)).await;
        assert_has(&cluster.warning(name, words).await, &["FailedToCreateRoute", cidr]);
        cluster.wait(name, |node| node.condition("NetworkUnavailable", "reason") == "NoRouteCreated").await;
    }
    cluster
        .register(Registration::named("misnamed").on(boot("held", "private")).pod_cidrs("10.244.52.0/24"))
        .await;
    cluster.verdict("misnamed", "NameConflict").await;
    it.a_few_passes().await;
    assert_eq!(
        (it.demo.routes().await.len(), it.bed.cloud.count(is_router_write)),
        (1, 1),
        "a route stays although its pair fails"
    );

    cluster.register_all((1..6).map(|number| it.node(number).1)).await;
    until_it_holds("the routes", async || it.demo.routes().await, |routes| routes.len() == 5).await;
    let full = testbed::eventually("a Node finds the router full", async || {
        cluster.nodes().await.into_iter().find(|node| {
            node.name().starts_with("node-") && node.condition("NetworkUnavailable", "status") == "True"
        })
    });
    cluster.warning(full.await.name(), "Quota exceeded").await;
    it.bed.cloud.world().max_routes = 30;
    cluster
        .wait_for_all("they are routed", |node| node.is_routed() == node.name().starts_with("node-"))
        .await;
}

#[tokio::test]
async fn nothing_is_removed_in_an_outage_or_on_a_list_that_may_be_partial() {
    let it = Routed::new().await;
    it.bed.cloud.inject(Fault::Html(503), |request| request.path.ends_with("/extensions"));
    let controller = it.launch().spawn();
    let (server, mut routes) = it.add(1).await;
    controller.logged("dependency=\"router\"").await;
    assert_has(&controller.get("/readyz").await.1, &["router"]);
    it.bed.cloud.heal();
    it.bed.cluster.wait("node-1", Node::is_routed).await;

    // Another project's port is invisible on a network that is not ours.
    {
        let mut world = it.bed.cloud.world();
        let private = world.network("private");
        world.networks.get_mut(&private).unwrap().project = OTHER_PROJECT;
    }
    it.demo.change_routes("add", &["10.244.77.0/24 via 10.0.9.9"]).await.ok();
    routes.insert("10.244.77.0/24 via 10.0.9.9".into());
    it.bed.cloud.forget_requests();
    it.a_few_passes().await;
    it.bed
        .cluster
        .patch_status(
            "node-1",
            json!({"addresses": [{"$patch": "replace"}, {"type": "InternalIP", "address": "10.0.9.9"}]}),
        )
        .await;
    it.bed
        .cluster
        .patch(
            "node-1",
            json!({"spec": {"taints": [{"key": testbed::UNINITIALIZED, "effect": "NoSchedule"}]}}),
        )
        .await;
    it.bed.cluster.initialised("node-1").await;
    drop(controller);

    it.bed.cloud.inject(Fault::Html(503), |request| request.service == Service::Nova);
    let blind = it.launch().spawn();
    it.a_few_passes().await;
    drop(blind);
    it.bed.cloud.heal();
    it.bed.cloud.inject(Fault::EmptyLists, |request| request.param("fixed_ips").is_some());
    it.bed.cloud.world().networks.values_mut().for_each(|network| network.project = testbed::cloud::PROJECT);
    let _controller = it.launch().spawn();
    it.a_few_passes().await;
    assert_eq!(
        (it.bed.cloud.writes(), it.demo.routes().await, it.demo.pairs(server).await.len()),
        (0, routes, 2)
    );
}

#[tokio::test]
async fn check_shows_what_is_pending_and_no_router_means_no_request() {
    let it = Routed::new().await;
    let (_, routes) = it.add(1).await;
    let controller = it.bed.launch().args(["--cluster-cidr=10.244.0.0/16"]).spawn();
    it.bed.cluster.initialised("node-1").await;
    controller.ready().await;
    assert!(!controller.log().contains("route"), "{}", controller.log());
    assert_eq!(
        it.bed.cloud.count(|request| request.path.contains("routers") || request.path.contains("extensions")),
        0
    );

    let (status, check) = it.launch().args(["check", "-o=json"]).finish().await;
    let changes = serde_json::from_str::<Value>(&check.stdout()).unwrap()["routes"]["changes"].to_string();
    assert!(
        status.success() && routes.iter().all(|route| changes.contains(&format!("add the route {route}"))),
        "{}",
        check.stdout()
    );
    let (status, check) = it.launch().args(["--cluster-cidr=10.244.0.0/16", "check"]).finish().await;
    assert_has(
        &check.stdout(),
        &[
            "pending: add the address pair 10.244.1.0/24",
            "problem: fd00:244:0:2::/64 of node-1: it is outside",
        ],
    );
    assert_eq!((status.code(), it.bed.cloud.writes()), (Some(1), 0));
}

#[tokio::test]
async fn ports_that_cannot_be_written_hold_up_no_route_and_lose_no_pair() {
    let it = Routed::new().await;
    let controller = it.launch().spawn();
    let mut servers = Vec::new();
    for number in 1..6 {
        servers.push(it.add(number).await);
    }
    it.bed.cluster.wait_for_all("all are routed", Node::is_routed).await;
    let is_port_write = |request: &Request| request.is_write() && request.path.contains("/ports/");
    let is_pair_write = |request: &Request| request.body.get("port").is_some();

    it.bed.cloud.inject(Fault::Html(503), is_pair_write);
    it.bed.cluster.delete("node-5").await;
    controller.logged("cannot tidy").await;
    drop(controller);
    assert!(it.demo.routes().await.is_superset(&servers[4].1), "it is the only trace of the pair");
    it.bed.cloud.heal();
    let _controller = it.launch().spawn();
    it.pairs_become(servers[4].0, &[]).await;

    it.bed.cloud.inject(Fault::Own(403), is_port_write);
    for number in 1..5 {
        it.bed.cluster.delete(&format!("node-{number}")).await;
    }
    let (covered, node) = it.node(6);
    it.set_pairs(covered, &["0.0.0.0/0", "::/0"]);
    it.bed.cluster.register(node).await;
    it.bed.cluster.wait("node-6", Node::is_routed).await;
    it.routes_become(&it.routes_of(6, covered)).await;
}

#[tokio::test]
async fn strays_go_however_many_and_however_spelled_and_so_does_a_node_deleted_in_an_outage() {
    let it = Routed::new().await;
    it.bed.cloud.world().max_routes = 1000;
    let (server, routes) = it.add(1).await;
    let strays: Vec<_> = (256..456)
        .map(|number| format!("FD00:244:0:{number:04x}::/64 via fd00:10::f816:3eff:fe12:{number:x}"))
        .collect();
    it.demo
        .change_routes("add", &strays.iter().chain(&routes).map(String::as_str).collect::<Vec<_>>())
        .await
        .ok();
    it.set_pairs(server, &[&cidrs(1)[0]]);
    it.bed.cloud.inject(Fault::Own(404), is_router_read);
    let _controller = it.launch().spawn();
    it.bed.cluster.initialised("node-1").await;
    it.a_few_passes().await;
    it.bed.cluster.delete("node-1").await;
    it.bed.cloud.heal();
    it.routes_become(&BTreeSet::new()).await;
    it.pairs_become(server, &[]).await;
}

#[tokio::test]
async fn a_plugins_word_that_comes_during_our_write_stands() {
    let routed = Routed::new().await;
    let (cluster, (server, node)) = (&routed.bed.cluster, routed.node(0));
    let controller = routed.bed.launch().spawn();
    cluster.register(node).await;
    cluster.initialised("node-0").await;
    drop(controller);

    routed.bed.cloud.inject(Fault::Own(403), is_router_write);
    let proxy = testbed::ApiProxy::to(cluster).await;
    let our_write = proxy.hold("PATCH", "/api/v1/nodes/node-0/status");
    let _controller = routed.launch().kubeconfig(&proxy.kubeconfig()).spawn();
    let held = our_write.await;
    let word = json!({"type": "NetworkUnavailable", "status": "False", "reason": "CalicoIsUp"});
    cluster.patch_status("node-0", json!({"conditions": [word]})).await;
    drop(held);
    until("it is refused", async || cluster.node_writes().iter().any(|write| write.code == 409)).await;
    routed.bed.cloud.heal();
    until("it is routed", async || routed.demo.routes().await == routed.routes_of(0, server)).await;
    assert_eq!(cluster.node("node-0").await.unwrap().condition("NetworkUnavailable", "reason"), "CalicoIsUp");
}

#[tokio::test]
async fn route_of_a_node_deleted_with_no_leader_is_removed_and_its_cidr_is_reused() {
    let env = Routed::new().await;
    let controller = env.launch().spawn();
    let (old_server, _) = env.add(1).await;
    env.bed.cluster.wait("node-1", Node::is_routed).await;
    drop(controller);
    env.bed.cluster.delete("node-1").await;
    let (server, node) = env.node(2);
    env.bed.cluster.register(node.pod_cidrs(&cidrs(1).join(","))).await;

    let _controller = env.launch().spawn();
    env.routes_become(&env.routes_of(1, server)).await;
    env.pairs_become(old_server, &[]).await;
    until("the old port is untagged", async || env.bed.cloud.world().first_port(old_server).tags.is_empty())
        .await;
}

#[tokio::test]
async fn route_of_another_cluster_with_the_same_router_and_cidr_stays() {
    let env = Routed::new().await;
    let _controller = env.launch().spawn();
    let (_, own_routes) = env.add(1).await;
    let other_cluster = testbed::Cluster::start().await;
    let (server, node) = env.node(2);
    other_cluster.register(node).await;
    let _other_controller = env.launch().kubeconfig(&other_cluster.file("controller.kubeconfig")).spawn();
    other_cluster.wait("node-2", Node::is_routed).await;
    env.bed.cluster.wait("node-1", Node::is_routed).await;
    env.bed.cloud.forget_requests();
    env.a_few_passes().await;
    env.a_few_passes().await;
    assert_eq!(env.demo.routes().await, &own_routes | &env.routes_of(2, server));
    assert_eq!(env.bed.cloud.writes(), 0);
}

#[tokio::test]
async fn only_the_first_of_two_nodes_with_one_pod_cidr_is_routed() {
    let env = Routed::new().await;
    let _controller = env.launch().spawn();
    let (_, routes) = env.add(1).await;
    env.bed.cluster.wait("node-1", Node::is_routed).await;
    let (server, node) = env.node(0);
    env.bed.cluster.register(node.pod_cidrs(&cidrs(1).join(","))).await;
    assert_has(&env.bed.cluster.warning("node-0", "FailedToCreateRoute").await, &["pod CIDR of Node node-1"]);
    assert_eq!(env.demo.routes().await, routes);
    assert_eq!(env.demo.pairs(server).await.len(), 0);

    env.bed.cluster.delete("node-1").await;
    env.routes_become(&env.routes_of(1, server)).await;
}

#[tokio::test]
async fn terminating_duplicate_node_gets_no_route() {
    let env = Routed::new().await;
    let _controller = env.launch().spawn();
    let (server, routes) = env.add(1).await;
    env.bed.cluster.wait("node-1", Node::is_routed).await;
    let mut duplicate = Registration::named("old-name").claiming(server).untainted().ready("Unknown");
    duplicate.0["metadata"]["finalizers"] = json!(["example.org/hold"]);
    env.bed.cluster.register(duplicate.pod_cidrs(&cidrs(2)[0])).await;
    env.bed.cluster.verdict("old-name", "DuplicateInstance").await;
    env.bed.cluster.delete("old-name").await;
    env.a_few_passes().await;
    env.a_few_passes().await;
    let actual = env.demo.routes().await;
    env.bed.cluster.patch("old-name", json!({"metadata": {"finalizers": null}})).await;
    assert_eq!(actual, routes);
}

#[tokio::test]
async fn node_with_another_providers_id_is_routed() {
    let env = Routed::new().await;
    let (server, node) = env.node(1);
    env.bed.cluster.register(node.provider_id("k3s://node-1").untainted()).await;
    let _controller = env.launch().spawn();
    let node = env.bed.cluster.wait("node-1", Node::is_routed).await;
    assert_eq!(env.demo.routes().await, env.routes_of(1, server));
    assert_eq!(node.reason(), "");
}

#[tokio::test]
async fn route_is_removed_after_any_kill_without_permission_to_read_the_cluster_id() {
    let mut env = Routed::new().await;
    env.bed.cluster = testbed::Cluster::private().await;
    let rules =
        json!([{"apiGroups": [""], "resources": ["nodes", "nodes/status", "events"], "verbs": ["*"]}]);
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:cloud-controller-manager";
    env.bed.cluster.call("PATCH", role, json!({"rules": rules})).await.unwrap();
    let launch = || env.launch().args(["--controllers=cloud-node,route"]);
    let (server, _) = env.add(1).await;
    let controller = launch().spawn();
    env.bed.cluster.wait("node-1", Node::is_routed).await;
    controller.logged("cannot read the cluster's ID").await;

    let write_count = env.bed.cloud.writes();
    env.bed.cloud.inject(Fault::Hang, Request::is_write);
    env.bed.cluster.delete("node-1").await;
    until("the port is marked", async || env.bed.cloud.writes() > write_count).await;
    drop(controller);
    let is_unmarked = async || env.bed.cloud.world().first_port(server).tags.is_empty();
    assert_eq!(env.bed.kill_after_each_write(launch, is_unmarked).await, 3);
    assert_eq!(env.demo.routes().await.len(), 0);
}
