//! Whose a load balancer is: adoption, sharing, other clusters, and restores.

use reqwest::Method;
use serde_json::{Value, json};
use testbed::tenant::{id, text};
use testbed::{Balancer, Cluster, Launch, Registration, Service, assert_has};

use super::Shop;
use crate::BINARY;

const RECLAIM: &str = "node.openstack.org/reclaim-load-balancer";

impl Shop {
    /// A Service `web` on port 80 and its load balancer, as upstream leaves them in the cluster `cluster`.
    async fn as_upstream(&self, cluster: &str, members: &[String], subnet: Option<uuid::Uuid>) -> Balancer {
        let service = self.cluster.create_service(Service::new("web", &["80"])).await;
        let (name, port) =
            (format!("kube_service_{cluster}_default_web"), &service.0["spec"]["ports"][0]["nodePort"]);
        let description = format!("Kubernetes external service default/web from cluster {cluster}");
        let member = |(number, ip)| json!({"name": format!("node-{number}"), "address": ip, "protocol_port": port, "subnet_id": subnet});
        let pool = json!({"name": format!("pool_0_{name}"), "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": members.iter().enumerate().map(member).collect::<Value>()});
        let listener = json!({"name": format!("listener_0_{name}"), "protocol": "TCP", "protocol_port": 80, "tags": [name], "allowed_cidrs": ["0.0.0.0/0"], "default_pool": pool});
        let built = self
            .demo
            .build_balancer(
                json!({"name": name, "description": description, "tags": [name], "listeners": [listener]}),
            )
            .await;
        let fields = json!({"floating_network_id": self.demo.network("public").await, "port_id": built["vip_port_id"], "description": format!("Floating IP for {description}")});
        let address = self.demo.create("floatingip", fields).await["floating_ip_address"].take();
        self.cluster.annotate("web", "load-balancer-id", built["id"].clone()).await;
        self.cluster.annotate("web", "load-balancer-address", address.clone()).await;
        let metadata = json!({"finalizers": ["service.kubernetes.io/load-balancer-cleanup"]});
        self.cluster.patch_service("web/status", json!({"metadata": metadata, "status": {"loadBalancer": {"ingress": [{"ip": address, "ipMode": "VIP"}]}}})).await;
        self.demo.balancer(id(&built)).await
    }

    fn own_ips(&self) -> Vec<String> {
        self.ips(&self.servers).into_iter().collect()
    }
}

#[tokio::test]
async fn upstreams_load_balancer_is_adopted_in_place_even_after_a_rename() {
    for (cluster, writes) in [("kubernetes", 1), ("old_name", 3)] {
        let shop = Shop::new().await;
        drop(shop.start("").await);
        let before = shop.as_upstream(cluster, &shop.own_ips(), None).await;
        let service = shop.cluster.service("web").await.unwrap();
        shop.cloud.forget_requests();
        let (_, check) = shop.configured("").args(["check"]).finish().await;
        assert_has(
            &check.stdout(),
            &[
                &before.id().to_string(),
                if writes == 1 { "pending: tag load balancer" } else { "pending: retag listener" },
            ],
        );

        let _controller = shop.start("").await;
        shop.cluster.event("web", "EnsuredLoadBalancer").await;
        let (after, name) = (shop.demo.balancer(before.id()).await, "kube_service_kubernetes_default_web");
        assert_eq!(
            (shop.cloud.writes(), &after.listener(80)["pool"]),
            (writes, &before.listener(80)["pool"])
        );
        assert_eq!(
            (&after.record["name"], &after.listener(80)["tags"], after.tags().len()),
            (&json!(name), &json!([name]), 2)
        );
        let mark = if writes == 1 { String::new() } else { format!(" ({})", service.uid()) };
        assert!(
            text(&after.floating_ip["description"])
                .ends_with(&format!("default/web{mark} from cluster kubernetes"))
        );
        assert_eq!(shop.cluster.service("web").await, Some(service));
        shop.cluster.delete_service("web").await;
        shop.nothing_is_left().await;
    }
}

#[tokio::test]
async fn what_upstream_left_in_any_state_is_served_or_removed() {
    let shop = Shop::new().await;
    drop(shop.start("").await);
    for state in ["failed", "vanished", "legacy", "deleted"] {
        let old = shop.as_upstream("kubernetes", &shop.own_ips(), None).await;
        let service = shop.cluster.service("web").await.unwrap();
        match state {
            "failed" => shop.cloud.world().octavia().set_status(old.id(), "ERROR"),
            "legacy" => {
                let name = format!("a{:.31}", service.uid().replace('-', ""));
                shop.demo
                    .edit(
                        old.id(),
                        Method::PUT,
                        &format!("/loadbalancers/{}", old.id()),
                        json!({"loadbalancer": {"name": name, "tags": []}}),
                    )
                    .await;
                shop.cluster.annotate("web", "load-balancer-id", Value::Null).await;
            }
            _ => shop.demo.delete_balancer(old.id()).await,
        }
        if state == "deleted" {
            shop.cluster.ask_to_delete_service("web").await;
        }
        let controller = shop.start("").await;
        if state != "deleted" {
            controller.metric_is(r#"openstack_ccm_load_balancers{state="ready"}"#, 1.0).await;
            let now = shop.cluster.service("web").await.unwrap();
            assert_eq!(
                (now.addresses(), now.balancer() == old.id(), shop.demo.balancers().await.len()),
                (service.addresses(), state == "legacy", 1),
                "{state}"
            );
            shop.cluster.delete_service("web").await;
        }
        shop.nothing_is_left().await;
    }
}

#[tokio::test]
async fn one_with_other_members_is_left_alone_even_at_the_same_addresses() {
    let shop = Shop::new().await;
    drop(shop.start("").await);
    let twin = shop.cloud.world().add_network("twin", &["10.0.0.0/16"], "");
    let twin = shop.cloud.world().networks[&twin].subnet_id(0);
    for (members, subnet) in [(vec!["10.0.8.1".into()], None), (shop.own_ips(), Some(twin))] {
        let theirs = shop.as_upstream("kubernetes", &members, subnet).await;
        shop.cloud.forget_requests();
        let _controller = shop.start("").await;
        assert_has(
            &shop.cluster.warning("web", &theirs.id().to_string()).await,
            &["another cluster", &format!("{RECLAIM}={}", theirs.id())],
        );
        if subnet.is_none() {
            shop.cluster.delete_service("web").await;
            assert_eq!((shop.cloud.writes(), shop.demo.balancer(theirs.id()).await), (0, theirs));
        } else {
            shop.cluster.annotate("web", RECLAIM, theirs.id().to_string()).await;
            shop.until(&theirs, |it| it.tags().len() == 2).await;
        }
    }
}

#[tokio::test]
async fn two_clusters_of_one_name_leave_each_other_alone_until_one_reclaims() {
    let shop = Shop::new().await;
    let keys = "[LoadBalancer]\nmanage-security-groups=true";
    let first = shop.run(shop.launch_with(keys).hurried()).await;
    let (service, _) = shop.expose(Service::new("web", &["80"])).await;
    shop.assert_at_rest().await;
    let before = shop.demo.balancer(service.balancer()).await;

    let (other, server) = (Cluster::start().await, shop.cloud.world().boot("node-0"));
    other.register(Registration::named("node-0").on(server)).await;
    let _second = Launch::new(BINARY, &other).conf(&(shop.cloud.conf() + keys)).hurried().spawn();
    let namesake = other.expose(Service::new("web", &["80"])).await;
    assert!(namesake.balancer() != before.id() && namesake.addresses() != service.addresses());
    other.delete_service("web").await;

    let mut copy = Service::new("web", &["80"]);
    copy.0["metadata"]["annotations"] = service.0["metadata"]["annotations"].clone();
    other.create_service(copy.clone()).await;
    assert_has(&other.warning("web", "another cluster").await, &[&format!("{RECLAIM}={}", service.uid())]);
    other.delete_service("web").await;
    assert_eq!(
        (&shop.demo.balancer(before.id()).await, shop.demo.left_by_services().await.len()),
        (&before, 3)
    );

    drop(first);
    let restored = other.expose(copy.annotated(RECLAIM, service.uid())).await;
    let after = shop.demo.balancer(before.id()).await;
    assert_eq!((restored.addresses(), after.members(80)), (service.addresses(), shop.ips(&[server])));
    assert!(!format!("{:?} {:?}", after.tags(), shop.demo.left_by_services().await).contains(&service.uid()));
    other.delete_service("web").await;
    shop.nothing_is_left().await;
}

#[tokio::test]
async fn sharers_keep_to_their_own_ports_and_the_last_one_leaves_nothing() {
    let shop = Shop::new().await;
    let (_controller, cluster) = (shop.start("").await, &shop.cluster);
    let (owner, balancer) =
        shop.expose(Service::new("owner", &["80"]).annotated("x-forwarded-for", true)).await;
    let sharing = |name, port| Service::new(name, &[port]).annotated("load-balancer-id", balancer.id());
    for (service, words) in [
        (sharing("clash", "80"), "TCP port 80 is taken"),
        (sharing("shy", "81").annotated(Service::INTERNAL, true), "cannot be internal"),
    ] {
        let name = text(&cluster.create_service(service).await.0["metadata"]["name"]);
        cluster.warning(&name, words).await;
        cluster.delete_service(&name).await;
    }
    assert_eq!(shop.demo.balancer(balancer.id()).await, balancer);

    assert_eq!(cluster.expose(sharing("guest", "80/UDP")).await.addresses(), owner.addresses());
    cluster.create_service(sharing("third", "82")).await;
    cluster.warning("third", "max-shared-lb").await;
    cluster.delete_service("third").await;
    cluster.annotate("owner", Service::INTERNAL, "true").await;
    cluster.warning("owner", "cannot be internal").await;
    cluster.annotate("owner", Service::INTERNAL, Value::Null).await;
    shop.assert_at_rest().await;

    shop.demo.delete_balancer(balancer.id()).await;
    let mut rebuilt = Vec::new();
    for name in ["owner", "guest"] {
        let service = cluster.wait_for_service(name, |it| it.balancer() != balancer.id()).await;
        rebuilt.push((service.balancer(), service.addresses()));
    }
    assert!(rebuilt[0] == rebuilt[1] && rebuilt[0].1 == owner.addresses(), "{rebuilt:?}");

    cluster.delete_service("owner").await;
    let left = shop.demo.balancer(rebuilt[0].0).await;
    assert_eq!(
        (left.shape(), &left.floating_ip["id"]),
        (vec!["80 UDP UDP -".into()], &balancer.floating_ip["id"])
    );
    shop.assert_at_rest().await;
    cluster.delete_service("guest").await;
    shop.nothing_is_left().await;
}

#[tokio::test]
async fn a_users_own_load_balancer_is_used_and_given_back_as_it_was() {
    let shop = Shop::new().await;
    let (_controller, cluster) = (shop.start("").await, &shop.cluster);
    let pool = json!({"name": "ssh", "protocol": "TCP", "lb_algorithm": "SOURCE_IP", "members": [{"address": "10.0.8.1", "protocol_port": 22}]});
    let fields = json!({"name": "mine", "tags": ["team"], "vip_sg_ids": [uuid::Uuid::max()], "listeners": [{"protocol": "TCP", "protocol_port": 22, "default_pool": pool}]});
    let built = shop.demo.build_balancer(fields).await;
    cluster.create_service(Service::new("web", &["80"]).annotated("load-balancer-id", id(&built))).await;
    cluster.warning("web", "has no floating IP").await;
    shop.demo.add_floating_ip(&json!({"id": built["vip_port_id"]})).await;
    let (service, before) = (cluster.served("web").await, shop.demo.balancer(id(&built)).await);
    assert_eq!(
        (service.addresses(), before.shape().len()),
        (vec![text(&before.floating_ip["floating_ip_address"])], 2)
    );

    cluster.patch_service("web", json!({"spec": {"type": "NodePort"}})).await;
    assert_eq!(cluster.wait_for_service("web", |it| !it.has_finalizer()).await.balancer(), id(&built));
    let after = shop.demo.balancer(id(&built)).await;
    assert_eq!(
        (&after.listeners[..], after.tags(), &after.floating_ip),
        (&before.listeners[..1], ["team".into()].into(), &before.floating_ip)
    );
}

#[tokio::test]
async fn a_namesake_from_another_cluster_on_a_users_load_balancer_keeps_its_listener() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let built = id(&shop.demo.build_balancer(json!({"name": "mine"})).await);
    let (_, ours) = shop
        .expose(
            Service::new("web", &["80"])
                .annotated("load-balancer-id", built)
                .annotated(Service::INTERNAL, true),
        )
        .await;
    let green = "kube_service_green_default_web".to_owned();
    let tags = &ours.tags() | &[green.clone()].into();
    shop.demo
        .edit(built, Method::PUT, &format!("/loadbalancers/{built}"), json!({"loadbalancer": {"tags": tags}}))
        .await;
    shop.demo.edit(built, Method::POST, "/listeners", json!({"listener": {"loadbalancer_id": built, "protocol": "TCP", "protocol_port": 8080, "tags": [green]}})).await;
    shop.assert_at_rest().await;
    shop.cluster.delete_service("web").await;
    let left = shop.demo.balancer(built).await;
    assert_eq!((left.shape(), left.tags()), (vec!["8080 TCP - -".into()], [green].into()));
}

#[tokio::test]
async fn a_uid_that_upstream_left_behind_does_not_count() {
    let shop = Shop::new().await;
    drop(shop.start("").await);
    let own = shop.as_upstream("kubernetes", &shop.own_ips(), None).await;
    let service = shop.cluster.service("web").await.unwrap();
    let name = "kube_service_kubernetes_default_other";
    let once_shared = shop
        .demo
        .build_balancer(json!({"name": name, "tags": [name, format!("k8s_service_uid_{}", service.uid())]}))
        .await;
    let _controller = shop.start("").await;
    shop.until(&own, |it| it.tags().len() == 2).await;
    assert_eq!(
        (shop.cluster.service("web").await, shop.demo.settled(id(&once_shared)).await),
        (Some(service), once_shared)
    );
}

#[tokio::test]
async fn each_sharer_reclaims_its_own_part_and_together_they_can_leave_a_failed_one() {
    let shop = Shop::new().await;
    let (controller, cluster) = (shop.start("manage-security-groups=true").await, &shop.cluster);
    let (owner, balancer) = shop.expose(Service::new("owner", &["80"])).await;
    let sharing = |name, port| Service::new(name, &[port]).annotated("load-balancer-id", balancer.id());
    let guest = cluster.expose(sharing("guest", "81")).await;
    drop(controller);
    cluster.drop_services().await;

    let _controller = shop.start("manage-security-groups=true").await;
    cluster.expose(sharing("guest", "81").annotated(RECLAIM, guest.uid())).await;
    cluster.create_service(sharing("owner", "80")).await;
    cluster.warning("owner", &format!("{RECLAIM}={}.", owner.uid())).await;
    cluster.annotate("owner", RECLAIM, owner.uid()).await;
    assert_eq!(cluster.served("owner").await.addresses(), owner.addresses());

    shop.cloud.world().octavia().set_status(balancer.id(), "ERROR");
    cluster.ask_to_delete_service("owner").await;
    cluster.warning("owner", "cannot be removed from it").await;
    cluster.delete_service("guest").await;
    shop.nothing_is_left().await;
}
