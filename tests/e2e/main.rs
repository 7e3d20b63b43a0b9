//! The real binary, with a real OpenStack, API server and kubelet. `hack/e2e` runs these.

#![cfg(test)]

mod balancers;
mod deletion;
mod deploy;
mod initialise;
mod monitoring;
mod naming;
mod node_examples;
mod routes;
#[path = "../scenarios/mod.rs"]
mod scenarios;

use testbed::lab::{AUTH_URL, Lab, PASSWORD};
use testbed::{Launch, contract};

const BINARY: &str = env!("CARGO_BIN_EXE_openstack-cloud-controller-manager");

/// Logs in by password. `more` is appended to cloud.conf.
fn launch(lab: &Lab, more: &str) -> Launch {
    Launch::new(BINARY, &lab.cluster).conf(&format!("{}{more}", lab.conf("cloud.conf")))
}

/// The real cloud, for `scenarios`.
struct ScenarioEnv(Lab);

impl std::ops::Deref for ScenarioEnv {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl ScenarioEnv {
    async fn new() -> Self {
        Self(Lab::empty().await)
    }

    /// `keys` are those of `[LoadBalancer]`.
    fn launch(&self, keys: &str) -> Launch {
        launch(self, &format!("[LoadBalancer]\n{keys}")).args(["--node-status-update-frequency=20s"])
    }

    #[expect(clippy::unused_self, reason = "the simulated cloud's version needs it")]
    fn set_provisioning_status(&self, balancer: uuid::Uuid, status: &str) {
        let statement = format!(
            "UPDATE octavia.load_balancer SET provisioning_status = '{status}' WHERE id = '{balancer}'"
        );
        let script = testbed::repository().join("hack/lab/openstack.sh");
        testbed::run(std::process::Command::new(script).args(["sql", &statement]));
    }
}

#[tokio::test]
async fn the_real_cloud_keeps_the_contract() {
    let conf = Lab::empty().await.conf("cloud-appcred.conf");
    let value = |key| conf.lines().find_map(|line| line.strip_prefix(key)).unwrap().to_owned();
    let credential = (value("application-credential-id="), value("application-credential-secret="));
    contract::verify(&contract::Subject { auth_url: AUTH_URL.into(), password: PASSWORD.into(), credential })
        .await;
}
