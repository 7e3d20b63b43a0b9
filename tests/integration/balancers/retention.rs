//! What must outlast a failure or a deletion, and what must not.

use reqwest::Method;
use serde_json::{Value, json};
use testbed::cloud::Fault;
use testbed::tenant::id;
use testbed::{Registration, Service, assert_has, until};

use super::Shop;

const RECLAIM: &str = "node.openstack.org/reclaim-load-balancer";

#[tokio::test]
async fn floating_ip_pinned_just_before_deletion_or_by_another_service_is_kept() {
    let shop = Shop::new().await;
    let controller = shop.start("").await;
    let (first, _) = shop.expose(Service::new("first", &["80"])).await;
    let (second, _) = shop.expose(Service::new("second", &["80"])).await;
    drop(controller);
    shop.cluster.patch_service("first", json!({"spec": {"loadBalancerIP": first.addresses()[0]}})).await;
    let successor = Service::new("successor", &["80"]).with("loadBalancerIP", &*second.addresses()[0]);
    shop.cluster.create_service(successor).await;
    for name in ["first", "second"] {
        shop.cluster.ask_to_delete_service(name).await;
    }
    let _controller = shop.start("").await;
    assert_eq!(shop.cluster.served("successor").await.addresses(), second.addresses());
    shop.cluster.delete_service("successor").await;
    until("no load balancer is left", async || shop.demo.balancers().await.is_empty()).await;
    assert_eq!(shop.cloud.world().floating_ips.len(), 2);
}

#[tokio::test]
async fn floating_ip_pinned_by_a_sharing_service_is_kept() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let (owner, balancer) = shop.expose(Service::new("owner", &["80"])).await;
    let guest = Service::new("guest", &["81"]).annotated("load-balancer-id", balancer.id());
    shop.cluster.expose(guest.with("loadBalancerIP", &*owner.addresses()[0])).await;
    for name in ["guest", "owner"] {
        shop.cluster.delete_service(name).await;
    }
    assert_eq!(shop.cloud.world().floating_ips.len(), 1);
}

#[tokio::test]
async fn failed_load_balancer_with_an_operators_certificate_is_not_replaced() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let reference = "https://barbican.invalid/v1/secrets/1";
    for (name, field, value, expected) in [
        ("sni", "sni_container_refs", json!([reference]), "an SNI certificate"),
        ("client", "client_ca_tls_container_ref", json!(reference), "a client CA certificate"),
        ("default", "default_tls_container_ref", json!(reference), "a certificate on listener"),
        ("backend", "tls_container_ref", json!(reference), "a certificate on pool"),
    ] {
        let (_, balancer) = shop.expose(Service::new(name, &["443"])).await;
        let listener = balancer.listener(443);
        let child = id(if name == "backend" { &listener["pool"] } else { listener });
        {
            let mut world = shop.cloud.world();
            world.octavia().records[&child].fields[field] = value;
            world.octavia().set_status(balancer.id(), "ERROR");
        }
        assert_has(&shop.cluster.warning(name, "cannot be replaced without loss").await, &[expected]);
    }
    assert_eq!(shop.demo.balancers().await.len(), 4);
}

#[tokio::test]
async fn listener_with_an_operators_policy_is_not_deleted_by_an_edit() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let (_, balancer) =
        shop.expose(Service::new("web", &["80", "81"]).annotated("x-forwarded-for", true)).await;
    let policy = json!({"l7policy": {"listener_id": balancer.listener(80)["id"], "action": "REJECT"}});
    let policy = id(&shop.demo.edit(balancer.id(), Method::POST, "/l7policies", policy).await["l7policy"]);
    shop.cluster.annotate("web", "x-forwarded-for", Value::Null).await;
    assert_has(
        &shop.cluster.warning("web", "changing the protocol of TCP port 80").await,
        &[&policy.to_string()],
    );
    shop.cluster.set_ports("web", &["81"]).await;
    shop.cluster.warning("web", "The listener of port 80 is not deleted").await;
    shop.until(&balancer, |balancer| balancer.shape() == ["80 HTTP - -", "81 TCP TCP -"]).await;
    shop.assert_at_rest().await;
}

#[tokio::test]
async fn surplus_load_balancer_with_an_operators_listener_is_not_deleted() {
    let shop = Shop::new().await;
    let controller = shop.start("").await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    drop(controller);
    let listeners = json!([{"protocol": "TCP", "protocol_port": 22, "default_pool": {"protocol": "TCP", "lb_algorithm": "SOURCE_IP"}}]);
    let fields =
        json!({"name": balancer.record["name"], "tags": balancer.record["tags"], "listeners": listeners});
    let surplus = id(&shop.demo.build_balancer(fields).await);
    let _controller = shop.start("").await;
    shop.cluster.warning("web", &format!("{surplus} is not deleted")).await;
    shop.cluster.delete_service("web").await;
    assert_eq!(shop.demo.balancers().await.iter().map(id).collect::<Vec<_>>(), [surplus]);
}

#[tokio::test]
async fn late_reclaim_keeps_the_old_address_if_killed_after_any_write() {
    let shop = Shop::new().await;
    let launch = || shop.configured("manage-security-groups=true");
    let controller = shop.run(launch()).await;
    let (old_service, old_balancer) = shop.expose(Service::new("web", &["80"])).await;
    drop(controller);
    shop.cluster.drop_services().await;
    let controller = shop.run(launch()).await;
    shop.expose(Service::new("web", &["80"])).await;

    shop.cloud.world().octavia().set_status(old_balancer.id(), "ERROR");
    shop.cluster.annotate("web", RECLAIM, old_service.uid()).await;
    shop.cluster.warning("web", &format!("{} is in ERROR", old_balancer.id())).await;
    drop(controller);

    // It fails again just after the write that makes it the Service's.
    shop.cloud.world().octavia().set_status(old_balancer.id(), "ACTIVE");
    let write_count = shop.cloud.writes();
    shop.cloud.inject(Fault::Hang, testbed::cloud::Request::is_write);
    let controller = launch().spawn();
    until("it is tagged", async || shop.cloud.writes() > write_count).await;
    drop(controller);
    shop.cloud.heal();
    shop.cloud.world().octavia().set_status(old_balancer.id(), "ERROR");
    let controller = launch().spawn();
    controller.metric_is(r#"openstack_ccm_load_balancers{state="ready"}"#, 1.0).await;
    drop(controller);
    assert_eq!(shop.cloud.writes(), write_count + 1);

    shop.cloud.world().octavia().set_status(old_balancer.id(), "ACTIVE");
    let is_restored =
        async || shop.cluster.service("web").await.unwrap().addresses() == old_service.addresses();
    assert!(shop.kill_after_each_write(launch, is_restored).await >= 5);
    assert_eq!(shop.demo.balancers().await.iter().map(id).collect::<Vec<_>>(), [old_balancer.id()]);
    assert_eq!(shop.demo.left_by_services().await.len(), 3);
}

#[tokio::test]
async fn failed_load_balancer_reclaimed_without_its_id_is_replaced_at_the_same_address() {
    let shop = Shop::new().await;
    let controller = shop.start("manage-security-groups=true").await;
    let (old_service, old_balancer) = shop.expose(Service::new("web", &["80"])).await;
    drop(controller);
    shop.cluster.drop_services().await;
    shop.cloud.world().octavia().set_status(old_balancer.id(), "ERROR");
    let _controller = shop.start("manage-security-groups=true").await;
    let (service, _) = shop.expose(Service::new("web", &["80"]).annotated(RECLAIM, old_service.uid())).await;
    assert_eq!(service.addresses(), old_service.addresses());
    shop.cluster.delete_service("web").await;
    shop.nothing_is_left().await;
}

#[tokio::test]
async fn member_of_a_server_that_vanished_without_a_record_leaves_once_neutron_confirms_it() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    let vanished_port = shop.cloud.world().first_port(shop.servers[0]).id;
    shop.cloud.world().servers.shift_remove(&shop.servers[0]);
    shop.cluster.verdict("node-0", "InstanceNotFound").await;
    shop.assert_at_rest().await;
    assert_eq!(shop.demo.balancer(balancer.id()).await.members(80).len(), 2);

    shop.cloud.world().ports.remove(&vanished_port);
    let expected = shop.ips(&shop.servers[1..]);
    shop.until(&balancer, |balancer| balancer.members(80) == expected).await;
}

#[tokio::test]
async fn last_members_stay_while_neutron_lists_no_port() {
    let shop = Shop::new().await;
    let controller = shop.start("").await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    drop(controller);
    for name in ["node-0", "node-1"] {
        shop.cluster.delete(name).await;
    }
    shop.cloud.inject(Fault::EmptyLists, |request| request.path.ends_with("/ports"));
    let _controller = shop.start("").await;
    shop.cluster.warning("web", "UnAvailableLoadBalancer").await;
    assert_eq!(shop.demo.balancer(balancer.id()).await.members(80).len(), 2);
}

#[tokio::test]
async fn cluster_outside_the_project_is_served_and_cleaned_up_only_in_the_right_region() {
    let shop = Shop::without_nodes().await;
    let node = Registration::named("metal").provider_id("rke2://metal").node_ip("192.0.2.7").untainted();
    shop.cluster.register(node).await;
    let private = shop.cloud.world().network("private");
    let keys = format!("subnet-id={}", shop.cloud.world().networks[&private].subnet_id(0));
    let controller = shop.configured(&keys).spawn();
    shop.cluster.create_service(Service::new("web", &["80"])).await;
    assert_has(&shop.cluster.warning("web", "UnAvailableLoadBalancer").await, &["trusted-node-cidr"]);
    drop(controller);

    let keys = format!("{keys} trusted-node-cidr=192.0.2.0/24");
    let controller = shop.configured(&keys).spawn();
    let balancer = shop.demo.balancer(shop.cluster.served("web").await.balancer()).await;
    assert_eq!(balancer.members(80), ["192.0.2.7".to_owned()].into());
    drop(controller);

    shop.cluster.ask_to_delete_service("web").await;
    let controller = shop.configured(&format!("{keys} [Global] region=RegionTwo")).spawn();
    shop.cluster.warning("web", "Check the project and region").await;
    drop(controller);
    let _controller = shop.configured(&keys).spawn();
    until("the Service is deleted", async || shop.cluster.service("web").await.is_none()).await;
    shop.nothing_is_left().await;
}

#[tokio::test]
async fn operators_untagged_listener_is_not_taken_when_the_service_names_its_port() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    let listener =
        json!({"listener": {"loadbalancer_id": balancer.id(), "protocol": "HTTP", "protocol_port": 8080}});
    shop.demo.edit(balancer.id(), Method::POST, "/listeners", listener).await;
    shop.cluster.set_ports("web", &["80", "8080"]).await;
    shop.cluster.warning("web", "TCP port 8080 is taken").await;
    assert_eq!(shop.demo.balancer(balancer.id()).await.shape(), ["80 TCP TCP -", "8080 HTTP - -"]);
}

#[tokio::test]
async fn dead_foreign_node_is_not_matched_to_the_server_that_has_its_old_address() {
    let shop = Shop::new().await;
    let unrelated = shop.cloud.world().boot("database");
    let address = shop.cloud.world().fixed_ips(unrelated).remove(0);
    let node = Registration::named("dead").provider_id("k3s://dead").node_ip(&address);
    shop.cluster.register(node.untainted().ready("Unknown")).await;
    let _controller = shop.configured("").spawn();
    shop.cluster.wait_for_all("the others are initialised", testbed::Node::is_initialised).await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    assert_eq!(balancer.members(80), shop.ips(&shop.servers));
}

#[tokio::test]
async fn member_of_a_deleted_server_leaves_while_new_members_are_rejected() {
    let shop = Shop::new().await;
    let _controller = shop.start("").await;
    let (_, balancer) = shop.expose(Service::new("web", &["80"])).await;
    shop.cloud
        .inject(Fault::Own(403), |request| request.is_write() && request.body.to_string().contains("node-2"));
    shop.join("node-2").await;
    shop.cluster.warning("web", "UpdateLoadBalancerFailed").await;
    shop.cloud.world().delete(shop.servers[0]);
    let expected = shop.ips(&shop.servers[1..]);
    shop.until(&balancer, |balancer| balancer.members(80) == expected).await;
}
