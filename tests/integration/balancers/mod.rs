//! The service controller.

mod blindness;
mod config_errors;
mod editing;
mod exposure;
mod failing;
mod large_pools;
mod monitors;
mod ownership;
mod providers;
mod refusals;
mod retention;

use std::collections::BTreeSet;
use std::ops::Deref;

use serde_json::json;
use testbed::cloud::Request;
use testbed::{Balancer, Controller, Launch, Registration, Service, Tenant, until, until_it_holds};
use uuid::Uuid;

use crate::Bed;

/// A cluster of two Nodes, whose Services can be served.
pub struct Shop {
    bed: Bed,
    pub demo: Tenant,
    servers: Vec<Uuid>,
}

impl Deref for Shop {
    type Target = Bed;

    fn deref(&self) -> &Bed {
        &self.bed
    }
}

/// The simulated cloud, for `scenarios`.
pub struct ScenarioEnv(Shop);

impl Deref for ScenarioEnv {
    type Target = Shop;

    fn deref(&self) -> &Shop {
        &self.0
    }
}

impl ScenarioEnv {
    pub async fn new() -> Self {
        Self(Shop::without_nodes().await)
    }

    pub fn launch(&self, keys: &str) -> Launch {
        self.configured(keys)
    }

    pub fn set_provisioning_status(&self, balancer: Uuid, status: &str) {
        self.cloud.world().octavia().set_status(balancer, status);
    }
}

fn is_drift_poll(request: &Request) -> bool {
    request.path.ends_with("/loadbalancers") && request.method == "GET" && request.query.len() == 1
}

impl Shop {
    async fn new() -> Self {
        let mut shop = Self::without_nodes().await;
        shop.servers = vec![shop.add("node-0").await, shop.add("node-1").await];
        shop
    }

    async fn without_nodes() -> Self {
        let bed = Bed::new().await;
        Self { demo: bed.demo().await, bed, servers: Vec::new() }
    }

    /// So that the Nodes admit health checks.
    fn disable_port_security(&self) {
        self.cloud.world().ports.values_mut().for_each(|port| port.has_security = false);
    }

    /// `keys` are those of `[LoadBalancer]`.
    fn configured(&self, keys: &str) -> Launch {
        self.launch_with(&format!("[LoadBalancer]\n{}", keys.replace(' ', "\n"))).hurried()
    }

    async fn start(&self, keys: &str) -> Controller {
        self.run(self.configured(keys)).await
    }

    /// Waits for the Nodes, since a Service that comes sooner gets its members in several writes.
    async fn run(&self, launch: Launch) -> Controller {
        let controller = launch.spawn();
        let nodes = u32::try_from(self.cluster.nodes().await.len()).unwrap();
        controller
            .metric_is(r#"openstack_ccm_nodes{reason="Verified",state="initialised"}"#, nodes.into())
            .await;
        controller
    }

    async fn expose(&self, service: Service) -> (Service, Balancer) {
        let service = self.cluster.expose(service).await;
        let balancer = self.demo.balancer(service.balancer()).await;
        (service, balancer)
    }

    async fn until(&self, balancer: &Balancer, holds: impl Fn(&Balancer) -> bool) -> Balancer {
        self.demo.wait_for_balancer(balancer.id(), holds).await
    }

    /// The IPv4 address of each.
    fn ips(&self, servers: &[Uuid]) -> BTreeSet<String> {
        servers.iter().map(|&server| self.cloud.world().fixed_ips(server).remove(0)).collect()
    }

    async fn label(&self, node: &str, key: &str, value: Option<&str>) {
        self.cluster.patch(node, json!({"metadata": {"labels": {key: value}}})).await;
    }

    async fn add_held_node(&self) {
        let server = self.cloud.world().boot("held");
        self.cluster.register(Registration::named("misnamed").on(server)).await;
        self.cluster.verdict("misnamed", "NameConflict").await;
    }

    /// Lets what is under way end. A few more looks for drift must then write nothing, to the cloud or to a Service.
    async fn assert_at_rest(&self) {
        let writes = || {
            (
                self.cloud.writes(),
                self.cluster.requests().iter().filter(|it| it.resource == "services/status").count(),
            )
        };
        let mut counts = Vec::new();
        for _ in 0..2 {
            let before = self.cloud.count(is_drift_poll);
            until("it has polled", async || self.cloud.count(is_drift_poll) > before + 3).await;
            counts.push(writes());
        }
        assert_eq!(counts[0], counts[1]);
    }

    async fn nothing_is_left(&self) {
        until_it_holds("the project", async || self.demo.left_by_services().await, Vec::is_empty).await;
        assert!(self.cloud.world().ports.values().all(|port| port.groups.is_empty()));
    }
}
