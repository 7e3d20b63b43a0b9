//! Invalid values in `[LoadBalancer]`, with which upstream starts.

use serde_json::json;
use testbed::{Service, assert_has};

use super::Shop;

#[tokio::test]
async fn unused_invalid_values_fail_only_check() {
    let shop = Shop::new().await;
    shop.disable_port_security();
    let keys = "monitor-max-retries=0 monitor-delay=0s use-octavia=\"\" max-shared-lb=-1 \
                [LoadBalancerClass\t\"edge\"] subnet-id=REPLACE_ME [Route] router-id=REPLACE_ME";
    let launch = || shop.configured(keys).args(["--cluster-cidr=10.244.0.0/16"]);
    let controller = shop.run(launch()).await;
    let (_, balancer) =
        shop.expose(Service::new("web", &["80"]).with("externalTrafficPolicy", "Local")).await;
    assert_eq!(balancer.listener(80)["pool"]["monitor"]["max_retries"], 1);
    assert_has(&controller.logged("monitor-max-retries").await, &["ERROR"]);

    let (status, check) = launch().args(["check"]).finish().await;
    assert_eq!(status.code(), Some(1));
    assert_has(
        &check.stdout(),
        &["monitor-max-retries: \"0\"", "router-id", "1 of type LoadBalancer checked"],
    );

    for (service, expected) in [
        (
            Service::new("monitored", &["80"]).annotated("enable-health-monitor", true),
            "monitor-max-retries: \"0\"",
        ),
        (Service::new("classed", &["80"]).annotated("class", "edge"), "subnet-id: \"REPLACE_ME\""),
        (
            Service::new("sharing", &["81"]).annotated("load-balancer-id", balancer.id()),
            "max-shared-lb: \"-1\"",
        ),
    ] {
        let created = shop.cluster.create_service(service).await;
        let name = created.0["metadata"]["name"].as_str().unwrap();
        assert_has(&shop.cluster.warning(name, expected).await, &["SyncLoadBalancerFailed", "cloud.conf:"]);
    }
    assert_eq!(shop.demo.balancers().await.len(), 1);
}

#[tokio::test]
async fn annotation_overrides_an_invalid_value() {
    let shop = Shop::new().await;
    let _controller = shop.start("subnet-id=REPLACE_ME lb-method=round_robin").await;
    shop.cluster.create_service(Service::new("web", &["80"])).await;
    assert_has(&shop.cluster.warning("web", "REPLACE_ME").await, &["round_robin"]);
    assert_eq!(shop.cloud.writes(), 0);

    let subnet = shop.demo.port_of(shop.servers[0], "private").await["fixed_ips"][0]["subnet_id"].take();
    shop.cluster.annotate("web", "subnet-id", subnet).await;
    shop.cluster.annotate("web", "lb-method", "ROUND_ROBIN").await;
    shop.cluster.served("web").await;
}

#[tokio::test]
async fn invalid_value_that_only_creation_uses_does_not_fail_an_existing_service() {
    let shop = Shop::new().await;
    let controller = shop.start("").await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    drop(controller);
    let _controller = shop.start("flavor-id=small floating-network-id=public").await;
    shop.cluster.set_ports("web", &["80", "81"]).await;
    shop.until(&balancer, |balancer| balancer.shape().len() == 2).await;

    shop.cluster.create_service(Service::new("new", &["80"])).await;
    shop.cluster.warning("new", "flavor-id: \"small\"").await;
    shop.cluster.annotate("new", "flavor-id", "").await;
    shop.cluster.warning("new", "floating-network-id: \"public\"").await;
    assert_eq!(json!(shop.cluster.events("web", "SyncLoadBalancerFailed").await), json!([]));
    assert_eq!(shop.cloud.world().floating_ips.len(), 1);
}

#[tokio::test]
async fn reload_tolerates_an_existing_invalid_value_and_rejects_a_new_one() {
    let shop = Shop::new().await;
    let build_conf =
        |keys: &str| format!("{}[LoadBalancer]\n{keys}\nmonitor-max-retries=0", shop.cloud.conf());
    let launch = shop.launch().args(["--cloud-config=secret/cloud.conf"]);
    let controller = shop.run(launch.secret(&[("cloud.conf", &build_conf(""))])).await;
    for (keys, outcome) in [("subnet-id=REPLACE_ME", "rejected"), ("\nmax-shared-lb=3", "applied")] {
        controller.swap_secret(&[("cloud.conf", &build_conf(keys))]);
        let counter = format!(r#"openstack_ccm_reloads_total{{outcome="{outcome}",subject="cloud"}}"#);
        controller.metric_is(&counter, 1.0).await;
    }
}
