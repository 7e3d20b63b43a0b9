//! Objects that the API server accepts, and that k8s-openapi's types reject.

use serde_json::{Value, json};
use testbed::{LEASES, Registration, Service, UNINITIALIZED};

use crate::Bed;

const FAR_FUTURE: &str = "9999-12-31T23:59:59Z";

fn build_managed_fields(api_version: &str) -> Value {
    json!([{
        "manager": "editor", "operation": "Update", "apiVersion": api_version, "time": FAR_FUTURE,
        "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:team": {}}}},
    }])
}

#[tokio::test]
async fn service_with_unusual_timestamps_is_served_and_stops_no_other() {
    let bed = Bed::new().await;
    bed.add("worker").await;
    let mut unusual = Service::new("unusual", &["80"]);
    unusual.0["metadata"]["labels"] = json!({"team": "a"});
    bed.cluster.create_service(unusual).await;
    let conditions = json!([{"type": "Custom", "status": "True"}]);
    bed.cluster.patch_service("unusual/status", json!({"status": {"conditions": conditions}})).await;
    let patch =
        json!([{"op": "replace", "path": "/metadata/managedFields", "value": build_managed_fields("v1")}]);
    assert!(bed.cluster.patch_service("unusual", patch).await.0.to_string().contains(FAR_FUTURE));

    let _controller = bed.launch().spawn();
    bed.cluster.expose(Service::new("web", &["80"])).await;
    assert_eq!(bed.cluster.served("unusual").await.0["status"]["conditions"][0]["type"], "Custom");
    assert!(bed.launch().args(["check"]).finish().await.0.success());
    bed.cluster.delete_service("unusual").await;
}

#[tokio::test]
async fn node_with_an_unusual_taint_timestamp_is_initialised_and_keeps_the_taint() {
    let bed = Bed::new().await;
    let taint =
        json!({"key": "maintenance", "value": "planned", "effect": "NoExecute", "timeAdded": FAR_FUTURE});
    let mut node = Registration::named("unusual").on(bed.cloud.world().boot("unusual"));
    node.0["spec"]["taints"] = json!([{"key": UNINITIALIZED, "effect": "NoSchedule"}, taint]);
    bed.cluster.register(node).await;
    let _controller = bed.launch().spawn();
    let node = bed.cluster.initialised("unusual").await;
    assert!(node.0["spec"]["taints"].as_array().unwrap().contains(&taint));
}

#[tokio::test]
async fn lease_with_unusual_timestamps_is_acquired_and_keeps_its_labels() {
    let bed = Bed::new().await;
    let metadata = json!({"name": "cloud-controller-manager", "labels": {"team": "a"}});
    let spec = json!({"renewTime": "9999-12-31T23:59:59.000000Z"});
    bed.cluster.call("POST", LEASES, json!({"metadata": metadata, "spec": spec})).await.unwrap();
    let managed_fields = build_managed_fields("coordination.k8s.io/v1");
    let patch = json!([{"op": "replace", "path": "/metadata/managedFields", "value": managed_fields}]);
    bed.cluster.call("PATCH", &format!("{LEASES}/cloud-controller-manager"), patch).await.unwrap();
    let _controller = bed.launch().electing().spawn();
    bed.join("worker").await;
    assert_eq!(bed.cluster.lease().await.unwrap()["metadata"]["labels"]["team"], "a");
}
