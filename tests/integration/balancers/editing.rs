//! A Service from its creation to its deletion, with its edits and its Nodes'.

use reqwest::Method;
use serde_json::{Value, json};
use testbed::cloud::Request;
use testbed::tenant::{id, items, text};
use testbed::{Registration, Service, assert_has, timed};

use super::Shop;

#[tokio::test]
async fn a_service_gets_what_upstream_would_give_it_in_two_writes_and_leaves_nothing() {
    let shop = Shop::new().await;
    let controller = shop.start("create-monitor=true").await;
    shop.add_held_node().await;
    let elsewhere = shop
        .cluster
        .create_service(Service::new("other", &["80"]).with("loadBalancerClass", "example.org/x"))
        .await;
    let wanted = Service::new("web", &["80", "53/UDP", "9/SCTP"])
        .with("loadBalancerSourceRanges", json!(["192.0.2.9/24", "fd00::/8"]));
    let (service, balancer) = timed("a Service is served", shop.expose(wanted)).await;

    let name = "kube_service_kubernetes_default_web";
    assert_eq!((shop.cloud.writes(), &balancer.record["name"]), (2, &json!(name)));
    assert_eq!(balancer.tags(), [name.into(), format!("k8s_service_uid_{}", service.uid())].into());
    assert_eq!(balancer.shape(), ["9 SCTP SCTP SCTP", "53 UDP UDP UDP-CONNECT", "80 TCP TCP TCP"]);
    let listener = balancer.listener(53);
    let names = [&listener["name"], &listener["pool"]["name"], &listener["pool"]["monitor"]["name"]];
    assert_eq!(names.map(text), ["listener", "pool", "monitor"].map(|kind| format!("{kind}_1_{name}")));
    assert_eq!((&listener["tags"], &listener["allowed_cidrs"]), (&json!([name]), &json!(["192.0.2.0/24"])));
    let member = &listener["pool"]["members"][0];
    assert_eq!(
        (&member["name"], &member["protocol_port"]),
        (&json!("node-0"), &service.0["spec"]["ports"][1]["nodePort"])
    );
    assert_eq!(
        (balancer.members(80), &member["subnet_id"]),
        (shop.ips(&shop.servers), &balancer.record["vip_subnet_id"])
    );
    let address = text(&balancer.floating_ip["floating_ip_address"]);
    assert_eq!(service.0["status"]["loadBalancer"]["ingress"], json!([{"ip": address, "ipMode": "VIP"}]));
    assert!(service.has_finalizer() && service.annotation("load-balancer-address") == Some(&address));
    assert_eq!(
        shop.cluster.event("web", "EnsuredLoadBalancer").await["source"]["component"],
        "service-controller"
    );
    shop.assert_at_rest().await;
    controller.metric_is(r#"openstack_ccm_load_balancers{state="ready"}"#, 1.0).await;
    drop(controller);

    let restarted = shop.configured("create-monitor=true").spawn();
    shop.assert_at_rest().await;
    assert_eq!(shop.cloud.writes(), 2);
    shop.cluster.delete_service("web").await;
    assert_eq!(shop.demo.left_by_services().await, Vec::<String>::new());
    shop.cluster.event("web", "DeletedLoadBalancer").await;
    restarted.metric_is("openstack_ccm_load_balancers{", 0.0).await;
    assert_eq!(shop.cluster.service("other").await, Some(elsewhere));
}

#[tokio::test]
async fn each_edit_is_applied_and_what_it_does_not_concern_stays() {
    let shop = Shop::new().await;
    let (_controller, cluster) = (shop.start("").await, &shop.cluster);
    let (_, first) = shop.expose(Service::new("web", &["80", "443"])).await;
    cluster.set_ports("web", &["53/UDP", "80"]).await;
    let now = shop.until(&first, |it| it.shape() == ["53 UDP UDP -", "80 TCP TCP -"]).await;
    assert_eq!(
        (&now.listener(80)["id"], now.members(53)),
        (&first.listener(80)["id"], shop.ips(&shop.servers))
    );

    cluster
        .patch_service(
            "web",
            json!({"spec": {"sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ["10.0.0.0/8"]}}),
        )
        .await;
    for (key, value) in
        [("connection-limit", "9"), ("timeout-member-connect", "7"), ("lb-method", "LEAST_CONNECTIONS")]
    {
        cluster.annotate("web", key, value).await;
    }
    let fields = |it: &testbed::Balancer| {
        let listener = it.listener(80);
        json!([
            listener["connection_limit"],
            listener["timeout_member_connect"],
            listener["allowed_cidrs"],
            listener["pool"]["lb_algorithm"],
            listener["pool"]["session_persistence"]
        ])
    };
    shop.until(&first, |it| {
        fields(it) == json!([9, 7, ["10.0.0.0/8"], "LEAST_CONNECTIONS", {"type": "SOURCE_IP"}])
    })
    .await;
    cluster.patch_service("web", json!({"metadata": {"annotations": null}, "spec": {"sessionAffinity": "None", "loadBalancerSourceRanges": null}})).await;
    shop.until(&first, |it| fields(it) == json!([-1, 5000, ["0.0.0.0/0"], "ROUND_ROBIN", null])).await;

    let local = cluster.patch_service("web", json!({"spec": {"externalTrafficPolicy": "Local"}})).await;
    cluster.annotate("web", "enable-health-monitor", "true").await;
    let now = shop.until(&first, |it| it.shape() == ["53 UDP UDP HTTP", "80 TCP TCP HTTP"]).await;
    assert_eq!(
        now.listener(80)["pool"]["members"][0]["monitor_port"],
        local.0["spec"]["healthCheckNodePort"]
    );
    assert_eq!(now.listener(80)["pool"]["monitor"]["url_path"], "/healthz");

    shop.cloud.forget_requests();
    cluster.annotate("web", "proxy-protocol", "v2").await;
    cluster
        .wait_for_service("web", |it| it.0["status"]["loadBalancer"]["ingress"][0]["ipMode"] == "Proxy")
        .await;
    let writes = shop.cloud.served().into_iter().map(|served| served.request).filter(Request::is_write);
    let writes: Vec<_> = writes.map(|it| format!("{} {}", it.method, it.segments()[2])).collect();
    let new_before_old = [
        "POST pools",
        "PUT pools",
        "POST healthmonitors",
        "PUT listeners",
        "DELETE healthmonitors",
        "DELETE pools",
    ];
    assert_eq!(writes, new_before_old);
    shop.until(&first, |it| it.shape() == ["53 UDP UDP HTTP", "80 TCP PROXYV2 HTTP"]).await;

    cluster.annotate("web", "proxy-protocol", Value::Null).await;
    cluster.annotate("web", "x-forwarded-for", "true").await;
    cluster.annotate("web", "enable-health-monitor", Value::Null).await;
    cluster.patch_service("web", json!({"spec": {"externalTrafficPolicy": "Cluster"}})).await;
    cluster.annotate("web", "hostname", "web.example.org").await;
    cluster.wait_for_service("web", |it| it.addresses() == ["web.example.org"]).await;
    let now = shop.demo.balancer(first.id()).await;
    assert_eq!(now.shape(), ["53 UDP UDP -", "80 HTTP HTTP -"]);
    assert_eq!(
        (&now.listener(80)["insert_headers"], &now.floating_ip),
        (&json!({"X-Forwarded-For": "true"}), &first.floating_ip)
    );
    assert_eq!(shop.cloud.world().octavia().of_kind("pools").count(), 2);
    shop.assert_at_rest().await;

    cluster.patch_service("web", json!({"spec": {"type": "ClusterIP"}})).await;
    cluster
        .wait_for_service("web", |it| !it.has_finalizer() && it.annotation("load-balancer-id").is_none())
        .await;
    shop.nothing_is_left().await;
    cluster.patch_service("web", json!({"spec": {"type": "LoadBalancer"}})).await;
    assert_ne!(cluster.served("web").await.balancer(), first.id());
}

#[tokio::test]
async fn members_follow_the_nodes_and_the_cloud_and_never_a_kubelets_word() {
    let shop = Shop::new().await;
    let (_controller, cluster) = (shop.start("").await, &shop.cluster);
    let (_, balancer) = shop.expose(Service::new("web", &["80", "81"])).await;
    let members_become = async |servers: &[uuid::Uuid]| {
        let wanted = shop.ips(servers);
        shop.until(&balancer, |it| it.members(80) == wanted && it.members(81) == wanted).await;
    };
    let (zero, one) = (shop.servers[0], shop.servers[1]);
    let two = shop.add("node-2").await;
    timed("a Node is a member", members_become(&[zero, one, two])).await;
    cluster.event("web", "UpdatedLoadBalancer").await;
    shop.label("node-0", "node.kubernetes.io/exclude-from-external-load-balancers", Some("")).await;
    members_become(&[one, two]).await;
    cluster
        .patch(
            "node-1",
            json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}),
        )
        .await;
    members_become(&[two]).await;
    {
        let mut world = shop.cloud.world();
        let (old, private) = (world.first_port(two).id, world.network("private"));
        let new = world.add_port(private);
        world.attach(two, new);
        world.delete_port(old);
    }
    members_become(&[two]).await;

    let writes = shop.cloud.writes();
    cluster
        .register(Registration::named("liar").provider_id("metal://1").node_ip("10.0.9.9").untainted())
        .await;
    cluster
        .patch_status(
            "node-2",
            json!({"addresses": [{"$patch": "replace"}, {"type": "InternalIP", "address": "10.0.9.8"}]}),
        )
        .await;
    cluster.set_ready("node-2", "Unknown").await;
    shop.assert_at_rest().await;
    assert_eq!(shop.cloud.writes(), writes);

    cluster.annotate("web", "node-selector", "role=edg").await;
    assert_has(&cluster.warning("web", "node-selector").await, &["UnAvailableLoadBalancer"]);
    members_become(&[two]).await;
    shop.label("node-0", "node.kubernetes.io/exclude-from-external-load-balancers", Some("false")).await;
    shop.label("node-0", "role", Some("edg")).await;
    members_become(&[zero]).await;
}

#[tokio::test]
async fn a_scale_up_is_merged_into_a_few_writes() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    shop.cloud.world().octavia().delays.update = std::time::Duration::from_secs(2);
    shop.cloud.forget_requests();
    let servers = shop.cloud.world().boot_many("new", 60);
    shop.cluster
        .register_all(
            servers
                .iter()
                .enumerate()
                .map(|(number, &id)| Registration::named(&format!("new-{number}")).on(id)),
        )
        .await;
    shop.until(&balancer, |it| it.members(80).len() == 62).await;
    assert!(shop.cloud.writes() <= 15, "{}", shop.cloud.writes());
}

#[tokio::test]
async fn a_member_that_was_drained_by_hand_stays_so_when_a_node_joins() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    let drained = shop.demo.drain_a_member(&balancer).await;
    shop.add("node-2").await;
    let grown = shop.until(&balancer, |it| it.members(80).len() == 3).await;
    assert_eq!(grown.tuning(&drained), testbed::Balancer::drained());
    shop.assert_at_rest().await;
}

#[tokio::test]
async fn what_is_removed_by_hand_comes_back_under_the_same_address() {
    let shop = Shop::new().await;
    let _controller = shop.start("create-monitor=true manage-security-groups=true").await;
    let (service, first) = shop.expose(Service::new("web", &["80", "81"])).await;
    let is_whole = |it: &testbed::Balancer| {
        it.shape() == first.shape()
            && it.members(80).len() == 2
            && it.floating_ip["id"] == first.floating_ip["id"]
    };
    let pool = &first.listener(80)["pool"];
    for path in [
        format!("/pools/{}/members/{}", id(pool), id(&pool["members"][0])),
        format!("/healthmonitors/{}", id(&pool["monitor"])),
        format!("/pools/{}", id(pool)),
        format!("/listeners/{}", id(first.listener(81))),
    ] {
        shop.demo.edit(first.id(), Method::DELETE, &path, Value::Null).await;
        shop.until(&first, is_whole).await;
    }
    shop.demo.update("floatingip", id(&first.floating_ip), json!({"port_id": null}), None).await.ok();
    shop.until(&first, is_whole).await;
    let rules = || {
        shop.cloud
            .world()
            .security_groups
            .values()
            .flat_map(|group| items(&group["security_group_rules"]))
            .count()
    };
    shop.cloud
        .world()
        .security_groups
        .values_mut()
        .for_each(|group| group["security_group_rules"] = json!([]));
    testbed::until("the rules are back", async || rules() == 2).await;

    shop.demo.delete_balancer(first.id()).await;
    let rebuilt = shop.cluster.wait_for_service("web", |it| it.balancer() != first.id()).await;
    assert!(
        is_whole(&shop.demo.balancer(rebuilt.balancer()).await) && rebuilt.addresses() == service.addresses()
    );
    shop.cluster.warning("web", "LoadBalancerRebuilt").await;
    shop.assert_at_rest().await;
}

#[tokio::test]
async fn a_restart_reads_many_services_from_shared_lists_and_gives_each_its_own_parts() {
    const READY: &str = r#"openstack_ccm_load_balancers{state="ready"}"#;
    let shop = Shop::new().await;
    let first = shop.run(shop.launch()).await;
    for number in 0..60 {
        shop.cluster.create_service(Service::new(&format!("web-{number}"), &[&format!("80{number}")])).await;
    }
    first.metric_is(READY, 60.0).await;
    drop(first);
    shop.cloud.forget_requests();

    shop.launch().spawn().metric_is(READY, 60.0).await;
    assert_eq!(shop.cloud.writes(), 0);
    let lists = shop.cloud.count(|request| {
        ["/loadbalancers", "/listeners", "/pools"].iter().any(|end| request.path.ends_with(end))
    });
    assert!(lists < 3 * 60 / 2, "{lists} lists");

    let mut orphan = shop.cloud.world().octavia().of_kind("listeners").next().unwrap().clone();
    let id = uuid::Uuid::new_v4();
    (orphan.balancer, orphan.fields["id"], orphan.fields["tags"]) = (uuid::Uuid::nil(), json!(id), json!([]));
    shop.cloud.world().octavia().records.insert(id, orphan);
    shop.launch().spawn().metric_is(READY, 60.0).await;
    assert_eq!(shop.cloud.writes(), 0, "it is nobody's");
}
