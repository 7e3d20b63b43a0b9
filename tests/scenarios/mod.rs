//! Load balancer scenarios that run twice: on the simulated cloud as integration tests, and on the real Octavia as
//! end-to-end tests. Each of the two suites provides `ScenarioEnv`.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};
use testbed::tenant::{fixed_ips, id, items, text};
use testbed::{Balancer, Registration, Service, assert_has, timed, until};
use uuid::Uuid;

use crate::ScenarioEnv;

const RECLAIM: &str = "node.openstack.org/reclaim-load-balancer";

impl ScenarioEnv {
    /// Returns the server and its IPv4 address.
    async fn boot_server(&self, name: &str) -> (Uuid, String) {
        let server = self.demo.boot(name, &["private"]).await;
        (server, fixed_ips(&self.demo.port_of(server, "private").await).remove(0))
    }

    /// Waits for the running controller to initialise the Node.
    async fn join_node(&self, name: &str) -> Uuid {
        let (server, _) = self.boot_server(name).await;
        self.cluster.register(Registration::named(name).on(server)).await;
        self.cluster.initialised(name).await;
        server
    }

    async fn expose(&self, service: Service) -> (Service, Balancer) {
        let service = self.cluster.expose(service).await;
        let balancer = self.demo.balancer(service.balancer()).await;
        (service, balancer)
    }

    async fn list_floating_ips(&self) -> Vec<String> {
        let floating_ips = self.demo.all("floatingips", &[]).await;
        floating_ips.iter().map(|floating_ip| text(&floating_ip["floating_ip_address"])).collect()
    }
}

#[tokio::test]
async fn floating_ip_matches_cluster_cleaners_until_it_is_pinned_and_is_then_kept() {
    let env = ScenarioEnv::new().await;
    let _controller = env.launch("").spawn();
    env.join_node("worker").await;
    let (service, balancer) = env.expose(Service::new("web", &["80"])).await;
    assert_eq!(
        text(&balancer.floating_ip["description"]),
        format!(
            "Floating IP for Kubernetes external service default/web ({}) from cluster kubernetes",
            service.uid()
        )
    );

    env.cluster.patch_service("web", json!({"spec": {"loadBalancerIP": service.addresses()[0]}})).await;
    let is_kept = |balancer: &Balancer| text(&balancer.floating_ip["description"]).ends_with("(kept)");
    env.demo.wait_for_balancer(balancer.id(), is_kept).await;
    env.cluster.patch_service("web", json!({"spec": {"loadBalancerIP": null}})).await;
    env.cluster.delete_service("web").await;
    assert_eq!(env.list_floating_ips().await, service.addresses());
    assert_eq!(env.demo.balancers().await.len(), 0);
}

#[tokio::test]
async fn operators_listener_and_policy_survive_an_error_and_the_deletion_of_the_service() {
    let env = ScenarioEnv::new().await;
    let _controller = env.launch("").spawn();
    env.join_node("worker").await;
    let (service, balancer) =
        env.expose(Service::new("web", &["80", "81", "82"]).annotated("x-forwarded-for", true)).await;
    let balancer_id = balancer.id();
    let listener =
        json!({"name": "ssh", "loadbalancer_id": balancer_id, "protocol": "TCP", "protocol_port": 22});
    let listener =
        env.demo.edit(balancer_id, Method::POST, "/listeners", json!({"listener": listener})).await;
    let listener_id = id(&listener["listener"]).to_string();
    let pool = &balancer.listener(81)["pool"]["id"];
    let policy = json!({"listener_id": balancer.listener(80)["id"], "action": "REDIRECT_TO_POOL", "redirect_pool_id": pool});
    env.demo.edit(balancer_id, Method::POST, "/l7policies", json!({"l7policy": policy})).await;
    env.cluster.annotate("web", "connection-limit", "7").await;
    env.demo.wait_for_balancer(balancer_id, |balancer| balancer.listener(82)["connection_limit"] == 7).await;

    env.set_provisioning_status(balancer_id, "ERROR");
    assert_has(&env.cluster.warning("web", "cannot be replaced without loss").await, &[&listener_id]);
    env.cluster.ask_to_delete_service("web").await;
    assert_has(&env.cluster.warning("web", "DeleteLoadBalancerFailed").await, &[&listener_id]);
    assert_eq!(env.demo.balancers().await.iter().map(id).collect::<Vec<_>>(), [balancer_id]);

    env.set_provisioning_status(balancer_id, "ACTIVE");
    until("the Service is deleted", async || env.cluster.service("web").await.is_none()).await;
    assert_has(
        &env.cluster.warning("web", &format!("{balancer_id} is not deleted")).await,
        &["LoadBalancerRetained"],
    );
    let retained = env.demo.balancer(balancer_id).await;
    assert_eq!(retained.shape(), ["22 TCP - -", "80 HTTP - -", "81 HTTP HTTP -"]);
    assert_eq!(retained.members(81), BTreeSet::new());
    assert_eq!(items(&retained.listener(80)["l7policies"]).len(), 1);
    assert_eq!(retained.floating_ip["floating_ip_address"], service.addresses()[0]);
}

#[tokio::test]
async fn last_members_leave_when_their_servers_are_deleted() {
    let env = ScenarioEnv::new().await;
    let controller = env.launch("").spawn();
    let servers = [env.join_node("first").await, env.join_node("second").await, env.join_node("third").await];
    let (_, balancer) = env.expose(Service::new("web", &["80"])).await;
    let wait_for_members = async |count| {
        env.demo.wait_for_balancer(balancer.id(), |balancer| balancer.members(80).len() == count).await
    };
    env.cluster.annotate("web", "node-selector", "role=none").await;
    env.cluster.warning("web", "UnAvailableLoadBalancer").await;
    assert_eq!(env.demo.balancer(balancer.id()).await.members(80).len(), 3);

    env.demo.delete(servers[0]).await;
    timed("the member of a deleted server leaves", wait_for_members(2)).await;

    // The next leader has no Node to tell it which servers these were.
    drop(controller);
    env.cluster.call("DELETE", "/api/v1/nodes", Value::Null).await.unwrap();
    env.demo.delete(servers[1]).await;
    let controller = env.launch("").spawn();
    let live_address = fixed_ips(&env.demo.port_of(servers[2], "private").await).remove(0);
    assert_eq!(wait_for_members(1).await.members(80), [live_address].into());
    drop(controller);
    env.demo.delete(servers[2]).await;
    let _controller = env.launch("").spawn();
    wait_for_members(0).await;
}

#[tokio::test]
async fn service_recreated_from_git_is_warned_and_can_reclaim_its_load_balancer_afterwards() {
    let env = ScenarioEnv::new().await;
    let launch = || env.launch("manage-security-groups=true");
    let controller = launch().spawn();
    env.join_node("worker").await;
    let (old_service, old_balancer) = env.expose(Service::new("web", &["80"])).await;
    drop(controller);
    env.cluster.drop_services().await;

    let _controller = launch().spawn();
    let (service, second_balancer) = env.expose(Service::new("web", &["80"])).await;
    assert_ne!(second_balancer.id(), old_balancer.id());
    let advice = format!("{RECLAIM}={}", old_service.uid());
    assert_has(
        &env.cluster.warning("web", &advice).await,
        &["LoadBalancerNameInUse", &old_balancer.id().to_string()],
    );
    assert_has(&launch().args(["check"]).finish().await.1.stdout(), &[&advice]);
    env.cluster.annotate("web", RECLAIM, Uuid::max().to_string()).await;
    env.cluster.warning("web", "matches no load balancer").await;

    env.cluster.annotate("web", RECLAIM, old_service.uid()).await;
    let is_restored = |service: &Service| service.balancer() == old_balancer.id();
    let restored = timed("the reclaim is applied", env.cluster.wait_for_service("web", is_restored)).await;
    assert_eq!(restored.addresses(), old_service.addresses());
    assert_eq!(env.list_floating_ips().await, old_service.addresses());
    let balancer = env.demo.balancer(old_balancer.id()).await;
    assert_eq!(
        balancer.listener(80)["pool"]["members"][0]["protocol_port"],
        service.0["spec"]["ports"][0]["nodePort"]
    );
    let resources = env.demo.left_by_services().await;
    assert_eq!(resources.len(), 3, "{resources:?}");
    assert!(!format!("{resources:?} {:?}", balancer.tags()).contains(&old_service.uid()));
    env.cluster.delete_service("web").await;
    assert_eq!(env.demo.left_by_services().await, Vec::<String>::new());
}

#[tokio::test]
async fn only_a_new_pool_with_a_reachable_health_port_gets_an_unrequested_monitor() {
    let env = ScenarioEnv::new().await;
    let _controller = env.launch("").spawn();
    let server = env.join_node("worker").await;
    let service = Service::new("web", &["80"]).with("externalTrafficPolicy", "Local");
    let (service, balancer) = env.expose(service.annotated("enable-health-monitor", false)).await;
    assert_eq!(balancer.shape(), ["80 TCP TCP -"]);
    let wait_for_listener = async |port: u16| {
        env.demo.wait_for_balancer(balancer.id(), |balancer| !balancer.listener(port).is_null()).await
    };

    // This is the state in which upstream leaves such a Service.
    env.cluster.annotate("web", "enable-health-monitor", Value::Null).await;
    assert_has(&env.cluster.warning("web", "already serving").await, &["LoadBalancerMonitorSkipped"]);
    assert_has(
        &env.launch("").args(["check"]).finish().await.1.stdout(),
        &["TCP port 80 has no health monitor"],
    );

    env.cluster.set_ports("web", &["80", "81"]).await;
    let health_port = &service.0["spec"]["healthCheckNodePort"];
    env.cluster
        .warning("web", &format!("Node worker do not admit TCP port {health_port} from 10.0.0.0/"))
        .await;
    wait_for_listener(81).await;

    let group = json!({"security_group": {"name": "node-ports"}});
    let group =
        env.demo.send("network", Method::POST, "/v2.0/security-groups", group).await["security_group"].take();
    let rule = json!({"security_group_rule": {
        "security_group_id": group["id"], "direction": "ingress", "ethertype": "IPv4", "protocol": "tcp",
        "port_range_min": 30000, "port_range_max": 32767, "remote_ip_prefix": "10.0.0.0/8",
    }});
    env.demo.send("network", Method::POST, "/v2.0/security-group-rules", rule).await;
    let port = id(&env.demo.port_of(server, "private").await);
    env.demo.update("port", port, json!({"security_groups": [group["id"]]}), None).await.ok();
    env.cluster.set_ports("web", &["80", "81", "82"]).await;
    let balancer = wait_for_listener(82).await;
    assert_eq!(balancer.shape(), ["80 TCP TCP -", "81 TCP TCP -", "82 TCP TCP HTTP"]);
    assert_eq!(balancer.listener(80)["pool"]["members"][0]["monitor_port"], Value::Null);
    assert_eq!(balancer.listener(82)["pool"]["members"][0]["monitor_port"], *health_port);
}

#[tokio::test]
async fn nodes_with_another_providers_id_are_members_and_are_never_written() {
    let env = ScenarioEnv::new().await;
    let (first_server, first_ip) = env.boot_server("first").await;
    let (_, second_ip) = env.boot_server("second").await;
    let build_node = |name: &str, scheme: &str, ip: &str| {
        Registration::named(name).provider_id(&format!("{scheme}://{name}")).node_ip(ip).untainted()
    };
    let nodes = [
        build_node("by-uuid", "k3s", &first_ip).on(first_server),
        build_node("by-port", "rke2", &second_ip),
        build_node("trusted", "k3s", "192.0.2.7"),
        build_node("untrusted", "k3s", "198.51.100.7"),
    ];
    env.cluster.register_all(nodes).await;
    let _controller = env.launch("trusted-node-cidr=192.0.2.0/24").spawn();
    let (_, balancer) = env.expose(Service::new("web", &["80"])).await;
    assert_eq!(balancer.members(80), BTreeSet::from([first_ip.clone(), second_ip, "192.0.2.7".into()]));
    assert_has(&env.cluster.warning("web", "Node untrusted").await, &["trusted-node-cidr"]);

    env.cluster.delete("by-port").await;
    let expected = BTreeSet::from([first_ip, "192.0.2.7".into()]);
    env.demo.wait_for_balancer(balancer.id(), |balancer| balancer.members(80) == expected).await;
    env.cluster.delete_service("web").await;
    assert_eq!(env.demo.left_by_services().await, Vec::<String>::new());
    assert_eq!(env.cluster.node_writes().len(), 0);
}
