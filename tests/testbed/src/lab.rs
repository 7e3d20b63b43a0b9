//! The real OpenStack, cluster and kubelet that `hack/e2e` sets up.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{Cluster, Tenant, repository, run, tenant};

pub const AUTH_URL: &str = "http://127.0.0.1:5000/v3";
pub const PASSWORD: &str = "lab";

/// There is one of each part, so tests take turns. The kubelet stops when this is dropped.
pub struct Lab {
    /// A plain member of its project.
    pub demo: Tenant,
    pub cluster: Cluster,
}

impl Lab {
    /// With no servers, load balancers, routes or Nodes, and a kubelet that has never run.
    pub async fn empty() -> Self {
        run(Self::node_script().arg("reset"));
        let demo = Tenant::log_in(AUTH_URL, "demo", PASSWORD).await;
        let servers = demo.nova(1, "/servers", &[]).await.ok();
        join_all(servers["servers"].as_array().unwrap().iter().map(|it| demo.delete(tenant::id(it)))).await;
        for balancer in demo.balancers().await {
            demo.delete_balancer(tenant::id(&balancer)).await;
        }
        for floating in demo.all("floatingips", &[]).await {
            demo.send(
                "network",
                Method::DELETE,
                &format!("/v2.0/floatingips/{}", tenant::id(&floating)),
                Value::Null,
            )
            .await;
        }
        for group in demo.all("security-groups", &[]).await.iter().filter(|group| group["name"] != "default")
        {
            demo.send(
                "network",
                Method::DELETE,
                &format!("/v2.0/security-groups/{}", tenant::id(group)),
                Value::Null,
            )
            .await;
        }
        demo.update("router", tenant::id(&demo.router().await), json!({"routes": []}), None).await.ok();
        let cluster = Cluster::of_lab(&Self::file("")).await;
        run(cluster
            .kubectl()
            .args(["delete", "--ignore-not-found", "-f"])
            .arg(repository().join("manifests/admission")));
        let leftovers = [
            "-n",
            "kube-system",
            "delete",
            "daemonsets,pods,secrets",
            "--all",
            "--force",
            "--grace-period=0",
        ];
        run(cluster.kubectl().args(leftovers));
        Self { demo, cluster }
    }

    pub fn file(name: &str) -> PathBuf {
        PathBuf::from(std::env::var_os("LAB_DIR").expect("run these tests with hack/e2e")).join(name)
    }

    /// `cloud.conf` or `cloud-appcred.conf`.
    pub fn conf(&self, name: &str) -> String {
        std::fs::read_to_string(Self::file(name)).unwrap()
    }

    pub fn node_script() -> Command {
        Command::new(repository().join("hack/lab/node.sh"))
    }

    /// Boots or reboots the one real node as the server `machine`, with `command` as its kubelet.
    pub fn boot_script(machine: Uuid, hostname: &str, command: &[impl AsRef<OsStr>]) -> Command {
        let mut script = Self::node_script();
        script.arg("boot").args(command).env("NODE_HOSTNAME", hostname).env("NODE_UUID", machine.to_string());
        script
    }

    /// Lets the test's own servers answer meanwhile.
    pub async fn boot_node(&self, machine: Uuid, hostname: &str, command: &[impl AsRef<OsStr>]) {
        let mut script = Self::boot_script(machine, hostname, command);
        tokio::task::spawn_blocking(move || run(&mut script)).await.unwrap();
    }

    /// Stops the node, and removes its certificate and state.
    pub fn reset_node(&self) {
        run(Self::node_script().arg("reset"));
    }

    pub fn kubelet_log(&self) -> String {
        std::fs::read_to_string(self.cluster.file("log/kubelet.log")).unwrap_or_default()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            crate::show_the_end("the kubelet's log", &self.kubelet_log());
        }
        _ = Self::node_script().arg("halt").status();
    }
}
