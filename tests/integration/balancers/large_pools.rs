//! Pools whose members do not fit in one request.

use serde_json::json;
use testbed::cloud::Request;
use testbed::tenant::items;
use testbed::{Balancer, Registration, Service};

use super::Shop;

impl Shop {
    /// The first four have the label `first=true`, and the others `rest=true`.
    async fn with_node_count(count: usize) -> Self {
        let shop = Self::without_nodes().await;
        let prefix = "production-worker";
        let servers = shop.cloud.world().boot_many(prefix, count);
        let build_node = |(index, server)| {
            let node = Registration::named(&format!("{prefix}-{index}")).on(server);
            node.labelled(if index < 4 { "first" } else { "rest" }, "true")
        };
        shop.cluster.register_all(servers.into_iter().enumerate().map(build_node)).await;
        shop
    }

    fn count_oversized_requests(&self) -> usize {
        self.cloud.served().iter().filter(|served| served.status == 413).count()
    }
}

#[tokio::test]
async fn pool_of_nine_hundred_nodes_is_built_and_updated_within_the_default_limit() {
    let shop = Shop::with_node_count(900).await;
    let _controller = shop.run(shop.launch()).await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    assert_eq!(balancer.members(80).len(), 900);
    let drained = shop.demo.drain_a_member(&balancer).await;

    shop.cloud.forget_requests();
    shop.join("latest").await;
    shop.until(&balancer, |balancer| balancer.members(80).len() == 901).await;
    shop.cluster.delete("latest").await;
    let updated = shop.until(&balancer, |balancer| balancer.members(80).len() == 900).await;
    assert_eq!(updated.tuning(&drained), Balancer::drained());
    shop.cluster.annotate("web", "node-selector", "rest").await;
    let updated = shop.until(&balancer, |balancer| balancer.members(80).len() == 896).await;
    assert!(items(&updated.listener(80)["pool"]["members"]).iter().all(|member| member["name"] != ""));
    assert_eq!(shop.cloud.writes(), 3);
    assert_eq!(shop.count_oversized_requests(), 0);
}

#[tokio::test]
async fn load_balancer_with_many_ports_is_built_part_by_part() {
    let shop = Shop::with_node_count(200).await;
    let _controller = shop.run(shop.launch()).await;
    let (_, balancer) = shop.expose(Service::new("web", &["80", "81", "82", "83", "84"])).await;
    assert!((80..=84).all(|port| balancer.members(port).len() == 200));
    assert_eq!(shop.count_oversized_requests(), 0);
}

#[tokio::test]
async fn lower_limit_is_learned_from_a_413_with_and_without_additive_batches() {
    for version in [30, 10] {
        let shop = Shop::with_node_count(40).await;
        shop.cloud.world().octavia().version = version;
        shop.cloud.world().octavia().max_request_bytes = 2048;
        let _controller = shop.start("").await;
        let (_, balancer) = shop.expose(Service::new("web", &["80", "81"])).await;
        assert!([80, 81].iter().all(|&port| balancer.members(port).len() == 40));
        assert!((1..=3).contains(&shop.count_oversized_requests()));
        let is_additive = |request: &Request| request.param("additive_only").is_some();
        assert_eq!(shop.cloud.count(is_additive) > 0, version >= 11);
        assert_eq!(json!(shop.cluster.events("web", "SyncLoadBalancerFailed").await), json!([]));
    }
}

#[tokio::test]
async fn oversized_write_that_cannot_be_split_is_reported() {
    let shop = Shop::new().await;
    shop.cloud.world().octavia().max_request_bytes = 4096;
    let _controller = shop.start("").await;
    shop.expose(Service::new("web", &["80"])).await;
    let ranges: Vec<_> = (0..=255).map(|index| format!("192.168.{index}.128/25")).collect();
    shop.cluster.patch_service("web", json!({"spec": {"loadBalancerSourceRanges": ranges}})).await;
    testbed::assert_has(
        &shop.cluster.warning("web", "SyncLoadBalancerFailed").await,
        &["allowed_cidrs", "413"],
    );
}
