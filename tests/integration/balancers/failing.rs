//! Bad input, a failing cloud, and a controller that is killed.

use std::time::Duration;

use serde_json::json;
use testbed::cloud::{self, Fault, Request};
use testbed::{Service, assert_has, until};

use super::Shop;

type Applies = fn(&Request) -> bool;

#[tokio::test]
async fn killed_after_any_write_it_converges_with_no_twin_and_no_leak() {
    for keys in ["", "provider-requires-serial-api-calls=true cascade-delete=false"] {
        let shop = Shop::new().await;
        drop(shop.start("").await);
        let (launch, cluster) =
            (|| shop.configured(format!("manage-security-groups=true {keys}").trim()), &shop.cluster);
        let shows = async |name: &str, start: &str| {
            cluster.service(name).await.unwrap().addresses().first().is_some_and(|it| it.starts_with(start))
        };
        let counts = || {
            ["loadbalancers", "listeners", "pools", "members", "healthmonitors"]
                .map(|kind| shop.cloud.world().octavia().of_kind(kind).count())
        };

        cluster
            .create_service(Service::new("web", &["80", "81"]).with("externalTrafficPolicy", "Local"))
            .await;
        let mut killed = shop.kill_after_each_write(launch, async || shows("web", "198.").await).await;
        assert_eq!((counts(), shop.demo.left_by_services().await.len()), ([1, 2, 2, 4, 2], 3));
        let id = cluster.served("web").await.balancer();

        cluster.set_ports("web", &["80", "82"]).await;
        cluster.annotate("web", "x-forwarded-for", "true").await;
        cluster.annotate("web", "hostname", "web.example").await;
        killed += shop.kill_after_each_write(launch, async || shows("web", "web.").await).await;
        assert_eq!(
            (counts(), shop.demo.balancer(id).await.shape()),
            ([1, 2, 2, 4, 2], vec!["80 HTTP HTTP HTTP".into(), "82 HTTP HTTP HTTP".into()])
        );

        cluster.create_service(Service::new("guest", &["90"]).annotated("load-balancer-id", id)).await;
        killed += shop.kill_after_each_write(launch, async || shows("guest", "198.").await).await;
        for (name, left) in [("web", [1, 1, 1, 2, 0]), ("guest", [0; 5])] {
            cluster.ask_to_delete_service(name).await;
            killed +=
                shop.kill_after_each_write(launch, async || cluster.service(name).await.is_none()).await;
            assert_eq!(counts(), left);
        }
        shop.nothing_is_left().await;
        println!("measured: killed {killed} times");
        assert!(killed > 30);
    }
}

#[tokio::test]
async fn a_bad_annotation_is_named_changes_nothing_and_members_still_follow() {
    let shop = Shop::new().await;
    let (_controller, cluster) = (shop.start("").await, &shop.cluster);
    cluster
        .create_service(
            Service::new("typo", &["80"]).annotated(Service::INTERNAL, "True").annotated("class", "none"),
        )
        .await;
    assert_has(
        &cluster.warning("typo", Service::INTERNAL).await,
        &["SyncLoadBalancerFailed", "not exactly true or false", "class"],
    );
    cluster
        .create_service(Service::new("lost", &["80"]).annotated("load-balancer-id", uuid::Uuid::max()))
        .await;
    cluster.warning("lost", "Octavia has no load balancer").await;
    assert_eq!(shop.cloud.writes(), 0);
    for name in ["typo", "lost"] {
        cluster.delete_service(name).await;
    }

    let (_, balancer) = shop
        .expose(
            Service::new("web", &["80"])
                .annotated(Service::INTERNAL, true)
                .annotated("connection-limit", 5)
                .annotated("conection-limit", 6),
        )
        .await;
    cluster.warning("web", "the nearest is connection-limit").await;
    cluster.annotate("web", Service::INTERNAL, "yes").await;
    cluster.annotate("web", "connection-limit", "many").await;
    cluster.warning("web", "\"many\" is not a whole number").await;
    shop.add("node-2").await;
    let now = shop.until(&balancer, |it| it.members(80).len() == 3).await;
    assert!(now.listener(80)["connection_limit"] == 5 && now.floating_ip.is_null());

    let (status, check) = shop.configured("").args(["check"]).finish().await;
    assert_has(
        &check.stdout(),
        &[
            "1 of 1 with a problem",
            &format!("Service default/web, load balancer {}", balancer.id()),
            "problem: the annotation",
        ],
    );
    assert_eq!(status.code(), Some(1));
}

#[tokio::test]
async fn a_step_that_octavia_refuses_is_named_and_holds_up_no_other() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let (_, balancer) = shop.expose(Service::new("web", &["53/UDP", "80"])).await;
    shop.cluster.annotate("web", "health-monitor-delay", "1").await;
    shop.cluster.annotate("web", "enable-health-monitor", "true").await;
    shop.cluster.warning("web", "cannot create the monitor of UDP port 53: Octavia answered 400").await;
    shop.add("node-2").await;
    shop.until(&balancer, |it| it.shape() == ["53 UDP UDP -", "80 TCP TCP TCP"] && it.members(53).len() == 3)
        .await;

    let busy =
        json!({"faultcode": "Client", "faultstring": "Load Balancer x is immutable and cannot be updated."});
    shop.cloud.inject_times(2, Fault::Json(409, busy), |request| request.method == "PUT");
    shop.cluster.annotate("web", "health-monitor-delay", "4").await;
    shop.until(&balancer, |it| it.listener(80)["pool"]["monitor"]["delay"] == 4).await;
    shop.cluster.wait_for_events().await;
    assert!(
        !json!(shop.cluster.events("web", "SyncLoadBalancerFailed").await).to_string().contains("immutable")
    );
}

#[tokio::test]
async fn a_pending_or_failed_load_balancer_delays_no_other_and_a_failed_one_is_replaced_first() {
    let shop = Shop::new().await;
    let (_controller, cluster) = (shop.start("").await, &shop.cluster);
    shop.cloud.world().octavia().delays.populated_create = Duration::from_hours(1);
    cluster.create_service(Service::new("stuck", &["80"])).await;
    until("it is being built", async || shop.demo.balancers().await.len() == 1).await;
    shop.cloud.world().octavia().delays.populated_create = Duration::ZERO;
    shop.cloud.world().octavia().failing_builds = 2;
    let (service, first) = shop.expose(Service::new("web", &["80"])).await;
    cluster.warning("web", "which Octavia failed to build").await;
    assert_eq!(shop.demo.balancers().await.len(), 2);

    shop.cloud.forget_requests();
    shop.cloud.world().octavia().failing_builds = 1;
    shop.cloud.world().octavia().set_status(first.id(), "ERROR");
    let replaced = cluster.wait_for_service("web", |it| it.balancer() != first.id()).await;
    assert_eq!((replaced.addresses(), shop.demo.balancers().await.len()), (service.addresses(), 2));
    let writes: Vec<_> =
        shop.cloud.served().into_iter().map(|served| served.request).filter(Request::is_write).collect();
    assert!(
        writes[writes.len() - 2].path.contains("floatingips")
            && writes[writes.len() - 1].path.ends_with(&first.id().to_string())
    );

    let (_, inside) = shop.expose(Service::new("inside", &["80"]).annotated(Service::INTERNAL, true)).await;
    shop.cloud.world().octavia().set_status(inside.id(), "ERROR");
    cluster.warning("inside", "cannot be replaced without loss").await;

    cluster.ask_to_delete_service("stuck").await;
    for name in ["web", "inside"] {
        cluster.delete_service(name).await;
    }
    assert!(cluster.service("stuck").await.unwrap().has_finalizer(), "Octavia cannot delete it yet");
    let stuck = testbed::tenant::id(&shop.demo.balancers().await[0]);
    shop.cloud.world().octavia().set_status(stuck, "ERROR");
    shop.nothing_is_left().await;
}

#[tokio::test]
async fn a_twin_is_deleted_and_so_is_what_a_forced_deletion_leaves() {
    let shop = Shop::new().await;
    let controller = shop.start("manage-security-groups=true").await;
    let (service, first) = shop.expose(Service::new("web", &["80"])).await;
    drop(controller);
    shop.demo.build_balancer(json!({"name": first.record["name"], "tags": first.record["tags"]})).await;
    let controller = shop.start("manage-security-groups=true").await;
    until("the twin is gone", async || shop.demo.balancers().await.len() == 1).await;
    assert_eq!(shop.cluster.service("web").await, Some(service));
    shop.cluster.drop_services().await;
    shop.nothing_is_left().await;

    let (_, second) = shop.expose(Service::new("web", &["80"])).await;
    drop(controller);
    shop.demo.delete_balancer(second.id()).await;
    shop.cluster.ask_to_delete_service("web").await;
    let _controller = shop.start("").await;
    shop.nothing_is_left().await;
}

#[tokio::test]
async fn an_outage_or_the_wrong_region_changes_nothing() {
    let shop = Shop::new().await;
    let controller = shop.start("").await;
    let (service, before) = shop.expose(Service::new("web", &["80"])).await;
    drop(controller);
    shop.cloud.forget_requests();
    let outages: [(Fault, Applies, &str); 4] = [
        (Fault::Html(503), |it| it.service == cloud::Service::Octavia && it.path == "/", "503"),
        (Fault::Html(404), |it| it.service == cloud::Service::Octavia && it.path != "/", "404"),
        (Fault::Garbage, |it| it.path.ends_with("/members"), "not whole JSON"),
        (Fault::Own(500), |it| it.path.ends_with("/floatingips") && it.param("fields").is_none(), "500"),
    ];
    for (fault, applies, words) in outages {
        shop.cloud.inject(fault, applies);
        let _controller = shop.configured("").spawn();
        shop.cluster.warning("web", words).await;
        shop.cloud.heal();
    }
    shop.cloud.inject(Fault::Html(503), |it| it.service == cloud::Service::Nova);
    let blind = shop.configured("").spawn();
    blind.metric_is(r#"openstack_ccm_load_balancers{state="ready"}"#, 1.0).await;
    drop(blind);
    shop.cloud.heal();
    assert_eq!((shop.cloud.writes(), shop.cluster.service("web").await), (0, Some(service)));

    shop.cluster.ask_to_delete_service("web").await;
    let _lost = shop.launch_with("region=RegionTwo").spawn();
    shop.cluster.warning("web", "Check the project and region").await;
    assert_eq!(shop.demo.balancer(before.id()).await, before);
}

#[tokio::test]
async fn without_octavia_nodes_are_served_and_a_service_is_told() {
    let shop = Shop::new().await;
    shop.cloud.world().octavia = None;
    let controller = shop.start("").await;
    shop.cluster.create_service(Service::new("web", &["80"])).await;
    shop.cluster.warning("web", "the catalog has no load-balancer service").await;
    shop.join("node-2").await;
    controller.ready().await;
    assert!(!controller.get("/metrics").await.1.contains(r#"dependency="octavia""#));
    shop.cluster.delete_service("web").await;
}

#[tokio::test]
async fn a_bad_annotation_keeps_nothing_open_and_no_new_node_out() {
    let shop = Shop::new().await;
    let (_controller, cluster) = (shop.start("manage-security-groups=true").await, &shop.cluster);
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    cluster.annotate("web", "timeout-client-data", "50s").await;
    cluster.annotate("web", Service::INTERNAL, "true").await;
    cluster.patch_service("web", json!({"spec": {"loadBalancerSourceRanges": ["10.0.0.0/8"]}})).await;
    let server = shop.add("node-2").await;
    shop.until(&balancer, |it| {
        it.floating_ip.is_null()
            && it.listener(80)["allowed_cidrs"] == json!(["10.0.0.0/8"])
            && it.members(80).len() == 3
    })
    .await;
    assert_eq!(shop.cloud.world().first_port(server).groups.len(), 1);

    cluster.annotate("web", "node-selector", "kubernetes.io/hostname=node-2").await;
    until("the others have lost the group", async || {
        shop.cloud.world().ports.values().filter(|port| !port.groups.is_empty()).count() == 1
    })
    .await;
    assert_eq!(shop.demo.balancer(balancer.id()).await.members(80).len(), 1, "they left the pool first");
    cluster.annotate("web", "node-selector", "role in (edge)").await;
    cluster.warning("web", "is not a list of labels").await;
    assert_eq!(shop.demo.balancer(balancer.id()).await.members(80).len(), 1);
}

#[tokio::test]
async fn a_service_that_is_gone_spares_its_namesake_and_one_that_is_replaced_leaves_nothing() {
    let shop = Shop::new().await;
    let (controller, cluster) = (shop.start("").await, &shop.cluster);
    shop.cloud
        .inject(Fault::Own(403), |request| request.path == "/" && request.service == cloud::Service::Octavia);
    let old = cluster.create_service(Service::new("web", &["80"])).await;
    cluster.warning("web", "403").await;
    let is_the_olds =
        move |request: &Request| request.param("tags").is_some_and(|tag| tag.ends_with(&old.uid()));
    cluster.delete_service("web").await;
    shop.cloud.heal();
    shop.cloud.inject(Fault::Own(403), is_the_olds);
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    shop.cloud.heal();
    controller.logged("Deleted load balancer").await;
    assert_eq!(shop.demo.balancer(balancer.id()).await, balancer);

    cluster
        .patch_service("web", json!({"metadata": {"finalizers": null}, "spec": {"type": "ClusterIP"}}))
        .await;
    shop.nothing_is_left().await;
}

#[tokio::test]
async fn a_namespace_that_is_being_deleted_is_cleaned_up_with_no_complaint() {
    let mut shop = Shop::new().await;
    shop.bed.cluster = testbed::Cluster::private().await;
    shop.add("node").await;
    let (controller, cluster) = (shop.start("").await, &shop.cluster);
    cluster.call("POST", "/api/v1/namespaces", json!({"metadata": {"name": "team"}})).await.unwrap();
    cluster.call("POST", "/api/v1/namespaces/team/services", Service::new("web", &["80"]).0).await.unwrap();
    controller.logged("Ensured load balancer").await;
    for path in ["team", "team/services/web"] {
        cluster.call("DELETE", &format!("/api/v1/namespaces/{path}"), json!(null)).await.unwrap();
    }
    controller.logged("Deleted load balancer").await;
    shop.nothing_is_left().await;
    shop.join("later").await;
    shop.cluster.event("later", "Synced").await;
    assert!(!controller.log().contains("cannot record events"));
}
