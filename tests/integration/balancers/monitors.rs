//! Health monitors under `externalTrafficPolicy: Local`.

use testbed::Service;

use super::Shop;

fn build_local_service(name: &str) -> Service {
    Service::new(name, &["80"]).with("externalTrafficPolicy", "Local")
}

#[tokio::test]
async fn new_load_balancer_gets_a_monitor_unless_a_member_blocks_it() {
    for version in [30, 28] {
        let shop = Shop::new().await;
        shop.cloud.world().octavia().version = version;
        let _controller = shop.start("").await;
        assert_eq!(shop.expose(build_local_service("blocked")).await.1.shape(), ["80 TCP TCP -"]);
        shop.cluster.warning("blocked", "do not admit TCP port").await;
        let requested = build_local_service("requested").annotated("enable-health-monitor", true);
        assert_eq!(shop.expose(requested).await.1.shape(), ["80 TCP TCP HTTP"]);
        shop.disable_port_security();
        assert_eq!(shop.expose(build_local_service("reachable")).await.1.shape(), ["80 TCP TCP HTTP"]);
    }
}

#[tokio::test]
async fn key_of_false_adds_no_monitor_and_only_the_annotation_deletes_one() {
    let shop = Shop::new().await;
    shop.disable_port_security();
    let controller = shop.start("").await;
    let (_, balancer) = shop.expose(build_local_service("old")).await;
    drop(controller);

    let _controller = shop.start("create-monitor=false").await;
    assert_eq!(shop.expose(build_local_service("new")).await.1.shape(), ["80 TCP TCP -"]);
    shop.cluster.warning("old", "does not delete an existing health monitor").await;
    assert_eq!(shop.demo.balancer(balancer.id()).await.shape(), ["80 TCP TCP HTTP"]);
    shop.cluster.annotate("old", "enable-health-monitor", "false").await;
    shop.until(&balancer, |balancer| balancer.shape() == ["80 TCP TCP -"]).await;
}

#[tokio::test]
async fn ovn_gets_no_unrequested_monitor_for_members_on_another_network() {
    let shop = Shop::new().await;
    let storage = shop.cloud.world().network("storage");
    let subnet = shop.cloud.world().networks[&storage].subnet_id(0);
    let _controller = shop.start(&format!("lb-provider=ovn subnet-id={subnet}")).await;
    assert_eq!(shop.expose(build_local_service("web")).await.1.shape(), ["80 TCP TCP -"]);
    shop.cluster.warning("web", "has no port on the members' network").await;
}
