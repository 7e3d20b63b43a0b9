//! The real binary, between a real API server and the simulated cloud.
#![cfg(test)]

mod architecture;
mod balancers;
mod check;
mod client;
mod conflicts;
mod decoding;
mod deletion;
mod initialise;
mod leader;
mod load;
mod mistakes;
mod model;
mod naming;
mod on_node;
mod outage;
mod process;
mod public_names;
mod reference;
mod refresh;
mod reload;
mod routes;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod serving;
mod stored_formats;

use balancers::ScenarioEnv;
use testbed::cloud::{CREDENTIAL_ID, SECRET};
use testbed::{Cloud, Cluster, Launch, Node, Registration, assert_has, contract};
use uuid::Uuid;

const BINARY: &str = env!("CARGO_BIN_EXE_openstack-cloud-controller-manager");

pub struct Bed {
    cloud: Cloud,
    cluster: Cluster,
}

impl Bed {
    async fn new() -> Self {
        Self { cloud: Cloud::start().await, cluster: Cluster::start().await }
    }

    fn launch(&self) -> Launch {
        self.launch_with("")
    }

    /// `more` is appended to the `[Global]` section.
    fn launch_with(&self, more: &str) -> Launch {
        Launch::new(BINARY, &self.cluster).conf(&format!("{}{more}", self.cloud.conf()))
    }

    /// Boots a server, and registers its Node under the same name.
    async fn add(&self, name: &str) -> Uuid {
        let server = self.cloud.world().boot(name);
        self.cluster.register(Registration::named(name).on(server)).await;
        server
    }

    /// The same, and waits for the running controller to initialise it.
    async fn join(&self, name: &str) -> (Uuid, Node) {
        (self.add(name).await, self.cluster.initialised(name).await)
    }

    /// Returns once the controller has read everything twice more, which needs `Launch::hurried`.
    async fn two_full_reads(&self) {
        let polls = || self.cloud.count(testbed::cloud::Request::is_poll);
        let (before, started) = (polls(), std::time::Instant::now());
        testbed::until("it has polled for two cycles", async || {
            polls() > before + 10 && started.elapsed().as_secs() >= 7
        })
        .await;
    }

    async fn demo(&self) -> testbed::Tenant {
        testbed::Tenant::log_in(&self.cloud.auth_url(), "demo", SECRET).await
    }

    /// Starts controllers one after the other, and kills each as soon as the cloud has carried out a write of
    /// its own, before it hears the answer. Returns how many were killed before one got to `is_done`.
    async fn kill_after_each_write(
        &self,
        launch: impl Fn() -> Launch,
        mut is_done: impl AsyncFnMut() -> bool,
    ) -> usize {
        self.cloud.inject(testbed::cloud::Fault::Hang, testbed::cloud::Request::is_write);
        for killed in 0..100 {
            let (before, _controller) = (self.cloud.writes(), launch().spawn());
            testbed::until("it has written or is done", async || {
                self.cloud.writes() > before || is_done().await
            })
            .await;
            if self.cloud.writes() == before {
                self.cloud.heal();
                return killed;
            }
        }
        panic!("it never converged");
    }

    fn successful_writes(&self) -> Vec<String> {
        let writes = self.cluster.node_writes().into_iter().filter(|write| write.code < 300);
        writes.map(|write| format!("{} {} {}", write.verb, write.resource, write.name)).collect()
    }
}

#[tokio::test]
async fn the_simulated_cloud_keeps_the_contract() {
    let cloud = Cloud::start().await;
    cloud.world().add_router();
    // Long enough for a write to find it pending.
    cloud.world().octavia().delays.populated_create = std::time::Duration::from_secs(5);
    let credential = (CREDENTIAL_ID.into(), SECRET.into());
    contract::verify(&contract::Subject { auth_url: cloud.auth_url(), password: SECRET.into(), credential })
        .await;
}
