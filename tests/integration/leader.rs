//! Leader election.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::cloud::{Fault, Service};
use testbed::{ApiProxy, Cloud, Controller, LEASES, Launch, timed, until};

use crate::Bed;

const LEADING: &str = "leader_election_master_status";
const BRISK: [&str; 3] = [
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=250ms",
];

impl Bed {
    async fn leader(&self, launch: Launch) -> Controller {
        let controller = launch.electing().spawn();
        controller.metric_is(LEADING, 1.0).await;
        controller.ready().await;
        controller
    }

    /// As another program would, whatever the Lease says now.
    async fn write_lease(&self, spec: Value) {
        let lease = json!({"metadata": {"name": "cloud-controller-manager"}, "spec": spec});
        let path = format!("{LEASES}/cloud-controller-manager");
        if self.cluster.call("PATCH", &path, lease.clone()).await.is_err() {
            self.cluster.call("POST", LEASES, lease).await.unwrap();
        }
    }

    async fn holder(&self) -> Value {
        self.cluster.lease().await.unwrap()["spec"]["holderIdentity"].take()
    }
}

#[tokio::test]
async fn a_standby_asks_nothing_of_the_cloud_and_takes_over_under_default_timing() {
    for signal in ["TERM", "KILL"] {
        let (bed, same_cloud) = (Bed::new().await, Cloud::start().await);
        let mut leader = bed.leader(bed.launch()).await;
        let first = bed.holder().await;
        // Its own copy of the cloud tells its requests from the leader's.
        let standby = bed.launch().conf(&same_cloud.conf()).electing().spawn();
        standby.logged("standing by").await;
        until("it is ready", async || standby.get("/readyz").await.0 == 200).await;
        assert!(same_cloud.served().is_empty());

        leader.signal(signal);
        let takeover = async {
            assert_eq!(leader.exit().await.success(), signal == "TERM");
            let server = same_cloud.world().boot("db");
            bed.cluster.register(testbed::Registration::named("db").on(server)).await;
            bed.cluster.initialised("db").await
        };
        timed(&format!("a Node initialised after SIG{signal}"), takeover).await;
        assert_eq!(leader.log().contains("released the Lease"), signal == "TERM");
        assert_ne!(bed.holder().await, first);
        assert_eq!(bed.cluster.lease().await.unwrap()["spec"]["leaseTransitions"], 1);
        assert!(bed.cluster.requests().iter().all(|request| request.code != 403));
    }
}

#[tokio::test]
async fn a_released_lease_is_taken_without_waiting_for_it_to_expire() {
    let bed = Bed::new().await;
    let for_long = || bed.launch().args(["--leader-elect-lease-duration=1h"]);
    let leader = bed.leader(for_long()).await;
    let standby = for_long().electing().spawn();
    standby.logged("standing by").await;
    leader.signal("TERM");
    standby.metric_is(LEADING, 1.0).await;
}

#[tokio::test]
async fn another_holders_lease_expires_by_our_clock_whatever_times_it_holds() {
    let bed = Bed::new().await;
    let renewed_at =
        |time: String| json!({"holderIdentity": "upstream", "leaseDurationSeconds": 5, "renewTime": time});
    let long_ago = |second| renewed_at(format!("2001-01-01T00:00:{second:02}.000000Z"));
    bed.write_lease(long_ago(0)).await;
    let mut controller = bed.launch().electing().args(BRISK).spawn();
    for second in 1..30 {
        tokio::time::sleep(Duration::from_millis(300)).await;
        bed.write_lease(long_ago(second)).await;
    }
    assert!(
        bed.cluster.requests().iter().all(|request| request.verb == "get") && bed.cloud.served().is_empty()
    );

    bed.write_lease(renewed_at("2101-01-01T00:00:00.000000Z".into())).await;
    controller.metric_is(LEADING, 1.0).await;
    bed.write_lease(json!({"holderIdentity": "upstream", "leaseDurationSeconds": 3600})).await;
    controller.metric_is(LEADING, 0.0).await;
    controller.signal("TERM");
    controller.exit().await;
    assert_eq!(bed.holder().await, "upstream", "only its holder releases a Lease");
}

#[tokio::test]
async fn of_two_who_find_the_lease_free_only_the_first_to_write_leads() {
    let bed = Bed::new().await;
    bed.write_lease(json!({"holderIdentity": ""})).await;
    let proxy = ApiProxy::to(&bed.cluster).await;
    let claim = proxy.hold("PUT", &format!("{LEASES}/cloud-controller-manager"));
    let slow = bed.launch().electing().kubeconfig(&proxy.kubeconfig()).spawn();
    let held = claim.await;
    bed.write_lease(json!({"holderIdentity": "upstream", "leaseDurationSeconds": 3600})).await;
    drop(held);
    slow.logged("standing by").await;
    assert!(bed.holder().await == "upstream" && !slow.log().contains("leading"));
}

#[tokio::test]
async fn a_leader_that_was_frozen_or_cut_off_writes_nothing_after_its_deadline() {
    for frozen in [true, false] {
        let bed = Bed::new().await;
        let proxy = ApiProxy::to(&bed.cluster).await;
        let leader = bed.leader(bed.launch().args(BRISK).kubeconfig(&proxy.kubeconfig())).await;
        // The answer that allows a write arrives after the deadline.
        bed.cloud.inject(Fault::Delay(Duration::from_secs(5)), |request| request.service == Service::Nova);
        let server = bed.add("db").await;
        until("it has asked Nova", async || {
            bed.cloud.count(|request| request.path.ends_with(&server.to_string())) > 0
        })
        .await;
        if frozen {
            leader.signal("STOP")
        } else {
            proxy.set_connected(false)
        }
        bed.write_lease(json!({"holderIdentity": "successor", "leaseDurationSeconds": 3600})).await;
        tokio::time::sleep(Duration::from_secs(6)).await;
        if frozen {
            leader.signal("CONT")
        } else {
            proxy.set_connected(true)
        }

        leader.logged("lost the Lease").await;
        leader.logged("standing by leader=\"successor\"").await;
        assert!(bed.cluster.node_writes().is_empty() && bed.holder().await == "successor");
    }
}

#[tokio::test]
async fn with_service_account_credentials_it_needs_no_right_to_write_nodes_itself() {
    let bed = Bed { cloud: Cloud::start().await, cluster: testbed::Cluster::private().await };
    let rule = |group, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    // Every installer that sets the flag grants at least these.
    let rules = [
        rule("", &["nodes", "services"], &["list", "watch"]),
        rule("", &["serviceaccounts", "serviceaccounts/token"], &["create"]),
        rule("coordination.k8s.io", &["leases"], &["get", "create", "update"]),
    ];
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:cloud-controller-manager";
    bed.cluster.call("PATCH", path, json!({"rules": rules})).await.unwrap();
    let _leader = bed.leader(bed.launch().hurried().args(["--use-service-account-credentials"])).await;
    let (server, _) = bed.join("db").await;
    bed.cluster.event("db", "Synced").await;

    let account = "/api/v1/namespaces/kube-system/serviceaccounts/node-controller";
    bed.cluster.call("DELETE", account, Value::Null).await.unwrap();
    // A correction that is the same each time would be rate-limited.
    let mut labels = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"].into_iter().cycle();
    until("a new token was needed", async || {
        let label = labels.next().unwrap();
        bed.cluster.patch("db", json!({"metadata": {"labels": {label: null}}})).await;
        bed.cluster.wait("db", |node| node.label(label).is_some()).await;
        bed.cluster.call("GET", account, Value::Null).await.is_ok()
    })
    .await;
    bed.cloud.world().delete(server);
    bed.cluster.set_ready("db", "Unknown").await;
    bed.cluster.gone("db").await;
    for write in bed.cluster.node_writes().iter().filter(|write| write.code < 300) {
        assert_eq!(write.user, "system:serviceaccount:kube-system:node-controller");
    }
}

#[tokio::test]
async fn a_leader_that_is_cut_off_from_its_lease_writes_nothing_more_to_the_cloud() {
    let bed = Bed::new().await;
    let proxy = testbed::ApiProxy::to(&bed.cluster).await;
    let timing = [
        "--leader-elect-lease-duration=8s",
        "--leader-elect-renew-deadline=6s",
        "--leader-elect-retry-period=1s",
    ];
    let controller = bed.launch().kubeconfig(&proxy.kubeconfig()).electing().args(timing).spawn();
    bed.join("db").await;
    bed.cloud.world().octavia().delays.populated_create = std::time::Duration::from_hours(1);
    bed.cluster.create_service(testbed::Service::new("web", &["80"])).await;
    until("it is being built", async || bed.cloud.writes() == 1).await;
    proxy.set_connected(false);
    controller.logged("lost the Lease").await;
    let id = bed.cloud.world().octavia().records.keys().next().copied().unwrap();
    bed.cloud.world().octavia().set_status(id, "ACTIVE");
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(bed.cloud.writes(), 1);
    proxy.set_connected(true);
    assert_eq!(bed.cluster.served("web").await.balancer(), id);
}
