//! Holds the controller to what earlier releases stored.
//!
//! `format-1.json` is what commit 383d8f6 left on the simulated cloud and a real API server, with the settings
//! of `Fixture::launch`. It must never be regenerated with a later build. It has these objects:
//!
//! - `node-0` and `node-1`, which are routed, and the port of a deleted Node whose route was being removed;
//! - `local`, with a health monitor that it did not ask for, and `internal`;
//! - `rebuilt`, whose first load balancer had vanished;
//! - `pinned`, whose `spec.loadBalancerIP` names the floating IP that was allocated for it;
//! - `guest` and `kept-guest`, whose owners were deleted, the second with `keep-floatingip`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use testbed::tenant::{items, text};
use testbed::{Launch, Registration, Service, until_it_holds};

use crate::Bed;

const FORMAT_1: &str = include_str!("../fixtures/format-1.json");

struct Fixture {
    bed: Bed,
    service_names: Vec<String>,
}

impl Fixture {
    /// The API server assigns new UIDs, which replace the old ones in the cloud's resources.
    async fn restore() -> Self {
        let bed = Bed::new().await;
        let stored: Value = serde_json::from_str(FORMAT_1).unwrap();
        let mut cloud = stored["cloud"].to_string();
        let mut service_names = Vec::new();
        for mut service in items(&stored["services"]) {
            let old_uid = text(&service["metadata"].as_object_mut().unwrap().remove("uid").unwrap());
            let name = text(&service["metadata"]["name"]);
            let created = bed.cluster.create_service(Service(service.clone())).await;
            bed.cluster.patch_service(&format!("{name}/status"), json!({"status": service["status"]})).await;
            cloud = cloud.replace(&old_uid, &created.uid());
            service_names.push(name);
        }
        bed.cloud.world().restore_snapshot(serde_json::from_str(&cloud).unwrap());
        let keystone = bed.cloud.url.trim_start_matches("http://");
        for node in items(&stored["nodes"]) {
            let node = node.to_string().replace(&text(&stored["keystone"]), keystone);
            bed.cluster.register(Registration(serde_json::from_str(&node).unwrap())).await;
        }
        Self { bed, service_names }
    }

    fn launch(&self) -> Launch {
        let router = *self.bed.cloud.world().routers.keys().next().unwrap();
        let sections = format!("[LoadBalancer]\nmanage-security-groups=true\n[Route]\nrouter-id={router}");
        self.bed.launch_with(&sections).hurried().args(["--cluster-cidr=10.244.0.0/16"])
    }

    fn list_octavia_records(&self) -> Vec<Value> {
        self.bed.cloud.world().octavia().records.values().map(|record| record.fields.clone()).collect()
    }

    async fn list_addresses(&self, service_names: &[&str]) -> BTreeSet<String> {
        let mut addresses = BTreeSet::new();
        for name in service_names {
            addresses.extend(self.bed.cluster.served(name).await.addresses());
        }
        addresses
    }

    async fn delete_services(&self) {
        for name in &self.service_names {
            self.bed.cluster.ask_to_delete_service(name).await;
        }
    }

    /// Deletes the Nodes, and waits until the project has nothing left but `kept_addresses`.
    async fn assert_cleaned_up(&self, kept_addresses: BTreeSet<String>) {
        for name in &self.service_names {
            until_it_holds(name, async || self.bed.cluster.service(name).await, Option::is_none).await;
        }
        for node in self.bed.cluster.nodes().await {
            self.bed.cluster.delete(node.name()).await;
        }
        let count_port_entries = async || {
            let world = self.bed.cloud.world();
            world
                .ports
                .values()
                .map(|port| port.pairs.len() + port.groups.len() + port.tags.len())
                .sum::<usize>()
        };
        until_it_holds("pairs, groups and tags", count_port_entries, |&count| count == 0).await;
        assert_eq!(self.bed.demo().await.routes().await, BTreeSet::new());
        assert_eq!(self.list_octavia_records(), Vec::<Value>::new());
        let world = self.bed.cloud.world();
        assert_eq!(world.security_groups.len(), 0);
        let addresses: BTreeSet<_> =
            world.floating_ips.values().map(|floating_ip| floating_ip.ip.to_string()).collect();
        assert_eq!(addresses, kept_addresses);
    }
}

#[tokio::test]
async fn format_1_is_taken_over_with_nothing_recreated_and_is_cleaned_up() {
    let fixture = Fixture::restore().await;
    let bed = &fixture.bed;
    let records = fixture.list_octavia_records();
    let controller = fixture.launch().spawn();
    controller.metric_is(r#"openstack_ccm_load_balancers{state="ready"}"#, 6.0).await;
    controller.metric_is(r#"openstack_ccm_routes{state="routed"}"#, 2.0).await;
    bed.two_full_reads().await;

    assert_eq!(fixture.list_octavia_records(), records);
    assert!(bed.cluster.requests().iter().all(|request| request.verb != "patch"));
    let served = bed.cloud.served();
    let writes: Vec<_> =
        served.iter().map(|served| &served.request).filter(|request| request.is_write()).collect();
    let mut descriptions: Vec<_> =
        writes.iter().filter_map(|request| request.body["floatingip"]["description"].as_str()).collect();
    descriptions.sort_by_key(|description| description.ends_with("(kept)"));
    assert_eq!(descriptions.len(), 4, "{descriptions:?}");
    assert!(descriptions[..3].iter().all(|description| description.ends_with(") from cluster kubernetes")));
    assert!(descriptions[3].ends_with("default/pinned from cluster kubernetes (kept)"));
    // Two cluster tags, and the deleted Node's address pair, route and tag.
    assert_eq!(writes.len() - descriptions.len(), 5);
    assert_eq!(bed.demo().await.routes().await.len(), 2);

    let kept_addresses = fixture.list_addresses(&["pinned", "kept-guest"]).await;
    fixture.delete_services().await;
    fixture.assert_cleaned_up(kept_addresses).await;
}

#[tokio::test]
async fn format_1_is_cleaned_up_without_having_been_taken_over() {
    let fixture = Fixture::restore().await;
    let kept_addresses = fixture.list_addresses(&["pinned", "kept-guest"]).await;
    // Only its description then leads to this Service's floating IP.
    let vanished = fixture.bed.cluster.served("local").await.balancer();
    fixture.bed.demo().await.delete_balancer(vanished).await;
    fixture
        .bed
        .cluster
        .patch_service("local/status", json!({"status": {"loadBalancer": {"ingress": null}}}))
        .await;
    fixture.delete_services().await;
    let controller = fixture.launch().spawn();
    controller.metric_is(r#"openstack_ccm_routes{state="routed"}"#, 2.0).await;
    fixture.assert_cleaned_up(kept_addresses).await;
}
