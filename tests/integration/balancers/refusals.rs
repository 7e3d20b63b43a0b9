//! What Octavia and other controllers do that must cost no leak, no loop and no stranger's part.

use serde_json::json;
use testbed::tenant::id;
use testbed::{Service, assert_has, until};

use super::Shop;

#[tokio::test]
async fn a_part_that_is_refused_again_and_again_costs_one_port_and_never_a_given_address() {
    let shop = Shop::new().await;
    let (controller, cluster) = (shop.start("create-monitor=true monitor-delay=1s").await, &shop.cluster);
    let ports = || shop.cloud.world().ports.len();
    let before = ports();
    cluster.create_service(Service::new("dns", &["53/UDP"])).await;
    let inside = Service::new("inside", &["53/UDP"]).annotated(Service::INTERNAL, true);
    cluster.create_service(inside.with("loadBalancerIP", "10.0.9.9")).await;
    for name in ["dns", "inside"] {
        cluster.warning(name, "cannot create the monitor of UDP port 53").await;
    }
    until("it has tried again", async || {
        controller.metric("cloudprovider_openstack_reconcile_errors").await > 5.0
    })
    .await;
    assert_eq!(ports(), before + 3);
    for name in ["dns", "inside"] {
        cluster.annotate(name, "health-monitor-delay", "5").await;
        assert_eq!(
            shop.demo.balancer(cluster.served(name).await.balancer()).await.shape(),
            ["53 UDP UDP UDP-CONNECT"]
        );
    }
}

#[tokio::test]
async fn a_pool_in_error_can_be_removed() {
    let shop = Shop::new().await;
    let _controller = shop.start("create-monitor=true").await;
    let (_, balancer) = shop.expose(Service::new("web", &["80", "81"])).await;
    shop.cloud.world().octavia().set_status(id(&balancer.listener(81)["pool"]), "ERROR");
    shop.cluster.set_ports("web", &["80"]).await;
    shop.until(&balancer, |it| it.shape() == ["80 TCP TCP TCP"]).await;
    assert_eq!(shop.cloud.world().octavia().of_kind("pools").count(), 1);
}

#[tokio::test]
async fn an_octavia_that_ignores_filters_costs_no_stranger_a_part() {
    let shop = Shop::new().await;
    let pool = json!({"protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"});
    let listeners =
        [80, 22].map(|port| json!({"protocol": "TCP", "protocol_port": port, "default_pool": pool}));
    let strangers = id(&shop.demo.build_balancer(json!({"listeners": listeners})).await);
    let before = shop.demo.balancer(strangers).await;
    shop.cloud.world().octavia().ignores_filters = true;
    let _controller = shop.start("cascade-delete=false").await;
    shop.cluster.expose(Service::new("web", &["80"])).await;
    shop.cluster.delete_service("web").await;
    assert_eq!(shop.demo.balancer(strangers).await, before);
}

#[tokio::test]
async fn ovn_serves_sctp_with_no_monitor_and_a_floating_ip_on_its_second_port() {
    let shop = Shop::new().await;
    let _controller = shop.start("lb-provider=ovn").await;
    let service = Service::new("web", &["9/SCTP"]).with("externalTrafficPolicy", "Local");
    let both = service.with("ipFamilyPolicy", "RequireDualStack").with("ipFamilies", json!(["IPv6", "IPv4"]));
    let (service, balancer) = shop.expose(both).await;
    assert_eq!((balancer.shape(), balancer.members(9).len()), (vec!["9 SCTP SCTP -".into()], 4));
    shop.cluster.warning("web", "cannot monitor an SCTP port").await;
    let floating = shop.demo.all("floatingips", &[]).await.remove(0);
    assert_eq!(floating["port_id"], balancer.record["additional_vips"][0]["port_id"]);
    assert_eq!(floating["floating_ip_address"], service.addresses()[1]);
    let create = shop
        .cloud
        .served()
        .into_iter()
        .find(|it| it.request.method == "POST" && it.uri.contains("loadbalancers"));
    assert!(!create.unwrap().request.body["loadbalancer"]["listeners"].to_string().contains("10.0."));
    shop.assert_at_rest().await;
    shop.cluster.delete_service("web").await;
    shop.nothing_is_left().await;
}

#[tokio::test]
async fn an_external_network_with_no_ipv4_is_passed_over() {
    let shop = Shop::new().await;
    shop.cloud.world().add_network("public6", &["2001:db8::/64"], "");
    let _controller = shop.start("").await;
    assert_has(&shop.cluster.expose(Service::new("web", &["80"])).await.addresses()[0], &["198.18."]);
}

#[tokio::test]
async fn a_rival_that_keeps_clearing_the_status_is_named_and_not_fought() {
    let shop = Shop::new().await;
    let (_controller, cluster) = (shop.start("").await, &shop.cluster);
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    for _ in 0..3 {
        cluster.served("web").await;
        cluster.patch_service("web/status", json!({"status": {"loadBalancer": {"ingress": null}}})).await;
    }
    assert_has(
        &cluster.warning("web", "keeps changing the Service's status").await,
        &["Contested", "loadBalancerClass"],
    );
    shop.add("node-2").await;
    shop.until(&balancer, |it| it.members(80).len() == 3).await;
    shop.assert_at_rest().await;
    assert_eq!(cluster.service("web").await.unwrap().addresses(), Vec::<String>::new());
}
